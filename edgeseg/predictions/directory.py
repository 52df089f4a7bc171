"""The prediction of one image or a directory tree, which writes masks, overlays, Labelme files and CSV tables."""

import logging
from dataclasses import dataclass
from pathlib import Path

import msgspec
from msgspec.structs import asdict, replace

from edgeseg.core.concurrency import map_in_threads
from edgeseg.core.errors import UsageError
from edgeseg.core.hashing import compute_sha256
from edgeseg.core.progress import track_progress
from edgeseg.core.serialization import write_json
from edgeseg.core.version import __version__
from edgeseg.inference.segmenter import Segmenter
from edgeseg.predictions.caveats import list_file_caveats, list_model_caveats, list_row_caveats
from edgeseg.predictions.commit import commit_staged_files, lock_results_directory
from edgeseg.predictions.image_processor import ImageProcessor
from edgeseg.predictions.index import ImageRecord, PageId, ResultsIndex, hash_existing_files
from edgeseg.predictions.journal import open_journal
from edgeseg.predictions.layout import (
    RESULTS_CSV_FILENAME,
    RUN_METADATA_FILENAME,
    STAGING_DIRECTORY,
    read_source_directory,
)
from edgeseg.predictions.previous_run import (
    check_prediction_paths,
    check_same_images,
    check_same_settings,
    read_previous_index,
)
from edgeseg.predictions.run_metadata import RUN_METADATA_FORMAT_VERSION, PredictOptions, RunMetadata, RunSettings
from edgeseg.predictions.sources import ImageJob, create_image_jobs, find_source_images, list_removed_records
from edgeseg.predictions.staging import (
    INTERNAL_FILENAMES,
    check_tables_readable,
    plan_commit,
    remove_orphaned_files,
    stage_internal_files,
    stage_tables,
)
from edgeseg.predictions.tables import format_tables, infer_scale_size
from edgeseg.severity.scale import ScaleSize
from edgeseg.severity.table import RowFormatter

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class PredictionSummary:
    """The outcome of a completed run.

    Attributes:
        image_count: The number of images in the source.
        mask_count: The number of those that have a mask.
        reused_count: The number of those whose earlier result was still valid.
        errors: The reason that an image or its correction could not be read, by the image's name.
        metadata: The content of run.json.
    """

    image_count: int
    mask_count: int
    reused_count: int
    errors: dict[str, str]
    metadata: RunMetadata


def _find_enclosing_source(output_directory: Path, source_directory: Path) -> Path | None:
    """Return the resolved source directory of the previous run, if it is or contains `source_directory`."""
    previous_directory = read_source_directory(output_directory)
    if previous_directory and source_directory.resolve().is_relative_to(previous_directory.resolve()):
        return previous_directory.resolve()
    return None


def _create_jobs(
    source_directory: Path, relative_paths: list[Path], previous: ResultsIndex | None, is_partial_source: bool
) -> list[ImageJob]:
    records = {record.page: record for record in previous.records} if previous else {}
    if is_partial_source:  # A file or a subdirectory is added to the images that the results already cover.
        recorded_paths = {Path(page.path) for page in records if (source_directory / page.path).is_file()}
        relative_paths = sorted(recorded_paths.union(relative_paths))
    return create_image_jobs(source_directory, relative_paths, records)


def _publish_results(
    processor: ImageProcessor,
    index: ResultsIndex,
    previous: ResultsIndex | None,
    processed_records: list[ImageRecord],
    renamed_records: dict[PageId, ImageRecord],
    overwrite: bool,
) -> RunMetadata:
    """Stage the tables and the metadata, and move all staged files into the results directory."""
    output_directory, segmenter = processor.output_directory, processor.segmenter
    staging_directory = output_directory / STAGING_DIRECTORY
    image_filenames = [name for record in processed_records for name in record.written_files]
    copied_names: list[str] = []
    for record in processed_records:
        if (old_record := renamed_records.get(record.page)) and old_record.stem != record.stem:
            image_filenames += record.edited_files
            name_pairs = zip(old_record.output_names, record.output_names, strict=True)
            copied_names += [old_name for old_name, name in name_pairs if name in record.edited_files]
    if processor.journal.resumed:
        remove_orphaned_files(output_directory, set(image_filenames))

    generated_tables = format_tables(index)
    previous_names = {page.name: record.page.name for page, record in renamed_records.items()}
    tables, table_names = stage_tables(output_directory, index, generated_tables, previous, previous_names, overwrite)
    row_caveats = list_row_caveats(tables[RESULTS_CSV_FILENAME].rows, generated_tables[RESULTS_CSV_FILENAME].rows)
    caveats = list_model_caveats(segmenter) | row_caveats | list_file_caveats(index.records)
    metadata = RunMetadata(**asdict(index.settings), qualities=segmenter.qualities, caveats=caveats)
    write_json(staging_directory / RUN_METADATA_FILENAME, metadata)
    new_files = hash_existing_files(staging_directory, [*table_names, RUN_METADATA_FILENAME])
    index = replace(index, written_files=(previous.written_files if previous else {}) | new_files)
    stage_internal_files(output_directory, processor.source_directory, index)

    staged_names = [*image_filenames, *INTERNAL_FILENAMES, RUN_METADATA_FILENAME, *reversed(table_names)]
    has_new_results = bool(image_filenames or table_names)
    plan = plan_commit(
        output_directory, index, previous, staged_names, processed_records, copied_names, has_new_results
    )
    commit_staged_files(output_directory, plan)
    return metadata


