"""The entry point of a benchmark, which measures its cases sequentially with the same images and thread count."""

import datetime
import logging
from collections.abc import Sequence
from pathlib import Path

from edgeseg.artifacts.loading import open_model
from edgeseg.backends.registry import describe_machine
from edgeseg.benchmarks.cases import plan_benchmark_cases, select_common_held_out_sets
from edgeseg.benchmarks.measure import WARMUP_RUN_COUNT, BenchmarkConfig, measure_case
from edgeseg.benchmarks.report import write_benchmark_report
from edgeseg.benchmarks.results import BENCHMARK_FORMAT_VERSION, BENCHMARK_RESULTS_FILENAME, BenchmarkResults
from edgeseg.core.concurrency import count_usable_cores, run_in_subprocess
from edgeseg.core.hashing import compute_sha256
from edgeseg.core.progress import track_progress
from edgeseg.core.serialization import write_json
from edgeseg.core.staged_outputs import write_directory_atomically
from edgeseg.data.dataset import DatasetPaths, list_dataset_paths
from edgeseg.data.synthetic import generate_leaf_image
from edgeseg.imaging.io import open_image, write_image
from edgeseg.inference.validation import TrainedOnValidationError
from edgeseg.reporting.html import REPORT_FILENAME

logger = logging.getLogger(__name__)


def _get_dataset_names(data: DatasetPaths) -> list[str]:
    return [(path.parent if path.is_file() else path).resolve().name for path in list_dataset_paths(data)]


def benchmark(
    paths: Sequence[Path],
    out: Path,
    data: DatasetPaths | None = None,
    *,
    split: str = "val",
    backends: Sequence[str] = (),
    precisions: Sequence[str] = (),
    runs: int = 100,
    sustain: float = 0,
    threads: int | None = None,
    device: str = "cpu",
    leaf: Path | None = None,
    overwrite: bool = False,
) -> BenchmarkResults:
    """Measure the speed and accuracy of models, and write `results.json` and `report.html`.

    Each combination of model, backend and precision runs in a new process, and becomes one row of the results.

    Args:
        paths: The models: bundles, run directories, checkpoints, or the names of shipped models.
        out: The output directory.
        data: The path of a dataset directory or a `data.yaml` file, or several such paths. If it is None, only the
            speed is measured, on a synthetic image.
        split: The split to time and score. Only the images that are held out from all models are used.
        backends: The backends to measure. By default, all installed backends are measured. "auto" measures only the
            fastest.
        precisions: The precisions to measure. By default, all are measured. "auto" measures only the fastest.
        runs: The number of timed images for each row.
        sustain: The seconds of sustained load for each row, to reveal thermal throttling.
        threads: The number of CPU threads, or None for all usable cores.
        device: The PyTorch device that runs a checkpoint, such as "cpu" or "cuda:0".
        leaf: A model that segments the leaf, to run together with each model in `paths`.
        overwrite: Replace the results of a previous benchmark in `out`, unless they were edited.

    Returns:
        The content of `results.json`.

    Raises:
        EdgesegError: A model or the dataset cannot be loaded, a model has none of the requested backends or
            precisions, no model has one of them, the models have no held-out image in common, or `out` has
            files that must not be replaced.
    """
    threads = threads or count_usable_cores()
    models = [open_model(path) for path in paths]
    output_names = BENCHMARK_RESULTS_FILENAME, REPORT_FILENAME
    with write_directory_atomically(out, output_names, overwrite) as staging_directory:
        held_out_sets = []
        try:
            if data:
                held_out_sets = select_common_held_out_sets(models, open_model(leaf) if leaf else None, data, split)
        except TrainedOnValidationError as error:
            logger.warning("Only the speed is measured. %s", error)
        # The description is stored in results.json, so its wording is part of that format.
        if data and held_out_sets:
            samples = held_out_sets[0].samples
            image_paths = [sample.image_path for sample in samples]
            description = f"{len(image_paths)} {split} images of {' and '.join(_get_dataset_names(data))}"
        else:
            samples = []
            image_paths = [staging_directory / "synthetic.jpg"]
            write_image(image_paths[0], generate_leaf_image(0, (1080, 1920))[0])
            description = "a drawn leaf, with no labels"
        with open_image(image_paths[0]) as first_image:
            description += f" (the first is a {first_image.width}x{first_image.height} {first_image.format})"

        cases = plan_benchmark_cases(models, held_out_sets or [None] * len(models), backends, precisions, threads)
        config = BenchmarkConfig(image_paths, runs, sustain, threads, device, leaf)
        out_of_memory_hint = "Use a smaller model or smaller images."
        rows = [
            run_in_subprocess(f"Measuring {case.name}", out_of_memory_hint, measure_case, case, config)
            for case in track_progress(cases, "Measuring", len(cases))
        ]
        results = BenchmarkResults(
            format=BENCHMARK_FORMAT_VERSION,
            date=datetime.date.today().isoformat(),
            machine=describe_machine(),
            threads=threads,
            runs=runs,
            warm_up=WARMUP_RUN_COUNT,
            images_description=description,
            images_sha256=compute_sha256(" ".join(sorted(sample.content_hash for sample in samples)).encode()),
            rows=rows,
        )
        write_json(staging_directory / BENCHMARK_RESULTS_FILENAME, results)
        write_benchmark_report(staging_directory / REPORT_FILENAME, [results])
    return results
