"""`Segmenter`, the Python entry point that turns an image into a mask."""

import logging
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from edgeseg.artifacts.bundle import MANIFEST_FILENAME, PRECISIONS, TARGETS, Bundle
from edgeseg.artifacts.loading import open_model
from edgeseg.artifacts.quality import get_model_qualities
from edgeseg.backends.base import GpuFrame, parse_cuda_array
from edgeseg.backends.pytorch import PYTORCH, load_checkpoint_runner
from edgeseg.backends.registry import BACKENDS
from edgeseg.core.concurrency import MAX_WORKERS, count_usable_cores, map_in_threads
from edgeseg.core.errors import EdgesegError, UsageError, validate_choice
from edgeseg.core.hashing import compute_file_sha256
from edgeseg.core.model_spec import INPUT_SIZE_MULTIPLE, ModelSpec, validate_tile_scale
from edgeseg.core.system_info import raise_malloc_mmap_threshold
from edgeseg.core.types import ClassMask, RgbImage
from edgeseg.imaging.feature_check import compute_class_means
from edgeseg.imaging.input_checks import ImageStatus
from edgeseg.imaging.io import MAX_IMAGE_PIXELS, DecodedImage, ImageFile, ImagePage, read_image
from edgeseg.imaging.pipeline import decode_image
from edgeseg.inference.autotune import select_fastest_candidate
from edgeseg.inference.candidates import RuntimeCandidate, list_candidates
from edgeseg.inference.cascade import LeafLesionCascade
from edgeseg.inference.pipeline import PIPELINE_STEPS, ModelPipeline, StepTimer

logger = logging.getLogger(__name__)


class GpuArray(Protocol):
    """An array in GPU memory, such as a CuPy array or a PyTorch CUDA tensor."""

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]: ...


ImageSource = str | os.PathLike[str] | ImagePage | DecodedImage | RgbImage | GpuArray


@dataclass(frozen=True)
class Result:
    """The segmentation of one image.

    Attributes:
        mask: The class id of each pixel, as a uint8 array with the height and width of the upright image.
            Fully transparent pixels are background.
        classes: The class names, indexed by class id.
        status: `ok`, or the reason that the mask is unreliable, such as `too dark`. It is `unreliable model` for
            every image if a model is no better than a trivial guess, and otherwise equals `input_status`.
        timings: The milliseconds spent in `decode`, `resize`, `network`, `mask` and `check`, and their `total`.
            With the backend `tensorrt`, `gpu` is the part of `network` that was spent in the engine.
        input_status: `ok`, or the reason that the image is outside the range of the model's training images.
        confidence: The model's estimate of the mask's mean IoU, from 0 to 1. It ranks images by their error, but is
            usually higher than the true value. With two models, it is the lower of their estimates.
        features: The main model's inner features, averaged over each predicted class and concatenated, as a float32
            vector. A class that covers under 1% of the image has zeros. None unless the network is `edge` or
            `edge-large`, and for a bundle of edgeseg 0.1.0.
    """

    mask: ClassMask
    classes: tuple[str, ...]
    status: str
    timings: dict[str, float]
    input_status: str = ImageStatus.OK
    confidence: float = 1.0
    features: NDArray[np.float32] | None = None


def _get_image_file(source: str | os.PathLike[str] | ImagePage) -> ImageFile:
    return source if isinstance(source, ImagePage) else Path(source)


def _validate_image_array(array: object) -> RgbImage:
    if not isinstance(array, np.ndarray):
        raise UsageError(f"source must be a path or an RGB uint8 array, got {type(array).__name__}.")
    if array.dtype != np.uint8 or array.ndim != 3 or array.shape[2] != 3 or not 0 < array.size <= 3 * MAX_IMAGE_PIXELS:
        raise UsageError(
            "source must be a non-empty RGB uint8 array of shape (height, width, 3) with at most "
            f"{MAX_IMAGE_PIXELS // 10**6} megapixels, got {array.dtype} of shape {array.shape}."
        )
    return array


