"""Resolution of the requested settings into the plan of a new or resumed run."""

import math
from collections.abc import Sequence
from pathlib import Path

import msgspec

from edgeseg.core.errors import UsageError
from edgeseg.core.model_spec import compute_input_size
from edgeseg.core.types import Size
from edgeseg.data.input_statistics import compute_median_shape
from edgeseg.data.samples import Sample
from edgeseg.models.registry import get_model_entry
from edgeseg.training.recipes import DEFAULT_EPOCHS, MIN_DEFAULT_STEPS, TRAINING_RECIPES
from edgeseg.training.settings import DEFAULT_MODEL, Settings

_FIELDS_FIXED_ON_RESUME = ("model", "size", "without", "recipe", "batch", "seed", "pretrained", "tile_scale")


class TrainingPlan(msgspec.Struct, frozen=True):
    """The fields of `Settings` with all defaults resolved. Exactly one of `epochs` and `minutes` is set."""

    model: str
    size: Size
    without: tuple[str, ...]
    recipe: str
    batch: int
    seed: int
    pretrained: bool
    epochs: int | None
    minutes: float | None
    tile_scale: float | None = None
    uses_teacher: bool = False
    """Whether the run also trains on unlabeled images."""
    releases_validation: bool = False
    """Whether the last part of the run also trains on the validation images, after they have been scored."""


def _normalize_module_names(module_names: Sequence[str]) -> tuple[str, ...]:
    return tuple(sorted(set(module_names)))


def create_training_plan(
    settings: Settings, samples: Sequence[Sample], *, has_parent: bool = False, uses_teacher: bool = False
) -> TrainingPlan:
    """Return the plan of a new run. The median shape of `samples` determines the default input size."""
    model_name = settings.model or DEFAULT_MODEL
    recipe_name = settings.recipe or "default"
    entry = get_model_entry(model_name, settings.without or ())
    batch_size = settings.batch or TRAINING_RECIPES[recipe_name].batch_size
    has_weights = has_parent or entry.has_packaged_weights or entry.encoder is not None
    default_epochs = DEFAULT_EPOCHS
    if not uses_teacher and not settings.tile_scale:  # Otherwise, an epoch has many more inputs than `samples`.
        default_epochs = max(DEFAULT_EPOCHS, math.ceil(MIN_DEFAULT_STEPS * batch_size / len(samples)))
    input_size = settings.size
    if not input_size:
        image_shape = (entry.input_side, entry.input_side) if settings.tile_scale else compute_median_shape(samples)
        input_size = compute_input_size(image_shape, entry.input_side)
    return TrainingPlan(
        model=model_name,
        size=input_size,
        without=_normalize_module_names(settings.without or ()),
        recipe=recipe_name,
        batch=batch_size,
        seed=settings.seed or 0,
        pretrained=has_weights and settings.pretrained is not False,
        epochs=settings.epochs or (None if settings.minutes else default_epochs),
        minutes=settings.minutes,
        tile_scale=settings.tile_scale,
        uses_teacher=uses_teacher,
    )


def resume_training_plan(settings: Settings, stored_plan: TrainingPlan, run_directory: Path) -> TrainingPlan:
    """Return `stored_plan` with the `epochs` or `minutes` of `settings`, if either is set.

    Raises:
        UsageError: If `settings` changes any other field.
    """
    for name in _FIELDS_FIXED_ON_RESUME:
        requested_value = getattr(settings, name)
        if requested_value is None:
            continue
        if name == "without":
            requested_value = _normalize_module_names(requested_value)
        stored_value = getattr(stored_plan, name)
        if requested_value != stored_value:
            raise UsageError(
                f"{run_directory} was started with {name}={stored_value}, not {requested_value}. "
                "Omit the option to resume the run."
            )
    if settings.epochs or settings.minutes:
        return msgspec.structs.replace(stored_plan, epochs=settings.epochs, minutes=settings.minutes)
    return stored_plan
