"""The conversion of a predicted mask to a Labelme annotation, for manual correction."""

import base64
import io
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import cv2
import msgspec
from PIL import Image

from edgeseg.core.model_spec import Classes
from edgeseg.core.types import ClassMask
from edgeseg.data.formats.labelme import LabelmeDocument
from edgeseg.data.formats.model_labels import MODEL_LABELED_FLAG, PRELABEL_CHECKSUM_KEY
from edgeseg.prelabels.regions import MIN_REGION_PIXEL_COUNT, generate_class_masks, generate_regions
from edgeseg.severity.contours import BinaryMask


def _encode_png_base64(binary_mask: BinaryMask) -> str:
    buffer = io.BytesIO()
    Image.fromarray(binary_mask).save(buffer, "PNG")
    return base64.b64encode(buffer.getvalue()).decode()


def _generate_shapes(binary_mask: BinaryMask) -> Iterator[dict[str, Any]]:
    """Yield a polygon for each connected component, or a bitmap if it has a hole, which a polygon cannot represent."""
    for region in generate_regions(binary_mask):
        x, y, (height, width) = region.x, region.y, region.mask.shape
        contours, _ = cv2.findContours(region.mask, cv2.RETR_CCOMP, cv2.CHAIN_APPROX_SIMPLE, offset=(x, y))
        outer_contour, *hole_contours = contours
        points = cv2.approxPolyDP(outer_contour, region.tolerance, True).reshape(-1, 2).tolist()
        if not hole_contours and len(points) > 2:
            yield {"shape_type": "polygon", "points": points}
        elif region.pixel_count >= MIN_REGION_PIXEL_COUNT:
            corners = [[x, y], [x + width - 1, y + height - 1]]
            yield {"shape_type": "mask", "points": corners, "mask": _encode_png_base64(region.mask)}


def write_labelme_file(path: Path, image_filename: str, mask: ClassMask, classes: Classes) -> None:
    """Write `mask` as the Labelme annotation of `image_filename`, which must be in the same directory as `path`."""
    shapes: list[dict[str, Any]] = [
        {"label": class_name, "group_id": None, "description": MODEL_LABELED_FLAG, "flags": {}} | shape
        for class_name, binary_mask in generate_class_masks(mask, classes)
        for shape in _generate_shapes(binary_mask)
    ]
    annotation = {
        "version": "5.4.0",
        "flags": {MODEL_LABELED_FLAG: True},
        "shapes": shapes,
        "imagePath": image_filename.encode(errors="replace").decode(),
        "imageData": None,
        "imageHeight": mask.shape[0],
        "imageWidth": mask.shape[1],
    }
    checksum = msgspec.convert(annotation, LabelmeDocument).compute_checksum()
    path.write_bytes(msgspec.json.encode(annotation | {PRELABEL_CHECKSUM_KEY: checksum}))
