"""Retrain and export the shipped `coffee` model from the public dataset.

git clone https://github.com/esgario/lara2018
python export/coffee/retrain.py lara2018/segmentation/dataset --out runs/coffee
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path

CLASS_CONFIG = {
    "colors": {"background": [0, 0, 0], "leaf": [0, 176, 0], "symptom": [255, 0, 0]},
    "roles": {"leaf": "leaf", "symptom": "lesion"},
}


def run_edgeseg(*arguments: str | Path) -> None:
    """Run an edgeseg command. If it fails, exit with its status."""
    exit_code = subprocess.run([sys.executable, "-m", "edgeseg", *arguments]).returncode
    if exit_code:
        sys.exit(exit_code)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("dataset", type=Path, help="the segmentation/dataset directory of the lara2018 repository")
    parser.add_argument("--out", type=Path, required=True, help="a new directory for the run and the bundle")
    parser.add_argument("--minutes", default="30", help="the training time (default: %(default)s)")
    options = parser.parse_args()
    if options.out.exists():
        sys.exit(f"{options.out} exists already. Choose another --out.")
    options.out.mkdir(parents=True)

    config_path = options.out / "data.yaml"
    dataset_config = {"path": str(options.dataset.resolve()), **CLASS_CONFIG}
    config_path.write_text(json.dumps(dataset_config, ensure_ascii=False), "utf-8")  # JSON is valid YAML.
    run_directory = options.out / "run"
    run_edgeseg(
        "train",
        "--data",
        config_path,
        "--out",
        run_directory,
        "--no-pretrained",
        "--imgsz",
        "256x512",
        "--minutes",
        options.minutes,
    )
    run_edgeseg("export", run_directory, "--data", config_path, "--out", options.out / "bundle")


if __name__ == "__main__":
    main()
