"""Reads a Labelme annotation of `predict` after the user has saved it."""

from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np

from edgeseg.core.errors import EdgesegError, ImageReadError
from edgeseg.core.model_spec import IGNORE_INDEX, Classes
from edgeseg.core.types import ClassMask
from edgeseg.data.config import DatasetConfig
from edgeseg.data.formats.directory import DatasetDirectory
from edgeseg.data.formats.json_files import read_label_json
from edgeseg.data.formats.labelme import LabelmeDocument, read_labelme_annotations


class AnnotationState(NamedTuple):
    """The parts of an annotation that Labelme preserves if the user saves it without a change."""

    checksum: str
    """The checksum of the shapes."""
    is_model_labeled: bool


def _convert_error(path: Path, message: object) -> ImageReadError:
    """Return an error whose reason has no absolute path, because the reason is stored in results.csv."""
    reason = str(message).replace(str(path), "it").replace(str(path.parent / "_")[:-1], "")
    return ImageReadError(path, reason.removesuffix("."))


def read_annotation_state(path: Path) -> AnnotationState:
    """Read an annotation without rasterizing it, or raise `ImageReadError`."""
    try:
        document = read_label_json(path, LabelmeDocument)
    except EdgesegError as error:
        raise _convert_error(path, error) from error
    if (checksum := document.compute_checksum()) is None:
        raise ImageReadError(path, "it has a damaged bitmap or invalid points")
    return AnnotationState(checksum, document.is_model_labeled())


def set_annotation_image_path(path: Path, image_filename: str) -> None:
    """Set the `imagePath` of an annotation. A damaged annotation stays unchanged."""
    with suppress(EdgesegError):
        annotation = read_label_json(path, dict[str, Any])
        annotation["imagePath"] = image_filename.encode(errors="replace").decode()
        path.write_bytes(msgspec.json.encode(annotation))


def rasterize_edited_annotation(path: Path, image_path: Path, classes: Classes) -> tuple[ClassMask, list[str]]:
    """Rasterize an annotation as `train` would.

    Args:
        path: The annotation.
        image_path: The copy of its image.
        classes: The model's classes. Their roles determine the drawing order.

    Returns:
        The mask, and the class name of each of its values, with the background first.

    Raises:
        ImageReadError: The annotation or one of its shapes is invalid.
    """
    config = DatasetConfig(roles=dict(classes.roles.items()), boxes="fill", empty="background", exif="upright")
    directory = DatasetDirectory(path.parent, config, path, lambda _: False)
    directory.file_paths = [image_path] if image_path.is_file() else []  # This avoids a search of all annotations.
    try:
        annotations = read_labelme_annotations(directory, [path])
        if fatal_issues := [issue for issue in directory.issues if issue.is_fatal]:
            raise EdgesegError(str(fatal_issues[0]))
        if not annotations.images:
            raise EdgesegError(f"{path} has no shape with an area")
        mask = annotations.images[0].load_mask()
    except EdgesegError as error:
        raise _convert_error(path, error) from error
    return np.where(mask == IGNORE_INDEX, np.uint8(0), mask), annotations.class_names
