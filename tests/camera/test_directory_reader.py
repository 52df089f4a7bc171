"""Image directories as sources: capture times, incomplete files and duplicates."""

import csv
import os
import threading
import time
from itertools import islice
from types import SimpleNamespace

import numpy as np
import pytest
from helpers.cli import run_cli
from helpers.files import hash_directory_files
from helpers.recorder import generate_frame, query_rows, read_event_details, run_recorder
from helpers.servers import wait_until
from PIL import ExifTags, Image

from edgeseg.camera import directory_reader
from edgeseg.camera.config import CameraConfig
from edgeseg.storage import batch_writer

MEASUREMENT_OPTIONS = {"px_per_mm": 2.0, "grades": "5,10"}


def write_jpeg(path, seed, **exif_tags):
    """Write a synthetic leaf with `exif_tags` to `path`, and return the file's bytes."""
    exif = Image.Exif()
    exif.get_ifd(ExifTags.IFD.Exif).update({ExifTags.Base[name]: value for name, value in exif_tags.items()})
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(generate_frame(seed)).save(path, exif=exif, quality=95)
    return path.read_bytes()


def read_csv_row(csv_path, filename):
    rows = csv.DictReader(csv_path.read_text().splitlines())
    return next(row for row in rows if row["file"] == filename)


@pytest.mark.xdist_group("directory_reader")
class TestRecordedDirectory:
    """Three images are recorded to an output directory that is inside the source directory."""

    @pytest.fixture(scope="class")
    @staticmethod
    def recording(bundle_directory, tmp_path_factory):
        source_directory = tmp_path_factory.mktemp("recording") / "card"
        output_directory = source_directory / "record"
        local_time = "2026:07:01 12:00:00"
        write_jpeg(source_directory / "b.jpg", 1, DateTimeOriginal=local_time)
        write_jpeg(source_directory / "葉/=a.jpg", 2, DateTimeOriginal=local_time, OffsetTimeOriginal="-03:00")
        write_jpeg(source_directory / "c.jpg", 3, DateTimeOriginal="0000:00:00 00:00:00")
        os.utime(source_directory / "c.jpg", (1e9, 1e9))
        initial_hashes = hash_directory_files(source_directory)
        camera = CameraConfig(str(source_directory), timezone="Asia/Tokyo")
        with pytest.MonkeyPatch.context() as monkeypatch:
            monkeypatch.setattr(batch_writer, "FLUSH_INTERVAL_SECONDS", 0.05)
            monkeypatch.setattr(directory_reader, "FILE_STABLE_SECONDS", 0.1)
            with run_recorder(bundle_directory, output_directory, camera, **MEASUREMENT_OPTIONS):
                wait_until(lambda: len(query_rows(output_directory)) == 3)
                time.sleep(0.4)  # Let the reader list the directory again, now that it contains a snapshot.
        return SimpleNamespace(
            source_directory=source_directory, output_directory=output_directory, initial_hashes=initial_hashes
        )

    def test_directory_reader_orders_images_by_exif_or_modification_time(self, recording):
        rows = query_rows(recording.output_directory)

        assert [(row["file"], row["time"], "timed by its file" in row["notes"]) for row in rows] == [
            ("c.jpg", "2001-09-09T01:46:40.000Z", True),
            ("b.jpg", "2026-07-01T03:00:00.000Z", False),
            ("葉/=a.jpg", "2026-07-01T15:00:00.000Z", False),
        ]

    def test_directory_reader_ignores_recorder_snapshots(self, recording):
        assert list(recording.output_directory.glob("snapshots/card/*.jpg"))
        assert len(query_rows(recording.output_directory)) == 3

    def test_directory_reader_leaves_source_files_unchanged(self, recording):
        assert recording.initial_hashes.items() <= hash_directory_files(recording.source_directory).items()

    def test_watch_measurements_equal_those_of_predict(self, recording, bundle_directory, tmp_path):
        options = {"backend": "onnxruntime", "precision": "fp32", **MEASUREMENT_OPTIONS}
        run_cli("predict", bundle_directory, recording.source_directory, out=tmp_path, **options).assert_success()
        run_cli("report", recording.output_directory).assert_success()

        expected_row = read_csv_row(tmp_path / "results.csv", "b.jpg")
        del expected_row["confidence"]  # A reading does not store it.
        actual_row = read_csv_row(recording.output_directory / "readings.csv", "b.jpg")
        for column, expected in expected_row.items():
            assert actual_row[column] == expected or float(actual_row[column]) == float(expected), column


@pytest.mark.parametrize("padding_byte", [b"", b"\0"], ids=["growing", "preallocated"])
def test_directory_reader_reads_image_only_when_complete(bundle_directory, tmp_path, monkeypatch, padding_byte):
    monkeypatch.setattr(directory_reader, "DECODE_TIMEOUT_SECONDS", 0.4)
    image_path = tmp_path / "ftp/a.jpg"
    output_directory = tmp_path / "output"
    data = write_jpeg(image_path, 1)
    written_count = len(data) // 2
    image_path.write_bytes(data[:written_count] + padding_byte * (len(data) - written_count))

    with run_recorder(bundle_directory, output_directory, image_path.parent):
        assert "cut short" in wait_until(lambda: read_event_details(output_directory, "gap"))[0]
        assert not query_rows(output_directory)
        image_path.write_bytes(data)
        assert wait_until(lambda: query_rows(output_directory))[0]["status"] == "ok"


