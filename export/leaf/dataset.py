"""Writes the dataset of the `leaf` model: generated scenes of many species, and the outlines of two coffee datasets."""

import sys
from pathlib import Path

import numpy as np

from edgeseg.core.concurrency import map_in_threads
from edgeseg.core.model_spec import IGNORE_INDEX
from edgeseg.core.types import ClassMask, RgbImage
from edgeseg.data.dataset import load_dataset
from edgeseg.data.formats.model_labels import compute_mask_checksum, create_prediction_marker
from edgeseg.imaging.io import write_image, write_mask

sys.path.append(str(Path(__file__).parent.parent / "pretrained"))

from library import Source, list_coffee_sources, load_image_library, read_source
from scenes import SceneGenerator

SCENE_SIZES = ((192, 256), (224, 224), (192, 320))


def write_leaf_dataset(
    plantdoc_directory: Path,
    leaves_directory: Path,
    coffee_directory: Path,
    rocole_directory: Path,
    output_directory: Path,
    scene_count: int,
) -> None:
    """Write the new dataset `output_directory`. Its validation split has only people's labels."""

    def write_sample(split: str, name: str, pixels: RgbImage, labels: ClassMask, is_model_labeled: bool) -> None:
        mask = np.where(labels == IGNORE_INDEX, labels, np.minimum(labels, 1))
        marker = create_prediction_marker(compute_mask_checksum(mask)) if is_model_labeled else None
        write_image(output_directory / "images" / split / f"{name}.jpg", pixels)
        write_mask(output_directory / "masks" / split / f"{name}.png", mask, 256, marker)

    rocole_samples = load_dataset(rocole_directory).samples
    for split in ("train", "val"):
        for kind in ("images", "masks"):
            (output_directory / kind / split).mkdir(parents=True)
        sources = [Source(sample.image_path, sample.load_mask) for sample in rocole_samples if sample.split == split]
        if split == "val":  # The scenes contain coffee's training leaves.
            sources += list_coffee_sources(coffee_directory, split)
        for source, image in zip(sources, map_in_threads(read_source, sources), strict=True):
            write_sample(split, source.image_path.stem, image.pixels, image.labels, is_model_labeled=False)

    generator = SceneGenerator(load_image_library(plantdoc_directory, leaves_directory, coffee_directory))
    for index in range(scene_count):
        scene = generator.generate_scene(SCENE_SIZES[index % len(SCENE_SIZES)], np.random.default_rng([1, index]))
        if (scene.labels != IGNORE_INDEX).any():
            write_sample("train", f"scene{index:05}", scene.pixels, scene.labels, is_model_labeled=True)
    (output_directory / "data.yaml").write_text("names: [background, leaf]\nroles: {leaf: leaf}\n", "utf-8")
