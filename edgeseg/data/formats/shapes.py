"""Annotation shapes and their rasterizers.

Each shape is rasterized within its bounding box, so that an image can have thousands of shapes.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from PIL import Image, ImageDraw
from pycocotools import mask as coco_mask

from edgeseg.core.types import Size
from edgeseg.imaging.io import MAX_IMAGE_PIXELS

MAX_POINTS = 200_000
MAX_COORDINATE = 100_000
MAX_PERIMETER = 5_000_000
"""The memory and the time that a polygon needs are proportional to its perimeter in pixels."""
Points = NDArray[np.float64]
"""An array of shape (point count, 2) that holds the x and y of each point."""
PillowShapeType = Literal["polygon", "rectangle", "ellipse"]
RLE_SIZE_MISMATCH = "its run lengths do not match its size"


class EmptyShapeError(ValueError):
    """A shape has no area, and is skipped. The message continues a sentence whose subject is the shape."""


class RasterRegion(NamedTuple):
    """A shape's pixels, and the position of their top left corner on the canvas."""

    top: int
    left: int
    mask: NDArray[np.bool_]


Rasterizer = Callable[[Size], RasterRegion]
"""A picklable function that rasterizes one shape for a canvas of the given size."""


@dataclass(frozen=True)
class AnnotationShape:
    """One labeled shape on an image."""

    class_name: str
    rasterize: Rasterizer
    is_bounding_box: bool = False
    """Whether the shape only locates the object, and does not outline it."""
    is_rectangle: bool = False
    z_order: int = 0
    attributes: tuple[str, ...] = ()
    """The shape's text attributes, and the names of its true flags."""
    is_predicted: bool = False
    """Whether the label file marks the shape as a model's output that no person has changed."""


@dataclass
class ImageAnnotation:
    """The shapes on one image."""

    label_path: Path
    """The file that contains the shapes."""
    image_path: Path
    canvas_size: Size | None = None
    """The size at which the shapes were drawn, if the label file records it."""
    split: str | None = None
    shapes: list[AnnotationShape] = field(default_factory=list)
    is_reviewed: bool = False
    """Whether the label file records that a person completed the image. If so, no shapes means all background."""
    has_skipped_shapes: bool = False
    """Whether the image has shapes without an area, which show that it is not all background."""
    is_model_labeled: bool = False
    """Whether the label file marks the whole image as a model's unreviewed predictions."""
    is_accepted: bool = False
    """Whether a person has explicitly accepted the labels, which overrides every mark of a prediction."""


def parse_points(coordinates: ArrayLike, min_point_count: int) -> Points:
    """Convert flat or paired x and y coordinates to points.

    Raises:
        EmptyShapeError: There are fewer than `min_point_count` points.
        ValueError: The coordinates are malformed, or exceed `MAX_POINTS` or `MAX_COORDINATE`.
    """
    points = np.asarray(coordinates, np.float64)
    if points.size % 2 or (points.size and points.ndim > 1 and points.shape[-1] != 2):
        raise ValueError("its points are not pairs of x and y")
    points = points.reshape(-1, 2)
    if len(points) > MAX_POINTS:
        raise ValueError(f"it has over {MAX_POINTS:,} points")
    if not (np.abs(points) <= MAX_COORDINATE).all():
        raise ValueError(f"it has a coordinate that is not between -{MAX_COORDINATE:,} and {MAX_COORDINATE:,}")
    if len(points) < min_point_count:
        raise EmptyShapeError(f"has only {len(points)} of the {min_point_count} points that it needs to have an area")
    return points


def is_rectangle(points: Points) -> bool:
    """Return whether `points` are the corners of an axis-aligned rectangle."""
    return all(len(np.unique(axis.round(3))) == 2 for axis in points.T) and len(np.unique(points, axis=0)) == 4


def get_box_corners(left: float, top: float, right: float, bottom: float) -> Points:
    """Return the four corners of a box, clockwise from the top left."""
    return parse_points([left, top, right, top, right, bottom, left, bottom], 4)


def get_ellipse_points(center: ArrayLike, radii: ArrayLike) -> Points:
    """Return a polygon that approximates an axis-aligned ellipse. `center` and `radii` are (x, y) pairs."""
    angles = np.linspace(0, 2 * np.pi, 360, endpoint=False)
    return parse_points(np.column_stack([np.cos(angles), np.sin(angles)]) * np.asarray(radii) + np.asarray(center), 3)


def rotate_points(points: Points, degrees: float, center: ArrayLike | None = None) -> Points:
    """Rotate `points` clockwise about `center`, which defaults to the center of their bounding box."""
    if not np.isfinite(degrees):
        raise ValueError(f"its rotation is {degrees}")
    pivot = (points.min(0) + points.max(0)) / 2 if center is None else np.asarray(center)
    angle = np.radians(degrees)
    rotation_matrix = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
    return parse_points((points - pivot) @ rotation_matrix + pivot, 3)


