"""Tests of `edgeseg train`: new runs, resumed runs, distributed runs and errors."""

import csv
import json
import os
import shutil
import subprocess
import sys
from types import SimpleNamespace

import pytest

pytest.importorskip("torch")

import torch
from helpers.cli import build_argv, run_cli
from helpers.files import hash_directory_files
from helpers.images import enlarge_leaf_masks
from safetensors.torch import load_file

from edgeseg.artifacts.checkpoint import open_checkpoint
from edgeseg.data.synthetic import write_synthetic_dataset
from edgeseg.training import train_step
from edgeseg.training.run import RUN_OUTPUT_NAMES
from edgeseg.training.trainer import Trainer

pytestmark = pytest.mark.xdist_group("training.test_run")

SMALL_RUN_OPTIONS = {"model": "ffae-unet-16", "imgsz": 64, "batch": 2, "device": "cpu"}


def read_history(run_directory):
    with (run_directory / "history.csv").open() as file:
        return list(csv.DictReader(file))


def read_best_miou(run_directory):
    return max(float(row["miou"]) for row in read_history(run_directory))


def test_train_reaches_a_high_validation_miou(run_directory):
    assert read_best_miou(run_directory) > 0.8


def test_train_saves_the_epoch_with_the_highest_miou(run_directory, dataset_directory, tmp_path):
    json_path = tmp_path / "val.json"

    run_cli("val", run_directory, data=dataset_directory, json=json_path, device="cpu").assert_success()

    assert json.loads(json_path.read_text())["miou"] == pytest.approx(read_best_miou(run_directory), abs=1e-9)


def test_train_writes_figures(run_directory):
    assert {path.name for path in (run_directory / "figures").glob("[!.]*")} == {"curves.png", "samples.jpg"}


def test_train_resumed_after_an_interrupt_equals_an_uninterrupted_run(small_dataset_directory, tmp_path, monkeypatch):
    # The input is wide enough for the recipe to train on crops.
    options = SMALL_RUN_OPTIONS | {"data": small_dataset_directory, "epochs": 4, "imgsz": "64x160"}
    uninterrupted_directory = tmp_path / "uninterrupted"
    resumed_directory = tmp_path / "resumed"
    run_cli("train", out=uninterrupted_directory, **options).assert_success()
    original_train_epoch = Trainer._train_epoch

    def interrupt_third_epoch(trainer, update_progress):
        record = original_train_epoch(trainer, update_progress)
        if record.epoch == 3:
            raise KeyboardInterrupt
        return record

    with monkeypatch.context() as patch:
        patch.setattr(Trainer, "_train_epoch", interrupt_third_epoch)
        assert run_cli("train", out=resumed_directory, **options).exit_code != 0
    assert len(read_history(resumed_directory)) == 2

    run_cli("train", data=small_dataset_directory, out=resumed_directory, resume=True, device="cpu").assert_success()

    for filename in ("best.safetensors", "last.safetensors"):
        expected_tensors = load_file(uninterrupted_directory / filename)
        torch.testing.assert_close(load_file(resumed_directory / filename), expected_tensors, rtol=0, atol=0)


@pytest.fixture(scope="module")
def finished_run(tmp_path_factory):
    """A finished run of one epoch, its dataset, and the dataset's file hashes before training."""
    directory = tmp_path_factory.mktemp("finished")
    dataset_directory = directory / "dataset"
    write_synthetic_dataset(dataset_directory, 6, (64, 64))
    dataset_hashes = hash_directory_files(dataset_directory)
    run_cli("train", data=dataset_directory, out=directory / "run", epochs=1, **SMALL_RUN_OPTIONS).assert_success()
    return SimpleNamespace(directory=directory, dataset_directory=dataset_directory, dataset_hashes=dataset_hashes)


@pytest.fixture
def path_options(finished_run, tmp_path):
    """The `data` and `out` options for a copy of the finished run and its dataset."""
    directory = shutil.copytree(finished_run.directory, tmp_path / "copy")
    return {"data": directory / "dataset", "out": directory / "run"}


def test_train_does_not_modify_the_dataset(finished_run):
    assert hash_directory_files(finished_run.dataset_directory) == finished_run.dataset_hashes


@pytest.mark.parametrize(
    ("options", "expected_exit_code", "expected_message"),
    [
        pytest.param(SMALL_RUN_OPTIONS | {"epochs": 1}, 1, "--resume or --overwrite", id="new_run"),
        pytest.param({"resume": True, "model": "ehpnet"}, 2, "started with model=ffae-unet-16", id="different_model"),
        pytest.param({"resume": True}, 0, "has finished", id="same_duration"),
        pytest.param({"resume": True, "minutes": 1e-6}, 2, "--minutes) is the new total", id="shorter_duration"),
    ],
)
def test_train_does_not_modify_a_finished_run(path_options, options, expected_exit_code, expected_message):
    original_hashes = hash_directory_files(path_options["out"])

    result = run_cli("train", **path_options, **options)

    assert result.exit_code == expected_exit_code, result.output
    assert expected_message in result.output
    assert hash_directory_files(path_options["out"]) == original_hashes


