"""Type aliases for images, masks, network outputs and sizes."""

import numpy as np
from numpy.typing import NDArray

RgbImage = NDArray[np.uint8]
"""An RGB image of shape (height, width, 3)."""
ClassMask = NDArray[np.uint8]
"""A class id for each pixel, of shape (height, width)."""
ClassScores = NDArray[np.float32]
"""A score for each class and position, of shape (classes, height, width)."""
ClassFeatures = NDArray[np.float32]
"""A network's inner features, pooled by predicted class, of shape (classes, channels + 1).

The last column is the fraction of the input that each class covers. The others are that fraction times the class's mean
features, so rows and the outputs of tiles can be added.
"""
NetworkOutput = tuple[ClassScores, ClassFeatures | None]
"""The outputs for one input. The features are None for a network that does not return them."""
Size = tuple[int, int]
"""(height, width), in pixels."""
