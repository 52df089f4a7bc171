"""Segmentation metrics, all computed from one integer confusion matrix over every pixel of every image."""

from collections.abc import Iterable, Sequence

import cv2
import msgspec
import numpy as np
from numpy.typing import NDArray

from edgeseg.core.errors import EdgesegError
from edgeseg.core.intervals import compute_miou_interval
from edgeseg.core.model_spec import Classes
from edgeseg.core.types import ClassMask

PixelCounts = NDArray[np.int64]
_MAX_CLASSES_FOR_DIRECT_COUNT = 12
"""Up to this class count, one vectorized comparison for each class is faster than one histogram."""
_MAX_PIXELS_PER_HISTOGRAM = 1 << 24
"""OpenCV counts in float32, which represents integers exactly up to this value."""
_BOOTSTRAP_RESAMPLE_COUNT = 1000


class IouScore(msgspec.Struct, frozen=True):
    """The intersection over union (IoU) by class name, and its mean over the classes, as fractions."""

    miou: float
    iou: dict[str, float | None]

    @property
    def worst_class(self) -> tuple[str, float]:
        """The name and the IoU of the class with the lowest IoU."""
        scored_classes = [(name, iou) for name, iou in self.iou.items() if iou is not None]
        return min(scored_classes, key=lambda item: item[1])


class SeverityError(msgspec.Struct, frozen=True):
    """The measured severity minus the severity of the labels, in percentage points.

    Attributes:
        image_count: The number of images whose label and predicted mask both have a severity.
        mean_absolute_error: The mean of the absolute differences.
        bias: The mean of the differences. It is negative if the model underestimates severity.
    """

    image_count: int
    mean_absolute_error: float
    bias: float


class ValidationScore(IouScore, frozen=True, omit_defaults=True):
    """The result of a model on its validation images, as a checkpoint stores it.

    Attributes:
        image_count: The number of validation images.
        class_pixel_counts: The number of ground-truth pixels of each class, in the order of `iou`.
        severity_error: The error of the severities, or None if it was not measured.
        miou_confidence_interval: The 95% interval of the mIoU. None below three images, or if none is stored.
        trained_on_validation: Whether training continued on the validation images after this score was measured.
        image_confusions: With `trained_on_validation`, each image's confusion matrix, which cannot be measured again.
    """

    image_count: int
    class_pixel_counts: list[int]
    severity_error: SeverityError | None = None
    miou_confidence_interval: tuple[float, float] | None = None
    trained_on_validation: bool = False
    image_confusions: list[list[list[int]]] = []


class SegmentationMetrics(IouScore, frozen=True):
    """The metrics of a set of images, as fractions. Each mean is unweighted, over all classes including background.

    A class that is in neither the ground truth nor the predictions has an IoU of None, and is excluded from the means.
    """

    photos: int
    """The number of images."""
    miou_interval: tuple[float, float]
    """The percentile bootstrap interval of the released JSON formats. It is too narrow for a few images."""
    mpa: float
    """The mean pixel accuracy, which equals `recall`."""
    dice: float
    accuracy: float
    precision: float
    recall: float
    f1: float
    confusion: list[list[int]]
    """Pixel counts, by ground-truth class (rows) and predicted class (columns)."""
    miou_confidence_interval: tuple[float, float] | None = None
    """The 95% interval of the mIoU that commands print, or None for fewer than three images."""

    @property
    def class_pixel_counts(self) -> list[int]:
        """The number of ground-truth pixels of each class."""
        return [sum(row) for row in self.confusion]

    def to_validation_score(self, severity_error: SeverityError | None) -> ValidationScore:
        """Return the part of the metrics that a checkpoint stores, with the `severity_error` of the same images."""
        return ValidationScore(
            self.miou, self.iou, self.photos, self.class_pixel_counts, severity_error, self.miou_confidence_interval
        )


def count_pixels(masks: Sequence[ClassMask], class_count: int) -> PixelCounts:
    """Return the joint histogram of one or two masks of equal size, with one axis of length `class_count` for each.

    A pixel whose value in either mask is `class_count` or higher is not counted.
    """
    axis_count = len(masks)
    flat_masks = [mask.reshape(1, -1) for mask in masks]
    counts = np.zeros((class_count,) * axis_count, np.int64)
    for start in range(0, flat_masks[0].size, _MAX_PIXELS_PER_HISTOGRAM):
        chunks = [mask[:, start : start + _MAX_PIXELS_PER_HISTOGRAM] for mask in flat_masks]
        if axis_count == 1 and class_count <= _MAX_CLASSES_FOR_DIRECT_COUNT:
            counts[0] += chunks[0].size - np.count_nonzero(chunks[0])
            for class_id in range(1, class_count):
                counts[class_id] += np.count_nonzero(chunks[0] == class_id)
        else:
            value_ranges = [0, class_count] * axis_count
            histogram = cv2.calcHist(chunks, list(range(axis_count)), None, counts.shape, value_ranges)
            counts += histogram.reshape(counts.shape).astype(np.int64)
    return counts