def test_train_rejects_a_second_process_on_the_same_directory(small_dataset_directory, tmp_path, monkeypatch):
    options = SMALL_RUN_OPTIONS | {"data": small_dataset_directory, "out": tmp_path / "run", "epochs": 1}

    def start_second_run(data):
        monkeypatch.undo()
        run_cli("train", **options).assert_failure("Another process is writing")
        raise KeyboardInterrupt

    monkeypatch.setattr("edgeseg.training.run.load_dataset", start_second_run)

    assert run_cli("train", **options).exit_code == 130


@pytest.mark.parametrize("has_hashes", [True, False], ids=["current", "released"])
def test_train_overwrite_keeps_the_users_figure(path_options, has_hashes):
    run_directory = path_options["out"]
    if not has_hashes:
        (run_directory / ".edgeseg-best.safetensors").write_text("\n".join(RUN_OUTPUT_NAMES))
    (run_directory / "figures/poster.png").write_text("user")
    expected_paths = set(run_directory.rglob("*"))

    run_cli("train", overwrite=True, epochs=1, seed=1, **path_options, **SMALL_RUN_OPTIONS).assert_success()

    assert set(run_directory.rglob("*")) == expected_paths
    assert open_checkpoint(run_directory / "best.safetensors").origin.seed == 1


def test_train_overwrite_rejects_an_edited_history(path_options):
    (path_options["out"] / "history.csv").write_text("user")

    result = run_cli("train", overwrite=True, epochs=1, **path_options, **SMALL_RUN_OPTIONS)

    result.assert_failure("have changed", "history.csv")


def test_train_resume_keeps_an_edited_history(path_options):
    (path_options["out"] / "history.csv").write_text("user")

    run_cli("train", resume=True, epochs=2, **path_options).assert_success()

    assert (path_options["out"] / "kept-1/history.csv").read_text() == "user"


@pytest.mark.skipif(sys.platform != "linux", reason="other systems require Unicode filenames")
def test_train_resumes_in_a_directory_with_an_undecodable_name(path_options):
    run_directory = path_options["out"].rename(path_options["out"].with_name(os.fsdecode(b"caf\xe9")))

    run_cli("train", data=path_options["data"], out=run_directory, resume=True, epochs=2).assert_success()


def test_train_explains_a_lack_of_gpu_memory(path_options, monkeypatch):
    def raise_out_of_memory(*arguments):
        raise torch.cuda.OutOfMemoryError

    monkeypatch.setattr(train_step.TrainStep, "train_batch", raise_out_of_memory)

    run_cli("train", resume=True, epochs=2, **path_options).assert_failure("smaller --batch")


def test_train_resume_extends_a_finished_run(path_options):
    run_cli("train", resume=True, epochs=2, **path_options).assert_success()

    assert [row["epoch"] for row in read_history(path_options["out"])] == ["1", "2"]


@pytest.mark.parametrize("epoch_count", [1, 2], ids=["same_duration", "longer_duration"])
def test_train_resume_rejects_changed_labels(path_options, epoch_count):
    enlarge_leaf_masks(path_options["data"])

    run_cli("train", resume=True, epochs=epoch_count, **path_options).assert_failure("labels have changed")


def test_train_resume_rejects_a_removed_image(path_options):
    (path_options["data"] / "images/leaf000.jpg").unlink()
    (path_options["data"] / "masks/leaf000.png").unlink()

    run_cli("train", resume=True, epochs=2, **path_options).assert_failure("no longer has the classes and images")


def test_train_completes_the_schedule_within_minutes(small_dataset_directory, tmp_path):
    run_cli(
        "train", data=small_dataset_directory, out=tmp_path / "run", minutes=0.06, **SMALL_RUN_OPTIONS
    ).assert_success()

    last_row = read_history(tmp_path / "run")[-1]
    assert open_checkpoint(tmp_path / "run/best.safetensors").origin.epoch == int(last_row["epoch"])
    assert float(last_row["learning_rate"]) < 5e-4


@pytest.mark.parametrize("uses_bf16", [False, True], ids=["fp32", "bf16"])
@pytest.mark.parametrize(
    ("model_name", "recipe_name"),
    [
        pytest.param("ffae-unet-16", "ffae-unet", id="ffae_unet_recipe"),
        pytest.param("edge", "ehpnet", id="ehpnet_recipe_on_edge"),
        pytest.param("ehpnet-mobilenetv2", "ehpnet", id="ehpnet_recipe"),
    ],
)
def test_train_runs_the_papers_recipes(
    small_dataset_directory, tmp_path, monkeypatch, model_name, recipe_name, uses_bf16
):
    monkeypatch.setattr(train_step, "has_native_bf16", lambda device: uses_bf16)
    options = SMALL_RUN_OPTIONS | {"model": model_name, "recipe": recipe_name, "no_pretrained": True, "batch": 5}

    run_cli("train", data=small_dataset_directory, out=tmp_path / "run", epochs=1, **options).assert_success()

    assert open_checkpoint(tmp_path / "run/best.safetensors").origin.recipe == recipe_name
    assert 0 < float(read_history(tmp_path / "run")[0]["loss"]) < 10


