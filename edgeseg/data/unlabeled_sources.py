"""Lists and lazily decodes unlabeled images: image files, frames of videos, and a camera record's raw snapshots."""

import math
import random
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from typing import NamedTuple, TypeVar

import cv2
import numpy as np
from numpy.typing import NDArray

from edgeseg.core.concurrency import map_in_threads
from edgeseg.core.errors import ImageReadError
from edgeseg.core.types import RgbImage, Size
from edgeseg.data.unlabeled_files import find_source_files
from edgeseg.imaging.io import DecodedImage, decode_image_file
from edgeseg.imaging.video import VIDEO_SUFFIXES, VideoInfo, read_video_frames, read_video_info

ItemT = TypeVar("ItemT")
ResultT = TypeVar("ResultT")
FRAME_INTERVAL_SECONDS = 0.5
MAX_FRAMES_PER_VIDEO = 2000
FRAMES_PER_TASK = 8
"""The number of consecutive sampled frames that one thread decodes, which share the cost of a seek."""
MIN_CONTRAST = 2.5
"""An image is blank if no channel of its thumbnail has this standard deviation."""
MIN_BRIGHTNESS = 12
"""An image is black if 90% of its thumbnail's values are below this. The remainder allows for a date stamp."""
MIN_FRAME_DIFFERENCE = 3.0
"""Two frames are near-identical if the root mean square difference of their thumbnails is below this."""
_THUMBNAIL_SIZE = (24, 24)
_GOLDEN_RATIO = (5**0.5 - 1) / 2


@dataclass(frozen=True)
class SourceImage:
    """An image file, or one frame of a video.

    Attributes:
        path: The image or video file.
        name: A unique POSIX path that starts with the source's name, such as `card/clip.mp4-frame000120`.
        frame_index: The index of the frame, or None for an image file.
        video: The length of the video, or None for an image file.
    """

    path: Path
    name: str
    frame_index: int | None = None
    video: VideoInfo | None = None


class SourceListing(NamedTuple):
    """The images of some sources, and the errors of the directories and videos that could not be listed."""

    images: list[SourceImage]
    errors: list[ImageReadError]


@dataclass
class SkippedImages:
    """The images that were not used.

    Attributes:
        counts: The number of images for each reason, which is a phrase such as "black or blank".
        errors: The error of each unreadable file.
    """

    counts: Counter[str] = field(default_factory=Counter)
    errors: list[ImageReadError] = field(default_factory=list)

    def format_counts(self) -> str:
        """Return text such as "3 black or blank, 1 unreadable", which is empty if no image was skipped."""
        counts = self.counts + Counter(unreadable=len({str(error.args[0]) for error in self.errors}))
        return ", ".join(f"{image_count} {reason}" for reason, image_count in counts.items())


def order_evenly(items: Sequence[ItemT], seed: int) -> list[ItemT]:
    """Return `items` in a seeded order, of which every prefix is evenly spaced in the original order."""
    # The keys below any threshold are at nearly equal distances (the three-distance theorem).
    keys = (random.Random(seed).random() + _GOLDEN_RATIO * np.arange(len(items))) % 1
    return [items[index] for index in np.argsort(keys).tolist()]


def _list_file_images(path: Path, name: str) -> list[SourceImage] | ImageReadError:
    if path.suffix.lower() not in VIDEO_SUFFIXES:
        return [SourceImage(path, name)]
    try:
        video = read_video_info(path)
    except ImageReadError as error:
        return error
    step = max(1, round(video.frame_rate * FRAME_INTERVAL_SECONDS), math.ceil(video.frame_count / MAX_FRAMES_PER_VIDEO))
    return [SourceImage(path, f"{name}-frame{index:06}", index, video) for index in range(0, video.frame_count, step)]


def list_file_images(paths_by_root: Mapping[Path, Sequence[Path]], max_count: int | None, seed: int) -> SourceListing:
    """Return the result of `list_source_images` for the files that were found in each directory or file."""
    prefixes: dict[Path, str] = {}
    root_by_path: dict[Path, Path] = {}
    for root, paths in paths_by_root.items():
        prefix_candidates = (f"{root.name}~{number}" if number > 1 else root.name for number in count(1))
        prefixes[root] = next(prefix for prefix in prefix_candidates if prefix not in prefixes.values())
        root_by_path = dict.fromkeys(paths, root) | root_by_path

    def list_images(path: Path) -> list[SourceImage] | ImageReadError:
        root = root_by_path[path]
        return _list_file_images(path, (prefixes[root] / path.relative_to(root)).as_posix())

    listing = SourceListing([], [])
    selected_paths = sorted(order_evenly(list(root_by_path), seed)[:max_count])
    for result in map(list_images, selected_paths):
        if isinstance(result, ImageReadError):
            listing.errors.append(result)
        else:
            listing.images.extend(result)
    return listing._replace(images=order_evenly(listing.images, seed)[:max_count])


