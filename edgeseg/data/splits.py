"""Assigns images to the train, val and test splits by content hash, so that renaming an image has no effect."""

import logging
from collections.abc import Collection

from edgeseg.core.errors import EdgesegError, validate_choice
from edgeseg.core.model_spec import Classes, SplitRecord
from edgeseg.data.class_resolution import validate_roles
from edgeseg.data.dataset import Dataset, DatasetPaths, load_dataset
from edgeseg.data.samples import Sample
from edgeseg.data.split_assignment import assign_splits, find_leaked_hashes
from edgeseg.data.split_record import (
    LEAKED_SPLIT_NAME,
    SPLIT_NAMES,
    UNLABELED_KEY,
    create_inherited_record,
    create_split_record,
    find_reencoded_splits,
    find_unlabeled_copies,
    read_recorded_fingerprints,
    read_recorded_splits,
)

MIN_SCORED_IMAGES = 10
"""A split is not scored if most of its images have leaked and fewer than this number remain."""
RESPLIT_HINT = "To generate a new split, add to data.yaml: resplit: true"
MODEL_LABELS_HINT = (
    "A score needs labels that a person made or reviewed. Correct some of the labels, accept those that are right "
    "(in Labelme, clear the `model-labelled` flag), or add labeled images of your own."
)
LEAK_DESCRIPTION = "have a duplicate, a twin or a member of their group in another split"
logger = logging.getLogger(__name__)


