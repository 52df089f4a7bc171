"""The reader of the RoCoLe directory that `prepare.py` writes."""

import csv
import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from pycocotools import mask as coco_mask

RUST_GRADES = ("healthy", "rust_level_1", "rust_level_2", "rust_level_3", "rust_level_4")
ANNOTATION_FILE_NAME = "_annotations.coco.json"
GRADE_FILE_NAME = "grades.csv"


@dataclass(frozen=True)
class GradedLeaf:
    """The main leaf of one image.

    Attributes:
        image_path: The image file.
        mask: 1 inside the human-labeled polygon, and 0 outside it.
        plant: The identifier of the plant.
        rust_level: The index of the grade in `RUST_GRADES`, or None for a leaf with mite damage.
    """

    image_path: Path
    mask: NDArray[np.uint8]
    plant: str
    rust_level: int | None


def read_graded_leaves(directory: Path, split: str) -> list[GradedLeaf]:
    """Return the leaves of `split` in the prepared `directory`."""
    with (directory / GRADE_FILE_NAME).open(encoding="utf-8", newline="") as file:
        row_by_file = {row["file"]: row for row in csv.DictReader(file)}
    document = json.loads((directory / split / ANNOTATION_FILE_NAME).read_bytes())
    polygons_by_id = {annotation["image_id"]: annotation["segmentation"] for annotation in document["annotations"]}
    leaves = []
    for image in document["images"]:
        file_name = f"{split}/{image['file_name']}"
        row = row_by_file[file_name]
        encoded_masks = coco_mask.frPyObjects(polygons_by_id[image["id"]], image["height"], image["width"])
        mask = np.ascontiguousarray(coco_mask.decode(coco_mask.merge(encoded_masks)))
        rust_level = RUST_GRADES.index(row["grade"]) if row["grade"] in RUST_GRADES else None
        leaves.append(GradedLeaf(directory / file_name, mask, row["plant"], rust_level))
    return leaves
