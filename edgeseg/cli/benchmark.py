"""The `edgeseg benchmark` command."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from edgeseg.backends.registry import BACKENDS
from edgeseg.cli import options

if TYPE_CHECKING:
    from edgeseg.benchmarks.results import BenchmarkResults


def _print_latency_table(results: "BenchmarkResults") -> None:
    from edgeseg.cli.console import format_percent, print_table, stdout_console
    from edgeseg.inference.pipeline import PIPELINE_STEPS

    table_rows = [
        [
            row.model,
            f"{row.backend} {row.precision}{'*' if row.auto else ''}",
            f"{row.fps:.1f}",
            format_percent(row.accuracy.miou if row.accuracy else None),
            *(f"{row.latency_ms[step].median:.1f}" for step in PIPELINE_STEPS),
            f"{row.latency_ms['total'].p95:.1f}",
        ]
        for row in results.rows
    ]
    print_table(["Model", "Runs on", "FPS", "mIoU %", *PIPELINE_STEPS, "p95"], table_rows, text_column_count=2)
    stdout_console.print(
        "FPS is measured from the image file to the full-size mask. Each step is a median in ms, and p95 is the "
        "95th percentile of their sum. * marks the combination that `auto` selects."
    )


def _print_hardware_measurements(results: "BenchmarkResults") -> None:
    """Print the GPU time, sustained throughput and power of each row that has them."""
    from edgeseg.cli.console import stdout_console

    for row in results.rows:
        details = []
        if "gpu" in row.latency_ms:
            details.append(f"{row.latency_ms['gpu'].median:.2f} ms on the GPU")
        if sustained := row.sustained:
            details.append(f"{sustained.fps:.1f} FPS sustained, with a slowdown of {sustained.slowdown:.1%}")
            if sustained.watts is not None:
                details.append(
                    f"{sustained.watts:.1f} W and {sustained.joules_per_frame:.3f} J per frame "
                    f"for {sustained.power_covers}"
                )
        if details:
            stdout_console.print(f"{row.model}, {row.backend} {row.precision}: {'; '.join(details)}.")


def run_benchmark_command(
    model_paths: Annotated[
        list[Path],
        Argument(metavar="MODEL...", help=f"Bundles, run directories, checkpoints, or {options.SHIPPED_MODEL_HELP}."),
    ],
    output_directory: options.OutputDirectoryOption,
    data_paths: Annotated[
        list[Path] | None,
        Option("--data", metavar="PATH", help=f"{options.DATA_HELP} Without --data, only speed is measured."),
    ] = None,
    split: options.SplitOption = "val",
    backends: Annotated[
        str | None,
        Option("--backend", metavar="NAME,...", help=f"The backends to measure: {', '.join(BACKENDS)}. [default: all]"),
    ] = None,
    precisions: Annotated[
        str | None,
        Option("--precision", metavar="NAME,...", help="The precisions to measure: fp32, fp16, int8. [default: all]"),
    ] = None,
    run_count: Annotated[
        int, Option("--runs", metavar="N", min=1, help="The number of timed images for each row.")
    ] = 100,
    sustain_seconds: Annotated[
        float,
        Option(
            "--sustain",
            metavar="SECONDS",
            min=0,
            max=86400,
            help="Also run each row at full load for this duration, to measure throttling.",
        ),
    ] = 0,
    thread_count: options.ThreadsOption = None,
    device: Annotated[
        str, Option("--device", metavar="NAME", help="The PyTorch device for a checkpoint: cpu, cuda or cuda:N.")
    ] = "cpu",
    leaf_model_path: options.LeafModelOption = None,
    overwrite: options.OverwriteOption = False,
) -> None:
    """Measure the accuracy and speed of models, and write a report."""
    from edgeseg.benchmarks import suite
    from edgeseg.benchmarks.comparison import list_caveats
    from edgeseg.cli.console import stdout_console
    from edgeseg.reporting.html import REPORT_FILENAME

    results = suite.benchmark(
        model_paths,
        output_directory,
        data_paths,
        split=split,
        backends=options.parse_comma_list(backends) or (),
        precisions=options.parse_comma_list(precisions) or (),
        runs=run_count,
        sustain=sustain_seconds,
        threads=thread_count,
        device=device,
        leaf=leaf_model_path,
        overwrite=overwrite,
    )
    _print_latency_table(results)
    _print_hardware_measurements(results)
    for caveat in list_caveats(results.rows):
        stdout_console.print(caveat)
    stdout_console.print(f"Wrote the report to {output_directory / REPORT_FILENAME}")
