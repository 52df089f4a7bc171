"""Tests of the draws and the plot of benchmarks/few_labels. The training runs are too slow for the tests."""

import runpy

import pytest
from helpers.files import REPOSITORY_ROOT

from edgeseg.data.dataset import load_dataset
from edgeseg.data.splits import DatasetSplit


def load_script(script_name):
    return runpy.run_path(str(REPOSITORY_ROOT / "benchmarks/few_labels" / script_name))


def test_write_draw_exposes_only_the_drawn_training_labels(dataset_directory, tmp_path):
    draw = load_script("draws.py")["write_draw"](dataset_directory, 3, 0, tmp_path)
    training_hashes = {
        sample.content_hash for sample in DatasetSplit(load_dataset(dataset_directory)).list_samples("train")
    }
    drawn_samples = load_dataset(draw.labeled_directory).samples
    assert [(sample.split, sample.content_hash in training_hashes) for sample in drawn_samples] == [(None, True)] * 3
    assert len(list(draw.unlabeled_directory.iterdir())) == len(training_hashes) - 3


@pytest.mark.needs_torch
def test_group_scores_separates_runs_with_other_settings():
    record = {"data": "set", "method": "edgeseg", "label_count": 30, "device": "cpu", "threads": 2}
    record |= dict.fromkeys(("epochs", "imgsz", "train_arguments"))
    runs = [(0, 10, 0.5), (1, 10, 0.75), (0, 1, 0.25)]
    records = [record | {"seed": seed, "minutes": minutes, "miou": miou} for seed, minutes, miou in runs]
    expected_scores = {"set": {"edgeseg, 10 min": {30: [50, 75]}, "edgeseg, 1 min": {30: [25]}}}
    assert load_script("plot.py")["group_scores"](records) == expected_scores
