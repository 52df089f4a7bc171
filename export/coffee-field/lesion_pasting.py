"""Synthetic lesion masks: the human-labeled lesions of lara2018, composited onto healthy field leaves."""

from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray

from edgeseg.imaging.io import read_image

SOURCE_SIZE = (256, 512)
"""The height and width at which a lara2018 leaf has about the length of a leaf in the teacher's input."""
PATCH_MARGIN = 6
MIN_LESION_PIXELS = 12


@dataclass(frozen=True)
class LesionPatch:
    """One lesion with a margin of `PATCH_MARGIN` pixels.

    Attributes:
        pixels: The red, green and blue values, and as a fourth channel the lesion mask, from 0 to 1.
        leaf_color: The median color of the healthy part of the source leaf.
    """

    pixels: NDArray[np.float32]
    leaf_color: NDArray[np.float64]


def compute_median_color(image: NDArray, mask: NDArray) -> NDArray[np.float64]:
    """Return the median of each channel of `image` where `mask` is nonzero, from every fourth row and column."""
    return np.median(image[::4, ::4][mask[::4, ::4] > 0], axis=0)


def read_lesion_patches(lara_directory: Path) -> list[LesionPatch]:
    """Return each connected lesion of the training split in `lara_directory`."""
    patches = []
    for image_path in sorted((lara_directory / "images/train").glob("*.jpg")):
        mask_path = lara_directory / f"annotations/train/{image_path.stem}_mask.png"
        image = cv2.resize(read_image(image_path, SOURCE_SIZE)[0], SOURCE_SIZE[::-1], interpolation=cv2.INTER_AREA)
        mask_colors = cv2.resize(read_image(mask_path)[0], SOURCE_SIZE[::-1], interpolation=cv2.INTER_AREA)
        leaf_color = compute_median_color(image, mask_colors[..., 1] > 128)
        image[mask_colors.max(2) < 64] = leaf_color  # The white background must not be pasted with a lesion.
        _, component_ids, statistics, _ = cv2.connectedComponentsWithStats(np.uint8(mask_colors[..., 0] > 128))
        for component_id, (x, y, width, height, area) in enumerate(statistics[1:], 1):
            if area >= MIN_LESION_PIXELS:
                rows = slice(max(y - PATCH_MARGIN, 0), y + height + PATCH_MARGIN)
                columns = slice(max(x - PATCH_MARGIN, 0), x + width + PATCH_MARGIN)
                pixels = np.dstack([image[rows, columns], component_ids[rows, columns] == component_id])
                patches.append(LesionPatch(pixels.astype(np.float32), leaf_color))
    return patches


def paste_lesions(
    image: NDArray[np.uint8], leaf_mask: NDArray[np.uint8], patches: list[LesionPatch], rng: np.random.Generator
) -> NDArray[np.float32]:
    """Composite random `patches` onto the leaf in `image`, in place, and return their mask."""
    lesion_mask = np.zeros(leaf_mask.shape, np.float32)
    leaf_color = compute_median_color(image, leaf_mask)
    for _ in range(rng.integers(4, 30)):
        patch = patches[rng.integers(len(patches))]
        scale_x, scale_y = np.exp(rng.uniform(-0.5, 0.5) + rng.uniform(-0.2, 0.2, 2))
        pixels = cv2.resize(np.rot90(patch.pixels, rng.integers(4)), None, fx=scale_x, fy=scale_y)
        pixels = pixels[: image.shape[0], : image.shape[1]]
        height, width = pixels.shape[:2]
        y, x = rng.integers(image.shape[0] - height + 1), rng.integers(image.shape[1] - width + 1)
        region = np.s_[y : y + height, x : x + width]

        # The lesion takes the exposure of the target leaf, and a random fraction of its difference in color.
        exposure = (leaf_color.sum() / patch.leaf_color.sum()) ** rng.uniform(0.3, 1)
        colors = exposure * pixels[..., :3] + rng.uniform(0, 0.8) * (leaf_color - exposure * patch.leaf_color)
        opacity = cv2.GaussianBlur(pixels[..., 3], (0, 0), rng.uniform(0.6, 1.8))
        opacity = (np.minimum(1.3 * opacity, 1) * rng.uniform(0.5, 1) * leaf_mask[region])[..., None]
        image[region] = np.clip(opacity * colors + (1 - opacity) * image[region], 0, 255)
        lesion_mask[region] = np.maximum(lesion_mask[region], pixels[..., 3] * leaf_mask[region])
    return lesion_mask
