"""Rasterizes the shapes on one image into a class mask."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from edgeseg.core.errors import EdgesegError
from edgeseg.core.model_spec import IGNORE_INDEX
from edgeseg.core.types import ClassMask, Size
from edgeseg.data.config import is_background
from edgeseg.data.formats.alignment import align_mask_to_image, read_image_geometry
from edgeseg.data.formats.shapes import AnnotationShape, ImageAnnotation
from edgeseg.imaging.io import MAX_IMAGE_PIXELS

MAX_SHAPE_PIXELS = 2_000_000_000
"""The maximum total area of the bounding boxes of one image's shapes, which are in memory at the same time."""


@dataclass(frozen=True)
class RasterizationSettings:
    """The settings that all images of a dataset share."""

    class_id_by_name: dict[str, int]
    leaf_ids: Collection[int]
    lesion_ids: Collection[int]
    fill_boxes: bool
    """Whether a bounding box is filled with its class, and not with `IGNORE_INDEX`."""
    exif_ignored: bool
    """Whether the shapes were drawn on the images as stored, without their EXIF orientation."""

    def get_class_id(self, shape: AnnotationShape) -> int:
        """Return the value that the pixels of `shape` have in the mask."""
        if shape.is_bounding_box and not self.fill_boxes:
            return IGNORE_INDEX
        if is_background(shape.class_name):
            return 0
        return self.class_id_by_name.get(shape.class_name, IGNORE_INDEX)


class ShapeLayer(NamedTuple):
    """The pixels of one shape, and the part of the canvas that they cover."""

    z_order: int
    class_id: int
    canvas_slices: tuple[slice, ...]
    mask: NDArray[np.bool_]


def rasterize_layer(shape: AnnotationShape, class_id: int, canvas_size: Size) -> ShapeLayer:
    """Rasterize `shape`, and crop the result to the bounding box of its pixels within the canvas."""
    region = shape.rasterize(canvas_size)
    canvas_slices = []
    region_slices = []
    for axis, (offset, side_length) in enumerate(zip((region.top, region.left), canvas_size, strict=True)):
        positions = np.flatnonzero(region.mask.any(1 - axis)) + offset
        positions = positions[(positions >= 0) & (positions < side_length)]
        start, stop = (positions[0], positions[-1] + 1) if len(positions) else (0, 0)
        canvas_slices.append(slice(start, stop))
        region_slices.append(slice(start - offset, stop - offset))
    return ShapeLayer(shape.z_order, class_id, tuple(canvas_slices), region.mask[tuple(region_slices)].copy())


def rasterize_annotation(annotation: ImageAnnotation, settings: RasterizationSettings) -> ClassMask:
    """Return the class mask of `annotation`, at the size of its upright image.

    Within one z-order, small shapes cover large shapes, whatever their order in the label file.
    A leaf never covers a lesion.

    Raises:
        EdgesegError: The canvas size is invalid or does not match the image, or a shape's mask is corrupt.
    """
    label_path, image_path = annotation.label_path, annotation.image_path
    geometry = read_image_geometry(image_path)
    canvas_size = annotation.canvas_size or (geometry.stored_shape if settings.exif_ignored else geometry.upright_shape)
    height, width = canvas_size
    if min(canvas_size) < 1 or height * width > MAX_IMAGE_PIXELS:
        raise EdgesegError(
            f"{label_path} gives {image_path.name} a size of {width} by {height}, "
            f"but an image must have 1 to {MAX_IMAGE_PIXELS:,} pixels."
        )
    layers = []
    pixel_count = 0
    for shape in annotation.shapes:
        try:
            layers.append(rasterize_layer(shape, settings.get_class_id(shape), canvas_size))
        except (ValueError, OSError) as error:
            raise EdgesegError(f"{label_path} has a corrupt mask on {image_path.name}: {error}.") from error
        pixel_count += layers[-1].mask.size
        if pixel_count > MAX_SHAPE_PIXELS:
            raise EdgesegError(
                f"{label_path} has shapes on {image_path.name} that span over {MAX_SHAPE_PIXELS:,} pixels in total. "
                "Remove repeated shapes, or reduce the image."
            )
    layers.sort(key=lambda layer: (layer.z_order, -np.count_nonzero(layer.mask), layer.class_id))

    class_mask = np.zeros(canvas_size, np.uint8)
    for layer in layers:
        window = class_mask[layer.canvas_slices]
        is_filled = layer.mask
        if layer.class_id in settings.leaf_ids:
            is_filled = is_filled & ~np.isin(window, list(settings.lesion_ids))
        window[is_filled] = layer.class_id
    return align_mask_to_image(class_mask, image_path, label_path, settings.exif_ignored)
