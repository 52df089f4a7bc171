"""Applies the `groups` key of the dataset YAML file, which names the plant or plot of each image."""

import csv
import io
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path, PurePosixPath

from edgeseg.core.errors import EdgesegError
from edgeseg.data.config import GroupConfig, parse_split_name
from edgeseg.data.formats.directory import DatasetDirectory, read_label_text
from edgeseg.data.formats.image_index import normalize_filename
from edgeseg.data.formats.mask_pairing import IMAGE_DIRECTORY_NAMES
from edgeseg.data.samples import Sample

GroupFinder = Callable[[PurePosixPath], str | None]
"""Returns the group of an image's relative path, "" if it is deliberately in no group, or None if that is unknown."""


def _find_directory_group(image_path: PurePosixPath, depth: int) -> str | None:
    """Return the first `depth` directories, without those that name a split or a kind of file."""
    names = [
        name
        for name in image_path.parent.parts
        if not parse_split_name(name) and name.casefold() not in IMAGE_DIRECTORY_NAMES
    ]
    return "/".join(names[:depth]) or None


def _find_pattern_group(image_path: PurePosixPath, pattern: re.Pattern[str]) -> str | None:
    match = pattern.search(image_path.name)
    if not match:
        return None
    return "/".join(filter(None, match.groups())) if pattern.groups else match[0]


def _read_group_table(table_path: Path, columns: Sequence[str]) -> dict[str, set[str]]:
    """Return the groups that a CSV file lists for each normalized entry of its first column."""
    if not table_path.is_file():
        raise EdgesegError(f"`table` names {table_path}, which is not a file. Correct the path.")
    text = read_label_text(table_path)
    try:
        delimiter = csv.Sniffer().sniff(text.partition("\n")[0][:1000], ",;\t").delimiter
        header, *rows = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, strict=True)
    except csv.Error as error:
        raise EdgesegError(f"{table_path} is not a CSV file with two or more columns ({error}).") from error
    header = [name.strip() for name in header]
    if not columns and len(header) == 2:
        columns = header[1:]
    if not columns or not set(columns) <= set(header):
        raise EdgesegError(f"`column` must be one or more of {', '.join(header[1:])}, got {list(columns)}.")
    column_indices = [header.index(name) for name in columns]
    groups_by_filename = defaultdict(set)
    for row in rows:
        cells = [cell.strip() for cell in row] + [""] * len(header)
        filename = normalize_filename(PurePosixPath(cells[0].replace("\\", "/")).as_posix())
        values = [cells[index] for index in column_indices]
        groups_by_filename[filename].add("/".join(values) if any(values) else "")
    return groups_by_filename


def _find_table_group(image_path: PurePosixPath, groups_by_filename: dict[str, set[str]]) -> str | None:
    """Return the group of the row that has the longest trailing part of `image_path`, with or without its suffix."""
    for start in range(len(image_path.parts)):
        trailing_path = PurePosixPath(*image_path.parts[start:])
        for candidate in (trailing_path, trailing_path.with_suffix("")):
            groups = groups_by_filename.get(normalize_filename(candidate.as_posix()), set())
            if len(groups) > 1:
                raise EdgesegError(
                    f"`table` gives {candidate} the groups {sorted(groups)}. List each image's path once."
                )
            if groups:
                return next(iter(groups))
    return None


def create_group_finder(config: GroupConfig, config_directory: Path) -> GroupFinder:
    """Return the function for the `groups` key, or raise `EdgesegError` if the key is invalid."""
    keys = [key for key in ("directory", "pattern", "table") if getattr(config, key)]
    if len(keys) != 1 or (config.column and not config.table):
        raise EdgesegError(f"set one of `directory`, `pattern` and `table` (with `column`), got {keys}.")
    if config.table:
        columns = config.column if isinstance(config.column, list) else [config.column]
        table = _read_group_table(config_directory / config.table.replace("\\", "/"), columns)
        return partial(_find_table_group, groups_by_filename=table)
    if config.pattern:
        try:
            return partial(_find_pattern_group, pattern=re.compile(config.pattern, re.IGNORECASE))
        except (re.error, OverflowError) as error:
            raise EdgesegError(f"`pattern` must be a regular expression, got {config.pattern!r}: {error}.") from error
    return partial(_find_directory_group, depth=config.directory)


def read_named_groups(directory: DatasetDirectory, samples: Sequence[Sample]) -> dict[str, list[str]]:
    """Return the content hashes in each group that the YAML file names, and add any error to `directory`."""
    if directory.config.groups is None:
        return {}
    try:
        find_group = create_group_finder(directory.config.groups, directory.config_path.parent)
        groups = [find_group(PurePosixPath(sample.name)) for sample in samples]
    except EdgesegError as error:
        directory.add_error(directory.config_path, f"has invalid `groups`: {error}")
        return {}
    if unknown_names := [sample.name for sample, group in zip(samples, groups, strict=True) if group is None]:
        directory.add_error(
            directory.config_path,
            f"has `groups` that give no group to {len(unknown_names)} images, such as {unknown_names[0]}. "
            "Make the subdirectories, the pattern or the table cover every image.",
        )
    hashes_by_group = defaultdict(list)
    for sample, group in zip(samples, groups, strict=True):
        if group:
            hashes_by_group[normalize_filename(group)].append(sample.content_hash)
    return dict(hashes_by_group)
