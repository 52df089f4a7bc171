"""Measures whether the images that `edgeseg select` picks improve a model more than as many random images.

    python benchmarks/selection.py DATASET --out DIR --epochs 100 --device cuda --jobs 3

For each seed, it trains on a draw of labels, adds selected or random images with their true labels, trains again from
the same initial weights, and scores each model on the dataset's validation split. It writes DIR/selection.json.
"""

import argparse
import csv
import json
import statistics
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from few_labels.draws import draw_samples, get_flat_filename, write_draw, write_labeled_dataset

from edgeseg.data.dataset import load_dataset

METHODS = ("selected", "random")


def run_edgeseg(*arguments):
    process = subprocess.run(
        [sys.executable, "-m", "edgeseg", *map(str, arguments)], capture_output=True, text=True, check=False
    )
    if process.returncode:
        raise SystemExit(f"edgeseg {arguments[0]} failed:\n{process.stdout}{process.stderr}")


def train_and_score(options, seed, draw, run_directory, *added_directories):
    """Return the validation mIoU in percent of a model that is trained on the draw and `added_directories`."""
    data_arguments = [item for path in (draw.labeled_directory, *added_directories) for item in ("--data", path)]
    train_arguments = [
        "--epochs",
        options.epochs,
        "--seed",
        seed,
        *(["--imgsz", options.imgsz] if options.imgsz else []),
    ]
    run_edgeseg("train", *data_arguments, *train_arguments, "--device", options.device, "--out", run_directory)
    score_path = run_directory / "val.json"
    run_edgeseg(
        "val", run_directory, "--data", draw.validation_directory, "--device", options.device, "--json", score_path
    )
    return 100 * json.loads(score_path.read_bytes())["miou"]


def select_samples(options, draw, directory):
    """Return the samples that `edgeseg select` picks with the run `directory`/initial."""
    output_directory = directory / "selection"
    arguments = ["--count", options.count, "--device", options.device, "--out", output_directory]
    run_edgeseg("select", directory / "initial", draw.unlabeled_directory, *arguments)
    with (output_directory / "selection.csv").open(encoding="utf-8", newline="") as file:
        filenames = {Path(row["source"]).name for row in csv.DictReader(file)}
    return [sample for sample in draw.unlabeled_samples if get_flat_filename(sample) in filenames]


def run_seed(options, classes, seed, draw):
    directory = draw.labeled_directory.parent
    result = {"seed": seed, "initial": train_and_score(options, seed, draw, directory / "initial"), "images": {}}
    samples_by_method = {
        "selected": select_samples(options, draw, directory),
        "random": draw_samples(draw.unlabeled_samples, options.count, seed)[0],
    }
    for method, samples in samples_by_method.items():
        write_labeled_dataset(samples, classes, directory / f"{method}-labels", "train")
        result[method] = train_and_score(options, seed, draw, directory / method, directory / f"{method}-labels")
        result["images"][method] = [sample.name for sample in samples]
    print(f"seed {seed}:", ", ".join(f"{key} {result[key]:.2f}" for key in ("initial", *METHODS)), flush=True)
    return result


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("dataset", type=Path)
    parser.add_argument("--out", type=Path, required=True, help="A new directory for the runs and the result.")
    parser.add_argument("--labels", type=int, default=30, help="The number of initial labels.")
    parser.add_argument("--count", type=int, default=20, help="The number of labels to add.")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--epochs", type=int, default=100)
    parser.add_argument("--imgsz")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--jobs", type=int, default=1, help="The number of seeds that run at once.")
    options = parser.parse_args()

    classes = load_dataset(options.dataset).classes
    draws = [write_draw(options.dataset, options.labels, seed, options.out / f"seed{seed}") for seed in options.seeds]
    with ThreadPoolExecutor(options.jobs) as executor:
        results = list(executor.map(partial(run_seed, options, classes), options.seeds, draws))
    means = {key: statistics.mean(result[key] for result in results) for key in ("initial", *METHODS)}
    settings = {key: getattr(options, key) for key in ("labels", "count", "epochs", "imgsz", "device")}
    summary = {"dataset": options.dataset.name, **settings, "mean_miou": means, "seeds": results}
    (options.out / "selection.json").write_text(json.dumps(summary, indent=2))
    print("mean:", ", ".join(f"{key} {value:.2f}" for key, value in means.items()))


if __name__ == "__main__":
    main()
