"""The markers that identify labels which `predict` wrote and which no person has reviewed."""

from pathlib import Path

import numpy as np
from isal import isal_zlib

from edgeseg.core.errors import ImageReadError
from edgeseg.core.types import ClassMask
from edgeseg.imaging.io import open_image

MODEL_LABELED_FLAG = "model-labelled"
"""The flag in the Labelme files of `predict`, and the keyword of the PNG text chunk in its masks."""
PRELABEL_CHECKSUM_KEY = "prelabelChecksum"
"""The key of a Labelme file that holds the checksum of the predicted shapes. Labelme preserves unknown keys."""


def compute_mask_checksum(mask: ClassMask) -> str:
    return f"{isal_zlib.crc32(np.ascontiguousarray(mask).data):08x}"


def create_prediction_marker(mask_checksum: str) -> dict[str, str]:
    """Return the PNG text that marks a mask as a prediction, given the result of `compute_mask_checksum`.

    An edited mask has another checksum, so it is no longer marked, even if its editor preserves the text.
    """
    return {MODEL_LABELED_FLAG: mask_checksum}


def is_predicted_mask(mask_path: Path) -> bool:
    """Return whether `predict` wrote the mask, and its pixels are unchanged. An unreadable file returns False."""
    try:
        with open_image(mask_path) as image:
            checksum = image.info.get(MODEL_LABELED_FLAG)
            return checksum is not None and checksum == compute_mask_checksum(np.asarray(image))
    except ImageReadError:
        return False
