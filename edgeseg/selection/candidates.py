"""Segments and describes the images of a source, and removes those that are not worth labeling."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import cv2
import numpy as np
from numpy.typing import NDArray

from edgeseg.core.hashing import compute_file_sha256
from edgeseg.core.metrics import count_pixels
from edgeseg.core.progress import track_progress
from edgeseg.core.types import ClassMask, RgbImage
from edgeseg.data.fingerprints import compute_fingerprint
from edgeseg.data.split_record import UNLABELED_KEY, find_reencoded_splits, read_recorded_splits
from edgeseg.data.unlabeled_sources import SkippedImages, SourceImage, map_source_images
from edgeseg.imaging.input_checks import ImageStatus
from edgeseg.imaging.io import DecodedImage
from edgeseg.inference.segmenter import Segmenter

MIN_SHARPNESS = 0.27
"""Photographs have at least 0.31, and a Gaussian blur whose sigma is 0.8% of the side length leaves about 0.21."""
MAX_DARK_LEVEL = 30
MIN_WHITE_LEVEL = 250
_THUMBNAIL_PIXEL_COUNT = 256 * 256


@dataclass(frozen=True)
class Candidate:
    """An image that could be selected.

    Attributes:
        image: The file or the video frame.
        key: The content hash of a file, or the name of a frame.
        confidence: The confidence of the model's mask.
        is_familiar: Whether the image passed the model's input checks.
        descriptor: The network's features or, if it has none, a vector of colors and class areas.
        fingerprint: The perceptual hash.
        sharpness: The ratio of fine to coarse detail, which does not depend on the contrast or the model.
        is_exposed: Whether the image is neither almost black nor almost white.
    """

    image: SourceImage
    key: str
    confidence: float
    is_familiar: bool
    descriptor: NDArray[np.float32]
    fingerprint: str
    sharpness: float
    is_exposed: bool


def _measure_sharpness(gray: NDArray[np.float32]) -> float:
    fine, medium, coarse = (cv2.GaussianBlur(gray, (0, 0), sigma) for sigma in (0.7, 1.4, 4))
    return cv2.norm(fine, medium) / (cv2.norm(medium, coarse) + 1e-6)


def _describe_appearance(thumbnail: RgbImage, mask: ClassMask, class_count: int) -> NDArray[np.float32]:
    """Return the area of each class, the colors of the foreground and the background, and a 2x2 color layout."""
    small_mask = np.asarray(cv2.resize(mask, thumbnail.shape[1::-1], interpolation=cv2.INTER_NEAREST), np.uint8)
    lab_image = cv2.cvtColor(thumbnail, cv2.COLOR_RGB2LAB)
    parts = [
        np.sqrt(count_pixels([small_mask], class_count) / small_mask.size),
        *cv2.meanStdDev(lab_image, mask=small_mask),
        *cv2.meanStdDev(lab_image, mask=(small_mask == 0).view(np.uint8)),
        cv2.resize(lab_image, (2, 2), interpolation=cv2.INTER_AREA),
    ]
    return np.concatenate(parts, axis=None, dtype=np.float32)


def _create_candidate(segmenter: Segmenter, image: SourceImage, decoded_image: DecodedImage) -> Candidate:
    result = segmenter.predict(decoded_image)
    height, width = decoded_image.pixels.shape[:2]
    scale = min(1, (_THUMBNAIL_PIXEL_COUNT / (height * width)) ** 0.5)
    thumbnail_size = max(1, round(width * scale)), max(1, round(height * scale))
    thumbnail = np.asarray(cv2.resize(decoded_image.pixels, thumbnail_size, interpolation=cv2.INTER_AREA), np.uint8)
    gray = cv2.cvtColor(thumbnail, cv2.COLOR_RGB2GRAY).astype(np.float32)
    # The percentiles allow for a date stamp.
    low_level, high_level = np.percentile(gray[::4, ::4], (2, 98))
    descriptor = result.features
    if descriptor is None:
        descriptor = _describe_appearance(thumbnail, result.mask, len(result.classes))
    return Candidate(
        image=image,
        key=compute_file_sha256(image.path)[:16] if image.frame_index is None else image.name,
        confidence=result.confidence,
        is_familiar=result.input_status == ImageStatus.OK,
        descriptor=descriptor,
        fingerprint=compute_fingerprint(thumbnail),
        sharpness=_measure_sharpness(gray),
        is_exposed=bool(high_level > MAX_DARK_LEVEL and low_level < MIN_WHITE_LEVEL),
    )


def _find_labeled_keys(segmenter: Segmenter, candidates: Sequence[Candidate]) -> set[str]:
    """Return the keys of the images in a model's splits, and of their copies. Those used without labels are absent."""
    fingerprints = {candidate.key: candidate.fingerprint for candidate in candidates}
    record = {key: entries for key, entries in segmenter.models[0].split_record.items() if key != UNLABELED_KEY}
    return {*read_recorded_splits(record), *find_reencoded_splits(record, fingerprints)}


def find_candidates(segmenter: Segmenter, images: Sequence[SourceImage], skipped: SkippedImages) -> list[Candidate]:
    """Return the usable `images` that the model has no labels of, and count the others in `skipped`.

    The model's input checks do not decide what is usable, because an image that is unlike its training images is
    worth labeling. For the same reason, an image is not blurred if the source has few that are much sharper.
    """
    is_tiled = any(model["tile_scale"] for model in segmenter.describe_models())
    min_size = None if is_tiled else (min(segmenter.spec.input_size), max(segmenter.spec.input_size))
    results = map_source_images(partial(_create_candidate, segmenter), images, min_size, skipped)
    all_candidates = list(track_progress(results, "Segmenting", len(images)))
    labeled_keys = _find_labeled_keys(segmenter, all_candidates)
    sharpness_values = [candidate.sharpness for candidate in all_candidates if candidate.is_exposed]
    min_sharpness = min(MIN_SHARPNESS, 0.8 * float(np.quantile(sharpness_values or [0], 0.9)))
    candidates = []
    for candidate in all_candidates:
        if candidate.key in labeled_keys:
            skipped.counts["already labeled"] += 1
        elif not candidate.is_exposed:
            skipped.counts["black or blank"] += 1
        elif candidate.sharpness < min_sharpness:
            skipped.counts["blurred"] += 1
        else:
            candidates.append(candidate)
    return candidates
