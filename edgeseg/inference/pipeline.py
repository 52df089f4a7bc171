"""One loaded model: a thread-safe, timed path from a decoded image to its mask and status."""

import threading
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from time import perf_counter
from typing import Any, NamedTuple, cast

import numpy as np

from edgeseg.artifacts.bundle import MANIFEST_FILENAME, Bundle
from edgeseg.artifacts.loading import ModelArtifact
from edgeseg.backends.base import GpuFrame, GpuRunner, Runner
from edgeseg.backends.pytorch import PYTORCH
from edgeseg.core.errors import EdgesegError, UsageError
from edgeseg.core.hashing import compute_sha256
from edgeseg.core.model_spec import EXTERNAL_RECIPE_NAME
from edgeseg.core.types import ClassFeatures, ClassMask, ClassScores, NetworkOutput, RgbImage, Size
from edgeseg.imaging.feature_check import is_unfamiliar
from edgeseg.imaging.input_checks import ImageStatus, check_input_quality
from edgeseg.imaging.pipeline import ImagePipeline
from edgeseg.imaging.pixels import OpaqueRegion
from edgeseg.imaging.preprocess import matches_default_resize, preprocess_image
from edgeseg.inference.candidates import RuntimeCandidate
from edgeseg.inference.confidence import ConfidenceEstimator

PIPELINE_STEPS = ("decode", "resize", "network", "mask", "check")


class Segmentation(NamedTuple):
    """One model's result for one image."""

    mask: ClassMask
    status: str
    """The result of the input checks."""
    confidence: float
    features: ClassFeatures | None
    """The mean over the image's inputs, or None if the network does not return features."""


class StepTimer:
    """Accumulates the milliseconds that one image spends in each of `PIPELINE_STEPS`."""

    def __init__(self) -> None:
        self.timings = dict.fromkeys(PIPELINE_STEPS, 0.0)
        self._step_start_time = perf_counter()

    def record_step(self, step: str | None) -> None:
        """Add the time since the previous call to `step`, or discard that time if `step` is None."""
        end_time = perf_counter()
        if step:
            self.timings[step] += 1000 * (end_time - self._step_start_time)
        self._step_start_time = end_time


