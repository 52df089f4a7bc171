"""Tests of listing and decoding unlabeled images and video frames."""

from itertools import pairwise

import numpy as np
import pytest
from helpers.textured_leaves import generate_textured_leaf, write_leaf, write_video

from edgeseg.core.errors import EdgesegError
from edgeseg.core.output_directory import create_marked_directory
from edgeseg.data.unlabeled_sources import (
    SkippedImages,
    list_source_images,
    map_source_images,
    order_evenly,
    read_source_image,
)
from edgeseg.imaging.io import write_image

SNAPSHOT_STEM = "20250615T150640Z-193d5af9a4c37eb9-0000000005"


def create_files(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()


def list_names(*sources):
    return sorted(image.name for image in list_source_images(sources).images)


def decode_names(source):
    listing = list_source_images([source])
    skipped = SkippedImages(errors=listing.errors)
    return sorted(map_source_images(lambda image, _: image.name, listing.images, None, skipped)), skipped


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("prefix_length", [5, 20, 100])
def test_order_evenly_spaces_every_prefix(seed, prefix_length):
    prefix = sorted(order_evenly(range(1000), seed)[:prefix_length])
    assert max(second - first for first, second in pairwise([0, *prefix, 1000])) < 2.5 * 1000 / prefix_length


def test_list_source_images_omits_masks_and_outputs(tmp_path):
    write_leaf(tmp_path / "card", "a", *generate_textured_leaf(0))
    create_files(tmp_path / "card", "copied/overlays/a.jpg", "run/figures/b.jpg", "a_json/label_viz.png", "b_mask.png")
    create_marked_directory(tmp_path / "card/run/figures")
    assert list_names(tmp_path / "card") == ["card/images/a.jpg"]


@pytest.mark.parametrize("source", ["", "record", "record/snapshots", "record/snapshots/north"])
def test_list_source_images_finds_only_raw_snapshots(tmp_path, source):
    snapshots_directory = create_marked_directory(tmp_path / "record/snapshots")
    create_files(snapshots_directory, f"north/{SNAPSHOT_STEM}.jpg", f"north/raw/{SNAPSHOT_STEM}-raw.jpg")
    assert [image.path.name for image in list_source_images([tmp_path / source]).images] == [f"{SNAPSHOT_STEM}-raw.jpg"]


def test_list_source_images_rejects_record_without_raw_snapshots(tmp_path):
    create_files(create_marked_directory(tmp_path / "snapshots"), f"north/{SNAPSHOT_STEM}.jpg")
    with pytest.raises(EdgesegError, match="only snapshots with a mask drawn on them"):
        list_source_images([tmp_path])


@pytest.mark.parametrize(("name", "message"), [("missing", "does not exist"), ("", "has no images or videos")])
def test_list_source_images_rejects_source_without_images(tmp_path, name, message):
    with pytest.raises(EdgesegError, match=message):
        list_source_images([tmp_path / name])


def test_list_source_images_gives_each_file_one_unique_name(tmp_path):
    create_files(tmp_path, "one/card/a.jpg", "two/card/a.jpg")
    sources = tmp_path / "one/card", tmp_path / "two/card", tmp_path / "one/card/a.jpg"
    assert list_names(*sources) == ["card/a.jpg", "card~2/a.jpg"]


def test_map_source_images_counts_blank_and_unreadable_files(tmp_path):
    write_image(tmp_path / "leaf.jpg", generate_textured_leaf(0)[0])
    write_image(tmp_path / "night.jpg", np.random.default_rng(0).integers(0, 12, (96, 96, 3), np.uint8))
    write_image(tmp_path / "white.png", np.full((96, 96, 3), 255, np.uint8))
    create_files(tmp_path, "empty.jpg", "empty.mp4")
    names, skipped = decode_names(tmp_path)
    assert (names, skipped.format_counts()) == ([f"{tmp_path.name}/leaf.jpg"], "2 black or blank, 2 unreadable")


def test_map_source_images_skips_near_identical_frames(tmp_path):
    write_video(tmp_path / "clip.avi", [generate_textured_leaf(seed)[0] for seed in (0, 0, 1, 0, 2)], frame_rate=2)
    assert decode_names(tmp_path / "clip.avi")[0] == [f"clip.avi-frame{index:06}" for index in (0, 2, 4)]


@pytest.mark.parametrize("filename", ["clip.mp4", "clip.mjpeg"], ids=["seekable", "no_declared_length"])
def test_read_source_image_returns_the_named_frame(tmp_path, filename):
    frames = [np.full((32, 48, 3), index, np.uint8) for index in range(200)]
    write_video(tmp_path / filename, frames, frame_rate=25)
    image = max(list_source_images([tmp_path]).images, key=lambda image: image.name)
    assert image.frame_index > 180
    assert read_source_image(image).pixels.mean() == pytest.approx(image.frame_index, abs=4)
