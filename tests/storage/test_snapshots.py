from types import SimpleNamespace

import numpy as np
import pytest
from helpers.recorder import build_reading, generate_frame

from edgeseg.data.unlabeled_sources import list_source_images, read_source_image
from edgeseg.storage import snapshots
from edgeseg.storage.snapshots import SnapshotStore, compute_throttle_factor


def save_snapshot(store, sequence_number, is_alert):
    image = generate_frame(0)
    store.save_snapshot(build_reading(sequence_number), image, np.zeros(image.shape[:2], np.uint8), is_alert)


def list_sequence_numbers(output_directory):
    return [int(path.stem.split("-")[2]) for path in sorted(output_directory.glob("snapshots/north/2*.jpg"))]


@pytest.fixture
def disk_usage(monkeypatch):
    """The simulated disk. A test may change `free`."""
    usage = SimpleNamespace(total=1e10, free=1e9)
    monkeypatch.setattr(snapshots.shutil, "disk_usage", lambda directory: usage)
    return usage


@pytest.fixture
def full_store(tmp_path, disk_usage):
    """A reopened store with room for 5.5 files, after alert snapshot 1 and periodic snapshots 2 to 7."""
    first_store = SnapshotStore(tmp_path, budget_mb=1)
    save_snapshot(first_store, 1, is_alert=True)
    (tmp_path / "snapshots/north/user.jpg").write_text("the user's file")
    store = SnapshotStore(tmp_path, budget_mb=2.75 * first_store.used_bytes / 1e6)
    for sequence_number in range(2, 8):
        save_snapshot(store, sequence_number, is_alert=False)
    return store


@pytest.mark.usefixtures("full_store")
def test_save_snapshot_evicts_oldest_periodic_snapshots(tmp_path):
    assert list_sequence_numbers(tmp_path) == [1, 6, 7]


def test_save_snapshot_saves_raw_image_for_training(tmp_path):
    image = generate_frame(0)
    SnapshotStore(tmp_path, budget_mb=1).save_snapshot(build_reading(1), image, np.ones_like(image[..., 0]), False)
    [raw_image] = list_source_images([tmp_path]).images
    assert np.abs(read_source_image(raw_image).pixels - image.astype(int)).mean() < 8


def test_evict_snapshots_deletes_all_snapshots_below_reserve(full_store, disk_usage, tmp_path):
    disk_usage.free = 200e6
    full_store.evict_snapshots()
    assert list(tmp_path.rglob("2*.jpg")) == []


def test_evict_snapshots_preserves_other_files(full_store, disk_usage, tmp_path):
    disk_usage.free = 200e6
    full_store.evict_snapshots()
    assert (tmp_path / "snapshots/north/user.jpg").exists()


@pytest.mark.parametrize(
    ("free_bytes", "expected_factor"),
    [
        pytest.param(1e9, 1, id="above_reserve"),
        pytest.param(200e6, 1, id="above_half_of_reserve"),
        pytest.param(128e6, 4, id="half_of_reserve"),
        pytest.param(60e6, 16, id="below_quarter_of_reserve"),
        pytest.param(0, 4096, id="full_disk"),
    ],
)
def test_compute_throttle_factor_quadruples_as_free_space_halves(free_bytes, expected_factor):
    assert compute_throttle_factor(free_bytes, reserved_bytes=256e6) == expected_factor


@pytest.mark.parametrize(
    ("free_bytes", "expected_factor"),
    [
        pytest.param(1e9, 1, id="above_reserve"),
        pytest.param(200e6, 1, id="above_half_of_reserve"),
        pytest.param(60e6, 16, id="below_quarter_of_reserve"),
    ],
)
def test_snapshot_store_reserve_determines_throttle_factor(full_store, disk_usage, free_bytes, expected_factor):
    disk_usage.free = free_bytes
    assert compute_throttle_factor(full_store.free_bytes, full_store.reserved_bytes) == expected_factor
