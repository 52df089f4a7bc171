"""The choices of a run that depend on its labels: the default input size and the crop size."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import TypeVar

import cv2
import numpy as np

from edgeseg.core.metrics import count_pixels
from edgeseg.core.model_spec import IGNORE_INDEX, round_input_size
from edgeseg.core.types import ClassMask, RgbImage, Size
from edgeseg.data.input_cache import InputCache
from edgeseg.data.samples import Sample

ItemT = TypeVar("ItemT")
OUTLINE_INPUT_SIDE = 216
"""The side length of a square with the area of the default input, if `is_outline_task`."""
MIN_OUTLINE_RUN_LENGTH = 64
"""A class is fine if its horizontal runs of pixels are shorter than this on average."""
MIN_CROP_SIDE = 128
MAX_MEASURED_IMAGES = 32
MAX_COLOR_OVERLAP_FOR_CROPS = 0.25


def _compute_crop_size(input_size: Size) -> Size:
    """Return the size of a training crop: a third of the shorter side, at least `MIN_CROP_SIDE`, within the input."""
    side_length = max(MIN_CROP_SIDE, min(input_size) / 3)
    return round_input_size(min(side_length, input_size[0]), min(side_length, input_size[1]))


def _measure_color_overlap(images: Sequence[RgbImage], masks: Sequence[ClassMask]) -> float:
    """Return the intersection of the foreground's and the background's color histograms, from 0 to 1."""
    pixels, class_ids = np.vstack(images), np.vstack(masks)
    histograms = [
        cv2.calcHist([pixels], [0, 1, 2], region.view(np.uint8), [16] * 3, [0, 256] * 3) / max(1, region.sum())
        for region in (class_ids == 0, (class_ids != 0) & (class_ids != IGNORE_INDEX))
    ]
    return float(np.minimum(*histograms).sum())


def _measure_object_length(masks: Sequence[ClassMask]) -> float:
    """Return the mean length of the foreground's connected components, weighted by their areas."""
    foregrounds = (((mask != 0) & (mask != IGNORE_INDEX)).view(np.uint8) for mask in masks)
    components = np.vstack([cv2.connectedComponentsWithStats(foreground)[2][1:] for foreground in foregrounds])
    lengths = components[:, [cv2.CC_STAT_WIDTH, cv2.CC_STAT_HEIGHT]].max(1)
    areas = components[:, cv2.CC_STAT_AREA].astype(float)
    return float(lengths @ areas / max(1, areas.sum()))


def _needs_complete_images(images: Sequence[RgbImage], masks: Sequence[ClassMask]) -> bool:
    """Return whether the objects are larger than a crop, and the background has their colors.

    A crop then does not show which of several similar leaves is the labeled one.
    """
    has_large_objects = _measure_object_length(masks) > max(_compute_crop_size((masks[0].shape[0], masks[0].shape[1])))
    return has_large_objects and _measure_color_overlap(images, masks) > MAX_COLOR_OVERLAP_FOR_CROPS


def _subsample_evenly(items: Sequence[ItemT]) -> Sequence[ItemT]:
    return items[:: math.ceil(len(items) / MAX_MEASURED_IMAGES)]


def is_outline_task(samples: Sequence[Sample], input_size: Size, class_count: int, temp_directory: Path) -> bool:
    """Return whether the labels are only outlines of large objects in clutter, which a smaller input finds better."""
    cache = InputCache(_subsample_evenly(samples), input_size, temp_directory)
    neighbor_counts = count_pixels([np.array(cache.masks[..., :-1]), np.array(cache.masks[..., 1:])], class_count)[1:]
    run_counts = neighbor_counts.sum(1) - neighbor_counts.diagonal(1)
    has_fine_class = (neighbor_counts.sum(1) < MIN_OUTLINE_RUN_LENGTH * run_counts).any()
    return not has_fine_class and _needs_complete_images(list(cache.inputs), list(cache.masks))


def choose_crop_size(images: Sequence[RgbImage], masks: Sequence[ClassMask]) -> Size:
    """Return the batch's image size in a recipe's crop phase. Crops allow more steps in the same time."""
    input_size = masks[0].shape[0], masks[0].shape[1]
    needs_complete_images = _needs_complete_images(_subsample_evenly(images), _subsample_evenly(masks))
    return input_size if needs_complete_images else _compute_crop_size(input_size)
