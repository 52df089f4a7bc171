"""The reader of a results directory, which `predict` writes and `report` reads."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from edgeseg.core.errors import EdgesegError
from edgeseg.core.model_spec import Classes
from edgeseg.core.serialization import decode_json
from edgeseg.core.types import ClassMask, Size
from edgeseg.imaging.input_checks import ImageStatus
from edgeseg.imaging.io import ImagePage, open_image
from edgeseg.predictions.commit import has_pending_commit
from edgeseg.predictions.edited_mask import read_edited_mask
from edgeseg.predictions.index import (
    ImageRecord,
    PageId,
    has_index,
    hash_existing_files,
    is_contained_path,
    read_index,
)
from edgeseg.predictions.layout import (
    FILE_SIZES_FILENAME,
    RESULTS_CSV_FILENAME,
    compute_output_stems,
    compute_path_key,
    get_output_names,
    read_source_directory,
)
from edgeseg.predictions.run_metadata import RunMetadata, read_run_metadata
from edgeseg.predictions.spreadsheet import read_saved_table
from edgeseg.predictions.table_edits import DELETED_ROW_STATUS
from edgeseg.predictions.tables import Row, Table, format_tables, get_image_name
from edgeseg.severity.table import RowFormatter

EDITED_AFTER_RUN_STATUS = "edited after it was measured: run predict again"


@dataclass(frozen=True)
class PredictionRow:
    """One row of results.csv, with the paths of its files. The mask may not exist."""

    relative_path: Path
    status: str
    """The row's status, or the reason that an `ok` row has no valid severity."""
    severity_percent: float | None
    percent_by_class: dict[str, float]
    cells: Row
    """The row by column name, with numbers in their standard spelling."""
    generated_cells: Row
    """The row as `predict` generated it. It is empty if the directory has no index."""
    stem: str
    mask_path: Path
    mask_classes: Classes
    """The classes to which the values of the mask refer."""
    has_edited_mask: bool
    overlay_path: Path | None
    """The overlay, or None if it may not show the mask."""
    image_path: ImagePage | None
    """The source image, or None if it has been removed or replaced."""
    file_size: int | None
    """The size that the source file had."""
    is_corrected: bool
    """Whether the last run measured the user's mask or Labelme annotation."""

    def read_mask(self, shape: Size) -> ClassMask:
        """Read the mask. One that `predict` wrote is a palette image, whose indices need no conversion."""
        with open_image(self.mask_path) as mask_image:
            if mask_image.mode == "P" and not self.has_edited_mask:
                return np.asarray(mask_image)
        return read_edited_mask(self.mask_path, shape, self.mask_classes)


