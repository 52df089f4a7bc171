"""The outputs of `predict`, `check`, `val` and `benchmark`."""

import re

import numpy as np
import pytest
from helpers.cli import run_cli
from helpers.predictions import edit_table
from released_formats.interface import compute_journal_key, set_image_timestamps
from released_formats.released_files import (
    FIXTURES,
    PREDICT_OPTIONS,
    RUNTIME_OPTIONS,
    approximate_floats,
    assert_has_released_keys,
    copy_fixture,
    list_files,
    read_csv,
    read_json,
    read_mask,
    select_keys,
)

from edgeseg import __version__
from edgeseg.data.formats.model_labels import PRELABEL_CHECKSUM_KEY

DATASET, RELEASED_RESULTS = FIXTURES / "dataset", FIXTURES / "results-format1"


def remove_confidence_column(path):
    """Return the bytes of a results.csv without its last column, which edgeseg 0.1.0 did not write."""
    return re.sub(rb",(confidence|[01]\.\d{3}|)\r\n", b"\r\n", path.read_bytes())


def assert_equals_released_results(directory, released_directory):
    names = [name for name in list_files(directory) if not name.startswith((".edgeseg.index", "edits-backup/"))]
    assert names == [name for name in list_files(released_directory) if name != "report.html"]
    assert remove_confidence_column(directory / "results.csv") == (released_directory / "results.csv").read_bytes()
    assert (directory / "leaves.csv").read_bytes() == (released_directory / "leaves.csv").read_bytes()
    for path in released_directory.glob("masks/*.png"):
        assert np.array_equal(read_mask(directory / "masks" / path.name), read_mask(path))
    for name in (".edgeseg-sizes", *(f"labelme/{path.name}" for path in released_directory.glob("labelme/*.json"))):
        document = read_json(directory / name)
        document.pop(PRELABEL_CHECKSUM_KEY, None)
        assert document == read_json(released_directory / name)
    released_metadata = read_json(released_directory / "run.json") | {"edgeseg": __version__}
    assert select_keys(read_json(directory / "run.json"), released_metadata) == released_metadata


@pytest.fixture
def image_directory(tmp_path):
    directory = copy_fixture("photos", tmp_path)
    set_image_timestamps(directory)
    return directory


def test_predict_writes_released_results(released_bundle, bundle_format, image_directory, tmp_path):
    run_cli("predict", released_bundle, image_directory, out=tmp_path / "results", **PREDICT_OPTIONS).assert_success()
    assert_equals_released_results(tmp_path / "results", FIXTURES / f"results-{bundle_format}")


def test_predict_overwrites_released_results(image_directory, tmp_path):
    bundle, results = copy_fixture("bundle-format2", tmp_path), copy_fixture("results-format1", tmp_path)
    run_cli("predict", bundle, image_directory, out=results, overwrite=True, **PREDICT_OPTIONS).assert_success()
    assert_equals_released_results(results, FIXTURES / "results-format2")


def test_predict_overwrite_measures_edited_labelme_file(image_directory, tmp_path):
    bundle, results = copy_fixture("bundle-format1", tmp_path), copy_fixture("results-format1", tmp_path)
    annotation = results / "labelme/photo1.json"
    edited_content = annotation.read_bytes().replace(b'"lesion"', b'"leaf"', 1)
    annotation.write_bytes(edited_content)

    run_cli("predict", bundle, image_directory, out=results, overwrite=True, **PREDICT_OPTIONS).assert_success()

    assert annotation.read_bytes() == edited_content
    assert [row["file"] for row in read_csv(results / "results.csv") if "corrected" in row["notes"]] == ["photo1.jpg"]


def test_predict_excludes_released_outputs_from_its_input(image_directory, tmp_path):
    copy_fixture("results-format1", image_directory)
    copy_fixture("record", image_directory)
    bundle = copy_fixture("bundle-format1", tmp_path)

    run_cli("predict", bundle, image_directory, out=tmp_path / "results", **PREDICT_OPTIONS).assert_success()

    assert remove_confidence_column(tmp_path / "results/results.csv") == (RELEASED_RESULTS / "results.csv").read_bytes()


def test_predict_extends_released_results_without_backing_up_their_table(image_directory, tmp_path):
    bundle, results = copy_fixture("bundle-format1", tmp_path), copy_fixture("results-format1", tmp_path)

    run_cli("predict", bundle, image_directory, out=results, **PREDICT_OPTIONS).assert_success()

    assert all(row["confidence"] for row in read_csv(results / "results.csv"))
    assert not list(results.glob("edits-backup/*/results.csv"))


