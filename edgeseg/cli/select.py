"""The `edgeseg select` command."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from edgeseg.cli import options


def run_select_command(
    model_path: options.ModelArgument,
    source_path: Annotated[
        Path, Argument(metavar="SOURCE", help="A directory of images, videos or a camera's snapshots, or one video.")
    ],
    output_directory: options.OutputDirectoryOption,
    image_count: Annotated[int, Option("--count", metavar="N", min=1, help="The number of images to select.")] = 20,
    prelabel_format: options.PrelabelsOption = "labelme",
    leaf_model_path: options.LeafModelOption = None,
    backend: options.BackendOption = "auto",
    precision: options.PrecisionOption = "auto",
    thread_count: options.ThreadsOption = None,
    device: options.DeviceOption = "auto",
    overwrite: options.OverwriteOption = False,
) -> None:
    """Select the images to label next, and write them with pre-labels.

    Correct the pre-labels, and then pass the output directory to `train` as another --data.
    """
    from edgeseg.cli.console import stderr_console, stdout_console
    from edgeseg.inference.segmenter import Segmenter
    from edgeseg.selection.pipeline import select_images

    assert prelabel_format is not None
    with Segmenter(
        model_path, backend, precision, threads=thread_count, device=device, throughput=True, leaf=leaf_model_path
    ) as segmenter:
        selection = select_images(segmenter, source_path, output_directory, image_count, prelabel_format, overwrite)

    for error in selection.skipped.errors:
        stderr_console.print(str(error))
    stdout_console.print(
        f"Selected {len(selection.images)} of {selection.examined_count} images. "
        f"They are in {output_directory}, with {prelabel_format} pre-labels."
    )
    if skipped_counts := selection.skipped.format_counts():
        stdout_console.print(f"Skipped: {skipped_counts}.")
    stdout_console.print(f"Correct the pre-labels, and then add --data {output_directory} to your `train` command.")
    if selection.skipped.errors:
        raise typer.Exit(1)
