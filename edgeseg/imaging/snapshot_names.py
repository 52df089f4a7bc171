"""The names of the recorder's snapshots, by which a search for input images tells overlays from raw images."""

import re
from pathlib import Path

SNAPSHOTS_DIRECTORY = "snapshots"
ALERT_SNAPSHOT_SUFFIX = "-alert"
RAW_SNAPSHOTS_DIRECTORY = "raw"
_STEM_PATTERN = rf"\d{{8}}T\d{{6}}Z-[0-9a-f]{{16}}-\d+({ALERT_SNAPSHOT_SUFFIX})?"
OVERLAY_SNAPSHOT_PATTERN = re.compile(rf"{_STEM_PATTERN}\.jpg")
RAW_SNAPSHOT_PATTERN = re.compile(rf"{_STEM_PATTERN}-raw\.jpg")


def get_raw_snapshot_path(overlay_path: Path) -> Path:
    """Return the path of the image on which the snapshot at `overlay_path` was drawn."""
    return overlay_path.parent / RAW_SNAPSHOTS_DIRECTORY / f"{overlay_path.stem}-raw.jpg"
