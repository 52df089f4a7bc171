"""Writes images with their pre-labels and a data.yaml, as a dataset that `train` reads."""

import io
import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from itertools import count
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image
from ruamel.yaml import YAML

from edgeseg.core.errors import add_path_to_write_errors
from edgeseg.core.model_spec import Classes
from edgeseg.core.types import ClassMask, RgbImage
from edgeseg.data.formats.prelabel_markers import ACCEPTED_LABEL, create_prelabel_comment
from edgeseg.data.formats.shape_annotations import normalize_class_name
from edgeseg.data.formats.shapes import AnnotationShape, create_polygon_rasterizer
from edgeseg.prelabels.coco import encode_coco_document
from edgeseg.prelabels.cvat import encode_cvat_document
from edgeseg.prelabels.labelme import write_labelme_file
from edgeseg.prelabels.polygons import PolygonImage, convert_mask_to_polygons

CONFIG_FILENAME = "data.yaml"
JPEG_QUALITY = 95
MAX_STEM_BYTES = 200
_UNPORTABLE_CHARACTER_PATTERN = re.compile(r'^\.|[\x00-\x1f\ud800-\udfff\ufffe\uffff<>:"/\\|?*%]')


class PrelabelFormat(NamedTuple):
    """The layout of a format. It equals that of CVAT's export, which therefore replaces the files when extracted."""

    image_directory: str
    document_path: str = ""
    encode_document: Callable[[Sequence[PolygonImage], Sequence[str]], bytes] | None = None
    """Encodes the one label file of all images. None for Labelme, which has a file for each image."""


PRELABEL_FORMATS = {
    "labelme": PrelabelFormat("images"),
    "coco": PrelabelFormat("images/default", "annotations/instances_default.json", encode_coco_document),
    "cvat": PrelabelFormat("images", "annotations.xml", encode_cvat_document),
}
DATASET_ENTRY_NAMES = (CONFIG_FILENAME, "images", "annotations", "annotations.xml")
"""The top-level entries of all formats."""


def create_image_filenames(stems: Iterable[str]) -> list[str]:
    """Return a unique, portable JPEG filename for each relative path without suffix. Uploads to CVAT are flat."""
    filenames: dict[str, str] = {}
    for stem in stems:
        stem = _UNPORTABLE_CHARACTER_PATTERN.sub("_", unicodedata.normalize("NFC", stem))
        stem = stem.encode()[-MAX_STEM_BYTES:].decode(errors="ignore").lstrip(".")
        candidates = (f"{stem}~{number}.jpg" if number > 1 else f"{stem}.jpg" for number in count(1))
        filename = next(name for name in candidates if name.casefold() not in filenames)
        filenames[filename.casefold()] = filename
    return list(filenames.values())


def _write_file(path: Path, content: bytes) -> None:
    with add_path_to_write_errors(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)


def _write_jpeg(path: Path, image: RgbImage, comment: bytes = b"") -> None:
    buffer = io.BytesIO()
    Image.fromarray(image).save(buffer, "JPEG", quality=JPEG_QUALITY, comment=comment)
    _write_file(path, buffer.getvalue())


class PrelabelWriter:
    """Writes a dataset of pre-labels. `write_image` is thread-safe.

    Args:
        directory: The root of the dataset.
        format_name: A key of `PRELABEL_FORMATS`.
        classes: The classes of the masks.
    """

    def __init__(self, directory: Path, format_name: str, classes: Classes) -> None:
        self._directory = directory
        self._format = PRELABEL_FORMATS[format_name]
        # The readers of shapes recognize the background only by this name. `train` matches it to any other by index.
        names = ("background", *map(normalize_class_name, classes.names[1:]))
        roles = {normalize_class_name(name): role for name, role in classes.roles.items() if name in classes.names[1:]}
        self._classes = Classes(names, roles)
        self._images: list[PolygonImage] = []

    def write_image(self, filename: str, image: RgbImage, mask: ClassMask) -> None:
        """Write an upright copy of `image` without its metadata, and add `mask` as its pre-labels."""
        path = self._directory / self._format.image_directory / filename
        if not self._format.encode_document:
            _write_jpeg(path, image)
            with add_path_to_write_errors(path.with_suffix(".json")):
                write_labelme_file(path.with_suffix(".json"), filename, mask, self._classes)
            return
        image_shape = mask.shape[0], mask.shape[1]
        polygons = convert_mask_to_polygons(mask, self._classes)
        shapes = [
            AnnotationShape(class_name, create_polygon_rasterizer(vertices.astype(np.float64)))
            for class_name, vertices in polygons
        ]
        _write_jpeg(path, image, create_prelabel_comment(shapes, image_shape))
        self._images.append(PolygonImage(filename, image_shape, polygons))

    def write_documents(self, is_training_only: bool) -> None:
        """Write the label file of all images, and data.yaml, which assigns them to `train` if `is_training_only`."""
        if self._format.encode_document:
            images = sorted(self._images, key=lambda image: image.filename)
            document = self._format.encode_document(images, [*self._classes.names[1:], ACCEPTED_LABEL])
            _write_file(self._directory / self._format.document_path, document)
        config: dict[str, object] = {"names": list(self._classes.names), "roles": self._classes.roles}
        if is_training_only:
            config["train"] = "."
        buffer = io.BytesIO()
        YAML(typ="safe", pure=True).dump(config, buffer)
        _write_file(self._directory / CONFIG_FILENAME, buffer.getvalue())
