"""The three-way merge that carries the user's edits of a table over to the table of a later run."""

from collections.abc import Collection, Mapping

from edgeseg.imaging.input_checks import ImageStatus
from edgeseg.predictions.layout import RESULTS_CSV_FILENAME
from edgeseg.predictions.spreadsheet import get_row_key
from edgeseg.predictions.tables import CONFIDENCE_COLUMN, Row, Table
from edgeseg.severity.measure import LeafNote
from edgeseg.severity.table import format_notes

DELETED_ROW_STATUS = "excluded"
"""The status with which a row that the user deleted returns to results.csv, where every image has a row."""
_NON_MASK_COLUMNS = {"file", "status", "notes", "grade", "leaf_mm2", "lesion_mm2", CONFIDENCE_COLUMN}
"""The columns that can change while the mask stays the same."""


def _merge_notes(base: str, edited: str, current: str) -> str:
    """Return the `current` notes, followed by those that the user added to `base`."""
    generated_notes = {*base.split("; "), *current.split("; "), *LeafNote}
    added_notes = [note for note in map(str.strip, edited.split(";")) if note not in generated_notes]
    return format_notes(filter(None, [current, *added_notes]))


def _has_same_measurement(base: Row, current: Row) -> bool:
    shared_columns = base.keys() & current.keys() - _NON_MASK_COLUMNS
    return all(base[column] == current[column] for column in shared_columns)


def _merge_row(base: Row, edited: Row, current: Row) -> Row:
    """Apply the edits of one image's row. An edited number is valid only for the measurement that it replaced."""
    edits = {column: cell for column, cell in edited.items() if column in current and base.get(column, cell) != cell}
    edits.pop("file", None)
    if "notes" in edits:
        edits["notes"] = _merge_notes(base["notes"], edits["notes"], current["notes"])
    valid_columns = {"status", "notes"}
    if _has_same_measurement(base, current):  # Another scale or other grades still invalidate their own columns.
        valid_columns |= {column for column, _ in base.items() & current.items()}
    elif edits.get("status") == ImageStatus.OK:
        del edits["status"]
    return current | {column: cell for column, cell in edits.items() if column in valid_columns}


def merge_table_edits(
    filename: str,
    base: Table,
    edited: Table,
    current: Table,
    replaced_names: Collection[str],
    previous_names: Mapping[str, str],
) -> Table:
    """Return `current` with the changes that the user made to `base`.

    Args:
        filename: results.csv or leaves.csv.
        base: The table that the previous run generated.
        edited: That table as the user saved it.
        current: The table that this run generated.
        replaced_names: The images whose file now shows another image. Their rows keep only the added columns.
        previous_names: The name in `base` of each renamed image, by its name in `current`.
    """
    is_image_table = filename == RESULTS_CSV_FILENAME
    base_rows = {get_row_key(row, filename): row for row in base.rows}
    edited_rows = {get_row_key(row, filename): row for row in edited.rows}
    added_columns = {
        column: f"{column} (user)" if column in current.columns else column
        for column in edited.columns
        if column not in base.columns
    }
    base_names = dict.fromkeys(previous_names.values(), "") | dict(previous_names)  # A new image may reuse a name.
    rows = []
    for row in current.rows:
        name, leaf_number = get_row_key(row, filename)
        key = base_names.get(name, name), leaf_number
        base_row, edited_row = base_rows.get(key), edited_rows.get(key)
        is_same_subject = base_row is not None and name not in replaced_names
        if base_row and not is_image_table and not _has_same_measurement(base_row, row):
            # Leaves are numbered by area, so the same number may now denote another leaf.
            is_same_subject, edited_row = False, None
        if base_row and is_same_subject:
            if edited_row is None and not is_image_table:
                continue
            row = _merge_row(base_row, edited_row or {"status": DELETED_ROW_STATUS}, row)
        rows.append(row | {heading: (edited_row or {}).get(column, "") for column, heading in added_columns.items()})
    return Table([*current.columns, *added_columns.values()], rows)
