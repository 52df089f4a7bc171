"""Tests of the conversion of masks to polygons."""

import cv2
import numpy as np
import pytest

from edgeseg.core.model_spec import Classes
from edgeseg.data.formats.rasterization import rasterize_layer
from edgeseg.data.formats.shapes import AnnotationShape, create_polygon_rasterizer
from edgeseg.prelabels.polygons import convert_mask_to_polygons

CLASSES = Classes(("background", "crop"))


def convert_and_rasterize(mask):
    canvas = np.zeros_like(mask)
    for name, vertices in convert_mask_to_polygons(mask, CLASSES):
        layer = rasterize_layer(AnnotationShape(name, create_polygon_rasterizer(vertices * 1.0)), 1, mask.shape)
        canvas[layer.canvas_slices] |= layer.mask
    return canvas


@pytest.mark.parametrize("box", [np.s_[:, :], np.s_[3:5, 4:6], np.s_[7:8, 2:20]], ids=["full", "tiny", "line"])
def test_convert_mask_to_polygons_reproduces_rectangle(box):
    mask = np.zeros((20, 30), np.uint8)
    mask[box] = 1

    assert np.array_equal(convert_and_rasterize(mask), mask)


@pytest.mark.parametrize("seed", range(10))
def test_convert_mask_to_polygons_preserves_regions_with_holes(seed):
    noise = cv2.GaussianBlur(np.random.default_rng(seed).normal(size=(200, 260)), (0, 0), 9)
    mask = (noise > np.quantile(noise, 0.3)).astype(np.uint8)

    assert (convert_and_rasterize(mask) == mask).mean() > 0.96
