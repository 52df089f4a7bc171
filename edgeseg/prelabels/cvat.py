"""Encodes pre-labels in the XML format "CVAT for images"."""

from collections.abc import Sequence
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from edgeseg.prelabels.polygons import PolygonImage


def encode_cvat_document(images: Sequence[PolygonImage], label_names: Sequence[str]) -> bytes:
    """Return the XML document of `images`, with a label for each of `label_names`."""
    root = Element("annotations")
    SubElement(root, "version").text = "1.1"
    labels = SubElement(SubElement(SubElement(root, "meta"), "task"), "labels")
    for name in label_names:
        SubElement(SubElement(labels, "label"), "name").text = name
    for index, (filename, (height, width), polygons) in enumerate(images):
        image = SubElement(root, "image", id=str(index), name=filename, width=str(width), height=str(height))
        for class_name, vertices in polygons:
            points = ";".join(f"{x},{y}" for x, y in vertices.tolist())
            # CVAT replaces this `source` with "file" on import, so `source` alone cannot identify a pre-label.
            SubElement(image, "polygon", label=class_name, source="auto", occluded="0", points=points, z_order="0")
    indent(root)
    document: bytes = tostring(root, "utf-8", xml_declaration=True)
    return document
