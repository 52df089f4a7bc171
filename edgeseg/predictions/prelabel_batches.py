"""Writes the masks of a results directory as COCO or CVAT pre-labels.

One file holds the labels of many images, and a labeling tool may be working on it. A batch is therefore never
rewritten: each run puts the images that are in no batch yet into a new directory.
"""

import logging
import os
from itertools import count
from pathlib import Path

from edgeseg.core.concurrency import map_in_threads
from edgeseg.core.errors import ImageReadError
from edgeseg.core.output_directory import create_marked_directory, read_registered_outputs
from edgeseg.core.progress import track_progress
from edgeseg.core.staged_outputs import write_directory_atomically
from edgeseg.imaging.io import read_image
from edgeseg.predictions.commit import lock_results_directory
from edgeseg.predictions.results import PredictionRow, read_predictions
from edgeseg.prelabels.dataset import PRELABEL_FORMATS, PrelabelWriter, create_image_filenames

logger = logging.getLogger(__name__)


def _list_batched_filenames(output_directory: Path, format_name: str) -> set[str]:
    names = [name for name in read_registered_outputs(output_directory) if name.partition("-")[0] == format_name]
    image_directory = PRELABEL_FORMATS[format_name].image_directory
    return {path.name for name in names for path in (output_directory / name / image_directory).glob("*.jpg")}


def write_prelabel_batch(output_directory: Path, format_name: str, include_all: bool = False) -> Path | None:
    """Write a new batch into a results directory, and return its path, or None if no image needs pre-labels.

    Args:
        output_directory: The results directory. An image whose mask was corrected there gets no pre-labels.
        format_name: "coco" or "cvat", which is also the name of the first batch. The next is "coco-2", and so on.
        include_all: Whether to include the images that are in an earlier batch.
    """
    with lock_results_directory(output_directory):
        metadata, rows = read_predictions(output_directory)
        batched_filenames = set() if include_all else _list_batched_filenames(output_directory, format_name)
        row_by_filename = {
            filename: row
            for filename, row in zip(create_image_filenames(row.stem for row in rows), rows, strict=True)
            if filename not in batched_filenames and row.mask_path.is_file() and row.image_path and not row.is_corrected
        }
        if not row_by_filename:
            return None
        names = (f"{format_name}-{number}" if number > 1 else format_name for number in count(1))
        batch_name = next(name for name in names if not os.path.lexists(output_directory / name))
        with write_directory_atomically(output_directory, [batch_name], overwrite=False) as staging_directory:
            batch_directory = create_marked_directory(staging_directory / batch_name)
            writer = PrelabelWriter(batch_directory, format_name, metadata.classes)

            def write_row(item: tuple[str, PredictionRow]) -> None:
                filename, row = item
                assert row.image_path is not None
                try:
                    image, image_shape = read_image(row.image_path)
                    writer.write_image(filename, image, row.read_mask(image_shape))
                except ImageReadError as error:
                    logger.warning("%s It has no pre-labels.", error)

            outcomes = map_in_threads(write_row, row_by_filename.items())
            list(track_progress(outcomes, "Writing pre-labels", len(row_by_filename)))
            writer.write_documents(is_training_only=False)
    return output_directory / batch_name
