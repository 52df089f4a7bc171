"""Scoring with model-labeled classes, and with validation images that the model was later trained on."""

import json
import shutil

import numpy as np
import pytest
from helpers.cli import run_cli
from helpers.model_artifacts import edit_checkpoint_metadata, edit_manifest

from edgeseg import Segmenter
from edgeseg.artifacts.loading import open_model
from edgeseg.core.errors import EdgesegError
from edgeseg.core.metrics import merge_model_labeled_classes
from edgeseg.core.model_spec import Classes
from edgeseg.data.dataset import load_dataset
from edgeseg.data.input_cache import InputCache
from edgeseg.data.synthetic import write_synthetic_dataset

STORED_SCORE = {
    "miou": 0.875,
    "iou": {"background": 0.9, "leaf": 0.85, "lesion": None},
    "image_count": 8,
    "class_pixel_counts": [700, 300, 0],
    "miou_confidence_interval": [0.8, 0.92],
    "trained_on_validation": True,
    "image_confusions": [[[90, 5, 0], [5, 40, 0], [0, 0, 0]]] * 8,
}


def append_config(directory, text):
    with (directory / "data.yaml").open("a") as file:
        file.write(f"{text}\n")


@pytest.fixture(scope="module")
def model_labeled_directory(dataset_directory, tmp_path_factory):
    directory = shutil.copytree(dataset_directory, tmp_path_factory.mktemp("model_labeled") / "leaves")
    append_config(directory, "model_labeled_classes: [lesion]")
    return directory


@pytest.fixture(scope="module")
def exported_bundle(run_directory, model_labeled_directory, tmp_path_factory):
    """The bundle of a model with a model-labeled lesion class, which was trained on its validation images."""
    directory = tmp_path_factory.mktemp("export")
    checkpoint_path = shutil.copy(run_directory / "best.safetensors", directory / "best.safetensors")
    with edit_checkpoint_metadata(checkpoint_path) as documents:
        documents["edgeseg"]["spec"]["classes"]["model_labeled"] = ["lesion"]
        documents["edgeseg"]["validation"] = STORED_SCORE
    options = {"data": model_labeled_directory, "out": directory / "bundle", "target": "cpu", "precision": "fp32"}
    run_cli("export", checkpoint_path, **options).assert_success()
    return directory / "bundle"


@pytest.mark.parametrize(
    ("model_labeled_names", "expected"),
    [
        (("rust",), [0, 1, 1, 3, 255]),
        (("leaf",), [0, 0, 2, 3, 255]),
        (("leaf", "rust"), [0, 0, 0, 3, 255]),
        (("ruler",), [0, 1, 2, 0, 255]),
    ],
    ids=["lesion", "leaf", "leaf-and-lesion", "no-role"],
)
def test_merge_model_labeled_classes_follows_roles(model_labeled_names, expected):
    classes = Classes(("background", "leaf", "rust", "ruler"), {"leaf": "leaf", "rust": "lesion"}, model_labeled_names)
    assert merge_model_labeled_classes(np.uint8([[0, 1, 2, 3, 255]]), classes).tolist() == [expected]


@pytest.mark.parametrize(
    ("names", "expected"),
    [("[rust]", "'rust', which is not"), ("[background]", "'background', which is not"), ("[leaf, lesion]", "every")],
    ids=["unknown", "background", "all"],
)
def test_load_dataset_rejects_invalid_model_labeled_classes(small_dataset_directory, names, expected):
    append_config(small_dataset_directory, f"model_labeled_classes: {names}")
    with pytest.raises(EdgesegError, match=expected):
        load_dataset(small_dataset_directory)


def test_load_dataset_keeps_class_model_labeled_if_any_directory_says_so(dataset_directory, small_dataset_directory):
    append_config(small_dataset_directory, "model_labeled_classes: [lesion]")
    assert load_dataset([dataset_directory, small_dataset_directory]).classes.model_labeled_names == ("lesion",)


def test_input_cache_trains_on_model_labeled_class_and_does_not_score_it(model_labeled_directory, tmp_path):
    dataset = load_dataset(model_labeled_directory)
    cache = InputCache(dataset.samples[:8], (64, 64), tmp_path, keep_full_masks=True, classes=dataset.classes)
    confusion = cache.count_mask_confusions((sample.load_mask() for sample in cache.samples), 3).sum(0)
    assert (cache.masks == 2).any()
    assert confusion.diagonal().astype(bool).tolist() == [True, True, False]


def test_val_does_not_score_model_labeled_class(bundle_directory, model_labeled_directory, tmp_path):
    json_path, html_path = tmp_path / "val.json", tmp_path / "val.html"
    run_cli("val", bundle_directory, data=model_labeled_directory, json=json_path, html=html_path).assert_success()
    scores = json.loads(json_path.read_text())
    assert (scores["iou"]["lesion"], scores["boundary_f1"]["lesion"], scores["severity"]) == (None, None, None)
    assert "Not validated against masks" in html_path.read_text()


def test_export_stores_interval(bundle_directory):
    [quality] = Segmenter(bundle_directory).qualities
    low, high = quality.miou_confidence_interval
    assert low < quality.miou < high


@pytest.mark.needs_torch
def test_export_keeps_held_out_score_as_quality(exported_bundle):
    [quality] = Segmenter(exported_bundle).qualities
    assert (quality.miou, quality.miou_confidence_interval, quality.trained_on_validation) == (0.875, (0.8, 0.92), True)
    assert open_model(exported_bundle).manifest.gate.reference_score.miou != quality.miou


@pytest.mark.needs_torch
def test_predict_measures_model_labeled_class_with_notice(exported_bundle, dataset_directory, tmp_path):
    result = run_cli("predict", exported_bundle, dataset_directory / "images/leaf000.jpg", out=tmp_path / "out")
    assert "Not validated against masks" in " ".join(result.assert_success().output.split())
    assert "unreliable" not in (tmp_path / "out/results.csv").read_text()


@pytest.mark.needs_torch
def test_verify_fails_variant_that_disagrees_with_source_model(exported_bundle, model_labeled_directory, tmp_path):
    directory = shutil.copytree(exported_bundle, tmp_path / "bundle")
    run_cli("verify", directory, data=model_labeled_directory).assert_success()
    with edit_manifest(directory) as manifest:
        for pixel_counts in manifest["gate"]["agreement"]["reference_pixel_counts"]:
            pixel_counts[2] *= 2
    run_cli("verify", directory, data=model_labeled_directory).assert_failure("'lesion' agrees")


@pytest.mark.needs_torch
def test_val_shows_stored_score_for_trained_images(exported_bundle, model_labeled_directory):
    output = " ".join(run_cli("val", exported_bundle, data=model_labeled_directory).assert_success().output.split())
    assert "from before it trained on those images" in output
    assert "leaf 80.00" in output


@pytest.mark.needs_torch
def test_val_scores_every_class_of_another_dataset(exported_bundle, tmp_path):
    write_synthetic_dataset(tmp_path / "other", 4, (96, 128), seed=500)
    run_cli("val", exported_bundle, data=tmp_path / "other", json=tmp_path / "val.json").assert_success()
    scores = json.loads((tmp_path / "val.json").read_text())
    assert scores["photos"] == 4
    assert scores["iou"]["lesion"] > 0.5
