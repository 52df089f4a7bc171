"""Prepares the network inputs of unlabeled training images, without any copy of a validation or test image."""

import logging
import math
import random
import tempfile
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from edgeseg.core.errors import ImageReadError, add_path_to_write_errors
from edgeseg.core.hashing import compute_file_sha256, compute_sha256
from edgeseg.core.model_spec import ModelSpec, SplitRecord
from edgeseg.core.progress import track_progress
from edgeseg.core.system_info import raise_malloc_mmap_threshold
from edgeseg.core.types import RgbImage, Size
from edgeseg.data.dataset import DatasetPaths, list_dataset_paths
from edgeseg.data.fingerprints import match_fingerprints
from edgeseg.data.image_matches import MIN_DECODED_SIZE, ImageDescription
from edgeseg.data.split_record import add_unlabeled_images
from edgeseg.data.splits import DatasetSplit
from edgeseg.data.unlabeled_datasets import DatasetLayout
from edgeseg.data.unlabeled_files import find_source_files
from edgeseg.data.unlabeled_leaks import describe_unlabeled_image, find_held_out_copies
from edgeseg.data.unlabeled_sources import SkippedImages, SourceImage, list_file_images, map_source_images
from edgeseg.imaging.io import DecodedImage
from edgeseg.imaging.pipeline import ImagePipeline

MAX_LISTED_FACTOR = 3
"""At most this multiple of `max_count` images is read, to replace the blank, unreadable and repeated ones."""
MIN_TILES_PER_IMAGE = 4
"""The tiles of a large image share the cost of decoding it, so at least this many are taken."""
NEIGHBOR_FRAME_SECONDS = 2.0
"""A frame this near to one that shows a held-out image is dropped too. It may show the same leaf, but blurred."""
HELD_OUT_REASON = "copies, twins or group members of val or test images"
logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class UnlabeledInputs:
    """The network inputs of unlabeled images, in an order of which every prefix is a varied sample.

    Attributes:
        inputs: A disk-backed array of shape (input count, height, width, 3).
        images: The image of each input. The tiles of one image share it.
        content_hashes: The hash of each input's image.
        fingerprints: The perceptual hash for each content hash.
        skipped: The images that were read but not used.
    """

    inputs: NDArray[np.uint8]
    images: list[SourceImage]
    content_hashes: list[str]
    fingerprints: dict[str, str]
    skipped: SkippedImages

    def __len__(self) -> int:
        return len(self.inputs)

    def add_to_record(self, record: SplitRecord, input_count: int) -> SplitRecord:
        """Return `record` with the images of the first `input_count` inputs, so that they are never scored."""
        return add_unlabeled_images(record, {key: self.fingerprints[key] for key in self.content_hashes[:input_count]})


class _Candidate(NamedTuple):
    image: SourceImage
    content_hash: str
    description: ImageDescription
    rows: range
    """The indices of the image's inputs in the staging array."""


def _write_memory_map(inputs: Iterable[RgbImage], input_size: Size, temp_directory: Path) -> NDArray[np.uint8]:
    """Return `inputs` as an array in an anonymous file, which is deleted when the array is released."""
    with add_path_to_write_errors(temp_directory), tempfile.TemporaryFile(dir=temp_directory) as file:
        input_count = sum(1 for network_input in inputs if file.write(network_input.tobytes()))
        file.flush()
        shape = (input_count, *input_size, 3)
        return np.memmap(file, np.uint8, "r+", shape=shape) if input_count else np.empty(shape, np.uint8)


