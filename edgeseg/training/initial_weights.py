"""The weights that a new run starts from: the packaged ones, a downloaded encoder's, or another model's."""

from collections.abc import Mapping
from pathlib import Path

import msgspec
import torch
from torch import Tensor, nn

from edgeseg.artifacts.bundle import Bundle
from edgeseg.artifacts.checkpoint import Checkpoint, open_checkpoint
from edgeseg.artifacts.loading import open_model
from edgeseg.artifacts.shipped import SHIPPED_MODELS_DIRECTORY
from edgeseg.core.errors import EdgesegError
from edgeseg.core.model_spec import Classes, ModelSpec
from edgeseg.data.dataset import Dataset
from edgeseg.data.fingerprints import match_fingerprints
from edgeseg.models.registry import MODELS, PACKAGED_WEIGHTS_DIRECTORY, build_network, download_timm_weights
from edgeseg.models.weights import load_network, read_tensors


def open_parent_checkpoint(path: Path) -> Checkpoint:
    """Open the checkpoint of a run directory, a checkpoint file or a shipped model, to fine-tune it.

    Raises:
        EdgesegError: If `path` names no model, or a bundle that is not a shipped model.
    """
    model = open_model(path)
    if not isinstance(model, Bundle):
        return model
    if model.path.parent != SHIPPED_MODELS_DIRECTORY:
        raise EdgesegError(
            f"start_from (--from) is the bundle {path}, whose graphs cannot be trained. "
            "Pass the run directory or the checkpoint that it was exported from."
        )
    return open_checkpoint(PACKAGED_WEIGHTS_DIRECTORY / f"{model.path.name}.safetensors")


def load_packaged_weights(network: nn.Module, model_name: str) -> None:
    """Load the model's pretrained weights into `network`, except for the head and any disabled module."""
    packaged_tensors = read_tensors(PACKAGED_WEIGHTS_DIRECTORY / f"{model_name}.safetensors")
    for name, tensor in network.state_dict().items():
        if name.startswith("head."):
            tensor.zero_()  # Random scores would disturb the pretrained layers in the first steps.
        elif name in packaged_tensors:
            tensor.copy_(packaged_tensors[name])


def find_pretraining_images(model_name: str, dataset: Dataset) -> dict[str, str]:
    """Return the fingerprint, by content hash, of each image of `dataset` whose labels the packaged weights learned."""
    lines = (PACKAGED_WEIGHTS_DIRECTORY / f"{model_name}-fingerprints.txt").read_text("ascii").split()
    fingerprints = dataset.matches.fingerprints
    return {key: fingerprints[key] for key, _ in match_fingerprints(fingerprints, {line: line for line in lines})}


def match_classes(classes: Classes, parent_classes: Classes) -> list[int | None]:
    """Return the parent's class id for each class: that of the same name, else the first of the same role, or None."""

    def find_parent_id(name: str) -> int | None:
        if name in parent_classes.names[1:]:
            return parent_classes.names.index(name)
        role = classes.roles.get(name)
        return next(iter(parent_classes.get_ids_with_role(role)), None) if role else None

    return [0, *map(find_parent_id, classes.names[1:])]


def _find_class_axes(spec: ModelSpec) -> Mapping[str, int]:
    """Return the axis that indexes the classes, for each tensor of the network that has one."""
    shapes = []
    for names in ("a", "b"), ("a", "b", "c"):
        with torch.device("meta"):
            network = build_network(msgspec.structs.replace(spec, classes=Classes(names)))
        shapes.append({name: tensor.shape for name, tensor in network.state_dict().items()})
    return {
        name: axis
        for name, shape in shapes[0].items()
        for axis, length in enumerate(shape)
        if length != shapes[1][name][axis]
    }


def _load_parent_weights(network: nn.Module, spec: ModelSpec, parent: Checkpoint) -> None:
    """Load the parent's weights. The weights of a class that the parent lacks start at zero."""
    tensors: dict[str, Tensor] = load_network(parent).state_dict()
    parent_ids = match_classes(spec.classes, parent.spec.classes)
    for name, axis in _find_class_axes(spec).items():
        slices = tensors[name].unbind(axis)
        new_slices = [torch.zeros_like(slices[0]) if class_id is None else slices[class_id] for class_id in parent_ids]
        tensors[name] = torch.stack(new_slices, axis)
    network.load_state_dict(tensors)


def build_initial_network(
    spec: ModelSpec, pretrained: bool, encoder_path: Path | None = None, parent: Checkpoint | None = None
) -> nn.Module:
    """Build the network of a new run.

    Args:
        spec: The model to build.
        pretrained: Whether to load the model's packaged weights, or its encoder's ImageNet weights.
        encoder_path: A local file of the encoder's weights. By default, they are downloaded.
        parent: A checkpoint of the same architecture, whose weights replace the pretrained ones.
    """
    entry = MODELS[spec.model]
    if pretrained and entry.encoder and not parent:
        hint = "pass it with --weights, or train from scratch with --no-pretrained"
        encoder_path = encoder_path or download_timm_weights(entry.encoder, "The pretrained encoder", hint)
    network = build_network(spec, encoder_path)
    if parent:
        _load_parent_weights(network, spec, parent)
    elif pretrained and entry.has_packaged_weights:
        load_packaged_weights(network, spec.model)
    return network
