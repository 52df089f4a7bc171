"""Tests of `edgeseg benchmark`."""

import json
import re
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest
from helpers.cli import run_cli
from helpers.images import enlarge_leaf_masks

from edgeseg.artifacts.bundle import open_bundle
from edgeseg.benchmarks.cases import BenchmarkCase
from edgeseg.benchmarks.measure import BenchmarkConfig, measure_case
from edgeseg.inference import pipeline

pytestmark = pytest.mark.xdist_group("benchmarks_suite")


@pytest.fixture(scope="module")
def labeled_benchmark(run_directory, bundle_directory, dataset_directory, tmp_path_factory):
    """A benchmark with labels, of a checkpoint and of a bundle whose name contains HTML markup."""
    directory = tmp_path_factory.mktemp("labeled_benchmark")
    bundle_copy = shutil.copytree(bundle_directory, directory / "<script>&")
    output_directory = directory / "out"
    cli_result = run_cli(
        "benchmark",
        run_directory,
        bundle_copy,
        data=dataset_directory,
        out=output_directory,
        runs=5,
        precision="fp32,int8",
    ).assert_success()
    results = json.loads((output_directory / "results.json").read_text())
    return SimpleNamespace(
        output_directory=output_directory,
        output=cli_result.output,
        results=results,
        rows={(row["backend"], row["precision"]): row for row in results["rows"]},
        html=(output_directory / "report.html").read_text(),
    )


def test_benchmark_reproduces_accuracy_gate_scores(labeled_benchmark, bundle_directory):
    manifest = open_bundle(bundle_directory).manifest
    expected = {
        (backend, variant.precision): score.miou
        for variant in manifest.variants
        if variant.name in ("cpu-fp32", "cpu-int8")
        for backend, score in variant.scores.items()
    }
    expected["torch", "fp32"] = manifest.gate.reference_score.miou

    measured = {key: row["accuracy"]["miou"] for key, row in labeled_benchmark.rows.items()}

    assert measured == pytest.approx(expected, abs=1e-4)


def test_benchmark_marks_one_row_as_auto(labeled_benchmark):
    assert sum(row["auto"] for row in labeled_benchmark.rows.values()) == 1


def test_benchmark_measures_peak_memory_per_row(labeled_benchmark):
    rows = labeled_benchmark.rows

    assert rows["onnxruntime", "int8"]["peak_memory_mb"] < rows["torch", "fp32"]["peak_memory_mb"]


def test_benchmark_records_library_versions(labeled_benchmark):
    assert labeled_benchmark.results["machine"]["versions"]["onnxruntime"]


def test_benchmark_report_plots_each_row_in_two_charts(labeled_benchmark):
    assert labeled_benchmark.html.count("<circle") == 2 * len(labeled_benchmark.rows)
    assert labeled_benchmark.html.count('class="front"') == 2


def test_benchmark_escapes_model_name_only_in_html(labeled_benchmark):
    assert "&lt;script&gt;&amp;" in labeled_benchmark.html
    assert "<script>&" in labeled_benchmark.output


def test_benchmark_outputs_have_no_script_url_or_absolute_path(labeled_benchmark, tmp_path_factory):
    text = labeled_benchmark.html + json.dumps(labeled_benchmark.results).replace("<script>", "")

    assert not re.search(rf"<script|https?:|src=|{re.escape(str(tmp_path_factory.getbasetemp()))}", text)


def test_report_rejects_benchmarks_with_different_labels(
    labeled_benchmark, bundle_directory, dataset_directory, tmp_path
):
    relabeled_dataset = shutil.copytree(dataset_directory, tmp_path / "relabeled")
    enlarge_leaf_masks(relabeled_dataset)
    run_cli(
        "benchmark",
        bundle_directory,
        data=relabeled_dataset,
        out=tmp_path / "out",
        runs=1,
        backend="auto",
        precision="auto",
    ).assert_success()

    result = run_cli("report", labeled_benchmark.output_directory, tmp_path / "out", out=tmp_path / "combined.html")

    result.assert_failure("different labels")


@pytest.fixture(scope="module")
def speed_benchmark_directory(bundle_directory, tmp_path_factory):
    directory = tmp_path_factory.mktemp("speed_benchmark")
    run_cli("benchmark", bundle_directory, out=directory, runs=2, backend="auto", precision="auto").assert_success()
    return directory


def test_benchmark_without_data_has_no_accuracy(speed_benchmark_directory):
    [row] = json.loads((speed_benchmark_directory / "results.json").read_text())["rows"]

    assert (row["accuracy"], row["auto"]) == (None, True)


def test_benchmark_without_data_leaves_no_synthetic_image(speed_benchmark_directory):
    assert sorted(path.name for path in speed_benchmark_directory.glob("[!.]*")) == ["report.html", "results.json"]


def test_benchmark_times_unreliable_model_and_says_why(bundle_copy, tmp_path):
    manifest = json.loads((bundle_copy / "manifest.json").read_text())
    manifest["gate"]["reference"]["iou"]["lesion"] = 0.0
    (bundle_copy / "manifest.json").write_text(json.dumps(manifest))

    result = run_cli("benchmark", bundle_copy, out=tmp_path / "out", runs=1, backend="onnxruntime", precision="fp32")

    [row] = json.loads((tmp_path / "out/results.json").read_text())["rows"]
    assert row["fps"] > 0
    for text in (result.output, (tmp_path / "out/report.html").read_text(encoding="utf-8")):
        assert "bundle gives no severity" in text


def test_benchmark_rejects_backend_that_no_model_uses(bundle_directory, tmp_path):
    result = run_cli("benchmark", bundle_directory, out=tmp_path / "out", backend="onnxruntime,torch")

    result.assert_failure("runs with torch")


def test_benchmark_rejects_int8_for_checkpoint(run_directory, tmp_path):
    result = run_cli("benchmark", run_directory, out=tmp_path / "out", precision="int8")

    result.assert_failure("A checkpoint runs only on torch in fp32")


def test_measure_case_fps_includes_decoding(bundle_directory, dataset_directory, monkeypatch):
    # The clock is read eight times for each image. Decoding takes 20 ms, and the network takes 5 ms.
    clock = (second + offset_ms / 1000 for second in range(99) for offset_ms in (0, 20, 20, 20, 25, 25, 25, 25))
    monkeypatch.setattr(pipeline, "perf_counter", lambda: next(clock))
    case = BenchmarkCase(bundle_directory, "bundle", "onnxruntime", "fp32", False, Path(__file__), None)
    image_paths = [dataset_directory / "images/leaf000.jpg"]

    row = measure_case(case, BenchmarkConfig(image_paths, run_count=3, sustain_seconds=0, threads=1, device="cpu"))

    assert (row.latency_ms["network"].median, row.fps) == pytest.approx((5, 40))
