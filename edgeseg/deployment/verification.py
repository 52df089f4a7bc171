"""Verifying a bundle on this device, against its reference outputs and its accuracy gate."""

import datetime
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from edgeseg.artifacts.bundle import Bundle
from edgeseg.backends.onnxruntime import ONNX_RUNTIME
from edgeseg.backends.registry import require_backend
from edgeseg.core.dependencies import require_modules
from edgeseg.core.errors import EdgesegError
from edgeseg.core.metrics import IouScore
from edgeseg.core.progress import track_progress
from edgeseg.core.system_info import get_system_info
from edgeseg.core.types import RgbImage
from edgeseg.data.dataset import DatasetPaths, load_dataset
from edgeseg.data.samples import Sample
from edgeseg.data.splits import MODEL_LABELS_HINT
from edgeseg.imaging.pipeline import ImagePipeline
from edgeseg.inference import autotune, verification_records
from edgeseg.inference.candidates import RuntimeCandidate
from edgeseg.inference.segmenter import Segmenter
from edgeseg.inference.validation import HeldOutSet, score_held_out_set

if TYPE_CHECKING:
    from edgeseg.deployment.layer_bisection import TensorOutputs


@dataclass(frozen=True)
class VerificationResult:
    """The result of verifying one variant on one backend."""

    candidate: RuntimeCandidate
    self_test: autotune.SelfTestResult
    accuracy_record: verification_records.AccuracyRecord | None
    """The latest result of the accuracy gate on this device, or None if the gate has not run here."""
    failure: str | None
    """Why the candidate failed, or None if it passed."""


def load_gate_samples(bundle: Bundle, dataset_paths: DatasetPaths) -> list[Sample]:
    """Return exactly the samples that the accuracy gate scored at export. Scores on other samples are not comparable.

    Raises:
        EdgesegError: The dataset lacks one of those images, or a model made its label.
    """
    image_hashes = bundle.manifest.gate.image_hashes
    dataset = load_dataset(dataset_paths).remap_classes(bundle.spec.classes)
    # If an image has two labels, the one that a person made comes last, and is therefore kept.
    ordered_samples = sorted(dataset.samples, key=lambda sample: not sample.is_model_labeled)
    samples_by_hash = {sample.content_hash: sample for sample in ordered_samples}
    missing_count = sum(image_hash not in samples_by_hash for image_hash in image_hashes)
    if missing_count:
        raise EdgesegError(
            f"{dataset.root} lacks {missing_count} of the {len(image_hashes)} validation images that {bundle.path} "
            "was gated on. Copy them all, unchanged. To score other images, use `edgeseg val`."
        )
    samples = [samples_by_hash[image_hash] for image_hash in image_hashes]
    if model_labeled_count := sum(sample.is_model_labeled for sample in samples):
        raise EdgesegError(
            f"{model_labeled_count} of the {len(samples)} validation images that {bundle.path} was gated on are "
            f"model-labelled in {dataset.root}. {MODEL_LABELS_HINT} Then export again."
        )
    return samples


def _run_accuracy_gate(candidate: RuntimeCandidate, samples: Sequence[Sample]) -> None:
    """Score `candidate` on `samples`, and save the result as its accuracy record."""
    gate = candidate.bundle.manifest.gate
    with Segmenter.from_candidate(candidate) as segmenter:
        metrics, pixel_counts = score_held_out_set(segmenter, HeldOutSet(list(samples), classes=segmenter.classes))
    if metrics.class_pixel_counts != gate.class_pixel_counts:
        raise EdgesegError(
            "The labels have changed since export, so the accuracy gate cannot compare the scores. Use `edgeseg val`."
        )
    score = IouScore(metrics.miou, metrics.iou)
    gpu = candidate.engine_cache.gpu if candidate.engine_cache else None
    accuracy_record = verification_records.AccuracyRecord(
        verification_records.ACCURACY_RECORD_FORMAT_VERSION,
        candidate.name,
        gpu.name if gpu else get_system_info().cpu,
        datetime.date.today().isoformat(),
        score,
        gate.describe_failure(score, pixel_counts),
    )
    verification_records.write_accuracy_record(candidate, accuracy_record)


def verify_candidates(
    candidates: Sequence[RuntimeCandidate], samples: Sequence[Sample] = ()
) -> list[VerificationResult]:
    """Run each candidate's self-test. If `samples` is not empty, also run the accuracy gate on those that pass."""
    results = []
    for candidate in track_progress(candidates, "Verifying", len(candidates)):
        self_test = autotune.run_self_test(candidate, ignore_cache=True)
        if samples and self_test.passed:
            _run_accuracy_gate(candidate, samples)
        accuracy_record = verification_records.read_accuracy_record(candidate)
        failure = autotune.describe_candidate_failure(candidate, self_test)
        results.append(VerificationResult(candidate, self_test, accuracy_record, failure))
    return results


def find_divergent_layer(candidate: RuntimeCandidate) -> str | None:
    """Return the first node at which a TensorRT candidate diverges from its graph on ONNX Runtime, or None.

    The search builds a few engines.
    """
    require_modules("gpu", "polygraphy", "onnx")
    require_backend(ONNX_RUNTIME.name)
    from edgeseg.backends.tensorrt.builder import build_engine
    from edgeseg.backends.tensorrt.runner import TensorRtRunner
    from edgeseg.deployment.layer_bisection import find_first_divergent_node

    assert candidate.engine_cache
    library = candidate.engine_cache.library
    request = candidate.engine_cache.create_build_request(candidate.variant)

    def compute_tensorrt_outputs(graph: bytes, input_image: RgbImage) -> "TensorOutputs":
        with closing(TensorRtRunner(library, build_engine(replace(request, graph=graph)))) as runner:
            return runner.compute_outputs(input_image)[0]

    bundle = candidate.bundle
    pipeline = ImagePipeline(bundle.spec.input_size, bundle.spec.resize_mode)
    [input_image], _ = pipeline.read_inputs(bundle.path / bundle.manifest.reference_images[-1])
    return find_first_divergent_node(request.graph, compute_tensorrt_outputs, input_image, candidate.variant.tolerance)
