"""Resolution of a MODEL argument: a bundle, a run directory, a checkpoint file or the name of a shipped model."""

import logging
from pathlib import Path

from edgeseg.artifacts.bundle import GRAPHS_DIRECTORY, MANIFEST_FILENAME, Bundle, open_bundle
from edgeseg.artifacts.checkpoint import BEST_CHECKPOINT_FILENAME, Checkpoint, open_checkpoint
from edgeseg.artifacts.shipped import SHIPPED_MODEL_NAMES, SHIPPED_MODELS_DIRECTORY
from edgeseg.core.errors import EdgesegError
from edgeseg.core.output_directory import has_registered_outputs

ModelArtifact = Bundle | Checkpoint
logger = logging.getLogger(__name__)


def _open_local_model(path: Path) -> ModelArtifact | None:
    """Open the model at `path`. Return None if there is none, and raise if there is one that cannot be used."""
    if (path / MANIFEST_FILENAME).is_file():
        return open_bundle(path)
    if (path / BEST_CHECKPOINT_FILENAME).is_file():
        return open_checkpoint(path / BEST_CHECKPOINT_FILENAME)
    if path.is_file() and path.suffix == ".safetensors":
        return open_checkpoint(path)
    if path.is_file() and path.suffix.lower() == ".onnx":
        raise EdgesegError(f"{path} must be converted to a bundle first. Run `edgeseg export` on it, with a --recipe.")
    if (path / GRAPHS_DIRECTORY).is_dir():
        raise EdgesegError(f"{path / MANIFEST_FILENAME} is missing. Copy the whole bundle directory again.")
    if has_registered_outputs(path, BEST_CHECKPOINT_FILENAME):
        raise EdgesegError(f"{path} is a run that has not saved a checkpoint. Wait for one, or train again.")
    return None


def open_model(path: Path) -> ModelArtifact:
    """Open the model that `path` names, without loading its weights.

    A model at `path` takes precedence over a shipped model of the same name. A directory that is not a model, such as
    a dataset, does not.

    Raises:
        EdgesegError: `path` names no model, or the model is incomplete or damaged.
    """
    local_model = _open_local_model(path)
    is_shipped_name = str(path) in SHIPPED_MODEL_NAMES
    if local_model is not None:
        if is_shipped_name:
            logger.warning("Using the local model %s, not the shipped model of that name.", path.resolve())
        return local_model
    if is_shipped_name:
        return open_bundle(SHIPPED_MODELS_DIRECTORY / path)
    reason = "is not a model" if path.exists() else "does not exist"
    raise EdgesegError(
        f"{path} {reason}. Pass a bundle directory, a run directory, a .safetensors checkpoint, "
        f"or the name of a shipped model: {', '.join(SHIPPED_MODEL_NAMES)}."
    )


def open_model_as_bundle(path: Path) -> Bundle:
    """Open a model as `open_model` does, and raise an `EdgesegError` if it is a checkpoint."""
    model = open_model(path)
    if not isinstance(model, Bundle):
        raise EdgesegError(f"{path} is a checkpoint, and this needs a bundle. Create one with `edgeseg export`.")
    return model
