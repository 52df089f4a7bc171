from pathlib import Path

import cv2
import msgspec
import numpy as np
import pytest

from edgeseg.artifacts.checkpoint import open_checkpoint
from edgeseg.backends.pytorch import PyTorchRunner
from edgeseg.core.model_spec import Classes
from edgeseg.data.synthetic import generate_leaf_image
from edgeseg.imaging.feature_check import MIN_IMAGE_COUNT, is_unfamiliar

pytestmark = [pytest.mark.needs_torch, pytest.mark.xdist_group("test_feature_limits")]

CHECKPOINT_PATH = Path(__file__).parents[2] / "edgeseg/models/pretrained/coffee.safetensors"
IMAGE_SHAPE = 96, 128


def generate_images(seeds):
    return [generate_leaf_image(seed, IMAGE_SHAPE)[0] for seed in seeds]


def add_limits(spec, network, images):
    from edgeseg.training.feature_limits import add_feature_limits

    return add_feature_limits(spec, network, images)


@pytest.fixture(scope="module")
def spec():
    pytest.importorskip("torch")
    return open_checkpoint(CHECKPOINT_PATH).spec


@pytest.fixture(scope="module")
def network(spec):
    from edgeseg.models.weights import load_network

    return load_network(open_checkpoint(CHECKPOINT_PATH))


@pytest.fixture(scope="module")
def limits(spec, network):
    return add_limits(spec, network, generate_images(range(30))).feature_limits


def count_unfamiliar(network, limits, images):
    return sum(is_unfamiliar(features, limits) for _, features in PyTorchRunner(network).run_feature_batch(images))


def generate_diseased_image(seed, lesion_fraction):
    """Return a synthetic leaf whose lesions' pixels are copied to random discs that cover `lesion_fraction` of it."""
    image, mask = generate_leaf_image(seed, IMAGE_SHAPE)
    rng = np.random.default_rng(seed)
    lesion_region = np.uint8(mask == 2)
    while lesion_region[mask > 0].mean() < lesion_fraction:
        cv2.circle(lesion_region, rng.integers(IMAGE_SHAPE[::-1]).tolist(), int(rng.integers(3, 12)), 1, cv2.FILLED)
    pasted_region = (lesion_region == 1) & (mask == 1)
    image[pasted_region] = rng.choice(image[mask == 2], pasted_region.sum())
    return image


@pytest.mark.parametrize("lesion_fraction", [0, 0.4, 0.6, 0.8])
def test_add_feature_limits_accepts_new_leaves_at_any_severity(network, limits, lesion_fraction):
    images = [generate_diseased_image(seed, lesion_fraction) for seed in range(100, 115)]
    assert count_unfamiliar(network, limits, images) == 0


def test_add_feature_limits_rejects_leaves_with_another_texture(network, limits):
    stripes = np.where(np.arange(IMAGE_SHAPE[1])[:, None] % 6 < 3, (0.3, 0.5, 0.3), (1, 1.5, 1))
    leaves = [generate_leaf_image(seed, IMAGE_SHAPE) for seed in range(100, 110)]
    images = [np.uint8(np.where(mask[..., None] == 1, image * stripes, image).clip(0, 255)) for image, mask in leaves]
    assert count_unfamiliar(network, limits, images) == len(images)


def test_add_feature_limits_checks_background_without_lesion_class(spec, network):
    leaf_spec = msgspec.structs.replace(spec, classes=Classes(spec.classes.names, {"leaf": "leaf", "symptom": "leaf"}))
    images = generate_images(range(MIN_IMAGE_COUNT))
    assert add_limits(leaf_spec, network, images).feature_limits.class_ids == (0,)


def test_add_feature_limits_removes_stale_limits_for_too_few_images(spec, network, limits):
    fitted_spec = msgspec.structs.replace(spec, feature_limits=limits)
    assert add_limits(fitted_spec, network, generate_images(range(3))).feature_limits is msgspec.UNSET
