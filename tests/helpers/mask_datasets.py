"""Writes small datasets that have one mask file per image."""

import numpy as np
from PIL import Image

from edgeseg.data.dataset import load_dataset
from edgeseg.data.synthetic import generate_leaf_image

CLASS_COLORS = np.array([[0, 0, 0], [0, 176, 0], [255, 0, 0]], np.uint8)
NAMES_YAML = "names: [background, leaf, spot]\n"
COLORS_YAML = NAMES_YAML + "colors: {background: [0, 0, 0], leaf: [0, 176, 0], spot: [255, 0, 0]}\n"
SMALL_MASK = np.repeat(np.array([[0, 1, 2, 1]], np.uint8), 3, 0)
LARGE_MASK = SMALL_MASK.repeat(6, 0).repeat(6, 1)


def create_palette_image(mask, palette_order=(0, 1, 2)):
    image = Image.fromarray(np.argsort(palette_order).astype(np.uint8)[mask])
    image.putpalette(CLASS_COLORS[list(palette_order)].tobytes())
    return image


def create_noise_image(seed, width, height):
    return Image.fromarray(np.random.default_rng(seed).integers(256, size=(height, width, 3), dtype=np.uint8))


def write_mask_dataset(root, masks, config_text=None, image_template="images/{}.jpg", mask_template="masks/{}.png"):
    """Write each mask, which is an array or a Pillow image, with a noise image of the same size. Return `root`."""
    for index, mask in enumerate(masks):
        mask_image = Image.fromarray(mask) if isinstance(mask, np.ndarray) else mask
        noise_image = create_noise_image(index, *mask_image.size)
        for template, image in ((image_template, noise_image), (mask_template, mask_image)):
            path = root / template.format(index)
            path.parent.mkdir(parents=True, exist_ok=True)
            image.save(path)
    if config_text:
        (root / "data.yaml").write_text(config_text, encoding="utf-8")
    return root


def load_masks_as_lists(root):
    return [sample.load_mask().tolist() for sample in load_dataset(root).samples]


def write_lara2018_dataset(directory):
    """Write three synthetic leaves with the layout and the mask colors of the public dataset."""
    for seed, split in enumerate(("train", "train", "val")):
        image, mask = generate_leaf_image(seed, (64, 128))
        for path, array in (
            (directory / f"images/{split}/{seed}.jpg", image),
            (directory / f"annotations/{split}/{seed}_mask.png", CLASS_COLORS[mask]),
        ):
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(array).save(path)
