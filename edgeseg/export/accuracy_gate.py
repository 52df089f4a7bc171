"""The accuracy gate, which checks each variant's target compatibility, accuracy and engine build."""

import logging
import statistics
import time
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field

import numpy as np

from edgeseg.artifacts.bundle import GateCriteria
from edgeseg.backends.onnxruntime import ONNX_RUNTIME
from edgeseg.backends.registry import list_installed_backends, load_graph_runner
from edgeseg.core.dependencies import is_installed
from edgeseg.core.errors import EdgesegError, GraphLoadError
from edgeseg.core.hashing import compute_sha256
from edgeseg.core.metrics import IouScore, PixelCounts, count_pixels, summarize_confusions
from edgeseg.core.onnx_graph import OnnxGraph
from edgeseg.core.types import ClassMask, ClassScores, RgbImage
from edgeseg.data.input_cache import InputCache, decompress_mask
from edgeseg.export.compatibility import find_target_violations
from edgeseg.export.targets import EXPORT_TARGETS
from edgeseg.export.variants import VariantBuilder
from edgeseg.imaging.pipeline import RunBatch
from edgeseg.quantization import sensitivity

logger = logging.getLogger(__name__)


@dataclass
class VariantResult:
    """The accuracy gate's result for one combination of target and precision."""

    target: str
    precision: str
    graph: bytes
    """The serialized ONNX model."""
    int8_share: float
    """The fraction of the multiply-accumulate operations that run in INT8."""
    fallback_layers: Sequence[str]
    """The layers that the gate moved to a higher precision."""
    scores: dict[str, IouScore] = field(default_factory=dict)
    """The score on the validation images, by backend."""
    network_ms: dict[str, float] = field(default_factory=dict)
    """The median inference time for one input on this computer, by backend."""
    built_with: str | None = None
    """The TensorRT library that built an engine from the graph, if any did."""
    failure: str | None = None
    """The reason that the variant is excluded from the bundle, which the manifest stores. None means that it passed."""

    @property
    def name(self) -> str:
        return f"{self.target}-{self.precision}"


