"""Holds the recorder's model, and replaces the model when its bundle changes on disk."""

import shutil
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from pathlib import Path
from time import monotonic

from edgeseg.artifacts.bundle import (
    GRAPHS_DIRECTORY,
    MANIFEST_FILENAME,
    REFERENCE_OUTPUTS_DIRECTORY,
    SPLIT_FILENAME,
    Bundle,
)
from edgeseg.artifacts.loading import open_model_as_bundle
from edgeseg.artifacts.quality import get_model_qualities
from edgeseg.artifacts.shipped import SHIPPED_MODELS_DIRECTORY
from edgeseg.backends.tensorrt.backend import TENSORRT
from edgeseg.core.concurrency import run_in_subprocess
from edgeseg.core.errors import EdgesegError
from edgeseg.deployment.verification import verify_candidates
from edgeseg.inference.candidates import list_candidates
from edgeseg.recorder.config import RecorderConfig
from edgeseg.recorder.model_loader import LoadedModel, load_recorder_model
from edgeseg.storage.run_notes import format_model_note

POLL_INTERVAL_SECONDS = 2.0
LAST_GOOD_DIRECTORY = ".last-good"
BACKUP_KEY_FILENAME = "label"
"""The file in `LAST_GOOD_DIRECTORY` that stores the paths and the hash of the copied model."""


def _verify_bundles(bundle_paths: list[Path], backend: str, precision: str) -> None:
    """Check each bundle's validation results, hashes and reference outputs. On a GPU, this also builds the engines."""
    bundles = [open_model_as_bundle(path) for path in bundle_paths]
    for bundle, quality in zip(bundles, get_model_qualities(bundles), strict=True):
        if quality.failure:
            raise EdgesegError(f"It would give no severity. {quality.failure}")
        bundle.verify_file_hashes()
        results = verify_candidates(list_candidates(bundle, backend, precision))
        if all(result.failure for result in results):
            raise EdgesegError(f"{results[0].candidate.name} fails here: {results[0].failure}.")


def _read_manifest_bytes(bundle_path: Path) -> bytes | None:
    manifest_path = bundle_path / MANIFEST_FILENAME
    return manifest_path.read_bytes() if manifest_path.is_file() else None


def _read_file_signature(bundle_paths: list[Path]) -> list[tuple[Path, int, int, int]]:
    """Return the path, inode, size and modification time of each file that `export` writes to the bundles."""
    signature = []
    for pattern in (MANIFEST_FILENAME, SPLIT_FILENAME, f"{GRAPHS_DIRECTORY}/*", f"{REFERENCE_OUTPUTS_DIRECTORY}/*"):
        with suppress(OSError):
            for path in sorted(path for bundle_path in bundle_paths for path in bundle_path.glob(pattern)):
                stat_result = path.stat()
                signature.append((path, stat_result.st_ino, stat_result.st_size, stat_result.st_mtime_ns))
    return signature


