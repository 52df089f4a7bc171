"""Starting and resuming a training run. All images and labels are read before any output is written."""

import logging
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

import msgspec
import torch

from edgeseg.artifacts.checkpoint import (
    BEST_CHECKPOINT_FILENAME,
    LAST_CHECKPOINT_FILENAME,
    Checkpoint,
    open_checkpoint,
)
from edgeseg.core.errors import EdgesegError, UsageError
from edgeseg.core.filesystem import find_existing_ancestor
from edgeseg.core.model_spec import Classes, ModelSpec
from edgeseg.core.output_directory import check_output_directory
from edgeseg.core.output_registry import FileRecord, record_files
from edgeseg.core.staged_outputs import stage_outputs
from edgeseg.core.system_info import raise_malloc_mmap_threshold
from edgeseg.data.dataset import DatasetPaths, load_dataset
from edgeseg.data.input_statistics import cache_untiled_examples, compute_input_limits, compute_input_scale
from edgeseg.data.samples import Sample
from edgeseg.models.registry import MODELS
from edgeseg.models.teacher import download_backbone_weights
from edgeseg.models.weights import read_tensors
from edgeseg.training.data import TrainingData, load_training_data, load_validation_cache
from edgeseg.training.distributed import DistributedContext, init_distributed
from edgeseg.training.history import FIGURES_DIRECTORY, HISTORY_FILENAME
from edgeseg.training.initial_weights import build_initial_network, open_parent_checkpoint
from edgeseg.training.plan import TrainingPlan
from edgeseg.training.recipes import TRAINING_RECIPES
from edgeseg.training.run_planning import plan_new_run, plan_resumed_run
from edgeseg.training.settings import Settings
from edgeseg.training.state import TrainingState
from edgeseg.training.teacher_labels import TEACHER_MASKS_FILENAME, TeacherLabeler
from edgeseg.training.train_step import TrainStep
from edgeseg.training.trainer import Trainer

RUN_OUTPUT_NAMES = (
    BEST_CHECKPOINT_FILENAME,
    TEACHER_MASKS_FILENAME,
    LAST_CHECKPOINT_FILENAME,
    HISTORY_FILENAME,
    FIGURES_DIRECTORY,
)
_EXISTING_RUN_HINT = "--resume or --overwrite"
logger = logging.getLogger(__name__)


