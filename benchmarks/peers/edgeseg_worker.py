"""The worker for edgeseg, trained from scratch with its defaults. The base installation has only ONNX Runtime."""

import subprocess
import sys

from worker import dispatch_command, serve_predictions

from edgeseg import Segmenter


def run_edgeseg(context, *arguments):
    command = [sys.executable, "-m", "edgeseg", *map(str, arguments), "--data", context.dataset_path, "--overwrite"]
    subprocess.run(command, check=True)


def train_model(context):
    height, width = context.input_size
    run_directory = context.work_directory / "edge"
    run_edgeseg(
        context,
        "train",
        "--out",
        run_directory,
        "--no-pretrained",
        "--imgsz",
        f"{height}x{width}",
        "--minutes",
        context.training_minutes,
    )


def export_model(context):
    work_directory = context.work_directory
    run_edgeseg(context, "export", work_directory / "edge", "--out", work_directory / "bundle", "--target", "cpu")


def serve_model(context, backend, model=None):
    """Serve `model`, or by default the bundle that `export_model` wrote."""
    segmenter = Segmenter(model or context.work_directory / "bundle", backend)

    def predict_mask(source):
        result = segmenter.predict(source)
        return result.mask, result.timings["network"]

    serve_predictions(context, predict_mask)


if __name__ == "__main__":
    dispatch_command(train=train_model, export=export_model, serve=serve_model)