@dataclass
class AccuracyGate:
    """Builds and scores variants, and moves sensitive layers to a higher precision until `criteria` are met."""

    variant_builder: VariantBuilder
    criteria: GateCriteria
    validation_cache: InputCache
    calibration_images: RgbImage
    min_int8_share: float
    reference_masks: Sequence[bytes] = ()
    """The source model's compressed mask of each validation image. It is required if `criteria.agreement` is set."""
    # Targets often share a graph or a quantization policy, so results are cached across variants.
    _score_cache: dict[tuple[str, str], tuple[IouScore, float, str | None]] = field(default_factory=dict)
    _built_graph_hashes: set[str] = field(default_factory=set)
    _ranking_cache: dict[tuple[object, str], list[str]] = field(default_factory=dict)

    def evaluate_variant(self, target: str, precision: str) -> VariantResult:
        """Return the result of the first graph that passes, or of the last graph that was tried if none passes."""
        for fallback_layers in self._iterate_fallback_layers(target, precision):
            graph = OnnxGraph(self.variant_builder.build_graph(target, precision, fallback_layers))
            int8_share = graph.compute_int8_share()
            if fallback_layers and precision == "int8" and int8_share < self.min_int8_share:
                break
            result = VariantResult(target, precision, graph.model.SerializeToString(), int8_share, fallback_layers)
            if violations := find_target_violations(graph, target):
                result.failure = f"the audit found that {violations[0]}"
                return result
            if precision == "int8" and not int8_share:
                result.failure = "it has no layer in INT8"
                return result
            try:
                self._score_on_backends(result)
            except GraphLoadError as error:
                result.failure = str(error)
                return result
            if not result.failure:
                if EXPORT_TARGETS[target].uses_tensorrt and is_installed("tensorrt_rtx") and is_installed("cuda"):
                    self._check_engine_build(result)
                break
        return result

    def _iterate_fallback_layers(self, target: str, precision: str) -> Iterator[list[str]]:
        """Yield an empty list, and then increasingly long lists of the most sensitive layers."""
        yield []
        layers = self._rank_layers(target, precision)
        layer_count = 1
        while layer_count < len(layers):
            yield layers[:layer_count]
            layer_count += max(1, layer_count // 2)

    def _rank_layers(self, target: str, precision: str) -> list[str]:
        """Return the layers that may fall back to a higher precision, the most sensitive first."""
        layers = self.variant_builder.list_fallback_candidates(target, precision)
        if not layers:
            return []

        def build_single_layer_graph(layer: str) -> bytes:
            return self.variant_builder.build_graph(target, precision, set(layers) - {layer}).SerializeToString()

        key = EXPORT_TARGETS[target].quantization_policy, precision
        if key not in self._ranking_cache:
            image_count = max(sensitivity.SENSITIVITY_IMAGE_COUNT, len(self.criteria.reference_score.iou))
            self._ranking_cache[key] = sensitivity.rank_layers_by_sensitivity(
                layers,
                build_single_layer_graph,
                self.variant_builder.fp32_graph.model.SerializeToString(),
                self.calibration_images[:image_count],
            )
        return self._ranking_cache[key]

    def _score_on_backends(self, result: VariantResult) -> None:
        """Record each installed backend's score in `result`, and stop at the first score that fails the criteria.

        Raises:
            GraphLoadError: ONNX Runtime, which computes the bundle's reference outputs, cannot load the graph.
        """
        for backend in list_installed_backends(result.target):
            try:
                score, network_ms, result.failure = self._score_graph(result.graph, backend, result.target)
            except GraphLoadError as error:
                if backend == ONNX_RUNTIME.name:
                    raise
                logger.warning("%s is not scored on every backend: %s.", result.name, error)
                continue
            result.scores[backend] = score
            result.network_ms[backend] = network_ms
            if result.failure:
                logger.info(
                    "%s fails on %s with %d layers in a higher precision: %s.",
                    result.name,
                    backend,
                    len(result.fallback_layers),
                    result.failure,
                )
                return

    def _evaluate_runner(self, run_batch: RunBatch) -> tuple[IouScore, str | None]:
        """Return the score on the validation images, and the reasons why it fails the criteria, if it does."""
        class_names = list(self.criteria.reference_score.iou)
        reference_confusions: list[PixelCounts] = []

        def generate_masks() -> Iterator[ClassMask]:
            for index, mask in enumerate(self.validation_cache.predict_masks(run_batch)):
                if self.criteria.agreement:
                    reference_mask = decompress_mask(self.reference_masks[index], (mask.shape[0], mask.shape[1]))
                    reference_confusions.append(count_pixels((reference_mask, mask), len(class_names)))
                yield mask

        image_confusions = self.validation_cache.count_mask_confusions(generate_masks(), len(class_names))
        metrics = summarize_confusions(image_confusions, class_names)
        score = IouScore(metrics.miou, metrics.iou)
        confusions = np.array(reference_confusions, np.int64).reshape(-1, len(class_names), len(class_names))
        return score, self.criteria.describe_failure(score, confusions.sum(1), confusions.diagonal(axis1=1, axis2=2))

    def _score_graph(self, graph: bytes, backend: str, target: str) -> tuple[IouScore, float, str | None]:
        """Return the score on the validation images, the median milliseconds for one input, and the failure."""
        key = compute_sha256(graph), backend
        if key not in self._score_cache:
            durations_seconds = []
            with closing(load_graph_runner(graph, backend, target)) as runner:

                def run_timed_batch(inputs: Sequence[RgbImage]) -> list[ClassScores]:
                    start_time = time.perf_counter()
                    scores = runner.run_batch(inputs)
                    durations_seconds.append((time.perf_counter() - start_time) / len(inputs))
                    return scores

                runner.run_batch([self.validation_cache.inputs[0].copy()])  # The warm-up is not timed.
                score, failure = self._evaluate_runner(run_timed_batch)
            self._score_cache[key] = score, 1000 * statistics.median(durations_seconds), failure
        return self._score_cache[key]

    def _check_engine_build(self, result: VariantResult) -> None:
        """Build a TensorRT-RTX engine ahead of time, which needs no GPU, and record success or failure in `result`."""
        from edgeseg.backends.tensorrt.builder import EngineBuildRequest, build_engine
        from edgeseg.backends.tensorrt.library import load_tensorrt

        try:
            library = load_tensorrt(require_rtx=True)
            if precision_error := library.get_precision_error(result.precision):
                logger.warning("%s is not test-built. %s", result.name, precision_error)
                return
            graph_hash = compute_sha256(result.graph)
            if graph_hash not in self._built_graph_hashes:
                request = EngineBuildRequest(result.name, result.graph, result.precision, target_architecture="sm86")
                build_engine(request)
                self._built_graph_hashes.add(graph_hash)
            result.built_with = library.name
        except EdgesegError as error:
            result.failure = str(error)
