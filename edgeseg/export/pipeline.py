"""The export pipeline: convert a model to an FP32 graph, calibrate it, gate each variant and write the bundle."""

import logging
import os
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec
import numpy as np

from edgeseg.artifacts import bundle
from edgeseg.artifacts.agreement_criteria import AgreementCriteria
from edgeseg.artifacts.quality import ModelQuality, get_model_quality
from edgeseg.artifacts.reference_outputs import compute_relative_error
from edgeseg.backends.onnxruntime import ONNX_RUNTIME
from edgeseg.backends.registry import load_graph_runner, require_backend
from edgeseg.core.errors import EdgesegError
from edgeseg.core.metrics import IouScore, SegmentationMetrics, count_pixels, summarize_confusions
from edgeseg.core.onnx_graph import OnnxGraph
from edgeseg.core.progress import track_progress
from edgeseg.core.serialization import write_json
from edgeseg.core.staged_outputs import write_directory_atomically
from edgeseg.core.types import RgbImage
from edgeseg.core.version import __version__
from edgeseg.data.dataset import DatasetPaths
from edgeseg.data.input_cache import compress_mask
from edgeseg.export.accuracy_gate import AccuracyGate, VariantResult
from edgeseg.export.bundle_writer import BundleWriter
from edgeseg.export.earlier_bundle import read_manifest_records
from edgeseg.export.recipe import Recipe
from edgeseg.export.source_model import SourceModel, load_source_model
from edgeseg.export.variants import VariantBuilder
from edgeseg.imaging.pipeline import RunBatch
from edgeseg.quantization.calibration import load_calibration_images
from edgeseg.quantization.config import CalibrationConfig
from edgeseg.severity.agreement import compute_severity_error

if TYPE_CHECKING:
    from torch.nn import Module

MAX_PARITY_ERROR = 1e-3
"""The maximum relative error between the scores of the FP32 graph and those of the source model."""
_BUNDLE_ENTRIES = (
    bundle.MANIFEST_FILENAME,
    bundle.SPLIT_FILENAME,
    bundle.GRAPHS_DIRECTORY,
    bundle.REFERENCE_OUTPUTS_DIRECTORY,
)
logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class ExportResult:
    """The results of the accuracy gate.

    Attributes:
        gate: The source model's score on the validation images, and the allowed drops from that score.
        outcomes: The result of each requested variant, including the variants that failed.
        quality: The source model's validation error, and the reason that the bundle gives no severity, if any.
    """

    gate: bundle.GateCriteria
    outcomes: list[VariantResult]
    quality: ModelQuality


def _check_parity(graph: OnnxGraph, reference_runner: RunBatch, input_image: RgbImage) -> None:
    with closing(load_graph_runner(graph.model.SerializeToString(), ONNX_RUNTIME.name, "cpu")) as runner:
        error = compute_relative_error(runner.run_batch([input_image])[0], reference_runner([input_image])[0])
    if error > MAX_PARITY_ERROR:
        raise EdgesegError(
            f"The ONNX graph's scores differ from the model's by {error:.2%} (limit {MAX_PARITY_ERROR:.2%}). "
            "If the model's own scores are valid, this is a bug in the export: please report it."
        )


def _build_agreement_criteria(source: SourceModel, recipe: Recipe) -> tuple[AgreementCriteria | None, list[bytes]]:
    """Return the criteria for the model-labeled classes and the source model's compressed masks, if it has any."""
    classes = source.spec.classes
    if not classes.model_labeled_names:
        return None, []
    pixel_counts, reference_masks = [], []
    for mask in source.validation_cache.predict_masks(source.reference_runner):
        pixel_counts.append(count_pixels([mask], len(classes.names)).tolist())
        reference_masks.append(compress_mask(mask))
    for name, pixel_count in zip(classes.names, np.sum(pixel_counts, 0), strict=True):
        if name in classes.model_labeled_names and not pixel_count:
            logger.warning("The model predicts %r in no validation image, so the gate cannot check that class.", name)
    return AgreementCriteria(classes, pixel_counts, recipe.min_agreement, recipe.max_drop), reference_masks


def _build_gate_criteria(
    source: SourceModel, metrics: SegmentationMetrics, recipe: Recipe, agreement: AgreementCriteria | None
) -> bundle.GateCriteria:
    for name, pixel_count in zip(metrics.iou, metrics.class_pixel_counts, strict=True):
        if not pixel_count and name not in source.spec.classes.model_labeled_names:
            logger.warning("No validation image contains the class %r, so the gate cannot check its IoU.", name)
    return bundle.GateCriteria(
        reference_score=IouScore(metrics.miou, metrics.iou),
        image_hashes=[sample.content_hash for sample in source.validation_cache.samples],
        class_pixel_counts=metrics.class_pixel_counts,
        max_drop=recipe.max_drop,
        max_class_drop=2 * recipe.max_drop if recipe.max_class_drop is None else recipe.max_class_drop,
        agreement=agreement,
    )


