"""Prepares the peer toolkits' virtual environment, and a dataset in the layout that they read."""

import json
import subprocess
import sys
from pathlib import Path

from PIL import Image

from edgeseg.imaging.preprocess import preprocess_mask, read_input_image

SCRIPT_DIRECTORY = Path(__file__).resolve().parent


def create_peer_venv(work_directory):
    """Install the peer toolkits in a venv unless they are already installed, and return its interpreter."""
    venv_directory = work_directory / "venv"
    python_path = venv_directory / "bin/python"
    marker_path = venv_directory / "ready"
    if not marker_path.exists():
        subprocess.run([sys.executable, "-m", "venv", venv_directory], check=True)
        packages = ["-r", SCRIPT_DIRECTORY / "requirements.txt", "-e", f"{SCRIPT_DIRECTORY.parents[1]}[train,openvino]"]
        subprocess.run([python_path, "-m", "pip", "install", "--quiet", *packages], check=True)
        marker_path.touch()
    return python_path


def write_resized_dataset(samples_by_split, classes, input_size, output_directory):
    """Write the dataset in Ultralytics' layout at `input_size`, so that loading does not limit its training speed."""
    for split_name, samples in samples_by_split.items():
        for index, sample in enumerate(samples):
            arrays = {
                "images": read_input_image(sample.image_path, input_size)[0],
                "masks": preprocess_mask(sample.load_mask(), input_size),
            }
            for subdirectory_name, array in arrays.items():
                directory = output_directory / subdirectory_name / split_name
                directory.mkdir(parents=True, exist_ok=True)
                Image.fromarray(array).save(directory / f"{index}.png", compress_level=1)
    dataset_config = {
        "path": str(output_directory),
        "train": "images/train",
        "val": "images/val",
        "masks_dir": "masks",
        "names": classes.names,
    }
    (output_directory / "data.yaml").write_text(json.dumps(dataset_config))
