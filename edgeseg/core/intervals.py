"""The confidence interval of the mIoU, by a method that also holds for a few images."""

import numpy as np
from numpy.typing import NDArray

MIN_INTERVAL_IMAGE_COUNT = 3
_SMALL_SAMPLE_ERROR = 1.5
"""This value, divided by the image count, is added in quadrature to the standard error of the mIoU's logit.

A few images often lack a hard one, so their spread is too small. The value was chosen by simulation, and
`benchmarks/interval_coverage.py` measures the resulting coverage.
"""
_T_QUANTILE_COEFFICIENTS = (1.59, 2.555, 2.822, 2.372, 1.96)
"""The 97.5% quantile of Student's t as a polynomial in 1 / degrees of freedom (Abramowitz and Stegun, 26.7.5)."""
_MIOU_MARGIN = 1e-4
"""The distance from 0 and 1 at which the mIoU is clipped, so that its logit is finite."""


def _compute_miou(intersections: NDArray[np.int64], unions: NDArray[np.int64]) -> NDArray[np.float64]:
    return np.asarray((intersections / np.maximum(unions, 1)).sum(-1) / (unions > 0).sum(-1))


def _compute_logit(miou: NDArray[np.float64]) -> NDArray[np.float64]:
    clipped_miou = np.clip(miou, _MIOU_MARGIN, 1 - _MIOU_MARGIN)
    return np.asarray(np.log(clipped_miou / (1 - clipped_miou)))


def compute_miou_interval(intersections: NDArray[np.int64], unions: NDArray[np.int64]) -> tuple[float, float] | None:
    """Return the 95% jackknife t interval of the pooled mIoU, or None below `MIN_INTERVAL_IMAGE_COUNT` images.

    Args:
        intersections: The intersection's pixel count, by image and class.
        unions: The union's pixel count, by image and class. An image with no scored pixel does not count.
    """
    is_scored = unions.any(1)
    image_count = int(is_scored.sum())
    if image_count < MIN_INTERVAL_IMAGE_COUNT:
        return None
    total_intersection, total_union = intersections.sum(0), unions.sum(0)
    miou = _compute_miou(total_intersection, total_union)
    jackknife_mious = _compute_miou(total_intersection - intersections[is_scored], total_union - unions[is_scored])
    jackknife_error = np.sqrt((image_count - 1) * _compute_logit(jackknife_mious).var())
    standard_error = np.hypot(jackknife_error, _SMALL_SAMPLE_ERROR / image_count)
    half_width = np.polyval(_T_QUANTILE_COEFFICIENTS, 1 / (image_count - 1)) * standard_error
    low, high = 1 / (1 + np.exp(-_compute_logit(miou) + np.array([half_width, -half_width])))
    return float(min(low, miou)), float(max(high, miou))


def describe_miou_interval(interval: tuple[float, float] | None, image_count: int) -> str:
    """Return a sentence that states `interval` or why there is none. It is empty if none was stored."""
    if interval:
        return f"The 95% interval of mIoU is {interval[0]:.1%} to {interval[1]:.1%}."
    if image_count < MIN_INTERVAL_IMAGE_COUNT:
        return f"The mIoU has no 95% interval, which needs at least {MIN_INTERVAL_IMAGE_COUNT} images."
    return ""
