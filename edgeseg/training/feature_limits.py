"""Fits the feature limits of a trained network to its training images, their augmentations and pasted lesions."""

from collections.abc import Sequence
from dataclasses import replace

import cv2
import msgspec
import numpy as np
from numpy.typing import NDArray
from torch import nn

from edgeseg.backends.pytorch import PyTorchRunner
from edgeseg.core.model_spec import Classes, ModelSpec
from edgeseg.core.types import ClassFeatures, ClassMask, RgbImage
from edgeseg.data.augmentation import DEFAULT_AUGMENTATION
from edgeseg.imaging.feature_check import MIN_IMAGE_COUNT, fit_feature_limits
from edgeseg.imaging.postprocess import convert_scores_to_mask
from edgeseg.models.edge import EdgeNet

MAX_IMAGE_COUNT = 200
"""The maximum number of images, of augmented images, and of images with pasted lesions."""
_MAX_AUGMENTATIONS_PER_IMAGE = 3
_MAX_PASTED_FRACTION = 0.85
_MAX_PASTE_COUNT = 300
_BLUR_PROBABILITY = 0.4
_BLUR_SIGMA_RANGE = 0.3, 1.1
# The brightness range is wider than in training, because the input limits already reject bad exposure.
_AUGMENTATION = replace(DEFAULT_AUGMENTATION, brightness=0.45, padding_probability=0.15)

Images = Sequence[RgbImage] | NDArray[np.uint8]
"""Network inputs, each of shape (height, width, 3)."""
_Patch = tuple[RgbImage, NDArray[np.bool_]]
"""The pixels of a rectangle, and which of them to paste."""


def _select_checked_class_ids(classes: Classes) -> list[int]:
    """Return the classes that contain no lesions. Without a lesion class, a leaf class includes its lesions."""
    return classes.get_ids_with_role("leaf") if classes.supports_severity else [0]


def _extract_patch(image: RgbImage, region: NDArray[np.bool_]) -> _Patch:
    left, top, width, height = cv2.boundingRect(region.view(np.uint8))
    return image[top : top + height, left : left + width], region[top : top + height, left : left + width]


def _paste_patches(
    image: RgbImage, target_region: NDArray[np.bool_], patches: Sequence[_Patch], rng: np.random.Generator
) -> RgbImage:
    """Return a copy of `image` in which random `patches` cover a random fraction of `target_region`."""
    result, uncovered_region = image.copy(), target_region.copy()
    target_indices = np.flatnonzero(target_region)
    remaining_pixel_count = rng.uniform(0, _MAX_PASTED_FRACTION) * len(target_indices)
    for _ in range(_MAX_PASTE_COUNT):
        if remaining_pixel_count <= 0:
            break
        pixels, patch_region = patches[int(rng.integers(len(patches)))]
        height, width = patch_region.shape
        y, x = divmod(int(target_indices[rng.integers(len(target_indices))]), image.shape[1])
        top = min(max(y - height // 2, 0), image.shape[0] - height)
        left = min(max(x - width // 2, 0), image.shape[1] - width)
        window = np.s_[top : top + height, left : left + width]
        pasted_region = patch_region & uncovered_region[window]
        cv2.copyTo(pixels, pasted_region.view(np.uint8), result[window])
        uncovered_region[window] &= ~pasted_region
        remaining_pixel_count -= np.count_nonzero(pasted_region)
    return result


def _augment_image(image: RgbImage, mask: ClassMask, rng: np.random.Generator) -> RgbImage:
    augmented = _AUGMENTATION(image, mask, (mask.shape[0], mask.shape[1]), rng)[0]
    if rng.random() < _BLUR_PROBABILITY:
        return np.asarray(cv2.GaussianBlur(augmented, (0, 0), rng.uniform(*_BLUR_SIGMA_RANGE)), np.uint8)
    return augmented


def count_forward_passes(network: nn.Module, image_count: int) -> int:
    """Return the maximum number of times that `add_feature_limits` runs `network`, given `image_count` images."""
    if not isinstance(network, EdgeNet) or image_count < MIN_IMAGE_COUNT:
        return 0
    return min(image_count, MAX_IMAGE_COUNT) + 2 * min(_MAX_AUGMENTATIONS_PER_IMAGE * image_count, MAX_IMAGE_COUNT)


def add_feature_limits(spec: ModelSpec, network: nn.Module, images: Images) -> ModelSpec:
    """Return `spec` with the feature limits of `network`, which must have its final weights.

    The network runs at most 3 * `MAX_IMAGE_COUNT` times. The result has no limits if `network` is not an `EdgeNet`,
    or if there are fewer than `MIN_IMAGE_COUNT` images.

    Args:
        spec: The specification of the model.
        network: The network, on any device. It is set to evaluation mode.
        images: The inputs of the training images, or their tiles for a tiled model. They need no labels.
    """
    if not count_forward_passes(network, len(images)):
        return msgspec.structs.replace(spec, feature_limits=msgspec.UNSET)
    runner = PyTorchRunner(network.eval())
    checked_ids = _select_checked_class_ids(spec.classes)
    # A class without a role may be a lesion too.
    pasted_ids = sorted(set(range(1, len(spec.classes.names))).difference(spec.classes.get_ids_with_role("leaf")))
    selected_images = [
        np.asarray(images[index])
        for index in np.linspace(0, len(images) - 1, min(len(images), MAX_IMAGE_COUNT)).round().astype(int)
    ]
    features_by_image: list[list[ClassFeatures]] = [[] for _ in selected_images]

    def record_features(image_index: int, image: RgbImage) -> NDArray[np.float32]:
        """Append the features of `image` to those of `image_index`, and return its class scores."""
        [(scores, features)] = runner.run_feature_batch([image])
        assert features is not None
        features_by_image[image_index].append(features)
        return scores

    masks, patches = [], []
    for index, image in enumerate(selected_images):
        masks.append(convert_scores_to_mask(record_features(index, image), (image.shape[0], image.shape[1])))
        if (lesion_region := np.isin(masks[-1], pasted_ids, kind="sort")).any():
            patches.append(_extract_patch(image, lesion_region))

    rng = np.random.default_rng(0)
    for step in range(min(MAX_IMAGE_COUNT, _MAX_AUGMENTATIONS_PER_IMAGE * len(selected_images))):
        index = step % len(selected_images)
        image, mask = selected_images[index], masks[index]
        record_features(index, _augment_image(image, mask, rng))
        # Lesions change the features of the healthy pixels next to them, so the distribution must include that.
        if patches:
            record_features(index, _paste_patches(image, np.isin(mask, checked_ids, kind="sort"), patches, rng))
    limits = fit_feature_limits(features_by_image, checked_ids)
    return msgspec.structs.replace(spec, feature_limits=limits or msgspec.UNSET)
