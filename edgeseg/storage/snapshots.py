"""Stores snapshots within a size budget. When the disk fills, snapshots are deleted before readings are throttled."""

import logging
import math
import re
import shutil
import threading
from collections import deque
from contextlib import suppress
from pathlib import Path

from edgeseg.core.filesystem import write_file_atomically
from edgeseg.core.output_directory import create_marked_directory
from edgeseg.core.types import ClassMask, RgbImage
from edgeseg.imaging.overlay import encode_overlay_jpeg, encode_thumbnail_jpeg
from edgeseg.imaging.snapshot_names import (
    ALERT_SNAPSHOT_SUFFIX,
    OVERLAY_SNAPSHOT_PATTERN,
    RAW_SNAPSHOT_PATTERN,
    RAW_SNAPSHOTS_DIRECTORY,
    SNAPSHOTS_DIRECTORY,
    get_raw_snapshot_path,
)
from edgeseg.storage.schema import DatabaseEntry

MAX_SNAPSHOT_SIDE = 1920
RESERVED_BYTES = 256e6
"""The free space that only readings may use."""
MAX_RESERVED_FRACTION = 0.25
"""On a small disk, the reserve is limited to this fraction of the disk's size."""
_TEMP_NAME_PATTERN = re.compile(r"\.[0-9a-f]{12}\.jpg")
logger = logging.getLogger(__name__)


def compute_throttle_factor(free_bytes: int, reserved_bytes: float) -> int:
    """Return the multiplier for the recording interval, from 1 to 4096.

    The factor is 1 while `free_bytes` exceeds half of `reserved_bytes`, and quadruples each time `free_bytes` halves.
    """
    halving_count = math.floor(math.log2(reserved_bytes / max(free_bytes, 1)))
    return 4 ** max(0, min(halving_count, 6))


class SnapshotStore:
    """The overlays in `output_directory/snapshots`, and the raw image of each, on which a model can be trained.

    Files that a recorder did not write are never deleted.

    Attributes:
        reserved_bytes: The free space below which no snapshot is kept.
        used_bytes: The total size of the snapshots, which is limited to `budget_mb` megabytes.
    """

    def __init__(self, output_directory: Path, budget_mb: float) -> None:
        self.reserved_bytes = min(RESERVED_BYTES, MAX_RESERVED_FRACTION * shutil.disk_usage(output_directory).total)
        self.used_bytes = 0
        self._output_directory = output_directory
        self._budget_bytes = budget_mb * 1e6
        self._lock = threading.RLock()
        # Each queue contains (path, size in bytes), oldest first.
        self._periodic_snapshots = deque[tuple[Path, int]]()
        self._alert_snapshots = deque[tuple[Path, int]]()
        patterns = f"{SNAPSHOTS_DIRECTORY}/*/*.jpg", f"{SNAPSHOTS_DIRECTORY}/*/{RAW_SNAPSHOTS_DIRECTORY}/*.jpg"
        paths = (path for pattern in patterns for path in output_directory.glob(pattern))
        for path in sorted(paths, key=lambda path: path.name):
            is_raw = path.parent.name == RAW_SNAPSHOTS_DIRECTORY and RAW_SNAPSHOT_PATTERN.fullmatch(path.name)
            if is_raw or OVERLAY_SNAPSHOT_PATTERN.fullmatch(path.name):
                self._register_snapshot(path)
            elif _TEMP_NAME_PATTERN.fullmatch(path.name):
                path.unlink()

    @property
    def free_bytes(self) -> int:
        return shutil.disk_usage(self._output_directory).free

    def has_free_space(self, size_bytes: int) -> bool:
        """Return whether `size_bytes` can be written without using the reserve."""
        return self.free_bytes - size_bytes >= self.reserved_bytes

    def evict_snapshots(self, size_bytes: int = 0, keep_alert_snapshots: bool = False) -> bool:
        """Delete the oldest snapshots, alert snapshots last, until `size_bytes` more fit the budget and the disk.

        Returns:
            Whether any snapshot was deleted.
        """
        queues = [self._periodic_snapshots]
        if not keep_alert_snapshots:
            queues.append(self._alert_snapshots)
        with self._lock:
            initial_used_bytes = self.used_bytes
            for snapshots in queues:
                while snapshots and not self._can_store(size_bytes):
                    path, freed_bytes = snapshots.popleft()
                    self.used_bytes -= freed_bytes
                    with suppress(OSError):
                        path.unlink()
            return self.used_bytes < initial_used_bytes

    def save_snapshot(self, entry: DatabaseEntry, image: RgbImage, mask: ClassMask, is_alert: bool) -> None:
        """Save `image` with and without `mask`, if there is space. Only an alert's overlay may evict another one."""
        if not self._budget_bytes:
            return
        compact_timestamp = re.sub(r"[-:]|\.\d+", "", entry.time)
        filename = f"{compact_timestamp}-{entry.id}{ALERT_SNAPSHOT_SUFFIX if is_alert else ''}.jpg"
        path = self._output_directory / SNAPSHOTS_DIRECTORY / entry.camera / filename
        # The raw image is written first, so that the overlay evicts it if only one of them fits.
        self._write_file(get_raw_snapshot_path(path), encode_thumbnail_jpeg(image, MAX_SNAPSHOT_SIDE), is_alert=False)
        self._write_file(path, encode_overlay_jpeg(image, mask, MAX_SNAPSHOT_SIDE), is_alert)

    def _write_file(self, path: Path, jpeg: bytes, is_alert: bool) -> None:
        if len(jpeg) > self._budget_bytes:
            return
        with self._lock:
            self.evict_snapshots(len(jpeg), keep_alert_snapshots=not is_alert)
            if not self._can_store(len(jpeg)):
                return
            try:
                create_marked_directory(self._output_directory / SNAPSHOTS_DIRECTORY)
                with write_file_atomically(path) as temp_path:
                    temp_path.write_bytes(jpeg)
                self._register_snapshot(path)
            except OSError as error:
                logger.warning("The snapshot %s could not be written: %s.", path.name, error.strerror)

    def _can_store(self, size_bytes: int) -> bool:
        return self.used_bytes + size_bytes <= self._budget_bytes and self.has_free_space(size_bytes)

    def _register_snapshot(self, path: Path) -> None:
        size_bytes = path.stat().st_size
        snapshots = self._alert_snapshots if path.stem.endswith(ALERT_SNAPSHOT_SUFFIX) else self._periodic_snapshots
        snapshots.append((path, size_bytes))
        self.used_bytes += size_bytes
