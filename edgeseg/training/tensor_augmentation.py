"""Application of `Transforms` to a batch of tensors, which is faster than OpenCV on a GPU."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from edgeseg.core.types import Size
from edgeseg.data.augmentation import LUMA_WEIGHTS, Transforms


def move_transforms(transforms: Transforms, device: torch.device) -> list[Tensor]:
    """Return the fields of `transforms` as float32 tensors on `device`."""
    return [torch.from_numpy(values).float().to(device, non_blocking=True) for values in transforms]


def compute_sampling_grid(affine_matrices: Tensor, input_size: Size, output_size: Size, stride: int = 1) -> Tensor:
    """Return the grid for `grid_sample`, with one point for each `stride` x `stride` cell of the output."""
    rows, columns = (
        torch.arange(side // stride, device=affine_matrices.device) * stride + (stride - 1) / 2 for side in output_size
    )
    coordinates = [
        (matrix_row[:, 0] * columns + matrix_row[:, 1] * rows[:, None] + matrix_row[:, 2] + 0.5) * (2 / side) - 1
        for matrix_row, side in zip(affine_matrices[..., None, None].unbind(1), input_size[::-1], strict=True)
    ]
    return torch.stack(coordinates, -1)


def warp_tensor(tensor: Tensor, grid: Tensor, mode: str = "bilinear") -> Tensor:
    """Sample a (batch, channels, height, width) tensor at `grid`, with a reflection at its border."""
    return F.grid_sample(tensor.float(), grid, mode, "reflection", align_corners=False)


def find_outside_points(grid: Tensor) -> Tensor:
    """Return whether each point of `grid` is outside the input, with shape (batch, 1, height, width)."""
    return (grid.abs() > 1).any(-1)[:, None]


def jitter_colors(images: Tensor, color_matrices: Tensor) -> Tensor:
    """Apply `Transforms.color_matrices` to float images of shape (batch, 3, height, width)."""
    channel_means = images.mean((2, 3), keepdim=True).split(1, 1)
    mean_luma = sum(float(weight) * mean for weight, mean in zip(LUMA_WEIGHTS, channel_means, strict=True))
    columns = color_matrices[..., None, None].unbind(2)
    jittered = columns[3] * mean_luma
    for column, channel in zip(columns[:3], images.split(1, 1), strict=True):
        jittered = torch.addcmul(jittered, column, channel)
    return jittered.clamp(0, 255)


def convert_to_pixels(images: Tensor) -> Tensor:
    """Convert float images of shape (batch, 3, height, width) to a network's uint8 input."""
    return images.round().clamp(0, 255).to(torch.uint8).permute(0, 2, 3, 1).contiguous()


def apply_transforms(
    images: Tensor, masks: Tensor, transforms: Sequence[Tensor], output_size: Size, *, degrades: bool
) -> tuple[Tensor, Tensor]:
    """Return what `apply_transform` returns for each of a batch's uint8 images and masks.

    Args:
        images: The images, with shape (batch, height, width, 3).
        masks: The masks, with shape (batch, height, width).
        transforms: The result of `move_transforms`.
        output_size: The height and width of the results.
        degrades: Whether to apply the sharpness and the noise.
    """
    affine_matrices, color_matrices, *scalars = transforms
    padding_values, sharpness, noise = (values.view(-1, 1, 1, 1) for values in scalars)
    grid = compute_sampling_grid(affine_matrices, (masks.shape[1], masks.shape[2]), output_size)
    is_padding = find_outside_points(grid) & (padding_values >= 0)
    warped_images = torch.where(is_padding, padding_values, warp_tensor(images.permute(0, 3, 1, 2), grid))
    warped_masks = warp_tensor(masks[:, None], grid, "nearest").masked_fill(is_padding, 0)
    jittered = jitter_colors(warped_images, color_matrices)
    if degrades:
        blurred = F.avg_pool2d(jittered, 3, 1, 1, count_include_pad=False)
        jittered = blurred.lerp(jittered, sharpness) + noise * torch.randn_like(jittered)
    return convert_to_pixels(jittered), warped_masks[:, 0].to(torch.uint8)
