"""The conversion of a mask to polygons with integer coordinates at pixel corners, as COCO and CVAT place them.

Bitmaps are avoided, because CVAT offers to convert them to polygons on import, which would look like a correction.
Integer coordinates are unaffected by a tool's rounding.
"""

from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from edgeseg.core.model_spec import Classes
from edgeseg.core.types import ClassMask, Size
from edgeseg.prelabels.regions import MIN_REGION_PIXEL_COUNT, Region, generate_class_masks, generate_regions

Vertices = NDArray[np.int32]
"""An array of shape (vertex count, 2) that holds the x and y of each vertex."""


class Polygon(NamedTuple):
    """One shape of a pre-label."""

    class_name: str
    vertices: Vertices


class PolygonImage(NamedTuple):
    """The pre-labels of one image file."""

    filename: str
    shape: Size
    polygons: list[Polygon]


def _join_hole(outline: Vertices, hole: Vertices) -> Vertices:
    """Return one polygon that excludes `hole`, which is connected to `outline` by an edge that is traversed twice."""
    hole = np.roll(hole, -hole[:, 1].argmin(), axis=0)
    index = np.hypot(*(outline - hole[0]).T).argmin()
    return np.concatenate([outline[: index + 1], hole, hole[:1], outline[index:]])


def _trace_region(region: Region) -> Vertices:
    # Element (y, x) of `corners` is 1 if one of the four pixels around the point (x, y) is in the region.
    corners = cv2.dilate(np.pad(region.mask, ((0, 1), (0, 1))), np.ones((2, 2), np.uint8))
    contours, _ = cv2.findContours(corners, cv2.RETR_CCOMP, cv2.CHAIN_APPROX_SIMPLE, offset=(region.x, region.y))
    outline, *holes = (
        np.asarray(cv2.approxPolyDP(contour, region.tolerance, True), np.int32).reshape(-1, 2) for contour in contours
    )
    for hole in holes:
        if cv2.contourArea(hole) >= MIN_REGION_PIXEL_COUNT:
            outline = _join_hole(outline, hole)
    return outline


def convert_mask_to_polygons(mask: ClassMask, classes: Classes) -> list[Polygon]:
    """Return a polygon for each connected component of each foreground class, in drawing order."""
    polygons = (
        Polygon(class_name, _trace_region(region))
        for class_name, binary_mask in generate_class_masks(mask, classes)
        for region in generate_regions(binary_mask)
        if region.pixel_count >= MIN_REGION_PIXEL_COUNT
    )
    return [polygon for polygon in polygons if cv2.contourArea(polygon.vertices) > 0]
