"""The unlabeled images of a run with the teacher's masks, and the file from which a resumed run restores them."""

import logging
import math
import time
import zipfile
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from edgeseg.core.errors import EdgesegError, add_path_to_write_errors
from edgeseg.core.model_spec import ModelSpec, SplitRecord
from edgeseg.data.dataset import DatasetPaths
from edgeseg.data.splits import DatasetSplit
from edgeseg.data.unlabeled import UnlabeledInputs, load_unlabeled_inputs
from edgeseg.training.batches import Example
from edgeseg.training.data import TrainingData
from edgeseg.training.plan import TrainingPlan
from edgeseg.training.teaching import Teacher

TEACHER_MASKS_FILENAME = "teacher-masks.npz"
MAX_UNLABELED_PIXELS = 500_000_000
"""This bounds the memory of the masks. It allows about 3,800 images at the default input size."""
TEACHER_TIME_FRACTION = 0.17
LABELING_TIME_FRACTION = 0.25
TEACHER_STEPS_PER_EPOCH = 10
MAX_TEACHER_STEPS = 1000
logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class TeacherLabeler:
    """Provides the examples that the teacher labels.

    Attributes:
        sources: The directories, images and videos of `--unlabeled`.
        data: The paths of the dataset.
        split: The dataset's split, whose held-out images are never used.
        spec: The model that the run trains.
        plan: The plan of the run.
        temp_directory: The directory for the anonymous files that hold the inputs.
    """

    sources: Sequence[Path]
    data: DatasetPaths
    split: DatasetSplit
    spec: ModelSpec
    plan: TrainingPlan
    temp_directory: Path

    def _load_inputs(self, max_count: int, timeout_seconds: float = math.inf) -> UnlabeledInputs:
        arguments = self.sources, self.data, self.split, self.spec, self.temp_directory
        return load_unlabeled_inputs(
            *arguments, max_count=max_count, seed=self.plan.seed, timeout_seconds=timeout_seconds
        )

    def create_examples(
        self, training_data: TrainingData, backbone_path: Path, device: torch.device, run_directory: Path
    ) -> tuple[list[Example], SplitRecord]:
        """Train the teacher, label the images, and write the masks to `run_directory`.

        Returns:
            The new examples, and the split record with their images.

        Raises:
            EdgesegError: If there is no usable unlabeled image.
        """
        run_seconds = 60 * self.plan.minutes if self.plan.minutes else math.inf
        labeling_seconds = LABELING_TIME_FRACTION * run_seconds
        teacher = Teacher(backbone_path, len(self.spec.classes.names), self.plan.batch, device)
        teacher_deadline = time.monotonic() + TEACHER_TIME_FRACTION * run_seconds
        labeled_examples = teacher.add_features(training_data.labeled_examples, TEACHER_TIME_FRACTION * run_seconds / 3)
        teacher_seconds = teacher_deadline - time.monotonic()

        # The images are read before the teacher trains, so that an unusable source is reported early.
        max_count = MAX_UNLABELED_PIXELS // math.prod(self.spec.input_size)
        max_count = math.ceil(min(max_count, 1.2 * labeling_seconds / teacher.seconds_per_image))
        unlabeled = self._load_inputs(max_count, labeling_seconds / 4)
        if not len(unlabeled):
            raise EdgesegError(
                f"unlabeled (--unlabeled) has no usable image: {', '.join(map(str, self.sources))}. "
                "Add images that are not in the dataset, or train without --unlabeled."
            )
        step_count = min(MAX_TEACHER_STEPS, TEACHER_STEPS_PER_EPOCH * (self.plan.epochs or MAX_TEACHER_STEPS))
        teacher.train_network(labeled_examples, training_data.crop_size, step_count, teacher_seconds, self.plan.seed)
        masks = teacher.label_inputs(unlabeled.inputs, labeling_seconds)
        logger.info("The teacher labelled %d of the %d inputs that were read.", len(masks), len(unlabeled))

        examples = list(map(Example, unlabeled.inputs, masks))
        checksums = [zlib.crc32(example.image.data) for example in examples]
        with add_path_to_write_errors(path := run_directory / TEACHER_MASKS_FILENAME):
            np.savez_compressed(path, masks=masks, checksums=checksums, max_count=max_count)
        return examples, unlabeled.add_to_record(self.split.to_record(), len(masks))

    def restore_examples(self, run_directory: Path) -> list[Example]:
        """Return the examples whose masks `create_examples` wrote to `run_directory`.

        Raises:
            EdgesegError: If the masks cannot be read, or if `sources` lacks most of their images.
        """
        path = run_directory / TEACHER_MASKS_FILENAME
        try:
            with np.load(path) as arrays:
                mask_by_checksum = dict(zip(arrays["checksums"].tolist(), arrays["masks"], strict=True))
                max_count = int(arrays["max_count"])
        except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile, zlib.error) as error:
            raise EdgesegError(f"{path} is missing or damaged ({error}). Start a new run.") from error
        examples = [
            Example(image, mask_by_checksum[checksum])
            for image in self._load_inputs(max_count).inputs
            if (checksum := zlib.crc32(image.data)) in mask_by_checksum
        ]
        if 2 * len(examples) < len(mask_by_checksum):
            raise EdgesegError(
                f"unlabeled (--unlabeled) has only {len(examples)} of the {len(mask_by_checksum)} inputs that "
                f"{run_directory} was started with. Pass the same images, or start a new run."
            )
        return examples
