"""The HTML report of results directories: a histogram, statistics by subdirectory, and galleries of overlays."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np

from edgeseg.artifacts.quality import describe_quality
from edgeseg.core.concurrency import map_in_threads
from edgeseg.core.errors import ImageReadError
from edgeseg.core.filesystem import get_unique_path_suffixes
from edgeseg.core.progress import track_progress
from edgeseg.core.types import RgbImage
from edgeseg.imaging.input_checks import ImageStatus
from edgeseg.imaging.io import CLASS_PALETTE, open_image
from edgeseg.imaging.overlay import draw_overlay_thumbnail, read_thumbnail
from edgeseg.predictions.caveats import ROW_CAVEAT_KEYS, count_unmeasured_statuses, list_row_caveats
from edgeseg.predictions.results import PredictionRow, read_predictions
from edgeseg.predictions.run_metadata import RunMetadata
from edgeseg.reporting.chart_axis import LinearAxis, round_up_tick_step
from edgeseg.reporting.html import encode_data_uri, write_html_page

MAX_GALLERY_IMAGES = 600
"""With more images than this, a gallery shows an evenly spaced subset. The statistics always include all images."""
THUMBNAIL_SIDE_LENGTH = 220

NamedRow = tuple[str, PredictionRow]
"""The display name of an image, and its row."""


class _Run(NamedTuple):
    title: str
    metadata: RunMetadata
    rows: list[PredictionRow]
    caveats: list[str]


def _load_thumbnail(row: PredictionRow) -> RgbImage | None:
    """Return the stored overlay, else an overlay drawn on the source image, else the mask, else None."""
    with suppress(ImageReadError), open_image(row.mask_path) as mask_image:
        shape = mask_image.height, mask_image.width
        with suppress(ImageReadError):
            if row.overlay_path:
                return read_thumbnail(row.overlay_path, shape, THUMBNAIL_SIDE_LENGTH)
        with suppress(ImageReadError):
            if row.image_path:
                return draw_overlay_thumbnail(row.image_path, row.read_mask(shape), THUMBNAIL_SIDE_LENGTH)
        mask_image.thumbnail((THUMBNAIL_SIDE_LENGTH, THUMBNAIL_SIDE_LENGTH))
        return np.asarray(mask_image.convert("RGB"))
    return None


def _build_gallery(named_rows: Sequence[NamedRow]) -> list[dict[str, Any]]:
    indices = np.linspace(0, len(named_rows) - 1, min(len(named_rows), MAX_GALLERY_IMAGES)).round().astype(int)
    selected = [named_rows[index] for index in indices]
    thumbnails = track_progress(map_in_threads(_load_thumbnail, [row for _, row in selected]), "Drawing", len(selected))
    return [
        {"name": name, "row": row, "thumbnail_uri": None if thumbnail is None else encode_data_uri(thumbnail)}
        for (name, row), thumbnail in zip(selected, thumbnails, strict=True)
    ]


def _summarize_rows(title: str, rows: Sequence[PredictionRow], lesion_name: str | None = None) -> dict[str, Any]:
    """Return the mean, standard deviation and quartiles of the severity, or of the part due to `lesion_name`."""
    optional_percents = (row.percent_by_class.get(lesion_name) if lesion_name else row.severity_percent for row in rows)
    percents = [percent for percent in optional_percents if percent is not None]
    mean = np.mean(percents) if percents else None
    standard_deviation = np.std(percents, ddof=1) if len(percents) > 1 else None
    quartiles = np.percentile(percents, (0, 25, 50, 75, 100)).tolist() if percents else [None] * 5
    return {
        "name": title,
        "image_count": len(rows),
        "measured_count": sum(row.status == ImageStatus.OK for row in rows),
        "statistics": [mean, standard_deviation, *quartiles],
    }


def _summarize_lesion_classes(rows: Sequence[PredictionRow]) -> list[dict[str, Any]]:
    """Return a summary for each lesion class, unless a single class accounts for all of the severity."""
    lesion_names = dict.fromkeys(name for row in rows for name in row.percent_by_class)
    if len(lesion_names) < 2:
        return []
    return [
        _summarize_rows(f"All, {name} alone", [row for row in rows if name in row.percent_by_class], name)
        for name in lesion_names
    ]


def _build_histogram(severities: Sequence[float]) -> dict[str, Any] | None:
    if not severities:
        return None
    bin_width = round_up_tick_step(max(*severities, 1) / 25)
    counts = np.bincount(np.floor(np.array(severities) / bin_width + 1e-9).astype(int))
    return {
        "bars": [
            (index * bin_width, (index + 1) * bin_width, int(count)) for index, count in enumerate(counts) if count
        ],
        "x": LinearAxis(0, bin_width * len(counts), 56, 545),
        "y": LinearAxis(0, counts.max() * 1.05, 216, 12),
    }


def _list_caveats(metadata: RunMetadata, rows: Sequence[PredictionRow]) -> list[str]:
    """Return the caveats of the model as run.json has them, and those of the rows as they are now."""
    caveats = {key: text for key, text in metadata.caveats.items() if key not in ROW_CAVEAT_KEYS}
    if not metadata.qualities:
        caveats["unknown_error"] = "These results do not record their model's validation error. Run `predict` again."
    cell_rows = [row.cells | {"status": row.status} for row in rows]
    return list((caveats | list_row_caveats(cell_rows, [row.generated_cells for row in rows])).values())


def _group_comparable_runs(runs: Sequence[_Run]) -> list[list[_Run]]:
    """Return the groups of runs whose severities and grades may be pooled."""
    groups: dict[bytes, list[_Run]] = defaultdict(list)
    for run in runs:
        groups[msgspec.json.encode(run.metadata.get_severity_settings(), order="sorted")].append(run)
    return list(groups.values())


def _build_section(runs: Sequence[_Run], prefixes_names: bool) -> dict[str, Any]:
    """Return the statistics and galleries of one sample."""
    named_rows: list[NamedRow] = []
    rows_by_directory = defaultdict(list)
    for run in runs:
        for row in run.rows:
            display_path = Path(run.title, row.relative_path) if prefixes_names else row.relative_path
            named_rows.append((display_path.as_posix(), row))
            rows_by_directory[display_path.parent.as_posix()].append(row)

    all_rows = [row for _, row in named_rows]
    measured = [(name, row) for name, row in named_rows if row.status == ImageStatus.OK]
    measured.sort(key=lambda named_row: -(named_row[1].severity_percent or 0))
    unmeasured = [(name, row) for name, row in named_rows if row.status != ImageStatus.OK]
    directory_summaries = []
    if len(rows_by_directory) > 1:
        directory_summaries = [_summarize_rows(name, rows) for name, rows in sorted(rows_by_directory.items())]
    return {
        "runs": runs,
        "qualities": next((run.metadata.qualities for run in runs if run.metadata.qualities), []),
        "total_summary": _summarize_rows("All", all_rows),
        "directory_summaries": directory_summaries,
        "lesion_summaries": _summarize_lesion_classes(all_rows),
        "histogram": _build_histogram(
            [row.severity_percent for _, row in measured if row.severity_percent is not None]
        ),
        "gallery": _build_gallery(measured),
        "unmeasured": _build_gallery(unmeasured),
        "reason_counts": dict(sorted(count_unmeasured_statuses(row.status for row in all_rows).items())),
    }


def write_severity_report(path: Path, results_directories: Sequence[Path]) -> list[str]:
    """Write one HTML report to `path` for the output directories of one or more `predict` runs.

    Runs whose severities or grades are not comparable get separate sections, and no statistic spans two sections.

    Returns:
        The caveats that the report shows.
    """
    runs = []
    for directory, title in zip(results_directories, get_unique_path_suffixes(results_directories), strict=True):
        metadata, rows = read_predictions(directory)
        runs.append(_Run(title, metadata, rows, _list_caveats(metadata, rows)))
    groups = _group_comparable_runs(runs)
    settings = [group[0].metadata.get_severity_settings() for group in groups]
    differences = [name for name, value in settings[0].items() if any(other[name] != value for other in settings)]
    pooling_caveats = []
    if differences:
        pooling_caveats.append(
            f"The results are not pooled, because they differ in: {', '.join(differences)}. Each section is one sample."
        )
    write_html_page(
        path,
        "results",
        sections=[_build_section(group, len(runs) > 1) for group in groups],
        pooling_caveats=pooling_caveats,
        describe_quality=describe_quality,
        class_colors=[f"#{bytes(color).hex()}" for color in CLASS_PALETTE],
    )
    return pooling_caveats + [f"{run.title}: {caveat}" for run in runs for caveat in run.caveats]
