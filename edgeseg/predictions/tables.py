"""The rows that `predict` generates for results.csv and leaves.csv."""

import csv
import io
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from edgeseg.core.csv_escaping import PATH_PREFIX
from edgeseg.imaging.input_checks import ImageStatus
from edgeseg.predictions.index import ImageRecord, ResultsIndex
from edgeseg.predictions.layout import LEAVES_CSV_FILENAME, RESULTS_CSV_FILENAME
from edgeseg.severity.scale import ScaleSize, describe_scale_mismatch
from edgeseg.severity.table import DECIMAL_PLACES, RowFormatter, format_notes

MASK_CORRECTED_NOTE = "mask corrected"
LABELME_CORRECTED_NOTE = "corrected in Labelme"
IMAGE_REMOVED_STATUS = "image removed"
CONFIDENCE_COLUMN = "confidence"
Row = dict[str, str]


@dataclass(frozen=True)
class Table:
    """The columns and the rows of a CSV file."""

    columns: list[str]
    rows: list[Row]

    def encode_csv(self) -> bytes:
        buffer = io.StringIO(newline="")
        writer = csv.DictWriter(buffer, self.columns)
        writer.writeheader()
        writer.writerows(self.rows)
        return buffer.getvalue().encode(errors="backslashreplace")


def get_image_name(row: Row) -> str:
    """Return the `PageId.name` of the image that `row` belongs to."""
    return row["file"].removeprefix(PATH_PREFIX)


def infer_scale_size(records: Iterable[ImageRecord]) -> ScaleSize | None:
    """Return the one size that all images have in either orientation, or None if they have several."""
    shapes = {tuple(sorted(record.shape)): record.shape for record in records if record.shape and not record.is_removed}
    if len(shapes) != 1:
        return None
    [(height, width)] = shapes.values()
    return width, height


def _list_record_notes(record: ImageRecord) -> list[str]:
    if record.correction_name is None or record.error:
        return []
    return [MASK_CORRECTED_NOTE if record.correction_name == record.output_names.mask else LABELME_CORRECTED_NOTE]


def _add_notes(row: dict[str, str | int], notes: Sequence[str]) -> Row:
    cells = {column: str(value) for column, value in row.items()}
    return cells | {"notes": format_notes(filter(None, [cells["notes"], *notes]))}


def format_tables(index: ResultsIndex) -> dict[str, Table]:
    """Return results.csv and leaves.csv by filename, without the user's edits."""
    formatter = RowFormatter(index.settings.classes, index.settings.px_per_mm, index.settings.grades)
    unscaled_formatter = replace(formatter, px_per_mm=None)
    results, leaves = Table(formatter.image_columns, []), Table(formatter.leaf_columns, [])
    if index.has_confidences:
        results.columns.append(CONFIDENCE_COLUMN)
    for record in index.records:
        name, measurement, notes = record.page.name, record.measurement, _list_record_notes(record)
        scale_note = None
        if formatter.px_per_mm and record.shape and measurement.status == ImageStatus.OK:
            scale_note = describe_scale_mismatch(index.scale_size, record.shape)
        notes += [scale_note] if scale_note else []
        record_formatter = unscaled_formatter if scale_note else formatter
        image_row = _add_notes(record_formatter.format_image_row(name, measurement, record.shape), notes)
        if record.confidence is not None:
            image_row[CONFIDENCE_COLUMN] = f"{record.confidence:.{DECIMAL_PLACES}f}"
        results.rows.append(dict.fromkeys(results.columns, "") | image_row)
        if record.is_removed:
            results.rows[-1]["status"] = IMAGE_REMOVED_STATUS
            continue
        for leaf_row in record_formatter.format_leaf_rows(name, measurement):
            leaves.rows.append(dict.fromkeys(leaves.columns, "") | _add_notes(leaf_row, notes))
    return {RESULTS_CSV_FILENAME: results, LEAVES_CSV_FILENAME: leaves}
