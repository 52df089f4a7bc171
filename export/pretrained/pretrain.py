"""Pretraining of `edge` on four tasks at once: DINOv2's features, the main leaf, the lesions and the image's colors."""

import itertools
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from library import HEALTHY_LEAF, LESION, LibraryImage
from safetensors.torch import save_file
from scenes import SceneGenerator
from torch import Tensor, nn
from torch.nn import functional as F

from edgeseg.core.concurrency import map_in_threads
from edgeseg.core.model_spec import IGNORE_INDEX, compute_input_size
from edgeseg.core.system_info import raise_malloc_mmap_threshold
from edgeseg.imaging.preprocess import preprocess_image
from edgeseg.models.registry import MODELS
from edgeseg.models.teacher import FeatureBackbone
from edgeseg.training.distributed import DistributedContext, init_distributed
from edgeseg.training.recipes import TRAINING_RECIPES
from edgeseg.training.train_step import TrainStep

INPUT_SIZES = ((160, 288), (192, 192), (192, 320), (160, 224), (256, 256))
BATCH_SIZE = 8
OUTPUT_CHANNELS = {"leaf": 2, "lesion": 2, "colors": 3}
BACKBONE_INPUT_SIDE = 240
COMPONENT_COUNT = 64
"""The network predicts this many principal components of DINOv2's features."""
LOSS_WEIGHTS = {"leaf": 1.0, "lesion": 0.3, "colors": 0.3, "features": 2.0}
RECIPE = replace(TRAINING_RECIPES["default"], learning_rate=4e-3)


class FeaturePredictor(nn.Module):
    """`edge`, with heads that predict DINOv2's features from its decoder at strides 16, 8 and 4."""

    def __init__(self) -> None:
        super().__init__()
        self.edge = MODELS["edge"].factory(sum(OUTPUT_CHANNELS.values()))
        self.heads = nn.ModuleList(
            nn.Sequential(nn.Conv2d(stage[0].out_channels, 128, 1), nn.GELU(), nn.Conv2d(128, COMPONENT_COUNT, 1))
            for stage in self.edge.up
        )

    def forward(self, pixels: Tensor) -> tuple[Tensor, list[Tensor]]:
        decoder_outputs: list[Tensor] = []
        handles = [
            stage.register_forward_hook(lambda _module, _inputs, output: decoder_outputs.append(output))
            for stage in self.edge.up
        ]
        [scores] = self.edge(pixels)
        for handle in handles:
            handle.remove()
        pooled_outputs = [F.avg_pool2d(output, 2**level) for level, output in enumerate(decoder_outputs)]
        return scores, [head(output) for head, output in zip(self.heads, pooled_outputs, strict=True)]


@torch.no_grad()
def add_features(library: Sequence[LibraryImage], backbone: FeatureBackbone, device: torch.device) -> None:
    """Set the `features` of each image to the principal components of the backbone's standardized output."""
    feature_maps = []
    for image in library:
        pixels = preprocess_image(image.pixels, compute_input_size(image.labels.shape, BACKBONE_INPUT_SIDE))
        feature_maps.append(backbone(torch.from_numpy(pixels)[None].to(device))[0].permute(1, 2, 0).half().cpu())
    vectors = torch.cat([feature_map[::3, ::3].flatten(0, 1) for feature_map in feature_maps]).float()
    deviations, means = torch.std_mean(vectors, 0)
    components = torch.linalg.eigh(torch.corrcoef(vectors.T)).eigenvectors[:, -COMPONENT_COUNT:]
    for image, feature_map in zip(library, feature_maps, strict=True):
        image.features = ((feature_map - means) / deviations @ components).numpy()


def compute_losses(network: nn.Module, pixels: Tensor, labels: Tensor, features: Tensor) -> dict[str, Tensor]:
    scores, predictions = network(pixels)
    leaf_scores, lesion_scores, colors = scores.contiguous().split(list(OUTPUT_CHANNELS.values()), 1)
    leaf_masks = labels.clamp(max=1).masked_fill(labels == IGNORE_INDEX, IGNORE_INDEX)
    labels = labels[:, ::2, ::2]
    has_lesion_label = (labels == HEALTHY_LEAF) | (labels == LESION)
    lesion_masks = (labels == LESION).to(torch.uint8).masked_fill(~has_lesion_label, IGNORE_INDEX)
    similarities = [F.cosine_similarity(prediction, features.permute(0, 3, 1, 2)) for prediction in predictions]
    return {
        "leaf": RECIPE.loss([leaf_scores], leaf_masks),
        "lesion": RECIPE.loss([lesion_scores], lesion_masks),
        # Predicting the colors keeps fine detail in the decoder, which DINOv2's coarse features would not.
        "colors": F.l1_loss(colors, pixels[:, ::2, ::2].permute(0, 3, 1, 2) / 64 - 2),
        "features": 1 - torch.stack(similarities).mean(),
    }


def train_network(generator: SceneGenerator, context: DistributedContext, minutes: float) -> nn.Module:
    """Train for `minutes`, and return the moving average of `edge`."""

    def build_batch(step: int) -> list[Tensor]:
        rng, size = np.random.default_rng(step), INPUT_SIZES[step % len(INPUT_SIZES)]
        scenes = [generator.generate_scene(size, rng) for _ in range(BATCH_SIZE)]
        arrays = zip(*((scene.pixels, scene.labels, scene.features) for scene in scenes), strict=True)
        return [torch.from_numpy(np.stack(values)) for values in arrays]

    train_step = TrainStep(FeaturePredictor(), RECIPE, False, context)
    start_time = time.monotonic()
    recent_losses = []
    for step, batch in enumerate(map_in_threads(build_batch, itertools.count()), 1):
        progress_fraction = min(1.0, (time.monotonic() - start_time) / (60 * minutes))
        losses = compute_losses(train_step.network, *(tensor.to(context.device) for tensor in batch))
        train_step.minimize_loss(sum(LOSS_WEIGHTS[name] * loss for name, loss in losses.items()), progress_fraction)
        recent_losses.append(torch.stack(list(losses.values())).detach())
        if step % 250 == 0 or progress_fraction == 1:
            mean_losses = zip(losses, torch.stack(recent_losses).mean(0), strict=True)
            print(f"Step {step}:", ", ".join(f"{name} {loss:.3f}" for name, loss in mean_losses), flush=True)
            recent_losses.clear()
        if progress_fraction == 1:
            break
    return train_step.evaluation_network.get_submodule("edge")


def pretrain_edge(library: Sequence[LibraryImage], backbone_path: Path, minutes: float, output_path: Path) -> None:
    """Train `edge` on scenes from `library` for `minutes`, and write its weights to `output_path`."""
    raise_malloc_mmap_threshold()
    torch.manual_seed(0)
    with init_distributed("auto") as context:
        add_features(library, FeatureBackbone(backbone_path).to(context.device), context.device)
        print(f"Computed the features of {len(library)} images.", flush=True)
        network = train_network(SceneGenerator(library), context, minutes)
    save_file({name: tensor.cpu().contiguous() for name, tensor in network.state_dict().items()}, output_path)
