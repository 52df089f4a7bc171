"""Trains smp's U-Net from an ImageNet-pretrained encoder for a fixed time, on whole images with edgeseg's augmentation.

smp has no trainer, so this is the usual loop for a short run: AdamW, a warm-up and a cosine schedule over the time,
cross-entropy plus Dice, channels-last tensors, and bf16 where the hardware has it.
"""

import json
import math
import time
from pathlib import Path

import numpy as np
import segmentation_models_pytorch as smp
import torch
from PIL import Image
from worker import dispatch_command, serve_predictions

from edgeseg.core.model_spec import IGNORE_INDEX
from edgeseg.data.augmentation import DEFAULT_AUGMENTATION
from edgeseg.imaging.postprocess import convert_scores_to_mask
from edgeseg.imaging.preprocess import read_input_image
from edgeseg.models.devices import has_native_bf16
from edgeseg.models.registry import download_timm_weights

MODEL_FILENAME = "unet.pt"
BATCH_SIZE = 4
DECODER_CHANNELS = (128, 64, 32, 16, 16)
"""Half of smp's default widths, which gives more steps in the same time."""
ENCODER_LEARNING_RATE, DECODER_LEARNING_RATE = 5e-4, 2e-3
WARMUP_FRACTION = 0.05
IMAGENET_MEAN, IMAGENET_DEVIATION = np.float32([123.675, 116.28, 103.53]), np.float32([58.395, 57.12, 57.375])


def build_unet(encoder, class_count, **encoder_options):
    encoder_name = f"tu-{encoder.partition('.')[0]}"
    network = smp.Unet(encoder_name, decoder_channels=DECODER_CHANNELS, classes=class_count, **encoder_options)
    return network.to(memory_format=torch.channels_last)


def convert_to_tensor(images):
    return torch.from_numpy((np.stack(images) - IMAGENET_MEAN) / IMAGENET_DEVIATION).permute(0, 3, 1, 2)


def generate_batches(context, rng):
    """Yield augmented images and masks, in a new order for each pass."""
    image_paths = sorted(context.work_directory.glob("small/images/train/*"))
    mask_directory = context.work_directory / "small/masks/train"
    samples = [(np.array(Image.open(path)), np.array(Image.open(mask_directory / path.name))) for path in image_paths]
    while True:
        for indices in np.array_split(rng.permutation(len(samples)), len(samples) // BATCH_SIZE):
            pairs = [DEFAULT_AUGMENTATION(*samples[index], context.input_size, rng) for index in indices]
            images, masks = zip(*pairs, strict=True)
            yield convert_to_tensor(images), torch.from_numpy(np.stack(masks)).long()


def train_model(context, encoder, seed, device_name):
    torch.manual_seed(int(seed))
    device = torch.device(device_name)
    class_count = len(json.loads((context.work_directory / "small/data.yaml").read_text())["names"])
    weights = {"file": str(download_timm_weights(encoder, "The encoder", "put it in the Hugging Face cache"))}
    network = build_unet(encoder, class_count, encoder_weights=True, pretrained_cfg_overlay=weights).to(device)
    parameter_groups = [
        {"params": network.encoder.parameters(), "peak_lr": ENCODER_LEARNING_RATE},
        {
            "params": [*network.decoder.parameters(), *network.segmentation_head.parameters()],
            "peak_lr": DECODER_LEARNING_RATE,
        },
    ]
    optimizer = torch.optim.AdamW(parameter_groups, weight_decay=0.01, fused=True)
    compute_dice_loss = smp.losses.DiceLoss("multiclass", ignore_index=IGNORE_INDEX)

    start_time = time.monotonic()
    for step, (images, masks) in enumerate(generate_batches(context, np.random.default_rng(int(seed)))):
        progress = (time.monotonic() - start_time) / (60 * context.training_minutes)
        if progress >= 1:
            print(f"Trained for {step} steps of {BATCH_SIZE} images.")
            break
        for group in optimizer.param_groups:
            group["lr"] = group["peak_lr"] * min(progress / WARMUP_FRACTION, (1 + math.cos(math.pi * progress)) / 2)
        with torch.autocast(device.type, torch.bfloat16, enabled=has_native_bf16(device)):
            scores = network(images.to(device)).float()
        masks = masks.to(device)
        loss = torch.nn.functional.cross_entropy(scores, masks, ignore_index=IGNORE_INDEX)
        (loss + compute_dice_loss(scores.contiguous(), masks)).backward()
        optimizer.step()
        optimizer.zero_grad()
    torch.save((encoder, class_count, network.cpu().state_dict()), context.work_directory / MODEL_FILENAME)


def serve_model(context):
    encoder, class_count, state = torch.load(context.work_directory / MODEL_FILENAME)
    network = build_unet(encoder, class_count, encoder_weights=None).eval()
    network.load_state_dict(state)

    @torch.inference_mode()
    def predict_mask(image_path):
        input_image, image_shape = read_input_image(Path(image_path), context.input_size)
        scores = network(convert_to_tensor([input_image]))[0].contiguous().numpy()
        return convert_scores_to_mask(scores, image_shape), None

    serve_predictions(context, predict_mask)


if __name__ == "__main__":
    dispatch_command(train=train_model, serve=serve_model)
