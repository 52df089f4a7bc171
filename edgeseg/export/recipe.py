"""The export recipe: the variants to export, the limits of the accuracy gate, and an external model's description."""

from typing import Annotated, Literal, get_args

import msgspec
from msgspec import Meta

from edgeseg.artifacts.bundle import PRECISIONS, TARGETS
from edgeseg.core.errors import UsageError, validate_choice
from edgeseg.core.model_spec import MAX_CLASSES, ResizeMode
from edgeseg.core.types import Size

PercentagePoints = Annotated[float, Meta(ge=0, le=100)]


class Normalization(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The input transform `(pixel / divide_by - mean) / std`, with `mean` and `std` in the order of `channels`."""

    mean: tuple[float, float, float]
    std: tuple[float, float, float]
    divide_by: float = 255
    channels: Literal["rgb", "bgr"] = "rgb"


class Foreign(Normalization, frozen=True, kw_only=True):
    """The classes and preprocessing of an ONNX file or a torch module that edgeseg did not train.

    This is the `[model]` table of an export recipe. The model's input is `(pixel / divide_by - mean) / std`.

    Attributes:
        mean: The mean of each channel, in the order of `channels`.
        std: The standard deviation of each channel, in the order of `channels`.
        divide_by: The divisor of the pixel values, which range from 0 to 255.
        channels: The channel order of the model's input: `rgb` or `bgr`.
        classes: The class names in the order of the model's output channels, with the background first.
        resize: How an image is fitted to the input: `stretch`, `letterbox`, `letterbox-black` or `turn-and-stretch`.
        size: The input height and width. A torch module requires it, as does an ONNX file with a dynamic input size.
        name: The model's name in the bundle.
        output: The name of the output that holds the class scores. None selects the first output.
        probabilities: Whether a single output channel is a probability rather than a logit. The output of a final
            Sigmoid is always treated as a probability.
    """

    classes: tuple[str, ...]
    resize: ResizeMode
    size: Size | None = None
    name: str = "imported"
    output: str | None = None
    probabilities: bool = False

    def validate_fields(self) -> None:
        """Raise a `UsageError` if a field has an invalid value."""
        validate_choice("resize", self.resize, get_args(ResizeMode))
        validate_choice("channels", self.channels, ("rgb", "bgr"))
        if not 2 <= len(set(self.classes)) == len(self.classes) <= MAX_CLASSES:
            raise UsageError(
                f"`classes` must have 2 to {MAX_CLASSES} different names, with the background first, "
                f"got {list(self.classes)}."
            )
        if not all(1e-6 < value < 1e6 for value in (*self.std, self.divide_by)):
            raise UsageError(
                "`std` and `divide_by` must be between 1e-6 and 1e6, "
                f"got std = {list(self.std)} and divide_by = {self.divide_by}."
            )
        if not all(1 + abs(value) < 1e6 for value in self.mean):
            raise UsageError(f"`mean` must be between -1e6 and 1e6, got {list(self.mean)}.")


class Recipe(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The settings of an export. A TOML recipe file has the same keys.

    Attributes:
        targets: The targets to export for: any of `cpu`, `rtx` and `jetson`.
        precisions: The precisions to export: any of `fp32`, `fp16` and `int8`. None tries all three. The `export`
            command exits with status 1 if a precision that is listed here fails the accuracy gate.
        max_drop: The percentage points of mIoU that a variant may lose.
        max_class_drop: The percentage points of IoU that any one class may lose. None means twice `max_drop`.
        min_int8_share: The minimum fraction of multiply-accumulate operations in INT8. The gate excludes an INT8
            variant rather than move so many layers to float that the fraction is lower.
        keep_float: The names of the layers to exclude from INT8. `*` matches any part of a name.
        keep_fp32: The names of the nodes to exclude from both FP16 and INT8. `*` matches any part of a name.
        min_agreement: The minimum IoU, as a fraction, of a model-labeled class with the FP32 model's masks. With
            such a class, severity may also differ from the FP32 model's by at most `max_drop` points on average.
        model: The description of an ONNX file or a torch module. It must be None for an edgeseg checkpoint.
    """

    targets: tuple[str, ...] = TARGETS
    precisions: tuple[str, ...] | None = None
    max_drop: PercentagePoints = 0.5
    max_class_drop: PercentagePoints | None = None
    min_int8_share: Annotated[float, Meta(ge=0, le=1)] = 0.5
    keep_float: tuple[str, ...] = ()
    keep_fp32: tuple[str, ...] = ()
    model: Foreign | None = None
    min_agreement: Annotated[float, Meta(ge=0, le=1)] = 0.9

    def validate_fields(self) -> None:
        """Raise a `UsageError` if a field has an invalid value."""
        if self.model:
            self.model.validate_fields()
        if not self.targets:
            raise UsageError("targets (--target) must contain at least one target, but is empty.")
        if self.precisions == ():
            raise UsageError("precisions (--precision) must contain at least one precision, but is empty.")
        for target in self.targets:
            validate_choice("target", target, TARGETS)
        for precision in self.precisions or ():
            validate_choice("precision", precision, PRECISIONS)
        drops = {"max_drop (--max-drop)": self.max_drop, "max_class_drop (--max-class-drop)": self.max_class_drop}
        for name, drop in drops.items():
            if drop is not None and not 0 <= drop <= 100:
                raise UsageError(f"{name} must be between 0 and 100 percentage points, got {drop}.")
