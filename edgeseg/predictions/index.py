"""The index of a results directory, which records what `predict` measured and wrote, so that edits can be detected."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from edgeseg.core.errors import EdgesegError
from edgeseg.core.hashing import compute_file_sha256
from edgeseg.core.model_spec import Classes
from edgeseg.core.output_directory import read_registered_outputs
from edgeseg.core.types import Size
from edgeseg.predictions.layout import INDEX_FILENAME, OutputNames, get_output_names
from edgeseg.predictions.run_metadata import PredictOptions, RunSettings
from edgeseg.severity.measure import Measurement
from edgeseg.severity.scale import ScaleSize

SchemaT = TypeVar("SchemaT")
FileHashes = dict[str, str]
"""The SHA-256 of files, by their path relative to the results directory."""


class FileFingerprint(msgspec.Struct, frozen=True):
    """Identifies the content of a source file. edgeseg 0.1.0 recorded at most the size."""

    size: int | None = None
    mtime_ns: int | None = None
    crc32: int | None = None

    def has_same_content(self, current: "FileFingerprint") -> bool:
        """Return whether `current` matches the recorded fields. Copying a file may change its modification time."""
        return self.size in (None, current.size) and self.crc32 in (None, current.crc32)


class PageId(msgspec.Struct, frozen=True, order=True):
    """Identifies an image by its file's POSIX path, relative to the source directory, and its index in the file."""

    path: str
    index: int = 0

    @property
    def name(self) -> str:
        """The name in the tables, in which undecodable bytes are escaped."""
        path = self.path.encode(errors="backslashreplace").decode()
        return f"{path}#{self.index + 1}" if self.index else path


class LabelsFile(msgspec.Struct, frozen=True):
    """What is known about a mask or a Labelme annotation that the user may edit."""

    checksum: str | None
    """The checksum of the pixels or shapes that `predict` last wrote to the file. None if it is unknown."""
    classes: Classes | None = None
    """For an edited mask that outlasted its model, the classes to which its values refer."""


class ImageRecord(msgspec.Struct, frozen=True, omit_defaults=True):
    """The result for one image."""

    page: PageId
    stem: str
    """The argument of `get_output_names`. It never changes, so corrections stay attached to their image."""
    fingerprint: FileFingerprint
    measurement: Measurement
    shape: Size | None = None
    prediction_checksum: str | None = None
    """The checksum of the model's mask."""
    confidence: float | None = None
    """The confidence of the model's mask. None for a correction, and in a record of an older version."""
    mask: LabelsFile = LabelsFile(None)
    annotation: LabelsFile = LabelsFile(None)
    written_files: FileHashes = {}
    edited_files: FileHashes = {}
    """The user's files that occupy output names, as they were when the image was measured."""
    correction_name: str | None = None
    """The file in `edited_files` that was measured in place of the model's mask."""
    error: str | None = None
    """Why the image or its correction could not be read. Such an image is processed again in every run."""
    is_removed: bool = False
    is_replaced: bool = False
    """Whether the file showed another image in the run before."""

    @property
    def output_names(self) -> OutputNames:
        return get_output_names(self.stem)


class ResultsIndex(msgspec.Struct, frozen=True):
    """The state of a results directory after a run."""

    settings: RunSettings
    options: PredictOptions
    records: list[ImageRecord]
    scale_size: ScaleSize | None = None
    written_files: FileHashes = {}
    """The tables and run.json."""
    is_reconstructed: bool = False
    has_confidences: bool = False
    """Whether `predict` wrote the column `confidence`. In an older table, a column of that name is the user's."""

    def get_all_written_files(self) -> FileHashes:
        image_files = {name: digest for record in self.records for name, digest in record.written_files.items()}
        return self.written_files | image_files


def hash_existing_files(directory: Path, names: Iterable[str]) -> FileHashes:
    """Return the hashes of those `names` that are files in `directory`."""
    return {name: compute_file_sha256(directory / name) for name in names if (directory / name).is_file()}


def encode_state(value: Any) -> str:
    """Return one line of ASCII JSON. Unlike msgspec, `json` preserves the surrogates of undecodable filenames."""
    return json.dumps(msgspec.to_builtins(value), separators=(",", ":"))


def decode_state(text: str | bytes, schema: type[SchemaT]) -> SchemaT | None:
    """Decode the result of `encode_state`. Return None if `text` is damaged or does not match `schema`."""
    try:
        return msgspec.convert(json.loads(text), schema)
    except (ValueError, RecursionError, msgspec.ValidationError):
        return None


def has_index(directory: Path) -> bool:
    """Return whether `directory` has a current index. edgeseg 0.1.0 unregisters an index when it overwrites."""
    return (directory / INDEX_FILENAME).is_file() and INDEX_FILENAME in read_registered_outputs(directory)


def is_contained_path(name: str) -> bool:
    """Return whether `name`, joined to a directory, is a path inside that directory."""
    return not Path(name).anchor and ".." not in Path(name).parts and "\0" not in name


def read_index(directory: Path) -> ResultsIndex:
    """Read the index of a results directory, or raise `EdgesegError` if it is damaged."""
    path = directory / INDEX_FILENAME
    if index := decode_state(path.read_bytes(), ResultsIndex):
        image_names = [name for record in index.records for name in (record.page.path, record.stem)]
        if all(map(is_contained_path, [*image_names, *index.get_all_written_files()])):
            return index
    raise EdgesegError(f"{path} is damaged. Delete it, and run `edgeseg predict` again.")
