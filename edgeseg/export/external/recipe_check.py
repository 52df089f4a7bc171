"""Detection of a recipe that describes an external model incorrectly.

With an incorrect recipe, the model still runs and produces plausible masks, so the checks use labeled images.
"""

import logging
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from edgeseg.core.errors import EdgesegError
from edgeseg.core.metrics import SegmentationMetrics
from edgeseg.core.model_spec import Classes, ModelSpec, ResizeMode
from edgeseg.data.input_cache import InputCache
from edgeseg.data.samples import Sample
from edgeseg.data.sampling import select_representative_samples
from edgeseg.export.external.model import ExternalModel
from edgeseg.export.recipe import Normalization

TRIAL_IMAGE_COUNT = 12
"""The number of training images on which alternative settings are scored."""
MIN_FRACTION_ABOVE_CHANCE = 0.1
"""The mIoU must exceed chance by this fraction of the difference between chance and a perfect score."""
MIN_DETECTED_CLASS_IOU = 0.05
"""A class with a lower IoU counts as undetected."""
ERROR_MIOU_GAIN = 0.03
"""The export stops if an alternative normalization improves the mIoU by more than this."""
WARNING_MIOU_GAIN = 0.01
"""A warning is logged if an alternative normalization or resize mode improves the mIoU by more than this."""
COMMON_NORMALIZATIONS = [
    Normalization(mean, std, divide_by, channels)
    for channels in ("rgb", "bgr")
    for mean, std, divide_by in (
        ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225), 255),
        ((0, 0, 0), (1, 1, 1), 255),
        ((0.5, 0.5, 0.5), (0.5, 0.5, 0.5), 255),
        ((0, 0, 0), (1, 1, 1), 1),
    )
]
logger = logging.getLogger(__name__)


def _log_validation_score(metrics: SegmentationMetrics) -> None:
    class_scores = ", ".join(f"{name} {iou:.1%}" for name, iou in metrics.iou.items() if iou is not None)
    logger.info(
        "On your %d validation images the model has an mIoU of %.1f%% (%s).",
        metrics.photos,
        100 * metrics.miou,
        class_scores,
    )
    logger.info("That score is an overestimate if the model was trained on any of those images.")


def _find_score_errors(metrics: SegmentationMetrics, classes: Classes) -> Iterator[str]:
    """Yield an error message for an mIoU near chance, for swapped classes, and for undetected lesions."""
    names = classes.names
    pixel_counts = metrics.class_pixel_counts
    chance_miou = max(pixel_counts) / sum(pixel_counts) / np.count_nonzero(pixel_counts)
    if metrics.miou < chance_miou + MIN_FRACTION_ABOVE_CHANCE * (1 - chance_miou):
        yield f"The mIoU of {metrics.miou:.1%} is near the {chance_miou:.1%} of predicting one class for every pixel."

    # For each class whose pixels are mostly predicted as one other class, the id of that other class.
    predicted_ids = {
        class_id: row.argmax()
        for class_id, row in enumerate(np.array(metrics.confusion))
        if row.argmax() != class_id and row.max() > row.sum() / 2
    }
    swaps = [
        f"{names[class_id]!r} for {names[predicted_id]!r}"
        for class_id, predicted_id in predicted_ids.items()
        if predicted_id in predicted_ids
    ]
    if swaps:
        yield f"The model mistakes {' and '.join(swaps)}. Check the order of `classes`."

    lesion_ids = [class_id for class_id in classes.get_ids_with_role("lesion") if pixel_counts[class_id]]
    undetected_ids = [
        class_id
        for class_id, name in enumerate(names)
        if pixel_counts[class_id] and (metrics.iou[name] or 0) < MIN_DETECTED_CLASS_IOU
    ]
    if lesion_ids and set(lesion_ids) <= set(undetected_ids):
        yield "The model detects no lesion class, so its severities would be wrong."


def _find_best_normalization(
    model: ExternalModel, cache: InputCache, class_names: Sequence[str]
) -> tuple[Normalization, float]:
    """Return the common normalization with the highest mIoU, and that mIoU."""
    mious = {
        normalization: cache.evaluate_runner(partial(model.run_batch, normalization=normalization), class_names).miou
        for normalization in COMMON_NORMALIZATIONS
    }
    return max(mious.items(), key=lambda item: item[1])


def _describe_improvement(recipe_miou: float, alternative_miou: float, settings: str) -> str:
    change = f"from {recipe_miou:.1%} to {alternative_miou:.1%}"
    return f"On a sample of training images, the mIoU rises {change} with {settings}"


def _format_normalization(normalization: Normalization) -> str:
    return (
        f"divide_by = {normalization.divide_by}, mean = {list(normalization.mean)}, "
        f'std = {list(normalization.std)}, channels = "{normalization.channels}"'
    )


def check_recipe_matches_model(
    model: ExternalModel,
    spec: ModelSpec,
    metrics: SegmentationMetrics,
    training_samples: Sequence[Sample],
    temp_directory: Path,
) -> None:
    """Log the model's validation score, and compare the recipe's preprocessing with common alternatives.

    Args:
        model: The external model, with the recipe's description of it.
        spec: The model's classes, input size and resize mode.
        metrics: The model's metrics on the validation images.
        training_samples: The training split. The alternatives are scored on a sample of it.
        temp_directory: The directory for the cached inputs.

    Raises:
        EdgesegError: The scores indicate that the recipe's classes or normalization are incorrect.
    """
    _log_validation_score(metrics)
    class_names = spec.classes.names
    samples = select_representative_samples(training_samples, TRIAL_IMAGE_COUNT, len(class_names), 0)
    cache = InputCache.from_model_spec(samples, spec, temp_directory, keep_full_masks=True)
    recipe_miou = cache.evaluate_runner(model.run_batch, class_names).miou
    best_normalization, best_miou = _find_best_normalization(model, cache, class_names)
    normalization_hint = _describe_improvement(recipe_miou, best_miou, _format_normalization(best_normalization))

    errors = list(_find_score_errors(metrics, spec.classes))
    if best_miou - recipe_miou > ERROR_MIOU_GAIN:
        errors.append(normalization_hint)
    if errors:
        if model.threshold == 0:
            errors.append("If the model's single output channel is a probability, set probabilities = true.")
        summary = "The recipe's `model` does not seem to match the model, so nothing was exported."
        raise EdgesegError("\n  ".join([summary, *errors]))
    if best_miou - recipe_miou > WARNING_MIOU_GAIN:
        logger.warning("Check the normalization. %s", normalization_hint)

    other_mode: ResizeMode = "stretch" if spec.resize_mode.startswith("letterbox") else "letterbox"
    cache = InputCache(
        samples, spec.input_size, temp_directory, keep_full_masks=True, resize_mode=other_mode, classes=spec.classes
    )
    other_miou = cache.evaluate_runner(model.run_batch, class_names).miou
    if other_miou - recipe_miou > WARNING_MIOU_GAIN:
        logger.warning("Check `resize`. %s", _describe_improvement(recipe_miou, other_miou, f'resize = "{other_mode}"'))
