"""Compare edgeseg with Ultralytics and smp, with the same images, input size, threads and training time.

    python benchmarks/peers/run.py --data coffee --imgsz 256x512 --work runs/peers-coffee --shipped coffee

The peer toolkits are installed in a separate venv in --work. Trained models are kept there, so an interrupted benchmark
resumes. Each variant runs in a separate process, and the timings are interleaved, so that drift affects all equally.
The results are written to peers.json in --work.
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import cycle, islice
from pathlib import Path

import default_toolchain
import numpy as np
from preparation import create_peer_venv, write_resized_dataset
from results import OFFLINE_ENVIRONMENT, write_peer_results

from edgeseg.core.metrics import compute_metrics
from edgeseg.core.model_spec import parse_input_size
from edgeseg.data.dataset import load_dataset
from edgeseg.data.splits import DatasetSplit
from edgeseg.severity.agreement import compute_agreement
from edgeseg.severity.measure import measure_area

SCRIPT_DIRECTORY = Path(__file__).resolve().parent
VARIANTS_BY_TOOLKIT = {
    "edgeseg": ["openvino", "onnxruntime"],
    "yolo": ["openvino-int8", "openvino-fp32", "onnxruntime-fp32"],
    "unet": default_toolchain.VARIANTS,
}
INPUT_DIRECTORY_NAME = "images"
OUTPUT_DIRECTORY_NAME = "out"
LATENCY_ROUND_COUNT = 5
LATENCY_IMAGE_COUNT = 20


@dataclass(frozen=True)
class WorkerLauncher:
    """The builder of worker command lines. The toolkit `shipped` is edgeseg's worker with `shipped_model`."""

    work_directory: Path
    peer_python_path: Path
    shipped_model: str | None

    def build_command(self, toolkit, *arguments):
        if toolkit == "shipped":
            return self.build_command("edgeseg", *arguments, self.shipped_model)
        python_path = sys.executable if toolkit == "edgeseg" else self.peer_python_path
        return [python_path, SCRIPT_DIRECTORY / f"{toolkit}_worker.py", self.work_directory, *arguments]


def write_job_settings(work_directory, job_settings):
    """Write `job.json` for the workers, or exit if that file already has different settings."""
    job_path = work_directory / "job.json"
    if job_path.exists() and job_path.read_text() != json.dumps(job_settings):
        sys.exit(
            f"{work_directory} contains a benchmark with the settings {job_path.read_text()}. Choose another --work."
        )
    job_path.write_text(json.dumps(job_settings))


def train_and_export(launcher, toolkit):
    """Run each step that has no marker file from an earlier invocation."""
    for step in ("train", "export"):
        marker_path = launcher.work_directory / f"{toolkit}.{step}.done"
        if not marker_path.exists():
            subprocess.run(launcher.build_command(toolkit, step), check=True)
            marker_path.touch()


def send_request(worker, **request):
    print(json.dumps(request), file=worker.stdin, flush=True)
    return json.loads(worker.stdout.readline())


def compute_accuracy(mask_pairs, classes):
    """Return the IoU and the severity agreement of an iterable of (ground truth, predicted) masks."""
    severity_pairs = []

    def record_severities():
        for mask_pair in mask_pairs:
            severity_pairs.append([measure_area(np.uint8(mask), classes).severity_percent or 0 for mask in mask_pair])
            yield mask_pair

    metrics = compute_metrics(record_severities(), classes.names)
    row = {"miou": metrics.miou, "iou": metrics.iou}
    agreement = compute_agreement(severity_pairs)
    if agreement.concordance:
        row |= {"severity_error": agreement.mean_absolute_error.value, "concordance": agreement.concordance.value}
    return row


def measure_cases(launcher, cases, samples, classes):
    """Return the accuracy and the median single-image latencies of each (toolkit, variant) in `cases`."""
    image_paths = [str(sample.image_path) for sample in samples]
    rows = {}
    workers = {}
    timings = {case: [] for case in cases}
    with ExitStack() as stack, tempfile.TemporaryDirectory() as mask_directory:
        # The workers start sequentially, because automatic selection measures latency while a model loads.
        # The accuracy pass also serves as the warm-up.
        for case in cases:
            toolkit, variant = case
            command = launcher.build_command(toolkit, "serve", variant)
            workers[case] = stack.enter_context(
                subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
            )
            send_request(workers[case], image_paths=image_paths, mask_directory=mask_directory)
            mask_pairs = (
                (sample.load_mask(), np.load(f"{mask_directory}/{index}.npy")) for index, sample in enumerate(samples)
            )
            rows[case] = compute_accuracy(mask_pairs, classes)
        for _ in range(LATENCY_ROUND_COUNT):
            for case, worker in workers.items():
                timings[case] += send_request(worker, image_paths=image_paths[:LATENCY_IMAGE_COUNT])
    for case, row in rows.items():
        row |= {key: statistics.median(timing[key] for timing in timings[case]) for key in timings[case][0]}
    return rows


