"""Computes the statistics of a dataset's images that are stored with a model."""

import math
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from edgeseg.core.model_spec import InputLimits, ModelSpec
from edgeseg.core.types import ClassMask, RgbImage, Size
from edgeseg.data.augmentation import Augmentation
from edgeseg.data.input_cache import InputCache
from edgeseg.data.samples import Sample
from edgeseg.imaging.input_checks import fit_input_limits
from edgeseg.imaging.io import read_image_shape

SHAPE_SAMPLE_COUNT = 50
LIMITS_SAMPLE_COUNT = 300


def compute_median_shape(samples: Sequence[Sample]) -> tuple[float, float]:
    """Return the median short side and the median long side of an evenly spaced subset of the images, in pixels."""
    stride = max(1, len(samples) // SHAPE_SAMPLE_COUNT)
    shapes = [sorted(read_image_shape(sample.image_path)) for sample in samples[::stride]]
    short_side, long_side = (statistics.median(side_lengths) for side_lengths in zip(*shapes, strict=True))
    return short_side, long_side


def compute_input_scale(samples: Sequence[Sample], input_size: Size) -> float:
    """Return the linear factor, at most 1, by which resizing to `input_size` scales the median image."""
    return min(1.0, round(math.sqrt(math.prod(input_size) / math.prod(compute_median_shape(samples))), 4))


def cache_untiled_examples(
    samples: Sequence[Sample], spec: ModelSpec, temp_directory: Path
) -> list[tuple[RgbImage, ClassMask]]:
    """Return an evenly spaced subset of the complete images at the input size, with their masks."""
    cache = InputCache(samples[:: len(samples) // LIMITS_SAMPLE_COUNT + 1], spec.input_size, temp_directory)
    return list(zip(cache.inputs, cache.masks, strict=True))


def compute_input_limits(
    examples: Sequence[tuple[RgbImage, ClassMask]], spec: ModelSpec, augmentation: Augmentation
) -> InputLimits:
    """Fit the limits of the input checks to untiled images and their masks, both unmodified and augmented.

    `augmentation` is applied without constant padding.
    """
    rng = np.random.default_rng(0)
    augment_image = replace(augmentation, padding_probability=0)

    def generate_examples() -> Iterator[tuple[RgbImage, ClassMask]]:
        for index in np.resize(rng.permutation(len(examples)), LIMITS_SAMPLE_COUNT):
            image, mask = examples[int(index)]
            yield image, mask
            yield augment_image(image, mask, mask.shape, rng)

    return fit_input_limits(generate_examples(), len(spec.classes.names))
