"""The `edge` network: a small network designed for INT8, based on ideas from FFAE-UNet and EHPNet.

Every layer is a plain convolution that fuses with its batch norm and ReLU, and no layer runs at the input resolution.
"""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from edgeseg.models.ffae_unet.agm import ACA
from edgeseg.models.layers import build_conv_block

OUTPUT_STRIDE = 2
_SOFTMAX_GAIN = 8
"""Makes the pooling weights nearly one-hot. Unlike an argmax, they remain continuous under quantization."""


class ResidualBlock(nn.Module):
    """ReLU(BN(Conv3 x) + x)."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.conv = nn.Conv2d(channels, channels, 3, padding=1, bias=False)
        self.norm = nn.BatchNorm2d(channels)
        nn.init.constant_(self.norm.weight, 0.5)

    def forward(self, x: Tensor) -> Tensor:
        return F.relu(self.norm(self.conv(x)) + x)


class ClassPooling(nn.Module):
    """Pools stride-4 feature maps by predicted class, on a grid of stride 8, into a batch of `ClassFeatures`."""

    def forward(self, scores: Tensor, *feature_maps: Tensor) -> Tensor:
        # A 1x1 max pool subsamples in the runtimes' own layout and in INT8, which is faster than a strided slice.
        weights = (_SOFTMAX_GAIN * F.max_pool2d(scores, 1, 4).flatten(2)).softmax(1)
        weights = weights / weights.shape[2]  # Dividing before the sum keeps it within the range of FP16.
        sums = [weights @ F.max_pool2d(x, 1, 2).permute(0, 2, 3, 1).flatten(1, 2) for x in feature_maps]
        return torch.cat([*sums, weights.sum(2, keepdim=True)], 2)


class EdgeNet(nn.Module):
    """An encoder-decoder network whose class scores have half the input resolution.

    FFAE-UNet's channel attention (ACA) runs once, on the smallest feature map, where its cost is negligible.
    The decoder adds its skip connections instead of concatenating them. As in EHPNet, a transposed convolution
    performs the last upsampling.

    Args:
        class_count: The number of classes, including the background.
        widths: The channel counts at strides 2 to 32.
        depths: The numbers of residual blocks at strides 4 to 32.
        aca: If False, a residual block replaces ACA.
    """

    def __init__(self, class_count: int, widths: tuple[int, ...], depths: tuple[int, ...], aca: bool = True) -> None:
        super().__init__()
        self.stem = build_conv_block(3, widths[0], stride=2)
        self.down = nn.ModuleList(
            nn.Sequential(build_conv_block(in_width, width, stride=2), *(ResidualBlock(width) for _ in range(depth)))
            for (in_width, width), depth in zip(pairwise(widths), depths, strict=True)
        )
        self.context = ACA(widths[-1]) if aca else ResidualBlock(widths[-1])
        self.narrow = nn.ModuleList(
            build_conv_block(in_width, width, kernel_size=1) for in_width, width in pairwise(widths[:0:-1])
        )
        self.up = nn.ModuleList(build_conv_block(width, width) for width in widths[-2:0:-1])
        self.head = nn.ConvTranspose2d(widths[1], class_count, 2, 2)
        self.pooling = ClassPooling()

    def forward(self, pixels: Tensor, return_features: bool = False) -> list[Tensor]:
        """Return the class scores and, with `return_features`, the pooled features of the two stride-4 stages."""
        # A single offset for all channels quantizes exactly, and the batch norm makes a scale factor unnecessary.
        x = self.stem(pixels.to(torch.float32).permute(0, 3, 1, 2) - 128)
        skips = []
        for stage in self.down:
            x = stage(x)
            skips.append(x)
        encoder_features = skips[0]
        x = self.context(skips.pop())
        for projection, stage in zip(self.narrow, self.up, strict=True):
            x = stage(F.interpolate(projection(x), scale_factor=2.0) + skips.pop())
        scores = self.head(x)
        return [scores, self.pooling(scores, encoder_features, x)] if return_features else [scores]
