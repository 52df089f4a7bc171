import numpy as np
import pytest

from edgeseg.artifacts.bundle import GateCriteria
from edgeseg.core.metrics import compute_metrics

CLASS_NAMES = ["background", "leaf", "lesion"]


@pytest.fixture
def rare_lesion_mask():
    mask = np.ones((100, 100), np.uint8)
    mask[:50] = 0
    mask[99] = 2
    return mask


@pytest.fixture
def gate(rare_lesion_mask):
    perfect_score = compute_metrics([(rare_lesion_mask, rare_lesion_mask)], CLASS_NAMES)
    return GateCriteria(perfect_score, [], [], max_drop=50, max_class_drop=5)


def test_gate_criteria_rejects_score_that_misses_rare_class(gate, rare_lesion_mask):
    score = compute_metrics([(rare_lesion_mask, np.minimum(rare_lesion_mask, 1))], CLASS_NAMES)
    assert score.accuracy == 0.99
    assert "'lesion' drops 100.00 points" in gate.describe_failure(score)


def test_gate_criteria_accepts_reference_score(gate):
    assert gate.describe_failure(gate.reference_score) is None


def test_gate_criteria_accepts_stray_pixel_of_class_that_no_image_has(rare_lesion_mask):
    healthy_mask = np.minimum(rare_lesion_mask, 1)
    predicted_mask = healthy_mask.copy()
    predicted_mask[99, 0] = 2
    gate = GateCriteria(compute_metrics([(healthy_mask, healthy_mask)], CLASS_NAMES), [], [], 0.5, 1)
    assert gate.describe_failure(compute_metrics([(healthy_mask, predicted_mask)], CLASS_NAMES)) is None
