"""Encodes pre-labels in the COCO instance format."""

from collections.abc import Sequence

import cv2
import msgspec

from edgeseg.data.formats.model_labels import MODEL_LABELED_FLAG
from edgeseg.prelabels.polygons import PolygonImage


def encode_coco_document(images: Sequence[PolygonImage], label_names: Sequence[str]) -> bytes:
    """Return the JSON document of `images`, with a category for each of `label_names`."""
    category_ids = {name: category_id for category_id, name in enumerate(label_names, 1)}
    polygons = [(image_id, polygon) for image_id, image in enumerate(images, 1) for polygon in image.polygons]
    return msgspec.json.encode(
        {
            "info": {"description": MODEL_LABELED_FLAG},
            "licenses": [],
            "categories": [{"id": category_ids[name], "name": name, "supercategory": ""} for name in label_names],
            "images": [
                {"id": image_id, "file_name": image.filename, "height": image.shape[0], "width": image.shape[1]}
                for image_id, image in enumerate(images, 1)
            ],
            "annotations": [
                {
                    "id": annotation_id,
                    "image_id": image_id,
                    "category_id": category_ids[class_name],
                    "segmentation": [vertices.ravel().tolist()],
                    "area": cv2.contourArea(vertices),
                    "bbox": [*vertices.min(0).tolist(), *(vertices.max(0) - vertices.min(0)).tolist()],
                    "iscrowd": 0,
                }
                for annotation_id, (image_id, (class_name, vertices)) in enumerate(polygons, 1)
            ],
        }
    )
