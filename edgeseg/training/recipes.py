"""The training recipes by name: one from each paper, and a default that is more accurate for the same time."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from edgeseg.data.augmentation import DEFAULT_AUGMENTATION, Augmentation
from edgeseg.training.losses import SegmentationLoss

DEFAULT_EPOCHS = 100
MIN_DEFAULT_STEPS = 2000
"""With few images, the default number of epochs grows until the run has about this many steps."""


@dataclass(frozen=True)
class TrainingRecipe:
    """The loss, the augmentation and the optimizer settings of a run.

    Attributes:
        loss: The weights of the loss terms.
        augmentation: The random transformations of the training images.
        learning_rate: The peak learning rate.
        schedule: A function from the completed fraction of the run (0 to 1) to a multiplier of `learning_rate`.
        batch_size: The default number of images per step.
        weight_decay: The weight decay of the convolution kernels.
        betas: AdamW's decay rates for the first and second moments.
        pretrained_learning_rate_scale: An additional multiplier of the learning rate for a pretrained encoder.
        use_muon: Whether Muon replaces AdamW for the suitable kernels that are not pretrained.
        use_ema: Whether validation and checkpoints use an exponential moving average of the weights.
        crop_phase_fraction: The initial fraction of the run that trains on crops, which allows more steps in the same
            time. The remainder trains on complete images, which adapts the batch norm statistics and the global
            pooling to the input size of inference.
    """

    loss: SegmentationLoss
    augmentation: Augmentation
    learning_rate: float
    schedule: Callable[[float], float]
    batch_size: int = 8
    weight_decay: float = 0.0
    betas: tuple[float, float] = (0.9, 0.999)
    pretrained_learning_rate_scale: float = 1.0
    use_muon: bool = False
    use_ema: bool = False
    crop_phase_fraction: float = 0.0


def _compute_warmup_linear_decay(progress_fraction: float) -> float:
    """Increase over the first 3% of the run, stay at 1, and decrease linearly to 0.01 over the last 70%."""
    return min(0.02 + progress_fraction / 0.03, 1.0, 0.01 + (1 - progress_fraction) / 0.7)


def _compute_cosine_decay(progress_fraction: float) -> float:
    """Decrease from 1 to 0.01 along a cosine."""
    return 0.01 + 0.99 * (1 + math.cos(math.pi * progress_fraction)) / 2


def _compute_step_decay(progress_fraction: float) -> float:
    """Halve after each tenth of the run."""
    return 0.5 ** min(math.floor(progress_fraction * 10 + 1e-9), 9)


TRAINING_RECIPES = {
    "default": TrainingRecipe(
        SegmentationLoss(cross_entropy=1.0, dice=1.0, auxiliary=0.2),
        DEFAULT_AUGMENTATION,
        learning_rate=3e-3,
        schedule=_compute_warmup_linear_decay,
        weight_decay=0.02,
        betas=(0.9, 0.99),
        pretrained_learning_rate_scale=0.4,
        use_muon=True,
        use_ema=True,
        crop_phase_fraction=0.85,
    ),
    "ffae-unet": TrainingRecipe(
        SegmentationLoss(cross_entropy=1.0, dice=0.5, squared_dice=True, auxiliary=1.0),
        Augmentation(rotation_degrees=180, brightness=0.2, contrast=0.2, saturation=0.2, sharpness=0.5, noise=8),
        learning_rate=1e-4,
        schedule=_compute_cosine_decay,
    ),
    "ehpnet": TrainingRecipe(
        SegmentationLoss(cross_entropy=0.5, dice=0.5, boundary=1.0, auxiliary=1.0),
        Augmentation(flips=True, rotation_degrees=180, brightness=0.2, contrast=0.2),
        learning_rate=4e-4,
        schedule=_compute_step_decay,
    ),
}
