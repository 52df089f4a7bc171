"""Statistics of the agreement between measured severities and ground-truth severities."""

from collections.abc import Sequence

import msgspec
import numpy as np
from numpy.typing import NDArray

from edgeseg.core.metrics import PixelCounts, SeverityError
from edgeseg.core.model_spec import Classes

BOOTSTRAP_RESAMPLE_COUNT = 1000


class Estimate(msgspec.Struct, frozen=True):
    """The value of a statistic, and its uncertainty."""

    value: float
    interval: tuple[float, float]
    """The 95% bootstrap interval, from seeded resamples of the images."""


class Agreement(msgspec.Struct, frozen=True):
    """Agreement statistics. An error is the measured severity minus the ground truth, in percentage points."""

    photos: int
    """The number of images that were compared."""
    mean_absolute_error: Estimate
    bias: Estimate
    lower_limit: Estimate
    upper_limit: Estimate
    """The Bland-Altman limits of agreement are the bias minus and plus 1.96 standard deviations of the errors."""
    concordance: Estimate | None
    """Lin's concordance correlation coefficient, or None if the ground-truth severities do not vary."""

    def format_rows(self) -> list[tuple[str, str, str]]:
        """Return the title, value and interval of each statistic, as table cells."""
        estimates = {name: getattr(self, name) for name in self.__struct_fields__[1:]}
        return [
            (
                name.replace("_", " ").capitalize(),
                f"{estimate.value:.3f}",
                "{:.3f} to {:.3f}".format(*estimate.interval),
            )
            for name, estimate in estimates.items()
            if estimate
        ]


def _compute_statistics(ground_truth: NDArray[np.float64], measured: NDArray[np.float64]) -> list[float]:
    """Return the five statistics in the order of the fields of `Agreement`."""
    errors = measured - ground_truth
    bias = errors.mean()
    half_width = 1.96 * errors.std(ddof=1)
    total_variation = ground_truth.var() + measured.var() + bias**2
    concordance = 1 - np.mean(errors**2) / total_variation if total_variation else np.nan
    return [np.abs(errors).mean(), bias, bias - half_width, bias + half_width, concordance]


def compute_agreement(pairs: Sequence[tuple[float, float]]) -> Agreement | None:
    """Return the agreement of (ground-truth, measured) severity percentages, or None for fewer than two pairs."""
    if len(pairs) < 2:
        return None
    severities = np.array(pairs, float)
    statistics = _compute_statistics(*severities.T)
    rng = np.random.default_rng(0)
    bootstrap_statistics = np.array(
        [_compute_statistics(*rng.choice(severities, len(severities)).T) for _ in range(BOOTSTRAP_RESAMPLE_COUNT)]
    )

    def build_estimate(index: int) -> Estimate:
        low, high = np.nanpercentile(bootstrap_statistics[:, index], (2.5, 97.5))
        return Estimate(float(statistics[index]), (float(low), float(high)))

    return Agreement(
        len(pairs),
        mean_absolute_error=build_estimate(0),
        bias=build_estimate(1),
        lower_limit=build_estimate(2),
        upper_limit=build_estimate(3),
        concordance=build_estimate(4) if severities[:, 0].std() else None,
    )


def list_severity_pairs(image_confusions: PixelCounts, classes: Classes) -> list[tuple[float, float]]:
    """Return the (ground-truth, measured) severity of each image whose label and prediction both have one.

    Args:
        image_confusions: The result of `count_image_confusions`.
        classes: The classes of the masks.
    """
    if not classes.supports_severity or classes.has_model_labeled_severity:
        return []
    pixel_counts = np.stack([image_confusions.sum(2), image_confusions.sum(1)], axis=1)
    lesion_counts = pixel_counts[..., classes.get_ids_with_role("lesion")].sum(-1)
    total_counts = lesion_counts + pixel_counts[..., classes.get_ids_with_role("leaf")].sum(-1)
    has_severities = total_counts.all(1)
    return list(map(tuple, (100 * lesion_counts[has_severities] / total_counts[has_severities]).tolist()))


def compute_severity_error(image_confusions: PixelCounts, classes: Classes) -> SeverityError | None:
    """Return the error of the pairs of `list_severity_pairs`, or None if there is none."""
    if not (pairs := list_severity_pairs(image_confusions, classes)):
        return None
    ground_truth, measured = np.array(pairs).T
    errors = measured - ground_truth
    return SeverityError(len(errors), float(np.abs(errors).mean()), float(errors.mean()))
