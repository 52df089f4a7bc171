"""The registry of networks, by model name.

To add a network:

1. Write an `nn.Module` in a new file in `edgeseg/models/`. The first parameter of its constructor is the number of
   classes. Its `forward` takes uint8 RGB images of shape (batch, height, width, 3), which `layers.Normalize` converts
   to floats. `forward` returns a list of class scores: the final scores first, with shape
   (batch, classes, height / stride, width / stride), and then any auxiliary outputs that only the loss uses.
2. Add a `ModelEntry` for the network to `MODELS` below. The key is the name that `--model` accepts:

       "tiny": ModelEntry(TinyNet, optional_modules=(), input_side=256, stride=2),

3. Add the name to the help text of `--model` in `edgeseg/cli/train.py`.

Training, export and inference need no other change. `tests/models/test_registry.py` checks the output shapes and the
gradients of every entry, and `docs/architecture.md` has a complete example.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

from edgeseg.core.errors import EdgesegError, UsageError, validate_choice
from edgeseg.core.model_spec import DEFAULT_INPUT_SIDE, ModelSpec
from edgeseg.models import edge
from edgeseg.models.ehpnet.network import EHPNet
from edgeseg.models.ffae_unet.network import FFAEUNet

MAX_DOWNLOAD_TIMEOUT_SECONDS = 24 * 60 * 60
PACKAGED_WEIGHTS_DIRECTORY = Path(__file__).parent / "pretrained"


@dataclass(frozen=True)
class ModelEntry:
    """The description of a network in `MODELS`.

    Attributes:
        factory: A function or class that takes the number of classes and returns the network.
        optional_modules: The keyword parameters of `factory` that `--without` can set to False.
        input_side: The side length of the square input that the network was designed for.
        encoder: The name of a timm model with its pretrained tag, if the network has a pretrained encoder. `factory`
            must then accept `weights`, a safetensors path, and the network must have an `encoder` submodule.
        stride: The input resolution divided by the resolution of the final scores.
        has_packaged_weights: Whether `PACKAGED_WEIGHTS_DIRECTORY` has pretrained weights under the model's name.
    """

    factory: Callable[..., nn.Module]
    optional_modules: tuple[str, ...]
    input_side: int
    encoder: str | None = None
    stride: int = 1
    has_packaged_weights: bool = False


def _create_edge_entry(widths: tuple[int, ...], depths: tuple[int, ...], is_pretrained: bool = False) -> ModelEntry:
    factory = partial(edge.EdgeNet, widths=widths, depths=depths)
    return ModelEntry(
        factory, ("aca",), DEFAULT_INPUT_SIDE, stride=edge.OUTPUT_STRIDE, has_packaged_weights=is_pretrained
    )


def _create_ffae_unet_entry(width: int) -> ModelEntry:
    return ModelEntry(partial(FFAEUNet, width=width), optional_modules=("agm", "fesm"), input_side=512)


def _create_ehpnet_entry(encoder: str) -> ModelEntry:
    factory = partial(EHPNet, encoder=encoder)
    return ModelEntry(factory, optional_modules=("hefm", "sram"), input_side=256, encoder=encoder)


MODELS = {
    "edge": _create_edge_entry(widths=(16, 32, 48, 64, 96), depths=(0, 1, 1, 0), is_pretrained=True),
    "edge-large": _create_edge_entry(widths=(32, 48, 96, 128, 192), depths=(1, 2, 2, 1)),
    "ffae-unet": _create_ffae_unet_entry(width=64),
    "ffae-unet-32": _create_ffae_unet_entry(width=32),
    "ffae-unet-16": _create_ffae_unet_entry(width=16),
    "ehpnet": _create_ehpnet_entry("resnet34.a1_in1k"),
    "ehpnet-resnet18": _create_ehpnet_entry("resnet18.a1_in1k"),
    "ehpnet-resnet50": _create_ehpnet_entry("resnet50.a1_in1k"),
    "ehpnet-mobilenetv2": _create_ehpnet_entry("mobilenetv2_100.ra_in1k"),
    "ehpnet-vgg16": _create_ehpnet_entry("vgg16.tv_in1k"),
}


def get_model_entry(model_name: str, disabled_modules: tuple[str, ...] = ()) -> ModelEntry:
    """Return the entry of `model_name`.

    Raises:
        UsageError: If the model is unknown, or if a name in `disabled_modules` is not one of its optional modules.
    """
    validate_choice("model", model_name, MODELS)
    entry = MODELS[model_name]
    for module_name in disabled_modules:
        validate_choice(f"module of {model_name}", module_name, entry.optional_modules)
    return entry


def download_timm_weights(model_name: str, description: str, hint: str) -> Path:
    """Return the path of a timm model's weights in the Hugging Face cache, and download them if necessary.

    Args:
        model_name: The timm model with its pretrained tag.
        description: The subject of the error message.
        hint: The end of the error message, which says what to do with a file that was downloaded manually.

    Raises:
        EdgesegError: If the download fails.
    """
    from huggingface_hub import constants, hf_hub_download

    # A very large HF_HUB_ETAG_TIMEOUT, as is set for some slow mirrors, overflows the poll call of the HTTP client.
    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, MAX_DOWNLOAD_TIMEOUT_SECONDS)
    try:
        return Path(hf_hub_download(f"timm/{model_name}", "model.safetensors"))
    except Exception as error:  # The hub's errors have no common base class, and they depend on its HTTP client.
        raise EdgesegError(
            f"{description} could not be downloaded ({type(error).__name__}). Download model.safetensors "
            f"from https://huggingface.co/timm/{model_name} and {hint}."
        ) from error


def build_network(spec: ModelSpec, weights_path: Path | None = None) -> nn.Module:
    """Build the network that `spec` describes.

    Args:
        spec: The model name, the classes and the disabled modules.
        weights_path: A timm safetensors file for the encoder. All other weights are initialized randomly.

    Raises:
        UsageError: If the model is unknown, or if `weights_path` is set for a model without a pretrained encoder.
        EdgesegError: If `weights_path` does not contain the encoder's weights.
    """
    entry = get_model_entry(spec.model, spec.disabled_modules)
    class_count = len(spec.classes.names)
    module_flags: dict[str, Any] = dict.fromkeys(spec.disabled_modules, False)
    if weights_path is None:
        return entry.factory(class_count, **module_flags)
    if entry.encoder is None:
        raise UsageError(f"{spec.model} has no pretrained encoder, so it takes no --weights, got {weights_path}.")
    error_message = f"{weights_path} is not a .safetensors file with the weights of timm's {entry.encoder}."
    # timm would unpickle a file with any other suffix.
    if weights_path.suffix != ".safetensors" or not weights_path.is_file():
        raise EdgesegError(error_message)
    try:
        network = entry.factory(class_count, weights=weights_path, **module_flags)
        stored_value_count = sum(tensor.numel() for tensor in load_file(weights_path).values())
    except (RuntimeError, SafetensorError) as error:
        raise EdgesegError(error_message) from error
    # timm ignores missing keys in a feature extractor, so a ResNet-18 file would leave half of a ResNet-34 random.
    if stored_value_count < count_parameters(network.get_submodule("encoder")):
        raise EdgesegError(error_message)
    return network


def count_parameters(network: nn.Module) -> int:
    return sum(parameter.numel() for parameter in network.parameters())


def count_macs(spec: ModelSpec) -> int:
    """Return the number of multiply-accumulate operations in the convolutions and matrix products for one input."""
    with torch.device("meta"), torch.no_grad(), FlopCounterMode(display=False) as counter:
        build_network(spec).eval()(torch.zeros(1, *spec.input_size, 3, dtype=torch.uint8))
    return counter.get_total_flops() // 2