def _validate_perimeter(points: Points) -> None:
    if np.hypot(*(points - np.roll(points, 1, 0)).T).sum() > MAX_PERIMETER:
        raise ValueError(f"a polygon's perimeter is over {MAX_PERIMETER:,} pixels")


def _compute_bounding_box(points: Points, canvas_size: Size) -> tuple[NDArray[np.intp], int, int]:
    """Return the (x, y) origin, the width and the height of the part of the canvas that contains `points`."""
    origin = np.clip(np.floor(points.min(0)).astype(np.intp) - 1, 0, np.array(canvas_size[::-1]) - 1)
    width, height = np.maximum(np.minimum(np.ceil(points.max(0)) + 2, canvas_size[::-1]) - origin, 1)
    return origin, int(width), int(height)


def _rasterize_with_pillow(shape_type: PillowShapeType, points: Points, canvas_size: Size) -> RasterRegion:
    _validate_perimeter(points)
    origin, width, height = _compute_bounding_box(points, canvas_size)
    image = Image.new("L", (width, height))
    draw_shape = getattr(ImageDraw.Draw(image), shape_type)
    draw_shape((points - origin).ravel().tolist(), fill=1, outline=1)
    return RasterRegion(origin[1], origin[0], np.asarray(image) > 0)


def create_pillow_rasterizer(shape_type: PillowShapeType, points: Points) -> Rasterizer:
    """Create a rasterizer that includes the pixels of the shape's outline, as Labelme does.

    `points` are the vertices of a polygon, or two opposite corners of a rectangle or of an ellipse's bounding box.
    """
    return partial(_rasterize_with_pillow, shape_type, points if shape_type == "polygon" else np.sort(points, 0))


def _rasterize_polygons(polygons: Sequence[Points], normalized: bool, canvas_size: Size) -> RasterRegion:
    if normalized:
        polygons = [polygon * canvas_size[::-1] for polygon in polygons]
    for polygon in polygons:
        _validate_perimeter(polygon)
    origin, width, height = _compute_bounding_box(np.concatenate(polygons), canvas_size)
    coordinate_lists = [(polygon - origin).ravel().tolist() for polygon in polygons]
    rle = coco_mask.merge(coco_mask.frPyObjects(coordinate_lists, height, width))
    return RasterRegion(origin[1], origin[0], coco_mask.decode(rle) > 0)


def create_polygon_rasterizer(*polygons: Points, normalized: bool = False) -> Rasterizer:
    """Create a rasterizer for the pixels whose centers are in any of `polygons`, as COCO and CVAT draw them.

    If `normalized` is true, the coordinates are fractions of the canvas size.
    """
    return partial(_rasterize_polygons, polygons, normalized)


def validate_mask_shape(height: int, width: int) -> None:
    """Raise `ValueError` unless a shape's bitmap has 1 to `MAX_IMAGE_PIXELS` pixels."""
    if min(height, width) < 1 or height * width > MAX_IMAGE_PIXELS:
        raise ValueError(f"its mask is {width} by {height}, but must have 1 to {MAX_IMAGE_PIXELS:,} pixels")


def _rasterize_rle(
    counts: str | Sequence[int], mask_shape: Size, origin: tuple[int, int], row_major: bool, canvas_size: Size
) -> RasterRegion:
    height, width = mask_shape[::-1] if row_major else mask_shape
    rle: Any = {"counts": counts, "size": [height, width]}
    if not isinstance(counts, str):
        rle = coco_mask.frPyObjects(rle, height, width)
    mask = coco_mask.decode(rle) > 0
    if np.count_nonzero(mask) != coco_mask.area(rle):
        raise ValueError(RLE_SIZE_MISMATCH)
    return RasterRegion(*origin, mask.T if row_major else mask)


def create_rle_rasterizer(
    counts: str | Sequence[int], mask_shape: Size, origin: tuple[int, int] = (0, 0), row_major: bool = False
) -> Rasterizer:
    """Create a rasterizer for a run-length encoded mask.

    Args:
        counts: The run lengths, starting with a run of background, or COCO's compressed string form of them.
        mask_shape: The height and width of the encoded mask.
        origin: The top and left of the mask on the canvas.
        row_major: Whether the runs follow rows, as in CVAT, and not columns, as in COCO.

    Raises:
        ValueError: `mask_shape` is out of range, or `counts` does not match it.
    """
    validate_mask_shape(*mask_shape)
    parse_points(origin, 1)
    if not isinstance(counts, str) and (sum(counts) != mask_shape[0] * mask_shape[1] or min(counts) < 0):
        raise ValueError(RLE_SIZE_MISMATCH)
    return partial(_rasterize_rle, counts, mask_shape, origin, row_major)
