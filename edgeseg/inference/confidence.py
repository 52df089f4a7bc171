"""The confidence of a mask: the mean IoU that it would have if the network's class probabilities were exact."""

import math

import numpy as np
from numpy.typing import NDArray

from edgeseg.core.types import ClassScores

MAX_SAMPLED_CELLS = 8192
"""The maximum number of positions of one input that are sampled, on a regular grid."""
_PROBABILITY_TOLERANCE = 0.05
"""The distance by which a quantized probability may lie outside 0 to 1."""
_MIN_EXPONENT = -30
"""Keeps `exp` and its products away from subnormal results, which are slow."""


def _convert_to_logits(samples: NDArray[np.float32]) -> NDArray[np.float32]:
    """Return the logits of an external model, whose manifest does not say whether it gives logits or probabilities."""
    if len(samples) == 2 and np.allclose(samples[0], -samples[1], atol=_PROBABILITY_TOLERANCE):
        # `export` converts one output channel to plus and minus its distance from the threshold.
        if np.abs(samples).max() > 1:
            return samples / np.float32(2)
        samples = samples + np.float32(0.5)
    elif samples.min() < -_PROBABILITY_TOLERANCE or samples.max() > 1 + _PROBABILITY_TOLERANCE:
        return samples
    return np.log(np.maximum(samples, np.float32(1e-9)))


class ConfidenceEstimator:
    """Accumulates the expected intersection and union of each class over the inputs of one image.

    Args:
        class_count: The number of classes, including the background.
        is_external: Whether the network was imported, so that its scores may be probabilities and not logits.
    """

    def __init__(self, class_count: int, is_external: bool = False) -> None:
        self._is_external = is_external
        self._intersections = np.zeros(class_count)
        self._unions = np.zeros(class_count)

    def add_scores(self, scores: ClassScores) -> None:
        """Add the finite scores of the image or of one of its tiles."""
        class_count, height, width = scores.shape
        step = math.ceil(math.sqrt(height * width / MAX_SAMPLED_CELLS))
        logits = np.array(scores[:, ::step, ::step], np.float32, order="C").reshape(class_count, -1)
        if self._is_external:
            logits = _convert_to_logits(logits)
        logits -= logits.max(0)
        is_predicted = (logits == 0).astype(np.float32)  # Quantized scores can tie. Each such class then counts.
        exponentials = np.exp(np.maximum(logits, _MIN_EXPONENT, out=logits), out=logits)
        max_probabilities = 1 / exponentials.sum(0)
        intersections = is_predicted @ max_probabilities
        self._intersections += intersections
        self._unions += is_predicted.sum(1) + exponentials @ max_probabilities - intersections

    def compute_confidence(self) -> float:
        """Return the mean expected IoU of the predicted classes, from 0 to 1."""
        is_present = self._intersections > 0
        return min(1.0, float((self._intersections[is_present] / self._unions[is_present]).mean()))
