"""Overlays, which show a mask in class colors on top of its image, and thumbnails."""

from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray

from edgeseg.core.errors import EdgesegError, ImageReadError, add_path_to_write_errors
from edgeseg.core.model_spec import IGNORE_INDEX
from edgeseg.core.types import ClassMask, RgbImage, Size
from edgeseg.imaging.io import CLASS_PALETTE, ImageFile, encode_jpeg, read_image
from edgeseg.imaging.pixels import generate_row_bands


def draw_overlay(image: RgbImage, mask: ClassMask, in_place: bool = False) -> RgbImage:
    """Return `image`, or a copy of it unless `in_place` is set, with each foreground class tinted in its color.

    Class boundaries are lightened, because a green tint on a leaf is hard to see.
    """
    overlay = image if in_place else image.copy()
    neighborhood = cv2.getStructuringElement(cv2.MORPH_CROSS, (3, 3))
    for rows in generate_row_bands(*mask.shape):
        band_mask = mask[rows]
        class_colors = cv2.applyColorMap(band_mask, CLASS_PALETTE[:, None])
        tinted_band = cv2.addWeighted(overlay[rows], 0.55, class_colors, 0.45, 0)
        context_top = max(rows.start - 1, 0)  # A boundary depends on the adjacent rows of the neighboring bands.
        eroded_mask = cv2.erode(mask[context_top : rows.stop + 1], neighborhood)
        is_boundary = band_mask != eroded_mask[rows.start - context_top : rows.stop - context_top]
        tinted_band[is_boundary] = tinted_band[is_boundary] // 2 + 128
        foreground_region = ((band_mask != 0) & (band_mask != IGNORE_INDEX)).view(np.uint8)
        cv2.copyTo(tinted_band, foreground_region, overlay[rows])
    return overlay


def write_overlay(path: Path, image: RgbImage, mask: ClassMask) -> None:
    """Write the full-size overlay as a JPEG. `image` is overwritten, so that no second copy of it is allocated."""
    overlay = draw_overlay(image, mask, in_place=True)
    for rows in generate_row_bands(*mask.shape):
        overlay[rows] = cv2.cvtColor(overlay[rows], cv2.COLOR_RGB2BGR)
    is_encoded, content = cv2.imencode(".jpg", overlay, (cv2.IMWRITE_JPEG_QUALITY, 90))
    if not is_encoded:
        raise EdgesegError(f"Cannot write {path}: a side of a JPEG is limited to 65,500 pixels, got {mask.shape}.")
    with add_path_to_write_errors(path):
        path.write_bytes(content.data)


def _compute_thumbnail_shape(image_shape: tuple[int, ...], max_side: int) -> Size:
    scale = min(1, max_side / max(image_shape))
    height, width = (max(1, round(side_length * scale)) for side_length in image_shape)
    return height, width


def _resize_array(array: NDArray[np.uint8], shape: tuple[int, ...], interpolation: int) -> NDArray[np.uint8]:
    return np.asarray(cv2.resize(array, (shape[1], shape[0]), interpolation=interpolation), np.uint8)


def read_thumbnail(image_path: ImageFile, expected_shape: tuple[int, ...], max_side: int) -> RgbImage:
    """Decode an image file, and downscale it so that neither side exceeds `max_side` pixels.

    Raises:
        ImageReadError: The file cannot be decoded, or its (height, width) is not `expected_shape`.
    """
    thumbnail_shape = _compute_thumbnail_shape(expected_shape, max_side)
    image, image_shape = read_image(image_path, thumbnail_shape)
    if image_shape != expected_shape:
        raise ImageReadError(image_path, "it has another size than its mask")
    return _resize_array(image, thumbnail_shape, cv2.INTER_AREA)


def draw_overlay_thumbnail(image_path: ImageFile, mask: ClassMask, max_side: int) -> RgbImage:
    """Return the overlay of `mask` on an image file, with neither side above `max_side` pixels."""
    thumbnail = read_thumbnail(image_path, mask.shape, max_side)
    return draw_overlay(thumbnail, _resize_array(mask, thumbnail.shape, cv2.INTER_NEAREST_EXACT))


def encode_overlay_jpeg(image: RgbImage, mask: ClassMask, max_side: int) -> bytes:
    """Return the overlay of `mask` on `image` as a JPEG, with neither side above `max_side` pixels."""
    thumbnail_shape = _compute_thumbnail_shape(mask.shape, max_side)
    thumbnail = _resize_array(image, thumbnail_shape, cv2.INTER_AREA)
    return encode_jpeg(draw_overlay(thumbnail, _resize_array(mask, thumbnail_shape, cv2.INTER_NEAREST_EXACT)))


def encode_thumbnail_jpeg(image: RgbImage, max_side: int) -> bytes:
    """Return `image` as a JPEG, with neither side above `max_side` pixels."""
    return encode_jpeg(_resize_array(image, _compute_thumbnail_shape(image.shape[:2], max_side), cv2.INTER_AREA))
