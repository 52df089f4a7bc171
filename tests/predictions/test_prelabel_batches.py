"""Tests of `predict --prelabels`, and of the confidence in its outputs."""

import pytest
from helpers.cli import run_cli
from helpers.predictions import save_corrected_mask, save_leaf_image

from edgeseg.data.dataset import load_dataset
from edgeseg.predictions.prelabel_batches import write_prelabel_batch
from edgeseg.predictions.report import write_severity_report


def list_image_names(directory):
    return sorted(path.name for path in directory.rglob("*.jpg"))


@pytest.mark.parametrize("format_name", ["labelme", "coco", "cvat"])
def test_predict_writes_model_labeled_dataset(bundle_directory, tmp_path, format_name):
    save_leaf_image(tmp_path / "images/a.jpg")

    run_cli(
        "predict", bundle_directory, tmp_path / "images", out=tmp_path / "out", prelabels=format_name, precision="fp32"
    ).assert_success()

    dataset = load_dataset(tmp_path / "out" / format_name)
    assert (dataset.formats, dataset.samples[0].is_model_labeled) == ((format_name,), True)


def test_predict_rejects_unknown_prelabel_format(tmp_path):
    result = run_cli("predict", "coffee", tmp_path, out=tmp_path / "out", prelabels="yolo")

    assert (result.exit_code, "labelme, coco, cvat" in result.output) == (2, True)


def test_write_prelabel_batch_puts_only_new_images_into_next_batch(project):
    document_path = write_prelabel_batch(project.out, "cvat") / "annotations.xml"
    document_path.write_text("corrected")
    assert write_prelabel_batch(project.out, "cvat") is None
    save_leaf_image(project.images / "c.jpg", 7)
    project.predict()

    assert list_image_names(write_prelabel_batch(project.out, "cvat")) == ["c.jpg"]
    assert document_path.read_text() == "corrected"


def test_write_prelabel_batch_skips_corrected_image(project):
    save_corrected_mask(project.out / "masks/a.png")
    project.predict()

    assert list_image_names(write_prelabel_batch(project.out, "coco")) == ["Blätter_葉.jpg", "b.jpg"]


def test_predict_writes_confidence_only_for_masks_of_model(project):
    save_corrected_mask(project.out / "masks/a.png")

    project.predict()

    expected_confidence = project.segmenter.predict(project.images / "b.jpg").confidence
    assert [project.rows[name]["confidence"] for name in ("a.jpg", "b.jpg")] == ["", f"{expected_confidence:.3f}"]


def test_write_severity_report_shows_confidence(project):
    write_severity_report(project.out / "report.html", [project.out])

    assert f"confidence {project.rows['b.jpg']['confidence']}" in (project.out / "report.html").read_text("utf-8")
