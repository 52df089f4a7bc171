"""Runs the commands of the README and the tutorial as they are written, and checks the names that the manual gives."""

import json
import pkgutil
import re
import shlex
import shutil
import subprocess

import pytest
import typer
from helpers.cli import run_cli
from helpers.files import REPOSITORY_ROOT
from helpers.recorder import generate_jpeg_frames, query_rows
from helpers.servers import HttpCameraServer

from edgeseg.cli.app import app

PAGES = [REPOSITORY_ROOT / "README.md", REPOSITORY_ROOT / "CONTRIBUTING.md", *sorted(REPOSITORY_ROOT.glob("docs/*.md"))]
COMMANDS = typer.main.get_command(app).commands
ARCHITECTURE_GUIDE = (REPOSITORY_ROOT / "docs/architecture.md").read_text(encoding="utf-8")
SETUP_COMMANDS = ("pip ", "pytest", "python3.14 -m venv", "source ")
"""These install or test, which `.ci/run` covers."""


def parse_shell_commands(page):
    blocks = re.findall(r"```sh\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)
    return [command.strip() for block in blocks for line in block.splitlines() for command in line.split("&&")]


def run_page_commands(page, working_directory, substitutions):
    """Run the page's shell commands. `substitutions` maps regular expressions to replacements that shorten them."""
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.chdir(working_directory)
        for command in parse_shell_commands(page):
            for pattern, replacement in substitutions.items():
                command = re.sub(pattern, replacement, command)
            if command.startswith("edgeseg "):
                run_cli(*shlex.split(command, comments=True)[1:]).assert_success()
            elif not command.startswith(SETUP_COMMANDS):
                subprocess.run(command, shell=True, check=True)


@pytest.mark.needs_torch
@pytest.mark.xdist_group("tutorial")
class TestTutorialAndReadme:
    @pytest.fixture(scope="class")
    @classmethod
    def tutorial_directory(cls, tmp_path_factory):
        directory = tmp_path_factory.mktemp("tutorial")
        substitutions = {
            r"--unlabeled photos (.*)--minutes \d+": r"\1--epochs 15 --batch 2",  # The teacher would need a download.
            r"rtsp://\S+ (.*) --listen \d+": r"photos \1 --seconds 2",
        }
        run_page_commands(REPOSITORY_ROOT / "docs/tutorial.md", directory, substitutions)
        return directory

    @pytest.fixture
    def demo_rows(self, tutorial_directory):
        return json.loads((tutorial_directory / "demo/benchmark/results.json").read_text())["rows"]

    def test_demo_report_says_that_the_data_is_synthetic(self, tutorial_directory):
        assert "synthetic" in (tutorial_directory / "demo/benchmark/report.html").read_text()

    def test_demo_benchmarks_every_precision(self, demo_rows):
        assert {row["precision"] for row in demo_rows} == {"fp32", "fp16", "int8"}

    def test_demo_trains_an_accurate_model(self, demo_rows):
        assert min(row["accuracy"]["miou"] for row in demo_rows) > 0.85

    def test_demo_refuses_to_replace_its_output(self, tutorial_directory):
        run_cli("demo", out=tutorial_directory / "demo").assert_failure("--overwrite")

    def test_tutorial_measures_all_images(self, tutorial_directory):
        assert "80 of 80 images were measured" in (tutorial_directory / "results/report.html").read_text()

    def test_readme_commands_write_their_outputs(self, tutorial_directory, tmp_path):
        for name in ("leaves", "photos", "run"):
            shutil.copytree(tutorial_directory / name, tmp_path / name)
        shutil.copy(tmp_path / "photos/leaf000.jpg", tmp_path / "photo.jpg")
        with HttpCameraServer(lambda request: generate_jpeg_frames()) as camera:
            substitutions = {
                "edgeseg demo": "true",  # The tutorial has run it.
                r"(edgeseg train .*) --out run .*": r"\1 --out second-run --epochs 1",
                r"(edgeseg export .*)": r"\1 --target cpu --precision int8",
                r"(edgeseg benchmark .*)": r"\1 --runs 2",
                r"rtsp://\S+": f"{camera.url} --seconds 6",
            }
            run_page_commands(REPOSITORY_ROOT / "README.md", tmp_path, substitutions)
        assert query_rows(tmp_path / "record")
        for name in ("out/masks/photo.png", "results/report.html", "benchmark/report.html"):
            assert (tmp_path / name).exists()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page_commands_parse(page):
    for command in parse_shell_commands(page):
        if command.startswith("edgeseg "):
            name, *arguments = shlex.split(command, comments=True)[1:]
            assert COMMANDS[name].make_context(name, arguments)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page_links_resolve(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        target_path = page.parent / target if target else page
        assert target_path.exists(), target
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target_path.read_text(encoding="utf-8"))
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def find_reference_row(command_name):
    lines = (REPOSITORY_ROOT / "docs/reference.md").read_text().splitlines()
    [row] = [line for line in lines if re.match(rf"\| \[?`{command_name}\b", line)]
    return row


@pytest.mark.parametrize("command_name", COMMANDS)
def test_reference_lists_every_option(command_name):
    options = {option.opts[0] for option in COMMANDS[command_name].params if option.opts[0].startswith("--")}
    assert set(re.findall(r"--[\w-]+", find_reference_row(command_name))) == options


@pytest.mark.needs_torch
@pytest.mark.parametrize("command_name", COMMANDS)
def test_reference_python_names_exist(command_name):
    for dotted_name in re.findall(r"`(\w+(?:\.\w+)+)", find_reference_row(command_name)):
        assert pkgutil.resolve_name(f"edgeseg.{dotted_name}")


def test_architecture_guide_names_existing_files():
    for name in re.findall(r"`([\w/]+\.py)`", ARCHITECTURE_GUIDE):
        assert (REPOSITORY_ROOT / "edgeseg" / name).exists() or (REPOSITORY_ROOT / name).exists(), name


@pytest.mark.needs_torch
def test_architecture_guide_network_trains(small_dataset_directory, tmp_path, monkeypatch):
    from torch import Tensor, nn

    from edgeseg.models import layers, registry

    monkeypatch.setitem(registry.MODELS, "tiny", None)
    example = re.search(r"```python\n(.*?)```", ARCHITECTURE_GUIDE, re.DOTALL)[1]
    exec(example, vars(registry) | vars(layers) | {"nn": nn, "Tensor": Tensor})
    run_cli("train", data=small_dataset_directory, out=tmp_path / "run", model="tiny", epochs=1).assert_success()
