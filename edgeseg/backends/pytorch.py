"""Eager FP32 PyTorch: the reference that every exported variant is compared with."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from edgeseg.backends.descriptor import Backend
from edgeseg.core.dependencies import get_missing_module_message

if TYPE_CHECKING:
    from torch import nn

    from edgeseg.artifacts.checkpoint import Checkpoint
    from edgeseg.core.types import ClassScores, NetworkOutput, RgbImage


class PyTorchRunner:
    """Runs a network on the device that holds its parameters."""

    concurrency = 1

    def __init__(self, network: "nn.Module") -> None:
        import torch

        self._network = network
        self.device = next(network.parameters()).device
        self.gpu = torch.cuda.get_device_name(self.device) if self.device.type == "cuda" else None

    def run_batch(self, inputs: "Sequence[RgbImage]") -> "list[ClassScores]":
        return [scores for scores, _ in self.run_feature_batch(inputs)]

    def run_feature_batch(self, inputs: "Sequence[RgbImage]") -> "list[NetworkOutput]":
        import torch

        from edgeseg.models.edge import EdgeNet

        def run_network(image: "RgbImage") -> "NetworkOutput":
            pixels = torch.tensor(image[None], device=self.device)
            if not isinstance(self._network, EdgeNet):
                return self._network(pixels)[0][0].contiguous().cpu().numpy(), None
            scores, features = self._network(pixels, return_features=True)
            return scores[0].contiguous().cpu().numpy(), features[0].cpu().numpy()

        # One image at a time, as the exported graphs run, so that the scores do not depend on the batch.
        with torch.inference_mode():
            return [run_network(image) for image in inputs]

    def close(self) -> None:
        del self._network


def load_checkpoint_runner(checkpoint: "Checkpoint", device: str = "cpu", threads: int | None = None) -> PyTorchRunner:
    """Load the checkpoint's network on `device`. `threads` sets PyTorch's thread count for the whole process."""
    import torch

    from edgeseg.models.devices import resolve_torch_device
    from edgeseg.models.weights import load_network

    if threads:
        torch.set_num_threads(threads)
    return PyTorchRunner(load_network(checkpoint).to(resolve_torch_device(device)))


PYTORCH = Backend(
    name="torch",
    distributions=("torch",),
    get_unavailable_reason=lambda: get_missing_module_message("train", "torch"),
)