def _bootstrap_miou_interval(overlaps: PixelCounts) -> tuple[float, float]:
    """Return the 95% interval of the mIoU. `overlaps` has the shape (images, 2, classes): intersection, then union."""
    image_count = len(overlaps)
    probabilities = np.full(image_count, 1 / image_count)
    resample_weights = np.random.default_rng(0).multinomial(image_count, probabilities, _BOOTSTRAP_RESAMPLE_COUNT)
    intersection, union = np.tensordot(resample_weights, overlaps, 1).swapaxes(0, 1)
    resampled_mious = (intersection / np.maximum(union, 1)).sum(1) / np.maximum((union > 0).sum(1), 1)
    low, high = np.percentile(resampled_mious, (2.5, 97.5))
    return float(low), float(high)


def _compute_mean_ratio(numerators: PixelCounts, denominators: PixelCounts, support: PixelCounts) -> float:
    """Return the mean of `numerators / denominators` over the classes whose `support` is positive. 0 / 0 is 0."""
    return float((numerators / np.maximum(denominators, 1))[support > 0].mean())


def merge_model_labeled_classes(mask: ClassMask, classes: Classes) -> ClassMask:
    """Return `mask` for scoring: each model-labeled class becomes the class that a person labeled its pixels as.

    For a lesion class, that is the first leaf class that is not model-labeled. Otherwise it is the background.
    """
    if not classes.model_labeled_names:
        return mask
    merged_ids = [class_id for class_id, name in enumerate(classes.names) if name in classes.model_labeled_names]
    leaf_id = next((class_id for class_id in classes.get_ids_with_role("leaf") if class_id not in merged_ids), 0)
    id_table = np.arange(256, dtype=np.uint8)
    for class_id in merged_ids:
        id_table[class_id] = leaf_id if class_id in classes.get_ids_with_role("lesion") else 0
    return np.asarray(cv2.LUT(mask, id_table), np.uint8)


def count_image_confusions(mask_pairs: Iterable[tuple[ClassMask, ClassMask]], class_count: int) -> PixelCounts:
    """Return the pixel counts by image, ground-truth class and predicted class."""
    return np.array([count_pixels(mask_pair, class_count) for mask_pair in mask_pairs], np.int64)


def compute_metrics(
    mask_pairs: Iterable[tuple[ClassMask, ClassMask]], class_names: Sequence[str]
) -> SegmentationMetrics:
    """Compute the metrics of a set of images.

    Args:
        mask_pairs: The ground-truth mask and the predicted mask of each image, with equal shapes.
        class_names: The class names in id order, including the background.

    Raises:
        EdgesegError: Every ground-truth pixel is ignored.
    """
    return summarize_confusions(count_image_confusions(mask_pairs, len(class_names)), class_names)


def summarize_confusions(image_confusions: PixelCounts, class_names: Sequence[str]) -> SegmentationMetrics:
    """Compute the metrics of `compute_metrics` from the result of `count_image_confusions`."""
    if not image_confusions.any():
        raise EdgesegError("There is nothing to score: every pixel of the ground-truth masks is marked as ignored.")

    image_intersections = image_confusions.diagonal(axis1=1, axis2=2)
    image_unions = image_confusions.sum(1) + image_confusions.sum(2) - image_intersections
    confusion = image_confusions.sum(0)
    intersection = confusion.diagonal()
    ground_truth_counts = confusion.sum(1)
    predicted_counts = confusion.sum(0)
    union = ground_truth_counts + predicted_counts - intersection
    precision = _compute_mean_ratio(intersection, predicted_counts, support=union)
    recall = _compute_mean_ratio(intersection, ground_truth_counts, support=ground_truth_counts)
    return SegmentationMetrics(
        photos=len(image_confusions),
        miou_interval=_bootstrap_miou_interval(np.stack([image_intersections, image_unions], axis=1)),
        miou_confidence_interval=compute_miou_interval(image_intersections, image_unions),
        miou=_compute_mean_ratio(intersection, union, support=union),
        iou={
            name: float(intersection[class_id] / union[class_id]) if union[class_id] else None
            for class_id, name in enumerate(class_names)
        },
        mpa=recall,
        dice=_compute_mean_ratio(2 * intersection, ground_truth_counts + predicted_counts, support=union),
        accuracy=float(intersection.sum() / confusion.sum()),
        precision=precision,
        recall=recall,
        f1=2 * precision * recall / (precision + recall) if precision + recall else 0.0,
        confusion=confusion.tolist(),
    )
