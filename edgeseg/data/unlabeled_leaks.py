"""Finds the unlabeled images that are duplicates or twins of held-out images, by the tests that link labeled images."""

from collections.abc import Mapping, Sequence

import cv2
import numpy as np
from numpy.typing import NDArray

from edgeseg.core.concurrency import map_in_threads
from edgeseg.core.model_spec import Classes
from edgeseg.core.progress import track_progress
from edgeseg.core.types import RgbImage
from edgeseg.data.duplicates import compute_spectra, find_duplicated_queries
from edgeseg.data.fingerprints import compute_fingerprint, match_fingerprints
from edgeseg.data.image_matches import ImageDescription, list_foreground_ids, read_reduced_sample
from edgeseg.data.local_features import CROP_SIDE_LENGTH, extract_frame_features
from edgeseg.data.samples import Sample
from edgeseg.data.twins import find_twins


def _describe_frame(image: RgbImage, foreground: NDArray[np.uint8] | None) -> ImageDescription:
    features = extract_frame_features(image, foreground)
    return ImageDescription(compute_spectra(image), features, compute_fingerprint(image))


def describe_unlabeled_image(image: RgbImage) -> ImageDescription:
    """Return the description of an image that has no mask."""
    while image.shape[0] * image.shape[1] >= 8 * CROP_SIDE_LENGTH**2 and min(image.shape[:2]) > 1:
        even_image = image[: image.shape[0] // 2 * 2, : image.shape[1] // 2 * 2]  # An exact halving is the fastest.
        image = np.asarray(cv2.resize(even_image, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA), np.uint8)
    return _describe_frame(image, None)


def find_held_out_copies(
    descriptions: Mapping[str, ImageDescription], held_out_samples: Sequence[Sample], classes: Classes
) -> set[str]:
    """Return the keys of the `descriptions` that are a duplicate or a twin of one of `held_out_samples`."""
    if not descriptions:
        return set()
    foreground_ids = list_foreground_ids(classes)

    def describe_sample(sample: Sample) -> ImageDescription | None:
        # Keypoints of the labeled region alone, at its own scale, match few of the keypoints of a whole frame.
        reduced_sample = read_reduced_sample(sample, foreground_ids)
        return _describe_frame(*reduced_sample) if reduced_sample else None

    results = map_in_threads(describe_sample, held_out_samples)
    references = list(filter(None, track_progress(results, "Reading held-out images", len(held_out_samples))))
    fingerprint_matches = match_fingerprints(
        {key: entry.fingerprint for key, entry in descriptions.items()},
        {entry.fingerprint: entry.fingerprint for entry in references},
    )
    copy_keys = {key for key, _ in fingerprint_matches} | find_duplicated_queries(
        {key: entry.spectra for key, entry in descriptions.items()},
        [view for entry in references for view in entry.spectra],
    )
    features = {f"held-out {index}": entry.features for index, entry in enumerate(references) if entry.features}
    features |= {key: entry.features for key, entry in descriptions.items() if entry.features and key not in copy_keys}
    twin_pairs = find_twins(features, {key: "unlabeled" if key in descriptions else "held-out" for key in features})
    return copy_keys | {key for pair in twin_pairs for key in pair if key in descriptions}
