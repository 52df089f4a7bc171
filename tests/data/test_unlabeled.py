"""Tests of preparing unlabeled inputs, and of keeping them apart from the held-out images."""

import json
import shutil

import cv2
import numpy as np
import pytest
from helpers.textured_leaves import generate_textured_leaf, reshoot_leaf, write_leaf, write_video
from msgspec.structs import replace

from edgeseg.core.model_spec import Classes, ModelSpec
from edgeseg.data.dataset import load_dataset
from edgeseg.data.split_record import UNLABELED_KEY
from edgeseg.data.splits import DatasetSplit
from edgeseg.data.unlabeled import load_unlabeled_inputs
from edgeseg.imaging.io import write_image
from edgeseg.imaging.pipeline import ImagePipeline

SPEC = ModelSpec("edge", Classes(("background", "leaf"), {}), (64, 96))
SEED_BY_SPLIT = {"train": 0, "val": 1, "test": 2}


@pytest.fixture
def data(tmp_path):
    for split_name, seed in SEED_BY_SPLIT.items():
        write_leaf(tmp_path / "set" / split_name, f"P{seed}_a", *generate_textured_leaf(seed))
    return tmp_path / "set"


@pytest.fixture
def card(tmp_path):
    """Three other leaves, on the same background as the dataset's."""
    (tmp_path / "card").mkdir()
    for seed in range(10, 13):
        write_image(tmp_path / f"card/new{seed}.jpg", generate_textured_leaf(seed)[0])
    return tmp_path / "card"


def load_inputs(data, *sources, spec=SPEC, max_count=50):
    split = DatasetSplit(load_dataset(data))
    return load_unlabeled_inputs(sources, data, split, spec, data.parent, max_count=max_count, seed=0)


def list_stems(unlabeled):
    return sorted(image.path.stem for image in unlabeled.images)


def test_load_unlabeled_inputs_preprocesses_as_the_pipeline_does(data, card):
    unlabeled = load_inputs(data, card)
    expected_inputs = [next(ImagePipeline.from_spec(SPEC).read_inputs(image.path)[0]) for image in unlabeled.images]
    assert np.abs(unlabeled.inputs - np.array(expected_inputs, int)).mean() < 2


@pytest.mark.parametrize("split_name", ["val", "test"])
def test_load_unlabeled_inputs_drops_copies_and_twins_of_held_out_images(data, card, split_name):
    seed = SEED_BY_SPLIT[split_name]
    image, mask = generate_textured_leaf(seed)
    shutil.copy(data / split_name / f"images/P{seed}_a.jpg", card / "exact.jpg")
    write_image(card / "reencoded.jpg", image, quality=40)
    write_image(card / "resized.png", cv2.resize(image, (400, 400)))
    write_image(card / "flipped.jpg", image[:, ::-1])
    write_image(card / "cropped.jpg", image[20:160, 50:230])
    write_image(card / "second_shot.jpg", reshoot_leaf(image, mask, 0)[0])
    assert list_stems(load_inputs(data, card)) == ["new10", "new11", "new12"]


def test_load_unlabeled_inputs_drops_copies_but_not_twins_of_training_images(data, card):
    image, mask = generate_textured_leaf(0)
    write_image(card / "copy.png", image)
    write_image(card / "second_shot.jpg", reshoot_leaf(image, mask, 0)[0])
    assert list_stems(load_inputs(data, card)) == ["new10", "new11", "new12", "second_shot"]


def test_load_unlabeled_inputs_drops_frames_near_a_held_out_image(data, tmp_path):
    frames = [generate_textured_leaf(seed)[0] for seed in (1, *range(10, 16))]
    write_video(tmp_path / "clip.avi", frames, frame_rate=2)
    assert sorted(image.frame_index for image in load_inputs(data, tmp_path / "clip.avi").images) == [5, 6]


def test_load_unlabeled_inputs_drops_members_of_held_out_groups(data, card):
    (data / "data.yaml").write_text("groups: {pattern: '(P\\d+)_'}")
    (card / "new10.jpg").rename(card / "P0_b.jpg")
    (card / "new11.jpg").rename(card / "p1_b.jpg")
    assert list_stems(load_inputs(data, card)) == ["P0_b", "new12"]


@pytest.mark.parametrize("is_source", [False, True], ids=["no_source", "dataset_as_source"])
def test_load_unlabeled_inputs_uses_dataset_images_outside_held_out_directories(tmp_path, is_source):
    for split_name, seed in SEED_BY_SPLIT.items():
        directory = tmp_path / "set" / split_name
        directory.mkdir(parents=True)
        write_image(directory / "labeled.jpg", generate_textured_leaf(seed)[0])
        write_image(directory / f"extra_{split_name}.jpg", generate_textured_leaf(10 + seed)[0])
        shape = {"label": "leaf", "points": [[60, 60], [200, 60], [130, 150]], "shape_type": "polygon"}
        (directory / "labeled.json").write_text(json.dumps({"imagePath": "labeled.jpg", "shapes": [shape]}))
    sources = [tmp_path / "set"] if is_source else []
    assert list_stems(load_inputs(tmp_path / "set", *sources)) == ["extra_train"]


def test_load_unlabeled_inputs_is_empty_without_unlabeled_images(data):
    assert load_inputs(data).inputs.shape == (0, 64, 96, 3)


def test_load_unlabeled_inputs_orders_near_duplicates_last(data, card):
    for quality in range(50, 55):
        write_image(card / f"burst{quality}.jpg", generate_textured_leaf(20)[0], quality)
    assert sorted(image.path.stem[:3] for image in load_inputs(data, card).images[:4]) == ["bur", "new", "new", "new"]


def test_load_unlabeled_inputs_takes_one_tile_of_each_image_first(data, card):
    unlabeled = load_inputs(data, card, spec=replace(SPEC, tiled=True), max_count=10)
    assert (len(unlabeled), len(set(unlabeled.images[:3]))) == (10, 3)


def test_load_unlabeled_inputs_opens_a_bounded_number_of_files(data, tmp_path):
    (tmp_path / "large").mkdir()
    for index in range(200):
        (tmp_path / f"large/{index}.jpg").touch()
    assert load_inputs(data, tmp_path / "large", max_count=2).skipped.format_counts() == "6 unreadable"


@pytest.mark.parametrize("is_new_dataset", [False, True], ids=["same_dataset", "new_dataset"])
def test_dataset_split_never_holds_out_a_recorded_unlabeled_image(data, card, tmp_path, is_new_dataset):
    unlabeled = load_inputs(data, card)
    record = unlabeled.add_to_record(DatasetSplit(load_dataset(data)).to_record(), 2)
    later_data = tmp_path / "later" if is_new_dataset else data
    for seed in (10, 11, 12, 20):
        image, mask = generate_textured_leaf(seed)
        write_leaf(later_data / "val", f"new{seed}", image[::-1], mask[::-1])
    samples = DatasetSplit(load_dataset(later_data), record).list_samples("val")
    assert {sample.image_path.stem for sample in samples} - {"P1_a"} == {unlabeled.images[2].path.stem, "new20"}


def test_to_record_keeps_unlabeled_images_on_resume(data, card):
    dataset = load_dataset(data)
    record = load_inputs(data, card).add_to_record(DatasetSplit(dataset).to_record(), 3)
    assert DatasetSplit(dataset, record, is_resumed=True).to_record() == record


def test_add_to_record_omits_the_key_if_no_input_was_used(data, card):
    assert UNLABELED_KEY not in load_inputs(data, card).add_to_record({}, 0)
