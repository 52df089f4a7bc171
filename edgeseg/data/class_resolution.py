"""Applies `merge`, `ignore`, `roles` and `model_labeled_classes` of data.yaml to the classes in the label files."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from edgeseg.core.errors import EdgesegError
from edgeseg.core.model_spec import IGNORE_INDEX, MAX_CLASSES, Classes, ClassRole
from edgeseg.data.config import ClassName, DatasetConfig

ClassIdTable = NDArray[np.uint8]
"""A lookup table of 256 entries that maps one set of class ids to another."""


def _validate_names(key: str, names: Iterable[ClassName], valid_names: list[str], config_path: Path) -> None:
    for name in map(str, names):
        if name not in valid_names:
            raise EdgesegError(f"{config_path}: `{key}` has {name!r}, which is not one of: {', '.join(valid_names)}.")


def _map_source_names(config: DatasetConfig, source_names: list[str], config_path: Path) -> dict[str, str]:
    """Map each source class that is not ignored to its name after merging."""
    if len(set(source_names)) < len(source_names):
        raise EdgesegError(
            f"{config_path}: `names` has a name twice, got {source_names}. To join classes, use `merge`."
        )
    merged_names = [name for group in config.merge.values() for name in group]
    _validate_names("colors", config.colors, source_names, config_path)
    _validate_names("merge", merged_names, source_names, config_path)
    _validate_names("ignore", config.ignore, source_names, config_path)
    if len(set(merged_names)) < len(merged_names):
        raise EdgesegError(f"{config_path}: `merge` has a class in two groups, got {config.merge}. Keep it in one.")
    ignored_names = {str(name) for name in config.ignore}
    if source_names[0] in ignored_names:
        raise EdgesegError(f"{config_path}: `ignore` must not contain the background class {source_names[0]!r}.")
    merge_targets = {str(name): str(target) for target, group in config.merge.items() for name in group}
    return {name: merge_targets.get(name, name) for name in source_names if name not in ignored_names}


def _resolve_roles(
    config: DatasetConfig, target_by_source: dict[str, str], class_names: list[str], config_path: Path
) -> dict[str, ClassRole | None]:
    """Return the role of each class. A merged class with no configured role inherits the role of its members."""
    configured_roles = {str(name): role for name, role in config.roles.items()}
    background_name, *foreground_names = class_names
    roles: dict[str, ClassRole | None] = {}
    if background_role := configured_roles.get(background_name):
        roles[background_name] = background_role
    for name in foreground_names:
        if name in configured_roles:
            roles[name] = configured_roles[name]
            continue
        member_names = [source for source, target in target_by_source.items() if target == name]
        member_roles = {configured_roles.get(source) for source in member_names}
        if len(member_roles) > 1:
            raise EdgesegError(f"{config_path}: {name!r} merges classes of different roles. Set its role in `roles`.")
        if all(source in configured_roles for source in member_names):
            roles[name] = member_roles.pop()
    return roles


def validate_roles(classes: Classes) -> None:
    """Raise an `EdgesegError` if `classes` has roles, but omits a foreground class from them.

    The pixels of an omitted class count neither as leaf nor as lesion, so an omitted disease lowers every severity.
    """
    if omitted_names := classes.names_omitted_from_roles:
        raise EdgesegError(
            f"`roles` assigns no role to {', '.join(map(repr, omitted_names))}, so severity would exclude those "
            "pixels. In data.yaml, set each class to leaf, lesion, or null for neither."
        )


def validate_human_labeled_class(classes: Classes, root: Path) -> None:
    """Raise an `EdgesegError` if every foreground class is model-labeled, because nothing could then be scored."""
    if set(classes.names[1:]) <= set(classes.model_labeled_names):
        raise EdgesegError(
            f"{root}: `model_labeled_classes` has every foreground class ({', '.join(classes.names[1:])}), so nothing "
            "can be scored. At least one class needs labels that a person made or reviewed."
        )


def resolve_classes(config: DatasetConfig, source_names: list[str], config_path: Path) -> tuple[Classes, ClassIdTable]:
    """Determine the classes to train on.

    Args:
        config: The dataset's configuration.
        source_names: The class names in the order of the label files' ids, with the background first.
        config_path: The path of the YAML file, for error messages.

    Returns:
        The classes, and a lookup table from the label files' ids to the ids of those classes.

    Raises:
        EdgesegError: `config` is inconsistent with `source_names`, or the class count is out of range.
    """
    target_by_source = _map_source_names(config, source_names, config_path)
    class_names = list(dict.fromkeys(target_by_source.values()))
    if not 2 <= len(class_names) <= MAX_CLASSES:
        raise EdgesegError(
            f"{config_path}: a dataset needs 2 to {MAX_CLASSES} classes, with the background first in `names`, "
            f"got {len(class_names)}."
        )
    id_table = np.full(256, IGNORE_INDEX, np.uint8)
    for source_id, name in enumerate(source_names[:IGNORE_INDEX]):
        if name in target_by_source:
            id_table[source_id] = class_names.index(target_by_source[name])

    valid_names = list(dict.fromkeys(source_names + class_names))
    _validate_names("roles", config.roles, valid_names, config_path)
    foreground_names = [name for name in valid_names if target_by_source.get(name, name) != class_names[0]]
    _validate_names("model_labeled_classes", config.model_labeled_classes, foreground_names, config_path)
    classes = Classes(tuple(class_names), _resolve_roles(config, target_by_source, class_names, config_path))
    model_labeled_names = [target_by_source.get(name, name) for name in map(str, config.model_labeled_classes)]
    return classes.add_model_labeled_names(model_labeled_names), id_table
