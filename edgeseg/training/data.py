"""Loading and checking of a run's training and validation images."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from edgeseg.core.errors import EdgesegError
from edgeseg.core.filesystem import find_existing_ancestor
from edgeseg.core.metrics import count_pixels
from edgeseg.core.model_spec import ModelSpec
from edgeseg.core.types import Size
from edgeseg.data.input_cache import InputCache
from edgeseg.data.samples import Sample
from edgeseg.training.batches import Example
from edgeseg.training.distributed import DistributedContext
from edgeseg.training.size_selection import choose_crop_size
from edgeseg.training.state import TrainingState

MIN_LABELED_FRACTION = 0.2
logger = logging.getLogger(__name__)


@dataclass
class TrainingData:
    """The decoded images that one training process uses.

    Attributes:
        labeled_examples: This process's shard of the training images.
        validation_cache: The validation images in the main process, and None in the other processes.
        crop_size: The crop size that suits the labels, which is the same in all processes.
        teacher_examples: The unlabeled images, with the teacher's masks.
    """

    labeled_examples: list[Example]
    validation_cache: InputCache | None
    crop_size: Size
    teacher_examples: list[Example] = field(default_factory=list)

    def list_epoch_examples(self, include_validation: bool) -> list[Example]:
        """Return the examples of an epoch. The labeled ones repeat, to make up about `MIN_LABELED_FRACTION`."""
        examples = self.labeled_examples
        if include_validation and self.validation_cache is not None:
            examples = examples + _list_examples(self.validation_cache)
        min_labeled_count = len(self.teacher_examples) * MIN_LABELED_FRACTION / (1 - MIN_LABELED_FRACTION)
        return examples * max(1, round(min_labeled_count / len(examples))) + self.teacher_examples


def _list_examples(cache: InputCache) -> list[Example]:
    return list(map(Example, cache.inputs, cache.masks))


def _check_class_coverage(cache: InputCache, spec: ModelSpec, split_name: str) -> list[int]:
    """Log a warning for each class that no mask of `cache` contains, and return the pixel count of each class.

    Raises:
        EdgesegError: If the masks contain only background.
    """
    class_names = spec.classes.names
    pixel_counts = count_pixels([cache.masks], len(class_names))
    if not pixel_counts[1:].any():
        raise EdgesegError(
            f"The {split_name} masks show nothing but background. "
            "Check the masks, and `names` and `colors` in data.yaml."
        )
    for class_name, pixel_count in zip(class_names, pixel_counts, strict=True):
        if pixel_count == 0:
            logger.warning(
                "No %s image shows the class %r at the input size %dx%d.", split_name, class_name, *spec.input_size
            )
    return pixel_counts.tolist()


def load_validation_cache(
    samples: Sequence[Sample], spec: ModelSpec, state: TrainingState, run_directory: Path
) -> InputCache:
    """Decode the validation samples, and record their pixel counts in `state.class_pixel_counts`.

    Raises:
        EdgesegError: If `state` already has different counts. Its scores are valid only for the original labels.
    """
    cache = InputCache.from_model_spec(samples, spec, find_existing_ancestor(run_directory), keep_full_masks=True)
    pixel_counts = _check_class_coverage(cache, spec, "validation")
    if state.class_pixel_counts and state.class_pixel_counts != pixel_counts:
        raise EdgesegError(f"The validation labels have changed since {run_directory} was scored. Start a new run.")
    state.class_pixel_counts = pixel_counts
    return cache


def load_training_data(
    training_samples: Sequence[Sample],
    validation_samples: Sequence[Sample],
    spec: ModelSpec,
    state: TrainingState,
    distributed_context: DistributedContext,
    run_directory: Path,
) -> TrainingData:
    """Decode this process's images into temporary files on the file system of `run_directory`.

    Raises:
        EdgesegError: If the masks of a split contain only background, or if the validation labels have changed.
    """
    shard = training_samples[distributed_context.rank :: distributed_context.world_size]
    training_cache = InputCache.from_model_spec(shard, spec, find_existing_ancestor(run_directory))
    validation_cache = None
    if distributed_context.is_main_process:
        _check_class_coverage(training_cache, spec, "training")
        validation_cache = load_validation_cache(validation_samples, spec, state, run_directory)
    crop_size = choose_crop_size(list(training_cache.inputs), list(training_cache.masks))
    return TrainingData(
        _list_examples(training_cache), validation_cache, distributed_context.broadcast_value(crop_size)
    )
