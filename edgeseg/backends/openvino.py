"""OpenVINO on the CPU."""

import queue
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from edgeseg.backends.descriptor import Backend, LoadOptions
from edgeseg.core.dependencies import get_missing_module_message

if TYPE_CHECKING:
    from edgeseg.core.types import ClassScores, NetworkOutput, RgbImage

_CONVERTER_MODULE = "openvino.tools.ovc"


def import_openvino() -> Any:
    """Import OpenVINO without its model converter, whose import sends a usage event."""
    sys.modules.setdefault(_CONVERTER_MODULE, None)  # type: ignore[arg-type]
    try:
        import openvino
    finally:
        if sys.modules.get(_CONVERTER_MODULE) is None:
            sys.modules.pop(_CONVERTER_MODULE, None)
    return openvino


def _compile_model(graph: bytes, options: LoadOptions) -> Any:
    from edgeseg.core.file_cache import CacheEntry
    from edgeseg.core.system_info import get_system_info

    core = import_openvino().Core()
    settings = {
        "PERFORMANCE_HINT": "LATENCY",
        **({"NUM_STREAMS": options.stream_count} if options.stream_count > 1 else {}),
        "INFERENCE_NUM_THREADS": options.thread_count or 0,
        # By default OpenVINO runs float layers in bf16 or FP16 on some CPUs, which the accuracy gate has not scored.
        "INFERENCE_PRECISION_HINT": "f32",
        "ENABLE_CPU_PINNING": False,
    }
    if not options.use_cache:
        return core.compile_model(core.read_model(graph), "CPU", settings)
    cache_entry = CacheEntry("compiled", graph, settings, get_system_info(OPENVINO.distributions))
    if serialized_model := cache_entry.read_bytes():
        return core.import_model(serialized_model, "CPU", settings)
    compiled_model = core.compile_model(core.read_model(graph), "CPU", settings)
    cache_entry.write_bytes(compiled_model.export_model().getvalue())
    return compiled_model


class OpenVinoRunner:
    """Runs an ONNX graph with one inference request for each concurrent call."""

    gpu: str | None = None

    def __init__(self, graph: bytes, options: LoadOptions) -> None:
        import numpy as np

        self.concurrency = options.stream_count
        compiled_model = _compile_model(graph, options)
        self._requests: queue.SimpleQueue[Any] = queue.SimpleQueue()
        for _ in range(options.stream_count):
            self._requests.put(compiled_model.create_infer_request())
        # The bindings initialize on the first call, and two threads that make it concurrently can deadlock.
        self.run_batch([np.zeros(tuple(compiled_model.input().shape)[1:], np.uint8)])

    def run_batch(self, inputs: "Sequence[RgbImage]") -> "list[ClassScores]":
        return [scores for scores, _ in self.run_feature_batch(inputs)]

    def run_feature_batch(self, inputs: "Sequence[RgbImage]") -> "list[NetworkOutput]":
        request = self._requests.get()
        try:
            results = (request.infer(image[None], share_inputs=True) for image in inputs)
            return [(tensors[0][0], tensors[1][0] if len(tensors) > 1 else None) for tensors in results]
        finally:
            self._requests.put(request)

    def close(self) -> None:
        del self._requests


OPENVINO = Backend(
    name="openvino",
    distributions=("openvino",),
    get_unavailable_reason=lambda: get_missing_module_message("openvino", "openvino"),
    graph_targets=("cpu",),
    load_graph=lambda graph, options: OpenVinoRunner(graph, options),
)
