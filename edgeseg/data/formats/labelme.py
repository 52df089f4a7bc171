"""Reads the format of Labelme and X-AnyLabeling: one JSON file per image, which can also embed the image."""

import base64
import io
import os
import re
from collections import defaultdict
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import cv2
import msgspec
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from edgeseg.core.errors import EdgesegError, ImageReadError, add_path_to_write_errors
from edgeseg.core.hashing import compute_sha256
from edgeseg.core.progress import track_progress
from edgeseg.core.temp_files import get_process_temp_directory
from edgeseg.core.types import Size
from edgeseg.data.formats.directory import DatasetDirectory
from edgeseg.data.formats.image_index import normalize_filename
from edgeseg.data.formats.json_files import find_json_files, read_label_json
from edgeseg.data.formats.mask_pairing import IMAGE_DIRECTORY_NAMES
from edgeseg.data.formats.model_labels import MODEL_LABELED_FLAG, PRELABEL_CHECKSUM_KEY
from edgeseg.data.formats.shape_annotations import build_dataset_annotations, normalize_class_name, report_shape_errors
from edgeseg.data.formats.shape_attributes import parse_attributes
from edgeseg.data.formats.shapes import (
    AnnotationShape,
    EmptyShapeError,
    ImageAnnotation,
    Rasterizer,
    RasterRegion,
    create_pillow_rasterizer,
    parse_points,
    validate_mask_shape,
)
from edgeseg.data.samples import DatasetAnnotations
from edgeseg.imaging.io import IMAGE_SUFFIXES, read_image


def _decode_bitmap(png_bytes: bytes) -> NDArray[np.bool_]:
    try:
        with Image.open(io.BytesIO(png_bytes), formats=["PNG"]) as image:
            validate_mask_shape(image.height, image.width)
            return np.asarray(image.convert("L")) > 0
    except (Image.DecompressionBombError, SyntaxError) as error:
        raise ValueError(f"its bitmap cannot be decoded ({error})") from error


class _LabelmeShape(msgspec.Struct):
    label: str | int
    points: list[Any] = []
    shape_type: str | None = None
    mask: str | None = None
    description: Any = None
    flags: dict[str, Any] | None = None
    # Only X-AnyLabeling writes the remaining fields.
    attributes: dict[str, Any] | None = None
    difficult: Any = None
    score: Any = None

    def encode_geometry(self) -> bytes:
        """Return the label and the geometry, in a form that is the same after Labelme has saved the shape."""
        bitmap_hash = self.mask and compute_sha256(_decode_bitmap(base64.b64decode(self.mask)).tobytes())
        points = np.asarray(self.points, np.float64).round() + 0.0  # The addition converts -0.0 to 0.0.
        return msgspec.json.encode([self.label, self.shape_type or "polygon", points.tolist(), bitmap_hash])


class LabelmeDocument(msgspec.Struct, rename="camel"):
    """The content of a Labelme file."""

    shapes: list[_LabelmeShape]
    image_path: str | None = None
    image_data: str | None = None
    image_height: int | None = None
    image_width: int | None = None
    flags: dict[str, Any] | None = None
    checked: Any = None
    """X-AnyLabeling's review status: true, false or "failed"."""
    prelabel_checksum: Any = msgspec.field(name=PRELABEL_CHECKSUM_KEY, default=None)

    def compute_checksum(self) -> str | None:
        """Return the checksum of the shapes in any order, or None if one is damaged."""
        try:
            return compute_sha256(b"".join(sorted(shape.encode_geometry() for shape in self.shapes)))[:16]
        except (ValueError, TypeError, OverflowError, OSError):
            return None

    def get_canvas_size(self) -> Size | None:
        """Return the image's size, for which X-AnyLabeling writes -1 if it is unknown."""
        height, width = self.image_height or 0, self.image_width or 0
        return (height, width) if min(height, width) > 0 else None

    def is_model_labeled(self) -> bool:
        """Return the flag of `predict` or, if a tool removed it, whether a shape has the description of `predict`."""
        if self.is_reviewed():
            return False
        if self.flags and MODEL_LABELED_FLAG in self.flags:
            return bool(self.flags[MODEL_LABELED_FLAG])
        return any(shape.description == MODEL_LABELED_FLAG for shape in self.shapes)

    def is_reviewed(self) -> bool:
        """Return whether a person has checked the image, cleared the flag of a pre-label, or changed its shapes."""
        if self.checked is True or (self.flags or {}).get(MODEL_LABELED_FLAG) is False:
            return True
        has_checksum = re.fullmatch(r"[0-9a-f]{16}", str(self.prelabel_checksum)) is not None
        return has_checksum and self.compute_checksum() not in (None, self.prelabel_checksum)


