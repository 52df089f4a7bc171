"""Retrain, export and score the shipped `coffee-field` model from the public datasets.

git clone https://github.com/gabriel-smello/coco-rocole
git clone https://github.com/esgario/lara2018
python export/coffee-field/retrain.py coco-rocole lara2018/segmentation/dataset --out runs/coffee-field
"""

import argparse
import logging
import runpy
import sys
from pathlib import Path

from label import TEACHER_STEP_COUNT, label_rocole
from prepare import SPLIT_TABLE_PATH, prepare_rocole
from score import score_model

TRAIN_OPTIONS = ("--imgsz", "224x384", "--minutes", "24")

run_edgeseg = runpy.run_path(str(Path(__file__).parent.parent / "coffee/retrain.py"))["run_edgeseg"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("rocole", type=Path, help="the coco-rocole repository")
    parser.add_argument("lara2018", type=Path, help="the segmentation/dataset directory of the lara2018 repository")
    parser.add_argument("--out", type=Path, required=True, help="a new directory for the datasets, run and bundle")
    parser.add_argument("--splits", type=Path, default=SPLIT_TABLE_PATH, help="a CSV file of images and their splits")
    parser.add_argument("--teacher-steps", type=int, default=TEACHER_STEP_COUNT, help="default: %(default)s")
    parser.epilog = f"Any other option is passed to `edgeseg train`, and overrides: {' '.join(TRAIN_OPTIONS)}"
    options, train_overrides = parser.parse_known_args()
    if options.out.exists():
        sys.exit(f"{options.out} exists already. Choose another --out.")
    logging.basicConfig(level=logging.INFO, format="%(message)s")

    rocole_directory, dataset_directory = options.out / "rocole", options.out / "dataset"
    run_directory, bundle_directory = options.out / "run", options.out / "bundle"
    prepare_rocole(options.rocole, rocole_directory, options.splits)
    label_rocole(rocole_directory, options.lara2018, dataset_directory, options.teacher_steps)
    run_edgeseg("train", "--data", dataset_directory, "--out", run_directory, *TRAIN_OPTIONS, *train_overrides)
    run_edgeseg("export", run_directory, "--data", dataset_directory, "--out", bundle_directory)
    print(score_model(bundle_directory, rocole_directory, "val"), end="")


if __name__ == "__main__":
    main()
