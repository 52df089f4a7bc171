"""The progress of a training run, which the last checkpoint stores so that the run can resume."""

import msgspec

from edgeseg.core.metrics import ValidationScore
from edgeseg.training.plan import TrainingPlan


class EpochRecord(msgspec.Struct, frozen=True):
    """The results of one epoch.

    Attributes:
        epoch: The epoch number, starting at 1.
        seconds: The run's total training time at the end of the epoch.
        learning_rate: The learning rate at the end of the epoch.
        loss: The mean training loss.
        miou: The validation mIoU, or None if the epoch was not validated.
        iou: The validation IoU by class name.
    """

    epoch: int
    seconds: float
    learning_rate: float
    loss: float
    miou: float | None = None
    iou: dict[str, float | None] = {}


class TrainingState(msgspec.Struct):
    """The plan of a run, and its results so far.

    Attributes:
        plan: The resolved settings.
        history: One record per completed epoch.
        finished: Whether the run has reached its `epochs` or `minutes`.
        class_pixel_counts: The number of validation pixels of each class. Resuming uses the counts to detect changed
            labels, with which new scores would not be comparable with those in `history`.
        preparation_seconds: The part of the run's time that passed before its first step, the teacher included.
        held_out_score: The last validation score, once the validation images have been released for training.
    """

    plan: TrainingPlan
    history: list[EpochRecord] = []
    finished: bool = False
    class_pixel_counts: list[int] = msgspec.field(name="labelled", default=[])
    preparation_seconds: float = 0.0
    held_out_score: ValidationScore | None = None

    @property
    def best(self) -> EpochRecord | None:
        """The epoch with the highest validation mIoU, or None before the first validation.

        If the plan releases the validation images, they are too few to choose an epoch, and this is the latest.
        """
        validated_records = [record for record in self.history if record.miou is not None]
        if self.plan.releases_validation and validated_records:
            return validated_records[-1]
        return max(validated_records, key=lambda record: record.miou or 0.0, default=None)