def _evaluate_variants(gate: AccuracyGate, recipe: Recipe) -> list[VariantResult]:
    """Evaluate each distinct combination of the recipe's targets and precisions."""
    precisions = recipe.precisions or bundle.PRECISIONS
    combinations = dict.fromkeys((target, precision) for target in recipe.targets for precision in precisions)
    return [
        gate.evaluate_variant(target, precision)
        for target, precision in track_progress(combinations, "Checking variants", len(combinations))
    ]


def export(
    model: "str | os.PathLike[str] | Module",
    data: str | DatasetPaths | Sequence[str],
    out: str | os.PathLike[str],
    recipe: Recipe = Recipe(),  # noqa: B008 (frozen)
    calibration: CalibrationConfig = CalibrationConfig(),  # noqa: B008
    overwrite: bool = False,
) -> ExportResult:
    """Export a model to a bundle that contains each variant that passes the accuracy gate.

    Args:
        model: A run directory or a checkpoint file. If `recipe.model` is set, an ONNX file or a torch module that
            `torch.export` can capture.
        data: The path of the labeled dataset, or several paths. The training images calibrate the variants, and the
            validation images score them.
        out: The directory to write the bundle to.
        recipe: The targets, the precisions and the limits of the accuracy gate.
        calibration: The settings for measuring INT8 ranges.
        overwrite: Whether to replace an existing bundle in `out`.

    Returns:
        The gate's criteria as `gate`, and the result of each variant as `outcomes`. A variant whose `failure` is not
        None is excluded from the bundle. If `quality.failure` is not None, the bundle gives masks but no severity.

    Raises:
        EdgesegError: An argument is invalid, the model cannot be converted to ONNX, or no variant passes.
            No bundle is written in these cases.
    """
    recipe.validate_fields()
    require_backend(ONNX_RUNTIME.name)
    path_or_module = Path(model) if isinstance(model, str | os.PathLike) else model
    dataset_paths = [Path(data)] if isinstance(data, str | os.PathLike) else [Path(path) for path in data]
    with write_directory_atomically(Path(out), _BUNDLE_ENTRIES, overwrite, read_manifest_records) as directory:
        source = load_source_model(path_or_module, dataset_paths, recipe, directory)
        calibration_images = load_calibration_images(source.split, source.spec, calibration, directory)
        _check_parity(source.fp32_graph, source.reference_runner, np.array(calibration_images[0]))
        variant_builder = VariantBuilder(source.fp32_graph, calibration_images, recipe, calibration)
        metrics = summarize_confusions(source.image_confusions, source.spec.classes.names)
        agreement, reference_masks = _build_agreement_criteria(source, recipe)
        criteria = _build_gate_criteria(source, metrics, recipe, agreement)
        gate = AccuracyGate(
            variant_builder,
            criteria,
            source.validation_cache,
            calibration_images,
            recipe.min_int8_share,
            reference_masks,
        )
        results = _evaluate_variants(gate, recipe)

        failures = {result.name: result.failure for result in results if result.failure}
        if len(failures) == len(results):
            reasons = "".join(f"\n  {name}: {reason}" for name, reason in failures.items())
            raise EdgesegError(f"No variant passed, so no bundle was written. Try a higher precision.{reasons}")

        writer = BundleWriter(directory, source.spec, source.reference_runner)
        variants = []
        for result in results:
            if not result.failure:
                exclusions = variant_builder.get_precision_exclusions(result.precision, result.fallback_layers)
                variants.append(writer.write_variant(result, *exclusions))
        write_json(directory / bundle.SPLIT_FILENAME, source.split_record)
        applied_calibration = msgspec.structs.replace(calibration, image_count=len(calibration_images))
        severity_error = compute_severity_error(source.image_confusions, source.spec.classes)
        manifest = bundle.Manifest(
            format=bundle.BUNDLE_FORMAT_VERSION,
            edgeseg=__version__,
            spec=source.spec,
            origin=source.origin,
            checkpoint_sha256=source.sha256,
            gate=criteria,
            calibration=msgspec.to_builtins(applied_calibration),
            variants=variants,
            excluded_variants=failures,
            reference_images=writer.reference_images,
            file_hashes=writer.compute_file_hashes(),
            severity_error=None if source.held_out_score else severity_error,
            miou_confidence_interval=None if source.held_out_score else metrics.miou_confidence_interval,
            held_out_score=source.held_out_score,
        )
        write_json(directory / bundle.MANIFEST_FILENAME, manifest)
    return ExportResult(criteria, results, get_model_quality(bundle.Bundle(Path(out), manifest)))
