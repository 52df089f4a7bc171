"""The accuracy gate's fallback of sensitive layers to float."""

import numpy as np
import pytest
from helpers.graphs import build_graph, build_node
from PIL import Image

from edgeseg.artifacts.agreement_criteria import AgreementCriteria
from edgeseg.artifacts.bundle import GateCriteria
from edgeseg.backends.registry import load_graph_runner
from edgeseg.core.model_spec import Classes
from edgeseg.data.input_cache import InputCache, compress_mask
from edgeseg.data.samples import Sample
from edgeseg.export.accuracy_gate import AccuracyGate
from edgeseg.export.recipe import Recipe
from edgeseg.export.variants import VariantBuilder
from edgeseg.quantization.config import CalibrationConfig


def build_sensitive_graph():
    """Return a graph whose scores are the input's colors. The input of `sensitive` has a channel 2,000 times larger."""
    identity = np.diag([1, 1, 1] + [0] * 13).astype(np.float32)[..., None, None]
    bias = np.eye(16, dtype=np.float32)[9] * 8000
    constants = {"expand": identity[:, :3], "identity": identity, "reduce": identity[:3], "bias": bias}
    nodes = [
        build_node("Conv", ["x", "expand"], "a"),
        build_node("Conv", ["a", "identity"], "b"),
        build_node("Conv", ["b", "identity", "bias"], "c"),
        build_node("Conv", ["c", "identity"], "sensitive"),
        build_node("Conv", ["sensitive", "identity"], "d"),
        build_node("Conv", ["d", "reduce"], "scores"),
    ]
    return build_graph(nodes, constants)


def create_gate(directory, min_int8_share):
    """Return a gate for the sensitive graph, with one validation image that the FP32 graph segments perfectly."""
    mask = np.random.default_rng(0).integers(3, size=(8, 8), dtype=np.uint8)
    Image.fromarray(np.eye(3, dtype=np.uint8)[mask] * 4).save(directory / "a.png")
    cache = InputCache([Sample(directory / "a.png", lambda: mask, "", None)], (8, 8), directory, keep_full_masks=True)
    graph = build_sensitive_graph()
    runner = load_graph_runner(graph.model.SerializeToString(), "onnxruntime", "cpu")
    reference_score = cache.evaluate_runner(runner.run_batch, "abc")
    assert reference_score.miou == 1
    builder = VariantBuilder(graph, cache.inputs, Recipe(), CalibrationConfig("minmax"))
    return AccuracyGate(builder, GateCriteria(reference_score, [], [], 0.5, 1), cache, cache.inputs, min_int8_share)


@pytest.mark.parametrize(
    ("target", "max_fallback_count"), [("jetson", 1), ("rtx", 1), ("cpu", 2)], ids=["jetson", "rtx", "cpu"]
)
def test_evaluate_variant_keeps_the_sensitive_layer_in_float(tmp_path, target, max_fallback_count):
    result = create_gate(tmp_path, min_int8_share=0.3).evaluate_variant(target, "int8")
    assert result.failure is None
    assert "sensitive" in result.fallback_layers
    assert len(result.fallback_layers) <= max_fallback_count
    assert all(score.miou == 1 for score in result.scores.values())


def test_evaluate_variant_fails_if_the_fallback_would_violate_min_int8_share(tmp_path):
    assert "mIoU drops" in create_gate(tmp_path, min_int8_share=0.9).evaluate_variant("jetson", "int8").failure


def test_evaluate_variant_repairs_disagreement_on_model_labeled_class(tmp_path):
    gate = create_gate(tmp_path, min_int8_share=0.3)
    [mask] = gate.validation_cache.masks
    agreement = AgreementCriteria(Classes(tuple("abc"), {}, ("c",)), [np.bincount(mask.ravel()).tolist()], 0.9, 0.5)
    gate.criteria = GateCriteria(gate.criteria.reference_score, [], [], 100, 100, agreement)
    gate.reference_masks = [compress_mask(mask)]
    assert "sensitive" in gate.evaluate_variant("jetson", "int8").fallback_layers