def _validate_tiling_support(spec: ModelSpec) -> None:
    height, width = spec.input_size
    if height % INPUT_SIZE_MULTIPLE or width % INPUT_SIZE_MULTIPLE or INPUT_SIZE_MULTIPLE % spec.stride:
        raise UsageError(
            f"Tiling (--tile) needs a model whose input height and width are multiples of {INPUT_SIZE_MULTIPLE} and "
            f"whose stride divides {INPUT_SIZE_MULTIPLE}, got {height}x{width} with stride {spec.stride}."
        )


def _select_candidate(
    bundle: Bundle,
    backend: str,
    precision: str,
    target: str,
    threads: int | None,
    previous_models: Sequence[Mapping[str, object]],
) -> RuntimeCandidate:
    """Return the candidate that ran `bundle` in `previous_models`, if it is allowed and usable, or else the fastest."""
    for model in previous_models:
        previous_backend, previous_precision = str(model.get("backend")), str(model.get("precision"))
        is_allowed = backend in ("auto", previous_backend) and precision in ("auto", previous_precision)
        if is_allowed and model.get("sha256") == compute_file_sha256(bundle.path / MANIFEST_FILENAME):
            with suppress(EdgesegError):
                candidates = list_candidates(bundle, previous_backend, previous_precision, target)
                return select_fastest_candidate(candidates, threads)
    return select_fastest_candidate(list_candidates(bundle, backend, precision, target), threads)


