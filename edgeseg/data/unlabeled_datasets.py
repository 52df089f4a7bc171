"""Relates unlabeled files to a dataset: which of its own files have no labels, and which belong to a held-out split."""

from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from edgeseg.core.errors import ImageReadError
from edgeseg.data.config import parse_split_name, read_dataset_config
from edgeseg.data.configured_splits import read_configured_splits
from edgeseg.data.formats.image_index import normalize_filename
from edgeseg.data.named_groups import create_group_finder
from edgeseg.data.samples import Sample
from edgeseg.data.unlabeled_files import find_original_files
from edgeseg.data.unlabeled_sources import SourceImage


class DatasetLayout:
    """The split directories and the named groups of one dataset directory.

    Args:
        data_path: A dataset directory or YAML file that `load_dataset` accepts.

    Attributes:
        root: The dataset's directory, without symbolic links.
    """

    def __init__(self, data_path: Path) -> None:
        config, config_path, root = read_dataset_config(data_path)
        self.root = root.resolve()
        self._is_resplit = config.resplit
        self._splits = read_configured_splits(config, self.root, config_path)[0]
        self._find_group = create_group_finder(config.groups, config_path.parent) if config.groups else None

    def list_unlabeled_files(self, samples: Sequence[Sample], errors: list[ImageReadError]) -> list[Path]:
        """Return the dataset's images and videos that are not among `samples` and not in a held-out split."""
        sample_paths = {sample.image_path.resolve() for sample in samples}
        return [
            path
            for path in find_original_files(self.root, errors)
            if self._splits.is_included(path) and not self.is_held_out(path) and path.resolve() not in sample_paths
        ]

    def is_held_out(self, path: Path) -> bool:
        """Return whether the absolute `path` is in the dataset's `val` or `test` directory."""
        if self._is_resplit or not path.is_relative_to(self.root):
            return False
        directory_splits = map(parse_split_name, reversed(path.relative_to(self.root).parent.parts))
        return (self._splits.find_split(path) or next(filter(None, directory_splits), None)) in ("val", "test")

    def list_possible_groups(self, image: SourceImage) -> set[str]:
        """Return the normalized group names that the dataset's `groups` key can give to `image`.

        A source may be any directory above or below the level that names the groups, so each trailing path is tried.

        Raises:
            EdgesegError: The table of groups gives the image's name several groups.
        """
        if self._find_group is None:
            return set()
        if image.path.is_relative_to(self.root):
            relative_paths = [PurePosixPath(*image.path.relative_to(self.root).parts)]
        else:
            part_count = max(2, len(PurePosixPath(image.name).parts))
            relative_paths = [PurePosixPath(*image.path.parts[-length:]) for length in range(1, part_count + 1)]
        return {normalize_filename(group) for group in map(self._find_group, relative_paths) if group}
