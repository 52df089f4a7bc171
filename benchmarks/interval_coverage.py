"""Measure how often the 95% interval of a few validation images contains the mIoU of all of them.

Usage: python benchmarks/interval_coverage.py MODEL DATA
"""

import argparse
from pathlib import Path

import numpy as np

from edgeseg import Segmenter
from edgeseg.core.metrics import count_image_confusions, summarize_confusions
from edgeseg.inference.validation import held_out

IMAGE_COUNTS = (3, 4, 6, 10, 20, 50)
DRAW_COUNT = 2000


def main() -> None:
    """Print the coverage and the median width of the interval for each image count."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("data", type=Path)
    arguments = parser.parse_args()
    with Segmenter(arguments.model) as segmenter:
        names = segmenter.classes.names
        held_out_set = held_out(segmenter.models, segmenter.classes, arguments.data, "val")
        merge_classes = held_out_set.merge_unscored_classes
        mask_pairs = (
            (merge_classes(sample.load_mask()), merge_classes(segmenter.predict(sample.image_path).mask))
            for sample in held_out_set.samples
        )
        confusions = count_image_confusions(mask_pairs, len(names))
    miou = summarize_confusions(confusions, names).miou
    rng = np.random.default_rng(1)
    print(f"mIoU {miou:.1%} on {len(confusions)} images")
    for image_count in IMAGE_COUNTS:
        draws = (rng.choice(confusions, image_count) for _ in range(DRAW_COUNT))
        low, high = np.array([summarize_confusions(draw, names).miou_confidence_interval for draw in draws]).T
        coverage = np.mean((low <= miou) & (miou <= high))
        print(f"{image_count:3} images: coverage {coverage:.1%}, median width {100 * np.median(high - low):.1f} points")


if __name__ == "__main__":
    main()