class Segmenter:
    """A loaded model that segments images. Its methods are thread-safe, and it can be used in a `with` statement.

    A `backend` or `precision` other than "auto" is never replaced by a fallback: if it is unavailable, loading fails.

    Args:
        model: The path of a bundle, a run directory or a checkpoint, or "coffee" for the shipped model.
        backend: "onnxruntime", "openvino" or "tensorrt" for a bundle, or "torch" for a checkpoint. "auto" selects the
            fastest backend that reproduces the bundle's known answers on this device.
        precision: "fp32", "fp16" or "int8", or "auto" for the fastest. A checkpoint runs only in "fp32".
        target: The device type whose graphs to run: "cpu", "rtx", "jetson" or "auto". Unless `backend` is
            "tensorrt", "rtx" and "jetson" simulate that target's graph on the CPU.
        threads: The number of CPU threads, or None for all usable cores.
        device: The PyTorch device that runs a checkpoint, such as "cpu" or "cuda:0". For a bundle it must be "auto".
        throughput: Share the CPU cores among several images. `predict_many` becomes faster, and a single `predict`
            becomes slower.
        leaf: A second model, which segments the leaf. Only the lesions inside the leaf then count.
        tile: Run `model` on overlapping tiles, at the scale of its training images.
        tile_scale: Run `model` on overlapping tiles, after resizing each image by this factor, from 0.01 to 1.
        previous_models: The result of an earlier `describe_models`. For a bundle in it, "auto" selects the same
            backend and precision again if they are usable, because the fastest can change with the machine's load.

    Attributes:
        backend: The backend that runs `model`, after "auto" has been resolved.
        precision: The precision in which `model` runs, after "auto" has been resolved.
        classes: The names and roles of the classes in the masks.
        models: The opened bundles or checkpoints: `model`, then `leaf` if there is one.
        qualities: The validation scores of each of `models`. If one has a `failure`, no result has the status `ok`.

    Raises:
        EdgesegError: An argument is invalid, a model is missing or damaged, the requested backend, precision or
            target is unavailable, or no variant reproduces its known answers.
    """

    def __init__(
        self,
        model: str | os.PathLike[str],
        backend: str = "auto",
        precision: str = "auto",
        *,
        target: str = "auto",
        threads: int | None = None,
        device: str = "auto",
        throughput: bool = False,
        leaf: str | os.PathLike[str] | None = None,
        tile: bool = False,
        tile_scale: float | None = None,
        previous_models: Sequence[Mapping[str, object]] = (),
    ) -> None:
        validate_choice("backend", backend, ("auto", *BACKENDS))
        validate_choice("precision", precision, ("auto", *PRECISIONS))
        validate_choice("target", target, ("auto", *TARGETS))
        if threads is not None and threads < 1:
            raise UsageError(f"threads (--threads) must be at least 1, got {threads}.")
        validate_tile_scale(tile_scale)

        def load_pipeline(path: str | os.PathLike[str]) -> ModelPipeline:
            artifact = open_model(Path(path))
            if isinstance(artifact, Bundle):
                if device != "auto":
                    raise UsageError(
                        f"device (--device) is for checkpoints, got {device!r} for the bundle {path}. "
                        "Use backend (--backend) to select where a bundle runs."
                    )
                stream_count = min(threads or count_usable_cores(), MAX_WORKERS) if throughput else 1
                candidate = _select_candidate(artifact, backend, precision, target, threads, previous_models)
                pipeline = ModelPipeline(artifact, candidate.load_runner(threads, stream_count), candidate)
            elif backend in ("auto", PYTORCH.name) and precision in ("auto", "fp32") and target == "auto":
                pipeline = ModelPipeline(artifact, load_checkpoint_runner(artifact, device, threads), None)
            else:
                raise EdgesegError(
                    f"{path} is a checkpoint, which runs on torch in fp32. "
                    f"To use backend={backend}, precision={precision} and target={target}, export it to a bundle."
                )
            if "auto" in (backend, precision):
                suffix = f", simulating {pipeline.target}" if pipeline.simulated else ""
                name = pipeline.spec.display_name
                logger.info("Running %s in %s on %s%s.", name, pipeline.precision, pipeline.backend, suffix)
            return pipeline

        main_pipeline = load_pipeline(model)
        tile_scale = tile_scale or (main_pipeline.spec.input_scale if tile else main_pipeline.spec.tile_scale)
        if tile_scale:
            _validate_tiling_support(main_pipeline.spec)
        main_pipeline.image_pipeline = replace(main_pipeline.image_pipeline, tile_scale=tile_scale)
        self._set_pipelines(main_pipeline, None if leaf is None else load_pipeline(leaf))
        for artifact, quality in zip(self.models, self.qualities, strict=True):
            if quality.failure:
                logger.warning("%s gives masks but no severity. %s", artifact.path, quality.failure)

    @classmethod
    def from_candidate(cls, candidate: RuntimeCandidate) -> "Segmenter":
        """Load `candidate` without a self-test or an accuracy record, so that `verify` can score any candidate."""
        segmenter = cls.__new__(cls)
        segmenter._set_pipelines(ModelPipeline(candidate.bundle, candidate.load_runner(), candidate), None)
        return segmenter

    def _set_pipelines(self, main_pipeline: ModelPipeline, leaf_pipeline: ModelPipeline | None) -> None:
        raise_malloc_mmap_threshold()
        self._model_pipelines = [main_pipeline]
        self._cascade: LeafLesionCascade | None = None
        if leaf_pipeline:
            leaf_pipeline.segments_leaves = True  # Its only foreground class may have no role.
            self._model_pipelines.append(leaf_pipeline)
            self._cascade = LeafLesionCascade(leaf_pipeline.spec.classes, main_pipeline.spec.classes)
        self._image_pipelines = [pipeline.image_pipeline for pipeline in self._model_pipelines]
        self.models = [pipeline.model for pipeline in self._model_pipelines]
        self.qualities = get_model_qualities(self.models)
        self.classes = self._cascade.classes if self._cascade else main_pipeline.spec.classes
        self.spec = main_pipeline.spec
        self.gpu = main_pipeline.gpu
        self.backend = main_pipeline.backend
        self.precision = main_pipeline.precision
        self.target = main_pipeline.target
        self.simulated = main_pipeline.simulated

    def describe_models(self) -> list[dict[str, str | float | None]]:
        """Return the name, hash, backend, precision and tile scale of the main model, then of any leaf model."""
        return [pipeline.describe_model() for pipeline in self._model_pipelines]

    def _segment_image(self, source: DecodedImage | RgbImage | GpuArray, timer: StepTimer) -> Result:
        image: RgbImage | GpuFrame
        if isinstance(source, DecodedImage):
            image, image_shape, opaque_region = source.pixels, source.shape, source.opaque_region
        else:
            image = parse_cuda_array(source) or _validate_image_array(source)
            image_shape, opaque_region = (image.shape[0], image.shape[1]), None
        timer.record_step("decode")
        main = self._model_pipelines[0].segment_image(image, image_shape, opaque_region, timer)
        mask, input_status, confidence = main.mask, main.status, main.confidence
        if self._cascade:
            leaf = self._model_pipelines[1].segment_image(image, image_shape, opaque_region, timer)
            mask = self._cascade.combine_masks(leaf.mask, mask)
            confidence = min(confidence, leaf.confidence)
            if leaf.status != ImageStatus.OK:
                input_status = leaf.status
            timer.record_step("mask")
        status = ImageStatus.UNRELIABLE_MODEL if any(quality.failure for quality in self.qualities) else input_status
        total_ms = sum(timer.timings[step] for step in PIPELINE_STEPS)
        features = None if main.features is None else compute_class_means(main.features).ravel()
        timings = timer.timings | {"total": total_ms}
        return Result(mask, self.classes.names, status, timings, input_status, confidence, features)

    def predict(self, source: ImageSource) -> Result:
        """Segment one image.

        Args:
            source: The path of an image file, an `ImagePage` of a file that holds several images, or an sRGB uint8
                array of shape (height, width, 3). A path stands for the file's first page. With the backend
                `tensorrt`, the array may be in GPU memory, if it has `__cuda_array_interface__`.

        Returns:
            The full-size mask, with the class names, the status of the image and the timings.

        Raises:
            EdgesegError: The file cannot be decoded, the array has another dtype or shape, the network's scores are
                not finite, or the segmenter has been closed.
        """
        timer = StepTimer()
        if isinstance(source, str | os.PathLike | ImagePage):
            source = decode_image(_get_image_file(source), self._image_pipelines)
        return self._segment_image(source, timer)

    def predict_with_image(self, path: str | os.PathLike[str] | ImagePage) -> tuple[Result, RgbImage]:
        """Segment an image file, and return the full-size image too, for drawing an overlay.

        The image that was decoded for the network is reused. The exception is a JPEG that the network reads from a
        reduced decode: it needs a full decode as well, because the mask must not depend on whether it is drawn.
        """
        timer = StepTimer()
        image_file = _get_image_file(path)
        image = decode_image(image_file, self._image_pipelines)
        result = self._segment_image(image, timer)
        return result, image.pixels if image.pixels.shape[:2] == image.shape else read_image(image_file)[0]

    def predict_many(self, sources: Iterable[ImageSource]) -> Iterator[Result]:
        """Segment several images, decoding and uploading the next ones while the network runs.

        Args:
            sources: Paths or arrays, as for `predict`. An iterator may reuse one buffer for all of its arrays.

        Returns:
            An iterator over the results, in the order of `sources`.

        Raises:
            EdgesegError: `sources` is a single path. The errors of `predict` are raised during iteration.
        """
        if isinstance(sources, str | os.PathLike | ImagePage):
            raise UsageError(
                f"sources must be an iterable of images, got the single path {sources}. For one image, use `predict`."
            )

        def detach_from_buffer(source: ImageSource) -> ImageSource | Result:
            # A camera loop may overwrite its buffer as soon as the next source is requested. A host array is
            # therefore copied, and a GPU array is segmented immediately.
            if parse_cuda_array(source):
                return self.predict(source)
            return source.copy() if isinstance(source, np.ndarray) else source

        def resolve_result(item: ImageSource | Result) -> Result:
            return item if isinstance(item, Result) else self.predict(item)

        return map_in_threads(resolve_result, map(detach_from_buffer, sources))

    def close(self) -> None:
        """Wait for the calls in progress, and release the models. Leaving a `with` block calls this method."""
        for pipeline in self._model_pipelines:
            pipeline.close()

    def __enter__(self) -> "Segmenter":
        return self

    def __exit__(self, *exception_info: object) -> None:
        self.close()