def find_labelme_files(directory: DatasetDirectory) -> list[Path]:
    """Return the JSON files that have one of Labelme's keys."""
    return find_json_files(directory, "shapes", "imagePath")


def _rasterize_bitmap(png_bytes: bytes, top: int, left: int, canvas_size: Size) -> RasterRegion:
    return RasterRegion(top, left, _decode_bitmap(png_bytes))


def _create_rasterizer(shape: _LabelmeShape) -> Rasterizer:
    match shape.shape_type or "polygon":
        case "polygon" | "oriented_rectangle" | "rotation" | "quadrilateral":
            return create_pillow_rasterizer("polygon", parse_points(shape.points, 3))
        case "rectangle":  # Labelme writes two corners, and its forks write all four.
            points = parse_points(shape.points, 2)
            return create_pillow_rasterizer("rectangle", np.array([points.min(0), points.max(0)]))
        case "circle":
            center, edge_point = parse_points(shape.points, 2)
            radius = np.hypot(*(edge_point - center))
            return create_pillow_rasterizer("ellipse", np.array([center - radius, center + radius]))
        case "mask":
            # The first point is the bitmap's origin. It is fractional after the shape has been dragged.
            left, top = parse_points(shape.points, 2)[0].round().astype(int)
            return partial(_rasterize_bitmap, base64.b64decode(shape.mask or ""), top, left)
        case "point" | "points" | "line" | "linestrip" | "cuboid":
            raise EmptyShapeError(f"is a {shape.shape_type}, which does not outline an area")
    raise ValueError(f"its shape_type {shape.shape_type!r} is unknown")


def _parse_shape(shape: _LabelmeShape, is_reviewed: bool) -> AnnotationShape:
    return AnnotationShape(
        normalize_class_name(shape.label),
        _create_rasterizer(shape),
        is_rectangle=shape.shape_type == "rectangle",
        attributes=parse_attributes({"difficult": shape.difficult} | (shape.flags or {}) | (shape.attributes or {})),
        is_predicted=shape.score is not None and not is_reviewed,
    )


def _is_same_image(first_path: Path, second_path: Path) -> bool:
    first, second = (
        cv2.resize(read_image(path, (64, 64))[0], (16, 16), interpolation=cv2.INTER_AREA)
        for path in (first_path, second_path)
    )
    return bool(cv2.absdiff(first, second).mean() < 4)


def _normalize_image_path(directory: DatasetDirectory, path: Path) -> Path:
    """Return the path under which the dataset lists the existing file `path`, or `path` if it is not listed."""
    with suppress(EdgesegError):
        listed_path = directory.image_index.find_image(os.path.normpath(path), path)
        if listed_path and listed_path.samefile(path):
            return listed_path
    return path


