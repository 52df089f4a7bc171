"""A disk-backed cache of preprocessed images, for work that iterates over a dataset many times."""

import tempfile
import zlib
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, pairwise
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from edgeseg.core.concurrency import map_in_threads
from edgeseg.core.errors import add_path_to_write_errors
from edgeseg.core.metrics import (
    PixelCounts,
    SegmentationMetrics,
    count_image_confusions,
    merge_model_labeled_classes,
    summarize_confusions,
)
from edgeseg.core.model_spec import DEFAULT_RESIZE_MODE, Classes, ModelSpec, ResizeMode
from edgeseg.core.progress import track_progress
from edgeseg.core.types import ClassMask, Size
from edgeseg.data.samples import Sample
from edgeseg.imaging.io import read_image_shape
from edgeseg.imaging.pipeline import ImagePipeline, RunBatch, decode_image


def _create_memory_map(shape: tuple[int, ...], temp_directory: Path) -> NDArray[np.uint8]:
    """Create an array in an anonymous file, which can be larger than memory and is deleted when the process exits."""
    with add_path_to_write_errors(temp_directory), tempfile.TemporaryFile(dir=temp_directory) as file:
        # The zeros are written out, because a full disk under a sparse mapping causes a crash and not an OSError.
        for _ in range(shape[0]):
            file.write(bytes(int(np.prod(shape[1:]))))
        file.flush()
        return np.memmap(file, np.uint8, "r+", shape=shape)


def compress_mask(mask: ClassMask) -> bytes:
    """Return the pixels of `mask`, compressed for storage in memory."""
    return zlib.compress(mask.tobytes(), 1)


def decompress_mask(data: bytes, shape: Size) -> ClassMask:
    """Return the mask of `shape` that `compress_mask` encoded as `data`."""
    return np.frombuffer(zlib.decompress(data), np.uint8).reshape(shape)


class InputCache:
    """The network inputs and masks of a list of samples, decoded and resized once.

    Args:
        samples: The samples to cache.
        input_size: The network's input height and width.
        temp_directory: The directory for the cache's anonymous files.
        keep_full_masks: Whether to also keep each full-size mask, compressed. `evaluate_runner` requires this.
        tile_scale: If set, each image is scaled by this factor and cached as one input per tile.
        resize_mode: The method of resizing an image to `input_size`.
        classes: If set, its model-labeled classes are merged into other classes for scoring, but not in `masks`.

    Attributes:
        samples: The cached samples.
        inputs: The network inputs, of shape (input count, height, width, 3).
        masks: The mask of each input, of shape (input count, height, width).
    """

    def __init__(
        self,
        samples: Sequence[Sample],
        input_size: Size,
        temp_directory: Path,
        keep_full_masks: bool = False,
        tile_scale: float | None = None,
        resize_mode: ResizeMode = DEFAULT_RESIZE_MODE,
        classes: Classes | None = None,
    ) -> None:
        self.samples = samples
        self._classes = classes
        self._pipeline = ImagePipeline(input_size, resize_mode, tile_scale)
        input_counts = (
            self._pipeline.count_inputs(read_image_shape(sample.image_path)) if tile_scale else 1 for sample in samples
        )
        offsets = list(accumulate(input_counts, initial=0))
        self._rows_by_sample = [range(start, stop) for start, stop in pairwise(offsets)]
        self.inputs = _create_memory_map((offsets[-1], *input_size, 3), temp_directory)
        self.masks = _create_memory_map((offsets[-1], *input_size), temp_directory)

        def cache_sample(index: int) -> tuple[bytes, bytes, Size]:
            image = decode_image(samples[index].image_path, [self._pipeline])
            inputs = self._pipeline.preprocess_image(image.pixels, image.shape)
            full_mask = samples[index].load_mask()
            input_masks = self._pipeline.preprocess_mask(full_mask)
            for row, input_image, input_mask in zip(self._rows_by_sample[index], inputs, input_masks, strict=True):
                self.inputs[row] = input_image
                self.masks[row] = input_mask
            if not keep_full_masks:
                return b"", b"", image.shape
            compressed_region = b"" if image.opaque_region is None else compress_mask(image.opaque_region)
            return compress_mask(full_mask), compressed_region, image.shape

        results = map_in_threads(cache_sample, range(len(samples)))
        self._full_masks = list(track_progress(results, "Reading images", len(samples)))

    @classmethod
    def from_model_spec(
        cls, samples: Sequence[Sample], spec: ModelSpec, temp_directory: Path, keep_full_masks: bool = False
    ) -> "InputCache":
        """Cache `samples` with the input size, tile scale, resize mode and classes of `spec`."""
        return cls(
            samples, spec.input_size, temp_directory, keep_full_masks, spec.tile_scale, spec.resize_mode, spec.classes
        )

    def __len__(self) -> int:
        return len(self.inputs)

    def select_input_per_image(self) -> NDArray[np.uint8]:
        """Return one input for each image. For a tiled image, that is the tile that contains the most classes."""

        def count_classes(row: int) -> int:
            return len(np.unique(self.masks[row, ::2, ::2]))

        return self.inputs[[max(rows, key=count_classes) for rows in self._rows_by_sample]]

    def predict_masks(self, run_batch: RunBatch) -> Iterator[ClassMask]:
        """Yield the mask that `predict` would write for each image, at the ground truth's size."""
        for rows, (_, compressed_region, image_shape) in zip(self._rows_by_sample, self._full_masks, strict=True):
            inputs = (np.array(self.inputs[row]) for row in rows)
            predicted_mask = self._pipeline.segment_inputs(run_batch, inputs, image_shape)
            if compressed_region:  # `predict` sets fully transparent pixels to the background.
                predicted_mask &= decompress_mask(compressed_region, image_shape)
            yield predicted_mask

    def count_mask_confusions(self, predicted_masks: Iterable[ClassMask], class_count: int) -> PixelCounts:
        """Return each image's confusion matrix for the result of `predict_masks`."""

        def prepare_mask(mask: ClassMask) -> ClassMask:
            return merge_model_labeled_classes(mask, self._classes) if self._classes else mask

        mask_pairs = (
            (prepare_mask(decompress_mask(compressed_mask, image_shape)), prepare_mask(predicted_mask))
            for (compressed_mask, _, image_shape), predicted_mask in zip(self._full_masks, predicted_masks, strict=True)
        )
        return count_image_confusions(mask_pairs, class_count)

    def count_confusions(self, run_batch: RunBatch, class_count: int) -> PixelCounts:
        """Return each image's confusion matrix for the mask that `predict` would write."""
        return self.count_mask_confusions(self.predict_masks(run_batch), class_count)

    def evaluate_runner(self, run_batch: RunBatch, class_names: Sequence[str]) -> SegmentationMetrics:
        """Compute the metrics of the masks that `predict` would write."""
        return summarize_confusions(self.count_confusions(run_batch, len(class_names)), class_names)