def train(
    data: DatasetPaths,
    out: Path,
    settings: Settings,
    *,
    weights: Path | None = None,
    start_from: Path | str | None = None,
    unlabeled: Sequence[Path] = (),
    teacher_weights: Path | None = None,
    device: str = "auto",
    resume: bool = False,
    overwrite: bool = False,
) -> TrainingState:
    """Train a model, and write its checkpoints, history and figures to a run directory.

    Under `torchrun`, each process trains on a shard of the images, and only the main process writes files.

    Args:
        data: The dataset: its directory or its `data.yaml`. Several datasets are combined.
        out: The run directory.
        settings: The model, the input size, the duration and the other settings of the run.
        weights: A local `.safetensors` file for the pretrained encoder. By default, the weights are downloaded.
        start_from: A run directory, a checkpoint or the name of a shipped model to fine-tune. The classes may differ.
        unlabeled: Directories, images and videos without labels. A teacher labels them, together with the dataset's
            own unlabeled images, and the model trains on its masks too. A resumed run needs them again.
        teacher_weights: A local `.safetensors` file of DINOv2 for the teacher. By default, the weights are downloaded.
        device: `cpu`, `cuda`, `cuda:N`, or `auto` for a GPU if there is one.
        resume: Continue the run in `out`. Only `epochs` or `minutes` can differ from that run's settings.
        overwrite: Replace the run in `out` when the first checkpoint is saved. The user's own files there are kept.

    Returns:
        The state of the run. `history` has a record for each epoch, and `best` is the record of the validation
        that `best.safetensors` stores, with its `epoch`, `miou` and `iou` by class name.

    Raises:
        UsageError: If a setting is invalid, or if arguments conflict.
        EdgesegError: If the dataset or the weights cannot be read, `out` already contains a run or is in use by
            another process, an output to overwrite was edited, the run cannot be resumed, or training diverges.
    """
    settings.validate_fields()
    _validate_weights(settings, weights, start_from, resume)
    _validate_unlabeled(unlabeled, teacher_weights)
    _validate_run_directory(out, resume, overwrite)
    backbone_path = (teacher_weights or download_backbone_weights()) if unlabeled and not resume else None
    start_time = time.monotonic()
    parent = None if start_from is None else open_parent_checkpoint(Path(start_from))
    raise_malloc_mmap_threshold()
    with init_distributed(device) as distributed_context, ExitStack() as stack:
        if unlabeled and distributed_context.world_size > 1:
            raise UsageError("unlabeled (--unlabeled) needs a single process. Run it without torchrun.")
        outputs = None
        if distributed_context.is_main_process:
            outputs = stack.enter_context(
                stage_outputs(
                    out,
                    RUN_OUTPUT_NAMES,
                    overwrite,
                    resume=resume,
                    hint=_EXISTING_RUN_HINT,
                    read_unregistered_records=_record_run_files,
                )
            )
        dataset = load_dataset(data)
        last_checkpoint = open_checkpoint(out / LAST_CHECKPOINT_FILENAME) if resume else None
        if last_checkpoint is None:
            state, split = plan_new_run(settings, dataset, parent, bool(unlabeled), find_existing_ancestor(out))
        else:
            state, split = plan_resumed_run(settings, dataset, last_checkpoint)
            start_time -= state.history[-1].seconds
            if state.finished:
                # This call fails if the labels have changed, because the stored scores would then be invalid.
                load_validation_cache(split.require_samples("val"), last_checkpoint.spec, state, out)
                logger.info("%s has finished. To train it further, pass a larger --epochs or --minutes.", out)
                return state
            if state.plan.uses_teacher != bool(unlabeled):
                preposition = "with" if state.plan.uses_teacher else "without"
                raise UsageError(
                    f"{out} was started {preposition} --unlabeled, so resume it {preposition} that option."
                )

        stack.enter_context(_explain_out_of_memory(distributed_context.device, state.plan.batch))
        training_samples = split.require_samples("train")
        validation_samples = split.require_samples("val")
        if len(training_samples) < distributed_context.world_size:
            raise EdgesegError(
                f"{dataset.root} has {len(training_samples)} training images for {distributed_context.world_size} "
                "processes. Start fewer processes."
            )

        spec = _create_model_spec(state.plan, dataset.classes, training_samples)
        train_step = _create_train_step(state.plan, spec, distributed_context, weights, parent, last_checkpoint)
        if distributed_context.is_main_process:
            logger.info(
                "Training %s at %dx%d on %s in %s, with %d images and %d for validation.",
                spec.display_name,
                *spec.input_size,
                distributed_context.device,
                "bf16" if train_step.uses_bf16 else "fp32",
                len(training_samples),
                len(validation_samples),
            )

        training_data = load_training_data(training_samples, validation_samples, spec, state, distributed_context, out)
        run_directory = outputs.staging_directory if outputs else out
        split_record = split.to_record()
        if unlabeled:
            labeler = TeacherLabeler(unlabeled, data, split, spec, state.plan, find_existing_ancestor(out))
            if backbone_path:
                training_data.teacher_examples, split_record = labeler.create_examples(
                    training_data, backbone_path, distributed_context.device, run_directory
                )
            else:
                training_data.teacher_examples = labeler.restore_examples(out)
        if outputs:
            spec = _add_input_limits(spec, state.plan, training_samples, training_data, out)
            outputs.register_all_names()
        if not resume:
            state.preparation_seconds = time.monotonic() - start_time
        has_earlier_run = not resume

        def publish_outputs() -> None:
            nonlocal has_earlier_run
            if outputs:
                outputs.update_outputs(delete_earlier_outputs=has_earlier_run)
            has_earlier_run = False

        trainer = Trainer(
            run_directory=run_directory,
            spec=spec,
            split_record=split_record,
            state=state,
            train_step=train_step,
            distributed_context=distributed_context,
            training_data=training_data,
            start_time=start_time,
            publish_outputs=publish_outputs,
        )
        if resume and (best_path := out / BEST_CHECKPOINT_FILENAME).is_file():
            trainer.best_model = open_checkpoint(best_path).header, read_tensors(best_path)
        trainer.train_epochs()
    return state


