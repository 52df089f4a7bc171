"""Tests of `edgeseg select`."""

import shutil

import cv2
import numpy as np
import pytest
from helpers.cli import run_cli
from helpers.predictions import read_csv_rows
from PIL import Image

from edgeseg import EdgesegError, Segmenter
from edgeseg.artifacts.bundle import Bundle
from edgeseg.data.dataset import load_dataset
from edgeseg.data.fingerprints import compute_fingerprint
from edgeseg.data.split_record import add_unlabeled_images, create_split_record
from edgeseg.data.synthetic import generate_leaf_image
from edgeseg.selection.pipeline import select_images

pytestmark = pytest.mark.xdist_group("selection")
IMAGES = [generate_leaf_image(seed, (192, 256))[0] for seed in range(1000, 1005)]
NAMES = ["0.jpg", "1.jpg", "2.jpg", "3.jpg"]


@pytest.fixture(scope="module")
def segmenter(bundle_directory):
    with Segmenter(bundle_directory, precision="fp32", threads=1) as loaded_segmenter:
        yield loaded_segmenter


@pytest.fixture
def source(tmp_path):
    (tmp_path / "card").mkdir()
    for name, image in zip(NAMES, IMAGES, strict=False):
        Image.fromarray(image).save(tmp_path / "card" / name)
    return tmp_path / "card"


def select_all(segmenter, source, **options):
    selection = select_images(segmenter, source, source.parent / "out", count=99, **options)
    return sorted(image.filename for image in selection.images)


@pytest.mark.parametrize("format_name", ["labelme", "coco", "cvat"])
def test_select_writes_training_images_with_prelabels(bundle_directory, source, tmp_path, format_name):
    run_cli(
        "select", bundle_directory, source, out=tmp_path / "out", count=2, prelabels=format_name, precision="fp32"
    ).assert_success()

    dataset = load_dataset(tmp_path / "out")
    assert [(sample.split, sample.is_model_labeled) for sample in dataset.samples] == [("train", True)] * 2
    assert dataset.classes.supports_severity
    expected_names = {sample.image_path.name for sample in dataset.samples}
    assert {row["file"] for row in read_csv_rows(tmp_path / "out/selection.csv")} == expected_names


@pytest.mark.parametrize(
    "image",
    [
        pytest.param(np.zeros_like(IMAGES[4]), id="black"),
        pytest.param(IMAGES[4] // 9, id="dark"),
        pytest.param(cv2.GaussianBlur(IMAGES[4], (0, 0), 4), id="blurred"),
    ],
)
def test_select_images_skips_unusable_image(segmenter, source, image):
    Image.fromarray(image).save(source / "unusable.jpg")

    assert select_all(segmenter, source) == NAMES


def test_select_images_includes_unfamiliar_image(segmenter, source):
    Image.fromarray(255 - IMAGES[4]).save(source / "unfamiliar.jpg")

    assert "unfamiliar.jpg" in select_all(segmenter, source)


def test_select_images_takes_one_of_several_duplicates(segmenter, source):
    shutil.copy(source / "0.jpg", source / "0 copy.jpg")
    Image.fromarray(IMAGES[0][:, ::-1]).resize((320, 240)).save(source / "0 flipped.jpg")

    assert [name[0] for name in select_all(segmenter, source)] == ["0", "1", "2", "3"]


def test_select_images_skips_image_of_training_run(segmenter, source, dataset_directory):
    shutil.copy(dataset_directory / "images/leaf000.jpg", source)

    assert select_all(segmenter, source) == NAMES


def test_select_images_skips_copy_only_of_labeled_image(segmenter, source, monkeypatch):
    record = create_split_record({"a": "val"}, {"a": compute_fingerprint(IMAGES[0])})
    record = add_unlabeled_images(record, {"b": compute_fingerprint(IMAGES[1])})
    monkeypatch.setattr(Bundle, "split_record", record)

    assert select_all(segmenter, source) == NAMES[1:]


def test_select_images_reads_video_frames(segmenter, tmp_path):
    writer = cv2.VideoWriter(str(tmp_path / "clip.avi"), cv2.VideoWriter_fourcc(*"MJPG"), 2, (256, 192))
    for index in (0, 0, 1):
        writer.write(IMAGES[index][..., ::-1])
    writer.release()

    assert select_all(segmenter, tmp_path / "clip.avi") == ["clip.avi-frame000000.jpg", "clip.avi-frame000002.jpg"]


def test_select_reports_unreadable_file_and_selects_others(bundle_directory, source, tmp_path):
    (source / "damaged.jpg").write_bytes((source / "0.jpg").read_bytes()[:700])

    run_cli("select", bundle_directory, source, out=tmp_path / "out", precision="fp32").assert_failure(
        "damaged.jpg", "Selected 4 of 5"
    )


def test_select_images_does_not_overwrite_corrections(segmenter, source, tmp_path):
    select_all(segmenter, source)
    (tmp_path / "out/images/0.json").write_text("corrected")

    with pytest.raises(EdgesegError, match=r"0\.json"):
        select_all(segmenter, source, overwrite=True)

    assert (tmp_path / "out/images/0.json").read_text() == "corrected"


def test_select_images_names_reason_if_no_image_is_usable(segmenter, tmp_path):
    Image.new("RGB", (64, 64)).save(tmp_path / "black.jpg")

    with pytest.raises(EdgesegError, match="1 black or blank"):
        select_all(segmenter, tmp_path / "black.jpg")

    assert not (tmp_path / "out").exists()
