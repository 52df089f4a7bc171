"""The images that scenes are composed from: PlantDoc with its model-labelled main leaves, and `coffee`."""

import csv
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from edgeseg.core.concurrency import map_in_threads
from edgeseg.core.types import ClassMask, RgbImage
from edgeseg.imaging.io import read_image

STORED_SIDE = 352
"""Each image is resized to the area of a square with this side."""
MIN_CROPPED_LEAF_FEATURES = {"area": 0.04, "predicted_iou": 0.85, "stability": 0.92, "solidity": 0.8}
UNGRADED_LEAF, HEALTHY_LEAF, LESION = 1, 2, 3
"""The label values. It is unknown which pixels of an `UNGRADED_LEAF` are lesions."""


class Source(NamedTuple):
    """An image file. With `is_cropped`, it is cropped around its labeled leaf, which then becomes the main leaf."""

    image_path: Path
    load_labels: Callable[[], ClassMask] | None = None
    is_cropped: bool = False


@dataclass
class LibraryImage:
    """A landscape or square image.

    Attributes:
        pixels: The image.
        labels: The label value of each pixel of the main leaf, and 0 elsewhere.
        leaf_box: The (center x, center y, length, width, angle in radians) of the main leaf, if there is one.
        features: The values that the network learns to predict, with shape (rows, columns, channels).
    """

    pixels: RgbImage
    labels: ClassMask
    leaf_box: tuple[float, ...] | None
    features: NDArray[np.float32] | None = None


def _load_main_leaf(instance_path: Path) -> ClassMask:
    return (np.asarray(Image.open(instance_path)) == 1).astype(np.uint8) * UNGRADED_LEAF


def _load_coffee_labels(mask_path: Path) -> ClassMask:
    red, green, _ = np.asarray(Image.open(mask_path).convert("RGB")).transpose(2, 0, 1)
    return np.select([red > 127, green > 88], [LESION, HEALTHY_LEAF]).astype(np.uint8)


def list_coffee_sources(coffee_directory: Path, split: str) -> list[Source]:
    """Return the images of a split of lara2018's `segmentation/dataset`, each with a function that loads its labels."""
    return [
        Source(path, partial(_load_coffee_labels, coffee_directory / "annotations" / split / f"{path.stem}_mask.png"))
        for path in sorted((coffee_directory / "images" / split).glob("*.jpg"))
    ]


def list_sources(plantdoc_directory: Path, leaves_directory: Path, coffee_directory: Path) -> Iterator[Source]:
    """Yield the PlantDoc images that `label_leaves.py` lists, and training images of `coffee`."""
    with (leaves_directory / "leaves.csv").open(encoding="utf-8", errors="surrogateescape", newline="") as file:
        for row in csv.DictReader(file):
            load_labels = partial(_load_main_leaf, leaves_directory / "instances" / f"{row['stem']}.png")
            image_path = plantdoc_directory / row["image"]
            if int(row["is_main"]):
                yield Source(image_path, load_labels)
                continue
            yield Source(image_path)
            if all(float(row[name] or 0) >= minimum for name, minimum in MIN_CROPPED_LEAF_FEATURES.items()):
                yield Source(image_path, load_labels, is_cropped=True)
    # All of coffee's leaves would outnumber those of the other species.
    yield from list_coffee_sources(coffee_directory, "train")[::2]


def _measure_leaf_box(labels: ClassMask) -> tuple[float, ...] | None:
    if not labels.any():
        return None
    center, (length, width), degrees = cv2.minAreaRect(cv2.findNonZero(labels))
    return *center, max(length, width), min(length, width), np.radians(degrees + (90 if width > length else 0))


def read_source(source: Source) -> LibraryImage:
    """Read an image and its labels, and resize them to `STORED_SIDE`."""
    pixels = read_image(source.image_path, (2 * STORED_SIDE,) * 2)[0]
    labels = np.zeros(pixels.shape[:2], np.uint8)
    if source.load_labels:
        labels = cv2.resize(source.load_labels(), pixels.shape[1::-1], interpolation=cv2.INTER_NEAREST_EXACT)
    if source.is_cropped:
        left, top, width, height = cv2.boundingRect(labels)
        margin = max(width, height) // 4
        window = np.s_[max(0, top - margin) : top + height + margin, max(0, left - margin) : left + width + margin]
        pixels, labels = pixels[window], labels[window]
    height, width = labels.shape
    scale = STORED_SIDE / (height * width) ** 0.5
    size = round(width * scale), round(height * scale)
    pixels = cv2.resize(pixels, size, interpolation=cv2.INTER_AREA if scale < 1 else cv2.INTER_CUBIC)
    labels = cv2.resize(labels, size, interpolation=cv2.INTER_NEAREST_EXACT)
    if height > width:
        pixels, labels = (cv2.rotate(array, cv2.ROTATE_90_CLOCKWISE) for array in (pixels, labels))
    return LibraryImage(pixels, labels, _measure_leaf_box(labels))


def load_image_library(plantdoc_directory: Path, leaves_directory: Path, coffee_directory: Path) -> list[LibraryImage]:
    """Read the images of `list_sources`."""
    return list(map_in_threads(read_source, list_sources(plantdoc_directory, leaves_directory, coffee_directory)))
