"""Tests of pretrained weights, `--from`, `--unlabeled`, and training on a small validation split."""

import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest

pytest.importorskip("torch")

import timm
import torch
from helpers.cli import run_cli
from PIL import Image
from safetensors.torch import load_file, save_file

from edgeseg.artifacts.checkpoint import open_checkpoint
from edgeseg.core.model_spec import Classes, ModelSpec
from edgeseg.data.dataset import load_dataset
from edgeseg.data.synthetic import generate_leaf_image, write_synthetic_dataset
from edgeseg.imaging.io import write_image
from edgeseg.models.registry import PACKAGED_WEIGHTS_DIRECTORY
from edgeseg.models.teacher import BACKBONE_NAME
from edgeseg.models.weights import load_network
from edgeseg.training.batches import BatchLoader
from edgeseg.training.initial_weights import build_initial_network, match_classes, open_parent_checkpoint
from edgeseg.training.run import train
from edgeseg.training.run_planning import plan_new_run
from edgeseg.training.settings import Settings
from edgeseg.training.trainer import Trainer

pytestmark = pytest.mark.xdist_group("training.test_few_labels")

SMALL_RUN_OPTIONS = {"imgsz": 64, "batch": 2, "device": "cpu"}
LESION_CLASSES = Classes(("soil", "rust", "foliage", "ruler"), {"rust": "lesion", "foliage": "leaf", "ruler": None})


@pytest.fixture
def no_network(monkeypatch):
    def fail_download(*arguments):
        raise ConnectionError

    monkeypatch.setattr("huggingface_hub.hf_hub_download", fail_download)


@pytest.fixture(scope="module")
def teacher_run(tmp_path_factory):
    """A run with `--unlabeled` that was interrupted after its first epoch, and its options."""
    directory = tmp_path_factory.mktemp("teacher")
    write_synthetic_dataset(directory / "dataset", 6, (64, 64))
    unlabeled_directory = shutil.copytree(directory / "dataset/images", directory / "unlabeled")
    for seed in range(100, 104):
        write_image(unlabeled_directory / f"new{seed}.jpg", generate_leaf_image(seed, (64, 64))[0])
    backbone = timm.create_model(BACKBONE_NAME)  # Random weights, so that the test needs no download.
    save_file({name: tensor.half() for name, tensor in backbone.state_dict().items()}, directory / "dino.safetensors")
    options = {"data": directory / "dataset", "out": directory / "run", "unlabeled": unlabeled_directory}
    original_train_epoch = Trainer._train_epoch

    def interrupt_second_epoch(trainer, update_progress):
        if trainer.state.history:
            raise KeyboardInterrupt
        return original_train_epoch(trainer, update_progress)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Trainer, "_train_epoch", interrupt_second_epoch)
        result = run_cli(
            "train", teacher_weights=directory / "dino.safetensors", epochs=2, **options, **SMALL_RUN_OPTIONS
        )
    assert result.exit_code == 130, result.output
    return SimpleNamespace(options=options, output=result.output)


def test_train_labels_only_the_images_that_are_not_in_the_dataset(teacher_run):
    assert "The teacher labelled 4 of the 4 inputs" in teacher_run.output
    assert len(open_checkpoint(teacher_run.options["out"] / "best.safetensors").split_record["unlabeled"]) == 4


def test_train_with_a_teacher_saves_the_plain_network(teacher_run):
    network = load_network(open_checkpoint(teacher_run.options["out"] / "best.safetensors"))
    assert network.state_dict().keys() == load_file(PACKAGED_WEIGHTS_DIRECTORY / "edge.safetensors").keys()


def test_train_resumes_with_the_stored_teacher_masks(teacher_run, tmp_path, monkeypatch, no_network):
    run_directory = shutil.copytree(teacher_run.options["out"], tmp_path / "run")
    example_counts = record_example_counts(monkeypatch)

    run_cli("train", resume=True, **teacher_run.options | {"out": run_directory}).assert_success()

    assert example_counts == [6 + 4]
    assert len(open_checkpoint(run_directory / "last.safetensors").split_record["unlabeled"]) == 4


def test_train_does_not_resume_without_the_unlabeled_images(teacher_run):
    result = run_cli("train", resume=True, data=teacher_run.options["data"], out=teacher_run.options["out"])

    assert result.exit_code == 2
    assert "was started with --unlabeled" in result.output


def test_train_names_the_teacher_file_without_a_network(small_dataset_directory, tmp_path, no_network):
    result = run_cli("train", data=small_dataset_directory, out=tmp_path / "run", unlabeled=small_dataset_directory)

    result.assert_failure(f"model.safetensors from https://huggingface.co/timm/{BACKBONE_NAME}")
    assert not (tmp_path / "run").exists()


def record_example_counts(monkeypatch):
    example_counts = []
    original_iterate_batches = BatchLoader.iterate_batches

    def iterate_batches(loader, examples, *arguments):
        example_counts.append(len(examples))
        return original_iterate_batches(loader, examples, *arguments)

    monkeypatch.setattr(BatchLoader, "iterate_batches", iterate_batches)
    return example_counts