@pytest.mark.gpu
@pytest.mark.parametrize("model_name", ["edge", "ffae-unet-16", "ehpnet-resnet18"])
def test_train_on_a_gpu_produces_a_model_for_both_devices(dataset_directory, tmp_path, model_name):
    options = SMALL_RUN_OPTIONS | {"model": model_name, "device": "cuda", "no_pretrained": True, "batch": 4}
    json_path = tmp_path / "val.json"

    run_cli("train", data=dataset_directory, out=tmp_path / "run", epochs=15, **options).assert_success()

    for device in ("cpu", "cuda"):
        run_cli("val", tmp_path / "run", data=dataset_directory, device=device, json=json_path).assert_success()
        assert json.loads(json_path.read_text())["miou"] > 0.8


def run_distributed_training(dataset_directory, run_directory, **options):
    """Train in two processes, and assert that both succeed and that only one prints the summary."""
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    argv = build_argv("train", data=dataset_directory, out=run_directory, **SMALL_RUN_OPTIONS, **options)
    command = [*torchrun, "--nproc-per-node=2", "-m", "edgeseg", *argv]
    process = subprocess.run(command, capture_output=True, text=True, timeout=200)
    assert process.returncode == 0, process.stderr
    assert process.stdout.count("The best epoch") == 1


@pytest.fixture(scope="module")
def distributed_run_directory(dataset_directory, tmp_path_factory):
    run_directory = tmp_path_factory.mktemp("distributed") / "run"
    run_distributed_training(dataset_directory, run_directory, epochs=2)
    return run_directory


def test_train_shards_the_images_between_processes(distributed_run_directory):
    step_count = load_file(distributed_run_directory / "last.safetensors")["optimiser.head.delta.step"]

    # The run has 2 epochs of 32 images, and each of 2 processes has a batch size of 2.
    assert step_count == 2 * 32 / (2 * 2)


def test_train_stops_all_processes_at_the_time_limit(distributed_run_directory, dataset_directory, tmp_path):
    run_directory = shutil.copytree(distributed_run_directory, tmp_path / "run")
    elapsed_seconds = float(read_history(run_directory)[-1]["seconds"])

    run_distributed_training(dataset_directory, run_directory, resume=True, minutes=(elapsed_seconds + 5) / 60)

    assert len(read_history(run_directory)) > 2


def test_train_fails_without_output_if_the_weights_download_fails(small_dataset_directory, tmp_path):
    environment = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path / "empty")}
    argv = build_argv("train", data=small_dataset_directory, out=tmp_path / "run", model="ehpnet")

    process = subprocess.run([sys.executable, "-m", "edgeseg", *argv], capture_output=True, text=True, env=environment)

    assert process.returncode == 1
    assert all(option in process.stderr for option in ("--weights", "--no-pretrained"))
    assert not (tmp_path / "run").exists()


def truncate_image(dataset_directory):
    image_path = dataset_directory / "images/leaf003.jpg"
    image_path.write_bytes(image_path.read_bytes()[:900])


def remove_images(dataset_directory):
    shutil.rmtree(dataset_directory / "images")


@pytest.mark.parametrize(
    ("corrupt_dataset", "expected_phrases"),
    [
        pytest.param(truncate_image, ("leaf003.jpg", "cut short"), id="truncated_image"),
        pytest.param(remove_images, ("has no images",), id="no_images"),
    ],
)
def test_train_fails_without_output_on_an_invalid_dataset(
    small_dataset_directory, tmp_path, corrupt_dataset, expected_phrases
):
    corrupt_dataset(small_dataset_directory)

    result = run_cli("train", data=small_dataset_directory, out=tmp_path / "run", **SMALL_RUN_OPTIONS)

    result.assert_failure(*expected_phrases)
    assert list(tmp_path.iterdir()) == [small_dataset_directory]


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        pytest.param({"imgsz": "250x500"}, "256x512", id="invalid_size"),
        pytest.param({"imgsz": "big"}, "height x width", id="malformed_size"),
        pytest.param({"model": "unet"}, "ffae-unet-16", id="unknown_model"),
        pytest.param({"without": "sram"}, "agm, fesm", id="module_of_another_model"),
        pytest.param({"epochs": 1, "minutes": 1}, "not both", id="epochs_and_minutes"),
        pytest.param({"minutes": "nan"}, "--minutes", id="nan_minutes"),
        pytest.param({"device": "tpu"}, "cuda:N", id="unknown_device"),
    ],
)
def test_train_rejects_invalid_options(small_dataset_directory, tmp_path, options, expected_message):
    result = run_cli("train", data=small_dataset_directory, out=tmp_path / "run", **SMALL_RUN_OPTIONS | options)

    result.assert_failure(expected_message, exit_code=2)
