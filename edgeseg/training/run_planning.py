"""The state and the dataset split with which a new or resumed run starts."""

from pathlib import Path

import msgspec

from edgeseg.artifacts.checkpoint import TRAINING_STATE_METADATA_KEY, Checkpoint
from edgeseg.core.errors import EdgesegError, UsageError
from edgeseg.core.model_spec import compute_input_size
from edgeseg.core.serialization import decode_json
from edgeseg.data.class_resolution import validate_roles
from edgeseg.data.dataset import Dataset
from edgeseg.data.input_statistics import compute_median_shape
from edgeseg.data.split_record import LEAKED_SPLIT_NAME, add_unlabeled_images
from edgeseg.data.splits import DatasetSplit
from edgeseg.models.registry import MODELS
from edgeseg.training.initial_weights import find_pretraining_images
from edgeseg.training.plan import TrainingPlan, create_training_plan, resume_training_plan
from edgeseg.training.settings import Settings
from edgeseg.training.size_selection import OUTLINE_INPUT_SIDE, is_outline_task
from edgeseg.training.state import TrainingState

OUTLINE_MODELS = ("edge", "edge-large")
"""The models whose default input size depends on the labels. The others keep that of their paper."""
MAX_RELEASED_VALIDATION_IMAGES = 7
"""A drawn validation split of at most this size is trained on after it has been scored."""


def _inherit_architecture(settings: Settings, parent: Checkpoint) -> Settings:
    spec = parent.spec
    disabled_modules = spec.disabled_modules if settings.without is None else settings.without
    if (settings.model or spec.model) != spec.model or set(disabled_modules) != set(spec.disabled_modules):
        raise UsageError(
            f"start_from (--from) is a model of {spec.display_name}. Omit model (--model) and without (--without)."
        )
    return msgspec.structs.replace(settings, model=spec.model, without=spec.disabled_modules)


def plan_new_run(
    settings: Settings, dataset: Dataset, parent: Checkpoint | None, uses_teacher: bool, temp_directory: Path
) -> tuple[TrainingState, DatasetSplit]:
    """Return the initial state and the split. No image that the starting weights trained on is held out."""
    validate_roles(dataset.classes)
    if parent:
        settings = _inherit_architecture(settings, parent)
    plan = create_training_plan(settings, dataset.samples, has_parent=parent is not None, uses_teacher=uses_teacher)
    parent_record = parent.split_record if parent else {}
    if plan.pretrained and MODELS[plan.model].has_packaged_weights and (not parent or parent.origin.pretrained):
        parent_record = add_unlabeled_images(parent_record, find_pretraining_images(plan.model, dataset))
    parent_score = parent.header.validation if parent else None
    split = DatasetSplit(
        dataset,
        seed=plan.seed,
        parent_record=parent_record,
        parent_trained_on_validation=bool(parent_score and parent_score.trained_on_validation),
    )
    has_few_labels = split.is_validation_drawn and len(split.list_samples("val")) <= MAX_RELEASED_VALIDATION_IMAGES
    if plan.model in OUTLINE_MODELS and not settings.size and not settings.tile_scale:
        training_samples = split.require_samples("train")
        if is_outline_task(training_samples, plan.size, len(dataset.classes.names), temp_directory):
            outline_size = compute_input_size(compute_median_shape(training_samples), OUTLINE_INPUT_SIDE)
            plan = msgspec.structs.replace(plan, size=outline_size)
    return TrainingState(msgspec.structs.replace(plan, releases_validation=has_few_labels)), split


def plan_resumed_run(
    settings: Settings, dataset: Dataset, last_checkpoint: Checkpoint
) -> tuple[TrainingState, DatasetSplit]:
    """Return the stored state and split, with the run extended if `settings` has a new duration."""
    run_directory = last_checkpoint.path.parent
    if TRAINING_STATE_METADATA_KEY not in last_checkpoint.metadata:
        raise EdgesegError(f"{last_checkpoint.path} contains no training state. Start a new run.")
    state_json = last_checkpoint.metadata[TRAINING_STATE_METADATA_KEY]
    state = decode_json(state_json, TrainingState, last_checkpoint.path, "Start a new run.")
    plan = resume_training_plan(settings, state.plan, run_directory)
    if plan != state.plan:
        _validate_new_duration(plan, state, run_directory)
        state = msgspec.structs.replace(state, plan=plan, finished=False)
    split = DatasetSplit(dataset, last_checkpoint.split_record, plan.seed, is_resumed=True)
    if not _matches_checkpoint(dataset, last_checkpoint):
        raise EdgesegError(f"{dataset.root} no longer has the classes and images of {run_directory}. Start a new run.")
    return state, split


def _validate_new_duration(plan: TrainingPlan, state: TrainingState, run_directory: Path) -> None:
    if state.held_out_score:
        raise UsageError(
            f"{run_directory} has trained on its validation images, so a longer run could not be scored. "
            "Start a new run with the larger --epochs or --minutes."
        )
    if plan.minutes:
        unit, completed, requested = "minutes", state.history[-1].seconds / 60, plan.minutes
    else:
        unit, completed, requested = "epochs", len(state.history), plan.epochs or 0
    if requested <= completed:
        raise UsageError(
            f"{unit} (--{unit}) is the new total, and must exceed the {completed:.4g} {unit} that {run_directory} "
            f"has completed, got {requested}."
        )


def _matches_checkpoint(dataset: Dataset, checkpoint: Checkpoint) -> bool:
    """Return whether `dataset` has the classes, and the training and validation images, that `checkpoint` records."""
    split_record = checkpoint.split_record
    current_hashes = {sample.content_hash for sample in dataset.samples if sample.split != "test"}
    current_hashes.difference_update(split_record["test"], split_record.get(LEAKED_SPLIT_NAME, ()))
    recorded_hashes = {*split_record["train"], *split_record["val"]}
    return dataset.classes.names == checkpoint.spec.classes.names and current_hashes == recorded_hashes
