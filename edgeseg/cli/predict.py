"""The `edgeseg predict` command."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from edgeseg.cli import options


def run_predict_command(
    model_path: options.ModelArgument,
    source_path: Annotated[
        Path, Argument(metavar="SOURCE", help="An image, or a directory that is searched recursively for images.")
    ],
    output_directory: options.OutputDirectoryOption,
    write_overlays: Annotated[bool, Option("--overlays", help="Also draw each mask over its image.")] = False,
    prelabel_format: options.PrelabelsOption = None,
    write_labelme: Annotated[bool, Option("--labelme", help="The same as --prelabels labelme.")] = False,
    leaf_model_path: options.LeafModelOption = None,
    use_tiles: options.TileOption = False,
    tile_scale: options.TileScaleOption = None,
    px_per_mm: options.PxPerMmOption = None,
    scale_size_text: Annotated[
        str | None,
        Option(
            "--scale-size",
            metavar="SIZE",
            help="The WIDTHxHEIGHT of the images that --px-per-mm is for, or `any` for scans of one resolution. "
            "[default: the size that all images share]",
        ),
    ] = None,
    grades: options.GradesOption = None,
    backend: options.BackendOption = "auto",
    precision: options.PrecisionOption = "auto",
    thread_count: options.ThreadsOption = None,
    device: options.DeviceOption = "auto",
    overwrite: Annotated[
        bool,
        Option("--overwrite", help="Segment every image again, with any model and options. Your edits are kept."),
    ] = False,
) -> None:
    """Write a mask for each image, and tables of severity.

    Run the same command again to resume after an interruption, to add new images, or to measure your corrections.
    """
    from edgeseg.artifacts.quality import describe_quality
    from edgeseg.cli.console import print_next_command, stderr_console, stdout_console
    from edgeseg.core.errors import validate_choice
    from edgeseg.inference.segmenter import Segmenter
    from edgeseg.predictions.directory import predict_directory
    from edgeseg.predictions.layout import MASKS_DIRECTORY, RESULTS_CSV_FILENAME
    from edgeseg.predictions.previous_run import check_prediction_paths, read_previous_models
    from edgeseg.predictions.run_metadata import PredictOptions
    from edgeseg.severity.grades import GradeScale
    from edgeseg.severity.scale import parse_scale_size

    grade_scale = None if grades is None else GradeScale.from_string(grades)
    scale_size = None if scale_size_text is None else parse_scale_size(scale_size_text)
    if prelabel_format is not None:
        from edgeseg.prelabels.dataset import PRELABEL_FORMATS

        validate_choice("prelabels", prelabel_format, PRELABEL_FORMATS)
    write_labelme |= prelabel_format == "labelme"
    predict_options = PredictOptions(write_overlays, write_labelme, px_per_mm, grade_scale)
    check_prediction_paths(source_path, output_directory, predict_options)
    with Segmenter(
        model_path,
        backend,
        precision,
        threads=thread_count,
        device=device,
        throughput=source_path.is_dir(),
        leaf=leaf_model_path,
        tile=use_tiles,
        tile_scale=tile_scale,
        previous_models=read_previous_models(output_directory, overwrite),
    ) as segmenter:
        summary = predict_directory(segmenter, source_path, output_directory, predict_options, overwrite, scale_size)

    for image_name, error_message in summary.errors.items():
        stderr_console.print(f"{image_name}: {error_message}.")
    stdout_console.print(
        f"{summary.mask_count} of {summary.image_count} images have a mask in {output_directory / MASKS_DIRECTORY}. "
        f"The table is {output_directory / RESULTS_CSV_FILENAME}"
    )
    if summary.reused_count:
        stdout_console.print(f"{summary.reused_count} images were unchanged, and kept their results.")
    if prelabel_format and prelabel_format != "labelme":
        from edgeseg.predictions.prelabel_batches import write_prelabel_batch

        batch_directory = write_prelabel_batch(output_directory, prelabel_format, include_all=overwrite)
        stdout_console.print(
            f"The pre-labels are in {batch_directory}" if batch_directory else "No image needs new pre-labels."
        )
    for quality in summary.metadata.qualities:
        if not quality.failure:  # A failure is among the caveats.
            stdout_console.print(describe_quality(quality))
    for caveat in summary.metadata.caveats.values():
        stdout_console.print(caveat)
    if summary.errors:
        raise typer.Exit(1)
    print_next_command("report", output_directory)