@contextmanager
def _explain_out_of_memory(device: torch.device, batch_size: int) -> Iterator[None]:
    try:
        yield
    except torch.cuda.OutOfMemoryError as error:
        raise EdgesegError(
            f"{device} ran out of memory with a batch of {batch_size}. "
            "Use a smaller --batch or --imgsz, or stop other programs that use the GPU."
        ) from error


def _record_run_files(run_directory: Path) -> set[FileRecord]:
    """Return the current content of the outputs of a run that has no recorded hashes."""
    figure_paths = [f"{FIGURES_DIRECTORY}/{name}" for name in ("curves.png", "samples.jpg")]
    return record_files(run_directory, [*RUN_OUTPUT_NAMES, *figure_paths])


def _validate_weights(
    settings: Settings, weights_path: Path | None, start_from: Path | str | None, resume: bool
) -> None:
    for name, value in ("weights (--weights)", weights_path), ("start_from (--from)", start_from):
        if value and (resume or settings.pretrained is False):
            raise UsageError(f"{name} cannot be combined with --resume or --no-pretrained, got {value}.")
    if weights_path and start_from:
        raise UsageError("Set weights (--weights) or start_from (--from), not both.")


def _validate_unlabeled(sources: Sequence[Path], teacher_weights: Path | None) -> None:
    if teacher_weights and not sources:
        raise UsageError(f"teacher_weights (--teacher-weights) needs unlabeled (--unlabeled), got {teacher_weights}.")
    for path in (*sources, teacher_weights):
        if path and not path.exists():
            raise EdgesegError(f"{path} does not exist.")


def _validate_run_directory(run_directory: Path, resume: bool, overwrite: bool) -> None:
    if resume and overwrite:
        raise UsageError("Set resume (--resume) or overwrite (--overwrite), not both.")
    last_checkpoint_path = run_directory / LAST_CHECKPOINT_FILENAME
    if not resume:
        check_output_directory(run_directory, RUN_OUTPUT_NAMES, overwrite, _EXISTING_RUN_HINT)
    elif not last_checkpoint_path.is_file():
        raise EdgesegError(f"There is no {last_checkpoint_path} to resume from. Omit --resume to start a new run.")


def _create_model_spec(plan: TrainingPlan, classes: Classes, training_samples: Sequence[Sample]) -> ModelSpec:
    return ModelSpec(
        plan.model,
        classes,
        plan.size,
        plan.without,
        stride=MODELS[plan.model].stride,
        input_scale=plan.tile_scale or compute_input_scale(training_samples, plan.size),
        tiled=bool(plan.tile_scale),
    )


def _create_train_step(
    plan: TrainingPlan,
    spec: ModelSpec,
    distributed_context: DistributedContext,
    weights_path: Path | None,
    parent: Checkpoint | None,
    last_checkpoint: Checkpoint | None,
) -> TrainStep:
    """Build the network and its optimizers, and restore their state if `last_checkpoint` is not None."""
    torch.manual_seed(plan.seed)
    network = build_initial_network(spec, plan.pretrained and last_checkpoint is None, weights_path, parent)
    train_step = TrainStep(network, TRAINING_RECIPES[plan.recipe], plan.pretrained, distributed_context)
    if last_checkpoint is not None:
        train_step.load_resume_tensors(read_tensors(last_checkpoint.path))
    return train_step


def _add_input_limits(
    spec: ModelSpec,
    plan: TrainingPlan,
    training_samples: Sequence[Sample],
    training_data: TrainingData,
    run_directory: Path,
) -> ModelSpec:
    """Return `spec` with the limits that inference uses to detect images that differ from the training images."""
    # The limits apply to complete images, and the cache of a tiled model contains only tiles.
    if spec.tiled:
        examples = cache_untiled_examples(training_samples, spec, find_existing_ancestor(run_directory))
    else:  # The unlabeled images show more of the conditions that the model will meet than a few labeled ones do.
        examples = [example[:2] for example in training_data.labeled_examples + training_data.teacher_examples]
    augmentation = TRAINING_RECIPES[plan.recipe].augmentation
    input_limits = compute_input_limits(examples, spec, augmentation)
    return msgspec.structs.replace(spec, input_limits=input_limits)
