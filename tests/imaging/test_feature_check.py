import msgspec
import numpy as np
import pytest

from edgeseg.core.errors import EdgesegError
from edgeseg.core.model_spec import Classes, FeatureLimits, ModelSpec
from edgeseg.imaging.feature_check import MIN_IMAGE_COUNT, compute_class_means, fit_feature_limits, is_unfamiliar

CHANNEL_COUNT = 64


def generate_features(rng, fractions=(0.6, 0.38, 0.02), offsets=(0, 0, 0)):
    """Return features whose square roots are Gaussian, with one constant channel and an offset for each class."""
    roots = 2 + 0.1 * rng.standard_normal((3, CHANNEL_COUNT)) + np.array(offsets)[:, None]
    roots[:, 0] = 0
    return np.float32(np.column_stack([roots**2, np.ones(3)]) * np.array(fractions)[:, None])


def fit_limits(image_count=100, class_ids=(1,)):
    rng = np.random.default_rng(0)
    return fit_feature_limits([[generate_features(rng)] * 3 for _ in range(image_count)], class_ids)


@pytest.mark.parametrize("image_count", [MIN_IMAGE_COUNT, 30, 200])
def test_fit_feature_limits_accepts_held_out_images(image_count):
    limits, rng = fit_limits(image_count), np.random.default_rng(1)
    assert sum(is_unfamiliar(generate_features(rng), limits) for _ in range(200)) <= 4


def test_fit_feature_limits_returns_none_for_too_few_images():
    assert fit_limits(MIN_IMAGE_COUNT - 1) is None


@pytest.mark.parametrize(
    ("fractions", "offsets", "expected"),
    [
        pytest.param((0.6, 0.38, 0.02), (0, 0.5, 0), True, id="other_leaf"),
        pytest.param((0.6, 0.38, 0.02), (0, 0, 5), False, id="other_lesions"),
        pytest.param((0.6, 0.04, 0.36), (0, 0, 0), False, id="mostly_diseased"),
        pytest.param((0.6, 0.005, 0.395), (0, 5, 0), False, id="too_few_healthy_pixels"),
        pytest.param((0.6, 0, 0.4), (0, 0, 0), False, id="fully_diseased"),
    ],
)
def test_is_unfamiliar_checks_only_healthy_pixels(fractions, offsets, expected):
    assert is_unfamiliar(generate_features(np.random.default_rng(1), fractions, offsets), fit_limits()) == expected


@pytest.mark.parametrize("has_transparency", [False, True], ids=["opaque", "transparent"])
def test_is_unfamiliar_skips_transparent_background(has_transparency):
    features = generate_features(np.random.default_rng(1), offsets=(1, 0, 0))
    assert is_unfamiliar(features, fit_limits(class_ids=[0]), has_transparency) != has_transparency


@pytest.mark.parametrize(
    "features",
    [None, np.ones((3, 9), np.float32), np.ones((1, CHANNEL_COUNT + 1), np.float32)],
    ids=["no_features", "other_channel_count", "other_class_count"],
)
def test_is_unfamiliar_rejects_limits_of_another_network(features):
    with pytest.raises(EdgesegError, match="`feature_limits` do not match"):
        is_unfamiliar(features, fit_limits())


def test_compute_class_means_returns_zeros_for_absent_class():
    means = compute_class_means(np.float32([[2, 8, 0.5], [0, 0, 0]]))
    np.testing.assert_allclose(means, [[2, 4], [0, 0]])


def test_feature_limits_rejects_truncated_matrix():
    with pytest.raises(ValueError, match="`whitening` has 8 bytes"):
        FeatureLimits((1,), bytes(8), bytes(8), 1.0)


def test_model_spec_omits_absent_feature_limits():
    assert b"feature_limits" not in msgspec.json.encode(ModelSpec("edge", Classes(("background", "leaf")), (64, 64)))
