"""Retrain and export the shipped `leaf` model from the public datasets. Needs the `train` extra and transformers.

git clone https://github.com/pratikkayal/PlantDoc-Dataset
git clone https://github.com/esgario/lara2018
git clone https://github.com/gabriel-smello/coco-rocole
python export/leaf/retrain.py PlantDoc-Dataset lara2018/segmentation/dataset coco-rocole --out runs/leaf
"""

import argparse
import runpy
import subprocess
import sys
from pathlib import Path

from dataset import write_leaf_dataset

EXPORT_DIRECTORY = Path(__file__).parent.parent
SCENE_COUNT = 2500
TRAIN_OPTIONS = ("--imgsz", "192x256", "--minutes", "9")

run_edgeseg = runpy.run_path(str(EXPORT_DIRECTORY / "coffee/retrain.py"))["run_edgeseg"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("plantdoc", type=Path, help="the PlantDoc-Dataset repository")
    parser.add_argument("lara2018", type=Path, help="the segmentation/dataset directory of the lara2018 repository")
    parser.add_argument("rocole", type=Path, help="the coco-rocole repository")
    parser.add_argument("--out", type=Path, required=True, help="a new directory for the datasets, run and bundle")
    options = parser.parse_args()
    if options.out.exists():
        sys.exit(f"{options.out} exists already. Choose another --out.")

    leaves_directory, rocole_directory, dataset_directory, run_directory = (
        options.out / name for name in ("leaves", "rocole", "dataset", "run")
    )
    for script_name, source_directory, output_directory in (
        ("pretrained/label_leaves.py", options.plantdoc, leaves_directory),
        ("coffee-field/prepare.py", options.rocole, rocole_directory),
    ):
        command = [sys.executable, EXPORT_DIRECTORY / script_name, source_directory, "--out", output_directory]
        subprocess.run(command, check=True)
    write_leaf_dataset(
        options.plantdoc, leaves_directory, options.lara2018, rocole_directory, dataset_directory, SCENE_COUNT
    )
    run_edgeseg("train", "--data", dataset_directory, "--out", run_directory, *TRAIN_OPTIONS)
    run_edgeseg("export", run_directory, "--data", dataset_directory, "--out", options.out / "bundle")


if __name__ == "__main__":
    main()
