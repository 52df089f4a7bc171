"""Loading of the model to export: an edgeseg checkpoint, an ONNX file or a torch module."""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec
import onnx

from edgeseg.artifacts.checkpoint import Checkpoint
from edgeseg.artifacts.loading import open_model
from edgeseg.backends.pytorch import load_checkpoint_runner
from edgeseg.core.dependencies import require_modules
from edgeseg.core.errors import EdgesegError, UsageError
from edgeseg.core.hashing import compute_sha256
from edgeseg.core.metrics import PixelCounts, ValidationScore, summarize_confusions
from edgeseg.core.model_spec import EXTERNAL_RECIPE_NAME, Classes, ModelOrigin, ModelSpec, SplitRecord
from edgeseg.core.onnx_graph import ONNX_FLOAT32, OnnxGraph
from edgeseg.core.version import __version__
from edgeseg.data.augmentation import DEFAULT_AUGMENTATION
from edgeseg.data.dataset import DatasetPaths
from edgeseg.data.input_cache import InputCache
from edgeseg.data.input_statistics import cache_untiled_examples, compute_input_limits, compute_input_scale
from edgeseg.data.splits import DatasetSplit, load_split_for_model
from edgeseg.export.compatibility import find_target_violations
from edgeseg.export.external.io_adapter import adapt_external_model
from edgeseg.export.external.model import ExternalModel
from edgeseg.export.external.onnx_loader import read_onnx_model
from edgeseg.export.external.recipe_check import check_recipe_matches_model
from edgeseg.export.recipe import Foreign, Recipe
from edgeseg.imaging.pipeline import RunBatch

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class SourceModel:
    """The model to export, with its FP32 graph and its score on the validation images."""

    spec: ModelSpec
    origin: ModelOrigin
    sha256: str
    split: DatasetSplit
    split_record: SplitRecord
    reference_runner: RunBatch
    """Runs the model as the user provided it, without any conversion."""
    fp32_graph: OnnxGraph
    validation_cache: InputCache
    image_confusions: PixelCounts
    """The confusion matrix of each validation image."""
    held_out_score: ValidationScore | None = None
    """The stored score, if the model was trained on its validation images after they were scored."""


def _load_validation_cache(split: DatasetSplit, spec: ModelSpec, temp_directory: Path) -> InputCache:
    return InputCache.from_model_spec(split.require_samples("val"), spec, temp_directory, keep_full_masks=True)


def _load_checkpoint_source(checkpoint: Checkpoint, dataset_paths: DatasetPaths, temp_directory: Path) -> SourceModel:
    from edgeseg.export.torch_export import export_checkpoint_graph

    spec = checkpoint.spec
    split = load_split_for_model(dataset_paths, spec.classes, checkpoint.split_record, checkpoint.origin.seed)
    roles = split.dataset.classes.roles
    stored_score = checkpoint.header.validation
    held_out_score = stored_score if stored_score and stored_score.trained_on_validation else None
    classes = spec.classes.add_model_labeled_names(split.dataset.classes.model_labeled_names)
    if held_out_score and classes != spec.classes:
        raise EdgesegError(
            f"`model_labeled_classes` in {split.dataset.root} has gained a class since training, so the model's stored "
            "score is invalid. It was trained on its validation images and cannot be scored on them. Train it again."
        )
    if roles and roles != spec.classes.roles:
        logger.info("The bundle takes its roles from %s, where they have changed since training.", split.dataset.root)
        classes = msgspec.structs.replace(classes, roles=roles)
        if held_out_score:
            held_out_score = msgspec.structs.replace(held_out_score, severity_error=None)
    spec = msgspec.structs.replace(spec, classes=classes)
    reference_runner = load_checkpoint_runner(checkpoint).run_batch
    validation_cache = _load_validation_cache(split, spec, temp_directory)
    return SourceModel(
        spec=spec,
        origin=checkpoint.origin,
        sha256=compute_sha256(checkpoint.path.read_bytes()),
        split=split,
        split_record=checkpoint.split_record,
        reference_runner=reference_runner,
        fp32_graph=export_checkpoint_graph(checkpoint),
        validation_cache=validation_cache,
        image_confusions=validation_cache.count_confusions(reference_runner, len(spec.classes.names)),
        held_out_score=held_out_score,
    )


