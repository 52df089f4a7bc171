"""The decision whether a model's severities may be reported, from its roles and its validation score.

A trivial guess assigns one class to every pixel, so its IoU is that class's share of the pixels. No random guess
scores higher. For a lesion class, the guess is given the leaf's outline, and assigns the class to the whole leaf.
"""

from collections.abc import Sequence

from edgeseg.core.metrics import ValidationScore
from edgeseg.core.model_spec import Classes, ClassRole

MIN_IMPROVEMENT = 0.05
"""The fraction of the distance from a trivial guess's IoU to 1 that a model must exceed."""
MAJORITY_IOU = 0.5
"""An IoU above this suffices if another class improves on its trivial guess, which rules out a constant mask.

The trivial guess for a class that fills the image, such as the leaf in close-ups, is otherwise nearly unbeatable.
"""
_TRAINING_HINT = "Train it for longer, or on more labeled images."


def _list_role_names(classes: Classes, role: ClassRole) -> list[str]:
    return [classes.names[class_id] for class_id in classes.get_ids_with_role(role)]


def _compute_trivial_ious(classes: Classes, class_pixel_counts: Sequence[int]) -> dict[str, float]:
    """Return the IoU of the trivial guess, for each class that the validation images contain."""
    pixel_counts = dict(zip(classes.names, class_pixel_counts, strict=True))
    leaf_count = sum(pixel_counts[name] for name in _list_role_names(classes, "leaf"))
    lesion_names = _list_role_names(classes, "lesion")
    plant_count = leaf_count + sum(pixel_counts[name] for name in lesion_names)
    return {
        name: pixel_count / (plant_count if leaf_count and name in lesion_names else sum(class_pixel_counts))
        for name, pixel_count in pixel_counts.items()
        if pixel_count
    }


def _describe_class_failure(classes: Classes, score: ValidationScore, name_groups: list[list[str]]) -> str | None:
    trivial_ious = _compute_trivial_ious(classes, score.class_pixel_counts)
    ious = {name: score.iou.get(name) or 0.0 for name in trivial_ious}
    learned_names = {name for name, iou in trivial_ious.items() if ious[name] > iou + MIN_IMPROVEMENT * (1 - iou)}
    if learned_names:
        learned_names |= {name for name, iou in ious.items() if iou > MAJORITY_IOU}
    comparisons = [
        f"{name!r} (IoU {ious[name]:.1%} against {trivial_ious[name]:.1%})"
        for names in name_groups
        for name in names
        if name in trivial_ious and name not in learned_names
    ]
    if comparisons:
        return f"The model is not clearly better than a trivial guess for {', '.join(comparisons)}. {_TRAINING_HINT}"
    for names in name_groups:
        if trivial_ious.keys().isdisjoint(names):
            action = "train again" if score.trained_on_validation else "export it"
            return (
                f"No validation image contains {' or '.join(map(repr, names))}, so the model has not been shown to "
                f"be better than a trivial guess. Add such images to the validation split, and {action}."
            )
    return None


def _describe_mean_failure(classes: Classes, miou: float) -> str | None:
    """Compare `miou` with the highest mIoU of a model that finds no lesion, or that predicts a single class."""
    class_count = len(classes.names)
    lesion_class_count = len(classes.get_ids_with_role("lesion"))
    trivial_miou = (class_count - lesion_class_count if lesion_class_count else 1) / class_count
    if miou > trivial_miou:
        return None
    return (
        f"The model's validation mIoU is {miou:.1%}, and a trivial guess can reach {trivial_miou:.1%}. "
        "Its checkpoint stores no IoU by class: export it to measure each class."
    )


def describe_reliability_failure(
    classes: Classes, score: ValidationScore, cascade_role: ClassRole | None = None
) -> str | None:
    """Return the sentences that explain why a model may give no severity, or None if it may give one.

    Args:
        classes: The model's classes.
        score: The model's validation score. If it has no IoU by class, only the mIoU is checked.
        cascade_role: The only role that is checked, if the model is one of the two in a cascade.
    """
    if omitted_names := classes.names_omitted_from_roles:
        return (
            f"The model's `roles` omit {', '.join(map(repr, omitted_names))}, whose pixels would be excluded from "
            "severity. Under `roles` in data.yaml, set each class to leaf, lesion or null (neither), and export again."
        )
    if cascade_role:
        # Without `roles`, a cascade infers them for the foreground classes.
        name_groups = [_list_role_names(classes, cascade_role) or classes.names_without_role]
    else:
        name_groups = [_list_role_names(classes, "leaf"), _list_role_names(classes, "lesion")]
    name_groups = [[name for name in names if name not in classes.model_labeled_names] for names in name_groups]
    name_groups = [names for names in name_groups if names]
    if not name_groups:
        return None
    if len(score.class_pixel_counts) != len(classes.names):
        return _describe_mean_failure(classes, score.miou)
    return _describe_class_failure(classes, score, name_groups)
