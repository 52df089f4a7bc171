"""Data augmentation on uint8 images, with one affine warp and one color matrix per image."""

from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from edgeseg.core.model_spec import IGNORE_INDEX
from edgeseg.core.types import ClassMask, RgbImage, Size

LUMA_WEIGHTS = np.array([0.299, 0.587, 0.114])
FloatArray = NDArray[np.float64]


class Transforms(NamedTuple):
    """The parameters of one random transform for each image of a batch.

    Attributes:
        affine_matrices: The (2, 3) matrices that map output pixel coordinates to input pixel coordinates.
        color_matrices: The (3, 4) matrices that multiply (red, green, blue, the image's mean luma).
        padding_values: The gray level outside the image, or -1 to reflect the image at its border.
        sharpness: The weight of the image against its blurred copy. 1 leaves it unchanged.
        noise: The standard deviation of the Gaussian noise, in gray levels.
    """

    affine_matrices: FloatArray
    color_matrices: FloatArray
    padding_values: FloatArray
    sharpness: FloatArray
    noise: FloatArray


@dataclass(frozen=True)
class Augmentation:
    """A random transform of an image and its mask. Each number is the maximum change, in either direction."""

    flips: bool = False
    rotation_degrees: float = 0.0
    zoom: float = 0.0
    brightness: float = 0.0
    contrast: float = 0.0
    saturation: float = 0.0
    tint: float = 0.0
    """The maximum change of each channel's gain, which simulates a different white balance."""
    sharpness: float = 0.0
    noise: float = 0.0
    """The maximum standard deviation of the Gaussian noise, in gray levels."""
    padding_probability: float = 0.0
    """The probability of padding with a constant background, as image editors do, instead of a reflection."""

    def sample_transforms(self, centers: FloatArray, output_size: Size, rng: np.random.Generator) -> Transforms:
        """Return a random transform for each (x, y) of `centers`, which becomes the center of the output."""
        count = len(centers)

        def sample_factors(limit: float, *shape: int) -> FloatArray:
            return 1 + limit * rng.uniform(-1, 1, (count, *shape))

        angles = np.radians(self.rotation_degrees) * rng.uniform(-1, 1, count)
        linear_maps = np.stack([np.cos(angles), -np.sin(angles), np.sin(angles), np.cos(angles)], 1).reshape(-1, 2, 2)
        linear_maps *= (1 + self.zoom) ** rng.uniform(-1, 1, (count, 1, 1))
        if self.flips:
            linear_maps *= rng.choice([-1, 1], (count, 1, 2))
        translations = centers - linear_maps @ ((np.array(output_size[::-1]) - 1) / 2)

        contrast, saturation = sample_factors(self.contrast, 1, 1), sample_factors(self.saturation, 1, 1)
        color_matrices = contrast * (saturation * np.eye(3) + (1 - saturation) * LUMA_WEIGHTS)
        gains = sample_factors(self.brightness, 1, 1) * sample_factors(self.tint, 3, 1)
        padding_values = np.where(rng.random(count) < 0.5, 0, rng.integers(256, size=count))
        return Transforms(
            affine_matrices=np.concatenate([linear_maps, translations[:, :, None]], 2),
            color_matrices=gains * np.concatenate([color_matrices, np.repeat(1 - contrast, 3, 1)], 2),
            padding_values=np.where(rng.random(count) < self.padding_probability, padding_values, -1.0),
            sharpness=sample_factors(self.sharpness),
            noise=rng.uniform(0, self.noise, count),
        )

    def __call__(
        self, image: RgbImage, mask: ClassMask, crop_size: Size, rng: np.random.Generator
    ) -> tuple[RgbImage, ClassMask]:
        """Return a randomly transformed crop of `image`, and the same crop of `mask`."""
        transforms = self.sample_transforms(sample_crop_center(mask, crop_size, rng)[None], crop_size, rng)
        return apply_transform(image, mask, transforms, 0, crop_size, rng)


def apply_transform(
    image: RgbImage, mask: ClassMask, transforms: Transforms, index: int, output_size: Size, rng: np.random.Generator
) -> tuple[RgbImage, ClassMask]:
    """Apply the transform at `index` of `transforms` to an image and its mask. `rng` generates the noise."""
    affine_matrix, padding_value = transforms.affine_matrices[index], transforms.padding_values[index]
    border_mode = cv2.BORDER_REFLECT if padding_value < 0 else cv2.BORDER_CONSTANT

    def warp_array(array: NDArray[np.uint8], interpolation: int, fill_value: float) -> NDArray[np.uint8]:
        flags = interpolation | cv2.WARP_INVERSE_MAP
        warped = cv2.warpAffine(array, affine_matrix, output_size[::-1], None, flags, border_mode, (fill_value,) * 3)
        return np.asarray(warped, np.uint8)

    warped_image = warp_array(image, cv2.INTER_LINEAR, max(0.0, float(padding_value)))
    return jitter_colors(warped_image, transforms, index, rng), warp_array(mask, cv2.INTER_NEAREST, 0)


def jitter_colors(image: RgbImage, transforms: Transforms, index: int, rng: np.random.Generator) -> RgbImage:
    """Apply the color matrix, the sharpness and the noise at `index` of `transforms` to an image."""
    sharpness, noise = transforms.sharpness[index], transforms.noise[index]
    mean_luma = LUMA_WEIGHTS @ cv2.mean(image)[:3]
    jittered = cv2.transform(image, transforms.color_matrices[index] * (1, 1, 1, mean_luma))
    if sharpness != 1:
        jittered = cv2.addWeighted(jittered, sharpness, cv2.blur(jittered, (3, 3)), 1 - sharpness, 0)
    if noise:
        jittered = cv2.add(jittered, float(noise) * rng.standard_normal(jittered.shape, np.float32), dtype=cv2.CV_8U)
    return np.asarray(jittered, np.uint8)


DEFAULT_AUGMENTATION = Augmentation(
    flips=True,
    rotation_degrees=20,
    zoom=0.25,
    brightness=0.3,
    contrast=0.15,
    saturation=0.15,
    tint=0.04,
    padding_probability=0.25,
)


def sample_crop_center(mask: ClassMask, crop_size: Size, rng: np.random.Generator) -> FloatArray:
    """Return the (x, y) center of a crop. Half of the crops target a random class, so that rare classes are sampled."""
    half_crop = np.array(crop_size[::-1]) / 2
    mask_extent = np.array(mask.shape[::-1])
    if mask.shape == crop_size:
        return half_crop - 0.5
    center = rng.uniform(0, mask_extent)
    subsampled_mask = mask[::2, ::2]
    class_ids = np.flatnonzero(np.bincount(subsampled_mask.ravel())[1:IGNORE_INDEX]) + 1
    if len(class_ids) and rng.random() < 0.5:
        class_positions = np.argwhere(subsampled_mask == rng.choice(class_ids))
        center = 2 * np.flip(rng.choice(class_positions)) + rng.uniform(-half_crop, half_crop) * 0.7
    return np.clip(center, half_crop, mask_extent - half_crop) - 0.5
