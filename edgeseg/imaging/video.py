"""Reads selected frames of a video file. Live streams and their damage checks are in `edgeseg.camera`."""

import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from edgeseg.core.errors import ImageReadError
from edgeseg.core.types import RgbImage

VIDEO_SUFFIXES = frozenset(
    {".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".mts", ".m2ts", ".ts", ".mpg", ".mpeg", ".wmv", ".3gp", ".flv"}
    | {".mjpg", ".mjpeg", ".h264", ".h265", ".hevc"}
)
DEFAULT_FRAME_RATE = 25.0
MAX_FRAME_RATE = 1000.0
"""A higher rate is the time base of a container that declares no frame rate."""
MIN_SEEK_DISTANCE = 120
"""A seek decodes from the previous key frame, so a nearer frame is reached sooner by decoding forward."""


class VideoInfo(NamedTuple):
    """The length of a video. OpenCV cannot seek in one that does not declare it, such as an interrupted recording."""

    frame_count: int
    frame_rate: float
    is_seekable: bool


@contextmanager
def _open_video(path: Path) -> Iterator[cv2.VideoCapture]:
    if not path.is_file():  # Opening a named pipe would block.
        raise ImageReadError(path, "it is not a regular file")
    # OpenCV crashes on a path that is not valid Unicode.
    if not str(path.absolute()).isprintable():
        raise ImageReadError(path, "its path has characters that the video decoder rejects", "Rename it.")
    capture = cv2.VideoCapture(str(path.absolute()), cv2.CAP_FFMPEG, (cv2.CAP_PROP_N_THREADS, 1))
    try:
        if not capture.isOpened():
            raise ImageReadError(path, "it is not a video that can be decoded")
        yield capture
    finally:
        capture.release()


def read_video_info(path: Path) -> VideoInfo:
    """Return the length of a video, without decoding its frames.

    Raises:
        ImageReadError: The file cannot be opened as a video, or has no frames.
    """
    with _open_video(path) as capture:
        frame_rate = capture.get(cv2.CAP_PROP_FPS)
        if not 0 < frame_rate <= MAX_FRAME_RATE:
            frame_rate = DEFAULT_FRAME_RATE
        if 1 <= (declared_count := capture.get(cv2.CAP_PROP_FRAME_COUNT)) < math.inf:
            return VideoInfo(int(declared_count), frame_rate, is_seekable=True)
        capture.set(cv2.CAP_PROP_FORMAT, -1)  # `grab` now reads a packet, and does not decode it.
        packet_count = sum(iter(capture.grab, False))
    if not packet_count:
        raise ImageReadError(path, "it has no frames")
    return VideoInfo(packet_count, frame_rate, is_seekable=False)


def read_video_frames(path: Path, frame_indices: Iterable[int], is_seekable: bool) -> Iterator[RgbImage]:
    """Yield the upright frame at each of the ascending `frame_indices`.

    Raises:
        ImageReadError: The file cannot be opened, or ends before one of the frames.
    """
    with _open_video(path) as capture:
        next_index = 0
        for frame_index in frame_indices:
            if is_seekable and frame_index - next_index >= MIN_SEEK_DISTANCE:
                capture.set(cv2.CAP_PROP_POS_FRAMES, frame_index)
                next_index = frame_index
            is_decoded = all(capture.grab() for _ in range(next_index, frame_index + 1))
            next_index = frame_index + 1
            if not is_decoded or (bgr := capture.retrieve()[1]) is None:
                raise ImageReadError(path, f"it is damaged or cut short before frame {frame_index}")
            yield np.asarray(cv2.cvtColor(bgr, cv2.COLOR_BGR2RGB), np.uint8)
