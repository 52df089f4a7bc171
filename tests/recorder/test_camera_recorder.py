from helpers.recorder import query_rows, read_event_details, run_recorder
from helpers.servers import wait_until

from edgeseg.recorder import camera_recorder


def test_camera_recorder_notes_unsynchronized_clock(bundle_directory, http_camera, tmp_path, monkeypatch):
    monkeypatch.setattr(camera_recorder, "is_clock_synchronized", lambda: False)

    with run_recorder(bundle_directory, tmp_path, http_camera.url):
        readings = wait_until(lambda: query_rows(tmp_path))

    assert "clock not synchronised" in readings[0]["notes"]


def test_camera_recorder_does_not_repeat_alert_after_restart(bundle_directory, http_camera, tmp_path):
    def record_readings():
        initial_row_count = len(query_rows(tmp_path))
        settings = {"alert_above": 0.01, "alert_seconds": 0.2, "snapshot_every": 0}
        with run_recorder(bundle_directory, tmp_path, http_camera.url, **settings):
            wait_until(lambda: len(query_rows(tmp_path)) > initial_row_count + 15)

    record_readings()
    record_readings()

    assert len(read_event_details(tmp_path, "alert")) == 1
    assert [path.stem.endswith("-alert") for path in tmp_path.glob("snapshots/*/*.jpg")] == [True]
