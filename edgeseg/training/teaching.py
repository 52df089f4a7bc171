"""Training of a teacher on the labeled images, and its masks for the unlabeled ones."""

import itertools
import logging
import math
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from edgeseg.core import progress
from edgeseg.core.types import ClassMask, RgbImage, Size
from edgeseg.imaging.postprocess import convert_scores_to_mask
from edgeseg.models.devices import has_native_bf16
from edgeseg.models.edge import EdgeNet
from edgeseg.models.registry import MODELS
from edgeseg.models.teacher import FeatureBackbone, TeacherNet
from edgeseg.training.batches import BatchLoader, Example
from edgeseg.training.distributed import DistributedContext
from edgeseg.training.initial_weights import load_packaged_weights
from edgeseg.training.recipes import TRAINING_RECIPES
from edgeseg.training.train_step import TrainStep

MAX_TEACHER_PIXELS = 50_000_000
"""The features of the labeled images take 6 bytes for each pixel. This allows about 380 of the default size."""
logger = logging.getLogger(__name__)


class Teacher:
    """A `TeacherNet` that starts from the packaged weights, with its frozen backbone.

    Attributes:
        seconds_per_image: The mean time that the backbone has taken for one image.
    """

    def __init__(self, backbone_path: Path, class_count: int, batch_size: int, device: torch.device) -> None:
        self._class_count = class_count
        self._batch_size = batch_size
        self._device = device
        self._backbone = FeatureBackbone(backbone_path).to(device)
        edge = MODELS["edge"].factory(class_count)
        assert isinstance(edge, EdgeNet)
        load_packaged_weights(edge, "edge")
        self._network: torch.nn.Module = TeacherNet(edge)
        self.seconds_per_image = 0.0

    def _create_autocast(self) -> torch.autocast:
        return torch.autocast(self._device.type, torch.bfloat16, enabled=has_native_bf16(self._device))

    @torch.no_grad()
    def _iterate_features(self, images: Sequence[RgbImage], timeout_seconds: float) -> Iterator[tuple[Tensor, Tensor]]:
        """Yield batches of `images` with their features until the timeout, and at least one batch."""
        batch_size = 2 if self._device.type == "cpu" else self._batch_size
        start_time = time.monotonic()
        for start in range(0, len(images), batch_size):
            pixels = torch.from_numpy(np.stack(images[start : start + batch_size])).to(self._device)
            with self._create_autocast():
                features = self._backbone(pixels)
            yield pixels, features
            elapsed_seconds = time.monotonic() - start_time
            self.seconds_per_image = elapsed_seconds / (start + len(pixels))
            if elapsed_seconds > timeout_seconds:
                break

    def add_features(self, examples: Sequence[Example], timeout_seconds: float) -> list[Example]:
        """Return a random subset of `examples` with their features: as many as the timeout and the limit allow."""
        indices = np.random.default_rng(0).permutation(len(examples))[: MAX_TEACHER_PIXELS // examples[0].mask.size]
        feature_batches = self._iterate_features([examples[index].image for index in indices], timeout_seconds)
        all_features = [features for _, batch in feature_batches for features in batch.half()]
        return [
            examples[index]._replace(features=features) for index, features in zip(indices, all_features, strict=False)
        ]

    def train_network(
        self,
        examples: Sequence[Example],
        crop_size: Size,
        max_step_count: int,
        timeout_seconds: float,
        seed: int,
    ) -> None:
        """Train on the result of `add_features` for `max_step_count` steps, or until the timeout."""
        recipe = TRAINING_RECIPES["default"]
        train_step = TrainStep(self._network, recipe, True, DistributedContext(self._device))
        loader = BatchLoader(recipe, self._class_count, self._batch_size, self._device)
        start_time = time.monotonic()

        def compute_progress(step: int) -> float:
            return min(1.0, max(step / max_step_count, (time.monotonic() - start_time) / max(timeout_seconds, 1e-3)))

        output_sizes = (
            crop_size if compute_progress(step) < recipe.crop_phase_fraction else examples[0].mask.shape
            for step in itertools.count()
        )
        batches = loader.iterate_batches(examples, output_sizes, max_step_count, [seed])
        with progress.start_progress_task("Training the teacher") as update_progress:
            for step, batch in enumerate(batches):
                progress_fraction = compute_progress(step)
                train_step.train_batch(batch, progress_fraction)
                update_progress(progress_fraction, "")
                if progress_fraction == 1:
                    break
        self._network = train_step.evaluation_network.eval()
        logger.info("The teacher trained on %d labelled images for %d steps.", len(examples), step + 1)

    @torch.no_grad()
    def label_inputs(self, inputs: NDArray[np.uint8], timeout_seconds: float = math.inf) -> list[ClassMask]:
        """Return the masks of as many of the first `inputs` as `timeout_seconds` allows."""
        masks = []
        with progress.start_progress_task("Labelling") as update_progress:
            for pixels, features in self._iterate_features(list(inputs), timeout_seconds):
                with self._create_autocast():
                    scores = self._network(pixels, features)[0]
                for image_scores in scores.float().contiguous().cpu().numpy():
                    masks.append(convert_scores_to_mask(image_scores, (inputs.shape[1], inputs.shape[2])))
                update_progress(len(masks) / len(inputs), "")
        return masks
