"""Train the lesion teacher, and write RoCoLe's train and val splits with masks of background, leaf and lesion."""

import argparse
import logging
import shutil
import sys
from pathlib import Path

import cv2
import numpy as np
from lesion_pasting import read_lesion_patches
from numpy.typing import NDArray
from rocole import GradedLeaf, read_graded_leaves
from teacher import LesionTeacher, predict_lesion_probability
from teacher_training import train_teacher

from edgeseg.imaging.io import read_image, write_mask

TEACHER_STEP_COUNT = 1500
MIN_COMPONENT_PIXELS = 8
"""Smaller predicted lesions are removed: they cover less than two cells of the teacher's output."""
LESION_ID = 2
DATASET_CONFIG = """\
names: [background, leaf, lesion]
roles: {leaf: leaf, lesion: lesion}
model_labeled_classes: [lesion]
"""


def create_mask(teacher: LesionTeacher, leaf: GradedLeaf, split: str) -> NDArray[np.uint8]:
    """Return the class ids of the image of `leaf`. Its grade is used only if `split` is train.

    Leaves with mite damage keep the teacher's lesions: like `coffee`, the model marks spots and necrosis of any cause.
    """
    mask = leaf.mask.copy()
    if split != "train" or leaf.rust_level != 0:
        is_lesion = predict_lesion_probability(teacher, read_image(leaf.image_path)[0], leaf.mask) > 0.5
        _, component_ids, statistics, _ = cv2.connectedComponentsWithStats(is_lesion.view(np.uint8))
        mask[is_lesion & (statistics[component_ids, cv2.CC_STAT_AREA] >= MIN_COMPONENT_PIXELS)] = LESION_ID
    return mask


def write_dataset(teacher: LesionTeacher, rocole_directory: Path, output_directory: Path) -> None:
    """Write the images of `rocole_directory`, their masks and a data.yaml to the new `output_directory`."""
    for split in ("train", "val"):
        image_directory, mask_directory = output_directory / "images" / split, output_directory / "masks" / split
        image_directory.mkdir(parents=True)
        mask_directory.mkdir(parents=True)
        for leaf in read_graded_leaves(rocole_directory, split):
            shutil.copyfile(leaf.image_path, image_directory / leaf.image_path.name)
            write_mask(mask_directory / f"{leaf.image_path.stem}.png", create_mask(teacher, leaf, split), LESION_ID + 1)
    (output_directory / "data.yaml").write_text(DATASET_CONFIG, "utf-8")


def label_rocole(
    rocole_directory: Path, lara_directory: Path, output_directory: Path, step_count: int = TEACHER_STEP_COUNT
) -> None:
    """Train a teacher for `step_count` batches on the two training splits, and write the dataset with it."""
    patches = read_lesion_patches(lara_directory)
    if not patches:
        sys.exit(f"{lara_directory} has no lesion in annotations/train. Pass lara2018's segmentation/dataset.")
    teacher = train_teacher(read_graded_leaves(rocole_directory, "train"), patches, step_count)
    write_dataset(teacher, rocole_directory, output_directory)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rocole", type=Path, help="the directory that prepare.py wrote")
    parser.add_argument("lara2018", type=Path, help="the segmentation/dataset directory of the lara2018 repository")
    parser.add_argument("--out", type=Path, required=True, help="a new directory")
    options = parser.parse_args()
    if options.out.exists():
        sys.exit(f"{options.out} exists already. Choose another --out.")
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    label_rocole(options.rocole, options.lara2018, options.out)


if __name__ == "__main__":
    main()
