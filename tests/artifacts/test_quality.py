"""The quality that bundles and checkpoints store."""

import shutil
from pathlib import Path

import msgspec
import pytest
from helpers.model_artifacts import edit_checkpoint_metadata, edit_manifest

from edgeseg.artifacts.loading import open_model
from edgeseg.artifacts.quality import ModelQuality, describe_quality, get_model_qualities, get_model_quality
from edgeseg.artifacts.shipped import SHIPPED_MODELS_DIRECTORY
from edgeseg.core.hashing import compute_sha256


@pytest.fixture
def released_run_directory(run_directory, tmp_path):
    """A run whose checkpoints, like those of edgeseg 0.1.0, have only the mIoU in their headers."""
    directory = shutil.copytree(run_directory, tmp_path / "run")
    for path in directory.glob("[!.]*.safetensors"):
        with edit_checkpoint_metadata(path) as documents:
            documents["edgeseg"].pop("validation", None)
    return directory


def test_describe_quality_states_the_error_of_coffee():
    assert describe_quality(get_model_quality(open_model(Path("coffee")))) == (
        "On 50 validation images, the mIoU is 95.1% (background 99.7%, leaf 98.8%, symptom 86.8%). "
        "The 95% interval of mIoU is 93.7% to 96.2%. "
        "Severity has a mean absolute error of 0.29 percentage points and a bias of -0.17, on 50 images."
    )


def test_describe_quality_names_class_that_is_not_validated():
    description = describe_quality(ModelQuality(5, 0.9, {"leaf": 0.9, "scab": None}))
    assert "no validation image contains it: 'scab'" in description


def test_coffee_keeps_the_hashes_that_identify_it():
    manifest_hash = compute_sha256((SHIPPED_MODELS_DIRECTORY / "coffee/manifest.json").read_bytes())
    encoded_hash = compute_sha256(msgspec.json.encode(open_model(Path("coffee")).manifest))
    assert (manifest_hash[:16], encoded_hash[:16]) == ("e8ba5376e317d25a", "d1263032de1794d2")


def test_get_model_qualities_checks_each_cascade_model_for_its_role(bundle_copy):
    with edit_manifest(bundle_copy) as manifest:
        manifest["gate"]["reference"]["iou"]["lesion"] = 0.0
    main_quality, leaf_quality = get_model_qualities([open_model(bundle_copy)] * 2)
    assert "'lesion'" in main_quality.failure
    assert leaf_quality.failure is None


def test_get_model_qualities_omits_severity_error_in_cascade():
    assert [quality.severity_error for quality in get_model_qualities([open_model(Path("coffee"))] * 2)] == [None] * 2


def test_get_model_quality_reads_class_scores_of_released_run(released_run_directory, run_directory):
    quality = get_model_quality(open_model(released_run_directory))
    assert quality.iou == get_model_quality(open_model(run_directory)).iou
    assert min(quality.iou.values()) > 0.8


@pytest.mark.parametrize("content", [None, b"damaged"], ids=["missing", "damaged"])
def test_get_model_quality_uses_miou_without_the_last_checkpoint(released_run_directory, content):
    last_checkpoint_path = released_run_directory / "last.safetensors"
    last_checkpoint_path.unlink()
    if content:
        last_checkpoint_path.write_bytes(content)
    model = open_model(released_run_directory)
    assert get_model_quality(model) == ModelQuality(8, model.origin.val_miou, {})


def test_get_model_quality_ignores_last_checkpoint_of_another_run(released_run_directory):
    with edit_checkpoint_metadata(released_run_directory / "best.safetensors") as documents:
        documents["edgeseg"]["origin"]["val_miou"] = 0.16
    assert "mIoU is 16.0%" in get_model_quality(open_model(released_run_directory)).failure
