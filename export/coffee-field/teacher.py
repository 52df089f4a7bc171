"""The teacher: a small network that segments the lesions of a leaf whose outline is known."""

import cv2
import numpy as np
import torch
from lesion_pasting import compute_median_color
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional as F

from edgeseg.models.edge import ResidualBlock
from edgeseg.models.layers import build_conv_block

CROP_WIDTH, CROP_HEIGHT = 448, 192
LAB_CONTRAST_SCALE = (40, 8, 12)
"""The typical range of the L, a and b channels within one leaf."""


class LesionTeacher(nn.Module):
    """Maps results of `compute_features` to lesion logits at half their resolution."""

    def __init__(self) -> None:
        super().__init__()
        self.stem = build_conv_block(7, 16, stride=2)
        self.encoder = build_conv_block(16, 24, stride=2)
        self.context = nn.Sequential(
            build_conv_block(24, 40, stride=2),
            ResidualBlock(40),
            ResidualBlock(40),
            build_conv_block(40, 24, kernel_size=1),
        )
        self.decoder = nn.Sequential(build_conv_block(24, 24), nn.Conv2d(24, 16, 1))
        self.head = nn.Conv2d(16, 1, 3, padding=1)
        nn.init.constant_(self.head.bias, -4)

    def forward(self, features: Tensor) -> Tensor:
        stride_2 = self.stem(features.permute(0, 3, 1, 2))
        stride_4 = self.encoder(stride_2)
        stride_4 = self.decoder(stride_4 + F.interpolate(self.context(stride_4), scale_factor=2.0))
        return self.head(F.relu(stride_2 + F.interpolate(stride_4, scale_factor=2.0, mode="bilinear")))[:, 0]


def compute_crop_transform(leaf_mask: NDArray[np.uint8]) -> NDArray[np.float64]:
    """Return the affine matrix that maps the leaf's minimum-area rectangle to the crop, with its long side along x."""
    corners = cv2.boxPoints(cv2.minAreaRect(cv2.findNonZero(leaf_mask)))
    if np.linalg.norm(corners[1] - corners[0]) < np.linalg.norm(corners[2] - corners[1]):
        corners = np.roll(corners, 1, axis=0)
    crop_corners = np.float32([[4, 4], [CROP_WIDTH - 4, 4], [CROP_WIDTH - 4, CROP_HEIGHT - 4]])
    return cv2.getAffineTransform(corners[:3], crop_corners)


def crop_leaf(array: NDArray[np.uint8], transform: NDArray[np.float64]) -> NDArray[np.uint8]:
    """Return the crop of an image or a binary mask under the affine `transform`."""
    return cv2.warpAffine(array, transform, (CROP_WIDTH, CROP_HEIGHT), borderMode=cv2.BORDER_REPLICATE)


def compute_features(crop: NDArray[np.uint8], leaf_mask: NDArray[np.uint8]) -> Tensor:
    """Return 7 channels, last: the Lab color relative to the leaf's median, the absolute Lab color, and `leaf_mask`."""
    lab = cv2.cvtColor(crop, cv2.COLOR_RGB2Lab)
    scales = np.array([*LAB_CONTRAST_SCALE, 80, 40, 40])
    offsets = np.array([*compute_median_color(lab, leaf_mask), 128, 128, 128])
    channels = [
        cv2.LUT(channel, np.float32((np.arange(256) - offset) / scale))
        for channel, offset, scale in zip(cv2.split(lab) * 2, offsets, scales, strict=True)
    ]
    return torch.from_numpy(cv2.merge([*channels, np.float32(leaf_mask)]))


@torch.no_grad()
def predict_lesion_probability(
    teacher: LesionTeacher, image: NDArray[np.uint8], leaf_mask: NDArray[np.uint8]
) -> NDArray[np.float32]:
    """Return the lesion probability of each pixel of `image`, averaged over two orientations. It is 0 off the leaf."""
    transform = compute_crop_transform(leaf_mask)
    features = compute_features(crop_leaf(image, transform), crop_leaf(leaf_mask, transform))
    upright, rotated = teacher(torch.stack([features, features.flip(0, 1)])).sigmoid()
    probability = cv2.resize(((upright + rotated.flip(0, 1)) / 2).numpy(), (CROP_WIDTH, CROP_HEIGHT))
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return cv2.warpAffine(probability, transform, leaf_mask.shape[::-1], flags=flags) * leaf_mask
