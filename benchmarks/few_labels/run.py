"""Measure the validation mIoU that edgeseg and its peers reach from a few labels, in the same time.

    python benchmarks/few_labels/run.py --data rocole --labels 30 --work runs/few-labels --results few-labels.json

Each run draws its labels from the training split (see draws.py), and sees no other label. `edgeseg` also gets the other
training images, unlabeled. Every method is scored on the same validation images, at the size of their labels.
A record is appended to --results after each run, and runs that it already has are skipped. plot.py draws the file.
"""

import argparse
import datetime
import json
import os
import shlex
import subprocess
import sys
import tempfile
import time
from itertools import product
from pathlib import Path

import numpy as np
from draws import write_draw
from filelock import FileLock

from edgeseg.backends.registry import describe_machine
from edgeseg.core.concurrency import count_usable_cores
from edgeseg.core.metrics import compute_metrics
from edgeseg.core.model_spec import compute_input_size, parse_input_size
from edgeseg.core.serialization import write_json
from edgeseg.data.input_statistics import compute_median_shape

SCRIPT_DIRECTORY = Path(__file__).resolve().parent
PEERS_DIRECTORY = SCRIPT_DIRECTORY.parent / "peers"
sys.path.append(str(PEERS_DIRECTORY))

from preparation import create_peer_venv, write_resized_dataset  # noqa: E402
from results import OFFLINE_ENVIRONMENT  # noqa: E402

EDGESEG_METHODS = {
    "edgeseg": {"uses_unlabeled": True, "arguments": []},
    "edgeseg-labeled-only": {"uses_unlabeled": False, "arguments": []},
    "edgeseg-no-pretrained": {"uses_unlabeled": True, "arguments": ["--no-pretrained"]},
    "edgeseg-scratch": {"uses_unlabeled": False, "arguments": ["--no-pretrained"]},
}
PEER_METHODS = {
    "unet-resnet18": ["unet_runner.py", "resnet18.a1_in1k"],
    "unet-mobilenetv3": ["unet_runner.py", "mobilenetv3_large_100.ra_in1k"],
    "yolo-scratch": ["yolo_runner.py", "yolo26n-sem.yaml"],
    "yolo-pretrained": ["yolo_runner.py", "yolo26n-sem.pt"],
}
MIN_EPOCH_LENGTH = 128
"""A peer's few images are repeated to this count, so that its work at the end of each epoch takes little time."""


def run_timed_command(command, environment):
    """Run `command` with its output on stderr, and return its duration in seconds."""
    start_time = time.perf_counter()
    subprocess.run(command, env=environment, stdout=sys.stderr, check=True)
    return round(time.perf_counter() - start_time, 1)


def format_command(command, run_directory):
    """Return `command` as shell text, without this machine's paths."""
    text = shlex.join(["python", *map(str, command[1:])])
    return text.replace(f"{run_directory}/", "").replace(f"{SCRIPT_DIRECTORY.parents[1]}/", "")


def measure_edgeseg(settings, draw, run_directory, environment):
    method = EDGESEG_METHODS[settings["method"]]
    executable = [sys.executable, "-m", "edgeseg"]
    model_directory, json_path = run_directory / "run", run_directory / "val.json"
    arguments = ["--data", draw.labeled_directory, "--out", model_directory, *method["arguments"]]
    if method["uses_unlabeled"] and draw.unlabeled_samples:
        arguments += ["--unlabeled", draw.unlabeled_directory]
    for name in ("minutes", "epochs", "imgsz", "seed", "device"):
        if settings[name] is not None:
            arguments += [f"--{name}", str(settings[name])]
    command = [*executable, "train", *arguments, *shlex.split(settings["train_arguments"])]
    seconds = run_timed_command(command, environment)
    val_arguments = ["--data", draw.validation_directory, "--json", json_path, "--device", settings["device"]]
    run_timed_command([*executable, "val", model_directory, *val_arguments], environment)
    scores = json.loads(json_path.read_text())
    return command, seconds, scores["miou"], scores["iou"], scores["photos"]