def list_source_images(sources: Sequence[Path], max_count: int | None = None, seed: int = 0) -> SourceListing:
    """List the images of directories, image files and videos, without decoding any.

    Masks, overlays and edgeseg's other outputs are left out. A video gives a frame every `FRAME_INTERVAL_SECONDS`.

    Args:
        sources: The directories and files.
        max_count: The maximum number of images to return, which also limits the number of videos that are opened.
        seed: The seed of the order. Every prefix of the images is evenly spaced over the sources.

    Raises:
        EdgesegError: A source does not exist, or has no image or video.
    """
    errors: list[ImageReadError] = []
    paths_by_root = {source.resolve(): find_source_files(source.resolve(), errors) for source in sources}
    listing = list_file_images(paths_by_root, max_count, seed)
    return listing._replace(errors=errors + listing.errors)


def _decode_images(images: Sequence[SourceImage], min_size: Size | None) -> Iterator[DecodedImage]:
    """Decode one image file, or ascending frames of one video."""
    path, video = images[0].path, images[0].video
    if video is None:
        yield decode_image_file(path, min_size)
        return
    for frame in read_video_frames(path, (image.frame_index or 0 for image in images), video.is_seekable):
        yield DecodedImage(frame, (frame.shape[0], frame.shape[1]))


def read_source_image(image: SourceImage, min_size: Size | None = None) -> DecodedImage:
    """Decode one image, as `decode_image_file` does.

    Raises:
        ImageReadError: The image cannot be decoded.
    """
    [decoded_image] = _decode_images([image], min_size)
    return decoded_image


def _create_decode_tasks(images: Sequence[SourceImage]) -> list[list[SourceImage]]:
    """Group each video's frames into ascending runs. The tasks keep the order of `images` as far as they can."""
    rank_by_image = {image: rank for rank, image in enumerate(images)}
    images_by_path = defaultdict(list)
    for image in sorted(images, key=lambda image: image.frame_index or 0):
        images_by_path[image.path].append(image)
    tasks = []
    for file_images in images_by_path.values():
        video = file_images[0].video
        task_size = FRAMES_PER_TASK if video and video.is_seekable else len(file_images)
        tasks += [file_images[start : start + task_size] for start in range(0, len(file_images), task_size)]
    return sorted(tasks, key=lambda task: rank_by_image[task[0]])


def _compute_thumbnail(pixels: RgbImage) -> NDArray[np.float32]:
    step = max(1, min(pixels.shape[:2]) // 96)
    return np.asarray(cv2.resize(pixels[::step, ::step], _THUMBNAIL_SIZE, interpolation=cv2.INTER_AREA), np.float32)


def _is_blank(thumbnail: NDArray[np.float32]) -> bool:
    return bool(thumbnail.std((0, 1)).max() < MIN_CONTRAST or (thumbnail < MIN_BRIGHTNESS).mean() > 0.9)


def _is_near_identical(thumbnail: NDArray[np.float32], other_thumbnails: Sequence[NDArray[np.float32]]) -> bool:
    max_distance = MIN_FRAME_DIFFERENCE * thumbnail.size**0.5
    return any(cv2.norm(thumbnail, other) < max_distance for other in other_thumbnails)


def map_source_images(
    function: Callable[[SourceImage, DecodedImage], ResultT],
    images: Sequence[SourceImage],
    min_size: Size | None,
    skipped: SkippedImages,
) -> Iterator[ResultT]:
    """Decode `images` in threads, and yield the result of `function` for each usable one.

    The results are in the order of `images`, except that neighboring frames of a video are decoded together.

    Args:
        function: Receives an image and its pixels, in a worker thread.
        images: The images to decode.
        min_size: As in `decode_image_file`. None decodes at full size.
        skipped: Receives the unreadable images, the blank ones, and the frames that repeat another of their video.
    """

    def run_task(task: list[SourceImage]) -> tuple[list[tuple[NDArray[np.float32], ResultT]], SkippedImages]:
        results = []
        task_skipped = SkippedImages()
        try:
            for image, decoded_image in zip(task, _decode_images(task, min_size), strict=True):
                if _is_blank(thumbnail := _compute_thumbnail(decoded_image.pixels)):
                    task_skipped.counts["black or blank"] += 1
                else:
                    results.append((thumbnail, function(image, decoded_image)))
        except ImageReadError as error:
            task_skipped.errors.append(error)
        return results, task_skipped

    tasks = _create_decode_tasks(images)
    thumbnails_by_video = defaultdict[Path, list[NDArray[np.float32]]](list)
    for task, (results, task_skipped) in zip(tasks, map_in_threads(run_task, tasks), strict=True):
        skipped.counts.update(task_skipped.counts)
        skipped.errors += task_skipped.errors
        earlier_thumbnails = thumbnails_by_video[task[0].path] if task[0].video else []
        for thumbnail, result in results:
            if _is_near_identical(thumbnail, earlier_thumbnails):
                skipped.counts["near-identical frames"] += 1
            else:
                earlier_thumbnails.append(thumbnail)
                yield result
