"""The `edgeseg verify` command."""

import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

from edgeseg.cli import options

if TYPE_CHECKING:
    from edgeseg.deployment.verification import VerificationResult


def _format_accuracy(result: "VerificationResult") -> str:
    """Return the mIoU of the variant, followed by where that mIoU was measured."""
    from edgeseg.cli.console import format_percent

    if result.accuracy_record:
        return f"{format_percent(result.accuracy_record.score.miou)} verified here"
    variant = result.candidate.variant
    lowest_miou = min(score.miou for score in variant.scores.values())
    return f"{format_percent(lowest_miou)} {'at export' if variant.target == 'cpu' else 'simulated'}"


def print_verification_results(results: Sequence["VerificationResult"]) -> None:
    """Print a table of the candidates that loaded, and then the reason for each failure."""
    from edgeseg.artifacts.quality import TRAINED_ON_GATE_IMAGES_MESSAGE
    from edgeseg.cli.console import format_percent, print_table, stdout_console

    rows = [
        [
            result.candidate.name,
            "FAILED" if result.failure else "passed",
            f"{format_percent(result.self_test.error)} ({format_percent(result.candidate.variant.tolerance)})",
            _format_accuracy(result),
            f"{result.self_test.network_ms:.2f}",
        ]
        for result in results
        if not result.self_test.load_error
    ]
    print_table(["Variant", "Result", "Error % (limit)", "mIoU %", "Network ms"], rows, text_column_count=2)
    if any(result.candidate.bundle.manifest.held_out_score for result in results):
        stdout_console.print(TRAINED_ON_GATE_IMAGES_MESSAGE)
    for result in results:
        if result.failure:
            stdout_console.print(f"{result.candidate.name} failed: {result.failure}.")


def _is_preprocessing_failure(results: Sequence["VerificationResult"]) -> bool:
    """Return whether every candidate loaded and then failed its self-test, including at least one on the CPU."""
    if any(result.self_test.passed or result.self_test.load_error for result in results):
        return False
    return any(not result.candidate.engine_cache for result in results)


def _print_failure_hint(result: "VerificationResult") -> None:
    from edgeseg.cli.console import stdout_console
    from edgeseg.deployment.verification import find_divergent_layer

    candidate = result.candidate
    if result.self_test.load_error or not candidate.engine_cache:
        stdout_console.print(f"Use another backend or precision than {candidate.name}.")
        return
    layer_name = find_divergent_layer(candidate)
    if layer_name is None:
        stdout_console.print(
            f"No single layer of {candidate.name} diverges. Try `edgeseg build --rebuild`, or a higher precision."
        )
        return
    stdout_console.print(f"The first layer of {candidate.name} that diverges from ONNX Runtime is {layer_name}")
    if candidate.variant.precision != "fp32":
        fp32_nodes = ",".join(dict.fromkeys([*candidate.variant.fp32_nodes, layer_name]))
        stdout_console.print(
            f"To keep that layer in a higher precision, export again with: --keep-fp32 {shlex.quote(fp32_nodes)}"
        )


def run_verify_command(
    bundle_path: options.BundleArgument,
    data_paths: Annotated[
        list[Path] | None,
        Option(
            "--data",
            metavar="PATH",
            help="The dataset with the bundle's validation images. Also run the accuracy gate, and store its result.",
        ),
    ] = None,
    backend: Annotated[
        str,
        Option(
            "--backend",
            metavar="NAME",
            help=f"Check only this backend: {options.BUNDLE_BACKEND_NAMES}, or auto for all.",
        ),
    ] = "auto",
    precision: Annotated[
        str, Option("--precision", metavar="NAME", help="Check only this precision: fp32, fp16, int8, or auto for all.")
    ] = "auto",
) -> None:
    """Check a bundle's files and outputs on this device.

    Compares each file with its hash, and each variant that this device can run with its reference outputs.
    """
    from edgeseg.artifacts.loading import open_model_as_bundle
    from edgeseg.cli.console import stdout_console
    from edgeseg.deployment import verification
    from edgeseg.inference.candidates import list_all_candidates

    bundle = open_model_as_bundle(bundle_path)
    bundle.verify_file_hashes()
    samples = verification.load_gate_samples(bundle, data_paths) if data_paths else []
    results = verification.verify_candidates(list_all_candidates(bundle, backend, precision), samples)
    print_verification_results(results)
    failed_results = [result for result in results if result.failure]
    if not failed_results:
        return
    if _is_preprocessing_failure(results):
        stdout_console.print(
            "Every variant fails, so images reach the network changed. Reinstall edgeseg, Pillow and OpenCV."
        )
    else:
        for result in failed_results:
            _print_failure_hint(result)
    raise typer.Exit(1)