class DatasetSplit:
    """The assignment of a dataset's samples to splits.

    Args:
        dataset: The dataset to split.
        record: The split record of a training run. Every image in the record keeps its recorded split.
        seed: The seed for drawing a validation split, if the dataset has none.
        is_resumed: Whether the run of `record` is being continued. No image is then newly excluded as a leak, because
            the scores of all epochs must be comparable.
        parent_record: For a new run, the split record of the model that it starts from. No image that this model
            trained on is drawn for validation, or scored.
        parent_trained_on_validation: Whether that model also trained on its validation images.

    Attributes:
        is_validation_drawn: Whether the validation split was drawn here, and not assigned by the user or `record`.

    Raises:
        EdgesegError: A validation split must be drawn, but the model of `parent_record` trained on every image.
    """

    def __init__(
        self,
        dataset: Dataset,
        record: SplitRecord | None = None,
        seed: int = 0,
        *,
        is_resumed: bool = False,
        parent_record: SplitRecord | None = None,
        parent_trained_on_validation: bool = False,
    ) -> None:
        self.dataset = dataset
        self._record = record or {}
        self._recorded_fingerprints = read_recorded_fingerprints(self._record)
        recorded_splits = read_recorded_splits(self._record)
        recorded_splits |= find_reencoded_splits(self._record, dataset.matches.fingerprints)
        user_splits = {sample.content_hash: sample.split for sample in dataset.samples if sample.split}
        # Images that the run used without labels may be labeled later, in a dataset that is otherwise new to the run.
        unlabeled_hashes = find_unlabeled_copies(self._record, dataset.matches.fingerprints)
        labeled_hashes = recorded_splits.keys() - unlabeled_hashes
        self._overlaps_record = any(sample.content_hash in labeled_hashes for sample in dataset.samples)
        self._unverifiable_hashes: set[str] = set()
        self._inherited_record = create_inherited_record(parent_record or {}, parent_trained_on_validation)
        inherited_hashes = find_unlabeled_copies(self._inherited_record, dataset.matches.fingerprints)
        self._trained_hashes = unlabeled_hashes | inherited_hashes
        self.is_validation_drawn = not record and all(sample.split != "val" for sample in dataset.samples)
        if self._overlaps_record:
            if self._lacks_unrecognizable_training_image():
                held_out_hashes = {content_hash for content_hash, split in user_splits.items() if split != "train"}
                self._unverifiable_hashes = held_out_hashes.difference(recorded_splits)
            assigned_splits = user_splits | recorded_splits
        elif not record or "val" in user_splits.values():
            measured_ids = {*dataset.classes.get_ids_with_role("leaf"), *dataset.classes.get_ids_with_role("lesion")}
            assigned_splits = assign_splits(dataset.samples, seed, inherited_hashes, measured_ids)
            if inherited_hashes and "val" not in assigned_splits.values():
                raise EdgesegError(
                    f"The starting model was trained on every labeled image of {dataset.root}, or on a copy or twin, "
                    "so none can be held out. Add other labeled images, or train without --from. If the images are "
                    "from PlantDoc or lara2018, pass --no-pretrained."
                )
        else:
            # No split is drawn: if these are the run's images, altered, the accuracy gate would use training images.
            if not self._recorded_fingerprints:
                logger.warning(
                    "None of these images is in the model's training run. "
                    "If they are re-encoded copies of its images, scores are too high."
                )
            assigned_splits = {sample.content_hash: sample.split or "val" for sample in dataset.samples}
        assigned_splits |= dict.fromkeys(unlabeled_hashes, "train")
        leaked_hashes = {key for key in inherited_hashes if assigned_splits.get(key, "train") != "train"}
        if not is_resumed:
            leaked_hashes |= find_leaked_hashes(dataset, assigned_splits | dict.fromkeys(inherited_hashes, "train"))
        self._intended_split_by_leaked_hash = {key: assigned_splits[key] for key in leaked_hashes}
        self._split_by_hash = assigned_splits | dict.fromkeys(
            leaked_hashes | self._unverifiable_hashes, LEAKED_SPLIT_NAME
        )

    def _lacks_unrecognizable_training_image(self) -> bool:
        """Return whether a training image is missing and has no fingerprint, so that any new image may be its copy."""
        content_hashes = (sample.content_hash for sample in self.dataset.samples)
        return bool(set(self._record["train"]).difference(content_hashes, self._recorded_fingerprints))

    def to_record(self) -> SplitRecord:
        """Return the sorted content hashes of each split and of the leaked images, and the images' fingerprints."""
        fingerprints = self.dataset.matches.fingerprints | self._recorded_fingerprints
        record = create_split_record(self._split_by_hash, fingerprints)
        entries = {*self._record.get(UNLABELED_KEY, ()), *self._inherited_record.get(UNLABELED_KEY, ())}
        return record | {UNLABELED_KEY: sorted(entries)} if entries else record

    def _list_assigned_samples(self, split: str) -> list[Sample]:
        return [sample for sample in self.dataset.samples if self._split_by_hash.get(sample.content_hash) == split]

    def list_samples(self, split: str) -> list[Sample]:
        """Return the samples of `split`, of which there may be none. Only `train` has model-labeled samples."""
        samples = self._list_assigned_samples(split)
        return [sample for sample in samples if split == "train" or not sample.is_model_labeled]

    def list_held_out_samples(self) -> list[Sample]:
        """Return every sample that is not trained on, whether or not it is scored."""
        return [sample for sample in self.dataset.samples if self._split_by_hash.get(sample.content_hash) != "train"]

    def list_model_labeled_samples(self, split: str) -> list[Sample]:
        """Return the model-labeled samples that are assigned to `split`. Those of `val` and `test` are not scored."""
        return [sample for sample in self._list_assigned_samples(split) if sample.is_model_labeled]

    def list_excluded_samples(self, split: str) -> list[Sample]:
        """Return the samples that were meant for `split`, but that are in another split or leak from one."""
        return [
            sample
            for sample in self.dataset.samples
            if split in (sample.split, self._intended_split_by_leaked_hash.get(sample.content_hash))
            and self._split_by_hash.get(sample.content_hash) != split
        ]

    def require_samples(self, split: str) -> list[Sample]:
        """Return the samples of `split`. For `val` and `test`, log a warning about images that are not scored.

        Raises:
            EdgesegError: `split` is not a split name, the split is empty, or too many of its images have leaked.
        """
        validate_choice("split", split, SPLIT_NAMES)
        samples = self.list_samples(split)
        if split != "train":
            self._check_model_labels(split)
            self._check_held_out_split(split, {sample.content_hash for sample in self._list_assigned_samples(split)})
        if samples:
            return samples
        if self._record:
            hint = (
                f"Pass the data that the model was trained on, unchanged, or put images in a directory named {split}."
            )
        else:
            hint = f"The dataset needs at least two unrelated images or groups. {RESPLIT_HINT}"
        raise EdgesegError(f"{self.dataset.root} has no images for the {split} split. {hint}")

    def _check_model_labels(self, split: str) -> None:
        """Warn about the model-labeled images of a held-out split, and raise if there is no other image to score."""
        candidates = self._list_assigned_samples(split) or self.dataset.samples
        if candidates and all(sample.is_model_labeled for sample in candidates):
            raise EdgesegError(
                f"{self.dataset.root} has only model-labelled images for the {split} split. {MODEL_LABELS_HINT}"
            )
        if model_labeled_count := len(self.list_model_labeled_samples(split)):
            logger.warning("Excluded from %s: %d images that are model-labelled.", split, model_labeled_count)

    def _check_held_out_split(self, split: str, split_hashes: Collection[str]) -> None:
        """Warn about missing, leaked and new images, and raise if too few images remain to score."""
        recorded_hashes = self._record[split] if self._overlaps_record else []
        if missing_count := len(set(recorded_hashes).difference(split_hashes, self._intended_split_by_leaked_hash)):
            logger.warning(
                "%d of the run's %d %s images are missing or changed.", missing_count, len(recorded_hashes), split
            )
        excluded_samples = self.list_excluded_samples(split)
        unverifiable_count = sum(sample.content_hash in self._unverifiable_hashes for sample in excluded_samples)
        trained_count = sum(sample.content_hash in self._trained_hashes for sample in excluded_samples)
        for excluded_count, reason, hint in (
            (
                trained_count,
                "were trained on, as unlabelled images or by the starting model",
                "Label some new images.",
            ),
            (
                len(excluded_samples) - unverifiable_count - trained_count,
                LEAK_DESCRIPTION,
                "Add `resplit: true` to its data.yaml and train again.",
            ),
            (
                unverifiable_count,
                "are new while training images are missing, and so may be re-encoded training images",
                "Restore the training images, or train again.",
            ),
        ):
            if len(split_hashes) < min(MIN_SCORED_IMAGES, excluded_count):
                raise EdgesegError(
                    f"{excluded_count} {split} images of {self.dataset.root} {reason}, which leaves only "
                    f"{len(split_hashes)} to score. {hint}"
                )
            if excluded_count:
                logger.warning("Excluded from %s: %d images that %s.", split, excluded_count, reason)
        if new_count := sum(sample.content_hash not in self._split_by_hash for sample in self.dataset.samples):
            logger.warning(
                "Excluded from %s: %d images added since training. To score them, put them in a directory named %s.",
                split,
                new_count,
                split,
            )


def load_split_for_model(data: DatasetPaths, classes: Classes, record: SplitRecord, seed: int) -> DatasetSplit:
    """Load a dataset with the class ids (`classes`) and the split (`record` and `seed`) of a model to export.

    Raises:
        EdgesegError: The dataset cannot be loaded, or the roles that the exported model would have omit a class.
    """
    dataset = load_dataset(data).remap_classes(classes)
    validate_roles(dataset.classes if dataset.classes.roles else classes)
    return DatasetSplit(dataset, record, seed)
