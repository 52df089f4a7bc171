"""Convert the public RoCoLe repository to reduced images with COCO polygons and a table of grades, split by plant."""

import argparse
import csv
import json
import re
import sys
from collections import defaultdict
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image
from rocole import ANNOTATION_FILE_NAME, GRADE_FILE_NAME

from edgeseg.imaging.io import write_image

SPLIT_TABLE_PATH = Path(__file__).with_name("rocole_splits.csv")
"""The split of each image. It omits RoCoLe's duplicates, and the images whose polygon does not fit the leaf."""
WIDTH, HEIGHT = 704, 396


def compute_edge_support(image: NDArray[np.uint8], polygon: NDArray[np.float64]) -> float:
    """Return the mean color difference between the pixels just inside `polygon` and those just outside it."""
    lab = cv2.cvtColor(image, cv2.COLOR_RGB2Lab).astype(np.float32)
    mask = cv2.fillPoly(np.zeros(image.shape[:2], np.uint8), [polygon.round().astype(np.int32)], 1)
    outline = cv2.morphologyEx(mask, cv2.MORPH_GRADIENT, np.ones((2, 2), np.uint8)) > 0
    inside, outside = (
        cv2.blur(lab * weights[..., None], (15, 15))[outline] / cv2.blur(weights, (15, 15))[outline][:, None]
        for weights in (np.float32(mask), np.float32(1 - mask))
    )
    return float(np.sqrt(np.linalg.norm((inside - outside) * (0.5, 1, 1), axis=1)).mean())


def align_image(image: NDArray[np.uint8], polygon: NDArray[np.float64]) -> NDArray[np.uint8]:
    """Return `image` or its rotation by 180 degrees, whichever fits `polygon` better. RoCoLe has both cases."""
    return max(image, cv2.rotate(image, cv2.ROTATE_180), key=lambda candidate: compute_edge_support(candidate, polygon))


def read_reduced_image(path: Path, points: list[dict]) -> tuple[NDArray[np.uint8], NDArray[np.float64]]:
    """Return the image at `path` and the polygon with the vertices `points`, aligned and scaled to `WIDTH`."""
    with Image.open(path) as original:
        if abs(original.width / original.height - WIDTH / HEIGHT) > 0.01:
            sys.exit(f"{path} is {original.width}x{original.height}, but the expected aspect ratio is 16:9.")
        polygon = np.array([(point["x"], point["y"]) for point in points]) * WIDTH / original.width
        image = np.asarray(original.convert("RGB").resize((WIDTH, HEIGHT), Image.Resampling.LANCZOS))
    return align_image(image, polygon), polygon


def prepare_rocole(source_directory: Path, output_directory: Path, split_table_path: Path = SPLIT_TABLE_PATH) -> None:
    """Write the images of `source_directory` that `split_table_path` lists to the new `output_directory`."""
    entries = json.loads((source_directory / "Annotations/RoCoLE-json.json").read_bytes())
    label_by_name = {entry["External ID"]: entry["Label"] for entry in entries}
    with split_table_path.open(encoding="utf-8", newline="") as file:
        split_by_name = {row["file"]: row["split"] for row in csv.DictReader(file)}
    missing_names = split_by_name.keys() - label_by_name.keys()
    if missing_names:
        sys.exit(f"{source_directory} has no label for {len(missing_names)} images, such as {min(missing_names)}.")

    output_directory.mkdir(parents=True)
    documents = defaultdict(lambda: {"images": [], "annotations": [], "categories": [{"id": 1, "name": "leaf"}]})
    grade_rows = [("file", "plant", "grade")]
    for image_id, (name, split) in enumerate(split_by_name.items(), 1):
        label = label_by_name[name]
        image, polygon = read_reduced_image(source_directory / "Photos" / name, label["Leaf"][0]["geometry"])
        (output_directory / split).mkdir(exist_ok=True)
        write_image(output_directory / split / name, image)
        documents[split]["images"].append({"id": image_id, "file_name": name, "width": WIDTH, "height": HEIGHT})
        documents[split]["annotations"].append(
            {
                "id": image_id,
                "image_id": image_id,
                "category_id": 1,
                "segmentation": [polygon.round(1).ravel().tolist()],
            }
        )
        grade_rows.append((f"{split}/{name}", re.match(r"C\d+P\d+", name)[0], label["classification"]))
    for split, document in documents.items():
        (output_directory / split / ANNOTATION_FILE_NAME).write_text(json.dumps(document), "utf-8")
    with (output_directory / GRADE_FILE_NAME).open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows(grade_rows)
    (output_directory / "data.yaml").write_text("names: [background, leaf]\nroles: {leaf: leaf}\n", "utf-8")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path, help="a clone of github.com/gabriel-smello/coco-rocole")
    parser.add_argument("--out", type=Path, required=True, help="a new directory")
    options = parser.parse_args()
    if options.out.exists():
        sys.exit(f"{options.out} exists already. Choose another --out.")
    prepare_rocole(options.source, options.out)


if __name__ == "__main__":
    main()
