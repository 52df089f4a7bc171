"""Running a TensorRT engine."""

import weakref
from collections.abc import Sequence
from contextlib import ExitStack, closing
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgeseg.artifacts.bundle import FEATURES_TENSOR_NAME, INPUT_TENSOR_NAME, OUTPUT_TENSOR_NAME
from edgeseg.backends.base import GpuFrame
from edgeseg.backends.cuda.driver import CudaContext, GpuInfo, query_gpu
from edgeseg.backends.cuda.executor import BUFFER_SLOT_COUNT, CudaExecutor, TensorLayout
from edgeseg.backends.tensorrt.library import TensorRtLibrary
from edgeseg.core.errors import EdgesegError, GraphLoadError
from edgeseg.core.file_cache import CacheEntry
from edgeseg.core.types import ClassScores, NetworkOutput, RgbImage


class EngineLoadError(EdgesegError):
    """TensorRT rejected the engine. Rebuilding the engine may help."""


def _release_resources(context: CudaContext, resources: ExitStack) -> None:
    with closing(context), context.make_current():
        resources.close()


class _EngineSession:
    """The TensorRT objects of one engine. Each is freed with its last reference, and `close` orders those releases."""

    def __init__(self, library: TensorRtLibrary) -> None:
        self._library = library
        self.runtime: Any = None
        self.engine: Any = None
        self.execution_context: Any = None
        self._runtime_config: Any = None
        self._runtime_cache: Any = None
        self._cache_entry: CacheEntry | None = None
        """Where to save the compiled kernels, if they were not loaded from there."""

    def load_engine(self, plan: bytes, gpu: GpuInfo) -> None:
        self._library.pop_error_messages()
        self.runtime = self._library.trt.Runtime(self._library.logger)
        self.engine = self.runtime.deserialize_cuda_engine(plan)
        if self.engine is None:
            raise EngineLoadError(self._library.pop_error_messages())
        if self._library.is_rtx:
            self._load_runtime_cache(CacheEntry("kernels", plan, self._library.name, gpu))
            self.execution_context = self.engine.create_execution_context(self._runtime_config)
        else:
            self.execution_context = self.engine.create_execution_context()
        if self.execution_context is None:  # Not an EngineLoadError: a rebuild would not help, and can take minutes.
            raise GraphLoadError(
                f"{self._library.name} cannot create an execution context for this engine on {gpu.name} "
                f"({self._library.pop_error_messages()}). Free some GPU memory, or install a TensorRT version that "
                "supports this GPU"
            )

    def _load_runtime_cache(self, cache_entry: CacheEntry) -> None:
        """TensorRT-RTX compiles an engine's kernels when it is loaded, unless its runtime cache holds them."""
        self._runtime_config = self.engine.create_runtime_config()
        self._runtime_cache = self._runtime_config.create_runtime_cache()
        saved_cache = cache_entry.read_bytes()
        if not (saved_cache and self._runtime_cache.deserialize(saved_cache)):
            self._cache_entry = cache_entry
        self.check_success(self._runtime_config.set_runtime_cache(self._runtime_cache), "set the runtime cache")

    def save_runtime_cache(self) -> None:
        """Save the compiled kernels. Call this after the first inference, when every kernel has been compiled."""
        if self._cache_entry:
            self._cache_entry.write_bytes(bytes(self._runtime_cache.serialize()))

    def check_success(self, succeeded: bool, action: str) -> None:
        if not succeeded:
            raise EdgesegError(
                f"{self._library.name} could not {action}: {self._library.pop_error_messages()}. Run: edgeseg doctor"
            )

    def get_tensor_layouts(self) -> dict[str, TensorLayout]:
        """Return the shape and dtype of the engine's input and of each output, by name."""
        layouts: dict[str, TensorLayout] = {}
        for name in map(self.engine.get_tensor_name, range(self.engine.num_io_tensors)):
            dtype = np.dtype(self._library.trt.nptype(self.engine.get_tensor_dtype(name)))
            layouts[name] = tuple(self.engine.get_tensor_shape(name)), dtype
        return layouts

    def bind_tensors(self, addresses: dict[str, int]) -> None:
        for name, address in addresses.items():
            self.check_success(self.execution_context.set_tensor_address(name, address), f"bind {name}")

    def check_capturable(self, stream: int) -> None:
        if self._library.is_rtx and not self.execution_context.is_stream_capturable(stream):
            raise EdgesegError(
                f"{self._library.name} reports that it is not capturable: {self._library.pop_error_messages()}"
            )

    def enqueue_inference(self, stream: int) -> None:
        self.check_success(self.execution_context.execute_async_v3(stream), "run the engine")

    def close(self) -> None:
        self.execution_context = None
        self._runtime_config = None
        self._runtime_cache = None
        self.engine = None
        self.runtime = None


class TensorRtRunner:
    """Runs a serialized engine on the GPU. Any thread may call its methods, and two calls can overlap.

    Raises:
        EngineLoadError: TensorRT rejects `plan`.
    """

    concurrency = BUFFER_SLOT_COUNT

    def __init__(self, library: TensorRtLibrary, plan: bytes) -> None:
        gpu = query_gpu()
        self.gpu: str | None = gpu.name
        self._context = CudaContext()
        resources = ExitStack()
        self._finalizer = weakref.finalize(self, _release_resources, self._context, resources)
        with ExitStack() as on_failure, self._context.make_current():
            on_failure.callback(self.close)
            session = resources.enter_context(closing(_EngineSession(library)))
            session.load_engine(plan, gpu)
            layouts = session.get_tensor_layouts()
            _, height, width, _ = layouts.pop(INPUT_TENSOR_NAME)[0]
            self._executor = CudaExecutor(resources, self._context, (height, width), layouts)
            session.bind_tensors({INPUT_TENSOR_NAME: self._executor.input_address, **self._executor.output_addresses})
            self._executor.capture_graph(session.enqueue_inference, session.check_capturable)
            session.save_runtime_cache()
            on_failure.pop_all()

    def compute_outputs(self, source: RgbImage | GpuFrame) -> tuple[dict[str, NDArray[Any]], float]:
        """Return every output tensor by name, and the GPU time in milliseconds."""
        if not self._finalizer.alive:
            raise EdgesegError("This engine has been closed.")
        with self._context.make_current():
            return self._executor.compute_outputs(source)

    def run_timed_batch(
        self, inputs: Sequence[RgbImage | GpuFrame]
    ) -> tuple[list[NetworkOutput], list[RgbImage], float]:
        network_outputs, host_inputs = [], []
        total_gpu_ms = 0.0
        for source in inputs:
            outputs, gpu_ms = self.compute_outputs(source)
            features = outputs[FEATURES_TENSOR_NAME][0] if FEATURES_TENSOR_NAME in outputs else None
            network_outputs.append((outputs[OUTPUT_TENSOR_NAME][0], features))
            host_inputs.append(outputs[INPUT_TENSOR_NAME] if isinstance(source, GpuFrame) else source)
            total_gpu_ms += gpu_ms
        return network_outputs, host_inputs, total_gpu_ms

    def run_batch(self, inputs: Sequence[RgbImage]) -> list[ClassScores]:
        return [scores for scores, _ in self.run_feature_batch(inputs)]

    def run_feature_batch(self, inputs: Sequence[RgbImage]) -> list[NetworkOutput]:
        return self.run_timed_batch(inputs)[0]

    def close(self) -> None:
        self._finalizer()
