"""Training of the teacher on pasted lesions, which give the outlines, and on rust grades, which give the appearance."""

import logging

import cv2
import numpy as np
import torch
from lesion_pasting import LesionPatch, paste_lesions
from numpy.typing import NDArray
from rocole import RUST_GRADES, GradedLeaf
from teacher import LesionTeacher, compute_crop_transform, compute_features, crop_leaf
from torch import Tensor, nn
from torch.nn import functional as F

from edgeseg.imaging.io import read_image

PASTED_COUNT, HEALTHY_COUNT, RUST_COUNT = 2, 3, 3
"""The number of leaves of each kind in a batch, in this order."""
LEARNING_RATE = 6e-3
GRADE_LOSS_WEIGHT = 0.5
GRADE_ERROR_RATE = 0.1
"""The assumed probability that a grade is random. It bounds the loss of a leaf whose grade is wrong."""
MIN_LESION_FRACTION = 3e-4
logger = logging.getLogger(__name__)


class GradeLoss(nn.Module):
    """The negative log-likelihood of rust levels under an ordinal logistic model of the log lesion fraction.

    The thresholds between levels are learned. RoCoLe's nominal percentages exceed the visible lesion area, so fixed
    thresholds would dilate the masks.
    """

    def __init__(self) -> None:
        super().__init__()
        self.log_thresholds = nn.Parameter(torch.tensor([0.002, 0.02, 0.07, 0.15]).log())

    def forward(self, lesion_fractions: Tensor, rust_levels: Tensor) -> Tensor:
        margins = (lesion_fractions[:, None] + MIN_LESION_FRACTION).log() - self.log_thresholds.sort().values
        exceedance = F.pad(F.pad(torch.sigmoid(1.5 * margins), (1, 0), value=1), (0, 1))
        probabilities = (1 - GRADE_ERROR_RATE) * -exceedance.diff() + GRADE_ERROR_RATE / len(RUST_GRADES)
        return F.nll_loss(probabilities.log(), rust_levels)


def create_example(
    image: NDArray[np.uint8], leaf_mask: NDArray[np.uint8], patches: list[LesionPatch], rng: np.random.Generator
) -> tuple[Tensor, Tensor]:
    """Return the features of an augmented crop, and the mask of the lesions that were pasted from `patches`, if any."""
    shift = rng.uniform(-4, 4, 2)
    transform = np.column_stack([np.diag(rng.uniform(0.9, 1.03, 2)), shift])
    flipped_axes = tuple(np.flatnonzero(rng.integers(2, size=2)))
    image, leaf_mask = (crop_leaf(np.flip(array, flipped_axes), transform) for array in (image, leaf_mask))
    lesion_mask = paste_lesions(image, leaf_mask, patches, rng) if patches else np.zeros(leaf_mask.shape, np.float32)
    channel_gains = np.exp(rng.uniform(-0.25, 0.15) + rng.uniform(-0.06, 0.06, 3))
    return compute_features(cv2.transform(image, np.diag(channel_gains)), leaf_mask), torch.from_numpy(lesion_mask)


def compute_pixel_loss(logits: Tensor, lesion_masks: Tensor, leaf_masks: Tensor) -> Tensor:
    """Return the cross-entropy plus the Dice loss of the pixels in `leaf_masks`."""
    cross_entropy = F.binary_cross_entropy_with_logits(logits, lesion_masks, leaf_masks, reduction="sum")
    probabilities = logits.sigmoid() * leaf_masks
    dice = (2 * (probabilities * lesion_masks).sum() + 1) / (probabilities.sum() + lesion_masks.sum() + 1)
    return 5 * cross_entropy / leaf_masks.sum() + 1 - dice


def train_teacher(leaves: list[GradedLeaf], patches: list[LesionPatch], step_count: int) -> LesionTeacher:
    """Return a teacher in evaluation mode, trained for `step_count` batches. Leaves with mite damage are not used."""
    torch.manual_seed(0)
    rng = np.random.default_rng(0)
    leaves = [leaf for leaf in leaves if leaf.rust_level is not None]
    rust_levels = np.array([leaf.rust_level for leaf in leaves])
    crops = []
    for leaf in leaves:
        transform = compute_crop_transform(leaf.mask)
        crops.append((crop_leaf(read_image(leaf.image_path)[0], transform), crop_leaf(leaf.mask, transform)))

    teacher, grade_loss = LesionTeacher().to(memory_format=torch.channels_last), GradeLoss()
    optimizer = torch.optim.AdamW([{"params": teacher.parameters()}, {"params": grade_loss.parameters()}])
    optimizer.param_groups[1]["weight_decay"] = 0
    scheduler = torch.optim.lr_scheduler.OneCycleLR(optimizer, LEARNING_RATE, total_steps=step_count, pct_start=0.1)
    masked_count = PASTED_COUNT + HEALTHY_COUNT
    for step in range(step_count):
        indices = [
            *rng.choice(np.flatnonzero(rust_levels == 0), masked_count),
            *rng.choice(np.flatnonzero(rust_levels > 0), RUST_COUNT),
        ]
        examples = [
            create_example(*crops[index], patches if batch_index < PASTED_COUNT else [], rng)
            for batch_index, index in enumerate(indices)
        ]
        features, lesion_masks = (torch.stack(tensors) for tensors in zip(*examples, strict=True))
        leaf_masks, lesion_masks = F.avg_pool2d(features[..., -1], 2), F.avg_pool2d(lesion_masks, 2)
        logits = teacher(features)

        pixel_loss = compute_pixel_loss(logits[:masked_count], lesion_masks[:masked_count], leaf_masks[:masked_count])
        # The factor 2 approximates the final threshold, so that diffuse low probabilities cannot explain a grade.
        lesion_fractions = (torch.sigmoid(2 * logits) * leaf_masks).sum((1, 2)) / leaf_masks.sum((1, 2))
        level_loss = grade_loss(lesion_fractions[PASTED_COUNT:], torch.from_numpy(rust_levels[indices[PASTED_COUNT:]]))
        optimizer.zero_grad()
        (pixel_loss + GRADE_LOSS_WEIGHT * level_loss).backward()
        nn.utils.clip_grad_norm_(teacher.parameters(), 2)
        optimizer.step()
        scheduler.step()
        if step % 100 == 0:
            logger.info(
                "Step %d of %d: pixel loss %.2f, grade loss %.2f",
                step,
                step_count,
                pixel_loss.item(),
                level_loss.item(),
            )
    return teacher.eval()
