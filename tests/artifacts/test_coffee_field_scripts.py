"""The scripts that retrain the `coffee-field` model."""

import json
import runpy

import cv2
import numpy as np
import pytest
from helpers.files import REPOSITORY_ROOT
from helpers.mask_datasets import write_lara2018_dataset
from PIL import Image

from edgeseg.data.dataset import load_dataset
from edgeseg.data.synthetic import generate_leaf_image

SCRIPT_DIRECTORY = REPOSITORY_ROOT / "export/coffee-field"
ROCOLE_ROWS = (
    ("C1P1H1.jpg", "train", "healthy"),
    ("C1P1E1.jpg", "train", "rust_level_2"),
    ("C1P2E1.jpg", "train", "red_spider_mite"),
    ("C2P1H1.jpg", "val", "healthy"),
    ("C2P2E1.jpg", "val", "rust_level_1"),
)


def write_rocole_repository(directory):
    """Write synthetic leaves in the public layout, and splits.csv. Every second image is rotated by 180 degrees."""
    (directory / "Photos").mkdir(parents=True)
    (directory / "Annotations").mkdir()
    entries = []
    for seed, (name, _, grade) in enumerate(ROCOLE_ROWS):
        image, mask = generate_leaf_image(10 + seed, (198, 352))
        Image.fromarray(np.rot90(image, 2 * seed)).save(directory / "Photos" / name)
        contour = max(cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0], key=len)
        points = [{"x": x, "y": y} for x, y in contour[:, 0].tolist()]
        entries.append({"External ID": name, "Label": {"Leaf": [{"geometry": points}], "classification": grade}})
    (directory / "Annotations/RoCoLE-json.json").write_text(json.dumps(entries))
    (directory / "splits.csv").write_text("file,split\n" + "".join(f"{row[0]},{row[1]}\n" for row in ROCOLE_ROWS))


@pytest.fixture
def load_script(monkeypatch):
    """A function that returns the globals of a script, given its file name."""
    monkeypatch.syspath_prepend(SCRIPT_DIRECTORY)
    return lambda name: runpy.run_path(str(SCRIPT_DIRECTORY / name))


@pytest.fixture
def rocole_directory(tmp_path, load_script):
    """The result of `prepare_rocole` for the images of `ROCOLE_ROWS`."""
    source_directory = tmp_path / "source"
    write_rocole_repository(source_directory)
    load_script("prepare.py")["prepare_rocole"](source_directory, tmp_path / "rocole", source_directory / "splits.csv")
    return tmp_path / "rocole"


def test_prepare_rocole_aligns_rotated_images_with_polygons(rocole_directory):
    for seed, (name, split, _) in enumerate(ROCOLE_ROWS):
        image = np.asarray(Image.open(rocole_directory / split / name).resize((352, 198)), float)
        expected_image, _ = generate_leaf_image(10 + seed, (198, 352))
        assert np.abs(image - expected_image).mean() < np.abs(image[::-1, ::-1] - expected_image).mean()


def test_compute_spearman_averages_tied_ranks(load_script):
    compute_spearman = load_script("score.py")["compute_spearman"]
    # The ranks are (1.5, 1.5, 3, 4) and (1, 2.5, 2.5, 4).
    assert compute_spearman(np.array([0, 0, 0.2, 30]), np.array([0, 1, 1, 2])) == pytest.approx(5 / 6)


def test_score_model_compares_leaf_and_lesion_pixels_with_polygons(rocole_directory, load_script):
    report = load_script("score.py")["score_model"]("coffee", rocole_directory, "val")
    assert float(report.removeprefix("Leaf mIoU: ").split()[0]) > 95


@pytest.mark.needs_torch
def test_label_rocole_writes_dataset_with_human_leaf_outlines(tmp_path, rocole_directory, load_script):
    write_lara2018_dataset(tmp_path / "lara2018")

    load_script("retrain.py")["label_rocole"](rocole_directory, tmp_path / "lara2018", tmp_path / "out", step_count=2)

    dataset = load_dataset(tmp_path / "out")
    assert list(dataset.classes.model_labeled_names) == ["lesion"]
    polygon_masks = {sample.image_path.name: sample.load_mask() for sample in load_dataset(rocole_directory).samples}
    assert len(dataset.samples) == len(ROCOLE_ROWS)
    for sample in dataset.samples:
        assert ((sample.load_mask() > 0) == polygon_masks[sample.image_path.name]).mean() > 0.995