def build_directory_commands(launcher, rows):
    """Return the commands that segment a directory: one for each edgeseg backend, and one for the fastest YOLO."""
    commands = {}
    edgeseg_toolkit = "shipped" if launcher.shipped_model else "edgeseg"
    model = launcher.shipped_model or launcher.work_directory / "bundle"
    executable = Path(sys.executable).with_name("edgeseg")
    predict_command = [executable, "predict", model, INPUT_DIRECTORY_NAME, "--out", OUTPUT_DIRECTORY_NAME]
    for toolkit, backend in rows:
        if toolkit == edgeseg_toolkit:
            commands[toolkit, backend] = [*predict_command, "--backend", backend]
    yolo_latencies = {variant: row["file_ms"] for (toolkit, variant), row in rows.items() if toolkit == "yolo"}
    if yolo_latencies:
        fastest_variant = min(yolo_latencies, key=yolo_latencies.get)
        commands["yolo", fastest_variant] = launcher.build_command(
            "yolo", "directory", fastest_variant, INPUT_DIRECTORY_NAME, OUTPUT_DIRECTORY_NAME
        )
    return commands


def time_directory_commands(commands, samples, work_directory, image_count, round_count):
    """Return the median duration of each command, in seconds, on a directory of `image_count` images."""
    durations = {case: [] for case in commands}
    with tempfile.TemporaryDirectory(dir=work_directory) as temp_directory:
        input_directory = Path(temp_directory, INPUT_DIRECTORY_NAME)
        output_directory = Path(temp_directory, OUTPUT_DIRECTORY_NAME)
        input_directory.mkdir()
        for index, sample in enumerate(islice(cycle(samples), image_count)):
            shutil.copyfile(sample.image_path, input_directory / f"{index}{sample.image_path.suffix}")
        for _ in range(round_count):
            for case, command in commands.items():
                start_time = time.perf_counter()
                subprocess.run(command, cwd=temp_directory, check=True, capture_output=True)
                durations[case].append(time.perf_counter() - start_time)
                assert len(list(output_directory.rglob("*.png"))) == image_count
                shutil.rmtree(output_directory)
    return {case: statistics.median(case_durations) for case, case_durations in durations.items()}


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, required=True, help="the dataset")
    parser.add_argument("--imgsz", required=True, help="the input size, as HEIGHTxWIDTH")
    parser.add_argument("--work", type=Path, required=True, help="the directory for the venv, models and results")
    parser.add_argument("--minutes", type=float, default=7, help="the training time of each toolkit")
    parser.add_argument("--toolkits", default=",".join(VARIANTS_BY_TOOLKIT), help="default: %(default)s")
    parser.add_argument("--shipped", help="the name of a shipped model to measure in addition to the trained models")
    parser.add_argument("--python", type=Path, help="the interpreter of an existing venv with the peer toolkits")
    parser.add_argument("--train-only", action="store_true", help="stop after training and export")
    parser.add_argument(
        "--directory-images", type=int, default=500, help="the image count of the directory benchmark; 0 skips it"
    )
    parser.add_argument("--directory-rounds", type=int, default=3, help="the repetitions of the directory benchmark")
    return parser.parse_args()


def main():
    options = parse_arguments()
    work_directory = options.work.resolve()
    input_size = parse_input_size(options.imgsz)
    toolkits = options.toolkits.split(",")

    (work_directory / "settings").mkdir(parents=True, exist_ok=True)
    os.environ.update(OFFLINE_ENVIRONMENT, YOLO_CONFIG_DIR=str(work_directory / "settings"))
    peer_python_path = (options.python or create_peer_venv(work_directory)).absolute()
    launcher = WorkerLauncher(work_directory, peer_python_path, options.shipped)
    split = DatasetSplit(load_dataset(options.data))
    job_settings = {"data": str(options.data.resolve()), "size": input_size, "minutes": options.minutes}
    write_job_settings(work_directory, job_settings)
    if not (work_directory / "small/data.yaml").exists():
        samples_by_split = {name: split.require_samples(name) for name in ("train", "val")}
        write_resized_dataset(samples_by_split, split.dataset.classes, input_size, work_directory / "small")

    for toolkit in toolkits:
        train_and_export(launcher, toolkit)
    if options.train_only:
        return

    samples = split.require_samples("val")
    cases = [("shipped", backend) for backend in VARIANTS_BY_TOOLKIT["edgeseg"]] if options.shipped else []
    cases += [(toolkit, variant) for toolkit in toolkits for variant in VARIANTS_BY_TOOLKIT[toolkit]]
    rows = measure_cases(launcher, cases, samples, split.dataset.classes)
    if options.directory_images > 0:
        commands = build_directory_commands(launcher, rows)
        durations = time_directory_commands(
            commands, samples, work_directory, options.directory_images, options.directory_rounds
        )
        for case, duration_seconds in durations.items():
            rows[case]["folder_seconds"] = duration_seconds

    published_settings = job_settings | {"data": options.data.resolve().name}
    write_peer_results(work_directory / "peers.json", peer_python_path, published_settings, rows)


if __name__ == "__main__":
    main()
