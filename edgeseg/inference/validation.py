"""The evaluation of a model on labeled, held-out images, using the same masks that `predict` writes."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from edgeseg.artifacts.loading import ModelArtifact
from edgeseg.artifacts.quality import describe_quality, get_model_quality
from edgeseg.artifacts.validation_score import read_validation_score
from edgeseg.core.boundary_metrics import compute_boundary_f1, count_boundary_matches
from edgeseg.core.concurrency import map_in_threads
from edgeseg.core.errors import EdgesegError
from edgeseg.core.metrics import (
    PixelCounts,
    SegmentationMetrics,
    compute_metrics,
    count_pixels,
    merge_model_labeled_classes,
    summarize_confusions,
)
from edgeseg.core.model_spec import EXTERNAL_RECIPE_NAME, IGNORE_INDEX, Classes
from edgeseg.core.progress import track_progress
from edgeseg.core.types import ClassMask
from edgeseg.data.dataset import Dataset, DatasetPaths, load_dataset
from edgeseg.data.samples import Sample
from edgeseg.data.split_record import find_reencoded_splits
from edgeseg.data.splits import MODEL_LABELS_HINT, DatasetSplit
from edgeseg.imaging.input_checks import ImageStatus
from edgeseg.inference.segmenter import Segmenter
from edgeseg.severity.agreement import Agreement, compute_agreement, list_severity_pairs
from edgeseg.severity.measure import measure_area

logger = logging.getLogger(__name__)


class TrainedOnValidationError(EdgesegError):
    """No image is left to score, because training continued on them. The message states the stored score."""


@dataclass(frozen=True)
class HeldOutSet:
    """The labeled images on which to evaluate a model."""

    samples: list[Sample]
    unlabeled_class_ids: tuple[int, ...] = ()
    """The ids of the leaf classes that the labels leave as background. Predictions of them count as background."""
    model_labeled_count: int = 0
    """The number of images of the split that are not in `samples`, because a model made their labels."""
    classes: Classes | None = None
    """The classes of the labels. Those that are model-labeled are not scored."""

    def merge_unscored_classes(self, mask: ClassMask) -> ClassMask:
        """Return a ground-truth or predicted mask with only the classes that a person labeled."""
        if self.classes:
            mask = merge_model_labeled_classes(mask, self.classes)
        if self.unlabeled_class_ids:
            mask = np.where(np.isin(mask, self.unlabeled_class_ids), np.uint8(0), mask)
        return mask


def _exclude_trained_samples(
    samples: list[Sample], dataset: Dataset, model: ModelArtifact, trained_split: str
) -> list[Sample]:
    """Return the samples that have no duplicate in the split `trained_split` of the run of `model`."""
    reencoded_splits = find_reencoded_splits(model.split_record, dataset.matches.fingerprints)
    trained_hashes = {
        *model.split_record[trained_split],
        *(key for key, name in reencoded_splits.items() if name == trained_split),
    }
    trained_groups = {sample.duplicate_group for sample in dataset.samples if sample.content_hash in trained_hashes}
    return [sample for sample in samples if sample.duplicate_group not in trained_groups]


def _select_held_out_samples(
    samples: list[Sample], dataset: Dataset, model: ModelArtifact, split: str, is_main_model: bool
) -> list[Sample]:
    """Return the samples that `model` was not trained on, or raise an `EdgesegError` if there is none."""
    remaining_samples = samples
    # The main model's split has no training image, and the training images of an external model are unknown.
    if not is_main_model and model.origin.recipe != EXTERNAL_RECIPE_NAME:
        remaining_samples = _exclude_trained_samples(samples, dataset, model, "train")
        if not remaining_samples:
            raise EdgesegError(
                f"{model.path} was trained on every {split} image. Train both models with the same split and --seed."
            )
    if split != "train" and read_validation_score(model).trained_on_validation:
        remaining_samples = _exclude_trained_samples(remaining_samples, dataset, model, "val")
        if not remaining_samples:
            raise TrainedOnValidationError(
                f"These {split} images are not scored, because {model.path} was trained on them. "
                f"Its stored score: {describe_quality(get_model_quality(model))} "
                "To score the final model, pass other labeled images with --data or --split."
            )
    if excluded_count := len(samples) - len(remaining_samples):
        logger.warning("Excluded from %s: %d images that %s was trained on.", split, excluded_count, model.path)
    return remaining_samples


def held_out(models: Sequence[ModelArtifact], classes: Classes, data: DatasetPaths, split: str) -> HeldOutSet:
    """Select the labeled images of a split that none of `models` was trained on, and that no model labeled.

    Args:
        models: The models to evaluate, usually `Segmenter.models`. The first model determines the split.
        classes: The classes of the predicted masks, usually `Segmenter.classes`. The labels are remapped to them.
        data: The path of a dataset directory or a `data.yaml` file, or several such paths.
        split: The name of the split, such as "val" or "test".

    Returns:
        The images and their labels, to pass to `evaluate`.

    Raises:
        EdgesegError: The dataset cannot be loaded, the split is empty, or a model was trained on all of its images.
    """
    dataset = load_dataset(data)
    unlabeled_class_ids = tuple(
        class_id
        for class_id in classes.get_ids_with_role("leaf")
        if classes.names[class_id] not in dataset.classes.names
    )
    dataset = dataset.remap_classes(classes)
    roles_differ = any(dataset.classes.roles.get(name) != classes.roles.get(name) for name in classes.names)
    if classes.supports_severity and dataset.classes.roles and roles_differ:
        logger.warning(
            "Severities follow the model's roles, which differ from the roles in %s. "
            "To use the dataset's roles, export again.",
            dataset.root,
        )
    dataset_split = DatasetSplit(dataset, models[0].split_record, models[0].origin.seed)
    samples = dataset_split.require_samples(split)
    # `require_samples` returns model-labeled samples for `train`, on which `val` can also be run.
    samples = [sample for sample in samples if not sample.is_model_labeled]
    if not samples:
        raise EdgesegError(f"{dataset.root} has only model-labelled images in {split}. {MODEL_LABELS_HINT}")
    for index, model in enumerate(models):
        samples = _select_held_out_samples(samples, dataset, model, split, is_main_model=index == 0)
    label_classes = Classes(classes.names, dataset.classes.roles or classes.roles, dataset.classes.model_labeled_names)
    if unlabeled_class_ids:
        logger.warning("The labels have no leaf class, so only the lesions are scored.")
    return HeldOutSet(samples, unlabeled_class_ids, len(dataset_split.list_model_labeled_samples(split)), label_classes)


def score_held_out_set(segmenter: Segmenter, held_out_set: HeldOutSet) -> tuple[SegmentationMetrics, PixelCounts]:
    """Return the pixel metrics, and the number of predicted pixels by image and class before any class is merged."""
    class_names = segmenter.classes.names
    pixel_counts = np.zeros((len(held_out_set.samples), len(class_names)), np.int64)

    def load_mask_pair(index: int) -> tuple[ClassMask, ClassMask]:
        sample = held_out_set.samples[index]
        mask = segmenter.predict(sample.image_path).mask
        pixel_counts[index] = count_pixels([mask], len(class_names))
        return held_out_set.merge_unscored_classes(sample.load_mask()), held_out_set.merge_unscored_classes(mask)

    mask_pairs = map_in_threads(load_mask_pair, range(len(pixel_counts)))
    return compute_metrics(track_progress(mask_pairs, "Scoring", len(pixel_counts)), class_names), pixel_counts


def compute_held_out_metrics(segmenter: Segmenter, held_out_set: HeldOutSet) -> SegmentationMetrics:
    """Return only the pixel metrics of `evaluate`, without the cost of the boundary and severity metrics."""
    return score_held_out_set(segmenter, held_out_set)[0]


@dataclass(frozen=True)
class ImageEvaluation:
    """The comparison of one image's predicted mask with its ground truth, over the pixels that are not ignored."""

    sample: Sample
    status: str
    ground_truth_percent: float | None
    """The severity of the ground-truth mask."""
    measured_percent: float | None
    """The severity of the predicted mask."""
    misclassified_fraction: float
    """The number of pixels on which the masks differ, divided by the number that are foreground in either mask."""

    @property
    def severity_error(self) -> float | None:
        """The measured severity minus the ground-truth severity, in percentage points."""
        if self.ground_truth_percent is None or self.measured_percent is None:
            return None
        return self.measured_percent - self.ground_truth_percent


