"""Arguments and options that several commands share.

Every option states its name, so that renaming a function's parameter does not change the command line.
"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from edgeseg.artifacts.shipped import SHIPPED_MODEL_NAMES
from edgeseg.backends.pytorch import PYTORCH
from edgeseg.backends.registry import BACKENDS

BUNDLE_BACKEND_NAMES = ", ".join(name for name in BACKENDS if name != PYTORCH.name)
SHIPPED_MODEL_HELP = f"a shipped model: {', '.join(SHIPPED_MODEL_NAMES)}"
DATA_HELP = "A directory of labeled images, or its YAML file. Repeat the option to combine datasets."
BROKER_HELP = "The MQTT broker, such as mqtts://USER@HOST. The password is read from EDGESEG_MQTT_PASSWORD."
PRECISION_HELP = "The numeric precision: auto, fp32, fp16 or int8."

ModelArgument = Annotated[
    Path, Argument(metavar="MODEL", help=f"A bundle, a run directory, a checkpoint, or {SHIPPED_MODEL_HELP}.")
]
BundleArgument = Annotated[
    Path, Argument(metavar="BUNDLE", help=f"A directory that `edgeseg export` wrote, or {SHIPPED_MODEL_HELP}.")
]
DataOption = Annotated[list[Path], Option("--data", metavar="PATH", help=DATA_HELP)]
OutputDirectoryOption = Annotated[Path, Option("--out", metavar="DIR", help="The output directory.")]
DatabaseDirectoryOption = Annotated[
    Path, Option("--out", metavar="DIR", help="The directory of readings.db. An existing database is appended to.")
]
OverwriteOption = Annotated[bool, Option("--overwrite", help="Replace the unchanged files of an earlier output.")]
BackendOption = Annotated[
    str,
    Option(
        "--backend",
        metavar="NAME",
        help=f"The inference backend: auto, {BUNDLE_BACKEND_NAMES}, or {PYTORCH.name} for a checkpoint.",
    ),
]
PrecisionOption = Annotated[str, Option("--precision", metavar="NAME", help=PRECISION_HELP)]
ThreadsOption = Annotated[
    int | None, Option("--threads", metavar="N", min=1, max=1024, help="The number of CPU threads for the network.")
]
DeviceOption = Annotated[str, Option("--device", metavar="NAME", help="The PyTorch device: auto, cpu, cuda or cuda:N.")]
LeafModelOption = Annotated[
    Path | None,
    Option("--leaf", metavar="MODEL", help="A second model that segments the leaves. Only lesions inside them count."),
]
TileOption = Annotated[
    bool, Option("--tile", help="Run the model on overlapping tiles. A model that was trained on tiles always does.")
]
TileScaleOption = Annotated[
    float | None,
    Option("--tile-scale", metavar="FACTOR", help="Resize each image by this factor, from 0.01 to 1, before tiling."),
]
PxPerMmOption = Annotated[
    float | None,
    Option("--px-per-mm", metavar="NUMBER", help="The image scale in pixels per millimeter, to report areas in mm²."),
]
GradesOption = Annotated[
    str | None,
    Option(
        "--grades",
        metavar="SCALE",
        help="The grade scale: horsfall-barratt, or the highest percentage of each grade, such as 0,5,10,25,50.",
    ),
]
PrelabelsOption = Annotated[
    str | None,
    Option("--prelabels", metavar="FORMAT", help="Write pre-labels to correct in this format: labelme, coco or cvat."),
]
ConfigFileOption = Annotated[
    Path | None,
    Option("--settings", metavar="FILE", help="A TOML settings file. An option overrides the key of the same name."),
]
DurationOption = Annotated[
    float | None, Option("--seconds", metavar="SECONDS", min=0.001, help="Stop after this duration.")
]
SplitOption = Annotated[
    str, Option("--split", metavar="NAME", help="The split to evaluate: val, or test once the model is final.")
]


def parse_comma_list(text: str | None) -> tuple[str, ...] | None:
    """Return the distinct items of a comma-separated option in order, or None if `text` is None."""
    if text is None:
        return None
    return tuple(dict.fromkeys(item.strip() for item in text.split(",")))
