"""Augmented training batches.

A batch depends only on the seed and on its position in the run, so a resumed run produces the same batches.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from edgeseg.core.concurrency import map_in_threads
from edgeseg.core.types import ClassMask, RgbImage, Size
from edgeseg.data.augmentation import apply_transform, sample_crop_center
from edgeseg.models.teacher import FEATURE_STRIDE
from edgeseg.training.losses import compute_signed_distances
from edgeseg.training.recipes import TrainingRecipe
from edgeseg.training.tensor_augmentation import apply_transforms, compute_sampling_grid, move_transforms, warp_tensor


class Example(NamedTuple):
    """A network input and its mask. For a teacher, `features` is the input's output of `FeatureBackbone`."""

    image: RgbImage
    mask: ClassMask
    features: Tensor | None = None


class Batch(NamedTuple):
    """The inputs of one training step. `distance_maps` is None unless the loss has a boundary term."""

    images: Tensor
    masks: Tensor
    distance_maps: Tensor | None = None
    features: Tensor | None = None


@dataclass(frozen=True)
class BatchLoader:
    """Builds the batches of a run on `device`.

    Attributes:
        recipe: The recipe that defines the augmentation and the loss.
        class_count: The number of classes, including the background.
        batch_size: The number of images in a batch.
        device: The training device. On a GPU, the augmentation runs there too.
    """

    recipe: TrainingRecipe
    class_count: int
    batch_size: int
    device: torch.device

    def _stack_arrays(self, arrays: Iterable[NDArray[np.generic]]) -> Tensor:
        return torch.from_numpy(np.stack(list(arrays))).to(self.device, non_blocking=True)

    def build_batch(self, examples: Sequence[Example], output_size: Size, rng: np.random.Generator) -> Batch:
        """Return the augmented `examples`, cropped to `output_size`."""
        augmentation = self.recipe.augmentation
        images, masks, features = zip(*examples, strict=True)
        centers = np.array([sample_crop_center(mask, output_size, rng) for mask in masks])
        transforms = augmentation.sample_transforms(centers, output_size, rng)
        if self.device.type == "cpu":
            pairs = [
                apply_transform(image, mask, transforms, index, output_size, rng)
                for index, (image, mask) in enumerate(zip(images, masks, strict=True))
            ]
            batch = Batch(*map(self._stack_arrays, zip(*pairs, strict=True)))
        else:
            degrades = bool(augmentation.sharpness or augmentation.noise)
            tensors = self._stack_arrays(images), self._stack_arrays(masks), move_transforms(transforms, self.device)
            batch = Batch(*apply_transforms(*tensors, output_size, degrades=degrades))
        if features[0] is not None:
            affine_matrices = move_transforms(transforms, self.device)[0]
            grid = compute_sampling_grid(affine_matrices, masks[0].shape, output_size, FEATURE_STRIDE)
            batch = batch._replace(features=warp_tensor(torch.stack(features).to(self.device), grid))
        if self.recipe.loss.boundary:
            distances = (compute_signed_distances(mask, self.class_count) for mask in batch.masks.cpu().numpy())
            batch = batch._replace(distance_maps=self._stack_arrays(distances))
        return batch

    def iterate_batches(
        self, examples: Sequence[Example], output_sizes: Iterable[Size], step_count: int, seed: Sequence[int]
    ) -> Iterator[Batch]:
        """Return `step_count` batches. If `examples` do not fill them, the shuffled order repeats.

        Args:
            examples: The training images and masks.
            output_sizes: The crop size of each batch. It is read lazily, so it may depend on the elapsed time.
            step_count: The number of batches.
            seed: The seed sequence for the shuffling and the augmentation.
        """
        shuffled_indices = np.random.default_rng(seed).permutation(len(examples))
        indices_by_step = np.resize(shuffled_indices, (step_count, self.batch_size))

        def build_step_batch(step_and_size: tuple[int, Size]) -> Batch:
            step, output_size = step_and_size
            rng = np.random.default_rng([*seed, step + 1])
            return self.build_batch([examples[index] for index in indices_by_step[step]], output_size, rng)

        steps_and_sizes = zip(range(step_count), output_sizes, strict=False)
        # On a GPU, worker threads would only compete for the GIL with the thread that launches the kernels.
        uses_threads = self.device.type == "cpu" or self.recipe.loss.boundary
        return (map_in_threads if uses_threads else map)(build_step_batch, steps_and_sizes)
