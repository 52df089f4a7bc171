"""Tests of drawing a validation split, also for a run that starts from another model."""

from pathlib import Path

import numpy as np
import pytest

from edgeseg.core.errors import EdgesegError
from edgeseg.core.model_spec import Classes
from edgeseg.data.dataset import Dataset
from edgeseg.data.image_matches import ImageMatches
from edgeseg.data.samples import Sample
from edgeseg.data.split_record import FINGERPRINTS_KEY
from edgeseg.data.splits import DatasetSplit


def create_dataset(image_ids, split_by_id=None, hash_prefix="h"):
    """Return a dataset in which an image's fingerprint depends only on its id."""
    samples = [Sample(Path(), None, f"{hash_prefix}{index}", (split_by_id or {}).get(index)) for index in image_ids]
    fingerprints = {f"{hash_prefix}{index}": np.random.default_rng(index).bytes(32).hex() for index in image_ids}
    return Dataset(
        Path("set"), Classes(("background", "leaf"), {}), samples, matches=ImageMatches([], [], fingerprints)
    )


def get_ids(split, split_name):
    return {int(sample.content_hash[1:]) for sample in split.list_samples(split_name)}


@pytest.fixture
def parent_record():
    """Images 0 to 7 are in train, and 8 and 9 are in val."""
    return DatasetSplit(create_dataset(range(10), {8: "val", 9: "val"})).to_record()


@pytest.mark.parametrize(("is_validation_trained", "expected_ids"), [(False, {8, 9, 10}), (True, {10})])
@pytest.mark.parametrize("hash_prefix", ["h", "r"], ids=["same_files", "reencoded"])
def test_dataset_split_draws_only_images_new_to_parent(parent_record, is_validation_trained, expected_ids, hash_prefix):
    dataset = create_dataset(range(11), hash_prefix=hash_prefix)
    splits = [
        DatasetSplit(
            dataset, None, seed, parent_record=parent_record, parent_trained_on_validation=is_validation_trained
        )
        for seed in range(10)
    ]
    assert set().union(*(get_ids(split, "val") for split in splits)) == expected_ids


@pytest.mark.parametrize("has_fingerprints", [True, False])
def test_dataset_split_excludes_parent_training_image_from_user_val(parent_record, has_fingerprints):
    if not has_fingerprints:
        del parent_record[FINGERPRINTS_KEY]
    split = DatasetSplit(create_dataset([0, 20, 21], {0: "val", 20: "val"}), parent_record=parent_record)
    assert (get_ids(split, "train"), get_ids(split, "val")) == ({21}, {20})


def test_to_record_passes_parent_images_to_later_runs(parent_record):
    record = DatasetSplit(create_dataset(range(20, 25)), parent_record=parent_record).to_record()
    record = DatasetSplit(create_dataset(range(30, 35)), parent_record=record).to_record()
    assert get_ids(DatasetSplit(create_dataset([0, 8, 40], hash_prefix="r"), record), "val") == {8, 40}


def test_dataset_split_rejects_dataset_that_parent_trained_on(parent_record):
    with pytest.raises(EdgesegError, match="Add other labeled images"):
        DatasetSplit(create_dataset(range(8)), parent_record=parent_record)


@pytest.mark.parametrize(("split_by_id", "is_drawn"), [({}, True), ({0: "val"}, False)], ids=["drawn", "assigned"])
def test_dataset_split_reports_whether_validation_was_drawn(split_by_id, is_drawn):
    assert DatasetSplit(create_dataset(range(5), split_by_id)).is_validation_drawn == is_drawn


def test_dataset_split_draws_unassigned_images_before_training_images():
    dataset = create_dataset(range(20), dict.fromkeys(range(10), "train"))
    assert all(min(get_ids(DatasetSplit(dataset, seed=seed), "val")) >= 10 for seed in range(5))


@pytest.mark.parametrize(("lesion_image_count", "is_held_out"), [(1, False), (3, True)], ids=["last_image", "several"])
def test_dataset_split_adds_missing_lesion_class_to_small_draw(lesion_image_count, is_held_out):
    masks = [np.uint8([[0, 1, 2 if index < lesion_image_count else 1]]) for index in range(10)]
    samples = [Sample(Path(), mask.copy, f"h{index}", None) for index, mask in enumerate(masks)]
    dataset = Dataset(Path("set"), Classes(("background", "leaf", "rust"), {"leaf": "leaf", "rust": "lesion"}), samples)
    draws = [get_ids(DatasetSplit(dataset, seed=seed), "val") for seed in range(10)]
    assert all(min(ids) < lesion_image_count if is_held_out else len(ids) == 2 for ids in draws)
