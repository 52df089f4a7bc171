"""Tests that model-labeled images are trained on, and never scored."""

import json

import pytest
from helpers.shape_datasets import LEAF_POINTS, create_labelme_shape, write_labelme_file

from edgeseg.core.errors import EdgesegError
from edgeseg.data.check import check
from edgeseg.data.dataset import load_dataset
from edgeseg.data.splits import DatasetSplit
from edgeseg.data.synthetic import generate_leaf_image
from edgeseg.imaging.io import read_image_shape, write_image


def flag_as_model_labeled(label_path):
    label_path.write_text(json.dumps(json.loads(label_path.read_text()) | {"flags": {"model-labelled": True}}))


def write_labelme_dataset(root, *names):
    """Write an image for each name. Those whose name contains `model` are flagged as model-labeled."""
    for seed, name in enumerate(names):
        label_path, image_path = root / f"{name}.json", root / f"{name}.jpg"
        write_labelme_file(label_path, create_labelme_shape("leaf", LEAF_POINTS))
        write_image(image_path, generate_leaf_image(seed, read_image_shape(image_path))[0])
        if "model" in name:
            flag_as_model_labeled(label_path)
    return root


def list_stems(split, split_name):
    return [sample.image_path.stem for sample in split.require_samples(split_name)]


def test_dataset_split_draws_only_human_labels(tmp_path):
    names = [f"{author}{index}" for author in ("human", "model") for index in range(5)]
    dataset = load_dataset(write_labelme_dataset(tmp_path, *names))
    for seed in range(10):
        split = DatasetSplit(dataset, seed=seed)
        assert [stem[:5] for stem in list_stems(split, "val")] == ["human"]
        assert len(list_stems(split, "train")) == 9


@pytest.mark.parametrize("split_name", ["val", "test"])
def test_require_samples_excludes_model_labels_from_given_split(tmp_path, split_name):
    write_labelme_dataset(tmp_path, "train/model", "val/human", "val/model", "test/human", "test/model")
    assert list_stems(DatasetSplit(load_dataset(tmp_path)), split_name) == ["human"]


def test_require_samples_excludes_model_labels_from_recorded_split(tmp_path):
    record = DatasetSplit(load_dataset(write_labelme_dataset(tmp_path, "train/a", "val/b", "val/c"))).to_record()
    flag_as_model_labeled(tmp_path / "val/c.json")
    assert list_stems(DatasetSplit(load_dataset(tmp_path), record), "val") == ["b"]


@pytest.mark.parametrize("names", [("model1", "model2"), ("train/human", "val/model")], ids=["drawn", "given"])
class TestWithoutHumanLabelsToScore:
    def test_require_samples_says_how_to_review_labels(self, tmp_path, names):
        with pytest.raises(EdgesegError, match="clear the `model-labelled` flag"):
            DatasetSplit(load_dataset(write_labelme_dataset(tmp_path, *names))).require_samples("val")

    def test_check_reports_error(self, tmp_path, names):
        assert "only model-labelled images" in check(write_labelme_dataset(tmp_path, *names))[0].errors[0]


def test_check_counts_model_labels_by_split(tmp_path):
    report = check(write_labelme_dataset(tmp_path, "train/model1", "train/model2", "val/human", "val/model"))[0]
    assert report.model_labeled == {"train": 2, "val": 1, "test": 0}
    assert report.splits == {"train": 2, "val": 1, "test": 0}
