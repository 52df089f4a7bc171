"""Tests of the augmented batches, and of the sizes that the labels determine."""

import numpy as np
import pytest

pytest.importorskip("torch")

import cv2
import torch

from edgeseg.data.augmentation import DEFAULT_AUGMENTATION, apply_transform
from edgeseg.data.samples import Sample
from edgeseg.data.synthetic import generate_leaf_image
from edgeseg.imaging.io import write_image
from edgeseg.training.batches import BatchLoader, Example
from edgeseg.training.data import TrainingData
from edgeseg.training.recipes import TRAINING_RECIPES
from edgeseg.training.size_selection import choose_crop_size, is_outline_task
from edgeseg.training.tensor_augmentation import apply_transforms, move_transforms

CPU = torch.device("cpu")


@pytest.mark.parametrize("device_name", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("output_size", [(96, 128), (64, 64)], ids=["complete", "crop"])
def test_apply_transforms_matches_opencv(device_name, output_size):
    rng, device = np.random.default_rng(0), torch.device(device_name)
    images, masks = map(np.stack, zip(*(generate_leaf_image(seed, (96, 128)) for seed in range(12)), strict=True))
    transforms = DEFAULT_AUGMENTATION.sample_transforms(rng.uniform(30, 70, (12, 2)), output_size, rng)
    tensors = torch.from_numpy(images).to(device), torch.from_numpy(masks).to(device)

    results = apply_transforms(*tensors, move_transforms(transforms, device), output_size, degrades=False)

    for index, (image, mask) in enumerate(zip(*(result.cpu().numpy() for result in results), strict=True)):
        expected_image, expected_mask = apply_transform(
            images[index], masks[index], transforms, index, output_size, rng
        )
        assert cv2.absdiff(image, expected_image).mean() < 1.5  # Only OpenCV blends the edge of the padding.
        assert (mask == expected_mask).mean() > 0.995


def test_build_batch_warps_features_with_their_image():
    columns, rows = np.meshgrid(np.arange(256), np.arange(128))
    image = np.zeros((128, 256, 3), np.uint8)
    mask = ((columns // 64 + rows // 64) % 2).astype(np.uint8)
    features = torch.from_numpy(mask[None, 8::16, 8::16].copy()).float()
    loader = BatchLoader(TRAINING_RECIPES["default"], 2, 8, CPU)

    batch = loader.build_batch([Example(image, mask, features)] * 8, (64, 64), np.random.default_rng(0))

    cell_means = torch.nn.functional.avg_pool2d(batch.masks[:, None].float(), 16)
    assert (batch.features - cell_means).abs().mean() < 0.1


def draw_leaf_with_lesion(background_color):
    mask = cv2.ellipse(np.zeros((256, 448), np.uint8), (224, 128), (180, 70), 0, 0, 360, 1, cv2.FILLED)
    cv2.circle(mask, (200, 120), 12, 2, cv2.FILLED)
    return [np.array([background_color, (40, 140, 40), (200, 140, 0)], np.uint8)[mask]], [mask]


@pytest.mark.parametrize(
    ("background_color", "expected_crop_size"),
    [pytest.param((250, 250, 250), (128, 128), id="plain"), pytest.param((40, 140, 40), (256, 448), id="foliage")],
)
def test_choose_crop_size_crops_unless_the_background_resembles_the_leaf(background_color, expected_crop_size):
    assert choose_crop_size(*draw_leaf_with_lesion(background_color)) == expected_crop_size


@pytest.mark.parametrize(
    ("background_color", "max_class_id", "expected"),
    [((40, 140, 40), 1, True), ((40, 140, 40), 2, False), ((250, 250, 250), 1, False)],
    ids=["foliage", "lesions", "plain"],
)
def test_is_outline_task_needs_clutter_and_no_fine_class(background_color, max_class_id, expected, tmp_path):
    [image], [mask] = draw_leaf_with_lesion(background_color)
    write_image(tmp_path / "leaf.png", image)
    sample = Sample(tmp_path / "leaf.png", lambda: mask.clip(0, max_class_id), "hash", None)

    assert is_outline_task([sample], mask.shape, 3, tmp_path) == expected


def test_list_epoch_examples_repeats_few_labeled_examples():
    data = TrainingData(["labeled"] * 5, None, (64, 64), ["teacher"] * 200)

    examples = data.list_epoch_examples(include_validation=False)

    assert (examples.count("labeled"), examples.count("teacher")) == (50, 200)
