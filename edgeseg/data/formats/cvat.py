"""Reads the XML format "CVAT for images"."""

import io
from dataclasses import replace
from pathlib import Path
from xml.etree.ElementTree import Element, ParseError

from defusedxml import ElementTree

from edgeseg.core.errors import EdgesegError
from edgeseg.data.config import parse_split_name
from edgeseg.data.formats.directory import DatasetDirectory, read_label_bytes
from edgeseg.data.formats.prelabel_markers import ACCEPTED_LABEL
from edgeseg.data.formats.shape_annotations import build_dataset_annotations, normalize_class_name, report_shape_errors
from edgeseg.data.formats.shape_attributes import parse_attributes
from edgeseg.data.formats.shapes import (
    AnnotationShape,
    EmptyShapeError,
    ImageAnnotation,
    Rasterizer,
    create_polygon_rasterizer,
    create_rle_rasterizer,
    get_box_corners,
    get_ellipse_points,
    parse_points,
    rotate_points,
)
from edgeseg.data.samples import DatasetAnnotations

MAX_XML_DEPTH = 32


def _is_cvat_file(path: Path) -> bool:
    with path.open("rb") as file:
        return b"<annotations" in file.read(1024).replace(b"\0", b"")  # UTF-16 pads ASCII with zero bytes.


def find_cvat_files(directory: DatasetDirectory) -> list[Path]:
    """Return the XML files that start with an `annotations` element."""
    return [path for path in directory.list_label_files(".xml") if _is_cvat_file(path)]


def _parse_xml(path: Path) -> Element:
    depth = 0
    for event, element in ElementTree.iterparse(io.BytesIO(read_label_bytes(path)), ("start", "end")):
        depth += 1 if event == "start" else -1
        if depth > MAX_XML_DEPTH:
            raise EdgesegError(f"{path} is nested more than {MAX_XML_DEPTH} levels deep. Export it again.")
        if not depth:
            root: Element = element
    return root


def _create_rasterizer(element: Element) -> Rasterizer:
    def read_floats(*attribute_names: str) -> list[float]:
        return [float(element.attrib[name]) for name in attribute_names]

    rotation = float(element.get("rotation", 0))
    match element.tag:
        case "polygon":
            coordinates = element.attrib["points"].replace(";", " ").replace(",", " ").split()
            return create_polygon_rasterizer(parse_points(coordinates, 3))
        case "box":
            corners = get_box_corners(*read_floats("xtl", "ytl", "xbr", "ybr"))
            return create_polygon_rasterizer(rotate_points(corners, rotation))
        case "ellipse":
            points = get_ellipse_points(read_floats("cx", "cy"), read_floats("rx", "ry"))
            return create_polygon_rasterizer(rotate_points(points, rotation))
        case "mask":
            top, left, height, width = map(int, read_floats("top", "left", "height", "width"))
            counts = [int(count) for count in element.attrib["rle"].split(",")]
            if sum(counts) == (height + 1) * (width + 1):  # CVAT 2.3 and 2.4 wrote both sides one pixel too small.
                height, width = height + 1, width + 1
            return create_rle_rasterizer(counts, (height, width), (top, left), row_major=True)
    raise EmptyShapeError(f"is a {element.tag}, which does not outline an area")


def _parse_image_element(directory: DatasetDirectory, label_path: Path, image: Element) -> ImageAnnotation | None:
    name = image.attrib["name"]
    split = parse_split_name(image.get("subset", ""))
    # The name of a video frame has no suffix, and the frame is exported as PNG.
    find_image = directory.image_index.find_image
    image_path = find_image(name, label_path, split) or find_image(f"{name}.png", label_path, split)
    if not image_path:
        directory.add_missing_image_warning(label_path, name)
        return None
    canvas_size = (int(image.attrib["height"]), int(image.attrib["width"]))
    annotation = ImageAnnotation(label_path, image_path, canvas_size, split)
    for shape_number, element in enumerate(image, 1):
        if element.tag == "tag" and element.get("label") == ACCEPTED_LABEL:
            annotation.is_accepted = True
        if element.tag == "tag" or element.get("outside") == "1":
            continue
        description = f"shape {shape_number} ({element.get('label')!r}) on {name}"
        with report_shape_errors(directory, label_path, description, annotation):
            shape = AnnotationShape(
                class_name=normalize_class_name(element.attrib["label"]),
                z_order=int(element.get("z_order", 0)),
                rasterize=_create_rasterizer(element),
                is_rectangle=element.tag == "box",
                attributes=parse_attributes(
                    {child.get("name", ""): child.text for child in element.findall("attribute")}
                ),
                is_predicted=element.get("source") == "auto",  # CVAT changes it to "semi-auto" at the first edit.
            )
            annotation.shapes.append(shape)
    return annotation


def read_cvat_annotations(directory: DatasetDirectory, label_paths: list[Path]) -> DatasetAnnotations:
    """Read CVAT files, with their polygons, boxes, ellipses and masks."""
    annotations = []
    class_order = []
    for label_path in label_paths:
        try:
            root = _parse_xml(label_path)
            if root.find("track") is not None:
                raise EdgesegError(f'{label_path} is "CVAT for video". Export it as "CVAT for images".')
            for image in root.findall("image"):
                if annotation := _parse_image_element(directory, label_path, image):
                    annotations.append(annotation)
        except (ParseError, ValueError, LookupError) as error:
            raise EdgesegError(f"{label_path} cannot be read ({error!r}). Export it again.") from error
        class_order += [normalize_class_name(name.text) for name in root.findall("meta/*/labels/label/name")]
    # CVAT's mask export fills boxes, so they are bounding boxes only if `boxes` is set or there is no other shape.
    if directory.config.boxes or all(shape.is_rectangle for annotation in annotations for shape in annotation.shapes):
        for annotation in annotations:
            annotation.shapes = [replace(shape, is_bounding_box=shape.is_rectangle) for shape in annotation.shapes]
    return build_dataset_annotations(directory, annotations, class_order, tool_applies_exif=True)
