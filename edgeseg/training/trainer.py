"""The training loop: it runs epochs until the plan's limit, validates the network and saves checkpoints."""

import copy
import logging
import math
import time
import timeit
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

import msgspec
import torch

from edgeseg.artifacts.checkpoint import (
    BEST_CHECKPOINT_FILENAME,
    CHECKPOINT_FORMAT_VERSION,
    LAST_CHECKPOINT_FILENAME,
    TRAINING_STATE_METADATA_KEY,
    CheckpointHeader,
)
from edgeseg.backends.pytorch import PyTorchRunner
from edgeseg.core import progress
from edgeseg.core.errors import EdgesegError
from edgeseg.core.metrics import ValidationScore, summarize_confusions
from edgeseg.core.model_spec import ModelOrigin, ModelSpec, SplitRecord
from edgeseg.core.types import RgbImage
from edgeseg.core.version import __version__
from edgeseg.data.input_cache import InputCache
from edgeseg.imaging.pipeline import RunBatch
from edgeseg.models.registry import count_macs, count_parameters
from edgeseg.models.weights import NETWORK_KEY_PREFIX, extract_prefixed_tensors, save_checkpoint
from edgeseg.severity.agreement import compute_severity_error
from edgeseg.training.batches import BatchLoader
from edgeseg.training.data import TrainingData
from edgeseg.training.distributed import DistributedContext
from edgeseg.training.feature_limits import add_feature_limits, count_forward_passes
from edgeseg.training.history import write_history_csv, write_learning_curves, write_sample_overlays
from edgeseg.training.recipes import TRAINING_RECIPES
from edgeseg.training.state import EpochRecord, TrainingState
from edgeseg.training.train_step import TrainStep

TRAINING_TO_VALIDATION_RATIO = 15
"""With `minutes`, the training time between two validations is at least this multiple of the validation time."""
MAX_CHECKPOINT_COUNT = 100
"""With `epochs`, a longer run is validated and saved this many times, and not after each epoch."""
VALIDATION_RELEASE_FRACTION = 0.7
MAX_RESERVED_FRACTION = 0.25
"""With `minutes`, at most this fraction of the time is reserved for fitting the feature limits."""
logger = logging.getLogger(__name__)


