"""The worker for YOLO26n-sem, trained from scratch with Ultralytics' trainer, exporter and predictor."""

import os
import time
from functools import cache
from pathlib import Path

import cv2
from worker import dispatch_command, serve_predictions

WEIGHTS_DIRECTORY = "yolo/weights"
DATASET_CONFIG_PATH = "small/data.yaml"
FILENAMES_BY_VARIANT = {
    "openvino-int8": "best_int8_openvino_model",
    "openvino-fp32": "best_openvino_model",
    "onnxruntime-fp32": "best.onnx",
}

# The defaults suit long runs: one optimizer step per 64 images, and three warm-up epochs.
TRAINING_OPTIONS = {
    "batch": 8,
    "nbs": 8,
    "optimizer": "AdamW",
    "lr0": 2e-3,
    "warmup_epochs": 1,
    "warmup_bias_lr": 0,
    "mosaic": 0,
    "cache": "ram",
    "amp": False,
    "val": False,
    "plots": False,
}


@cache
def import_yolo():
    """Configure Ultralytics to use all available cores, and return its `YOLO` class.

    By default, Ultralytics gives torch one thread fewer than the number of cores, and gives OpenCV one thread.
    """
    thread_count = len(os.sched_getaffinity(0))
    os.environ["OMP_NUM_THREADS"] = str(thread_count)  # This variable is read during the import.
    from ultralytics import YOLO
    from ultralytics.utils import USER_CONFIG_DIR, torch_utils

    torch_utils.NUM_THREADS = thread_count
    cv2.setNumThreads(thread_count)
    # Without this file, Ultralytics downloads a font even though plots are disabled.
    (USER_CONFIG_DIR / "Arial.ttf").touch()
    return YOLO


def train_model(context):
    import_yolo()("yolo26n-sem.yaml").train(
        data=str(context.work_directory / DATASET_CONFIG_PATH),
        # The trainer scales the shorter side to `imgsz` and crops squares, so the images have edgeseg's scale.
        imgsz=min(context.input_size),
        time=context.training_minutes / 60,
        project=context.work_directory,
        name="yolo",
        exist_ok=True,
        device="cpu",
        **TRAINING_OPTIONS,
    )


def export_model(context):
    int8_options = {"format": "openvino", "quantize": 8, "data": str(context.work_directory / DATASET_CONFIG_PATH)}
    for options in (int8_options, {"format": "openvino"}, {"format": "onnx"}):
        model = import_yolo()(context.work_directory / WEIGHTS_DIRECTORY / "best.pt")
        model.export(imgsz=context.input_size, **options)


def load_variant(context, variant):
    return import_yolo()(context.work_directory / WEIGHTS_DIRECTORY / FILENAMES_BY_VARIANT[variant], task="semantic")


def serve_model(context, variant):
    model = load_variant(context, variant)

    def predict_mask(source):
        [result] = model.predict(source, imgsz=context.input_size, verbose=False)
        return result.semantic_mask.data.numpy(), result.speed["inference"]

    serve_predictions(context, predict_mask, bgr=True)


def predict_directory(context, variant, image_directory, output_directory):
    """Save the mask of each image. Ultralytics' CLI saves only overlays, so this is the minimal equivalent script."""
    Path(output_directory).mkdir()
    model = load_variant(context, variant)
    for result in model.predict(image_directory, imgsz=context.input_size, stream=True, verbose=False):
        cv2.imwrite(f"{output_directory}/{Path(result.path).stem}.png", result.semantic_mask.data.numpy())


def predict_stream(context, variant, url, log_path):
    """Compute only the mask of each frame, and log its time. Ultralytics' stream loader keeps the newest frame."""
    model = load_variant(context, variant)
    with Path(log_path).open("w", buffering=1) as log_file:
        for result in model.predict(url, imgsz=context.input_size, stream=True, verbose=False):
            result.semantic_mask.data.numpy()
            print(time.time(), file=log_file)


if __name__ == "__main__":
    dispatch_command(
        train=train_model, export=export_model, serve=serve_model, directory=predict_directory, stream=predict_stream
    )
