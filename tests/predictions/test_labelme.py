"""Tests of the annotations that `edgeseg predict --labelme` writes."""

import os
import shutil

import pytest
from helpers.cli import run_cli
from helpers.files import replace_in_file
from helpers.predictions import create_rotated_gps_exif
from PIL import Image

from edgeseg.data.dataset import load_dataset
from edgeseg.data.synthetic import generate_leaf_image

pytestmark = pytest.mark.xdist_group("predictions_labelme")


@pytest.fixture(scope="module")
def project_directory(bundle_directory, tmp_path_factory):
    """A directory with the image `a.jpg`, and its predictions in `out`."""
    directory = tmp_path_factory.mktemp("labelme_project")
    Image.fromarray(generate_leaf_image(3, (300, 400))[0]).save(directory / "a.jpg", exif=create_rotated_gps_exif())
    run_cli("predict", bundle_directory, directory / "a.jpg", out=directory / "out", labelme=True).assert_success()
    return directory


@pytest.fixture
def project_copy(project_directory, tmp_path):
    return shutil.copytree(project_directory, tmp_path / "project")


def test_labelme_annotation_is_flagged_as_model_labeled(project_directory):
    assert load_dataset(project_directory / "out/labelme").samples[0].is_model_labeled


def test_labelme_annotation_reads_back_as_mask(project_directory):
    annotation_mask = load_dataset(project_directory / "out/labelme").samples[0].load_mask()

    assert (annotation_mask == Image.open(project_directory / "out/masks/a.png")).mean() > 0.99


def test_labelme_image_has_no_exif(project_directory):
    assert not Image.open(project_directory / "out/labelme/a.jpg").getexif()


def test_labelme_annotation_has_no_absolute_path(project_directory):
    assert str(project_directory) not in (project_directory / "out/labelme/a.json").read_text()


def test_predict_overwrites_unedited_annotation_regardless_of_mtime(bundle_directory, project_copy):
    os.utime(project_copy / "out/run.json", (0, 0))  # Copying a directory can reorder the modification times.

    run_cli(
        "predict", bundle_directory, project_copy / "a.jpg", out=project_copy / "out", labelme=True, overwrite=True
    ).assert_success()


@pytest.mark.parametrize(
    ("old", "new", "is_model_labeled"),
    [
        pytest.param(b"true", b"false", False, id="flag_cleared"),
        pytest.param(b'"lesion"', b'"leaf"', False, id="shape_edited"),
        pytest.param(b"{", b"{\n", True, id="saved_unchanged"),
    ],
)
def test_annotation_counts_as_human_checked_if_edited_or_unflagged(
    bundle_directory, project_copy, old, new, is_model_labeled
):
    replace_in_file(project_copy / "out/labelme/a.json", old, new)

    run_cli(
        "predict", bundle_directory, project_copy / "a.jpg", out=project_copy / "out", labelme=True
    ).assert_success()

    assert load_dataset(project_copy / "out/labelme").samples[0].is_model_labeled == is_model_labeled


def test_load_dataset_includes_annotations_moved_out_of_results(project_copy):
    replace_in_file(project_copy / "out/labelme/a.json", b"true", b"false")
    shutil.move(project_copy / "out/labelme", project_copy / "corrected")

    assert [sample.name for sample in load_dataset(project_copy).samples] == ["corrected/a.jpg"]


def test_load_dataset_includes_copied_annotations_but_not_new_predictions(
    bundle_directory, plot_image_directory, tmp_path
):
    run_cli("predict", bundle_directory, plot_image_directory, out=tmp_path / "out", labelme=True).assert_success()
    dataset_path = shutil.copytree(tmp_path / "out/labelme", tmp_path / "leaves")
    shutil.copytree(tmp_path / "out/labelme", dataset_path / "corrected")
    assert len(load_dataset(dataset_path).samples) == 12

    run_cli("predict", bundle_directory, plot_image_directory, out=dataset_path, labelme=True).assert_success()

    assert len(load_dataset(dataset_path).samples) == 12
