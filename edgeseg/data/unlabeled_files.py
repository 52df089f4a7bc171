"""Finds the image and video files that a camera made, among masks, previews and edgeseg's own outputs."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from edgeseg.core.errors import EdgesegError, ImageReadError
from edgeseg.core.output_directory import OUTPUT_MARKER_FILENAME
from edgeseg.core.output_registry import read_merged_registry
from edgeseg.data.formats.mask_pairing import LOSSLESS_SUFFIXES, find_masks_by_name
from edgeseg.imaging.discovery import find_files
from edgeseg.imaging.io import IMAGE_SUFFIXES, READABLE_FORMAT_NAMES
from edgeseg.imaging.snapshot_names import OVERLAY_SNAPSHOT_PATTERN, RAW_SNAPSHOT_PATTERN, SNAPSHOTS_DIRECTORY
from edgeseg.imaging.video import VIDEO_SUFFIXES

_SOURCE_SUFFIXES = IMAGE_SUFFIXES | VIDEO_SUFFIXES
_DERIVED_DIRECTORY_PATTERN = re.compile(r"masks?|overlays|segmentation(class|object).*|.+visualization", re.IGNORECASE)
"""Matches the directories of masks and previews. Some copy tools drop the hidden files that mark edgeseg's outputs."""
_LABELME_OUTPUT_NAMES = ("label.png", "label_viz.png")


def _is_marked_directory(directory: Path) -> bool:
    return os.path.lexists(directory / OUTPUT_MARKER_FILENAME)


def _exclude_derived_files(paths: Sequence[Path], root: Path) -> list[Path]:
    """Return those `paths` under `root` that are not masks, previews or registered outputs."""
    paths_by_directory: dict[str, list[Path]] = {}
    for path in paths:
        paths_by_directory.setdefault(os.path.dirname(path), []).append(path)  # noqa: PTH120 (`parent` is slow)
    original_paths = []
    for directory_name, directory_paths in paths_by_directory.items():
        directory = Path(directory_name)
        if any(map(_DERIVED_DIRECTORY_PATTERN.fullmatch, (root.name, *directory.relative_to(root).parts))):
            continue
        lossless_paths = [path for path in directory_paths if path.suffix.lower() in LOSSLESS_SUFFIXES]
        derived_names = {
            *_LABELME_OUTPUT_NAMES,
            *(record.relative_path for record in read_merged_registry(directory).records),
            *(path.name for path in find_masks_by_name(lossless_paths, root, None)),
        }
        original_paths += [
            path
            for path in directory_paths
            if path.name not in derived_names and not OVERLAY_SNAPSHOT_PATTERN.fullmatch(path.name)
        ]
    return original_paths


def find_original_files(directory: Path, errors: list[ImageReadError]) -> list[Path]:
    """Return the images, videos and raw snapshots under `directory`, and append unlistable directories to `errors`."""

    def record_error(error: OSError) -> None:
        errors.append(ImageReadError(error.filename, error.strerror or str(error), hint=""))

    paths = find_files(directory, _SOURCE_SUFFIXES, on_error=record_error)
    if _is_marked_directory(directory):
        return [path for path in paths if RAW_SNAPSHOT_PATTERN.fullmatch(path.name)]
    paths = _exclude_derived_files(paths, directory)
    for pattern in (SNAPSHOTS_DIRECTORY, f"*/{SNAPSHOTS_DIRECTORY}"):  # One record, or a directory of records.
        for snapshots_directory in filter(_is_marked_directory, sorted(directory.glob(pattern))):
            paths += find_original_files(snapshots_directory, errors)
    return paths


def find_source_files(source: Path, errors: list[ImageReadError]) -> list[Path]:
    """Return the result of `find_original_files` for a directory, or else the file itself.

    Raises:
        EdgesegError: `source` does not exist, or has no such file.
    """
    if not source.exists():
        raise EdgesegError(f"{source} does not exist. Pass a directory, an image or a video.")
    if source.is_dir():
        paths = find_original_files(source, errors)
    else:
        paths = [] if _is_marked_directory(source.parent) else _exclude_derived_files([source], source.parent)
    if paths:
        return paths
    if any(OVERLAY_SNAPSHOT_PATTERN.fullmatch(path.name) for path in (source, *source.rglob("*.jpg"))):
        raise EdgesegError(
            f"{source} has only snapshots with a mask drawn on them. Record again: `edgeseg watch` now also saves "
            "the raw image of each snapshot."
        )
    raise EdgesegError(
        f"{source} has no images or videos, other than masks and edgeseg's outputs. "
        f"edgeseg reads {READABLE_FORMAT_NAMES}."
    )
