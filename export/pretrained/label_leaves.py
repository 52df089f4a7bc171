"""Give PlantDoc's images model-labelled leaf masks with SAM 2.1. Needs torch and transformers.

retrain.py runs this script.

Output:
  instances/STEM.png  uint8 instance map: 0 is unlabeled, 1 is the best candidate, 2 and above are other leaves.
                      Its size is that of the image after EXIF rotation and reduction to 640 px.
  leaves.csv          One row for each image, with the features of instance 1 and `is_main`.

Not every leaf gets an instance, so 0 does not mean "not a leaf".
"""

import argparse
import csv
import hashlib
import math
import sys
import time
from collections import deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass, fields
from pathlib import Path

import cv2
import numpy as np
import torch
from PIL import Image, ImageOps
from transformers import Sam2Config, Sam2Model

IMAGE_SUFFIXES = {".jpg", ".jpeg", ".png"}
MAX_IMAGE_SIDE = 640
SAM_INPUT_SIDE = 448
"""SAM was trained at 1024. This size is sufficient for a leaf that fills much of the image, and far faster."""
MASK_SIDE = 256
EXCLUDED_SPECIES = ("potato", "tomato", "corn")
"""Potato is kept for evaluation. Few images of the other two show one whole leaf."""
IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)
PROMPT_POINTS = [(0.5, 0.5), (0.35, 0.35), (0.65, 0.35), (0.35, 0.65), (0.65, 0.65), (0.5, 0.15), (0.5, 0.85)]
"""(x, y) as fractions of the image size."""
THREAD_COUNT = 2

MAX_CANDIDATES = 16
MIN_PREDICTED_IOU = 0.6
MIN_STABILITY = 0.7
MIN_AREA, MAX_AREA = 0.01, 0.92
DUPLICATE_IOU = 0.8


@dataclass
class LeafFeatures:
    """Features of one mask. Areas are fractions of the image unless stated otherwise."""

    predicted_iou: float  # SAM's estimate of the mask's quality.
    stability: float  # Area of logit > 1 over area of logit > -1.
    area: float
    component_fraction: float  # Fraction of SAM's mask in its largest connected component.
    hole_fraction: float  # Fraction of the mask that was a hole.
    solidity: float  # Area over the area of the convex hull.
    core_fraction: float  # Fraction of the mask that is in one component after opening. Low for compound leaves.
    border_contact: float  # Fraction of the outline that lies on the image border.
    corner_count: int  # Number of image corners in the mask.
    center_distance: float  # From the centroid to the image center, in image sides.
    green_fraction: float  # Fraction of the mask that is yellow-green to blue-green.
    texture: float  # Mean absolute Laplacian inside the mask. Low if flat or out of focus.
    relative_sharpness: float  # `texture` over the mean absolute Laplacian of the image.
    score: float = 0.0  # Rank among the leaves of the image.
    runner_up_ratio: float = 0.0  # Score of the best disjoint leaf-colored mask over `score`.
    part_coverage: float = 0.0  # Fraction of the mask that smaller leaf candidates cover.


@dataclass
class Candidate:
    mask: np.ndarray
    logits: np.ndarray
    features: LeafFeatures


def make_stem(relative_path: Path) -> str:
    """Return a file name stem that is unique and portable."""
    return hashlib.sha256(relative_path.as_posix().encode("utf-8", "surrogateescape")).hexdigest()[:16]


def read_image(path: Path) -> np.ndarray | None:
    """Return the upright RGB image, reduced to MAX_IMAGE_SIDE, or None if it cannot be decoded."""
    try:
        with Image.open(path) as file:
            file.draft("RGB", (MAX_IMAGE_SIDE, MAX_IMAGE_SIDE))
            image = ImageOps.exif_transpose(file).convert("RGB")
    except (OSError, ValueError) as error:
        print(f"Skipped {str(path)!a}: {error!a}", file=sys.stderr)
        return None
    image.thumbnail((MAX_IMAGE_SIDE, MAX_IMAGE_SIDE), Image.Resampling.LANCZOS)
    return np.asarray(image)


def read_batch(paths: list[Path]) -> tuple[list[tuple[Path, np.ndarray]], np.ndarray]:
    """Return the (path, image) pairs that can be decoded, and their uint8 NHWC input for SAM."""
    samples = [(path, image) for path in paths if (image := read_image(path)) is not None]
    pixels = np.empty((len(samples), SAM_INPUT_SIDE, SAM_INPUT_SIDE, 3), np.uint8)
    for index, (_, image) in enumerate(samples):
        pixels[index] = cv2.resize(image, (SAM_INPUT_SIDE, SAM_INPUT_SIDE))
    return samples, pixels