def _list_permitted_images(
    sources: Sequence[Path], data: DatasetPaths, split: DatasetSplit, max_count: int, seed: int, skipped: SkippedImages
) -> list[SourceImage]:
    """List the images of `sources` and of the dataset, except those whose path shows that they are held out."""
    layouts = [DatasetLayout(path) for path in list_dataset_paths(data)]
    paths_by_root = {
        layout.root: layout.list_unlabeled_files(split.dataset.samples, skipped.errors) for layout in layouts
    }
    paths_by_root |= {source.resolve(): find_source_files(source.resolve(), skipped.errors) for source in sources}
    listing = list_file_images(paths_by_root, max_count, seed)
    skipped.errors += listing.errors
    held_out_hashes = {sample.content_hash for sample in split.list_held_out_samples()}
    held_out_groups = {name for name, keys in split.dataset.named_groups.items() if held_out_hashes.intersection(keys)}
    images = []
    for image in listing.images:
        if any(
            layout.is_held_out(image.path) or held_out_groups & layout.list_possible_groups(image) for layout in layouts
        ):
            skipped.counts[HELD_OUT_REASON] += 1
        else:
            images.append(image)
    return images


def _read_candidates(
    images: Sequence[SourceImage], spec: ModelSpec, max_count: int, skipped: SkippedImages
) -> Iterator[tuple[SourceImage, str, ImageDescription, list[RgbImage]]]:
    """Yield each usable image with its content hash, its description and a random subset of its inputs."""
    pipeline = ImagePipeline.from_spec(spec)
    max_tile_count = max(MIN_TILES_PER_IMAGE, math.ceil(max_count / max(1, len(images))))
    short_side, long_side = (max(pair) for pair in zip(sorted(spec.input_size), MIN_DECODED_SIZE, strict=True))

    def read_candidate(
        image: SourceImage, decoded: DecodedImage
    ) -> tuple[SourceImage, str, ImageDescription, list[RgbImage]]:
        try:
            digest = compute_sha256(decoded.pixels.tobytes()) if image.video else compute_file_sha256(image.path)
        except OSError as error:
            raise ImageReadError(image.path, error.strerror or str(error)) from error
        inputs = list(pipeline.preprocess_image(decoded.pixels, decoded.shape))
        inputs = random.Random(digest).sample(inputs, min(len(inputs), max_tile_count))
        return image, digest[:16], describe_unlabeled_image(decoded.pixels), inputs

    return map_source_images(read_candidate, images, None if spec.tiled else (short_side, long_side), skipped)


def _exclude_dataset_copies(
    candidates: Sequence[_Candidate], split: DatasetSplit, skipped: SkippedImages
) -> list[_Candidate]:
    """Return `candidates` without the copies of labeled images, and without the twins of held-out images."""
    descriptions = {candidate.content_hash: candidate.description for candidate in candidates}
    leaked_hashes = find_held_out_copies(descriptions, split.list_held_out_samples(), split.dataset.classes)
    leaked_frames = [entry.image for entry in candidates if entry.image.video and entry.content_hash in leaked_hashes]

    def is_near_leaked_frame(image: SourceImage) -> bool:
        max_distance = NEIGHBOR_FRAME_SECONDS * image.video.frame_rate if image.video else 0
        return any(
            frame.path == image.path and abs((frame.frame_index or 0) - (image.frame_index or 0)) <= max_distance
            for frame in leaked_frames
        )

    fingerprints = {key: description.fingerprint for key, description in descriptions.items()}
    labeled_hashes = {key for key, _ in match_fingerprints(fingerprints, split.dataset.matches.fingerprints)}
    remaining_candidates = []
    for candidate in candidates:
        if candidate.content_hash in leaked_hashes or is_near_leaked_frame(candidate.image):
            skipped.counts[HELD_OUT_REASON] += 1
        elif candidate.content_hash in labeled_hashes:
            skipped.counts["copies of labelled images"] += 1
        else:
            remaining_candidates.append(candidate)
    return remaining_candidates