def measure_peer(settings, draw, run_directory, environment, options):
    samples = draw.labeled_samples
    input_size = parse_input_size(options.imgsz) if options.imgsz else compute_input_size(compute_median_shape(samples))
    # Ultralytics requires a val split. It gets training images, and every peer is scored with its last weights.
    samples_by_split = {"train": samples * -(-MIN_EPOCH_LENGTH // len(samples)), "val": samples[:2]}
    write_resized_dataset(samples_by_split, draw.classes, input_size, run_directory / "small")
    job = {"data": str(draw.validation_directory), "size": input_size, "minutes": settings["minutes"]}
    (run_directory / "job.json").write_text(json.dumps(job))
    (run_directory / "settings").mkdir()
    environment = environment | OFFLINE_ENVIRONMENT | {"YOLO_CONFIG_DIR": str(run_directory / "settings")}
    environment["PYTHONPATH"] = os.pathsep.join(filter(None, [environment.get("PYTHONPATH"), str(PEERS_DIRECTORY)]))

    script_name, model_name = PEER_METHODS[settings["method"]]
    if settings["method"] == "yolo-pretrained":
        model_name = options.yolo_weights.resolve()
    python_path = (options.python or create_peer_venv(options.work)).absolute()
    worker_command = [python_path, SCRIPT_DIRECTORY / script_name, run_directory]
    command = [*worker_command, "train", model_name, str(settings["seed"]), settings["device"]]
    seconds = run_timed_command(command, environment)
    with tempfile.TemporaryDirectory(dir=run_directory) as mask_directory:
        image_paths = [str(sample.image_path) for sample in draw.validation_samples]
        request = json.dumps({"image_paths": image_paths, "mask_directory": mask_directory})
        subprocess.run(
            [*worker_command, "serve"], input=request.encode(), stdout=subprocess.DEVNULL, env=environment, check=True
        )
        mask_pairs = (
            (sample.load_mask(), np.load(f"{mask_directory}/{index}.npy").astype(np.uint8))
            for index, sample in enumerate(draw.validation_samples)
        )
        metrics = compute_metrics(mask_pairs, draw.classes.names)
    return command, seconds, metrics.miou, metrics.iou, metrics.photos


def measure_run(settings, dataset_path, options):
    """Train and score one method on one draw, in a new directory under --work, and return the record."""
    prefix = "{data}-{labels}-{seed}-{method}-".format(**settings)
    run_directory = Path(tempfile.mkdtemp(prefix=prefix, dir=options.work))
    label_count = None if settings["labels"] == "all" else settings["labels"]
    draw = write_draw(dataset_path, label_count, settings["seed"], run_directory)
    # edgeseg's cache starts empty, as on a user's first run. Downloaded weights stay available.
    model_cache = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"), "huggingface")
    environment = {"HF_HOME": str(model_cache), **os.environ}
    environment |= {"XDG_CACHE_HOME": str(run_directory / "cache"), "OMP_NUM_THREADS": str(settings["threads"])}
    if settings["method"] in EDGESEG_METHODS:
        command, seconds, miou, iou, image_count = measure_edgeseg(settings, draw, run_directory, environment)
    else:
        command, seconds, miou, iou, image_count = measure_peer(settings, draw, run_directory, environment, options)
    if image_count != len(draw.validation_samples):
        print(f"Only {image_count} of {len(draw.validation_samples)} validation images were scored.", file=sys.stderr)
    return settings | {
        "label_count": len(draw.labeled_samples),
        "command": format_command(command, run_directory).replace(str(run_directory), "."),
        "date": datetime.date.today().isoformat(),
        "machine": describe_machine(),
        "seconds": seconds,
        "validation_images": image_count,
        "miou": miou,
        "iou": iou,
    }


def read_records(results_path):
    return json.loads(results_path.read_text()) if results_path.exists() else []


def parse_label_count(text):
    if text != "all" and int(text) < 2:
        raise argparse.ArgumentTypeError(f"a label count must be all or at least 2, got {text}")
    return text if text == "all" else int(text)


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, nargs="+", required=True, help="datasets with train and val splits")
    parser.add_argument("--work", type=Path, required=True, help="the directory for the draws, models and peers' venv")
    parser.add_argument("--results", type=Path, required=True, help="the JSON file of records")
    parser.add_argument("--labels", type=parse_label_count, nargs="+", default=[30], help="counts, or all; default: 30")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2], help="the draws; default: 0 1 2")
    parser.add_argument("--methods", nargs="+", choices=[*EDGESEG_METHODS, *PEER_METHODS], default=["edgeseg"])
    duration = parser.add_mutually_exclusive_group()
    duration.add_argument("--minutes", type=float, default=10.0, help="the training time; default: %(default)s")
    duration.add_argument("--epochs", type=int, help="train edgeseg for this many epochs instead")
    parser.add_argument("--device", default="cpu", help="cpu or cuda; default: %(default)s")
    parser.add_argument("--imgsz", help="the input size of every method; default: the size that edgeseg derives")
    parser.add_argument("--train-arguments", default="", help="further arguments of `edgeseg train`, as one string")
    parser.add_argument("--python", type=Path, help="the interpreter of an existing venv with the peer toolkits")
    parser.add_argument("--yolo-weights", type=Path, help="Ultralytics' yolo26n-sem.pt, for yolo-pretrained")
    options = parser.parse_args()
    if options.epochs and PEER_METHODS.keys() & options.methods:
        parser.error("the peers train only by --minutes, not by --epochs")
    if "yolo-pretrained" in options.methods and not (options.yolo_weights and options.yolo_weights.is_file()):
        parser.error(f"yolo-pretrained needs the file --yolo-weights, got {options.yolo_weights}")
    options.work = options.work.resolve()
    return options


def main():
    options = parse_arguments()
    options.work.mkdir(parents=True, exist_ok=True)
    for dataset_path, labels, seed, method in product(options.data, options.labels, options.seeds, options.methods):
        settings = {
            "data": dataset_path.resolve().name,
            "labels": labels,
            "seed": seed,
            "method": method,
            "minutes": None if options.epochs else options.minutes,
            "epochs": options.epochs,
            "device": options.device,
            "threads": count_usable_cores(),
            "imgsz": options.imgsz,
            "train_arguments": options.train_arguments if method in EDGESEG_METHODS else "",
        }
        record = next((entry for entry in read_records(options.results) if settings.items() <= entry.items()), None)
        if record is None:
            record = measure_run(settings, dataset_path.resolve(), options)
            with FileLock(options.work / "results.lock"):  # Several invocations can share a GPU and a results file.
                write_json(options.results, [*read_records(options.results), record])
        print(
            "{data} {labels} labels, seed {seed}, {method}: mIoU {miou:.2%} in {seconds} s".format(**record), flush=True
        )


if __name__ == "__main__":
    main()