@dataclass(frozen=True)
class Evaluation:
    """The result of `evaluate`."""

    metrics: SegmentationMetrics
    boundary_f1: dict[str, float | None]
    """The boundary F1 score of each foreground class."""
    severity: Agreement | None
    """The agreement with the labels, over the images that pass the input checks, even for an unreliable model."""
    photos: list[ImageEvaluation]
    """The result of each image, in descending order of absolute severity error, then of misclassified fraction."""
    model_labeled_count: int = 0
    """The number of images that were not scored, because a model made their labels."""
    model_labeled_names: tuple[str, ...] = ()
    """The classes that were not scored, because a model made their labels."""
    is_stored: bool = False
    """Whether this is the score from before the model trained on the images. `photos` is then empty."""


def read_stored_evaluation(model: ModelArtifact) -> Evaluation | None:
    """Return the last held-out score of a model that then trained on its validation images, or None for any other."""
    image_confusions, classes = np.array(read_validation_score(model).image_confusions, np.int64), model.spec.classes
    if image_confusions.shape[1:] != (len(classes.names),) * 2:
        return None
    metrics = summarize_confusions(image_confusions, classes.names)
    agreement = compute_agreement(list_severity_pairs(image_confusions, classes))
    return Evaluation(metrics, {}, agreement, [], model_labeled_names=classes.model_labeled_names, is_stored=True)