class ModelManager:
    """Loads the model, and switches to an updated bundle only after that bundle passes verification.

    A backup of the running bundle is stored in the output directory, so that the recorder can also restart after an
    invalid update.

    Args:
        model_path: The bundle, run directory or checkpoint to load.
        config: The recorder's settings.
        frame_rate: The total number of frames per second that the model will receive.
        output_directory: The recorder's output directory.
        has_free_space: Returns whether a backup of that many bytes fits on the disk.

    Attributes:
        current: The running model.
        load_error: The reason why the bundle on disk is not the running model, or None.
    """

    def __init__(
        self,
        model_path: Path,
        config: RecorderConfig,
        frame_rate: float,
        output_directory: Path,
        has_free_space: Callable[[int], bool],
    ) -> None:
        self._model_paths = [model_path, Path(config.leaf)] if config.leaf else [model_path]
        self._config = config
        self._frame_rate = frame_rate
        self._backup_directory = output_directory / LAST_GOOD_DIRECTORY
        self._has_free_space = has_free_space
        self._polled_signature = self._attempted_signature = _read_file_signature(self._model_paths)
        self._last_poll_time = monotonic()
        self._pending_update: Future[LoadedModel] | None = None
        self.load_error: str | None = None
        self.current = self._load_initial_model()

    def poll_for_update(self) -> str | None:
        """Start or finish a model update. Call this method between frames.

        Returns:
            The result of `describe_state` if an update has just been applied or rejected, and otherwise None.
        """
        if self._pending_update is None:
            if monotonic() - self._last_poll_time > POLL_INTERVAL_SECONDS:
                self._start_update_if_changed()
            return None
        if not self._pending_update.done():
            return None
        update = self._pending_update
        self._pending_update = None
        if error := update.exception():
            self.load_error = str(error)
        else:
            self.current.segmenter.close()
            self.current = update.result()
            self.load_error = None
        return self.describe_state()

    def describe_state(self) -> str:
        """Return the text of a `note` event that names the running model, and `load_error` if there is one."""
        if self.load_error is None:
            return format_model_note(self.current.description)
        # The text is stored in the database and appears in reports, so it must not contain local paths.
        reason = self.load_error
        for model_path in self._model_paths:
            reason = reason.replace(str(model_path), model_path.name)
        return format_model_note(self.current.description, reason)

    def close(self) -> None:
        self.current.segmenter.close()

    def _load_initial_model(self) -> LoadedModel:
        """Load the model from its paths. If that fails and a backup exists, set `load_error` and load the backup."""
        backend = self._config.backend
        backup_paths = []
        for index, model_path in enumerate(self._model_paths):
            backup_path = self._backup_directory / str(index)
            backup_paths.append(backup_path if backup_path.exists() else model_path)
        has_backup = self._read_backup_key().startswith(self._build_backup_key(model_sha256=""))
        try:
            if has_backup and any(
                _read_manifest_bytes(model_path) != _read_manifest_bytes(backup_path)
                for model_path, backup_path in zip(self._model_paths, backup_paths, strict=True)
            ):
                self._verify_in_subprocess(backend)
            model = load_recorder_model(self._model_paths, self._config, backend, self._frame_rate)
        except Exception as error:  # The exceptions of the inference runtimes have no common base class.
            if not has_backup:
                raise
            try:
                model = load_recorder_model(backup_paths, self._config, backend, self._frame_rate)
            except EdgesegError:
                raise error from None
            self.load_error = str(error)
        else:
            self._write_backup(model)
        return model

    def _verify_in_subprocess(self, backend: str) -> None:
        """Verify the bundles in a subprocess, so that a graph that crashes its runtime does not stop the recorder."""
        run_in_subprocess("Verifying it", "", _verify_bundles, self._model_paths, backend, self._config.precision)

    def _start_update_if_changed(self) -> None:
        previous_signature = self._polled_signature
        self._polled_signature = _read_file_signature(self._model_paths)
        self._last_poll_time = monotonic()
        is_copy_finished = self._polled_signature == previous_signature
        if is_copy_finished and self._polled_signature != self._attempted_signature:
            self._attempted_signature = self._polled_signature
            self._pending_update = Future()
            # `auto` would select a CPU backend for a bundle that has no engines yet.
            backend = TENSORRT.name if self.current.segmenter.backend == TENSORRT.name else self._config.backend
            threading.Thread(target=self._load_update, args=(self._pending_update, backend), daemon=True).start()

    def _load_update(self, update: Future[LoadedModel], backend: str) -> None:
        try:
            self._verify_in_subprocess(backend)
            model = load_recorder_model(self._model_paths, self._config, backend, self._frame_rate)
            if _read_file_signature(self._model_paths) != self._attempted_signature:
                model.segmenter.close()
                raise EdgesegError("It changed while it was being verified.")
            self._write_backup(model)
            update.set_result(model)
        except Exception as error:  # The exceptions of the inference runtimes have no common base class.
            update.set_exception(error)

    def _build_backup_key(self, model_sha256: str) -> bytes:
        return b"".join(bytes(path.absolute()) + b"\0" for path in self._model_paths) + b"\0" + model_sha256.encode()

    def _read_backup_key(self) -> bytes:
        key_path = self._backup_directory / BACKUP_KEY_FILENAME
        return key_path.read_bytes() if key_path.exists() else b""

    def _write_backup(self, model: LoadedModel) -> None:
        """Replace the backup with a copy of the bundles of `model`. Shipped bundles are not copied."""
        backup_key = self._build_backup_key(model.sha256)
        if self._read_backup_key() == backup_key:
            return
        shutil.rmtree(self._backup_directory, ignore_errors=True)
        bundle_paths = {
            index: artifact.path
            for index, artifact in enumerate(model.segmenter.models)
            if isinstance(artifact, Bundle) and artifact.path.parent != SHIPPED_MODELS_DIRECTORY
        }
        is_inside_bundle = any(
            self._backup_directory.resolve().is_relative_to(path.resolve()) for path in bundle_paths.values()
        )
        if not bundle_paths or is_inside_bundle:
            return
        with suppress(OSError):  # The backup is optional, so a failure to write it must not stop the recorder.
            size_bytes = sum(path.stat().st_size for root in bundle_paths.values() for path in root.rglob("*"))
            if self._has_free_space(size_bytes):
                for index, bundle_path in bundle_paths.items():
                    shutil.copytree(bundle_path, self._backup_directory / str(index), copy_function=shutil.copyfile)
                (self._backup_directory / BACKUP_KEY_FILENAME).write_bytes(backup_key)
