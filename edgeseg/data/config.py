"""Reads the dataset YAML file, which is Ultralytics' dataset file with every key optional, plus edgeseg's keys."""

from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

from edgeseg.core.errors import EdgesegError
from edgeseg.core.model_spec import ClassRole
from edgeseg.core.serialization import read_config_file

ChannelValue = Annotated[int, Meta(ge=0, le=255)]
RgbColor = tuple[ChannelValue, ChannelValue, ChannelValue]
ClassName = str | int
"""A class name as YAML parses it: an unquoted number is an `int`."""
PathList = str | list[str] | None
_SPLIT_ALIASES = {
    "train": "train", "training": "train",
    "val": "val", "valid": "val", "validation": "val",
    "test": "test", "testing": "test",
}  # fmt: skip


def parse_split_name(text: str) -> str | None:
    """Return `train`, `val` or `test` for a name such as `Validation` or `val2017`, or None for any other name."""
    return _SPLIT_ALIASES.get(text.casefold().rstrip("0123456789_-"))


def is_background(class_name: str) -> bool:
    """Return whether `class_name` is `background`, ignoring case and surrounding underscores."""
    return class_name.strip("_").casefold() == "background"


def normalize_path_list(paths: PathList) -> list[str]:
    """Return `paths` as a list of POSIX paths.

    A leading `../` is removed, because Roboflow writes `../train/images` for a directory next to the YAML file.
    """
    entries = [paths] if isinstance(paths, str) else paths or []
    return [entry.replace("\\", "/").removeprefix("../") for entry in entries]


class GroupConfig(msgspec.Struct, forbid_unknown_fields=True):
    """The `groups` key of `data.yaml`, which has one of `directory`, `pattern` and `table`.

    Attributes:
        directory: The number of directory levels that name a group.
        pattern: A regular expression whose captures, or else whose match, in an image's file name is the group.
        table: The path of a CSV file, relative to the YAML file, whose first column names the images.
        column: The columns of `table` that name a group.
    """

    directory: Annotated[int, Meta(ge=0)] = 0
    pattern: Annotated[str, Meta(max_length=200)] = ""
    table: str = ""
    column: str | list[str] = []


class DatasetConfig(msgspec.Struct, forbid_unknown_fields=True):
    """The contents of `data.yaml`. The field names are its keys."""

    path: str | None = None
    train: PathList = None
    val: PathList = None
    test: PathList = None
    masks_dir: str | None = None
    names: list[ClassName] | dict[int, ClassName] = []
    colors: dict[ClassName, RgbColor] = {}
    roles: dict[ClassName, ClassRole | None] = {}
    merge: dict[ClassName, list[ClassName]] = {}
    ignore: list[ClassName] = []
    model_labeled_classes: list[ClassName] = []
    format: str | None = None
    labels: PathList = None
    boxes: Literal["fill", "ignore"] | None = None
    empty: Literal["background", "skip"] | None = None
    exif: Literal["upright", "stored"] | None = None
    resplit: bool = False
    groups: GroupConfig | None = None
    # These keys of Ultralytics and Roboflow are accepted and have no effect. `download` is never executed.
    nc: Any = None
    channels: Any = None
    download: Any = None
    roboflow: Any = None

    def get_class_names(self) -> list[str]:
        """Return the class names in the order of the masks' ids, before `merge` and `ignore` are applied."""
        if isinstance(self.names, list):
            return [str(name) for name in self.names or self.colors]
        return [str(self.names[class_id]) for class_id in sorted(self.names)]

    def get_class_role(self, name: str) -> ClassRole | None:
        """Return the role of the class that `name` is merged into or, if that has none, the role of `name`."""
        merged_name = next((str(target) for target, group in self.merge.items() if name in map(str, group)), name)
        roles = {str(class_name): role for class_name, role in self.roles.items()}
        return roles.get(merged_name) or roles.get(name)


def _read_config_in_directory(directory: Path) -> tuple[DatasetConfig, Path, Path]:
    for config_path in (directory / "data.yaml", directory / "data.yml"):
        if config_path.exists():
            return _read_config_yaml(config_path)

    # Extracting an archive often leaves the dataset in a single subdirectory.
    entries = [entry for entry in directory.iterdir() if not entry.name.startswith((".", "__MACOSX"))]
    if len(entries) == 1 and entries[0].is_dir():
        config, config_path, root = _read_config_in_directory(entries[0])
        if config_path.exists():
            return config, config_path, root

    # Identical files in subdirectories such as train/ and val/ describe one dataset.
    nested_paths = sorted(directory.glob("[!.]*/data.yaml"))
    if len({path.read_bytes() for path in nested_paths}) == 1:
        config = _read_config_yaml(nested_paths[0])[0]
        if not (config.path or config.train or config.val or config.test):
            return config, nested_paths[0], directory
    return DatasetConfig(), directory / "data.yaml", directory


def _read_config_yaml(config_path: Path) -> tuple[DatasetConfig, Path, Path]:
    # Split keys are normalized, because CVAT writes `Validation` for `val`.
    config = read_config_file(config_path, DatasetConfig, lambda key: parse_split_name(key) or key)
    if isinstance(config.names, dict) and sorted(config.names) != list(range(len(config.names))):
        raise EdgesegError(
            f"{config_path}: the keys of `names` must be 0, 1, 2 and so on, with the background as 0, "
            f"got {sorted(config.names)}."
        )
    root = config_path.parent / (config.path or ".").replace("\\", "/")
    if not root.is_dir():
        raise EdgesegError(f"{config_path}: `path` resolves to {root}, which is not a directory. Correct or remove it.")
    return config, config_path, root


def read_dataset_config(data_path: Path) -> tuple[DatasetConfig, Path, Path]:
    """Read the configuration of a dataset.

    Args:
        data_path: A dataset directory or YAML file.

    Returns:
        The configuration, the path of its YAML file and the dataset's root directory. For a dataset with no YAML
        file, these are the default configuration and the path at which the user can create the file.

    Raises:
        EdgesegError: `data_path` is neither a directory nor a YAML file, or the YAML file is invalid.
    """
    if not data_path.exists():
        raise EdgesegError(f"{data_path} does not exist. Set data (--data) to a directory or a YAML file.")
    if data_path.is_dir():
        return _read_config_in_directory(data_path)
    if data_path.suffix.lower() not in (".yaml", ".yml"):
        raise EdgesegError(f"data (--data) must be a directory or a YAML file, got {data_path}.")
    return _read_config_yaml(data_path)
