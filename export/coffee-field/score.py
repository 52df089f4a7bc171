"""Score a model against RoCoLe's leaf polygons and rust grades."""

import argparse
import math
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from rocole import GradedLeaf, read_graded_leaves

from edgeseg import Segmenter
from edgeseg.core.metrics import compute_metrics
from edgeseg.severity.measure import measure

RESAMPLE_COUNT = 2000


def compute_ranks(values: NDArray) -> NDArray[np.float64]:
    """Return the rank of each of `values`. Equal values have the mean of their ranks."""
    _, value_indices, counts = np.unique(values, return_inverse=True, return_counts=True)
    return (counts.cumsum() - (counts - 1) / 2)[value_indices]


def compute_spearman(first: NDArray, second: NDArray) -> float:
    """Return Spearman's rank correlation, or NaN if either array is constant."""
    if len(set(first)) < 2 or len(set(second)) < 2:
        return math.nan
    return float(np.corrcoef(compute_ranks(first), compute_ranks(second))[0, 1])


def format_correlation(measured_leaves: list[tuple[GradedLeaf, float]]) -> str:
    """Describe the correlation of severities with rust levels, with a bootstrap interval that resamples plants."""
    graded_leaves = [(leaf, severity) for leaf, severity in measured_leaves if leaf.rust_level is not None]
    severities = np.array([severity for _, severity in graded_leaves])
    rust_levels = np.array([leaf.rust_level for leaf, _ in graded_leaves])
    plants = np.array([leaf.plant for leaf, _ in graded_leaves])
    correlation = compute_spearman(severities, rust_levels)
    if math.isnan(correlation):
        return f"undefined, because the severities or the grades of {len(graded_leaves)} images do not vary"

    plant_indices = [np.flatnonzero(plants == plant) for plant in np.unique(plants)]
    resampled_correlations = []
    for resample in np.random.default_rng(0).integers(len(plant_indices), size=(RESAMPLE_COUNT, len(plant_indices))):
        indices = np.concatenate([plant_indices[index] for index in resample])
        resampled_correlations.append(compute_spearman(severities[indices], rust_levels[indices]))
    low, high = np.nanpercentile(resampled_correlations, (2.5, 97.5))
    return (
        f"{correlation:.3f} (95% interval {low:.3f} to {high:.3f}; "
        f"{len(graded_leaves)} measured images without mites, {len(plant_indices)} plants)"
    )


def score_model(model: str | Path, rocole_directory: Path, split: str, precision: str = "auto") -> str:
    """Return a report of the leaf mIoU of all images, the fraction with a severity, and its correlation with grades."""
    leaves = read_graded_leaves(rocole_directory, split)
    mask_pairs, measured_leaves = [], []
    with Segmenter(model, precision=precision) as segmenter:
        plant_ids = segmenter.classes.get_ids_with_role("leaf") + segmenter.classes.get_ids_with_role("lesion")
        for leaf, result in zip(leaves, segmenter.predict_many([leaf.image_path for leaf in leaves]), strict=True):
            mask_pairs.append((leaf.mask, np.isin(result.mask, plant_ids).astype(np.uint8)))
            severity = measure(result.mask, segmenter.classes, result.status).severity_percent
            if severity is not None:
                measured_leaves.append((leaf, severity))
    metrics = compute_metrics(mask_pairs, ("background", "leaf"))
    low, high = metrics.miou_confidence_interval or (math.nan, math.nan)
    return (
        f"Leaf mIoU: {100 * metrics.miou:.2f} (95% interval {100 * low:.2f} to {100 * high:.2f})\n"
        f"Measured: {len(measured_leaves)} of {len(leaves)} images ({len(measured_leaves) / len(leaves):.1%})\n"
        f"Spearman correlation with the rust grades: {format_correlation(measured_leaves)}\n"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a bundle, a run, or the name of a shipped model")
    parser.add_argument("rocole", type=Path, help="the directory that prepare.py wrote")
    parser.add_argument("--split", choices=("train", "val", "test"), default="val", help="default: %(default)s")
    parser.add_argument("--precision", default="auto", help="for example, int8 (default: %(default)s)")
    options = parser.parse_args()
    print(score_model(options.model, options.rocole, options.split, options.precision), end="")


if __name__ == "__main__":
    main()
