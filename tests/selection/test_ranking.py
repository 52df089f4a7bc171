"""Tests of the order in which images are selected."""

from itertools import islice

import numpy as np
import pytest

from edgeseg.selection.ranking import rank_images


@pytest.mark.parametrize("image_count", [0, 1, 30], ids=["none", "one", "many"])
def test_rank_images_yields_each_index_once(image_count):
    random = np.random.default_rng(0)

    indices = rank_images(random.random(image_count), random.random((image_count, 4)))

    assert sorted(indices) == list(range(image_count))


def test_rank_images_orders_identical_images_by_confidence():
    assert list(rank_images([0.9, 0.2, 0.5], np.ones((3, 4)))) == [1, 2, 0]


@pytest.mark.parametrize("seed", range(5))
def test_rank_images_starts_with_uncertain_image_of_each_cluster(seed):
    random = np.random.default_rng(seed)
    cluster_ids = np.arange(120) % 4
    confidences = random.random(120) - np.where(cluster_ids == 0, 0.3, 0)

    indices = list(islice(rank_images(confidences, np.eye(4)[cluster_ids] + random.normal(0, 0.02, (120, 4))), 4))

    assert set(cluster_ids[indices]) == {0, 1, 2, 3}
    assert confidences[indices].max() < np.median(confidences)