@dataclass
class Trainer:
    """The training loop of one process. The loop updates `state` in place.

    Attributes:
        start_time: The `time.monotonic` value at the start of the run. For a resumed run, the value is moved back by
            the training time that the run has already used.
        publish_outputs: Is called after each checkpoint, when all files in `run_directory` are complete.
        best_model: The header and the tensors of `best.safetensors`, once it exists.
    """

    run_directory: Path
    spec: ModelSpec
    split_record: SplitRecord
    state: TrainingState
    train_step: TrainStep
    distributed_context: DistributedContext
    training_data: TrainingData
    start_time: float
    publish_outputs: Callable[[], None] = lambda: None
    best_model: tuple[CheckpointHeader, Mapping[str, torch.Tensor]] | None = None
    _checkpoint_seconds: float = 0.0
    _feature_limits_seconds: float = 0.0
    _last_checkpoint_time: float = -math.inf

    def train_epochs(self) -> None:
        """Train until the plan's `epochs` or `minutes` is reached.

        Raises:
            EdgesegError: If the mean loss of an epoch is not finite.
        """
        with progress.start_progress_task("Training") as update_progress:
            while not self.state.finished:
                self.state.history.append(self._train_epoch(update_progress))
                self.state.finished = self.distributed_context.broadcast_value(self._compute_progress() >= 1)
                if self.training_data.validation_cache is not None and self._is_checkpoint_due():
                    self._save_progress(self.training_data.validation_cache)

    def _compute_progress(self, epoch_fraction: float = 0.0) -> float:
        """Return the completed fraction of the run, after `epoch_fraction` of the current epoch."""
        plan = self.state.plan
        if not plan.minutes:
            return (len(self.state.history) + epoch_fraction) / (plan.epochs or 1)
        # The time limit includes the final validation and the fitting of the feature limits.
        reserved_seconds = 1.2 * self._checkpoint_seconds + min(
            self._feature_limits_seconds, MAX_RESERVED_FRACTION * 60 * plan.minutes
        )
        available_seconds = 60 * plan.minutes - self.state.preparation_seconds - reserved_seconds
        elapsed_seconds = time.monotonic() - self.start_time - self.state.preparation_seconds
        return elapsed_seconds / available_seconds if available_seconds > 0 else 1.0

    def _is_release_due(self) -> bool:
        """Return whether the validation images are to be scored for the last time, and then trained on."""
        is_pending = self.state.plan.releases_validation and self.state.held_out_score is None
        progress_fraction = self._compute_progress()
        is_next_epoch_last = progress_fraction * (1 + 1 / len(self.state.history)) >= 0.999
        is_late = progress_fraction >= VALIDATION_RELEASE_FRACTION or is_next_epoch_last
        return is_pending and is_late and not self.state.finished

    def _is_checkpoint_due(self) -> bool:
        if self.state.finished or self._is_release_due():
            return True
        if self.state.plan.epochs:
            return len(self.state.history) % math.ceil(self.state.plan.epochs / MAX_CHECKPOINT_COUNT) == 0
        training_seconds = time.monotonic() - self._last_checkpoint_time
        return training_seconds > TRAINING_TO_VALIDATION_RATIO * self._checkpoint_seconds

    def _train_epoch(self, update_progress: progress.ProgressCallback) -> EpochRecord:
        plan, context, crop_size = self.state.plan, self.distributed_context, self.training_data.crop_size
        recipe = TRAINING_RECIPES[plan.recipe]
        epoch_number = len(self.state.history) + 1
        examples = self.training_data.list_epoch_examples(include_validation=self.state.held_out_score is not None)
        step_count = context.broadcast_value(math.ceil(len(examples) / plan.batch))
        output_sizes = (
            crop_size if self._compute_progress(step / step_count) < recipe.crop_phase_fraction else plan.size
            for step in range(step_count)
        )
        loader = BatchLoader(recipe, len(self.spec.classes.names), plan.batch, context.device)
        batches = loader.iterate_batches(examples, output_sizes, step_count, [plan.seed, context.rank, epoch_number])
        self.train_step.network.train()
        losses: list[torch.Tensor] = []
        for step, batch in enumerate(batches):
            progress_fraction = min(context.broadcast_value(self._compute_progress(step / step_count)), 1.0)
            if progress_fraction == 1 and losses:
                break
            losses.append(self.train_step.train_batch(batch, progress_fraction))
            update_progress(progress_fraction, f"epoch {epoch_number}")
        mean_loss = torch.stack(losses).mean().item()
        if not math.isfinite(mean_loss):
            raise EdgesegError(
                f"Training diverged in epoch {epoch_number}: the loss is {mean_loss}. "
                "Try another --recipe or a larger --batch."
            )
        return EpochRecord(
            epoch=epoch_number,
            seconds=time.monotonic() - self.start_time,
            learning_rate=recipe.learning_rate * recipe.schedule(progress_fraction),
            loss=mean_loss,
        )

    def _estimate_feature_limits_time(self, image: RgbImage, run_batch: RunBatch) -> None:
        image_count = len(self.training_data.labeled_examples) + len(self.training_data.teacher_examples)
        forward_seconds = min(timeit.repeat(lambda: run_batch([image]), repeat=2, number=1))
        pass_count = count_forward_passes(self.train_step.network, image_count)
        self._feature_limits_seconds = 2 * forward_seconds * pass_count  # The factor covers the augmentation.

    def _validate_network(self, validation_cache: InputCache, run_batch: RunBatch) -> ValidationScore:
        """Score the network, add the result to the latest epoch's record, and release the images if that is due."""
        class_names = self.spec.classes.names
        image_confusions = validation_cache.count_confusions(run_batch, len(class_names))
        self._estimate_feature_limits_time(validation_cache.inputs[0], run_batch)
        metrics = summarize_confusions(image_confusions, class_names)
        record = msgspec.structs.replace(self.state.history[-1], miou=metrics.miou, iou=metrics.iou)
        self.state.history[-1] = record
        logger.info(
            "Epoch %d: loss %.3f, validation mIoU %.4f, lowest IoU %s %.4f%s",
            record.epoch,
            record.loss,
            metrics.miou,
            *metrics.worst_class,
            " (best)" if self.state.best is record and not self.state.plan.releases_validation else "",
        )
        score = metrics.to_validation_score(compute_severity_error(image_confusions, self.spec.classes))
        if self._is_release_due():
            self.state.held_out_score = msgspec.structs.replace(
                score, trained_on_validation=True, image_confusions=image_confusions.tolist()
            )
            logger.info("The rest of the run also trains on the %d validation images.", score.image_count)
        return score

    def _save_progress(self, validation_cache: InputCache) -> None:
        """Validate the network while there are held-out images, and write the checkpoints and the progress reports."""
        checkpoint_start_time = time.monotonic()
        state, class_names = self.state, self.spec.classes.names
        run_batch = PyTorchRunner(self.train_step.evaluation_network.eval()).run_batch
        if state.held_out_score:
            score, is_best = state.held_out_score, True
            logger.info("Epoch %d: loss %.3f", state.history[-1].epoch, state.history[-1].loss)
        else:
            score = self._validate_network(validation_cache, run_batch)
            if is_best := state.best is state.history[-1]:
                write_sample_overlays(self.run_directory, validation_cache, run_batch)

        header = self._create_header(score)
        if is_best:
            self.best_model = (
                header,
                {name: tensor.clone() for name, tensor in self.train_step.get_network_tensors().items()},
            )
        if self.best_model and state.finished:
            self.best_model = self._add_feature_limits(*self.best_model), self.best_model[1]
        if self.best_model and (is_best or state.finished):
            save_checkpoint(self.run_directory / BEST_CHECKPOINT_FILENAME, *self.best_model)
        metadata = {TRAINING_STATE_METADATA_KEY: msgspec.json.encode(state).decode()}
        last_path = self.run_directory / LAST_CHECKPOINT_FILENAME
        save_checkpoint(last_path, header, self.train_step.get_resume_tensors(), **metadata)
        write_history_csv(self.run_directory, state.history, class_names)
        write_learning_curves(self.run_directory, state.history, class_names)
        self.publish_outputs()
        self._last_checkpoint_time = time.monotonic()
        self._checkpoint_seconds = self._last_checkpoint_time - checkpoint_start_time

    def _add_feature_limits(self, header: CheckpointHeader, tensors: Mapping[str, torch.Tensor]) -> CheckpointHeader:
        """Return `header` with the feature limits of the network whose weights are `tensors`."""
        network = copy.deepcopy(self.train_step.evaluation_network)
        network.load_state_dict(extract_prefixed_tensors(NETWORK_KEY_PREFIX, tensors))
        examples = self.training_data.labeled_examples + self.training_data.teacher_examples
        spec = add_feature_limits(header.spec, network, [example.image for example in examples])
        return msgspec.structs.replace(header, spec=spec)

    def _create_header(self, score: ValidationScore) -> CheckpointHeader:
        plan = self.state.plan
        origin = ModelOrigin(
            edgeseg=__version__,
            recipe=plan.recipe,
            pretrained=plan.pretrained,
            seed=plan.seed,
            epoch=len(self.state.history),
            val_miou=score.miou,
            parameters=count_parameters(self.train_step.network),
            macs=count_macs(self.spec),
        )
        return CheckpointHeader(CHECKPOINT_FORMAT_VERSION, self.spec, origin, self.split_record, score)
