"""Finds duplicates of an image that were re-encoded, resized, recolored, flipped, or rotated about the center.

The band-pass filtered image is sampled on concentric rings. A rotation shifts each ring and a flip reverses it, so the
magnitudes of the rings' harmonics are invariant. A nearest-neighbor search on those magnitudes selects candidate pairs,
and the circular cross-correlation of the rings confirms or rejects each pair.
"""

from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from edgeseg.core.types import RgbImage
from edgeseg.data.grouping import HashPair

THUMBNAIL_SIDE_LENGTH = 64
RING_COUNT = 20
ANGLE_COUNT = 256
HARMONIC_COUNT = 40
NEIGHBOR_COUNT = 12
MIN_CORRELATION = 0.88
_TOLERANCE_CORRELATIONS = (0.94, 0.98)
_TOLERANCES = (1.0, 1.4)
"""The maximum difference at any one point, at each of `_TOLERANCE_CORRELATIONS`. An edge spans -1 to 1."""
_RGB_TO_LUMA_AND_REDNESS = np.array([[0.299, 0.587, 0.114], [1, -1, 0]], np.float32)
_NOISE_FLOOR = np.array([0.5, 2], np.float32)
_SEARCH_BATCH_SIZE = 256
Spectra = NDArray[np.complex64]
"""Ring spectra. The last three axes are the channel (luma, then redness), the ring and the harmonic."""


class _PolarGrid(NamedTuple):
    x: NDArray[np.float32]
    y: NDArray[np.float32]
    ring_weights: NDArray[np.float32]


@cache
def _get_polar_grid() -> _PolarGrid:
    radii = np.linspace(2, THUMBNAIL_SIDE_LENGTH / 2 - 3, RING_COUNT)[:, None]
    center = (THUMBNAIL_SIDE_LENGTH - 1) / 2 * (1 + 1j)
    points = radii * np.exp(2j * np.pi * np.arange(ANGLE_COUNT) / ANGLE_COUNT) + center
    return _PolarGrid(points.real.astype(np.float32), points.imag.astype(np.float32), np.sqrt(radii).astype(np.float32))


def _compute_spectrum(image: RgbImage) -> Spectra | None:
    """Return the ring spectrum of `image`, or None if the image has too little detail to compare."""
    grid = _get_polar_grid()
    thumbnail = cv2.resize(image, (THUMBNAIL_SIDE_LENGTH, THUMBNAIL_SIDE_LENGTH), interpolation=cv2.INTER_AREA)
    channels = cv2.transform(thumbnail.astype(np.float32), _RGB_TO_LUMA_AND_REDNESS)
    fine, medium, coarse = (cv2.GaussianBlur(channels, (0, 0), sigma) for sigma in (0.7, 1.6, 3.2))
    # Redness uses a lower frequency band, because JPEG preserves less detail in color than in luma.
    detail = np.dstack([(fine - medium)[..., 0], (medium - coarse)[..., 1]])
    if detail.std() < 0.2:
        return None
    # tanh compresses strong edges, so that a leaf's markings count as well as its outline, which other leaves share.
    detail_scale = 2 * np.abs(detail).mean((0, 1)) + _NOISE_FLOOR
    rings = np.tanh(cv2.remap(detail, grid.x, grid.y, cv2.INTER_LINEAR) / detail_scale)
    return np.fft.rfft(rings.transpose(2, 0, 1) * grid.ring_weights)[..., 1 : HARMONIC_COUNT + 1].astype(np.complex64)


def compute_spectra(image: RgbImage) -> list[Spectra]:
    """Return the spectra of two views of an image.

    The full image, stretched to a square, is invariant to any resize. Its center crop is invariant to any rotation.
    """
    height, width = image.shape[:2]
    top = (height - min(height, width)) // 2
    left = (width - min(height, width)) // 2
    views = [image]
    if top or left:
        views.append(image[top : height - top, left : width - left])
    return [spectrum for spectrum in map(_compute_spectrum, views) if spectrum is not None]


