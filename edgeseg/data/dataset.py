"""Loads a dataset: its classes, and each image with its mask, content hash and split."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import pairwise
from pathlib import Path

import cv2
import msgspec
import numpy as np

from edgeseg.core.concurrency import map_in_threads
from edgeseg.core.errors import EdgesegError
from edgeseg.core.hashing import compute_file_sha256, compute_sha256
from edgeseg.core.model_spec import IGNORE_INDEX, MAX_CLASSES, Classes, ClassRole
from edgeseg.core.types import ClassMask
from edgeseg.data.class_resolution import ClassIdTable, resolve_classes, validate_human_labeled_class
from edgeseg.data.config import parse_split_name, read_dataset_config
from edgeseg.data.configured_splits import read_configured_splits
from edgeseg.data.formats.directory import DatasetDirectory
from edgeseg.data.formats.registry import read_dataset_annotations
from edgeseg.data.grouping import group_images
from edgeseg.data.image_matches import ImageMatches, find_image_matches
from edgeseg.data.named_groups import read_named_groups
from edgeseg.data.samples import DatasetIssue, LabeledImage, Sample

DatasetPaths = Path | Sequence[Path]
"""The path of a dataset directory or YAML file, or several such paths to use together."""
MAX_LOGGED_WARNINGS = 3
_LABEL_SUFFIXES = (".json", ".xml", ".txt", ".csv", ".png", ".tif", ".tiff", ".bmp", ".gif", ".webp")
logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Dataset:
    """The samples of one or more dataset directories, with a common set of classes."""

    root: Path
    """The dataset's directory, or the first directory if there are several."""
    classes: Classes
    samples: list[Sample]
    formats: tuple[str, ...] = ()
    """The name of each directory's label format."""
    issues: list[DatasetIssue] = field(default_factory=list)
    named_groups: dict[str, list[str]] = field(default_factory=dict)
    """The content hashes in each group that the `groups` key names."""
    label_hash: str = ""
    """A hash of the label files, and of the settings with which they are read."""
    matches: ImageMatches = field(default_factory=ImageMatches)

    def remap_classes(self, classes: Classes) -> "Dataset":
        """Return the same samples with masks that use the class ids of `classes`, which are usually a model's.

        Classes are matched by name, except that the two backgrounds are matched by their index, 0. The dataset's roles
        take precedence: the roles of `classes` are used only if the dataset has roles, and only for classes it lacks.
        A class is model-labeled if the dataset says so, or if `classes` does and the dataset lacks that class.

        Raises:
            EdgesegError: A foreground class of the dataset is not in `classes`, or its background is a foreground
                class in `classes`.
        """
        dataset_names = self.classes.names
        if dataset_names == classes.names:
            return self
        if not set(dataset_names[1:]) <= set(classes.names) or dataset_names[0] in classes.names[1:]:
            raise EdgesegError(
                f"{self.root} has the classes {', '.join(dataset_names)}, but the model has "
                f"{', '.join(classes.names)}. Match them with `names`, `merge` or `ignore` in data.yaml."
            )
        id_table = np.full(256, IGNORE_INDEX, np.uint8)
        for class_id, name in enumerate(dataset_names):
            id_table[class_id] = classes.names.index(name) if name in classes.names else 0
        samples = [
            replace(sample, load_mask=partial(_load_remapped_mask, sample.load_mask, id_table))
            for sample in self.samples
        ]
        roles = self.classes.roles
        if roles:
            roles = {name: role for name, role in classes.roles.items() if name not in dataset_names} | roles
        model_labeled_names = {*classes.model_labeled_names}.difference(dataset_names)
        model_labeled_names.update(self.classes.model_labeled_names)
        remapped_classes = Classes(classes.names, roles).add_model_labeled_names(model_labeled_names)
        return replace(self, classes=remapped_classes, samples=samples)


def _load_remapped_mask(load_mask: Callable[[], ClassMask], id_table: ClassIdTable) -> ClassMask:
    return np.asarray(cv2.LUT(load_mask(), id_table), np.uint8)


def _hash_labels(directory: DatasetDirectory, samples: Sequence[Sample]) -> str:
    """Return a hash that changes whenever a sample's mask may have changed, without decoding any mask."""

    def hash_file(path: Path) -> tuple[str, str]:
        try:
            return path.relative_to(directory.root).as_posix(), compute_file_sha256(path)
        except OSError:  # If the file is a label, its reader reports the error.
            return "", ""

    paths = set(directory.list_files(*_LABEL_SUFFIXES)).difference(sample.image_path for sample in samples)
    config = msgspec.structs.replace(
        directory.config, path=None, resplit=False, groups=None, roles={}, model_labeled_classes=[]
    )
    image_hashes = [(sample.name, sample.content_hash) for sample in samples]
    return compute_sha256(ascii((config, image_hashes, sorted(map_in_threads(hash_file, paths)))).encode())


