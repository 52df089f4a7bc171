"""The work on one image: segmentation, any correction, measurement, and the staging of its files."""

import shutil
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from edgeseg.core.errors import ImageReadError
from edgeseg.core.model_spec import Classes
from edgeseg.core.types import ClassMask, RgbImage
from edgeseg.data.formats.model_labels import compute_mask_checksum, create_prediction_marker
from edgeseg.imaging.input_checks import ImageStatus
from edgeseg.imaging.io import ImagePage, write_image, write_mask
from edgeseg.imaging.overlay import write_overlay
from edgeseg.inference.segmenter import Segmenter
from edgeseg.predictions.corrections import UNUSABLE_CORRECTION_STATUS, Correction, CorrectionReader
from edgeseg.predictions.index import FileHashes, ImageRecord, LabelsFile, hash_existing_files
from edgeseg.predictions.journal import JournalEntry, PredictionJournal
from edgeseg.predictions.layout import STAGING_DIRECTORY
from edgeseg.predictions.run_metadata import PredictOptions
from edgeseg.predictions.sources import ImageJob
from edgeseg.severity.measure import Measurement, measure


def _select_edited_files(previous: ImageRecord | None, existing_files: FileHashes) -> FileHashes:
    written_files = previous.written_files if previous else {}
    return {name: digest for name, digest in existing_files.items() if written_files.get(name) != digest}


def _shows_same_image(previous: ImageRecord, current: ImageRecord, predicted_mask: ClassMask) -> bool:
    """Return whether two records are for one image. A file whose metadata was edited gives the same mask."""
    if previous.fingerprint.has_same_content(current.fingerprint):
        return True
    is_uniform = bool(predicted_mask.min() == predicted_mask.max())  # Any two images may have such a mask.
    return previous.prediction_checksum == current.prediction_checksum and not is_uniform


