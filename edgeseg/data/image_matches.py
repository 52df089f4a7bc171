"""Finds a dataset's duplicates and twins in one pass over its images, and caches the result by content."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import cv2
import msgspec
import numpy as np
from numpy.typing import NDArray

from edgeseg.core.concurrency import map_in_threads
from edgeseg.core.errors import EdgesegError
from edgeseg.core.file_cache import CacheEntry
from edgeseg.core.model_spec import Classes
from edgeseg.core.progress import track_progress
from edgeseg.core.system_info import raise_malloc_mmap_threshold
from edgeseg.core.types import RgbImage
from edgeseg.core.version import __version__
from edgeseg.data.duplicates import Spectra, compute_spectra, find_duplicates
from edgeseg.data.fingerprints import compute_fingerprint
from edgeseg.data.grouping import HashPair, group_images
from edgeseg.data.local_features import LocalFeatures, extract_local_features
from edgeseg.data.samples import Sample
from edgeseg.data.twins import find_twins
from edgeseg.imaging.io import read_image

MATCHER_VERSION = 1
"""A part of the cache key. Increment it with each change that can alter `ImageMatches`."""
MIN_DECODED_SIZE = (240, 240)
MAX_DECODED_PIXELS = 400 * 400


class ImageMatches(msgspec.Struct, frozen=True):
    """The related images of a dataset, by content hash.

    Attributes:
        duplicate_pairs: The images that were derived from one photograph.
        twin_pairs: The other images that show the same leaf, with the most similar pair first.
        fingerprints: The perceptual hash of each readable image.
    """

    duplicate_pairs: list[HashPair] = []
    twin_pairs: list[HashPair] = []
    fingerprints: dict[str, str] = {}


class ImageDescription(NamedTuple):
    """The properties by which an image is compared with others."""

    spectra: list[Spectra]
    features: LocalFeatures | None
    fingerprint: str


def list_foreground_ids(classes: Classes) -> list[int]:
    """Return the classes whose pixels are matched. One whose role is explicitly null, such as a ruler, is not."""
    return [
        class_id
        for class_id, name in enumerate(classes.names)
        if class_id and (name not in classes.roles or classes.roles[name])
    ]


def read_reduced_sample(sample: Sample, foreground_ids: Sequence[int]) -> tuple[RgbImage, NDArray[np.uint8]] | None:
    """Return a sample's image and foreground mask with at most `MAX_DECODED_PIXELS`, or None if it is unreadable."""
    try:
        image = read_image(sample.image_path, MIN_DECODED_SIZE)[0]
        mask = sample.load_mask()
    except EdgesegError:  # The error is reported by whichever step needs the sample.
        return None
    height, width = image.shape[:2]
    if (scale := (MAX_DECODED_PIXELS / (height * width)) ** 0.5) < 1:
        width, height = max(1, round(width * scale)), max(1, round(height * scale))
        image = np.asarray(cv2.resize(image, (width, height), interpolation=cv2.INTER_AREA), np.uint8)
    foreground_table = np.isin(range(256), foreground_ids).astype(np.uint8)
    foreground = cv2.LUT(cv2.resize(mask, (width, height), interpolation=cv2.INTER_NEAREST_EXACT), foreground_table)
    return image, np.asarray(foreground, np.uint8)


def _describe_sample(sample: Sample, foreground_ids: Sequence[int]) -> ImageDescription | None:
    if (reduced_sample := read_reduced_sample(sample, foreground_ids)) is None:
        return None
    image, foreground = reduced_sample
    return ImageDescription(
        compute_spectra(image), extract_local_features(image, foreground), compute_fingerprint(image)
    )


def _match_descriptions(descriptions: Mapping[str, ImageDescription]) -> ImageMatches:
    duplicate_pairs = find_duplicates({key: entry.spectra for key, entry in descriptions.items()})
    features = {key: entry.features for key, entry in descriptions.items() if entry.features}
    twin_pairs = find_twins(features, group_images(descriptions, duplicate_pairs))
    return ImageMatches(duplicate_pairs, twin_pairs, {key: entry.fingerprint for key, entry in descriptions.items()})


def find_image_matches(samples: Sequence[Sample], classes: Classes, label_hash: str) -> ImageMatches:
    """Return the duplicates and twins among `samples`, from the user's cache if it has them.

    Args:
        samples: The samples of a dataset.
        classes: The dataset's classes. A class whose role is explicitly null, such as a ruler, is not matched.
        label_hash: A hash of everything that determines the samples' masks.
    """
    foreground_ids = list_foreground_ids(classes)
    sample_by_hash = {sample.content_hash: sample for sample in samples}
    content_hashes = sorted(sample_by_hash)
    cache_entry = CacheEntry("matches", __version__, MATCHER_VERSION, content_hashes, label_hash, foreground_ids)
    if cached_matches := cache_entry.read_bytes():
        return msgspec.json.decode(cached_matches, type=ImageMatches)

    raise_malloc_mmap_threshold()
    results = map_in_threads(lambda key: _describe_sample(sample_by_hash[key], foreground_ids), content_hashes)
    tracked_results = track_progress(results, "Finding duplicates", len(content_hashes))
    descriptions = {key: result for key, result in zip(content_hashes, tracked_results, strict=True) if result}
    matches = _match_descriptions(descriptions)
    if len(descriptions) == len(content_hashes):  # Installing a decoder can make an image readable.
        cache_entry.write_bytes(msgspec.json.encode(matches))
    return matches
