"""The `edgeseg demo` command."""

from pathlib import Path

from edgeseg.cli import options
from edgeseg.cli.benchmark import run_benchmark_command
from edgeseg.cli.export import run_export_command
from edgeseg.cli.predict import run_predict_command
from edgeseg.cli.train import run_train_command

_SUBDIRECTORY_NAMES = ("synthetic-leaves", "run", "bundle", "predictions", "benchmark")
_SYNTHETIC_DATA_NOTICE = (
    "These leaves are synthetic. The scores show that the steps work, and say nothing about real plants."
)


def run_demo_command(
    output_directory: options.OutputDirectoryOption = Path("edgeseg-demo"),
    overwrite: options.OverwriteOption = False,
) -> None:
    """Train, export, predict and benchmark on synthetic leaves.

    The demo needs no dataset, GPU or download.
    """
    from edgeseg.cli.console import stdout_console
    from edgeseg.core.dependencies import require_modules
    from edgeseg.core.staged_outputs import stage_outputs
    from edgeseg.data.synthetic import write_synthetic_dataset

    require_modules("all", "onnxruntime", "torch")
    with stage_outputs(output_directory, _SUBDIRECTORY_NAMES, overwrite) as outputs:
        stdout_console.print(_SYNTHETIC_DATA_NOTICE)
        write_synthetic_dataset(outputs.staging_directory / _SUBDIRECTORY_NAMES[0], 80, (192, 256))
        outputs.register_all_names()
        outputs.replace_outputs()
        _run_demo_steps(output_directory, overwrite)
    stdout_console.print(_SYNTHETIC_DATA_NOTICE)


def _run_demo_steps(output_directory: Path, overwrite: bool) -> None:
    from edgeseg.cli.console import stdout_console

    dataset_directory, run_directory, bundle_directory, results_directory, benchmark_directory = (
        output_directory / name for name in _SUBDIRECTORY_NAMES
    )
    stdout_console.rule("edgeseg train")
    run_train_command([dataset_directory], run_directory, input_size="192x256", epoch_count=20, overwrite=overwrite)
    stdout_console.rule("edgeseg export")
    run_export_command(run_directory, [dataset_directory], bundle_directory, overwrite=overwrite)
    stdout_console.rule("edgeseg predict")
    run_predict_command(
        bundle_directory, dataset_directory / "images", results_directory, write_overlays=True, overwrite=overwrite
    )
    stdout_console.rule("edgeseg benchmark")
    run_benchmark_command(
        [run_directory, bundle_directory], benchmark_directory, [dataset_directory], run_count=50, overwrite=overwrite
    )