@dataclass(frozen=True)
class ImageProcessor:
    """Processes images in threads. It reads the results directory, and writes only to the staging directory.

    Attributes:
        previous_classes: The classes of the run that wrote the results directory.
        reuses_records: Whether the record of an unchanged image with unchanged files remains valid.
    """

    segmenter: Segmenter
    source_directory: Path
    output_directory: Path
    options: PredictOptions
    journal: PredictionJournal
    previous_classes: Classes
    reuses_records: bool

    def _prepare_staged_path(self, name: str) -> Path:
        path = self.output_directory / STAGING_DIRECTORY / name
        path.parent.mkdir(parents=True, exist_ok=True)
        return path

    def _stage_files(
        self, record: ImageRecord, mask: ClassMask, image: RgbImage | None, is_model_labeled: bool
    ) -> ImageRecord:
        """Write the files that the user has not edited, and return `record` with their hashes and checksums."""
        names, classes = record.output_names, self.segmenter.classes
        staged_names = []

        def stage_file(name: str) -> Path:
            staged_names.append(name)
            return self._prepare_staged_path(name)

        if names.mask not in record.edited_files:
            checksum = record.prediction_checksum
            if record.correction_name or not checksum:
                checksum = compute_mask_checksum(mask)
            marker = create_prediction_marker(checksum) if is_model_labeled else {}
            write_mask(stage_file(names.mask), mask, len(classes.names), text=marker)
            record = replace(record, mask=LabelsFile(checksum))
        if image is not None and self.options.labelme and names.labelme_annotation not in record.edited_files:
            from edgeseg.predictions.edited_annotation import read_annotation_state  # Slow to import.
            from edgeseg.prelabels.labelme import write_labelme_file

            annotation_path = stage_file(names.labelme_annotation)
            write_labelme_file(annotation_path, Path(names.labelme_image).name, mask, classes)
            record = replace(record, annotation=LabelsFile(read_annotation_state(annotation_path).checksum))
        if image is not None and self.options.labelme and names.labelme_image not in record.edited_files:
            write_image(stage_file(names.labelme_image), image, quality=95)
        if image is not None and self.options.overlays and names.overlay not in record.edited_files:
            write_overlay(stage_file(names.overlay), image, mask)  # This overwrites `image`, so it is last.
        return replace(
            record, written_files=hash_existing_files(self.output_directory / STAGING_DIRECTORY, staged_names)
        )

    def _inherit_edits(self, record: ImageRecord, previous: ImageRecord, edited_files: FileHashes) -> ImageRecord:
        """Return `record` with the user's files, and with what is needed to interpret them."""
        mask_classes = previous.mask.classes or self.previous_classes
        is_foreign_mask = previous.output_names.mask in edited_files and mask_classes != self.segmenter.classes
        mask_file = LabelsFile(previous.mask.checksum, mask_classes if is_foreign_mask else None)
        return replace(record, mask=mask_file, annotation=previous.annotation, edited_files=edited_files)

    def _read_correction(
        self, record: ImageRecord, previous: ImageRecord, edited_files: FileHashes, predicted_mask: ClassMask
    ) -> tuple[ImageRecord, Correction | None]:
        mask_classes = previous.mask.classes or self.previous_classes
        reader = CorrectionReader(
            self.output_directory, previous, edited_files, mask_classes, self.segmenter.classes, predicted_mask
        )
        correction = reader.select_correction()
        if correction or previous.mask.checksum != record.prediction_checksum:
            edited_files = {name: digest for name, digest in edited_files.items() if name not in reader.outdated_names}
        record = self._inherit_edits(record, previous, edited_files)
        annotation_name = previous.output_names.labelme_annotation
        if correction and correction.name in (annotation_name, None) and not correction.is_confirmation:
            record = replace(record, annotation=LabelsFile(None))  # The mask will no longer match the written shapes.
        return replace(record, correction_name=correction.name if correction else None), correction

    def _stage_renamed_edits(self, record: ImageRecord, job: ImageJob) -> ImageRecord:
        """If the image has a new stem, copy the user's files to its new output names."""
        if not job.previous or job.previous.stem == job.stem or not record.edited_files:
            return record
        from edgeseg.predictions.edited_annotation import set_annotation_image_path  # Slow to import.

        old_names, names = job.previous.output_names, record.output_names
        name_by_old_name = dict(zip(old_names, names, strict=True))
        copied_names = set(record.edited_files)
        has_annotation = old_names.labelme_annotation in copied_names
        if has_annotation and not self.options.labelme and (self.output_directory / old_names.labelme_image).is_file():
            copied_names.add(old_names.labelme_image)
        for name in copied_names:
            shutil.copyfile(self.output_directory / name, self._prepare_staged_path(name_by_old_name[name]))
        if has_annotation:
            annotation_path = self._prepare_staged_path(names.labelme_annotation)
            set_annotation_image_path(annotation_path, Path(names.labelme_image).name)
        staged_names = [name_by_old_name[name] for name in sorted(copied_names)]
        return replace(
            record,
            edited_files=hash_existing_files(self.output_directory / STAGING_DIRECTORY, staged_names),
            correction_name=record.correction_name and name_by_old_name[record.correction_name],
        )

    def _segment_image(self, job: ImageJob, edited_files: FileHashes) -> ImageRecord:
        previous = job.previous
        page = ImagePage(self.source_directory / job.page.path, job.page.index)
        record = ImageRecord(job.page, job.stem, job.fingerprint, Measurement(ImageStatus.UNREADABLE))
        try:
            if job.error:
                raise job.error
            if self.options.overlays or self.options.labelme:
                result, image = self.segmenter.predict_with_image(page)
            else:
                result, image = self.segmenter.predict(page), None
        except ImageReadError as error:
            if previous:  # The error may be temporary, so the edits stay attached to the image that they were made for.
                record = replace(previous, page=job.page, stem=job.stem, written_files={}, shape=None, confidence=None)
                record = self._stage_renamed_edits(self._inherit_edits(record, previous, edited_files), job)
            measurement = Measurement(f"{ImageStatus.UNREADABLE}: {error.reason}")
            return replace(record, measurement=measurement, error=error.reason, is_removed=False, is_replaced=False)

        mask, status, correction = result.mask, result.status, None
        record = replace(record, shape=(mask.shape[0], mask.shape[1]), prediction_checksum=compute_mask_checksum(mask))
        if previous and not _shows_same_image(previous, record, mask):
            record = replace(record, is_replaced=True)
        elif previous and edited_files:
            record, correction = self._read_correction(record, previous, edited_files, mask)
        if correction and correction.mask is not None:
            mask, status = correction.mask, ImageStatus.OK  # The input check concerns only the model's masks.
        elif correction:
            status = f"{UNUSABLE_CORRECTION_STATUS}: {correction.error}"
            record = replace(record, error=correction.error)
        confidence = None if correction else result.confidence
        record = replace(record, measurement=measure(mask, self.segmenter.classes, status), confidence=confidence)
        is_model_labeled = correction is None or correction.mask is None or correction.is_model_labeled
        return self._stage_files(self._stage_renamed_edits(record, job), mask, image, is_model_labeled)

    def process_image(self, job: ImageJob) -> tuple[ImageRecord, bool]:
        """Return the image's record, and whether its `written_files` are in the staging directory."""
        previous = job.previous
        existing_files = hash_existing_files(self.output_directory, previous.output_names) if previous else {}
        is_renamed = previous is not None and previous.page != job.page
        if previous and self.reuses_records and not (is_renamed or previous.error) and previous.prediction_checksum:
            has_same_files = existing_files == previous.written_files | previous.edited_files
            if has_same_files and previous.fingerprint.has_same_content(job.fingerprint):
                return replace(previous, fingerprint=job.fingerprint, is_removed=False, is_replaced=False), False
        if record := self.journal.find_record(job, existing_files):
            return record, True
        record = self._segment_image(job, _select_edited_files(previous, existing_files))
        if not record.error and not (is_renamed and record.edited_files):  # The journal verifies only `written_files`.
            self.journal.append_entry(JournalEntry(record, existing_files))
        return record, True
