"""The validation error that accompanies a model's outputs, and whether the model may give a severity."""

from collections.abc import Sequence

import msgspec

from edgeseg.artifacts.loading import ModelArtifact
from edgeseg.artifacts.reliability import describe_reliability_failure
from edgeseg.artifacts.validation_score import read_validation_score
from edgeseg.core.intervals import describe_miou_interval
from edgeseg.core.metrics import SeverityError
from edgeseg.core.model_spec import ClassRole

TRAINED_ON_GATE_IMAGES_MESSAGE = (
    "The model was trained on the gate's images, so the table's scores compare the variants and are not validation."
)


class ModelQuality(msgspec.Struct, frozen=True):
    """The result of a model on its validation images.

    Attributes:
        image_count: The number of validation images.
        miou: The mean IoU, as a fraction.
        iou: The IoU by class name, or None for a class that is model-labeled or in no validation image. It is empty
            for a checkpoint that stores only the mIoU.
        severity_error: The `mean_absolute_error` and `bias` of the severities in percentage points, with their
            `image_count`. None if the model stores none, or is one of the two in a cascade.
        failure: The sentences that explain why the model gives no severity, or None if it may give one.
        miou_confidence_interval: The 95% interval of the mIoU. None below three images, or if none is stored.
        model_labeled_names: The classes that are not validated against masks, because a model made their labels.
        is_severity_model_labeled: Whether one of those is a leaf or a lesion, so that severity is not validated.
        trained_on_validation: Whether training continued on the validation images after they were scored.
    """

    image_count: int
    miou: float
    iou: dict[str, float | None]
    severity_error: SeverityError | None = None
    failure: str | None = None
    miou_confidence_interval: tuple[float, float] | None = None
    model_labeled_names: tuple[str, ...] = ()
    is_severity_model_labeled: bool = False
    trained_on_validation: bool = False


def get_model_quality(model: ModelArtifact, cascade_role: ClassRole | None = None) -> ModelQuality:
    """Return the quality of a bundle or a checkpoint, from the scores that it stores.

    Args:
        model: The opened bundle or checkpoint.
        cascade_role: The role that `model` segments, if it is one of the two in a cascade.
    """
    score = read_validation_score(model)
    classes = model.spec.classes
    pixel_counts = dict(zip(classes.names, score.class_pixel_counts, strict=False))
    return ModelQuality(
        image_count=score.image_count,
        miou=score.miou,
        iou={name: iou if pixel_counts.get(name) else None for name, iou in score.iou.items()},
        severity_error=None if cascade_role else score.severity_error,
        failure=describe_reliability_failure(classes, score, cascade_role),
        miou_confidence_interval=score.miou_confidence_interval,
        model_labeled_names=classes.model_labeled_names,
        is_severity_model_labeled=classes.has_model_labeled_severity and cascade_role != "leaf",
        trained_on_validation=score.trained_on_validation,
    )


def get_model_qualities(models: Sequence[ModelArtifact]) -> list[ModelQuality]:
    """Return the quality of each of `Segmenter.models`: one model, or a cascade's main model and its leaf model."""
    if len(models) == 1:
        return [get_model_quality(models[0])]
    main_model, leaf_model = models
    return [get_model_quality(main_model, "lesion"), get_model_quality(leaf_model, "leaf")]


def describe_model_labeled_classes(names: Sequence[str]) -> str:
    """Return the sentence that says that the classes in `names` are not validated."""
    return f"Not validated against masks, because a model made its labels: {', '.join(map(repr, names))}."


def describe_quality(quality: ModelQuality) -> str:
    """Return `quality` as one paragraph of plain text, which ends with the failure if there is one."""
    class_scores = ", ".join(f"{name} {iou:.1%}" for name, iou in quality.iou.items() if iou is not None)
    class_suffix = f" ({class_scores})" if class_scores else ""
    sentences = [f"On {quality.image_count} validation images, the mIoU is {quality.miou:.1%}{class_suffix}."]
    sentences.append(describe_miou_interval(quality.miou_confidence_interval, quality.image_count))
    if error := quality.severity_error:
        sentences.append(
            f"Severity has a mean absolute error of {error.mean_absolute_error:.2f} percentage points and a bias of "
            f"{error.bias:+.2f}, on {error.image_count} images."
        )
    elif not quality.is_severity_model_labeled:
        sentences.append("The error of severity was not recorded: `edgeseg val` measures it.")
    if quality.trained_on_validation:
        sentences.append("These scores are from late in training, which then continued on those images too.")
    if quality.model_labeled_names:
        sentences.append(describe_model_labeled_classes(quality.model_labeled_names))
    if quality.is_severity_model_labeled:
        sentences.append("The error of severity is therefore unknown.")
    absent_names = [
        repr(name) for name, iou in quality.iou.items() if iou is None and name not in quality.model_labeled_names
    ]
    if absent_names:
        sentences.append(f"Not validated, because no validation image contains it: {', '.join(absent_names)}.")
    if quality.failure:
        sentences.append(f"No severity is reported. {quality.failure}")
    return " ".join(filter(None, sentences))
