"""Random scenes with a known main leaf: real images, and leaves pasted over backgrounds and over similar leaves."""

from collections.abc import Sequence

import cv2
import numpy as np
from library import LibraryImage
from numpy.typing import NDArray

from edgeseg.core.model_spec import IGNORE_INDEX
from edgeseg.core.types import Size
from edgeseg.data.augmentation import Augmentation, FloatArray, jitter_colors
from edgeseg.models.teacher import FEATURE_STRIDE

SCENE_PROBABILITIES = {"unlabeled": 0.17, "real": 0.36, "pasted": 0.35, "plain": 0.12}
_LEAF_COLORS = Augmentation(brightness=0.2, contrast=0.1, saturation=0.15, tint=0.05)
_SCENE_COLORS = Augmentation(brightness=0.35, contrast=0.25, saturation=0.3, tint=0.08, sharpness=0.7)


def _create_rotation(angle: float) -> FloatArray:
    return np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])


class Scene:
    """A scene of a landscape or square `size`, which is drawn layer by layer.

    Attributes:
        pixels: The image.
        labels: The label values of the main leaf, or `IGNORE_INDEX` where the main leaf is unknown.
        features: The layers' features at `FEATURE_STRIDE`. They are 0 on a generated background.
    """

    def __init__(self, size: Size, rng: np.random.Generator) -> None:
        self._size = size
        self._rng = rng
        self._extent = np.array(size[::-1])
        self.pixels = np.zeros((*size, 3), np.uint8)
        self.labels = np.zeros(size, np.uint8)
        self.features: NDArray[np.float32] | float = 0.0

    def sample_image_placement(self, image: LibraryImage, max_zoom: float) -> FloatArray:
        """Return a matrix from the scene's pixels to those of `image`, which then about fills the scene."""
        rng, image_extent = self._rng, np.array(image.labels.shape[::-1])
        scales = image_extent / self._extent
        zoom = 0.85 * (max_zoom / 0.85) ** rng.random()
        scales = np.sqrt(scales * scales.max()) / zoom  # Half of the stretch is applied.
        linear_map = _create_rotation(rng.uniform(-0.35, 0.35)) * scales * rng.choice([-1, 1], 2)
        center = image_extent * (0.5 + rng.uniform(-0.5, 0.5, 2) * (1.1 - 1 / zoom))
        return np.column_stack([linear_map, center - linear_map @ self._extent / 2])

    def sample_leaf_placement(self, image: LibraryImage, *, is_main: bool) -> FloatArray:
        """Return a matrix that puts the leaf near the scene's center or, unless it `is_main`, away from the center."""
        rng = self._rng
        *center, length, width, angle = image.leaf_box
        tilt = rng.uniform(-1, 1) * (0.5 if is_main and self._size[1] > 1.2 * self._size[0] else np.pi)
        narrowing = np.array([1, min(1, rng.uniform(0.4, 1.3))])
        leaf_extent = np.linalg.norm(_create_rotation(tilt) * narrowing * (length, width), axis=1)
        scale = (self._extent / leaf_extent).min() * rng.uniform(0.5 if is_main else 0.4, 1)
        linear_map = _create_rotation(angle) / (scale * narrowing * rng.choice([-1, 1], 2)) @ _create_rotation(tilt)
        distance = rng.uniform(0, 0.13) if is_main else rng.uniform(0.3, 0.65)
        position = (0.5 + distance * _create_rotation(rng.uniform(0, 2 * np.pi))[0]) * self._extent
        return np.column_stack([linear_map, center - linear_map @ position])

    def _warp_array(
        self, array: NDArray[np.uint8], placement: FloatArray, flags: int, border: int
    ) -> NDArray[np.uint8]:
        return cv2.warpAffine(array, placement, self._size[::-1], None, flags | cv2.WARP_INVERSE_MAP, border)

    def _warp_features(self, image: LibraryImage, placement: FloatArray) -> NDArray[np.float32] | float:
        if image.features is None:
            return 0.0
        cell_centers = np.mgrid[: self._size[0] : FEATURE_STRIDE, : self._size[1] : FEATURE_STRIDE] + FEATURE_STRIDE / 2
        points = cell_centers.transpose(1, 2, 0)[..., ::-1] @ placement[:, :2].T + placement[:, 2]
        cells = (points * image.features.shape[1::-1] / image.labels.shape[::-1] - 0.5).astype(np.float32)
        return cv2.remap(image.features, cells, None, cv2.INTER_LINEAR, None, cv2.BORDER_REFLECT)

    def _generate_field(self, cell_count: int) -> NDArray[np.float32]:
        """Return smooth random values with a standard deviation of about 1."""
        return cv2.resize(self._rng.standard_normal((cell_count, cell_count), np.float32), self._size[::-1])

    def _multiply_brightness(self, factors: NDArray[np.float32]) -> None:
        self.pixels = cv2.multiply(self.pixels, cv2.merge([factors] * 3), dtype=cv2.CV_8U)

    def _jitter_colors(self, pixels: NDArray[np.uint8], augmentation: Augmentation) -> NDArray[np.uint8]:
        return jitter_colors(pixels, augmentation.sample_transforms(np.zeros((1, 2)), (1, 1), self._rng), 0, self._rng)

    def draw_image(self, image: LibraryImage, placement: FloatArray) -> None:
        """Fill the scene with `image`. The reflection of its main leaf is ignored."""
        self.pixels = self._warp_array(image.pixels, placement, cv2.INTER_LINEAR, cv2.BORDER_REFLECT)
        self.labels[self._warp_array(image.labels, placement, cv2.INTER_NEAREST, cv2.BORDER_REFLECT) > 0] = IGNORE_INDEX
        self.features = self._warp_features(image, placement)

    def draw_plain_background(self) -> None:
        rng = self._rng
        tint = rng.uniform(-1, 1, 3) * (0.6 if rng.random() < 0.25 else 0.1)
        self.pixels[:] = np.clip(rng.uniform(0, 255) * (1 + tint), 0, 255)
        self._multiply_brightness(1 + 0.07 * self._generate_field(3) + rng.uniform(0, 0.1) * self._generate_field(160))

    def paste_leaf(self, image: LibraryImage, placement: FloatArray, max_shadow: float, *, is_main: bool) -> None:
        """Draw the leaf of `image` over the scene, with a shadow beside it that is up to `max_shadow` darker."""
        rng = self._rng
        leaf = self._warp_array(image.pixels, placement, cv2.INTER_LINEAR, cv2.BORDER_REFLECT)
        labels = self._warp_array(image.labels, placement, cv2.INTER_NEAREST, cv2.BORDER_CONSTANT)
        coverage = (labels > 0).astype(np.float32)
        if max_shadow:
            shadow = cv2.blur(np.roll(coverage, rng.integers(-14, 15, 2), (0, 1)), (int(rng.integers(2, 16)),) * 2)
            self._multiply_brightness(1 - rng.uniform(0, max_shadow) * shadow)
        # The edge fades inward, so that the leaf's original background leaves no outline.
        alpha = np.maximum(cv2.blur(coverage, (3, 3)) * 1.5 - 0.5, 0)
        leaf = leaf if is_main else self._jitter_colors(leaf, _LEAF_COLORS)
        self.pixels = cv2.blendLinear(leaf, self.pixels, alpha, 1 - alpha)
        cell_alpha = cv2.resize(alpha, self._extent // FEATURE_STRIDE, interpolation=cv2.INTER_AREA)[..., None]
        self.features = self.features + cell_alpha * (self._warp_features(image, placement) - self.features)
        if is_main:
            cv2.copyTo(labels, labels, self.labels)

    def vary_lighting(self) -> None:
        if self._rng.random() < 0.3:  # Patches of sunlight cross the leaf. Their edges are not its outline.
            self._multiply_brightness(1 + self._rng.uniform(0, 0.4) * np.clip(5 * self._generate_field(5), -1, 1))
        self.pixels = self._jitter_colors(self.pixels, _SCENE_COLORS)


class SceneGenerator:
    """Generates scenes of the kinds in `SCENE_PROBABILITIES`."""

    def __init__(self, library: Sequence[LibraryImage]) -> None:
        self._leaves = [image for image in library if image.leaf_box]
        # A leaf that the image's border cuts would be pasted with a straight edge.
        self._whole_leaves = [
            image
            for image in self._leaves
            if np.count_nonzero(image.labels) - np.count_nonzero(image.labels[2:-2, 2:-2]) < 150
        ]
        self._backgrounds = [image for image in library if not image.leaf_box]

    def generate_scene(self, size: Size, rng: np.random.Generator) -> Scene:
        def choose_image(images: Sequence[LibraryImage]) -> LibraryImage:
            return images[rng.integers(len(images))]

        kind = rng.choice(list(SCENE_PROBABILITIES), p=list(SCENE_PROBABILITIES.values()))
        scene, leaf = Scene(size, rng), choose_image(self._leaves if kind == "real" else self._whole_leaves)
        if kind == "real":
            if rng.random() < 0.5:
                placement = scene.sample_image_placement(leaf, max_zoom=1.2)
            else:
                placement = scene.sample_leaf_placement(leaf, is_main=True)
            scene.draw_image(leaf, placement)
        else:
            placement = scene.sample_leaf_placement(leaf, is_main=True)
            if kind == "plain":
                scene.draw_plain_background()
            else:
                background = choose_image(self._backgrounds)
                scene.draw_image(background, scene.sample_image_placement(background, max_zoom=1.8))

        if rng.random() < {"pasted": 0.85, "real": 0.35}.get(kind, 0):
            for _ in range(rng.integers(1, 4)):
                other_leaf = leaf if rng.random() < 0.7 else choose_image(self._whole_leaves)
                scene.paste_leaf(other_leaf, scene.sample_leaf_placement(other_leaf, is_main=False), 0.5, is_main=False)
        if kind == "unlabeled":
            scene.labels[:] = IGNORE_INDEX
        else:
            scene.paste_leaf(leaf, placement, {"real": 0, "pasted": 0.4, "plain": 0.85}[kind], is_main=True)
        scene.vary_lighting()
        return scene
