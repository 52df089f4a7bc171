"""Tests that pre-labels are read as model-labeled until a person corrects or accepts them."""

import json
import shutil
from xml.etree import ElementTree

import pytest
from PIL import Image

from edgeseg.core.model_spec import Classes
from edgeseg.data.dataset import load_dataset
from edgeseg.data.formats.model_labels import PRELABEL_CHECKSUM_KEY
from edgeseg.data.formats.prelabel_markers import ACCEPTED_LABEL
from edgeseg.data.synthetic import generate_leaf_image
from edgeseg.prelabels.dataset import PRELABEL_FORMATS, PrelabelWriter, create_image_filenames

CLASSES = Classes(("soil", "leaf", "rouille <é>"), {"soil": None, "leaf": "leaf", "rouille <é>": "lesion"})
IMAGES = {name: generate_leaf_image(seed, (150, 200)) for seed, name in enumerate(["a.jpg", "b.jpg"], 3)}
parametrize_formats = pytest.mark.parametrize("format_name", PRELABEL_FORMATS)


def write_prelabels(directory, format_name):
    writer = PrelabelWriter(directory, format_name, CLASSES)
    for filename, (image, mask) in IMAGES.items():
        writer.write_image(filename, image, mask)
    writer.write_documents(is_training_only=True)


def resave_labelme(directory, edit):
    path = directory / "images/a.json"
    document = json.loads(path.read_bytes())
    document["shapes"].reverse()
    for shape in document["shapes"]:
        shape["points"] = [[x + 1e-9, float(y)] for x, y in shape["points"]]
    if edit == "move":
        document["shapes"][-1]["points"][0][0] += 3
    elif edit == "delete":
        del document["shapes"][0]
    elif edit == "clear":
        document["shapes"] = []
    elif edit == "accept":
        document["flags"]["model-labelled"] = False
    path.write_text(json.dumps(document, indent=2))


def resave_coco(directory, edit):
    path = directory / "annotations/instances_default.json"
    document = json.loads(path.read_bytes())
    shapes = document["annotations"]
    if edit == "move":
        shapes[0]["segmentation"][0][0] += 3
    elif edit == "delete":
        del shapes[1]
    elif edit == "clear":
        shapes[:] = [shape for shape in shapes if shape["image_id"] != 1]
    elif edit == "accept":
        shapes.append({"image_id": 1, "category_id": 3, "segmentation": [], "bbox": [5, 5, 20, 20]})
    for image in document["images"]:
        image["id"] += 10
    for shape_id, shape in enumerate(reversed(shapes)):
        polygons = [[value + 0.01 for value in polygon] for polygon in shape["segmentation"]]
        shape.update(id=shape_id, image_id=shape["image_id"] + 10, segmentation=polygons)
    path.write_text(json.dumps(document | {"info": {}, "annotations": shapes[::-1]}))


def resave_cvat(directory, edit):
    tree = ElementTree.parse(directory / "annotations.xml")
    for polygon in tree.iter("polygon"):
        polygon.attrib.update(source="file", points=polygon.get("points").replace(",", ".00,"))
    image = tree.find("image")
    if edit == "move":
        image[0].set("points", f"1,1;{image[0].get('points')}")
    elif edit == "delete":
        del image[1]
    elif edit == "clear":
        del image[:]
    elif edit == "accept":
        ElementTree.SubElement(image, "tag", label=ACCEPTED_LABEL)
    tree.write(directory / "annotations.xml")


RESAVE_FUNCTIONS = {"labelme": resave_labelme, "coco": resave_coco, "cvat": resave_cvat}


def read_model_labeled_flags(directory):
    return {sample.image_path.name: sample.is_model_labeled for sample in load_dataset(directory).samples}


@parametrize_formats
def test_prelabel_writer_writes_dataset_with_masks_and_classes(tmp_path, format_name):
    write_prelabels(tmp_path, format_name)

    dataset = load_dataset(tmp_path)

    assert dataset.classes == Classes(("background", *CLASSES.names[1:]), {"leaf": "leaf", "rouille <é>": "lesion"})
    assert not dataset.issues
    for sample, (_, mask) in zip(dataset.samples, IMAGES.values(), strict=True):
        assert (sample.split, sample.is_model_labeled) == ("train", True)
        assert (sample.load_mask() == mask).mean() > 0.98


@parametrize_formats
@pytest.mark.parametrize("edit", ["none", "move", "delete", "accept"])
def test_load_dataset_identifies_uncorrected_images_after_round_trip(tmp_path, format_name, edit):
    write_prelabels(tmp_path, format_name)

    RESAVE_FUNCTIONS[format_name](tmp_path, edit)

    assert read_model_labeled_flags(tmp_path) == {"a.jpg": edit == "none", "b.jpg": True}


@parametrize_formats
def test_load_dataset_reads_image_without_shapes_as_background_only_in_labelme(tmp_path, format_name):
    write_prelabels(tmp_path, format_name)

    RESAVE_FUNCTIONS[format_name](tmp_path, "clear")

    assert ("a.jpg" in read_model_labeled_flags(tmp_path)) == (format_name == "labelme")


def test_load_dataset_identifies_prelabels_in_export_without_config(tmp_path):
    write_prelabels(tmp_path / "batch", "cvat")
    resave_cvat(tmp_path / "batch", "move")
    shutil.copytree(tmp_path / "batch", tmp_path / "export", ignore=shutil.ignore_patterns(".*", "*.yaml"))

    assert read_model_labeled_flags(tmp_path / "export") == {"a.jpg": False, "b.jpg": True}


def test_load_dataset_treats_resized_prelabel_image_as_model_labeled(tmp_path):
    write_prelabels(tmp_path, "cvat")
    resave_cvat(tmp_path, "none")
    with Image.open(tmp_path / "images/a.jpg") as image:
        image.resize((100, 75)).save(tmp_path / "images/a.jpg")  # Pillow keeps the comment.

    assert read_model_labeled_flags(tmp_path)["a.jpg"]


def test_load_dataset_follows_flag_if_labelme_file_has_no_checksum(tmp_path):
    write_prelabels(tmp_path, "labelme")
    path = tmp_path / "images/a.json"
    path.write_text(path.read_text("utf-8").replace(PRELABEL_CHECKSUM_KEY, "other"), "utf-8")

    resave_labelme(tmp_path, "move")

    assert read_model_labeled_flags(tmp_path)["a.jpg"]


def test_create_image_filenames_returns_unique_portable_names():
    stems = ["plot/a", "plot_A", ".hidden", "bad\udcff\n", "é" * 300]

    assert create_image_filenames(stems) == [
        "plot_a.jpg",
        "plot_A~2.jpg",
        "_hidden.jpg",
        "bad__.jpg",
        f"{'é' * 100}.jpg",
    ]
