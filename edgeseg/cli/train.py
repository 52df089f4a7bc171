"""The `edgeseg train` command."""

import os
from pathlib import Path
from typing import Annotated

from typer import Option

from edgeseg.cli import options


def run_train_command(
    data_paths: options.DataOption,
    output_directory: options.OutputDirectoryOption,
    model_name: Annotated[
        str | None,
        Option(
            "--model",
            metavar="NAME",
            help="The network: edge, edge-large, ffae-unet, ffae-unet-32, ffae-unet-16, ehpnet, ehpnet-resnet18, "
            "ehpnet-resnet50, ehpnet-mobilenetv2 or ehpnet-vgg16. [default: edge]",
        ),
    ] = None,
    input_size: Annotated[
        str | None,
        Option(
            "--imgsz",
            metavar="SIZE",
            help="The network's input size, as HEIGHTxWIDTH or one number. [default: derived from the images' shape]",
        ),
    ] = None,
    epoch_count: Annotated[
        int | None,
        Option("--epochs", metavar="N", help="The number of passes over the images. [default: 100 or more]"),
    ] = None,
    duration_minutes: Annotated[
        float | None, Option("--minutes", metavar="MINUTES", help="Train for this duration instead of --epochs.")
    ] = None,
    unlabeled_paths: Annotated[
        list[Path] | None,
        Option(
            "--unlabeled",
            metavar="DIR",
            help="Also learn from the unlabeled images, videos or snapshots in this directory. Can be repeated.",
        ),
    ] = None,
    parent_model: Annotated[
        Path | None,
        Option("--from", metavar="MODEL", help="Fine-tune this run directory, checkpoint or shipped model."),
    ] = None,
    recipe_name: Annotated[
        str | None,
        Option("--recipe", metavar="NAME", help="The training recipe: default, or a paper's: ffae-unet or ehpnet."),
    ] = None,
    disabled_modules: Annotated[
        str | None,
        Option(
            "--without",
            metavar="NAME,...",
            help="The network modules to disable: aca (edge), agm and fesm (ffae-unet), or hefm and sram (ehpnet).",
        ),
    ] = None,
    batch_size: Annotated[
        int | None, Option("--batch", metavar="N", help="The number of images per step in each process. [default: 8]")
    ] = None,
    seed: Annotated[
        int | None,
        Option("--seed", metavar="N", help="The random seed for the split, the initial weights and the augmentation."),
    ] = None,
    pretrained: Annotated[
        bool | None,
        Option("--pretrained/--no-pretrained", help="Start edge and EHPNet from pretrained weights (the default)."),
    ] = None,
    weights_path: Annotated[
        Path | None, Option("--weights", metavar="FILE", help="A local .safetensors file for EHPNet's encoder.")
    ] = None,
    teacher_weights_path: Annotated[
        Path | None,
        Option("--teacher-weights", metavar="FILE", help="A local .safetensors file of DINOv2, for --unlabeled."),
    ] = None,
    use_tiles: Annotated[
        bool, Option("--tile", help="Train on tiles, for lesions that are too small to see in a downscaled image.")
    ] = False,
    tile_scale: options.TileScaleOption = None,
    device: options.DeviceOption = "auto",
    resume: Annotated[bool, Option("--resume", help="Resume the run in the output directory.")] = False,
    overwrite: options.OverwriteOption = False,
) -> None:
    """Train a model on labeled images."""
    from edgeseg.artifacts.checkpoint import BEST_CHECKPOINT_FILENAME, open_checkpoint
    from edgeseg.artifacts.quality import describe_quality, get_model_quality
    from edgeseg.cli.console import (
        build_data_arguments,
        format_percent,
        print_next_command,
        print_table,
        stdout_console,
    )
    from edgeseg.core.dependencies import require_modules
    from edgeseg.core.model_spec import parse_input_size

    require_modules("train", "torch", "timm", "matplotlib")
    from edgeseg.training.run import train
    from edgeseg.training.settings import Settings

    settings = Settings(
        model_name,
        None if input_size is None else parse_input_size(input_size),
        options.parse_comma_list(disabled_modules),
        recipe_name,
        batch_size,
        seed,
        pretrained,
        epoch_count,
        duration_minutes,
        1.0 if use_tiles and tile_scale is None else tile_scale,
    )
    state = train(
        data_paths,
        output_directory,
        settings,
        weights=weights_path,
        start_from=parent_model,
        unlabeled=unlabeled_paths or (),
        teacher_weights=teacher_weights_path,
        device=device,
        resume=resume,
        overwrite=overwrite,
    )
    best_epoch = state.best
    is_main_process = os.environ.get("RANK", "0") == "0"
    if best_epoch and is_main_process:
        scores = [*best_epoch.iou.items(), ("mean", best_epoch.miou)]
        print_table(["Class", "Validation IoU %"], [(name, format_percent(iou)) for name, iou in scores])
        checkpoint_path = output_directory / BEST_CHECKPOINT_FILENAME
        if state.plan.releases_validation:
            stdout_console.print(f"These scores are from epoch {best_epoch.epoch}. The checkpoint is {checkpoint_path}")
        else:
            stdout_console.print(f"The best epoch was {best_epoch.epoch}. Its checkpoint is {checkpoint_path}")
        quality = get_model_quality(open_checkpoint(checkpoint_path))
        stdout_console.print(describe_quality(quality))
        if not quality.failure:
            bundle_directory = output_directory.parent / "bundle"
            print_next_command("export", output_directory, *build_data_arguments(data_paths), "--out", bundle_directory)
