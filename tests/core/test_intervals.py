import numpy as np
import pytest

from edgeseg.core.intervals import compute_miou_interval, describe_miou_interval


@pytest.mark.parametrize("image_count", [3, 5, 10])
def test_compute_miou_interval_covers_population_score(image_count):
    rng = np.random.default_rng(0)
    unions = np.int64(rng.lognormal([12, 11, 8], [0.1, 0.3, 1], (1000, 3)))
    intersections = np.int64(unions * rng.beta([200, 50, 6], 1.5, (1000, 3)))
    miou = (intersections.sum(0) / unions.sum(0)).mean()
    draws = rng.integers(1000, size=(500, image_count))

    low, high = np.array([compute_miou_interval(intersections[draw], unions[draw]) for draw in draws]).T

    assert np.mean((low <= miou) & (miou <= high)) >= 0.94


@pytest.mark.parametrize("intersection", [0, 80, 100], ids=["all-wrong", "partly-right", "perfect"])
def test_compute_miou_interval_has_width_for_identical_images(intersection):
    low, high = compute_miou_interval(np.full((3, 2), intersection), np.full((3, 2), 100))
    assert 0 <= low <= intersection / 100 <= high <= 1
    assert low < high


@pytest.mark.parametrize("unions", [[[5]], [[5], [6]], [[5], [6], [0]]], ids=["one", "two", "third-is-ignored"])
def test_compute_miou_interval_needs_three_scored_images(unions):
    assert compute_miou_interval(np.array(unions) // 2, np.array(unions)) is None


def test_describe_miou_interval_explains_missing_interval():
    assert "needs at least 3 images" in describe_miou_interval(None, 2)