def predict_directory(
    segmenter: Segmenter,
    source: Path,
    output_directory: Path,
    options: PredictOptions,
    overwrite: bool = False,
    scale_size: ScaleSize | None = None,
) -> PredictionSummary:
    """Segment and measure the images in `source` that have no valid result in `output_directory`.

    The outputs are staged, and are moved into `output_directory` when all images have been processed. An interrupted
    run with the same settings is resumed. A mask or Labelme annotation that the user edited is measured in place of
    the model's mask, and no edited file is destroyed. An unreadable image does not stop the run: its row in
    results.csv has the reason as its status.

    Args:
        segmenter: The model to run.
        source: An image file, or a directory that is searched recursively.
        output_directory: The directory for the masks, the tables and the optional outputs.
        options: The optional outputs and columns.
        overwrite: Segment every image again, accept other settings than those of the previous or interrupted run,
            and drop the results of images that are no longer in `source`.
        scale_size: The image size for which `options.px_per_mm` is valid. The default is the size of the previous
            run, or else the size that all images share.

    Raises:
        EdgesegError: `source` has no images, or `output_directory` is locked, has an unreadable table, or holds
            results that must not be mixed with these.
    """
    if scale_size and options.px_per_mm is None:
        raise UsageError("scale_size (--scale-size) is set, but px_per_mm (--px-per-mm) is not.")
    RowFormatter(segmenter.classes, options.px_per_mm, options.grades)  # Validates the options.
    check_prediction_paths(source, output_directory, options)
    source_directory, relative_paths = find_source_images(source)
    settings = RunSettings(
        format=RUN_METADATA_FORMAT_VERSION,
        edgeseg=__version__,
        models=segmenter.describe_models(),
        classes=segmenter.classes,
        px_per_mm=options.px_per_mm,
        grades=options.grades,
    )
    settings_hash = compute_sha256(msgspec.json.encode([settings, options]) + bytes(source.resolve())).encode()

    with lock_results_directory(output_directory):
        enclosing_source = None if overwrite else _find_enclosing_source(output_directory, source_directory)
        if enclosing_source:
            subdirectory = source_directory.resolve().relative_to(enclosing_source)
            source_directory, relative_paths = enclosing_source, [subdirectory / path for path in relative_paths]
        previous = read_previous_index(output_directory, source_directory, relative_paths, overwrite)
        jobs = _create_jobs(
            source_directory, relative_paths, previous, enclosing_source not in (None, source.resolve())
        )
        removed_records = []
        if previous and not overwrite:
            check_same_settings(output_directory, previous, settings, options)
            if not enclosing_source:
                check_same_images(output_directory, source, jobs, previous)
            check_tables_readable(output_directory, previous)
            removed_records = list_removed_records(jobs, previous.records)
            scale_size = scale_size or previous.scale_size
        renamed_records = {job.page: job.previous for job in jobs if job.previous and job.previous.page != job.page}
        if renamed_records:
            logger.info("%d images were renamed. Their corrections and table edits follow them.", len(renamed_records))
        with open_journal(output_directory, settings_hash, settings.models, overwrite) as journal:
            previous_classes = previous.settings.classes if previous else segmenter.classes
            processor = ImageProcessor(
                segmenter, source_directory, output_directory, options, journal, previous_classes, not overwrite
            )
            outcomes = list(track_progress(map_in_threads(processor.process_image, jobs), "Segmenting", len(jobs)))
        records = [record for record, _ in outcomes]
        processed_records = [record for record, is_processed in outcomes if is_processed]
        scale_size = scale_size or infer_scale_size(records)
        index = ResultsIndex(settings, options, records + removed_records, scale_size, has_confidences=True)
        metadata = _publish_results(processor, index, previous, processed_records, renamed_records, overwrite)
    return PredictionSummary(
        image_count=len(records),
        mask_count=sum(record.shape is not None for record in records),
        reused_count=len(records) - len(processed_records),
        errors={record.page.name: record.error for record in records if record.error},
        metadata=metadata,
    )