@dataclass(frozen=True)
class _RowReader:
    directory: Path
    metadata: RunMetadata
    source_directory: Path | None
    file_sizes: dict[str, int]

    def _find_unchanged_image(self, page: PageId, recorded_size: int | None) -> ImagePage | None:
        if self.source_directory is None or not (path := self.source_directory / page.path).is_file():
            return None
        return ImagePage(path, page.index) if recorded_size in (None, path.stat().st_size) else None

    def _has_unmeasured_edit(self, record: ImageRecord) -> bool:
        """Return whether the image's mask or annotation was saved after the last run."""
        names = record.output_names
        existing_files = hash_existing_files(self.directory, [names.mask, names.labelme_annotation])
        return not existing_files.items() <= (record.written_files | record.edited_files).items()

    def _get_status(self, cells: Row, record: ImageRecord | None) -> str:
        if cells["status"] != ImageStatus.OK:
            return cells["status"] or "no status"
        if record and self._has_unmeasured_edit(record):
            return EDITED_AFTER_RUN_STATUS
        if self.metadata.classes.supports_severity and not cells["severity_percent"]:
            return "no severity"
        return ImageStatus.OK

    def read_row(self, cells: Row, stem: str, record: ImageRecord | None, generated_cells: Row) -> PredictionRow:
        status, names = self._get_status(cells, record), get_output_names(stem)
        page = record.page if record else PageId(get_image_name(cells))
        file_size = self.file_sizes.get(compute_path_key(page.path))
        numbers = cells if status == ImageStatus.OK else {}  # Users exclude an image by editing its status.
        class_cells = {name: numbers.get(f"percent_{name}") for name in self._list_lesion_names()}
        is_overlay_current = status != EDITED_AFTER_RUN_STATUS and (not record or names.overlay in record.written_files)
        return PredictionRow(
            relative_path=Path(page.name),
            status=status,
            severity_percent=float(cells["severity_percent"]) if numbers.get("severity_percent") else None,
            percent_by_class={name: float(cell) for name, cell in class_cells.items() if cell},
            cells=cells,
            generated_cells=generated_cells,
            stem=stem,
            mask_path=self.directory / names.mask,
            mask_classes=(record and record.mask.classes) or self.metadata.classes,
            has_edited_mask=status == EDITED_AFTER_RUN_STATUS or bool(record and names.mask in record.edited_files),
            overlay_path=self.directory / names.overlay if is_overlay_current else None,
            image_path=self._find_unchanged_image(page, file_size),
            file_size=file_size,
            is_corrected=bool(record and record.correction_name),
        )

    def _list_lesion_names(self) -> list[str]:
        classes = self.metadata.classes
        return [classes.names[class_id] for class_id in classes.get_ids_with_role("lesion")]

    def read_indexed_rows(self) -> list[PredictionRow]:
        index = read_index(self.directory)
        generated = format_tables(index)[RESULTS_CSV_FILENAME]
        saved_rows = read_saved_table(self.directory / RESULTS_CSV_FILENAME, generated).rows
        cells_by_name = {get_image_name(cells): cells for cells in saved_rows}
        return [
            self.read_row(
                cells_by_name.get(record.page.name, cells | {"status": DELETED_ROW_STATUS}), record.stem, record, cells
            )
            for record, cells in zip(index.records, generated.rows, strict=True)
        ]

    def read_unindexed_rows(self, source_paths: Sequence[Path]) -> list[PredictionRow]:
        path = self.directory / RESULTS_CSV_FILENAME
        columns = RowFormatter(self.metadata.classes, self.metadata.px_per_mm, self.metadata.grades).image_columns
        rows = read_saved_table(path, Table(columns, []), has_known_rows=False).rows
        source_pages = {PageId(path.as_posix()) for path in source_paths}
        listed_names = set(map(get_image_name, rows))
        rows += [
            dict.fromkeys(columns, "") | {"file": page.name, "status": DELETED_ROW_STATUS}
            for page in sorted(source_pages)
            if page.name not in listed_names and compute_path_key(page.path) in self.file_sizes
        ]
        names = [get_image_name(cells) for cells in rows]
        for name in names:
            if not is_contained_path(name) or not Path(name).name:
                raise EdgesegError(f"{path} has the file {name!r}, which is outside the source. Restore the name.")
        stems = compute_output_stems(list(map(Path, names)))
        return [self.read_row(cells, stem, None, {}) for cells, stem in zip(rows, stems, strict=True)]


def read_predictions(directory: Path, source_paths: Sequence[Path] = ()) -> tuple[RunMetadata, list[PredictionRow]]:
    """Read run.json and results.csv from a results directory.

    Args:
        directory: The results directory.
        source_paths: The relative paths of the source images. Without an index, they identify the deleted rows.

    Raises:
        EdgesegError: One of the files cannot be parsed, or `predict` was interrupted while it replaced them.
    """
    if has_pending_commit(directory):
        raise EdgesegError(f"`predict` was interrupted while it updated {directory}. Run the same command again.")
    metadata = read_run_metadata(directory)
    sizes_path = directory / FILE_SIZES_FILENAME
    file_sizes = (
        decode_json(sizes_path.read_bytes(), dict[str, int], sizes_path, "Delete it.") if sizes_path.exists() else {}
    )
    reader = _RowReader(directory, metadata, read_source_directory(directory), file_sizes)
    return metadata, reader.read_indexed_rows() if has_index(directory) else reader.read_unindexed_rows(source_paths)
