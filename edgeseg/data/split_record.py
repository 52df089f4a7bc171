"""Reads and writes a run's split record: the content hashes in each split, and the fingerprint of each image."""

import re
from collections.abc import Mapping

from edgeseg.core.model_spec import SplitRecord
from edgeseg.data.fingerprints import match_fingerprints

SPLIT_NAMES = ("train", "val", "test")
LEAKED_SPLIT_NAME = "leaked"
FINGERPRINTS_KEY = "fingerprints"
"""The key of the entries `CONTENT_HASH:FINGERPRINT`. The records of older runs do not have it."""
UNLABELED_KEY = "unlabeled"
"""The key of the same entries for the other images that the weights were trained on, if there are any.

They are the run's unlabeled images, and the images of the model that it started from. An entry that is inherited from
an older run is only a content hash.
"""
_SPLIT_PRECEDENCE = ("train", LEAKED_SPLIT_NAME, "val", "test")
_FINGERPRINT_ENTRY_PATTERN = re.compile(r"(\w+):([0-9a-f]{64})")


def read_recorded_splits(record: SplitRecord) -> dict[str, str]:
    """Return the split of each content hash in `record`."""
    return {content_hash: split for split in _SPLIT_PRECEDENCE for content_hash in record.get(split, ())}


def read_recorded_fingerprints(record: SplitRecord, record_key: str = FINGERPRINTS_KEY) -> dict[str, str]:
    """Return the fingerprint of each content hash that has one under `record_key`."""
    matches = map(_FINGERPRINT_ENTRY_PATTERN.fullmatch, record.get(record_key, ()))
    return {match[1]: match[2] for match in matches if match}


def find_unlabeled_copies(record: SplitRecord, fingerprints: Mapping[str, str]) -> set[str]:
    """Return the images in `fingerprints` that are listed under `UNLABELED_KEY`, or that are copies of those."""
    recorded_splits = read_recorded_splits(record)
    queries = {key: fingerprint for key, fingerprint in fingerprints.items() if key not in recorded_splits}
    recorded_hashes = {entry.partition(":")[0] for entry in record.get(UNLABELED_KEY, ())}
    matches = match_fingerprints(queries, read_recorded_fingerprints(record, UNLABELED_KEY))
    return {key for key, _ in matches} | recorded_hashes.intersection(queries)


def add_unlabeled_images(record: SplitRecord, fingerprints: Mapping[str, str]) -> SplitRecord:
    """Return `record` with more images that were trained on without labels, given the fingerprint of each hash."""
    entries = {*record.get(UNLABELED_KEY, ()), *(f"{key}:{fingerprint}" for key, fingerprint in fingerprints.items())}
    return record | {UNLABELED_KEY: sorted(entries)} if entries else record


def create_inherited_record(parent_record: SplitRecord, includes_validation: bool) -> SplitRecord:
    """Return a record that lists, under `UNLABELED_KEY`, every image that the model of `parent_record` trained on."""
    fingerprints = read_recorded_fingerprints(parent_record)
    content_hashes = [*parent_record.get("train", ()), *(parent_record.get("val", ()) if includes_validation else ())]
    entries = {f"{key}:{fingerprints[key]}" if key in fingerprints else key for key in content_hashes}
    entries.update(parent_record.get(UNLABELED_KEY, ()))
    return {UNLABELED_KEY: sorted(entries)} if entries else {}


def find_reencoded_splits(record: SplitRecord, fingerprints: Mapping[str, str]) -> dict[str, str]:
    """Return the recorded split of each image in `fingerprints` that is a re-encoded copy of a recorded image.

    The split of an image that was trained on without labels is `train`.
    """
    recorded_splits = read_recorded_splits(record)
    queries = {key: fingerprint for key, fingerprint in fingerprints.items() if key not in recorded_splits}
    references = {key: value for key, value in read_recorded_fingerprints(record).items() if key in recorded_splits}
    splits: dict[str, str] = {}
    for content_hash, recorded_hash in match_fingerprints(queries, references):
        split = recorded_splits[recorded_hash]
        splits[content_hash] = min(split, splits.get(content_hash, split), key=_SPLIT_PRECEDENCE.index)
    return splits | dict.fromkeys(find_unlabeled_copies(record, fingerprints), "train")


def create_split_record(split_by_hash: Mapping[str, str], fingerprints: Mapping[str, str]) -> SplitRecord:
    """Return the record of an assignment of content hashes to splits."""
    record = {
        name: sorted(content_hash for content_hash, split in split_by_hash.items() if split == name)
        for name in (*SPLIT_NAMES, LEAKED_SPLIT_NAME)
    }
    record[FINGERPRINTS_KEY] = sorted(f"{key}:{fingerprints[key]}" for key in split_by_hash if key in fingerprints)
    return record
