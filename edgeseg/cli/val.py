"""The `edgeseg val` command."""

from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from edgeseg.cli import options

if TYPE_CHECKING:
    from edgeseg.inference.segmenter import Segmenter
    from edgeseg.inference.validation import Evaluation

WORST_IMAGE_COUNT = 3
_MEAN_METRIC_NAMES = ("mIoU", "MPA", "Dice", "Accuracy", "Precision", "Recall", "F1")


def _print_evaluation(evaluation: "Evaluation") -> None:
    from edgeseg.artifacts.quality import describe_model_labeled_classes
    from edgeseg.cli.console import format_percent, print_table, stdout_console
    from edgeseg.core.intervals import describe_miou_interval

    metrics = evaluation.metrics
    class_rows = [
        (class_name, format_percent(iou), format_percent(evaluation.boundary_f1.get(class_name)))
        for class_name, iou in metrics.iou.items()
    ]
    print_table(["Class", "IoU %", "Boundary F1 %"], class_rows)
    mean_row = [format_percent(getattr(metrics, name.lower())) for name in _MEAN_METRIC_NAMES]
    print_table(_MEAN_METRIC_NAMES, [mean_row], text_column_count=0)
    if agreement := evaluation.severity:
        print_table([f"Severity, on {agreement.photos} images", "Value", "95% interval"], agreement.format_rows())

    if evaluation.model_labeled_names:
        stdout_console.print(describe_model_labeled_classes(evaluation.model_labeled_names))
    if evaluation.model_labeled_count:
        stdout_console.print(f"Not scored, model-labelled: {evaluation.model_labeled_count}")
    unmeasured_counts = Counter(image.status for image in evaluation.photos if image.status != "ok")
    for status, image_count in unmeasured_counts.most_common():
        stdout_console.print(f"Scored without a severity, {status}: {image_count}")
    if worst_names := ", ".join(image.sample.name for image in evaluation.photos[:WORST_IMAGE_COUNT]):
        stdout_console.print(f"The worst images are {worst_names}")
    stdout_console.print(describe_miou_interval(metrics.miou_confidence_interval, metrics.photos))


def _print_stored_qualities(segmenter: "Segmenter") -> None:
    from edgeseg.artifacts.quality import describe_quality, get_model_qualities
    from edgeseg.cli.console import stdout_console

    for title, quality in zip(("model", "leaf model"), get_model_qualities(segmenter.models), strict=False):
        stdout_console.print(f"Stored with the {title}: {describe_quality(quality)}")


def _check_json_output(json_path: Path) -> None:
    from edgeseg.core.output_directory import check_output_file

    check_output_file(json_path, b'{\n "miou": ')


def _write_evaluation_json(json_path: Path, evaluation: "Evaluation", segmenter: "Segmenter", split: str) -> None:
    from msgspec.structs import asdict

    from edgeseg.artifacts.quality import get_model_qualities
    from edgeseg.core.output_directory import write_output_file
    from edgeseg.core.serialization import encode_json

    variant = {name: getattr(segmenter, name) for name in ("backend", "precision", "target", "simulated")}
    details = {
        "boundary_f1": evaluation.boundary_f1,
        "severity": evaluation.severity,
        "split": split,
        "is_stored": evaluation.is_stored,
        "model_labelled_excluded": evaluation.model_labeled_count,
        "model_labeled_classes": evaluation.model_labeled_names,
        "quality": get_model_qualities(segmenter.models),
        "variant": None if evaluation.is_stored else variant,
        "by_photo": [
            {
                "file": image.sample.name,
                "status": image.status,
                "labelled_percent": image.ground_truth_percent,
                "measured_percent": image.measured_percent,
            }
            for image in evaluation.photos
        ],
    }
    with write_output_file(json_path, _check_json_output) as temp_path:
        temp_path.write_bytes(encode_json(asdict(evaluation.metrics) | details))


def run_val_command(
    model_path: options.ModelArgument,
    data_paths: options.DataOption,
    split: options.SplitOption = "val",
    json_path: Annotated[
        Path | None, Option("--json", metavar="FILE", help="Write the scores to this JSON file.")
    ] = None,
    html_path: Annotated[
        Path | None,
        Option("--html", metavar="FILE", help="Write an HTML report with a Bland-Altman plot and the worst images."),
    ] = None,
    leaf_model_path: options.LeafModelOption = None,
    use_tiles: options.TileOption = False,
    tile_scale: options.TileScaleOption = None,
    backend: options.BackendOption = "auto",
    precision: options.PrecisionOption = "auto",
    target: Annotated[
        str,
        Option(
            "--target",
            metavar="NAME",
            help="The bundle's graph to run: auto, cpu, or rtx or jetson to simulate that graph on the CPU.",
        ),
    ] = "auto",
    thread_count: options.ThreadsOption = None,
    device: options.DeviceOption = "auto",
) -> None:
    """Score a model's masks and severities on labeled images."""
    from edgeseg.cli.console import stdout_console
    from edgeseg.evaluation.report import STORED_EVALUATION_MESSAGE, write_evaluation_report
    from edgeseg.inference.segmenter import Segmenter
    from edgeseg.inference.validation import TrainedOnValidationError, evaluate, held_out, read_stored_evaluation
    from edgeseg.reporting.html import check_html_output

    if json_path:
        _check_json_output(json_path)
    if html_path:
        check_html_output(html_path)
    with Segmenter(
        model_path,
        backend,
        precision,
        target=target,
        threads=thread_count,
        device=device,
        leaf=leaf_model_path,
        tile=use_tiles,
        tile_scale=tile_scale,
    ) as segmenter:
        try:
            held_out_set = held_out(segmenter.models, segmenter.classes, data_paths, split)
        except TrainedOnValidationError:
            stored_evaluation = read_stored_evaluation(segmenter.models[0])
            if stored_evaluation is None or len(segmenter.models) > 1:
                raise
            evaluation = stored_evaluation
        else:
            evaluation = evaluate(segmenter, held_out_set)
        if html_path:
            write_evaluation_report(html_path, segmenter, evaluation, split)

    _print_evaluation(evaluation)
    summary = f"{evaluation.metrics.photos} {split} images, pooled at the labels' size. Means include the background."
    if evaluation.is_stored:
        summary += f" {STORED_EVALUATION_MESSAGE}"
    elif segmenter.simulated:
        summary += f" Simulated on the CPU, not run on {target}."
    stdout_console.print(summary)
    _print_stored_qualities(segmenter)
    if html_path:
        stdout_console.print(f"Wrote the report to {html_path}")
    elif not evaluation.is_stored:
        stdout_console.print("To see the plot and the worst images, add: --html val.html")
    if json_path:
        _write_evaluation_json(json_path, evaluation, segmenter, split)
