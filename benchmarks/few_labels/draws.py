"""Draws a few labels from a dataset's training split, and writes them as a dataset of their own."""

import hashlib
import json
import shutil
from pathlib import Path
from typing import NamedTuple

from edgeseg.core.model_spec import Classes
from edgeseg.data.dataset import load_dataset
from edgeseg.data.splits import DatasetSplit
from edgeseg.imaging.io import write_mask


class Draw(NamedTuple):
    """The directories of one draw, and the samples in each.

    Attributes:
        labeled_directory: A dataset of only the drawn labels, without splits.
        unlabeled_directory: The other training images, without labels. It is empty if every label is drawn.
        validation_directory: A dataset of only the validation images that `edgeseg val` scores on the original.
    """

    labeled_directory: Path
    unlabeled_directory: Path
    validation_directory: Path
    labeled_samples: list
    unlabeled_samples: list
    validation_samples: list
    classes: Classes


def draw_samples(samples, label_count, seed):
    """Return `label_count` uniformly random samples, or all for None, and the other samples, each sorted by name.

    The draw depends only on the names and `seed`, and a smaller draw is a subset of a larger one.
    """
    shuffled_samples = sorted(samples, key=lambda sample: hashlib.sha256(f"{seed} {sample.name}".encode()).digest())
    label_count = len(samples) if label_count is None else label_count
    parts = shuffled_samples[:label_count], shuffled_samples[label_count:]
    return tuple(sorted(part, key=lambda sample: sample.name) for part in parts)


def get_flat_filename(sample):
    return sample.name.replace("/", "-")


def copy_images(samples, directory):
    directory.mkdir(parents=True)
    for sample in samples:
        shutil.copyfile(sample.image_path, directory / get_flat_filename(sample))


def write_labeled_dataset(samples, classes, directory, split_name=""):
    """Write the unchanged images and their class-id masks to a new dataset, under `split_name` if that is given."""
    copy_images(samples, directory / split_name / "images")
    (directory / split_name / "masks").mkdir()
    for sample in samples:
        mask_path = directory / split_name / "masks" / get_flat_filename(sample)
        write_mask(mask_path.with_suffix(".png"), sample.load_mask(), 256)
    (directory / "data.yaml").write_text(json.dumps({"names": classes.names, "roles": classes.roles}))


def write_draw(dataset_path, label_count, seed, directory):
    """Write a draw of `label_count` labels, or of all for None, into `directory`, which must have no earlier draw."""
    split = DatasetSplit(load_dataset(dataset_path))
    labeled_samples, unlabeled_samples = draw_samples(split.require_samples("train"), label_count, seed)
    directories = (directory / name for name in ("labeled", "unlabeled", "validation"))
    draw = Draw(*directories, labeled_samples, unlabeled_samples, split.require_samples("val"), split.dataset.classes)
    write_labeled_dataset(labeled_samples, split.dataset.classes, draw.labeled_directory)
    copy_images(unlabeled_samples, draw.unlabeled_directory)
    # On the original dataset, `val` would also score the training images that the run held out from its few labels.
    write_labeled_dataset(draw.validation_samples, split.dataset.classes, draw.validation_directory, "val")
    return draw
