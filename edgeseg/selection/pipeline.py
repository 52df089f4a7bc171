"""Selects the images to label next, and writes them with their pre-labels."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path, PurePosixPath

import numpy as np

from edgeseg.core.concurrency import map_in_threads
from edgeseg.core.csv_escaping import PATH_PREFIX, escape_formula
from edgeseg.core.errors import EdgesegError, UsageError, validate_choice
from edgeseg.core.filesystem import open_csv_writer
from edgeseg.core.staged_outputs import write_directory_atomically
from edgeseg.data.duplicates import Spectra, compute_spectra, find_duplicates
from edgeseg.data.fingerprints import match_fingerprints
from edgeseg.data.image_matches import MIN_DECODED_SIZE
from edgeseg.data.unlabeled_sources import SkippedImages, SourceImage, list_source_images, read_source_image
from edgeseg.inference.segmenter import Segmenter
from edgeseg.prelabels.dataset import DATASET_ENTRY_NAMES, PRELABEL_FORMATS, PrelabelWriter, create_image_filenames
from edgeseg.selection.candidates import Candidate, find_candidates
from edgeseg.selection.ranking import rank_images

SELECTION_CSV_FILENAME = "selection.csv"
OUTPUT_NAMES = (SELECTION_CSV_FILENAME, *DATASET_ENTRY_NAMES)
MAX_EXAMINED_IMAGES = 5000
UNFAMILIAR_CONFIDENCE_QUANTILE = 0.25
"""A network can be confidently wrong on an unfamiliar image, so its confidence is limited to this quantile."""
_MIN_BATCH_SIZE = 16

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class SelectedImage:
    """An image to label.

    Attributes:
        filename: The name of its copy in the output directory.
        source: The original file, and the index of the frame if that is a video.
        confidence: The confidence of its pre-labels.
    """

    filename: str
    source: SourceImage
    confidence: float


@dataclass(frozen=True)
class Selection:
    """The outcome of `select_images`.

    Attributes:
        images: The selected images, with the most useful first.
        examined_count: The number of images and video frames that were examined.
        skipped: The number of those that could not be selected, by reason, and the errors of unreadable files.
    """

    images: list[SelectedImage]
    examined_count: int
    skipped: SkippedImages


def _choose_candidates(candidates: Sequence[Candidate], count: int, skipped: SkippedImages) -> list[Candidate]:
    """Return the first `count` of the ranked `candidates` that are not duplicates of one another."""
    confidences = np.array([candidate.confidence for candidate in candidates])
    limited_confidences = np.minimum(confidences, np.quantile(confidences, UNFAMILIAR_CONFIDENCE_QUANTILE))
    confidences = np.where([candidate.is_familiar for candidate in candidates], confidences, limited_confidences)
    ranking = rank_images(confidences, [candidate.descriptor for candidate in candidates])
    chosen: dict[str, Candidate] = {}
    spectra: dict[str, list[Spectra]] = {}

    def has_chosen_fingerprint(candidate: Candidate) -> bool:
        chosen_fingerprints = {key: other.fingerprint for key, other in chosen.items()}
        return any(match_fingerprints({candidate.key: candidate.fingerprint}, chosen_fingerprints))

    while len(chosen) < count and (indices := list(islice(ranking, max(_MIN_BATCH_SIZE, count - len(chosen))))):
        # Fingerprints reject most duplicates without decoding them. Spectra also match rotated and recolored ones.
        batch = [candidates[index] for index in indices if not has_chosen_fingerprint(candidates[index])]
        skipped.counts["duplicates"] += len(indices) - len(batch)
        spectra = {key: spectra[key] for key in chosen}
        for candidate in batch:
            spectra[candidate.key] = compute_spectra(read_source_image(candidate.image, MIN_DECODED_SIZE).pixels)
        pairs = set(map(frozenset, find_duplicates(spectra))) if batch else set()
        for candidate in batch:
            if has_chosen_fingerprint(candidate) or any({candidate.key, key} in pairs for key in chosen):
                skipped.counts["duplicates"] += 1
            elif len(chosen) < count:
                chosen[candidate.key] = candidate
    return list(chosen.values())


def _get_stem(image: SourceImage) -> str:
    """Return the path of `image` within its source, without an image file's suffix."""
    path = PurePosixPath(image.name.partition("/")[2] or image.name)
    return str(path.with_suffix("") if image.frame_index is None else path)


