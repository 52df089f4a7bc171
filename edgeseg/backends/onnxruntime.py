"""ONNX Runtime on the CPU. It also simulates the graphs of the GPU targets."""

import subprocess
import sys
from collections.abc import Sequence
from functools import cache
from typing import TYPE_CHECKING

from edgeseg.backends.descriptor import Backend, LoadOptions
from edgeseg.core import jetson
from edgeseg.core.dependencies import get_missing_module_message

if TYPE_CHECKING:
    from onnxruntime import InferenceSession

    from edgeseg.core.types import ClassScores, NetworkOutput, RgbImage


def create_session(graph: bytes, threads: int | None = None, simulate_qdq: bool = False) -> "InferenceSession":
    """Create a CPU session for a serialized ONNX graph.

    Args:
        graph: The serialized ONNX model.
        threads: The intra-op thread count. None uses every core.
        simulate_qdq: Whether to keep Q/DQ nodes as rounding around float layers, which matches a GPU's exact INT8.
            Fused signed INT8 kernels saturate on CPUs without VNNI, which would make the simulation wrong.
    """
    import onnxruntime

    from edgeseg.core.concurrency import count_usable_cores

    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    # The default thread count pins threads to cores, and aborts on cores that a Jetson's power mode has disabled.
    options.intra_op_num_threads = threads or (count_usable_cores() if jetson.read_l4t_release() else 0)
    # Between calls the cores are needed for decoding.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    if simulate_qdq:
        options.add_session_config_entry("session.disable_quant_qdq", "1")
    return onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])


class OnnxRuntimeRunner:
    """Runs an ONNX graph in one session, which up to `stream_count` threads may call concurrently."""

    gpu: str | None = None

    def __init__(
        self, graph: bytes, threads: int | None = None, simulate_qdq: bool = False, stream_count: int = 1
    ) -> None:
        from edgeseg.core.concurrency import count_usable_cores

        self.concurrency = stream_count
        if stream_count > 1:  # Each calling thread computes too, and the callers share the session's threads.
            threads = (threads or count_usable_cores()) - stream_count + 1
        self._session = create_session(graph, threads, simulate_qdq)
        self._input_name = self._session.get_inputs()[0].name

    def run_batch(self, inputs: "Sequence[RgbImage]") -> "list[ClassScores]":
        return [scores for scores, _ in self.run_feature_batch(inputs)]

    def run_feature_batch(self, inputs: "Sequence[RgbImage]") -> "list[NetworkOutput]":
        results = (self._session.run(None, {self._input_name: image[None]}) for image in inputs)
        return [(tensors[0][0], tensors[1][0] if len(tensors) > 1 else None) for tensors in results]

    def close(self) -> None:
        del self._session


@cache
def get_import_crash_reason() -> str | None:
    """Return an error message if importing ONNX Runtime would abort this process, or else None.

    Some releases abort on an Arm CPU with offline cores, so the import is tested in a subprocess on such a machine.
    """
    command = [sys.executable, "-c", "import onnxruntime"]
    if jetson.has_offline_cores() and subprocess.run(command, capture_output=True).returncode:
        return (
            "ONNX Runtime crashes while this power mode has CPU cores switched off. "
            "Choose a mode that uses them all: sudo nvpmodel -m NUMBER"
        )
    return None


def _load_graph(graph: bytes, options: LoadOptions) -> OnnxRuntimeRunner:
    return OnnxRuntimeRunner(graph, options.thread_count, options.simulate_gpu, options.stream_count)


ONNX_RUNTIME = Backend(
    name="onnxruntime",
    distributions=("onnxruntime",),
    get_unavailable_reason=lambda: get_missing_module_message(None, "onnxruntime") or get_import_crash_reason(),
    graph_targets=("cpu", "rtx", "jetson"),
    load_graph=_load_graph,
)