def _find_candidate_pairs(
    spectra: Spectra, first_query_index: int, reference_count: int
) -> Iterator[tuple[NDArray[np.intp], NDArray[np.intp]]]:
    """Yield batches of index pairs that match each query with its nearest neighbors by harmonic magnitude.

    The queries start at `first_query_index`, and the neighbors are among the first `reference_count` spectra.
    """
    descriptors = np.abs(spectra[:, :, 1::2, :20]).reshape(len(spectra), -1)
    if len(descriptors) > 2 * NEIGHBOR_COUNT:
        descriptors -= descriptors.mean(0)
    descriptors /= np.linalg.norm(descriptors, axis=1, keepdims=True) + 1e-9
    match_count = min(NEIGHBOR_COUNT + 1, reference_count)  # A descriptor may also match itself.
    for start in range(first_query_index, len(descriptors), _SEARCH_BATCH_SIZE):
        similarities = descriptors[start : start + _SEARCH_BATCH_SIZE] @ descriptors[:reference_count].T
        neighbor_indices = np.argpartition(similarities, -match_count)[:, -match_count:].ravel()
        query_indices = np.arange(start, start + len(similarities)).repeat(match_count)
        is_distinct = query_indices != neighbor_indices
        yield query_indices[is_distinct], neighbor_indices[is_distinct]


def _invert_spectra(spectra: Spectra, angle_count: int) -> NDArray[np.float64]:
    """Return the signal of each ring at `angle_count` angles."""
    constant_term = np.zeros_like(spectra[..., :1])
    return np.fft.irfft(np.concatenate([constant_term, spectra], -1), angle_count) * angle_count


def _match_spectra(first: Spectra, second: Spectra) -> NDArray[np.bool_]:
    """Return whether each pair is a duplicate.

    At the best rotation and flip, the luma of a duplicate pair correlates, and no marking is in only one of the images.
    """
    second_by_flip = np.stack([second, second.conj()])
    norm_products = np.linalg.norm(first[:, 0], axis=(1, 2)) * np.linalg.norm(second[:, 0], axis=(1, 2)) + 1e-9
    cross_spectra = np.einsum("nrh,fnrh->nfh", first[:, 0], second_by_flip[:, :, 0].conj())
    cross_correlations = _invert_spectra(cross_spectra, ANGLE_COUNT).reshape(len(first), -1)
    correlations = cross_correlations.max(1) / 2 / norm_products
    is_match = correlations > MIN_CORRELATION

    flip_indices, angle_indices = np.divmod(cross_correlations[is_match].argmax(1), ANGLE_COUNT)
    harmonics = np.arange(1, HARMONIC_COUNT + 1)
    phase_shifts = np.exp(-2j * np.pi * angle_indices[:, None, None, None] * harmonics / ANGLE_COUNT)
    residuals = first[is_match] - second_by_flip[flip_indices, is_match] * phase_shifts
    differences = _invert_spectra(residuals, 4 * HARMONIC_COUNT) / (ANGLE_COUNT * _get_polar_grid().ring_weights)
    tolerances = np.interp(correlations[is_match], _TOLERANCE_CORRELATIONS, _TOLERANCES)
    is_match[is_match] = np.abs(differences).max((1, 2, 3), initial=0) < tolerances
    return is_match


def find_duplicates(spectra_by_hash: Mapping[str, list[Spectra]]) -> list[HashPair]:
    """Return the pairs of duplicates, given the result of `compute_spectra` for each content hash."""
    spectrum_hashes = [content_hash for content_hash, views in spectra_by_hash.items() for _ in views]
    if len(spectrum_hashes) < 2:
        return []
    spectra = np.array([view for views in spectra_by_hash.values() for view in views], np.complex64)
    pairs = set()
    for first_indices, second_indices in _find_candidate_pairs(spectra, 0, len(spectra)):
        is_match = _match_spectra(spectra[first_indices], spectra[second_indices])
        for index_pair in zip(first_indices[is_match], second_indices[is_match], strict=True):
            first_hash, second_hash = sorted(spectrum_hashes[index] for index in index_pair)
            if first_hash != second_hash:
                pairs.add((first_hash, second_hash))
    return sorted(pairs)


def find_duplicated_queries(queries: Mapping[str, list[Spectra]], references: Sequence[Spectra]) -> set[str]:
    """Return the keys of the `queries` that are a duplicate of a reference. Queries are not compared with queries."""
    query_keys = [key for key, views in queries.items() for _ in views]
    if not query_keys or not references:
        return set()
    spectra = np.array([*references, *(view for views in queries.values() for view in views)], np.complex64)
    return {
        query_keys[index - len(references)]
        for query_indices, reference_indices in _find_candidate_pairs(spectra, len(references), len(references))
        for index in query_indices[_match_spectra(spectra[query_indices], spectra[reference_indices])]
    }
