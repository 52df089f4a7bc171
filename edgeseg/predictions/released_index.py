"""Reconstructs the index of a results directory that has none, as edgeseg 0.1.0 wrote it.

That version recorded hashes only for the Labelme annotations. Any other file counts as unchanged only if it can be
reproduced byte for byte.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from edgeseg.core.concurrency import map_in_threads
from edgeseg.core.errors import ImageReadError
from edgeseg.core.hashing import compute_file_sha256, compute_sha256
from edgeseg.core.output_directory import OUTPUT_MARKER_FILENAME, read_registered_outputs
from edgeseg.core.progress import track_progress
from edgeseg.core.serialization import write_json
from edgeseg.core.temp_files import create_temp_directory
from edgeseg.core.types import ClassMask
from edgeseg.data.formats.model_labels import compute_mask_checksum
from edgeseg.imaging.input_checks import ImageStatus
from edgeseg.imaging.io import read_image, read_image_shape, write_image, write_mask
from edgeseg.imaging.overlay import write_overlay
from edgeseg.predictions.edited_annotation import read_annotation_state
from edgeseg.predictions.edited_mask import read_edited_mask
from edgeseg.predictions.index import (
    FileFingerprint,
    FileHashes,
    ImageRecord,
    LabelsFile,
    PageId,
    ResultsIndex,
    hash_existing_files,
)
from edgeseg.predictions.layout import (
    LABELME_DIRECTORY,
    OVERLAYS_DIRECTORY,
    RUN_METADATA_FILENAME,
    STATE_DIRECTORY,
    get_output_names,
)
from edgeseg.predictions.results import PredictionRow, read_predictions
from edgeseg.predictions.run_metadata import PredictOptions, RunSettings
from edgeseg.predictions.tables import format_tables, infer_scale_size
from edgeseg.prelabels.labelme import write_labelme_file
from edgeseg.severity.measure import Measurement, measure


def _get_generated_status(row: PredictionRow) -> str:
    """Return the status that `predict` gave a row, which the user may have changed since."""
    status = row.cells["status"]
    is_measured = any(cell for column, cell in row.cells.items() if column.startswith("pixels_"))
    return status if not is_measured and status.partition(":")[0] in list(ImageStatus) else ImageStatus.OK


@dataclass(frozen=True)
class _RecordBuilder:
    directory: Path
    source_directory: Path
    temp_directory: Path
    settings: RunSettings
    annotation_hashes: set[str]

    def _contradicts_row(self, mask: ClassMask, row: PredictionRow) -> bool:
        counts = np.bincount(mask.ravel(), minlength=len(self.settings.classes.names))
        cells = [row.cells.get(f"pixels_{name}") for name in self.settings.classes.names]
        return any(cell and float(cell) != count for cell, count in zip(cells, counts, strict=True))

    def _get_temp_path(self, name: str) -> Path:
        return self.temp_directory / f"{compute_sha256(name.encode(errors='replace'))}{Path(name).suffix}"

    def _hash_if_reproduced(self, name: str, write_file: Callable[[Path], None]) -> FileHashes:
        existing_files = hash_existing_files(self.directory, [name])
        if not existing_files:
            return {}
        temp_path = self._get_temp_path(name)
        write_file(temp_path)
        digest = compute_file_sha256(temp_path)
        temp_path.unlink()
        return existing_files if existing_files[name] == digest else {}

    def _verify_mask_files(self, record: ImageRecord, row: PredictionRow, mask: ClassMask) -> ImageRecord:
        """Return `record` with the measurement of `mask`, and the hashes of the files that derive from it."""
        names, classes = record.output_names, self.settings.classes
        files = self._hash_if_reproduced(names.mask, partial(write_mask, mask=mask, class_count=len(classes.names)))
        if (self.directory / names.overlay).is_file():
            with suppress(ImageReadError):
                image, shape = read_image(self.source_directory / row.relative_path)[:2]
                if shape == mask.shape:
                    files |= self._hash_if_reproduced(names.overlay, partial(write_overlay, image=image, mask=mask))
        if (self.directory / names.labelme_annotation).is_file():
            temp_path = self._get_temp_path(names.labelme_annotation)
            write_labelme_file(temp_path, "", mask, classes)
            record = replace(record, annotation=LabelsFile(read_annotation_state(temp_path).checksum))
        return replace(
            record,
            measurement=measure(mask, classes, record.measurement.status),
            shape=(mask.shape[0], mask.shape[1]),
            mask=LabelsFile(compute_mask_checksum(mask)),
            written_files=record.written_files | files,
        )

    def build_record(self, row: PredictionRow) -> ImageRecord:
        names = get_output_names(row.stem)
        annotation_files = hash_existing_files(self.directory, [names.labelme_annotation])
        files = {name: digest for name, digest in annotation_files.items() if digest in self.annotation_hashes}
        if (self.directory / names.labelme_image).is_file():
            with suppress(ImageReadError):
                image = read_image(self.source_directory / row.relative_path)[0]
                files |= self._hash_if_reproduced(names.labelme_image, partial(write_image, image=image, quality=95))
        page, fingerprint = PageId(row.relative_path.as_posix()), FileFingerprint(row.file_size)
        record = ImageRecord(page, row.stem, fingerprint, Measurement(_get_generated_status(row)), written_files=files)
        with suppress(ImageReadError):
            mask_path = self.directory / names.mask
            mask = read_edited_mask(mask_path, read_image_shape(mask_path), self.settings.classes)
            if not self._contradicts_row(mask, row):
                return self._verify_mask_files(record, row, mask)
        return record


def reconstruct_index(directory: Path, source_directory: Path, relative_paths: Sequence[Path]) -> ResultsIndex:
    """Return an index whose records identify the user's edits. None of them is reusable as a result.

    Args:
        directory: The results directory.
        source_directory: The directory of its images.
        relative_paths: The images that are in `source_directory` now.

    Raises:
        EdgesegError: run.json or results.csv cannot be read.
    """
    metadata, rows = read_predictions(directory, relative_paths)
    settings = RunSettings(*(getattr(metadata, name) for name in RunSettings.__struct_fields__))
    registered_names = read_registered_outputs(directory)
    options = PredictOptions(
        OVERLAYS_DIRECTORY in registered_names,
        LABELME_DIRECTORY in registered_names,
        settings.px_per_mm,
        settings.grades,
    )
    marker_path = directory / LABELME_DIRECTORY / OUTPUT_MARKER_FILENAME
    annotation_hashes = set(marker_path.read_text(errors="replace").split()) if marker_path.is_file() else set()
    with create_temp_directory(directory / STATE_DIRECTORY) as temp_directory:
        builder = _RecordBuilder(directory, source_directory, temp_directory, settings, annotation_hashes)
        records = list(track_progress(map_in_threads(builder.build_record, rows), "Checking for edits", len(rows)))
        write_json(temp_directory / RUN_METADATA_FILENAME, settings)
        written_files = hash_existing_files(temp_directory, [RUN_METADATA_FILENAME])
    index = ResultsIndex(settings, options, records, scale_size="any", is_reconstructed=True)
    table_hashes = {name: compute_sha256(table.encode_csv()) for name, table in format_tables(index).items()}
    return replace(index, scale_size=infer_scale_size(records), written_files=written_files | table_hashes)
