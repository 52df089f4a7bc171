"""Distinguishes uncorrected pre-labels from corrected ones in the formats that lose every marker in a labeling tool.

CVAT drops unknown fields, and replaces the `source` of each imported shape. It does export an image file unchanged,
so the checksum of the predicted shapes is stored in the JPEG comment of the image.
"""

import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from edgeseg.core.errors import ImageReadError
from edgeseg.core.hashing import compute_sha256
from edgeseg.core.types import Size
from edgeseg.data.formats.model_labels import MODEL_LABELED_FLAG
from edgeseg.data.formats.rasterization import rasterize_layer
from edgeseg.data.formats.shapes import AnnotationShape, ImageAnnotation
from edgeseg.imaging.io import open_image

ACCEPTED_LABEL = "prelabel-accepted"
"""The label of a shape or a CVAT tag with which a person accepts an image's labels. It is not a class."""
_COMMENT_PATTERN = re.compile(rf"{MODEL_LABELED_FLAG} (\d{{1,6}})x(\d{{1,6}}) ([0-9a-f]{{16}})".encode())


class _ImageMarker(NamedTuple):
    checksum: str
    image_shape: Size
    is_resized: bool
    """Whether the image has another size than its pre-labels had. Some tools keep the comment when they resize."""


def _compute_shapes_checksum(shapes: Sequence[AnnotationShape], canvas_size: Size) -> str:
    """Hash the pixels of each class, which do not depend on ids, on order, or on how the shapes are encoded."""
    digests = []
    for class_name in sorted({shape.class_name for shape in shapes}):
        canvas = np.zeros(canvas_size, np.bool_)
        for layer in (rasterize_layer(shape, 0, canvas_size) for shape in shapes if shape.class_name == class_name):
            canvas[layer.canvas_slices] |= layer.mask
        digests.append((class_name, compute_sha256(np.packbits(canvas).tobytes())))
    return compute_sha256(ascii(digests).encode())[:16]


def create_prelabel_comment(shapes: Sequence[AnnotationShape], image_shape: Size) -> bytes:
    """Return the JPEG comment that marks `shapes` as the model's prediction for an image."""
    height, width = image_shape
    return f"{MODEL_LABELED_FLAG} {width}x{height} {_compute_shapes_checksum(shapes, image_shape)}".encode()


def _read_image_marker(image_path: Path) -> _ImageMarker | None:
    with suppress(ImageReadError), open_image(image_path) as image:
        comment = image.info.get("comment")
        if isinstance(comment, bytes) and (match := _COMMENT_PATTERN.fullmatch(comment)):
            is_resized = image.size != (int(match[1]), int(match[2]))
            return _ImageMarker(match[3].decode(), (image.height, image.width), is_resized)
    return None


def apply_prelabel_markers(annotation: ImageAnnotation) -> None:
    """Remove the shapes with `ACCEPTED_LABEL`, and determine whether a pre-label is accepted, corrected or neither.

    An entry without shapes is not a correction, because a tool also exports one if the pre-labels were not imported.
    """
    shapes = [shape for shape in annotation.shapes if shape.class_name != ACCEPTED_LABEL]
    if len(shapes) < len(annotation.shapes):
        annotation.shapes, annotation.is_accepted = shapes, True
    if annotation.is_accepted:
        annotation.is_model_labeled = False
    elif marker := _read_image_marker(annotation.image_path):
        with suppress(ValueError, OSError):  # A corrupt shape is reported when the mask is loaded.
            if marker.is_resized or _compute_shapes_checksum(shapes, marker.image_shape) == marker.checksum:
                annotation.is_model_labeled = True
