"""The description of a model apart from its weights, which every checkpoint and bundle stores."""

import re
from collections.abc import Iterable, Sequence
from typing import Annotated, Literal

import msgspec

from edgeseg.core.errors import UsageError
from edgeseg.core.types import Size

ClassRole = Literal["leaf", "lesion"]
ResizeMode = Literal["turn-and-stretch", "stretch", "letterbox", "letterbox-black"]
DEFAULT_RESIZE_MODE: ResizeMode = "turn-and-stretch"
"""The mode of the networks that edgeseg trains. The other modes are for external models."""

InputLimits = dict[str, tuple[float, float]]
"""The (low, high) range of each image statistic over the training images. See `imaging/input_checks.py`."""
SplitRecord = dict[str, list[str]]
"""The content hashes of the images in each split."""

EXTERNAL_RECIPE_NAME = "imported"
"""The `ModelOrigin.recipe` of an external model, whose training images are unknown."""
IGNORE_INDEX = 255
"""The mask value of pixels that are excluded from every loss and metric."""
MAX_CLASSES = 64
INPUT_SIZE_MULTIPLE = 32
MIN_INPUT_SIDE = 64
MAX_INPUT_SIDE = 2048
MIN_EXTERNAL_INPUT_SIDE = 32
DEFAULT_INPUT_SIDE = 362
"""The side length of a square with the same area as the default model's input."""
MISSING_LEAF_CLASS_MESSAGE = (
    "No class has the role `leaf`, so severity will be blank. Label the leaves too, or pass --leaf MODEL to predict."
)

_InputSide = Annotated[int, msgspec.Meta(ge=MIN_EXTERNAL_INPUT_SIDE, le=MAX_INPUT_SIDE)]


class Classes(msgspec.Struct, frozen=True, omit_defaults=True):
    """The classes of a model or a dataset.

    Attributes:
        names: The class names. The index of a name is its class id, and id 0 is the background.
        roles: The role in the severity formula, by class name. None means that a class deliberately has no role.
        model_labeled_names: The classes whose masks a model drew. They are trained on, and never scored against.
    """

    names: Annotated[tuple[str, ...], msgspec.Meta(min_length=2, max_length=MAX_CLASSES)]
    # Manifests are hashed as encoded, so empty roles must stay encoded. `omit_defaults` ignores a custom factory.
    roles: dict[str, ClassRole | None] = msgspec.field(default_factory=lambda: {})  # noqa: PIE807
    model_labeled_names: tuple[str, ...] = msgspec.field(name="model_labeled", default=())

    def get_ids_with_role(self, role: ClassRole) -> list[int]:
        return [class_id for class_id, name in enumerate(self.names) if self.roles.get(name) == role]

    @property
    def names_without_role(self) -> list[str]:
        """The names of the foreground classes that have no entry in `roles`."""
        return [name for name in self.names[1:] if name not in self.roles]

    @property
    def names_omitted_from_roles(self) -> list[str]:
        """`names_without_role` if any class has a role. Severity would silently exclude their pixels."""
        return self.names_without_role if any(self.roles.values()) else []

    @property
    def supports_severity(self) -> bool:
        """Whether there is at least one leaf class and one lesion class."""
        return bool(self.get_ids_with_role("leaf") and self.get_ids_with_role("lesion"))

    @property
    def has_model_labeled_severity(self) -> bool:
        """Whether a leaf or lesion class is model-labeled, so that the masks give no ground truth for severity."""
        return any(self.roles.get(name) for name in self.model_labeled_names)

    def add_model_labeled_names(self, names: Iterable[str]) -> "Classes":
        """Return a copy in which each class that is in `names` is also model-labeled."""
        all_names = {*self.model_labeled_names, *names}
        return Classes(self.names, self.roles, tuple(name for name in self.names if name in all_names))

    def validate_score(self, scored_names: Iterable[str], class_pixel_counts: Sequence[int]) -> None:
        """Raise a `ValueError`, which msgspec reports as a decoding error, unless a stored score has these classes."""
        if set(scored_names) != set(self.names) or len(class_pixel_counts) != len(self.names):
            raise ValueError(f"its validation score is not for its classes, {list(self.names)}")


