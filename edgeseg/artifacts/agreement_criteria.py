"""The accuracy gate's criteria for model-labeled classes, which compare a variant with the FP32 source model."""

from collections.abc import Iterator

import msgspec
import numpy as np
from numpy.typing import NDArray

from edgeseg.core.metrics import PixelCounts
from edgeseg.core.model_spec import Classes


class AgreementCriteria(msgspec.Struct, frozen=True):
    """The limits on the difference between a variant's masks and the source model's masks."""

    classes: Classes
    reference_pixel_counts: list[list[int]]
    """The number of pixels that the source model predicts, by validation image and class."""
    min_iou: float
    """The lowest allowed IoU of a model-labeled class with the source model's masks, as a fraction."""
    max_severity_difference: float
    """The highest allowed mean absolute difference from the source model's severities, in percentage points."""

    def __post_init__(self) -> None:
        if {len(counts) for counts in self.reference_pixel_counts} != {len(self.classes.names)}:
            raise ValueError(f"`reference_pixel_counts` is not for the classes {list(self.classes.names)}")

    def _compute_severities(self, pixel_counts: PixelCounts) -> NDArray[np.float64]:
        """Return the severity of each image in percent. An image with no leaf has a severity of 0."""
        lesion_counts = pixel_counts[:, self.classes.get_ids_with_role("lesion")].sum(1)
        leaf_counts = pixel_counts[:, self.classes.get_ids_with_role("leaf")].sum(1)
        return np.asarray(100 * lesion_counts / np.maximum(lesion_counts + leaf_counts, 1))

    def iterate_failures(self, pixel_counts: PixelCounts, intersections: PixelCounts | None = None) -> Iterator[str]:
        """Yield each reason why a variant fails.

        Args:
            pixel_counts: The number of pixels that the variant predicts, by validation image and class.
            intersections: The number of those pixels on which the source model agrees. If None, only the areas are
                compared, which gives an upper bound of the IoU.
        """
        reference_counts = np.array(self.reference_pixel_counts, np.int64)
        if intersections is None:
            intersections = np.minimum(reference_counts, pixel_counts)
        unions = reference_counts + pixel_counts - intersections
        for class_id, name in enumerate(self.classes.names):
            if name in self.classes.model_labeled_names and reference_counts[:, class_id].any():
                iou = intersections[:, class_id].sum() / unions[:, class_id].sum()
                if iou < self.min_iou:
                    yield f"{name!r} agrees with the FP32 model at an IoU of {iou:.1%} (minimum {self.min_iou:.1%})"
        if self.classes.supports_severity and self.classes.has_model_labeled_severity:
            differences = self._compute_severities(pixel_counts) - self._compute_severities(reference_counts)
            if (difference := np.abs(differences).mean()) > self.max_severity_difference:
                yield (
                    f"severity differs from the FP32 model's by {difference:.2f} points "
                    f"(limit {self.max_severity_difference:g})"
                )