def _order_inputs(candidates: Sequence[_Candidate]) -> list[tuple[_Candidate, int]]:
    """Return each input's candidate and row. Further tiles of an image, and images like an earlier one, come later."""
    fingerprints = {str(index): candidate.description.fingerprint for index, candidate in enumerate(candidates)}
    repeated_indices = {
        int(key) for key, other_key in match_fingerprints(fingerprints, fingerprints) if int(other_key) < int(key)
    }
    sort_keys = [
        (index in repeated_indices, tile_index, index)
        for index, candidate in enumerate(candidates)
        for tile_index in range(len(candidate.rows))
    ]
    return [(candidates[index], candidates[index].rows[tile_index]) for _, tile_index, index in sorted(sort_keys)]


def _log_summary(image_count: int, skipped: SkippedImages) -> None:
    skipped_text = f" Skipped: {counts}." if (counts := skipped.format_counts()) else ""
    if image_count or skipped_text:
        logger.info("Read %d unlabelled images.%s", image_count, skipped_text)
    if skipped.errors:
        logger.warning("The first unreadable file is %s", skipped.errors[0])


def load_unlabeled_inputs(
    sources: Sequence[Path],
    data: DatasetPaths,
    split: DatasetSplit,
    spec: ModelSpec,
    temp_directory: Path,
    *,
    max_count: int,
    seed: int,
    timeout_seconds: float = math.inf,
) -> UnlabeledInputs:
    """Decode and preprocess a varied sample of the unlabeled images in `sources` and in the dataset.

    Blank and unreadable images are skipped, as are copies of labeled images, and twins and group members of the images
    that `split` holds out. The counts are logged.

    Args:
        sources: Directories, images and videos. With none, only the dataset's own unlabeled images are read.
        data: The paths from which the dataset of `split` was loaded.
        split: The dataset and its split.
        spec: The model, which determines the preprocessing.
        temp_directory: The directory for the anonymous files that hold the inputs.
        max_count: The maximum number of inputs. The time to decode does not grow with the number of files beyond it.
        seed: The seed of the sample and its order.
        timeout_seconds: The time after which no further image is decoded.

    Raises:
        EdgesegError: A source does not exist, or has no image or video.
    """
    deadline = time.monotonic() + timeout_seconds
    raise_malloc_mmap_threshold()
    skipped = SkippedImages()
    images = _list_permitted_images(sources, data, split, MAX_LISTED_FACTOR * max_count, seed, skipped)
    reason_by_hash = {sample.content_hash: "copies of labelled images" for sample in split.dataset.samples}
    reason_by_hash |= {sample.content_hash: HELD_OUT_REASON for sample in split.list_held_out_samples()}
    candidates: list[_Candidate] = []

    def generate_inputs() -> Iterator[RgbImage]:
        input_count = 0
        results = _read_candidates(images, spec, max_count, skipped)
        for image, content_hash, description, inputs in track_progress(
            results, "Reading unlabelled images", len(images)
        ):
            if reason := reason_by_hash.get(content_hash):
                skipped.counts[reason] += 1
            else:
                reason_by_hash[content_hash] = "identical files"
                rows = range(input_count, input_count + len(inputs))
                candidates.append(_Candidate(image, content_hash, description, rows))
                input_count = rows.stop
                yield from inputs
            if input_count >= max_count or time.monotonic() > deadline:
                break

    staged_inputs = _write_memory_map(generate_inputs() if images else (), spec.input_size, temp_directory)
    rank_by_image = {image: rank for rank, image in enumerate(images)}
    candidates.sort(key=lambda candidate: rank_by_image[candidate.image])
    ordered_inputs = _order_inputs(_exclude_dataset_copies(candidates, split, skipped))[:max_count]
    fingerprints = {candidate.content_hash: candidate.description.fingerprint for candidate, _ in ordered_inputs}
    _log_summary(len(fingerprints), skipped)
    return UnlabeledInputs(
        inputs=_write_memory_map((staged_inputs[row] for _, row in ordered_inputs), spec.input_size, temp_directory),
        images=[candidate.image for candidate, _ in ordered_inputs],
        content_hashes=[candidate.content_hash for candidate, _ in ordered_inputs],
        fingerprints=fingerprints,
        skipped=skipped,
    )