def _write_selection(
    directory: Path, segmenter: Segmenter, sources: Sequence[SourceImage], format_name: str
) -> list[SelectedImage]:
    writer = PrelabelWriter(directory, format_name, segmenter.classes)

    def write_image(item: tuple[str, SourceImage]) -> SelectedImage:
        filename, source = item
        if source.frame_index is None:
            result, pixels = segmenter.predict_with_image(source.path)
        else:
            pixels = read_source_image(source).pixels
            result = segmenter.predict(pixels)
        writer.write_image(filename, pixels, result.mask)
        return SelectedImage(filename, source, result.confidence)

    filenames = create_image_filenames(map(_get_stem, sources))
    images = list(map_in_threads(write_image, zip(filenames, sources, strict=True)))
    writer.write_documents(is_training_only=True)
    with open_csv_writer(directory / SELECTION_CSV_FILENAME, ("file", "source", "confidence")) as csv_writer:
        csv_writer.writerows(
            {
                "file": escape_formula(image.filename, PATH_PREFIX),
                "source": escape_formula(image.source.name, PATH_PREFIX),
                "confidence": f"{image.confidence:.3f}",
            }
            for image in images
        )
    return images


def select_images(
    segmenter: Segmenter,
    source: Path,
    output_directory: Path,
    count: int = 20,
    prelabel_format: str = "labelme",
    overwrite: bool = False,
) -> Selection:
    """Select uncertain and varied images, and write them as a dataset with pre-labels, all in the `train` split.

    No image is selected that the model has labels of, that duplicates another selected one, or that is blank, blurred
    or unreadable. If too few remain, fewer than `count` are selected.

    Args:
        segmenter: The model to improve.
        source: A directory of images, videos or a camera's snapshots, or one such file.
        output_directory: The directory for the images, the pre-labels, data.yaml and selection.csv.
        count: The number of images to select.
        prelabel_format: "labelme", "coco" or "cvat".
        overwrite: Replace an earlier selection in `output_directory`, unless one of its files was edited.

    Returns:
        The selected images, and the counts of those that were skipped.

    Raises:
        EdgesegError: An argument is invalid, `source` has no usable image, or `output_directory` has files in the way.
    """
    validate_choice("prelabels", prelabel_format, PRELABEL_FORMATS)
    if count < 1:
        raise UsageError(f"count (--count) must be at least 1, got {count}.")
    copies_directory = (output_directory / "images").resolve()
    if source.resolve() == output_directory.resolve() or source.resolve().is_relative_to(copies_directory):
        raise UsageError(f"The source {source} would be part of the dataset {output_directory}. Choose another --out.")
    with write_directory_atomically(output_directory, OUTPUT_NAMES, overwrite) as staging_directory:
        listing = list_source_images([source], MAX_EXAMINED_IMAGES)
        if len(listing.images) == MAX_EXAMINED_IMAGES:
            logger.info("Examining %d images that are evenly spaced over %s.", MAX_EXAMINED_IMAGES, source)
        images = [image for image in listing.images if not image.path.is_relative_to(copies_directory)]
        skipped = SkippedImages(errors=listing.errors)
        candidates = find_candidates(segmenter, images, skipped)
        if not candidates:
            raise EdgesegError(f"{source} has no image to select ({skipped.format_counts() or 'it has no images'}).")
        sources = [candidate.image for candidate in _choose_candidates(candidates, count, skipped)]
        return Selection(_write_selection(staging_directory, segmenter, sources, prelabel_format), len(images), skipped)
