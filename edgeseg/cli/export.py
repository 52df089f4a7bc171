"""The `edgeseg export` command."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from edgeseg.cli import options

if TYPE_CHECKING:
    from edgeseg.core.metrics import IouScore
    from edgeseg.export.pipeline import ExportResult


def _format_score_cells(score: "IouScore") -> list[str]:
    from edgeseg.cli.console import format_percent

    class_name, class_iou = score.worst_class
    return [format_percent(score.miou), f"{class_name} {format_percent(class_iou)}"]


def _print_variant_table(result: "ExportResult") -> None:
    from edgeseg.cli.console import print_table

    rows = [["your model", "reference", "", "", *_format_score_cells(result.gate.reference_score), ""]]
    for variant in result.outcomes:
        if variant.failure:
            gate_status = "left out"
        elif variant.target == "cpu":
            gate_status = "passed"
        else:
            gate_status = "simulated"
        lowest_score = min(variant.scores.values(), key=lambda score: score.miou, default=None)
        timing = "-"
        if variant.target == "cpu" and variant.network_ms:
            fastest_ms, fastest_backend = min((ms, backend) for backend, ms in variant.network_ms.items())
            timing = f"{fastest_ms:.1f} ({fastest_backend})"
        rows.append(
            [
                variant.name,
                f"{gate_status}, builds" if variant.built_with else gate_status,
                f"{len(variant.graph) / 1e6:.1f}",
                f"{100 * variant.int8_share:.0f}",
                *(_format_score_cells(lowest_score) if lowest_score else ["-", "-"]),
                timing,
            ]
        )
    headers = ["Variant", "Gate", "MB", "INT8 %", "mIoU %", "Worst class", "Network ms here"]
    print_table(headers, rows, text_column_count=2)


def _print_gate_summary(result: "ExportResult") -> None:
    from edgeseg.artifacts.quality import TRAINED_ON_GATE_IMAGES_MESSAGE
    from edgeseg.cli.console import stdout_console

    gate = result.gate
    stdout_console.print(
        f"The gate allows a drop of {gate.max_drop:g} points of mIoU and {gate.max_class_drop:g} for any class, "
        f"on {len(gate.image_hashes)} validation images."
    )
    if agreement := gate.agreement:
        stdout_console.print(
            f"A model-labelled class must agree with the FP32 model at an IoU of at least {agreement.min_iou:.1%}."
        )
    if result.quality.trained_on_validation:
        stdout_console.print(TRAINED_ON_GATE_IMAGES_MESSAGE)
    if any(variant.target != "cpu" for variant in result.outcomes):
        builder_name = next((variant.built_with for variant in result.outcomes if variant.built_with), None)
        if builder_name:
            build_note = f"They build in {builder_name}."
        else:
            build_note = 'To test that TensorRT builds them, run: pip install ".[tensorrt-rtx]"'
        stdout_console.print(
            f"The rtx and jetson graphs were scored on the CPU, and have not run on a GPU. {build_note}"
        )
        stdout_console.print("Check them on the target device with `edgeseg build` and `edgeseg verify`.")
    for variant in result.outcomes:
        if variant.failure:
            stdout_console.print(f"{variant.name} is left out: {variant.failure}.")
        elif variant.fallback_layers:
            stdout_console.print(
                f"{variant.name} keeps these layers in a higher precision: {', '.join(variant.fallback_layers)}"
            )


def run_export_command(
    model_path: Annotated[Path, Argument(metavar="MODEL", help="A run directory, a checkpoint, or an ONNX file.")],
    data_paths: options.DataOption,
    output_directory: options.OutputDirectoryOption,
    targets: Annotated[
        str | None,
        Option("--target", metavar="NAME,...", help="The targets to export for: cpu, rtx, jetson. [default: all]"),
    ] = None,
    precisions: Annotated[
        str | None,
        Option(
            "--precision",
            metavar="NAME,...",
            help="The precisions to export: fp32, fp16, int8. The command fails if a precision named here does not "
            "pass the accuracy gate. [default: all]",
        ),
    ] = None,
    max_drop: Annotated[
        float | None,
        Option("--max-drop", metavar="POINTS", help="The mIoU that a variant may lose. [default: 0.5]"),
    ] = None,
    max_class_drop: Annotated[
        float | None,
        Option(
            "--max-class-drop", metavar="POINTS", help="The IoU that any class may lose. [default: twice --max-drop]"
        ),
    ] = None,
    fp32_node_patterns: Annotated[
        str | None,
        Option("--keep-fp32", metavar="NAME,...", help="The ONNX nodes to keep in FP32, as names or patterns with *."),
    ] = None,
    recipe_path: Annotated[
        Path | None, Option("--recipe", metavar="FILE", help="A TOML export recipe. An ONNX file requires one.")
    ] = None,
    calibration_path: Annotated[
        Path | None, Option("--calibration", metavar="FILE", help="A TOML recipe for INT8 calibration.")
    ] = None,
    overwrite: options.OverwriteOption = False,
) -> None:
    """Export a trained model to a bundle of checked ONNX graphs."""
    from msgspec.structs import replace

    from edgeseg.cli.console import build_data_arguments, print_next_command, stdout_console
    from edgeseg.core.dependencies import require_modules
    from edgeseg.core.serialization import read_config_file
    from edgeseg.export.recipe import Recipe
    from edgeseg.quantization.config import CalibrationConfig

    overrides = {
        "targets": options.parse_comma_list(targets),
        "precisions": options.parse_comma_list(precisions),
        "max_drop": max_drop,
        "max_class_drop": max_class_drop,
        "keep_fp32": options.parse_comma_list(fp32_node_patterns),
    }
    recipe = replace(
        read_config_file(recipe_path, Recipe) if recipe_path else Recipe(),
        **{key: value for key, value in overrides.items() if value is not None},
    )
    calibration = read_config_file(calibration_path, CalibrationConfig) if calibration_path else CalibrationConfig()
    require_modules("train", "onnxruntime", "onnx", "onnxscript")
    from edgeseg.artifacts.quality import describe_quality
    from edgeseg.export.pipeline import export

    result = export(model_path, data_paths, output_directory, recipe, calibration, overwrite)
    _print_variant_table(result)
    _print_gate_summary(result)
    stdout_console.print(describe_quality(result.quality), style="yellow" if result.quality.failure else None)
    if any(variant.target == "cpu" and not variant.failure for variant in result.outcomes):
        if not result.quality.trained_on_validation:
            print_next_command("val", output_directory, *build_data_arguments(data_paths))
        print_next_command("predict", output_directory, "IMAGES", "--out", "results")
    else:
        print_next_command("build", output_directory)
    if recipe.precisions and any(variant.failure for variant in result.outcomes):
        raise typer.Exit(1)