def _load_external_proto(model: object, config: Foreign) -> tuple[onnx.ModelProto, str]:
    """Return an ONNX file or a torch module as an ONNX model, with the SHA-256 of the file or the converted module."""
    if isinstance(model, Path):
        return read_onnx_model(model), compute_sha256(model.read_bytes())
    require_modules("train", "torch")
    from edgeseg.export.torch_export import export_torch_module

    proto = export_torch_module(model, config.size, config.output)
    return proto, compute_sha256(proto.SerializeToString())


def _check_targets(graph: OnnxGraph, targets: Sequence[str]) -> None:
    for target in targets:
        if violations := find_target_violations(graph, target):
            message = f"The model is incompatible with the target {target}: {violations[0]}."
            if not find_target_violations(graph, "cpu"):
                message += " It can still be exported with --target cpu."
            raise EdgesegError(message)


def _build_external_origin(graph: OnnxGraph, validation_miou: float) -> ModelOrigin:
    weights = [tensor for tensor in graph.constants.values() if tensor.data_type == ONNX_FLOAT32]
    return ModelOrigin(
        edgeseg=__version__,
        recipe=EXTERNAL_RECIPE_NAME,
        pretrained=False,
        seed=0,
        epoch=0,
        val_miou=validation_miou,
        parameters=sum(math.prod(tensor.dims) for tensor in weights),
        macs=sum(map(graph.count_node_macs, graph.nodes)),
    )


def _load_external_source(
    model: object, dataset_paths: DatasetPaths, recipe: Recipe, temp_directory: Path
) -> SourceModel:
    config = recipe.model
    if not config:
        raise UsageError(
            "An ONNX file or a torch module needs a --recipe whose [model] table has its `classes`, `mean`, `std` "
            "and `resize`. export/onnx.toml is an example."
        )
    proto, sha256 = _load_external_proto(model, config)
    external_model = ExternalModel(proto, config)
    fp32_graph = adapt_external_model(external_model)
    _check_targets(fp32_graph, recipe.targets)

    split = load_split_for_model(dataset_paths, Classes(config.classes), {}, 0)
    training_samples = split.require_samples("train")
    spec = ModelSpec(
        config.name,
        split.dataset.classes,
        external_model.input_size,
        resize_mode=config.resize,
        stride=external_model.stride,
    )
    validation_cache = _load_validation_cache(split, spec, temp_directory)
    image_confusions = validation_cache.count_confusions(external_model.run_batch, len(config.classes))
    metrics = summarize_confusions(image_confusions, config.classes)
    check_recipe_matches_model(external_model, spec, metrics, training_samples, temp_directory)
    spec = msgspec.structs.replace(
        spec,
        input_limits=compute_input_limits(
            cache_untiled_examples(training_samples, spec, temp_directory), spec, DEFAULT_AUGMENTATION
        ),
        input_scale=compute_input_scale(training_samples, spec.input_size),
    )
    return SourceModel(
        spec=spec,
        origin=_build_external_origin(fp32_graph, metrics.miou),
        sha256=sha256,
        split=split,
        split_record=split.to_record(),
        reference_runner=external_model.run_batch,
        fp32_graph=fp32_graph,
        validation_cache=validation_cache,
        image_confusions=image_confusions,
    )


def load_source_model(model: object, dataset_paths: DatasetPaths, recipe: Recipe, temp_directory: Path) -> SourceModel:
    """Load a model, convert it to an FP32 graph, and score it on the validation images.

    Args:
        model: The path of a run directory, a checkpoint or an ONNX file, or a torch module.
        dataset_paths: The labeled dataset.
        recipe: The export recipe. Its `model` must be set for an ONNX file or a torch module, and only for those.
        temp_directory: The directory for the cached inputs.

    Raises:
        EdgesegError: The model is a bundle, cannot be converted, or does not match `recipe`.
    """
    if not isinstance(model, Path) or model.suffix.lower() == ".onnx":
        return _load_external_source(model, dataset_paths, recipe, temp_directory)
    checkpoint = open_model(model)
    if not isinstance(checkpoint, Checkpoint):
        raise EdgesegError(f"{model} is a bundle already. Export from its run directory or checkpoint.")
    if recipe.model:
        raise UsageError(f"{model} is an edgeseg model. Remove the recipe's [model] table, which is for ONNX files.")
    return _load_checkpoint_source(checkpoint, dataset_paths, temp_directory)
