"""The models that are installed with the package, and the script that retrains `coffee`."""

import json
import subprocess
import sys
import zlib
from pathlib import Path

import cv2
import numpy as np
import pytest
from helpers.cli import run_cli
from helpers.files import REPOSITORY_ROOT, hash_directory_files
from helpers.mask_datasets import write_lara2018_dataset

from edgeseg import Segmenter
from edgeseg.artifacts.loading import open_model
from edgeseg.artifacts.quality import get_model_quality
from edgeseg.artifacts.shipped import SHIPPED_MODEL_NAMES, SHIPPED_MODELS_DIRECTORY
from edgeseg.core.hashing import compute_sha256
from edgeseg.data.synthetic import generate_leaf_image

COFFEE_BUNDLE_DIRECTORY = SHIPPED_MODELS_DIRECTORY / "coffee"
CHECKPOINT_DIRECTORY = REPOSITORY_ROOT / "edgeseg/models/pretrained"
parametrize_shipped_models = pytest.mark.parametrize("name", SHIPPED_MODEL_NAMES)


def read_architecture(bundle_directory):
    spec = json.loads((bundle_directory / "manifest.json").read_text())["spec"]
    return {key: spec[key] for key in ("model", "classes", "size")}


@parametrize_shipped_models
def test_verify_passes_shipped_model_without_modifying_package(name):
    hashes_before = hash_directory_files(SHIPPED_MODELS_DIRECTORY)
    run_cli("verify", name).assert_success()
    assert hash_directory_files(SHIPPED_MODELS_DIRECTORY) == hashes_before


@parametrize_shipped_models
def test_shipped_model_has_every_variant(name):
    assert len(open_model(Path(name)).manifest.variants) == 9


@parametrize_shipped_models
def test_shipped_model_is_reliable(name):
    assert get_model_quality(open_model(Path(name))).failure is None


@parametrize_shipped_models
def test_shipped_model_has_model_card(name):
    assert (SHIPPED_MODELS_DIRECTORY / name / "README.md").is_file()


@parametrize_shipped_models
def test_shipped_model_runs_as_leaf_model(name):
    segmenter = Segmenter("coffee", "auto", "fp32", leaf=name)
    assert segmenter.models[1].path == SHIPPED_MODELS_DIRECTORY / name


def test_open_model_lists_shipped_models_in_error():
    run_cli("verify", "missing-model").assert_failure(", ".join(SHIPPED_MODEL_NAMES))


def test_coffee_stores_engines_outside_package():
    hashes_before = hash_directory_files(SHIPPED_MODELS_DIRECTORY)
    engines_directory = open_model(COFFEE_BUNDLE_DIRECTORY).get_writable_directory("engines")
    assert not engines_directory.is_relative_to(SHIPPED_MODELS_DIRECTORY)
    assert hash_directory_files(SHIPPED_MODELS_DIRECTORY) == hashes_before


def test_package_compresses_to_under_25_megabytes():
    paths = (path for path in SHIPPED_MODELS_DIRECTORY.parent.rglob("*") if path.is_file() and path.suffix != ".pyc")
    assert sum(len(zlib.compress(path.read_bytes(), 1)) for path in paths) < 25e6


@parametrize_shipped_models
def test_shipped_model_was_exported_from_packaged_checkpoint(name):
    checkpoint_path = CHECKPOINT_DIRECTORY / f"{name}.safetensors"
    assert compute_sha256(checkpoint_path.read_bytes()) == open_model(Path(name)).manifest.checkpoint_sha256


@pytest.mark.needs_torch
def test_coffee_agrees_with_packaged_checkpoint():
    image, _ = generate_leaf_image(0, (256, 512))
    checkpoint_mask = Segmenter(CHECKPOINT_DIRECTORY / "coffee.safetensors").predict(image).mask
    assert (checkpoint_mask == Segmenter("coffee").predict(image).mask).mean() > 0.97


def test_coffee_rejects_field_scene():
    image = cv2.resize(np.random.default_rng(0).integers(60, 220, (120, 160, 3), np.uint8), (640, 480))
    assert Segmenter("coffee").predict(image).status == "unlike the training photos"


@pytest.mark.needs_torch
def test_retrain_script_reproduces_architecture_from_public_layout(tmp_path):
    write_lara2018_dataset(tmp_path / "dataset")
    script_path = REPOSITORY_ROOT / "export/coffee/retrain.py"

    subprocess.run(
        [sys.executable, script_path, "dataset", "--out", "out", "--minutes", "0.05"], cwd=tmp_path, check=True
    )

    assert read_architecture(tmp_path / "out/bundle") == read_architecture(COFFEE_BUNDLE_DIRECTORY)
