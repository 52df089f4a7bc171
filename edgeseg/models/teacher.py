"""The teacher that labels unlabeled images: `edge`, with the features of a frozen DINOv2 added at stride 16."""

from pathlib import Path

import timm
import torch
from safetensors import SafetensorError
from torch import Tensor, nn
from torch.nn import functional as F

from edgeseg.core.errors import EdgesegError
from edgeseg.models.edge import EdgeNet
from edgeseg.models.layers import Normalize, build_conv_block
from edgeseg.models.registry import download_timm_weights
from edgeseg.models.weights import read_tensors

BACKBONE_NAME = "vit_small_patch14_dinov2.lvd142m"
FEATURE_STRIDE = 16
FEATURE_CHANNELS = 768
_FEATURE_BLOCKS = (8, 11)
_PATCH_SIDE = 14
_FUSED_STAGE_INDEX = 2
_ADAPTER_DILATIONS = (1, 2, 4, 8)


def download_backbone_weights() -> Path:
    """Return the path of DINOv2's weights (88 MB), which are downloaded once. Raise `EdgesegError` if that fails."""
    hint = "pass it with --teacher-weights, or train without --unlabeled"
    return download_timm_weights(BACKBONE_NAME, "DINOv2, which the teacher of --unlabeled needs,", hint)


class FeatureBackbone(nn.Module):
    """A frozen DINOv2-S. It maps uint8 images to `FEATURE_CHANNELS` features at `FEATURE_STRIDE`.

    Raises:
        EdgesegError: If `weights_path` is not a safetensors file with the weights of `BACKBONE_NAME`.
    """

    def __init__(self, weights_path: Path) -> None:
        super().__init__()
        self.normalize = Normalize()
        with torch.device("meta"):
            self.transformer = timm.create_model(BACKBONE_NAME, dynamic_img_size=True)
        try:
            self.transformer.load_state_dict(read_tensors(weights_path), assign=True)
        except (RuntimeError, SafetensorError) as error:
            raise EdgesegError(
                f"{weights_path} is not a .safetensors file with the weights of timm's {BACKBONE_NAME}."
            ) from error
        self.float().eval().requires_grad_(False)

    def forward(self, pixels: Tensor) -> Tensor:
        size = [side // FEATURE_STRIDE * _PATCH_SIDE for side in pixels.shape[1:3]]
        images = F.interpolate(self.normalize(pixels), size, mode="bilinear")
        features = self.transformer.forward_intermediates(  # type: ignore[operator]
            images, indices=_FEATURE_BLOCKS, norm=True, intermediates_only=True
        )
        return torch.cat(features, 1)


class TeacherNet(nn.Module):
    """An `EdgeNet` that also takes the output of `FeatureBackbone`."""

    def __init__(self, edge: EdgeNet) -> None:
        super().__init__()
        self.edge = edge
        width = edge.get_submodule(f"down.{_FUSED_STAGE_INDEX}.0.0").out_channels
        assert isinstance(width, int)
        self.projection = build_conv_block(FEATURE_CHANNELS, width, kernel_size=1)
        # The dilations let each cell see the complete image, which decides between similar leaves.
        self.context = nn.ModuleList(
            nn.Sequential(
                nn.Conv2d(width, width, 3, padding=dilation, dilation=dilation, bias=False), nn.BatchNorm2d(width)
            )
            for dilation in _ADAPTER_DILATIONS
        )
        self.norm = nn.BatchNorm2d(width)
        nn.init.constant_(self.norm.weight, 0.3)  # The new features start small beside the pretrained ones.

    def forward(self, pixels: Tensor, features: Tensor) -> list[Tensor]:
        adapted = self.projection(features)
        for block in self.context:
            adapted = F.relu(block(adapted) + adapted)
        stage = self.edge.down[_FUSED_STAGE_INDEX]
        with stage.register_forward_hook(lambda _module, _inputs, output: output + self.norm(adapted)):
            return self.edge(pixels)
