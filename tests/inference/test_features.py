"""The pooled features and the feature check of `Segmenter`, with the shipped `coffee` model."""

import shutil

import cv2
import numpy as np
import pytest
from helpers.files import REPOSITORY_ROOT

from edgeseg import Segmenter
from edgeseg.artifacts.shipped import SHIPPED_MODELS_DIRECTORY
from edgeseg.data.synthetic import generate_leaf_image
from edgeseg.imaging.input_checks import ImageStatus
from edgeseg.inference import pipeline

IMAGE = generate_leaf_image(0, (256, 512))[0]


@pytest.fixture(scope="module")
def expected_features():
    return Segmenter("coffee", "auto", "fp32", target="cpu").predict(IMAGE).features


def assert_features_match(actual, expected):
    assert np.linalg.norm(actual - expected) < 0.05 * np.linalg.norm(expected)


@pytest.mark.parametrize(
    ("backend", "precision", "target"),
    [
        ("onnxruntime", "fp16", "cpu"),
        ("onnxruntime", "int8", "cpu"),
        ("onnxruntime", "int8", "jetson"),
        ("openvino", "int8", "cpu"),
    ],
)
def test_predict_returns_same_features_in_every_variant(expected_features, backend, precision, target):
    pytest.importorskip(backend)
    features = Segmenter("coffee", backend, precision, target=target).predict(IMAGE).features
    assert_features_match(features, expected_features)


@pytest.mark.needs_torch
def test_predict_returns_same_features_for_checkpoint(expected_features):
    assert_features_match(
        Segmenter(REPOSITORY_ROOT / "edgeseg/models/pretrained/coffee.safetensors").predict(IMAGE).features,
        expected_features,
    )


def test_predict_returns_same_features_on_tensorrt(start_fake_gpu, expected_features, tmp_path):
    start_fake_gpu("10.3.0")
    with Segmenter(
        shutil.copytree(SHIPPED_MODELS_DIRECTORY / "coffee", tmp_path / "copy"), "tensorrt", "fp16"
    ) as model:
        assert_features_match(model.predict(IMAGE).features, expected_features)


def test_predict_averages_features_over_tiles(expected_features):
    features = Segmenter("coffee", "auto", "fp32", tile_scale=1).predict(np.tile(IMAGE, (2, 2, 1))).features
    assert np.linalg.norm(features - expected_features) < 0.15 * np.linalg.norm(expected_features)


def test_predict_returns_no_features_for_other_network(bundle_directory):
    assert Segmenter(bundle_directory).predict(IMAGE).features is None


def test_predict_rejects_unfamiliar_leaf_that_passes_other_checks(monkeypatch):
    monkeypatch.setattr(pipeline, "check_input_quality", lambda *arguments: ImageStatus.OK)
    leaf_region = cv2.ellipse(np.zeros((256, 512), np.uint8), (256, 128), (220, 90), 0, 0, 360, 1, cv2.FILLED)
    stripes = np.where(np.arange(512)[:, None] % 6 < 3, (20, 70, 50), (70, 160, 110))
    result = Segmenter("coffee", "auto", "fp32").predict(np.uint8(np.where(leaf_region[..., None], stripes, 210)))
    assert result.status == ImageStatus.OUT_OF_DISTRIBUTION
    assert result.mask.any()
