"""One experiment: a suite's row with one seed on one dataset. Each step caches its result in the run directory."""

from dataclasses import dataclass
from pathlib import Path

import msgspec

from edgeseg import Segmenter
from edgeseg.artifacts.checkpoint import LAST_CHECKPOINT_FILENAME, open_checkpoint
from edgeseg.backends.registry import load_graph_runner
from edgeseg.core.filesystem import write_file_atomically
from edgeseg.core.hashing import compute_sha256
from edgeseg.core.serialization import write_json
from edgeseg.data.config import read_dataset_config
from edgeseg.data.dataset import load_dataset
from edgeseg.data.input_cache import InputCache
from edgeseg.data.splits import load_split_for_model
from edgeseg.export.recipe import Recipe
from edgeseg.export.torch_export import export_checkpoint_graph
from edgeseg.export.variants import VariantBuilder
from edgeseg.inference.validation import compute_held_out_metrics, held_out
from edgeseg.quantization.calibration import load_calibration_images
from edgeseg.quantization.config import CalibrationConfig
from edgeseg.training.run import train
from edgeseg.training.settings import DEFAULT_MODEL, Settings

PRECISIONS = ("fp32", "int8")
METRIC_KEYS = ("miou", "iou", "mpa", "dice", "accuracy", "f1", "photos")


@dataclass(frozen=True)
class ExperimentDataset:
    """A dataset and its cache key, which is a hash of the images, their splits and the classes."""

    name: str
    path: Path
    cache_key: str


def _list_leaf_class_names(dataset_config, classes):
    """Return the names, as the label files have them, of the classes that are part of a leaf."""
    has_roles = any(classes.roles.values())
    label_names = set(dataset_config.get_class_names())
    leaf_class_names = []
    for class_name in classes.names[1:]:
        if classes.roles.get(class_name) or not has_roles:
            leaf_class_names += {class_name} | (set(dataset_config.merge.get(class_name, ())) & label_names)
    return sorted(leaf_class_names)


def prepare_dataset(dataset_path, task, work_directory):
    """Return the dataset for `task`. For `outlines`, write a configuration that merges all leaf classes into one."""
    dataset_config, _, root = read_dataset_config(dataset_path)
    root = root.resolve()
    if task == "outlines":
        leaf_class_names = _list_leaf_class_names(dataset_config, load_dataset(dataset_path).classes)
        merged_config = msgspec.structs.replace(
            dataset_config, path=str(root), merge={"leaf": leaf_class_names}, roles={}
        )
        dataset_path = work_directory / f"{root.name}-{compute_sha256(str(root).encode())[:8]}.yaml"
        write_json(dataset_path, merged_config)  # JSON is valid YAML.
    dataset = load_dataset(dataset_path)
    sample_keys = sorted((sample.content_hash, sample.split) for sample in dataset.samples)
    return ExperimentDataset(root.name, dataset_path, compute_sha256(repr([dataset.classes, sample_keys]).encode()))


def _read_or_compute_json(cache_path, compute_value):
    if not cache_path.exists():
        write_json(cache_path, compute_value())
    return msgspec.json.decode(cache_path.read_bytes())


class Experiment:
    """A training run and its measurements. They use the last epoch, so that epoch selection biases no row."""

    def __init__(self, settings: Settings, dataset: ExperimentDataset, work_directory: Path):
        self.settings = settings
        self.dataset = dataset
        cache_key = compute_sha256(msgspec.json.encode([settings, dataset.cache_key]))
        self.run_directory = work_directory / f"{settings.model or DEFAULT_MODEL}-{cache_key[:12]}"
        self.checkpoint_path = self.run_directory / LAST_CHECKPOINT_FILENAME

    def get_training_result(self):
        """Return the model's size and learning curve, and train the model if there is no cached result."""
        return _read_or_compute_json(self.run_directory / "trained.json", self._train_model)

    def get_scores(self, dataset):
        """Return the metrics on the validation split of `dataset`, and compute them if they are not cached."""
        cache_path = self.run_directory / f"scores-{dataset.cache_key[:12]}.json"
        return _read_or_compute_json(cache_path, lambda: self._compute_scores(dataset))

    def get_export_result(self):
        """Return the INT8 mIoU, and export the graphs if there is no cached result."""
        return _read_or_compute_json(self.run_directory / "exported.json", self._export_graphs)

    def get_graph_path(self, precision):
        return self.run_directory / f"{precision}.onnx"

    def _train_model(self):
        state = train(self.dataset.path, self.run_directory, self.settings, resume=self.checkpoint_path.exists())
        origin = open_checkpoint(self.checkpoint_path).origin
        return {
            "parameters": origin.parameters,
            "macs": origin.macs,
            "size": state.plan.size,
            "training_seconds": round(state.history[-1].seconds),
            "curve": [round(record.miou, 5) for record in state.history if record.miou is not None],
        }

    def _compute_scores(self, dataset):
        with Segmenter(self.checkpoint_path, "torch", "fp32") as segmenter:
            held_out_set = held_out(segmenter.models, segmenter.classes, dataset.path, "val")
            metrics = msgspec.to_builtins(compute_held_out_metrics(segmenter, held_out_set))
        return {key: metrics[key] for key in METRIC_KEYS}

    def _export_graphs(self):
        """Write the CPU graphs of `edgeseg export`, without the accuracy gate that moves layers out of INT8."""
        checkpoint = open_checkpoint(self.checkpoint_path)
        spec = checkpoint.spec
        calibration_config = CalibrationConfig()
        split = load_split_for_model(self.dataset.path, spec.classes, checkpoint.split_record, checkpoint.origin.seed)
        calibration_images = load_calibration_images(split, spec, calibration_config, self.run_directory)
        variant_builder = VariantBuilder(
            export_checkpoint_graph(checkpoint), calibration_images, Recipe(("cpu",), PRECISIONS), calibration_config
        )
        for precision in PRECISIONS:
            with write_file_atomically(self.get_graph_path(precision)) as temp_path:
                temp_path.write_bytes(variant_builder.build_graph("cpu", precision).SerializeToString())
        int8_runner = load_graph_runner(self.get_graph_path("int8").read_bytes(), "onnxruntime", "cpu")
        validation_cache = InputCache.from_model_spec(
            split.require_samples("val"), spec, self.run_directory, keep_full_masks=True
        )
        return {"int8_miou": validation_cache.evaluate_runner(int8_runner.run_batch, spec.classes.names).miou}
