"""The `edgeseg` entry point: registers the commands, and converts errors to messages and exit statuses."""

import io
import sys
from collections.abc import Callable
from typing import Annotated

import typer

from edgeseg.cli.benchmark import run_benchmark_command
from edgeseg.cli.build import run_build_command
from edgeseg.cli.check import run_check_command
from edgeseg.cli.collect import run_collect_command
from edgeseg.cli.demo import run_demo_command
from edgeseg.cli.doctor import run_doctor_command
from edgeseg.cli.explain import run_explain_command
from edgeseg.cli.export import run_export_command
from edgeseg.cli.help_format import PlainHelpCommand
from edgeseg.cli.predict import run_predict_command
from edgeseg.cli.report import run_report_command
from edgeseg.cli.select import run_select_command
from edgeseg.cli.train import run_train_command
from edgeseg.cli.val import run_val_command
from edgeseg.cli.verify import run_verify_command
from edgeseg.cli.watch import run_watch_command
from edgeseg.core.errors import DISK_FULL_ERRNOS, EdgesegError, UsageError
from edgeseg.core.urls import redact_passwords
from edgeseg.core.version import __version__

COMMAND_FUNCTIONS: dict[str, Callable[..., None]] = {
    "demo": run_demo_command,
    "check": run_check_command,
    "train": run_train_command,
    "export": run_export_command,
    "build": run_build_command,
    "verify": run_verify_command,
    "val": run_val_command,
    "predict": run_predict_command,
    "select": run_select_command,
    "watch": run_watch_command,
    "collect": run_collect_command,
    "benchmark": run_benchmark_command,
    "report": run_report_command,
    "explain": run_explain_command,
    "doctor": run_doctor_command,
}
"""The function of each command, in the order that `--help` lists them. Each docstring is the command's help text."""

app = typer.Typer(add_completion=False, no_args_is_help=True, rich_markup_mode=None, pretty_exceptions_enable=False)
for command_name, command_function in COMMAND_FUNCTIONS.items():
    app.command(command_name, cls=PlainHelpCommand)(command_function)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        typer.echo(f"edgeseg {__version__}")
        raise typer.Exit


@app.callback()
def _initialize_cli(
    show_version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """Train, export and run segmentation models that measure disease severity in leaf images."""
    from edgeseg.cli import console

    console.configure_logging()


def _describe_error(error: Exception) -> str:
    if isinstance(error, MemoryError):
        return "There is not enough memory. Close other programs, or use smaller images or a smaller model."
    if not isinstance(error, OSError) or not error.strerror:
        return str(error)
    location = "" if error.filename is None else f"{error.filename}: "
    hint = " Free some space, or write to another disk." if error.errno in DISK_FULL_ERRNOS else ""
    return f"{location}{error.strerror}.{hint}"


def main(arguments: list[str] | None = None) -> None:
    """Run the command in `arguments` or `sys.argv`, and exit with 0 (success), 1 (failure) or 2 (usage error)."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # A class name or a filename may not fit the terminal's encoding.
            stream.reconfigure(errors="backslashreplace")
    try:
        app(arguments, prog_name="edgeseg")
    except (EdgesegError, OSError, MemoryError) as error:
        typer.echo(f"Error: {redact_passwords(_describe_error(error))}", err=True)
        sys.exit(2 if isinstance(error, UsageError) else 1)
