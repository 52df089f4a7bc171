"""The interface that every backend's runner implements, and the inputs that a runner accepts."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable

from edgeseg.core.errors import UsageError
from edgeseg.core.types import ClassScores, NetworkOutput, RgbImage, Size


@dataclass(frozen=True)
class GpuFrame:
    """An RGB uint8 frame in GPU memory, as its `__cuda_array_interface__` describes it."""

    address: int
    shape: Size
    strides: tuple[int, int, int]
    """The byte offsets to the next row, column and channel."""
    stream: int | None
    """The CUDA stream that may still be writing the frame, or None if the producer names no stream."""

    @property
    def is_contiguous(self) -> bool:
        return self.strides == (3 * self.shape[1], 3, 1)


def parse_cuda_array(source: Any) -> GpuFrame | None:
    """Return the frame that `source` holds in GPU memory, or None if it has no `__cuda_array_interface__`.

    Raises:
        UsageError: The array is masked, empty, not uint8, or not of shape (height, width, 3).
    """
    interface = getattr(source, "__cuda_array_interface__", None)
    if interface is None:
        return None
    shape, typestr = tuple(interface["shape"]), interface["typestr"]
    if typestr[1:] != "u1" or len(shape) != 3 or shape[2] != 3 or not all(shape) or interface.get("mask") is not None:
        raise UsageError(
            f"A GPU array must be unmasked RGB uint8 of shape (height, width, 3), got {typestr} of shape {shape}."
        )
    row_stride, column_stride, channel_stride = interface.get("strides") or (3 * shape[1], 3, 1)
    return GpuFrame(
        int(interface["data"][0]), shape[:2], (row_stride, column_stride, channel_stride), interface.get("stream")
    )


class Runner(Protocol):
    """One network that a backend has loaded."""

    gpu: str | None
    """The name of the GPU that runs the network, or None on the CPU."""
    concurrency: int
    """The number of `run_batch` calls that may run concurrently."""

    def run_batch(self, inputs: Sequence[RgbImage]) -> list[ClassScores]:
        """Return the class scores, which the caller owns, for each uint8 input of shape (height, width, 3)."""

    def run_feature_batch(self, inputs: Sequence[RgbImage]) -> list[NetworkOutput]:
        """Return the class scores for each input, with the pooled features if the network has that output."""

    def close(self) -> None:
        """Free the network's memory. The runner cannot be called afterward."""


@runtime_checkable
class GpuRunner(Runner, Protocol):
    """A runner that also accepts frames in GPU memory, and measures its time on the GPU."""

    def run_timed_batch(
        self, inputs: Sequence[RgbImage | GpuFrame]
    ) -> tuple[list[NetworkOutput], list[RgbImage], float]:
        """Return the outputs, the inputs as the network received them, and the GPU time in milliseconds.

        A frame that is already on the GPU may have any size, and is resized there.
        """