class ModelPipeline:
    """A model with its runner, its preprocessing and postprocessing, and its input checks.

    Args:
        model: The bundle or checkpoint.
        runner: The loaded network. `close` closes it.
        candidate: The variant and backend of `runner`, or None for a checkpoint, which runs on torch in FP32.
    """

    def __init__(self, model: ModelArtifact, runner: Runner, candidate: RuntimeCandidate | None) -> None:
        self.model = model
        self.spec = model.spec
        self.gpu = runner.gpu
        self.image_pipeline = ImagePipeline.from_spec(model.spec)
        self.backend = candidate.backend if candidate else PYTORCH.name
        self.precision = candidate.variant.precision if candidate else "fp32"
        self.target = candidate.variant.target if candidate else None
        self.simulated = bool(candidate and candidate.simulated)
        self.segments_leaves = bool(model.spec.classes.get_ids_with_role("leaf"))
        self._runner = runner
        self._gpu_runner = runner if isinstance(runner, GpuRunner) else None
        self._runner_semaphore = threading.Semaphore(runner.concurrency)
        self._close_lock = threading.Lock()
        self._is_closed = False

    def describe_model(self) -> dict[str, str | float | None]:
        """Return the model's entry in the `models` list of run.json."""
        hashed_path = self.model.path / MANIFEST_FILENAME if isinstance(self.model, Bundle) else self.model.path
        return {
            "network": self.spec.display_name,
            "sha256": compute_sha256(hashed_path.read_bytes()),
            "backend": self.backend,
            "precision": self.precision,
            "tile_scale": self.image_pipeline.tile_scale,
        }

    def _run_batch(
        self, inputs: Sequence[RgbImage | GpuFrame], timer: StepTimer
    ) -> tuple[list[NetworkOutput], Sequence[RgbImage]]:
        """Return the network's outputs, and the inputs in host memory."""
        host_inputs: Sequence[RgbImage]
        timer.record_step("resize")
        with self._runner_semaphore:
            if self._is_closed:
                raise UsageError("This Segmenter has been closed. Create a new one.")
            timer.record_step(None)  # The wait for the semaphore belongs to no step.
            if self._gpu_runner:
                outputs, host_inputs, gpu_ms = self._gpu_runner.run_timed_batch(inputs)
                timer.timings["gpu"] = timer.timings.get("gpu", 0) + gpu_ms
            else:
                host_inputs = cast(Sequence[RgbImage], inputs)
                outputs = self._runner.run_feature_batch(host_inputs)
            timer.record_step("network")
        if not all(np.isfinite(scores).all() for scores, _ in outputs):
            raise EdgesegError(
                f"{self.model.path} produced scores that are not finite in {self.precision}. "
                "Use a higher precision (--precision)."
            )
        return outputs, host_inputs

    def _matches_default_resize(self, image_shape: Size) -> bool:
        return matches_default_resize(image_shape, self.spec.input_size, self.spec.resize_mode)

    def _validate_gpu_frame(self, image_shape: Size) -> None:
        if not self._gpu_runner:
            raise UsageError(f"The array is on the GPU, but the backend is {self.backend}. Use the backend tensorrt.")
        if self.image_pipeline.tile_scale:
            raise UsageError("The array is on the GPU, but tiling runs on the CPU. Copy the array to host memory.")
        if not self._matches_default_resize(image_shape):
            raise UsageError(
                f"The array is on the GPU, but the resize mode {self.spec.resize_mode} runs on the CPU "
                f"for an image of shape {image_shape}. Copy the array to host memory."
            )

    def segment_image(
        self, image: RgbImage | GpuFrame, image_shape: Size, opaque_region: OpaqueRegion | None, timer: StepTimer
    ) -> Segmentation:
        """Return the full-size mask of a decoded image, with its status, confidence and features.

        Args:
            image: The image, which may have been decoded at a reduced size.
            image_shape: The full height and width of the image.
            opaque_region: The pixels that are not fully transparent, or None for all. The others become background.
            timer: Receives the duration of each step.
        """
        host_inputs: Sequence[RgbImage] = []
        input_features: list[ClassFeatures] = []
        class_count = len(self.spec.classes.names)
        estimator = ConfidenceEstimator(class_count, self.model.origin.recipe == EXTERNAL_RECIPE_NAME)

        def run_batch(batch: Sequence[RgbImage | GpuFrame]) -> list[ClassScores]:
            nonlocal host_inputs
            outputs, host_inputs = self._run_batch(batch, timer)
            for input_scores, features in outputs:
                estimator.add_scores(input_scores)
                if features is not None:
                    input_features.append(features)
            timer.record_step("check")
            return [scores for scores, _ in outputs]

        inputs: Iterable[Any]  # Either host images or one GPU frame.
        if isinstance(image, GpuFrame):
            self._validate_gpu_frame(image_shape)
            inputs = [image]  # The runner resizes the frame on the GPU.
        else:
            inputs = self.image_pipeline.preprocess_image(image, image_shape)
        mask = self.image_pipeline.segment_inputs(run_batch, inputs, image_shape)
        if opaque_region is not None:
            mask &= opaque_region
        # The limits of the input checks were fitted on untiled images in the default resize mode.
        if self.image_pipeline.tile_scale or not self._matches_default_resize(image_shape):
            input_image = preprocess_image(cast(RgbImage, image), self.spec.input_size, image_shape)
        else:
            [input_image] = host_inputs
        timer.record_step("mask")
        status = check_input_quality(
            input_image, mask, class_count, self.spec.input_limits, self.segments_leaves, opaque_region
        )
        features = np.add.reduce(input_features) / len(input_features) if input_features else None
        limits, has_transparency = self.spec.feature_limits, opaque_region is not None
        if status == ImageStatus.OK and limits and is_unfamiliar(features, limits, has_transparency):
            status = ImageStatus.OUT_OF_DISTRIBUTION
        timer.record_step("check")
        return Segmentation(mask, status, estimator.compute_confidence(), features)

    def close(self) -> None:
        """Wait for the calls in progress, and release the runner."""
        with self._close_lock, ExitStack() as acquired_permits:
            for _ in range(self._runner.concurrency):
                acquired_permits.enter_context(self._runner_semaphore)
            if not self._is_closed:
                self._is_closed = True
                self._runner.close()
