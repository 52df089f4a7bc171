"""Draws a validation split from whole groups of images, and finds the images that leak between splits."""

import logging
from collections import Counter, defaultdict
from collections.abc import Sequence, Set
from contextlib import suppress

import numpy as np

from edgeseg.core.errors import EdgesegError
from edgeseg.core.hashing import compute_sha256
from edgeseg.data.dataset import Dataset
from edgeseg.data.samples import Sample
from edgeseg.data.split_record import SPLIT_NAMES

VALIDATION_FRACTION = 0.2
MAX_SMALL_DRAW_COUNT = 10
"""A draw of at most this many images often lacks a class by chance, so its masks are checked."""
logger = logging.getLogger(__name__)


def _get_duplicate_group(sample: Sample) -> str:
    return sample.duplicate_group or sample.content_hash


def _find_class_ids(samples: Sequence[Sample]) -> set[int]:
    class_ids: set[int] = set()
    for sample in samples:
        if not sample.is_model_labeled:
            with suppress(EdgesegError):  # The error is reported by whichever step needs the sample.
                class_ids.update(np.flatnonzero(np.bincount(sample.load_mask().ravel())).tolist())
    return class_ids


def _select_covering_samples(groups: Sequence[list[Sample]], missing_class_ids: Set[int]) -> list[Sample]:
    """Return, for each missing class, the first group that has it and is not the last with any of its classes."""
    if not missing_class_ids:
        return []
    class_ids_by_group = list(map(_find_class_ids, groups))
    group_counts = Counter(class_id for class_ids in class_ids_by_group for class_id in class_ids)
    covering_samples = []
    for samples, class_ids in zip(groups, class_ids_by_group, strict=True):
        if missing_class_ids & class_ids and all(group_counts[class_id] > 1 for class_id in class_ids):
            covering_samples += samples
            missing_class_ids -= class_ids
            group_counts.subtract(class_ids)
    return covering_samples


def _draw_validation_samples(
    groups: dict[str, list[Sample]], seed: int, trained_hashes: Set[str], required_class_ids: Set[int]
) -> list[Sample]:
    """Draw whole groups that contain about `VALIDATION_FRACTION` of the human-labeled images."""
    image_counts = {
        group: len({sample.content_hash for sample in samples if not sample.is_model_labeled})
        for group, samples in groups.items()
    }
    target_count = max(1, round(sum(image_counts.values()) * VALIDATION_FRACTION))
    for group, samples in groups.items():
        if any(sample.content_hash in trained_hashes for sample in samples):
            image_counts[group] = 0

    def get_sort_key(group: str) -> tuple[bool, int, bool, bool, str]:
        # The model-labeled members of a held-out group are neither trained on nor scored, so such groups come later.
        has_model_labels = any(sample.is_model_labeled for sample in groups[group])
        excess_count = max(0, image_counts[group] - 2 * target_count)
        # Images that are assigned to `train`, such as the hard ones that `select` picks, are drawn after the others.
        is_assigned = any(sample.split for sample in groups[group])
        random_key = compute_sha256(f"{seed} {group}".encode())
        return not image_counts[group], excess_count, is_assigned, has_model_labels, random_key

    drawn_samples: list[Sample] = []
    drawn_count = 0
    remaining_groups = sorted(groups, key=get_sort_key)
    for group in remaining_groups[:-1]:  # At least one group stays in `train`.
        if drawn_count >= target_count or not image_counts[group]:
            break
        if not drawn_count or drawn_count + image_counts[group] <= 2 * target_count:
            drawn_samples += groups[group]
            drawn_count += image_counts[group]
            remaining_groups.remove(group)
    if required_class_ids and 0 < drawn_count <= MAX_SMALL_DRAW_COUNT:
        candidates = [groups[group] for group in remaining_groups if 0 < image_counts[group] <= 2 * target_count]
        covering_samples = _select_covering_samples(candidates, required_class_ids - _find_class_ids(drawn_samples))
        drawn_samples += covering_samples
        drawn_count += len({sample.content_hash for sample in covering_samples if not sample.is_model_labeled})
    if drawn_count:
        logger.info("No validation split was given, so a seeded draw of %d images is held out.", drawn_count)
    return drawn_samples


def assign_splits(
    samples: list[Sample], seed: int, trained_hashes: Set[str], required_class_ids: Set[int]
) -> dict[str, str]:
    """Return the split of each content hash.

    The user's assignment is kept. If it has no `val` split, one is drawn from `train`, in whole groups. A group with
    one of `trained_hashes` is never drawn. A small draw that lacks one of `required_class_ids` gets a group with it.
    """
    # Training samples come last, so that a file that is in two splits is assigned to the earlier split.
    ordered_samples = sorted(samples, key=lambda sample: SPLIT_NAMES.index(sample.split or "train"), reverse=True)
    split_by_hash = {sample.content_hash: sample.split or "train" for sample in ordered_samples}
    if any(sample.split == "val" for sample in samples):
        return split_by_hash

    groups = defaultdict(list)
    for sample in samples:
        if split_by_hash[sample.content_hash] == "train":
            groups[_get_duplicate_group(sample)].append(sample)
    for sample in _draw_validation_samples(groups, seed, trained_hashes, required_class_ids):
        split_by_hash[sample.content_hash] = "val"
    return split_by_hash


def find_leaked_hashes(dataset: Dataset, split_by_hash: dict[str, str]) -> set[str]:
    """Return the images whose group, or whose twin, is in an earlier split. Their scores would measure memorization."""
    group_by_hash = {sample.content_hash: _get_duplicate_group(sample) for sample in dataset.samples}
    rank_by_hash = {
        content_hash: SPLIT_NAMES.index(split_by_hash[content_hash])
        for content_hash in group_by_hash
        if split_by_hash.get(content_hash) in SPLIT_NAMES
    }
    min_rank_by_group: dict[str, int] = {}
    for content_hash, rank in rank_by_hash.items():
        group = group_by_hash[content_hash]
        min_rank_by_group[group] = min(rank, min_rank_by_group.get(group, rank))
    leaked_hashes = {key for key, rank in rank_by_hash.items() if rank > min_rank_by_group[group_by_hash[key]]}
    for first, second in dataset.matches.twin_pairs:  # A long chain of twins spans several groups.
        if first in rank_by_hash and second in rank_by_hash and rank_by_hash[first] != rank_by_hash[second]:
            leaked_hashes.add(max(first, second, key=rank_by_hash.__getitem__))
    return leaked_hashes