def test_predict_keeps_confidence_column_that_user_added_to_released_results(image_directory, tmp_path):
    bundle, results = copy_fixture("bundle-format1", tmp_path), copy_fixture("results-format1", tmp_path)
    edit_table(results / "results.csv", lambda rows: [row | {"confidence": "high"} for row in rows])

    run_cli("predict", bundle, image_directory, out=results, **PREDICT_OPTIONS).assert_success()

    assert {row["confidence (user)"] for row in read_csv(results / "results.csv")} == {"high"}


@pytest.mark.skipif(__version__ != "0.1.0", reason="only the version that wrote a journal resumes it")
def test_predict_finishes_released_interrupted_results(image_directory, tmp_path):
    """The journal is a cache: `predict` may measure an image again, but must accept the directory as its own."""
    bundle, results = copy_fixture("bundle-format1", tmp_path), copy_fixture("results-interrupted", tmp_path)
    # The journal's key includes the absolute path of the source directory.
    journal_key = compute_journal_key((RELEASED_RESULTS / "run.json").read_bytes(), image_directory)
    (results / ".edgeseg-unfinished/settings").write_text(journal_key)

    run_cli("predict", bundle, image_directory, out=results, **PREDICT_OPTIONS).assert_success()

    assert_equals_released_results(results, RELEASED_RESULTS)


def test_predict_discards_journal_of_another_source_only_with_overwrite(image_directory, tmp_path):
    bundle, results = copy_fixture("bundle-format1", tmp_path), copy_fixture("results-interrupted", tmp_path)
    run_cli("predict", bundle, image_directory, out=results, **PREDICT_OPTIONS).assert_failure("--overwrite")
    run_cli("predict", bundle, image_directory, out=results, overwrite=True, **PREDICT_OPTIONS).assert_success()
    assert_equals_released_results(results, RELEASED_RESULTS)


@pytest.mark.usefixtures("image_directory")
def test_report_shows_released_severities(tmp_path):
    results = copy_fixture("results-format1", tmp_path)
    with (results / "report.html").open("a") as released_page:
        released_page.write("stale marker")

    run_cli("report", results).assert_success()

    page = (results / "report.html").read_text(encoding="utf-8")
    assert "stale marker" not in page
    assert page.count("data:image/") == (RELEASED_RESULTS / "report.html").read_text("utf-8").count("data:image/") > 0
    for row in read_csv(results / "results.csv"):
        assert row["file"] in page
        assert (f"{float(row['severity_percent']):.2f}%" if row["status"] == "ok" else row["status"]) in page


def test_report_shows_released_benchmark(tmp_path):
    run_cli("report", copy_fixture("benchmark", tmp_path), out=tmp_path / "page.html").assert_success()

    [row] = read_json(FIXTURES / "benchmark/results.json")["rows"]
    page = (tmp_path / "page.html").read_text(encoding="utf-8")
    for expected_text in (row["model"], f"{row['fps']:.1f}", f"{100 * row['accuracy']['miou']:.2f}"):
        assert expected_text in page


def test_report_combines_released_and_new_benchmarks(new_benchmark_directory, tmp_path):
    directories = [copy_fixture("benchmark", tmp_path), new_benchmark_directory]
    run_cli("report", *directories, out=tmp_path / "page.html").assert_success()

    for directory in directories:
        [row] = read_json(directory / "results.json")["rows"]
        assert f"{row['fps']:.1f}" in (tmp_path / "page.html").read_text(encoding="utf-8")


def test_benchmark_writes_released_keys_and_accuracy(new_benchmark_directory):
    results = read_json(new_benchmark_directory / "results.json")
    released_results = read_json(FIXTURES / "benchmark/results.json")
    released_results["machine"]["versions"].clear()  # its keys are the installed libraries
    assert_has_released_keys(results, released_results)
    row, released_row = results["rows"][0], released_results["rows"][0]
    row_keys = ("model", "network", "size", "backend", "precision", "parameters", "macs")
    assert select_keys(row, row_keys) == select_keys(released_row, row_keys)
    assert select_keys(row["accuracy"], released_row["accuracy"]) == released_row["accuracy"]


@pytest.mark.parametrize("command", ["check", "val"])
def test_json_option_replaces_released_file_with_same_values(command, tmp_path):
    json_path = copy_fixture(f"{command}.json", tmp_path)
    released = read_json(json_path)
    json_path.write_bytes(json_path.read_bytes() + b"stale marker")

    if command == "check":
        run_cli("check", data=DATASET, json=json_path).assert_success()
    else:
        run_cli(
            "val", copy_fixture("bundle-format1", tmp_path), data=DATASET, json=json_path, **RUNTIME_OPTIONS
        ).assert_success()

    written = read_json(json_path)
    assert list(written)[:2] == list(released)[:2]  # an earlier output is recognized by its first keys
    assert_has_released_keys(written, released)
    value_keys = released.keys() - {"warnings"}  # free text
    assert select_keys(written, value_keys) == approximate_floats(select_keys(released, value_keys))
