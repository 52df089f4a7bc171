"""Trains YOLO26n-sem with Ultralytics' trainer for a fixed time, from a configuration or from pretrained weights."""

from worker import dispatch_command, serve_predictions
from yolo_worker import DATASET_CONFIG_PATH, TRAINING_OPTIONS, WEIGHTS_DIRECTORY, import_yolo

FINE_TUNING_LEARNING_RATE = 1e-3


def train_model(context, model_name, seed, device_name):
    model = import_yolo()(model_name)
    import torch  # `import_yolo` must set the thread count first.

    # The trainer's own `channels_last` option applies only to CUDA, but the layout is faster on a CPU too.
    model.add_callback("on_train_start", lambda trainer: trainer.model.to(memory_format=torch.channels_last))
    options = TRAINING_OPTIONS | {"flipud": 0.5, "patience": 0, "save": False, "deterministic": False}
    if model_name.endswith(".pt"):
        options["lr0"] = FINE_TUNING_LEARNING_RATE
    model.train(
        data=str(context.work_directory / DATASET_CONFIG_PATH),
        imgsz=min(context.input_size),
        time=context.training_minutes / 60,
        project=context.work_directory,
        name="yolo",
        seed=int(seed),
        device=device_name,
        **options,
    )


def serve_model(context):
    model = import_yolo()(context.work_directory / WEIGHTS_DIRECTORY / "last.pt")

    def predict_mask(image_path):
        [result] = model.predict(image_path, imgsz=context.input_size, device="cpu", verbose=False)
        return result.semantic_mask.data.numpy(), None

    serve_predictions(context, predict_mask)


if __name__ == "__main__":
    dispatch_command(train=train_model, serve=serve_model)
