"""Decides whether the edited mask or Labelme annotation of an image replaces the model's mask."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from edgeseg.core.errors import ImageReadError
from edgeseg.core.model_spec import Classes
from edgeseg.core.types import ClassMask
from edgeseg.data.formats.model_labels import compute_mask_checksum
from edgeseg.predictions.edited_mask import read_edited_mask
from edgeseg.predictions.index import FileHashes, ImageRecord

UNUSABLE_CORRECTION_STATUS = "unusable correction"


@dataclass(frozen=True)
class Correction:
    """The labels in one of the user's files.

    Attributes:
        name: The file's path relative to the results directory, or None if two files conflict.
        mask: The ids of the current model's classes, or None if there is an `error`.
        error: Why the file cannot be measured.
        is_confirmation: Whether the user cleared the flag of an annotation and changed no shape.
        is_model_labeled: Whether the file is an uncorrected annotation, or one of edgeseg 0.1.0 that has its flag.
    """

    name: str | None
    mask: ClassMask | None = None
    error: str | None = None
    is_confirmation: bool = False
    is_model_labeled: bool = False


def _convert_class_ids(mask: ClassMask, names: Sequence[str], classes: Classes, path: Path) -> ClassMask:
    """Convert indices into `names` to ids of `classes`, by name."""
    lookup_table = np.zeros(256, np.uint8)
    for value, name in enumerate(names[1:], 1):
        if name in classes.names:
            lookup_table[value] = classes.names.index(name)
        elif (mask == value).any():
            raise ImageReadError(path, f"it has the class {name!r}, but the model has {', '.join(classes.names)}")
    return lookup_table[mask]


@dataclass
class CorrectionReader:
    """Reads the edited files of one image.

    Attributes:
        directory: The results directory.
        previous: The record of the run that wrote the files.
        edited_files: The image's files that differ from what that run wrote.
        mask_classes: The classes to which the values of the mask file refer.
        classes: The classes of the current model.
        predicted_mask: The mask of the current model.
        outdated_names: The files that were only saved in another encoding, or that a later correction supersedes.
    """

    directory: Path
    previous: ImageRecord
    edited_files: FileHashes
    mask_classes: Classes
    classes: Classes
    predicted_mask: ClassMask
    outdated_names: set[str] = field(default_factory=set)

    def _read_mask(self) -> ClassMask:
        path = self.directory / self.previous.output_names.mask
        height, width = self.predicted_mask.shape
        reference_mask = self.predicted_mask if self.mask_classes.names == self.classes.names else None
        return read_edited_mask(path, (height, width), self.mask_classes, reference_mask)

    def _read_mask_correction(self, name: str) -> Correction | None:
        mask = self._read_mask()
        if compute_mask_checksum(mask) == self.previous.mask.checksum:
            return None
        return Correction(name, _convert_class_ids(mask, self.mask_classes.names, self.classes, self.directory / name))

    def _read_annotation_correction(self, name: str) -> Correction | None:
        # Imported here to shorten the startup of `predict`, which usually reads no labels.
        from edgeseg.predictions.edited_annotation import rasterize_edited_annotation, read_annotation_state

        path, names = self.directory / name, self.previous.output_names
        state = read_annotation_state(path)
        is_confirmation = state.checksum == self.previous.annotation.checksum
        if is_confirmation and state.is_model_labeled:
            return None
        if is_confirmation and names.mask not in self.edited_files and (self.directory / names.mask).is_file():
            # The shapes approximate the mask that was written with them, so that mask has the exact figures.
            mask, class_names = self._read_mask(), list(self.mask_classes.names)
        else:
            mask, class_names = rasterize_edited_annotation(path, self.directory / names.labelme_image, self.classes)
        if mask.shape != self.predicted_mask.shape:
            raise ImageReadError(path, "it has another size than its image")
        mask = _convert_class_ids(mask, class_names, self.classes, path)
        return Correction(name, mask, is_confirmation=is_confirmation, is_model_labeled=state.is_model_labeled)

    def _list_corrections(self) -> list[Correction]:
        names = self.previous.output_names
        readers = {names.mask: self._read_mask_correction, names.labelme_annotation: self._read_annotation_correction}
        corrections = []
        for name, read_correction in readers.items():
            if name not in self.edited_files:
                continue
            try:
                correction = read_correction(name)
            except ImageReadError as error:
                correction = Correction(name, error=f"{name}: {error.reason}")
            if correction:
                corrections.append(correction)
            else:
                self.outdated_names.add(name)
        return corrections

    def select_correction(self) -> Correction | None:
        """Return the correction to measure. Of two that differ, the one that was saved after the last run is chosen."""
        corrections = self._list_corrections()
        if len(corrections) < 2:
            return corrections[0] if corrections else None
        mask_correction, annotation_correction = corrections
        if annotation_correction.is_confirmation:
            return mask_correction
        changed_names = {name for name, _ in self.edited_files.items() - self.previous.edited_files.items()}
        changed = [item for item in corrections if item.name in changed_names]
        candidates = changed or [item for item in corrections if item.name == self.previous.correction_name]
        if len(candidates) == 1:
            if not candidates[0].error:
                self.outdated_names.update(item.name for item in corrections if item.name and item is not candidates[0])
            return candidates[0]
        mask, annotation_mask = mask_correction.mask, annotation_correction.mask
        if mask is not None and annotation_mask is not None and np.array_equal(mask, annotation_mask):
            return mask_correction
        names = f"{mask_correction.name} and {annotation_correction.name}"
        return Correction(None, error=f"both {names} were edited. Delete the one that should not count")