class FeatureLimits(msgspec.Struct, frozen=True):
    """The distribution of a network's features over its training images. See `imaging/feature_check.py`."""

    class_ids: Annotated[tuple[Annotated[int, msgspec.Meta(ge=0)], ...], msgspec.Meta(min_length=1)]
    """The classes whose pixels are pooled into one feature vector."""
    mean: bytes
    """The mean vector, as little-endian float32."""
    whitening: bytes
    """The square whitening matrix, as little-endian float32 in row-major order."""
    max_distance: Annotated[float, msgspec.Meta(gt=0)]
    """The largest Mahalanobis distance of a familiar image."""

    def __post_init__(self) -> None:
        if len(self.mean) % 4 or 4 * len(self.whitening) != len(self.mean) ** 2:
            raise ValueError(f"`whitening` has {len(self.whitening)} bytes for a `mean` of {len(self.mean)} bytes")


class ModelSpec(msgspec.Struct, frozen=True):
    """The architecture, the classes and the preprocessing of a model."""

    model: str
    """The name of the network architecture."""
    classes: Classes
    input_size: tuple[_InputSide, _InputSide] = msgspec.field(name="size")
    disabled_modules: tuple[str, ...] = msgspec.field(name="without", default=())
    """The optional modules of the architecture that `--without` removed."""
    resize_mode: ResizeMode = msgspec.field(name="resize", default=DEFAULT_RESIZE_MODE)
    stride: Annotated[int, msgspec.Meta(ge=1)] = 1
    """The number of input pixels for each class score, along each axis."""
    input_limits: InputLimits = msgspec.field(name="limits", default={})
    input_scale: Annotated[float, msgspec.Meta(gt=0)] = msgspec.field(name="scale", default=1.0)
    """The number of input pixels for each pixel of a training image, along each axis. Tiles use this scale."""
    tiled: bool = False
    """Whether the model was trained on tiles, and therefore runs on tiles."""
    feature_limits: FeatureLimits | msgspec.UnsetType = msgspec.UNSET
    """Valid only for the weights that are stored with it. `UNSET` is falsy, and is omitted from the encoding."""

    @property
    def tile_scale(self) -> float | None:
        """The factor by which an image is resized before tiling, or None if the model does not run on tiles."""
        return self.input_scale if self.tiled else None

    @property
    def display_name(self) -> str:
        return f"{self.model} without {', '.join(self.disabled_modules)}" if self.disabled_modules else self.model


class ModelOrigin(msgspec.Struct, frozen=True):
    """How the weights were trained, and the size of the network."""

    edgeseg: str
    """The edgeseg version."""
    recipe: str
    pretrained: bool
    seed: int
    epoch: int
    val_miou: float
    parameters: int
    """The number of parameters."""
    macs: int
    """The number of multiply-accumulate operations for one input."""


def parse_input_size(text: str) -> Size:
    """Parse "HEIGHTxWIDTH", or one number for a square. Raise a `UsageError` for any other text."""
    match = re.fullmatch(r"(\d+)(?:[xX](\d+))?", text.strip())
    if not match:
        raise UsageError(f"The input size must be height x width, such as 256x512, or one number, got {text!r}.")
    return int(match[1]), int(match[2] or match[1])


def _round_input_side(side_length: float) -> int:
    nearest_multiple = round(side_length / INPUT_SIZE_MULTIPLE) * INPUT_SIZE_MULTIPLE
    return min(max(nearest_multiple, MIN_INPUT_SIDE), MAX_INPUT_SIDE)


def round_input_size(height: float, width: float) -> Size:
    """Return the valid input size that is nearest to `height` x `width`."""
    return _round_input_side(height), _round_input_side(width)


def compute_input_size(image_shape: tuple[float, float], side_length: int = DEFAULT_INPUT_SIDE) -> Size:
    """Return the input size with the aspect ratio of `image_shape` and the area of a square of `side_length`.

    The size is limited to `image_shape`, and then rounded to a valid input size.
    """
    height, width = image_shape
    scale = min(1.0, side_length / (height * width) ** 0.5)
    return round_input_size(height * scale, width * scale)


def validate_tile_scale(tile_scale: float | None) -> None:
    """Raise a `UsageError` unless `tile_scale` is None or between 0.01 and 1."""
    if tile_scale is not None and not 0.01 <= tile_scale <= 1:
        raise UsageError(f"tile_scale (--tile-scale) must be between 0.01 and 1, got {tile_scale}.")


def validate_input_size(input_size: Size) -> None:
    """Raise a `UsageError` that names the nearest valid size, unless `input_size` is valid."""
    valid_size = round_input_size(*input_size)
    if valid_size != input_size:
        raise UsageError(
            f"Each side of the input size must be a multiple of {INPUT_SIZE_MULTIPLE}, "
            f"from {MIN_INPUT_SIDE} to {MAX_INPUT_SIDE}, got {input_size[0]}x{input_size[1]}. "
            f"The nearest valid size is {valid_size[0]}x{valid_size[1]}."
        )