def test_directory_reader_reads_each_image_once_across_restarts_and_renames(bundle_directory, tmp_path):
    source_directory = tmp_path / "ftp"
    output_directory = tmp_path / "output"
    with run_recorder(bundle_directory, output_directory, f"{source_directory}/"):
        assert "the folder cannot be read" in wait_until(lambda: read_event_details(output_directory, "gap"))[0]
        write_jpeg(source_directory / "latest.jpg", 1)
        wait_until(lambda: query_rows(output_directory))
    (source_directory / "latest.jpg").rename(source_directory / "old.jpg")

    with run_recorder(bundle_directory, output_directory, source_directory):
        write_jpeg(source_directory / "latest.jpg", 2)
        wait_until(lambda: len(query_rows(output_directory)) > 1)

    assert [row["file"] for row in query_rows(output_directory)] == ["latest.jpg"] * 2


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_directory_reader_measures_each_image_with_corrupt_exif(bundle_directory, tmp_path, monkeypatch):
    monkeypatch.setattr(directory_reader, "DECODE_TIMEOUT_SECONDS", 0.2)
    output_directory = tmp_path / "output"
    data = write_jpeg(tmp_path / "ftp/0.jpg", 1, DateTimeOriginal="0001:01:01 00:00:00", OffsetTimeOriginal="+02:00")
    exif_offset = data.index(b"Exif") + 6
    image_count = 130
    for index in range(1, image_count):
        corrupt_data = bytearray(data)
        corrupt_data[exif_offset + index // 2] ^= 1 << (index * 3 % 8)
        (tmp_path / f"ftp/{index}.jpg").write_bytes(corrupt_data)

    def count_readings_and_gaps():
        return len(query_rows(output_directory)) + len(read_event_details(output_directory, "gap"))

    with run_recorder(bundle_directory, output_directory, tmp_path / "ftp"):
        wait_until(lambda: count_readings_and_gaps() >= image_count)
        time.sleep(0.3)

    assert len(query_rows(output_directory)) == image_count


def write_tiff(path, page_count):
    first_page, *other_pages = (Image.fromarray(generate_frame(seed)) for seed in range(page_count))
    path.parent.mkdir(exist_ok=True)
    first_page.save(path, save_all=True, append_images=other_pages)


@pytest.fixture
def read_items(tmp_path, monkeypatch):
    """Return a function that reads `item_count` frames and gaps from `tmp_path`."""
    monkeypatch.setattr(directory_reader, "FILE_STABLE_SECONDS", 0)
    monkeypatch.setattr(directory_reader, "DECODE_TIMEOUT_SECONDS", 0)
    stop_event = threading.Event()
    timeout_timer = threading.Timer(30, stop_event.set)
    timeout_timer.start()

    def read_directory_items(item_count, recorded_keys=()):
        source = SimpleNamespace(name="card", target=str(tmp_path), timezone=None)
        reader = directory_reader.DirectoryReader(source, stop_event, lambda key: key in recorded_keys)
        return list(islice(reader, item_count))

    yield read_directory_items
    timeout_timer.cancel()


def test_directory_reader_yields_each_page(tmp_path, read_items):
    write_tiff(tmp_path / "scan.tif", 3)

    frames = read_items(3)

    assert [frame.note for frame in frames] == [f"page {number} of 3; timed by its file" for number in (1, 2, 3)]
    assert all(np.array_equal(frame.image, generate_frame(seed)) for seed, frame in enumerate(frames))


def test_directory_reader_resumes_after_recorded_page(tmp_path, read_items):
    write_tiff(tmp_path / "scan.tif", 2)
    [first_frame] = read_items(1)

    [next_frame] = read_items(1, first_frame.deduplication_keys)

    assert next_frame.note.startswith("page 2 of 2")


def test_directory_reader_reads_image_without_suffix_and_reports_unsupported_format(tmp_path, read_items):
    write_jpeg(tmp_path / "a.jpg", 1)
    (tmp_path / "a.jpg").rename(tmp_path / "capture")
    (tmp_path / "b.NEF").write_bytes(b"MM\0*" + bytes(100))
    (tmp_path / "log.txt").write_text("battery low")

    frame, gap = read_items(2)

    assert frame.relative_path == "capture"
    assert gap.reason == "b.NEF: it is a camera RAW file, which edgeseg cannot decode"


def test_directory_reader_passes_on_opaque_region(tmp_path, read_items):
    alpha = np.array([[0, 255]], np.uint8)
    Image.fromarray(np.dstack([alpha] * 4)).save(tmp_path / "cutout.png")
    assert np.array_equal(read_items(1)[0].opaque_region, alpha)
