"""Fixtures and options that the whole test suite shares."""

import logging
import os
import shutil
from pathlib import Path

import pytest
from helpers.cli import run_cli
from helpers.recorder import generate_frame, generate_jpeg_frames
from helpers.servers import HttpCameraServer, encode_h264_video, find_executable
from hypothesis import settings

import edgeseg  # noqa: F401  (turns telemetry off before a test can import a runtime)
from edgeseg.backends.onnxruntime import get_import_crash_reason
from edgeseg.backends.tensorrt.backend import TENSORRT
from edgeseg.camera import directory_reader
from edgeseg.data.synthetic import write_synthetic_dataset
from edgeseg.inference import autotune
from edgeseg.storage import batch_writer

if "PYTEST_XDIST_WORKER" in os.environ:  # the other cores are the other workers'
    os.environ["OMP_NUM_THREADS"] = "1"

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=60, database=None)
settings.register_profile("second-run", settings.get_profile("quick"), max_examples=15)
settings.load_profile("quick")


def pytest_addoption(parser):
    parser.addoption("--all-programs", action="store_true", help="fail the tests whose servers are not installed")
    parser.addoption(
        "--reuse",
        type=Path,
        help="the `shared` temporary directory of another test session, to use its dataset and bundle without torch",
    )


def pytest_runtest_setup(item):
    if item.get_closest_marker("needs_torch"):
        pytest.importorskip("torch")
    if item.get_closest_marker("gpu") and not pytest.importorskip("torch").cuda.is_available():
        pytest.skip("no NVIDIA GPU")
    for name in (name for marker in item.iter_markers("needs") for name in marker.args):
        if not find_executable(name):
            (pytest.fail if item.config.getoption("--all-programs") else pytest.skip)(f"{name} is not installed")


@pytest.fixture(scope="session", autouse=True)
def _isolate_user_cache(tmp_path_factory):
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(autouse=True)
def _propagate_logs():
    logger = logging.getLogger("edgeseg")
    logger.handlers = []
    logger.propagate = True


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


@pytest.fixture
def start_fake_gpu(monkeypatch, empty_cache):
    """A function that starts the fake GPU and, given a version, the fake TensorRT. Misuse or a leak fails the test."""
    pytest.importorskip("tensorrt_lean")
    from fakes import install_fake_gpu

    monkeypatch.setattr(autotune, "GPU_TIMING_SECONDS", 0)
    with install_fake_gpu(monkeypatch) as start_gpu:
        yield start_gpu


@pytest.fixture(params=["fake", pytest.param("real", marks=pytest.mark.gpu)])
def cuda_driver(request):
    """A CUDA driver, with no need of TensorRT."""
    if request.param == "fake":
        request.getfixturevalue("start_fake_gpu")()


@pytest.fixture(
    params=["10.3.0", "11.4.0", pytest.param("1.7.1", id="rtx-1.7.1"), pytest.param("real", marks=pytest.mark.gpu)]
)
def tensorrt_runtime(request, empty_cache):
    if request.param != "real":
        request.getfixturevalue("start_fake_gpu")(request.param)
    elif unavailable_reason := TENSORRT.get_unavailable_reason():
        pytest.skip(unavailable_reason)


@pytest.fixture(scope="session")
def shared_directory(request, tmp_path_factory):
    """The directory of the dataset and the bundle that most tests read."""
    return request.config.getoption("--reuse") or tmp_path_factory.mktemp("shared", numbered=False)


@pytest.fixture(scope="session")
def dataset_directory(shared_directory):
    directory = shared_directory / "leaves"
    if not directory.exists():
        write_synthetic_dataset(directory, 40, (96, 128))
    return directory


@pytest.fixture
def small_dataset_directory(tmp_path):
    write_synthetic_dataset(tmp_path / "few", 6, (64, 64))
    return tmp_path / "few"


@pytest.fixture(scope="session")
def run_directory(dataset_directory, tmp_path_factory):
    pytest.importorskip("torch")
    directory = tmp_path_factory.mktemp("runs") / "run"
    run_cli(
        "train",
        data=dataset_directory,
        out=directory,
        model="ffae-unet-16",
        imgsz="64x96",
        epochs=10,
        batch=4,
        device="cpu",
    ).assert_success()
    return directory


@pytest.fixture(scope="session")
def export_result(run_directory, dataset_directory, shared_directory):
    directory = shared_directory / "bundle"
    return directory, run_cli("export", run_directory, data=dataset_directory, out=directory).assert_success()


@pytest.fixture(scope="session")
def bundle_directory(request, shared_directory):
    if request.config.getoption("--reuse"):
        return shared_directory / "bundle"
    return request.getfixturevalue("export_result")[0]


@pytest.fixture
def bundle_copy(bundle_directory, tmp_path):
    return shutil.copytree(bundle_directory, tmp_path / "bundle")


@pytest.fixture
def write_system_files(tmp_path, monkeypatch):
    """Replace the file system root with an empty directory, and yield a function that writes files into it."""
    monkeypatch.setattr("edgeseg.core.jetson.FILESYSTEM_ROOT", tmp_path / "root")

    def write_files(files):
        for name, text in files.items():
            (tmp_path / "root" / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / "root" / name).write_text(text)

    get_import_crash_reason.cache_clear()
    yield write_files
    get_import_crash_reason.cache_clear()


@pytest.fixture(autouse=True)
def _short_flush_interval(monkeypatch):
    monkeypatch.setattr(batch_writer, "FLUSH_INTERVAL_SECONDS", 0.05)
    monkeypatch.setattr(directory_reader, "FILE_STABLE_SECONDS", 0.1)


@pytest.fixture
def http_camera():
    with HttpCameraServer(lambda request: generate_jpeg_frames()) as server:
        yield server


@pytest.fixture(scope="session")
def video_path(tmp_path_factory):
    """A two-second H.264 video of twenty different leaves."""
    return encode_h264_video(
        map(generate_frame, range(20)), tmp_path_factory.mktemp("video") / "row 7.mp4", 10, "-crf", 10
    )