def test_train_scores_a_small_drawn_split_before_it_trains_on_it(
    small_dataset_directory, tmp_path, monkeypatch, no_network
):
    example_counts = record_example_counts(monkeypatch)

    state = train(small_dataset_directory, tmp_path / "run", Settings(size=(64, 64), batch=2, epochs=4), device="cpu")

    header = open_checkpoint(tmp_path / "run/best.safetensors").header
    assert example_counts == [5, 5, 5, 6]
    assert [record.miou is None for record in state.history] == [False, False, False, True]
    assert (header.origin.epoch, header.origin.pretrained, header.validation.trained_on_validation) == (4, True, True)
    assert header.validation.miou == state.history[2].miou == state.best.miou
    outputs = {"json": tmp_path / "val.json", "html": tmp_path / "val.html"}
    run_cli("val", tmp_path / "run", data=small_dataset_directory, **outputs).assert_success()
    scores = json.loads(outputs["json"].read_text())
    assert (scores["miou"], scores["is_stored"]) == (state.best.miou, True)
    assert "from before it trained on those images" in outputs["html"].read_text()
    extension = run_cli("train", data=small_dataset_directory, out=tmp_path / "run", resume=True, epochs=9)
    assert (extension.exit_code, "could not be scored" in extension.output) == (2, True)


def test_plan_new_run_holds_out_no_pretraining_image(small_dataset_directory, tmp_path, monkeypatch):
    dataset = load_dataset(small_dataset_directory)
    [first_draw] = plan_new_run(Settings(), dataset, None, False, tmp_path)[1].list_samples("val")
    (tmp_path / "edge-fingerprints.txt").write_text(dataset.matches.fingerprints[first_draw.content_hash])
    monkeypatch.setattr("edgeseg.training.initial_weights.PACKAGED_WEIGHTS_DIRECTORY", tmp_path)

    _, split = plan_new_run(Settings(), dataset, None, False, tmp_path)

    assert first_draw in split.list_samples("train")


@pytest.mark.parametrize("pretrained", [True, False])
@pytest.mark.parametrize("disabled_modules", [(), ("aca",)], ids=["complete", "without_aca"])
def test_build_initial_network_loads_the_packaged_weights(pretrained, disabled_modules):
    packaged_tensors = load_file(PACKAGED_WEIGHTS_DIRECTORY / "edge.safetensors")

    network = build_initial_network(ModelSpec("edge", LESION_CLASSES, (64, 64), disabled_modules), pretrained)

    assert torch.equal(network.state_dict()["up.2.0.weight"], packaged_tensors["up.2.0.weight"]) == pretrained


def test_match_classes_prefers_the_name_to_the_role():
    parent_classes = Classes(
        ("background", "leaf", "scab", "rust"), {"leaf": "leaf", "scab": "lesion", "rust": "lesion"}
    )
    assert match_classes(LESION_CLASSES, parent_classes) == [0, 3, 1, None]


def test_build_initial_network_keeps_the_parents_scores_for_matching_classes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    parent = open_parent_checkpoint(Path("coffee"))
    pixels = torch.from_numpy(generate_leaf_image(0, (64, 64))[0])[None]

    network = build_initial_network(ModelSpec("edge", LESION_CLASSES, (64, 64)), True, parent=parent).eval()

    torch.testing.assert_close(
        network(pixels)[0][:, :3], load_network(parent)(pixels)[0][:, [0, 2, 1]], atol=1e-3, rtol=0
    )


def test_train_from_a_run_inherits_its_architecture_and_its_training_images(run_directory, tmp_path):
    for seed in range(100, 104):
        image, mask = generate_leaf_image(seed, (64, 64))
        for kind, array in ("images", image), ("masks", mask.clip(0, 1)):
            (tmp_path / "new" / kind).mkdir(parents=True, exist_ok=True)
            Image.fromarray(array).save(tmp_path / "new" / kind / f"{seed}.png")
    options = SMALL_RUN_OPTIONS | {"data": tmp_path / "new", "out": tmp_path / "run", "from": run_directory}

    run_cli("train", epochs=1, **options).assert_success()

    checkpoint, parent = (open_checkpoint(path / "best.safetensors") for path in (tmp_path / "run", run_directory))
    assert (checkpoint.spec.model, len(checkpoint.spec.classes.names)) == ("ffae-unet-16", 2)
    assert len(checkpoint.split_record["unlabeled"]) >= len(parent.split_record["train"])


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        pytest.param({"from": "coffee", "model": "ehpnet"}, "is a model of edge", id="other_architecture"),
        pytest.param({"from": "coffee", "no_pretrained": True}, "cannot be combined", id="no_pretrained"),
        pytest.param({"from": "missing"}, "does not exist", id="missing_parent"),
        pytest.param({"unlabeled": "missing"}, "does not exist", id="missing_source"),
        pytest.param({"teacher_weights": "dino.safetensors"}, "needs unlabeled", id="teacher_without_source"),
    ],
)
def test_train_rejects_invalid_options(small_dataset_directory, tmp_path, options, expected_message):
    result = run_cli("train", data=small_dataset_directory, out=tmp_path / "run", **options)

    assert result.exit_code != 0
    assert expected_message in result.output
    assert not (tmp_path / "run").exists()


def test_train_from_a_bundle_names_the_checkpoint(small_dataset_directory, bundle_directory, tmp_path):
    options = {"data": small_dataset_directory, "out": tmp_path / "run", "from": bundle_directory}
    run_cli("train", **options).assert_failure("Pass the run directory or the checkpoint")
