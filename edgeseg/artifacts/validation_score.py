"""Reading of the validation score from a bundle or a checkpoint, including those that store only a part of it."""

import msgspec

from edgeseg.artifacts.bundle import Bundle
from edgeseg.artifacts.checkpoint import (
    LAST_CHECKPOINT_FILENAME,
    TRAINING_STATE_METADATA_KEY,
    Checkpoint,
    open_checkpoint,
)
from edgeseg.artifacts.loading import ModelArtifact
from edgeseg.core.errors import EdgesegError
from edgeseg.core.metrics import ValidationScore
from edgeseg.core.serialization import decode_json


class _EpochScore(msgspec.Struct):
    miou: float | None = None
    iou: dict[str, float | None] = {}


class _TrainingHistory(msgspec.Struct):
    """The fields of `TrainingState` that contain validation scores."""

    history: list[_EpochScore]
    class_pixel_counts: list[int] = msgspec.field(name="labelled")


def _read_score_from_history(checkpoint: Checkpoint) -> ValidationScore:
    """Return the score of a checkpoint of edgeseg 0.1.0, which only the run's last checkpoint stores by class."""
    score = ValidationScore(checkpoint.origin.val_miou, {}, len(checkpoint.split_record["val"]), [])
    try:
        metadata = checkpoint.metadata
        if TRAINING_STATE_METADATA_KEY not in metadata:
            metadata = open_checkpoint(checkpoint.path.with_name(LAST_CHECKPOINT_FILENAME)).metadata
        state = decode_json(metadata.get(TRAINING_STATE_METADATA_KEY, ""), _TrainingHistory, checkpoint.path, hint="")
    except (EdgesegError, OSError):
        return score  # A checkpoint must remain usable without the rest of its run.
    for epoch in state.history:
        if epoch.miou == score.miou:  # The last checkpoint of another run has no epoch with exactly this mIoU.
            return msgspec.structs.replace(score, iou=epoch.iou, class_pixel_counts=state.class_pixel_counts)
    return score


def read_validation_score(model: ModelArtifact) -> ValidationScore:
    """Return the stored score of `model`. `iou` and `class_pixel_counts` are empty if only the mIoU is known."""
    if not isinstance(model, Bundle):
        return model.header.validation or _read_score_from_history(model)
    if model.manifest.held_out_score:
        return model.manifest.held_out_score
    gate = model.manifest.gate
    return ValidationScore(
        gate.reference_score.miou,
        gate.reference_score.iou,
        len(gate.image_hashes),
        gate.class_pixel_counts,
        model.manifest.severity_error,
        model.manifest.miou_confidence_interval,
    )