def _find_image_file(
    directory: DatasetDirectory, label_path: Path, image_reference: str, nearby_paths: list[Path]
) -> Path | None:
    """Find the image file of a label file.

    Users rename an image and its JSON file together, which leaves `imagePath` (`image_reference`) out of date.
    A nearby image with the label file's stem (in `nearby_paths`) therefore takes precedence.
    """
    referenced_path = label_path.parent / image_reference.replace("\\", "/")
    reference_exists = referenced_path.suffix.lower() in IMAGE_SUFFIXES and referenced_path.is_file()
    if reference_exists and normalize_filename(referenced_path.stem) == normalize_filename(label_path.stem):
        return _normalize_image_path(directory, referenced_path)

    if nearby_paths:
        referenced_name = normalize_filename(referenced_path.name)
        return next(
            (path for path in nearby_paths if normalize_filename(path.name) == referenced_name), nearby_paths[0]
        )

    if image_path := directory.image_index.find_image(image_reference, label_path):
        return image_path
    return referenced_path if reference_exists else None


def _resolve_image_path(label_path: Path, image_path: Path | None, image_data: str | None) -> Path | None:
    """Return `image_path`, or the path of the embedded image (`image_data`) after extracting it.

    The shapes were drawn on the embedded image, so `image_path` is used only if it shows the same image.
    """
    if not image_data:
        return image_path
    try:
        image_bytes = base64.b64decode(image_data)
        if image_path and image_path.read_bytes() == image_bytes:
            return image_path
        extracted_path = Path(get_process_temp_directory(), compute_sha256(bytes(label_path))[:16], label_path.stem)
        with add_path_to_write_errors(extracted_path):
            extracted_path.parent.mkdir(exist_ok=True)
            extracted_path.write_bytes(image_bytes)
        read_image(extracted_path, (64, 64))
    except (ValueError, ImageReadError) as error:
        if image_path:
            return image_path
        raise EdgesegError(
            f"{label_path} has corrupt imageData, and its image file does not exist. Add the image."
        ) from error
    try:
        return image_path if image_path and _is_same_image(image_path, extracted_path) else extracted_path
    except ImageReadError:
        return extracted_path


def read_labelme_annotations(directory: DatasetDirectory, label_paths: list[Path]) -> DatasetAnnotations:
    """Read Labelme files, with their polygons, rectangles, circles and masks."""
    sibling_paths: dict[tuple[Path, str], list[Path]] = defaultdict(list)
    image_directory_paths: dict[tuple[Path, str], list[Path]] = defaultdict(list)
    for path in directory.image_paths:
        sibling_paths[path.parent, normalize_filename(path.stem)].append(path)
        if normalize_filename(path.parent.name) in IMAGE_DIRECTORY_NAMES:
            image_directory_paths[path.parent.parent, normalize_filename(path.stem)].append(path)
    annotations = []
    for label_path in track_progress(label_paths, "Reading labels", len(label_paths)):
        try:
            document = read_label_json(label_path, LabelmeDocument)
            if document.checked == "failed":
                directory.add_warning(label_path, "failed its review in X-AnyLabeling, and is skipped.")
                continue
            stem = normalize_filename(label_path.stem)
            nearby_paths = (
                sibling_paths[label_path.parent, stem] or image_directory_paths[label_path.parent.parent, stem]
            )
            image_path = _find_image_file(directory, label_path, document.image_path or "", nearby_paths)
            image_path = _resolve_image_path(label_path, image_path, document.image_data)
        except EdgesegError as error:
            directory.add_exception(label_path, error)
            continue
        if not image_path:
            directory.add_error(
                label_path,
                f"refers to {document.image_path!r}, which does not exist. Add the image, or remove the label file.",
            )
            continue
        annotation = ImageAnnotation(
            label_path,
            image_path,
            document.get_canvas_size(),
            is_accepted=document.is_reviewed(),
            is_model_labeled=document.is_model_labeled(),
        )
        annotations.append(annotation)
        for shape_number, shape in enumerate(document.shapes, 1):
            with report_shape_errors(directory, label_path, f"shape {shape_number} ({shape.label!r})", annotation):
                annotation.shapes.append(_parse_shape(shape, annotation.is_accepted))
    return build_dataset_annotations(directory, annotations, tool_applies_exif=True)
