"""The combination of two models' masks: a leaf model segments the leaf, and the main model segments the lesions."""

import logging
import re

import cv2
import numpy as np

from edgeseg.core.errors import EdgesegError
from edgeseg.core.model_spec import Classes, ClassRole
from edgeseg.core.types import ClassMask

_HEALTHY_CLASS_PATTERN = re.compile(r"(healthy|leaf|leaves|plants?|[\W_])+", re.IGNORECASE)
_FIRST_LESION_ID = 2

logger = logging.getLogger(__name__)


def _get_leaf_ids(classes: Classes) -> list[int]:
    """Return the ids of the leaf model's classes that are part of a leaf: its leaf classes, then its lesion classes."""
    names_without_role = classes.names_without_role
    if not any(classes.roles.values()) and len(names_without_role) == 1:
        return [classes.names.index(names_without_role[0])]  # The only foreground class must be the leaf.
    if not classes.get_ids_with_role("leaf"):
        raise EdgesegError(
            f"The leaf model (--leaf) has the classes {', '.join(classes.names)}, and none has the role leaf. "
            "Assign that role to one of them in data.yaml, and export again."
        )
    if names_without_role:  # If such a class were a symptom, every lesion would lie outside the leaf.
        raise EdgesegError(
            f"The leaf model (--leaf) does not specify whether {', '.join(map(repr, names_without_role))} is part of "
            "a leaf. Under `roles` in data.yaml, set each class to leaf, lesion or null (neither), and export again."
        )
    return classes.get_ids_with_role("leaf") + classes.get_ids_with_role("lesion")


def _get_lesion_ids(classes: Classes) -> list[int]:
    """Return the ids of the main model's lesion classes. Without roles, they are inferred from the class names."""
    lesion_ids = classes.get_ids_with_role("lesion")
    if not any(classes.roles.values()):
        inferred_names = [name for name in classes.names_without_role if not _HEALTHY_CLASS_PATTERN.fullmatch(name)]
        lesion_ids = [classes.names.index(name) for name in inferred_names]
        if inferred_names and len(classes.names_without_role) > 1:
            logger.warning(
                "The main model has no roles, so these classes count as lesions: %s.", ", ".join(inferred_names)
            )
    if not lesion_ids:
        raise EdgesegError(
            f"The main model has the classes {', '.join(classes.names)}, and none is a lesion. "
            "Pass it as the leaf model (--leaf) instead."
        )
    return lesion_ids


class LeafLesionCascade:
    """Combines the masks of a leaf model and a main model, so that only the lesions inside a leaf count.

    Attributes:
        classes: The classes of the combined mask: the background, the leaf, and the main model's lesion classes.
    """

    def __init__(self, leaf_model_classes: Classes, main_model_classes: Classes) -> None:
        leaf_ids = _get_leaf_ids(leaf_model_classes)
        lesion_ids = _get_lesion_ids(main_model_classes)
        leaf_name = leaf_model_classes.names[leaf_ids[0]]
        lesion_names = [main_model_classes.names[class_id] for class_id in lesion_ids]
        if leaf_name in lesion_names:
            raise EdgesegError(
                f"The class {leaf_name!r} is a leaf in the leaf model (--leaf) and a lesion in the main model. "
                "Correct `roles` in the data.yaml of one of them, and export again."
            )
        roles: dict[str, ClassRole | None] = {leaf_name: "leaf"}
        roles |= dict.fromkeys(lesion_names, "lesion")
        classes = Classes((main_model_classes.names[0], leaf_name, *lesion_names), roles)
        self.classes = classes.add_model_labeled_names(main_model_classes.model_labeled_names)

        # Maps the leaf model's ids to a bit mask: all ones inside a leaf, and zero outside.
        self._inside_leaf_lut = np.zeros(256, np.uint8)
        self._inside_leaf_lut[leaf_ids] = 255
        # Maps the main model's ids to the combined ids. Every class other than a lesion becomes the leaf, id 1.
        self._combined_id_lut = np.ones(256, np.uint8)
        self._combined_id_lut[lesion_ids] = np.arange(len(lesion_ids)) + _FIRST_LESION_ID

    def combine_masks(self, leaf_mask: ClassMask, main_mask: ClassMask) -> ClassMask:
        """Return a mask with the ids of `classes`, in which every pixel outside a leaf is background."""
        combined_ids = np.asarray(cv2.LUT(main_mask, self._combined_id_lut), np.uint8)
        combined_ids &= np.asarray(cv2.LUT(leaf_mask, self._inside_leaf_lut), np.uint8)
        return combined_ids