def _read_single_dataset(data_path: Path) -> Dataset:
    config, config_path, root = read_dataset_config(data_path)
    configured_splits, issues = read_configured_splits(config, root, config_path)
    directory = DatasetDirectory(root, config, config_path, configured_splits.is_included, issues)
    format_name, annotations = read_dataset_annotations(directory)

    images = [image for image in annotations.images if directory.is_included(image.dataset_path)]
    if unlisted_count := len(annotations.images) - len(images):
        directory.add_warning(
            config_path, f"has {unlisted_count} images in none of `train`, `val` and `test`, which are skipped."
        )
    if not images or len(annotations.class_names) < 2:
        causes = [issue for issue in issues if issue.is_fatal] or issues
        raise EdgesegError(f"{root} has no labeled images. {causes[0] if causes else 'Label some images.'}")

    classes, id_table = resolve_classes(config, annotations.class_names, config_path)
    label_files_define_splits = len({image.split for image in images} - {None}) > 1

    def resolve_split(image: LabeledImage, relative_path: Path) -> str | None:
        """Use the YAML file first, then the label files if they name several splits, then the directory names."""
        if config.resplit:
            return None
        if configured_split := configured_splits.find_split(image.dataset_path):
            return configured_split
        if label_files_define_splits and image.split:
            return image.split
        return next(filter(None, map(parse_split_name, reversed(relative_path.parent.parts))), image.split)

    def create_sample(image: LabeledImage) -> Sample | None:
        relative_path = image.dataset_path.relative_to(root)
        try:
            content_hash = compute_file_sha256(image.image_path)[:16]
        except OSError as error:
            directory.add_error(image.image_path, f"cannot be read: {error.strerror}. Replace or remove it.")
            return None
        return Sample(
            image_path=image.image_path,
            load_mask=partial(_load_remapped_mask, image.load_mask, id_table),
            content_hash=content_hash,
            split=resolve_split(image, relative_path),
            name=relative_path.as_posix(),
            is_model_labeled=image.is_model_labeled,
        )

    samples = [sample for sample in map_in_threads(create_sample, images) if sample]
    named_groups = read_named_groups(directory, samples)
    return Dataset(root, classes, samples, (format_name,), issues, named_groups, _hash_labels(directory, samples))


def _merge_classes(datasets: Sequence[Dataset]) -> Classes:
    """Return the union of the datasets' classes, with the first dataset's background."""
    foreground_names = [name for dataset in datasets for name in dataset.classes.names[1:]]
    names = tuple(dict.fromkeys([datasets[0].classes.names[0], *foreground_names]))
    if len(names) > MAX_CLASSES:
        raise EdgesegError(
            f"The directories have {len(names)} classes in total, but the maximum is {MAX_CLASSES}. Use `merge`."
        )
    roles: dict[str, ClassRole | None] = {}
    for dataset in datasets:
        for name, role in dataset.classes.roles.items():
            if roles.setdefault(name, role) != role:
                raise EdgesegError(
                    f"{dataset.root} assigns {name!r} the role {role or 'null'}, but another directory assigns it "
                    f"{roles[name] or 'null'}. Use the same value in `roles`."
                )
    model_labeled_names = [name for dataset in datasets for name in dataset.classes.model_labeled_names]
    return Classes(names, roles).add_model_labeled_names(model_labeled_names)


def _merge_datasets(datasets: Sequence[Dataset]) -> Dataset:
    classes = _merge_classes(datasets)
    issues = [issue for dataset in datasets for issue in dataset.issues]
    samples = []
    named_groups: dict[str, list[str]] = {}
    for dataset in datasets:
        for group_name, content_hashes in dataset.named_groups.items():
            named_groups.setdefault(group_name, []).extend(content_hashes)
        has_leaf_class = any(classes.roles.get(name) == "leaf" for name in dataset.classes.names)
        if classes.get_ids_with_role("leaf") and not has_leaf_class:
            issues.append(
                DatasetIssue(dataset.root, "has no leaf class, so a model learns that its leaves are background.")
            )
        prefix = dataset.root.resolve().name
        samples += [
            replace(sample, name=f"{prefix}/{sample.name}") for sample in dataset.remap_classes(classes).samples
        ]
    formats = tuple(format_name for dataset in datasets for format_name in dataset.formats)
    label_hash = "".join(dataset.label_hash for dataset in datasets)
    return Dataset(datasets[0].root, classes, samples, formats, issues, named_groups, label_hash)


def list_dataset_paths(data: DatasetPaths) -> list[Path]:
    """Return `data` as a list without repeated paths."""
    return [data] if isinstance(data, Path) else list(dict.fromkeys(data))


def read_dataset_unchecked(data: DatasetPaths) -> Dataset:
    """Read every readable sample. Errors in individual files are collected in `Dataset.issues`, and not raised."""
    datasets = [_read_single_dataset(path) for path in list_dataset_paths(data)]
    dataset = datasets[0] if len(datasets) == 1 else _merge_datasets(datasets)
    validate_human_labeled_class(dataset.classes, dataset.root)
    matches = find_image_matches(dataset.samples, dataset.classes, dataset.label_hash)
    named_pairs = [pair for content_hashes in dataset.named_groups.values() for pair in pairwise(content_hashes)]
    group_by_hash = group_images(
        (sample.content_hash for sample in dataset.samples), matches.duplicate_pairs + named_pairs, matches.twin_pairs
    )
    samples = [replace(sample, duplicate_group=group_by_hash[sample.content_hash]) for sample in dataset.samples]
    return replace(dataset, samples=samples, matches=matches)


def load_dataset(data: DatasetPaths) -> Dataset:
    """Read a dataset, and log its first `MAX_LOGGED_WARNINGS` warnings.

    Raises:
        EdgesegError: The dataset cannot be read, or has a fatal issue.
    """
    dataset = read_dataset_unchecked(data)
    errors = [issue for issue in dataset.issues if issue.is_fatal]
    if errors:
        hint = f" `edgeseg check` lists {len(errors) - 1} more." if len(errors) > 1 else ""
        raise EdgesegError(f"{errors[0]}{hint}")
    for issue in dataset.issues[:MAX_LOGGED_WARNINGS]:
        logger.warning("%s", issue)
    if len(dataset.issues) > MAX_LOGGED_WARNINGS:
        logger.warning("`edgeseg check` lists %d more warnings.", len(dataset.issues) - MAX_LOGGED_WARNINGS)
    return dataset
