"""The division of a mask into the regions that become the shapes of its pre-labels."""

from collections.abc import Iterator
from typing import NamedTuple

import cv2

from edgeseg.core.model_spec import Classes
from edgeseg.core.types import ClassMask
from edgeseg.severity.contours import BinaryMask, select_classes

MIN_REGION_PIXEL_COUNT = 4


class Region(NamedTuple):
    """A connected component, cropped to its bounding box, whose top left corner is (`x`, `y`)."""

    x: int
    y: int
    mask: BinaryMask
    pixel_count: int

    @property
    def tolerance(self) -> float:
        """The maximum distance in pixels between the region's outline and the polygon that approximates it."""
        return min(2.0, max(0.5, float(self.pixel_count**0.5) / 80))


def generate_class_masks(mask: ClassMask, classes: Classes) -> Iterator[tuple[str, BinaryMask]]:
    """Yield the name and the pixels of each foreground class, in drawing order.

    As in manual annotations, a leaf encloses its lesions, and the lesions are drawn on top of it.
    """
    leaf_ids = classes.get_ids_with_role("leaf")
    lesion_ids = classes.get_ids_with_role("lesion")
    for class_id in sorted(range(1, len(classes.names)), key=lambda class_id: class_id in lesion_ids):
        is_only_leaf_class = leaf_ids == [class_id]
        yield classes.names[class_id], select_classes(mask, [class_id, *(lesion_ids if is_only_leaf_class else ())])


def generate_regions(binary_mask: BinaryMask) -> Iterator[Region]:
    """Yield the 8-connected components of `binary_mask`."""
    component_count, component_ids, statistics, _ = cv2.connectedComponentsWithStats(binary_mask)
    for component_id in range(1, component_count):
        x, y, width, height, pixel_count = statistics[component_id].tolist()
        yield Region(x, y, (component_ids[y : y + height, x : x + width] == component_id).view("uint8"), pixel_count)
