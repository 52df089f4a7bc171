"""Tests of the confidence of a mask."""

import numpy as np
import pytest

from edgeseg import Segmenter
from edgeseg.data.synthetic import generate_leaf_image
from edgeseg.inference.confidence import ConfidenceEstimator


def compute_confidence(*tile_scores, is_external=False):
    estimator = ConfidenceEstimator(len(tile_scores[0]), is_external)
    for scores in tile_scores:
        estimator.add_scores(scores.astype(np.float32))
    return estimator.compute_confidence()


def create_probabilities(max_probability=0.9):
    """Return two classes that each cover half of the image. The expected IoU is p / (2 - p)."""
    foreground = np.repeat([[max_probability, 1 - max_probability]], 8, 0).repeat(4, 1)
    return np.stack([1 - foreground, foreground])


PROBABILITIES = create_probabilities()
LOGITS = np.log(PROBABILITIES)


@pytest.mark.parametrize(
    ("scores", "is_external"),
    [
        pytest.param(LOGITS, False, id="logits"),
        pytest.param(LOGITS + 500, False, id="large_logits"),
        pytest.param(LOGITS + 3, True, id="external_logits"),
        pytest.param(PROBABILITIES, True, id="external_softmax"),
        pytest.param(PROBABILITIES - 0.5, True, id="external_sigmoid"),
        pytest.param(LOGITS - LOGITS[::-1], True, id="external_single_logit"),
    ],
)
def test_confidence_estimator_returns_expected_iou(scores, is_external):
    assert compute_confidence(scores, is_external=is_external) == pytest.approx(0.9 / 1.1, abs=1e-4)


def test_confidence_estimator_ignores_class_that_is_not_predicted():
    assert compute_confidence(np.concatenate([LOGITS, np.full((1, 8, 8), -12)])) == pytest.approx(0.9 / 1.1, abs=1e-3)


def test_confidence_estimator_pools_tiles_like_one_image():
    scores = np.random.default_rng(0).normal(0, 3, (3, 16, 32))

    assert compute_confidence(*np.split(scores, 4, 2)) == pytest.approx(compute_confidence(scores))


def test_confidence_estimator_is_low_for_tied_scores():
    assert compute_confidence(np.zeros((2, 8, 8))) == 0.5


@pytest.mark.parametrize("tile_scale", [None, 1], ids=["whole", "tiled"])
def test_segmenter_is_less_confident_of_noisy_image(bundle_directory, tile_scale):
    image = generate_leaf_image(3, (150, 200))[0]
    noisy_image = image // 2 + np.random.default_rng(0).integers(0, 128, image.shape, np.uint8)

    with Segmenter(bundle_directory, precision="fp32", threads=1, tile_scale=tile_scale) as segmenter:
        assert 0 < segmenter.predict(noisy_image).confidence < segmenter.predict(image).confidence <= 1