def _compare_masks(
    sample: Sample,
    status: str,
    ground_truth_mask: ClassMask,
    predicted_mask: ClassMask,
    classes: Classes,
    has_severity_labels: bool,
) -> ImageEvaluation:
    is_ignored = ground_truth_mask == IGNORE_INDEX
    scored_mask = np.where(is_ignored, ground_truth_mask, predicted_mask)
    foreground_count = np.count_nonzero((ground_truth_mask | scored_mask) * ~is_ignored)
    misclassified_fraction = float(np.count_nonzero(ground_truth_mask != scored_mask) / (foreground_count or 1))
    ground_truth_percent = measured_percent = None
    if has_severity_labels and not classes.names_omitted_from_roles:
        ground_truth_percent = measure_area(ground_truth_mask, classes).severity_percent
        if status == ImageStatus.OK:
            measured_percent = measure_area(scored_mask, classes).severity_percent
    return ImageEvaluation(sample, status, ground_truth_percent, measured_percent, misclassified_fraction)


def evaluate(segmenter: Segmenter, photos: HeldOutSet) -> Evaluation:
    """Score the masks and severities of a model against the labels, as `edgeseg val` does.

    Args:
        segmenter: The model to evaluate.
        photos: The labeled images, from `held_out`.

    Returns:
        An object with the attributes `metrics` (mIoU and the other pixel metrics), `boundary_f1` (by class name),
            `severity` (the agreement with the labels' severities, or None if fewer than two images have a severity)
            and `photos` (the result of each image, with the largest error first).

    Raises:
        EdgesegError: An image or a label cannot be read.
    """
    classes = segmenter.classes
    label_classes = photos.classes or Classes(classes.names)
    has_severity_labels = not photos.unlabeled_class_ids and not label_classes.has_model_labeled_severity
    image_evaluations: list[ImageEvaluation] = []
    boundary_counts: list[PixelCounts] = []

    def evaluate_sample(sample: Sample) -> tuple[ClassMask, ClassMask, PixelCounts, ImageEvaluation]:
        result = segmenter.predict(sample.image_path)
        ground_truth_mask, predicted_mask = map(photos.merge_unscored_classes, (sample.load_mask(), result.mask))
        evaluation = _compare_masks(
            sample, result.input_status, ground_truth_mask, predicted_mask, classes, has_severity_labels
        )
        counts = count_boundary_matches(ground_truth_mask, predicted_mask, len(classes.names))
        return ground_truth_mask, predicted_mask, counts, evaluation

    def generate_mask_pairs() -> Iterator[tuple[ClassMask, ClassMask]]:
        # The masks are streamed to `compute_metrics`, so that only a few of them are in memory at a time.
        results = track_progress(map_in_threads(evaluate_sample, photos.samples), "Scoring", len(photos.samples))
        for ground_truth_mask, predicted_mask, counts, evaluation in results:
            boundary_counts.append(counts)
            image_evaluations.append(evaluation)
            yield ground_truth_mask, predicted_mask

    metrics = compute_metrics(generate_mask_pairs(), classes.names)
    severity_pairs = [
        (evaluation.ground_truth_percent, evaluation.measured_percent)
        for evaluation in image_evaluations
        if evaluation.ground_truth_percent is not None and evaluation.measured_percent is not None
    ]
    image_evaluations.sort(
        key=lambda evaluation: (abs(evaluation.severity_error or 0), evaluation.misclassified_fraction), reverse=True
    )
    boundary_f1 = dict(zip(classes.names[1:], compute_boundary_f1(np.sum(boundary_counts, 0))[1:], strict=True))
    return Evaluation(
        metrics,
        boundary_f1,
        compute_agreement(severity_pairs),
        image_evaluations,
        photos.model_labeled_count,
        label_classes.model_labeled_names,
    )
