"""Generates leaves whose texture has local features, and second shots of them."""

import cv2
import numpy as np

from edgeseg.data.synthetic import generate_leaf_image
from edgeseg.imaging.io import write_image, write_mask

SHAPE = (192, 256)


def generate_texture(seed, shape=SHAPE):
    noise = cv2.GaussianBlur(np.random.default_rng(seed).standard_normal(shape), (0, 0), 2)
    return (1 + 0.15 * noise / noise.std())[..., None]


def generate_textured_leaf(seed):
    """Return an image and its mask. All images have the same textured background."""
    image, mask = generate_leaf_image(seed, SHAPE)
    image = np.where(mask[..., None], image * generate_texture(seed), 170 * generate_texture(10**6))
    return image.clip(0, 255).astype(np.uint8), mask


def reshoot_leaf(image, mask, seed):
    """Return the image and its mask from another viewpoint, with another exposure, color cast and light gradient."""
    rng = np.random.default_rng(seed)
    height, width = mask.shape
    corners = np.array([[0, 0], [width, 0], [width, height], [0, height]], np.float32)
    moved_corners = (corners + rng.uniform(-0.1, 0.1, (4, 2)) * (width, height)).astype(np.float32)
    rotation = cv2.getRotationMatrix2D((width / 2, height / 2), rng.uniform(-25, 25), rng.uniform(0.85, 1.1))
    homography = np.vstack([rotation, [0, 0, 1]]) @ cv2.getPerspectiveTransform(corners, moved_corners)
    warped = cv2.warpPerspective(image, homography, (width, height), borderMode=cv2.BORDER_REPLICATE) / 255
    illumination = cv2.resize(rng.uniform(0.6, 1.2, (2, 2)), (width, height))[..., None] * rng.uniform(0.9, 1.1, 3)
    return (
        (255 * warped ** rng.uniform(0.7, 1.4) * illumination).clip(0, 255).astype(np.uint8),
        cv2.warpPerspective(mask, homography, (width, height), flags=cv2.INTER_NEAREST),
    )


def write_leaf(root, name, image, mask):
    for directory_name in ("images", "masks"):
        (root / directory_name).mkdir(parents=True, exist_ok=True)
    write_image(root / "images" / f"{name}.jpg", image)
    write_mask(root / "masks" / f"{name}.png", mask, 3)


def write_video(path, frames, frame_rate):
    codec = cv2.VideoWriter.fourcc(*("mp4v" if path.suffix == ".mp4" else "MJPG"))
    writer = cv2.VideoWriter(str(path), cv2.CAP_FFMPEG, codec, frame_rate, frames[0].shape[1::-1])
    for frame in frames:
        writer.write(cv2.cvtColor(frame, cv2.COLOR_RGB2BGR))
    writer.release()