def prefetch_batches(paths: list[Path], batch_size: int) -> Iterator[tuple[list, np.ndarray]]:
    """Yield `read_batch` results in order, with THREAD_COUNT batches decoded in advance."""
    with ThreadPoolExecutor(THREAD_COUNT) as executor:
        pending = deque()
        for start in range(0, len(paths), batch_size):
            pending.append(executor.submit(read_batch, paths[start : start + batch_size]))
            if len(pending) > THREAD_COUNT:
                yield pending.popleft().result()
        for future in pending:
            yield future.result()


def load_sam(name: str) -> Sam2Model:
    """Load SAM 2.1 for inputs of SAM_INPUT_SIDE."""
    config = Sam2Config.from_pretrained(name)
    config.prompt_encoder_config.image_size = SAM_INPUT_SIDE
    config.vision_config.backbone_feature_sizes = [[SAM_INPUT_SIDE // stride] * 2 for stride in (4, 8, 16)]
    return Sam2Model.from_pretrained(name, config=config, dtype=torch.float32).eval()


def predict_masks(model: Sam2Model, pixels: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Return the logits (image, mask, y, x) and predicted IoUs (image, mask) of 3 masks for each prompt point."""
    device = pixels.device
    mean, std = torch.tensor([IMAGENET_MEAN, IMAGENET_STD], device=device)
    pixel_values = ((pixels / 255 - mean) / std).permute(0, 3, 1, 2).contiguous()
    points = (torch.tensor(PROMPT_POINTS, device=device) * SAM_INPUT_SIDE)[None, :, None].repeat(len(pixels), 1, 1, 1)
    with torch.autocast(device.type, torch.bfloat16, enabled=device.type == "cuda"):
        output = model(pixel_values=pixel_values, input_points=points, multimask_output=True)
    logits = torch.nn.functional.interpolate(output.pred_masks.flatten(1, 2).float(), MASK_SIDE, mode="bilinear")
    return logits, output.iou_scores.flatten(1, 2).float()


def select_candidates(logits: torch.Tensor, predicted_ious: torch.Tensor) -> tuple[np.ndarray, np.ndarray]:
    """Threshold and deduplicate a batch of masks on their device.

    Returns:
        The logits of MAX_CANDIDATES masks for each image, and (predicted IoU, stability, is_valid) for each mask.
    """
    flat_logits = logits.flatten(2)
    masks = (flat_logits > 0).float()
    pixel_counts = masks.sum(2)
    areas = pixel_counts / masks.shape[2]
    stabilities = (flat_logits > 1).sum(2) / (flat_logits > -1).sum(2).clamp(min=1)
    is_valid = (predicted_ious >= MIN_PREDICTED_IOU) & (stabilities >= MIN_STABILITY)
    is_valid &= (areas >= MIN_AREA) & (areas <= MAX_AREA)

    intersections = masks @ masks.transpose(1, 2)
    ious = intersections / (pixel_counts[:, :, None] + pixel_counts[:, None] - intersections).clamp(min=1)
    ranks = torch.where(is_valid, predicted_ious + stabilities, 0.0).argsort(1).argsort(1)
    is_valid &= ~((ious > DUPLICATE_IOU) & (ranks[:, None] > ranks[:, :, None])).any(2)

    indices = torch.where(is_valid, areas, 0.0).topk(MAX_CANDIDATES, 1).indices
    rows = torch.arange(len(logits), device=logits.device)[:, None]
    scores = torch.stack([predicted_ious, stabilities, is_valid.float()], 2)
    return logits[rows, indices].half().cpu().numpy(), scores[rows, indices].cpu().numpy()


def fill_largest_component(mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the largest component of a non-empty uint8 mask with its holes filled, and its contour."""
    contours, _ = cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)
    contour = max(contours, key=cv2.contourArea)
    return cv2.drawContours(np.zeros_like(mask), [contour], 0, 1, cv2.FILLED), contour


def measure_core_fraction(mask: np.ndarray) -> float:
    """Return the fraction of `mask` in its largest component, after opening by 40% of its inscribed radius."""
    distances = cv2.distanceTransform(np.pad(mask, 1), cv2.DIST_L2, 3)
    radius = 0.4 * float(distances.max())
    core, _ = fill_largest_component((distances > radius).astype(np.uint8))
    opened = cv2.distanceTransform(1 - core, cv2.DIST_L2, 3) <= radius
    return np.count_nonzero(opened) / np.count_nonzero(mask)


def measure_candidates(image: np.ndarray, logits: np.ndarray, scores: np.ndarray) -> list[Candidate]:
    """Compute the features of each valid mask that `select_candidates` returned for `image`."""
    small_image = cv2.resize(image, (MASK_SIDE, MASK_SIDE), interpolation=cv2.INTER_AREA)
    green_mask = cv2.inRange(cv2.cvtColor(small_image, cv2.COLOR_RGB2HSV), (22, 30, 25), (95, 255, 255))
    laplacian = np.abs(cv2.Laplacian(cv2.cvtColor(small_image, cv2.COLOR_RGB2GRAY), cv2.CV_32F))
    image_texture = max(float(laplacian.mean()), 1e-3)
    candidates = []
    for index in np.flatnonzero(scores[:, 2]):
        mask_logits = logits[index].astype(np.float32)
        raw_mask = (mask_logits > 0).astype(np.uint8)
        mask, contour = fill_largest_component(raw_mask)
        pixel_count = np.count_nonzero(mask)
        if pixel_count < MIN_AREA * mask.size:
            continue
        component_pixel_count = np.count_nonzero(mask & raw_mask)
        moments = cv2.moments(mask)
        texture = cv2.mean(laplacian, cv2.erode(mask, None, iterations=2))[0]
        features = LeafFeatures(
            predicted_iou=float(scores[index, 0]),
            stability=float(scores[index, 1]),
            area=pixel_count / mask.size,
            component_fraction=component_pixel_count / np.count_nonzero(raw_mask),
            hole_fraction=1 - component_pixel_count / pixel_count,
            solidity=cv2.contourArea(contour) / max(cv2.contourArea(cv2.convexHull(contour)), 1),
            core_fraction=measure_core_fraction(mask),
            border_contact=float(((contour < 3) | (contour >= MASK_SIDE - 3)).any(2).mean()),
            corner_count=int(mask[np.ix_([4, -5], [4, -5])].sum()),
            center_distance=math.hypot(*(moments[key] / pixel_count / MASK_SIDE - 0.5 for key in ("m10", "m01"))),
            green_fraction=cv2.mean(green_mask, mask)[0] / 255,
            texture=texture,
            relative_sharpness=texture / image_texture,
        )
        centrality = math.exp(-((features.center_distance / 0.35) ** 2))
        features.score = features.area * centrality * min(features.relative_sharpness, 1.0) ** 0.5
        candidates.append(Candidate(mask, mask_logits, features))
    return candidates


def is_whole_leaf(features: LeafFeatures) -> bool:
    """Return whether the shape and color are those of a single leaf."""
    return (
        (features.stability >= 0.85 or features.area >= 0.1)  # Large diseased leaves have low stability.
        and features.component_fraction >= 0.93
        and features.hole_fraction <= 0.25
        and 0.72 <= features.solidity <= 0.992  # A panel of a collage is fully convex.
        and features.core_fraction >= 0.75
        and features.border_contact <= 0.55
        and features.corner_count <= 1
        and features.green_fraction >= 0.3
        and features.texture >= 2
    )


def is_main_leaf(features: LeafFeatures) -> bool:
    """Return whether the best candidate of an image clearly is its main leaf."""
    is_confident = features.predicted_iou >= 0.85 and features.stability >= 0.92
    min_area, max_runner_up_ratio = (0.08, 0.55) if is_confident else (0.16, 0.15)
    return (
        features.predicted_iou >= 0.7
        and features.area >= min_area
        and features.runner_up_ratio <= max_runner_up_ratio
        and features.center_distance <= 0.22
        and features.part_coverage <= 0.5
    )


def measure_overlap(mask: np.ndarray, other_mask: np.ndarray) -> float:
    """Return the fraction of `mask` that `other_mask` covers."""
    return np.count_nonzero(mask & other_mask) / np.count_nonzero(mask)


def select_leaves(candidates: list[Candidate]) -> list[Candidate]:
    """Return the disjoint whole leaves, sorted by descending score."""
    whole_leaves = [candidate for candidate in candidates if is_whole_leaf(candidate.features)]
    leaves = []
    occupied = np.zeros((MASK_SIDE, MASK_SIDE), np.uint8)
    # In descending area, so that a leaf suppresses its lesions and its halves.
    for leaf in sorted(whole_leaves, key=lambda candidate: -candidate.features.area):
        if measure_overlap(leaf.mask, occupied) > 0.2:
            continue
        parts = [
            other
            for other in whole_leaves
            if other.features.area < leaf.features.area * 0.85 and measure_overlap(other.mask, leaf.mask) > 0.9
        ]
        if any(
            part.features.area > leaf.features.area / 2 and part.features.stability > leaf.features.stability + 0.1
            for part in parts
        ):
            continue  # The mask is the union of a leaf and its neighbors.
        if parts:
            leaf.features.part_coverage = measure_overlap(leaf.mask, np.any([part.mask for part in parts], 0))
        occupied |= leaf.mask
        leaves.append(leaf)
    leaves.sort(key=lambda leaf: -leaf.features.score)
    if leaves:
        best = leaves[0]
        other_scores = [
            other.features.score
            for other in candidates
            if other.features.green_fraction >= 0.3
            and other.features.corner_count <= 1
            and measure_overlap(other.mask, best.mask) < 0.2
            and measure_overlap(best.mask, other.mask) < 0.2
        ]
        best.features.runner_up_ratio = max(other_scores, default=0.0) / max(best.features.score, 1e-6)
    return leaves


def draw_instances(leaves: list[Candidate], height: int, width: int) -> np.ndarray:
    """Return the instance map. Outlines come from the interpolated logits, for sub-pixel accuracy."""
    instances = np.zeros((height, width), np.uint8)
    for instance_id, leaf in reversed(list(enumerate(leaves, 1))):
        logits = np.where(leaf.mask, np.abs(leaf.logits), -np.abs(leaf.logits))
        logits[cv2.erode(leaf.mask, None) > 0] += 1  # The logits are near 0 at the edge of a filled hole.
        instances[cv2.resize(logits, (width, height)) > 0] = instance_id
    return instances


def label_image(
    relative_path: Path, image: np.ndarray, logits: np.ndarray, scores: np.ndarray, output_directory: Path
) -> dict:
    """Write the instance map of one image, and return its row of leaves.csv."""
    leaves = select_leaves(measure_candidates(image, logits, scores))
    stem = make_stem(relative_path)
    instances = draw_instances(leaves, *image.shape[:2])
    Image.fromarray(instances).save(output_directory / "instances" / f"{stem}.png")
    row = {"image": relative_path.as_posix(), "stem": stem, "leaf_count": len(leaves), "is_main": 0}
    if leaves:
        row |= {name: round(value, 4) for name, value in asdict(leaves[0].features).items()}
        row["is_main"] = int(is_main_leaf(leaves[0].features))
    return row


def label_images(
    model: Sam2Model, image_directory: Path, paths: list[Path], output_directory: Path, batch_size: int
) -> Iterator[dict]:
    """Yield the row of each image. Postprocessing runs in threads, concurrently with the next batch."""
    with ThreadPoolExecutor(THREAD_COUNT) as executor:
        pending = deque()
        for samples, pixels in prefetch_batches(paths, batch_size):
            if not samples:
                continue
            with torch.inference_mode():
                logits, scores = select_candidates(*predict_masks(model, torch.from_numpy(pixels).to(model.device)))
            for index, (path, image) in enumerate(samples):
                arguments = (path.relative_to(image_directory), image, logits[index], scores[index], output_directory)
                pending.append(executor.submit(label_image, *arguments))
            while pending and pending[0].done():
                yield pending.popleft().result()
        for future in pending:
            yield future.result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("plantdoc", type=Path, help="the PlantDoc directory, with images in SPLIT/CLASS/")
    parser.add_argument("--out", type=Path, required=True, help="the output directory")
    parser.add_argument(
        "--sam", default="facebook/sam2.1-hiera-tiny", help="a model name or directory (default: %(default)s)"
    )
    parser.add_argument("--limit", type=int, help="label only this many images, in a fixed pseudorandom order")
    options = parser.parse_args()
    csv_path = options.out / "leaves.csv"
    if csv_path.exists():
        sys.exit(f"{csv_path} exists already. Choose another --out.")
    paths = [path for path in options.plantdoc.glob("*/*/*") if path.suffix.lower() in IMAGE_SUFFIXES]
    paths = [path for path in paths if not path.parent.name.lower().startswith(EXCLUDED_SPECIES)]
    paths = sorted(paths, key=lambda path: make_stem(path.relative_to(options.plantdoc)))[: options.limit]
    if not paths:
        sys.exit(f"{options.plantdoc} has no images that match SPLIT/CLASS/*.jpg.")

    start_time = time.monotonic()
    cv2.setNumThreads(1)
    torch.backends.cuda.enable_cudnn_sdp(False)  # cuDNN attention compiles a kernel for each shape at first use.
    device, batch_size = ("cuda", 16) if torch.cuda.is_available() else ("cpu", 1)
    model = load_sam(options.sam).to(device)
    (options.out / "instances").mkdir(parents=True, exist_ok=True)
    columns = ["image", "stem", "leaf_count", "is_main", *(field.name for field in fields(LeafFeatures))]
    image_count = main_count = 0
    # Line buffering keeps the finished rows if the process is terminated.
    with csv_path.open("w", buffering=1, encoding="utf-8", errors="surrogateescape", newline="") as file:
        writer = csv.DictWriter(file, columns)
        writer.writeheader()
        for row in label_images(model, options.plantdoc, paths, options.out, batch_size):
            writer.writerow(row)
            image_count += 1
            main_count += row["is_main"]
            if image_count % 256 == 0:
                print(f"{image_count} of {len(paths)} images, {time.monotonic() - start_time:.0f} s", flush=True)
    print(f"Labeled {image_count} images in {time.monotonic() - start_time:.0f} s. {main_count} have a main leaf.")


if __name__ == "__main__":
    main()
