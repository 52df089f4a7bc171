"""Detection of unfamiliar images, by the Mahalanobis distance of the network's features from those in training.

The features are averaged over the pixels of classes that contain no lesions, because rejecting the most diseased
leaves would bias a study.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from edgeseg.core.errors import EdgesegError
from edgeseg.core.model_spec import FeatureLimits
from edgeseg.core.types import ClassFeatures
from edgeseg.imaging.input_checks import MIN_CLASS_FRACTION

MIN_IMAGE_COUNT = 10
"""Cross-validation over fewer images cannot calibrate a limit, so none is fitted."""
_FOLD_COUNT = 10
_DISTANCE_PERCENTILE = 98
"""The augmented images fill the tail of the distribution, so far fewer than 2% of ordinary images exceed this."""
_SMALL_SAMPLE_MARGIN = 10
"""The limit is multiplied by 1 + this value / the image count, because a few images miss the rare appearances."""
_BACKGROUND_MARGIN = 1.5
"""The factor for a limit on the background, which varies more, and includes any lesions that a leaf model misses."""
_SHRINKAGE = 0.03
"""Added to the diagonal of the correlation matrix, so that INT8 rounding along a constant direction is tolerated."""
_SCALE_OFFSET = 0.05
"""The fraction of the mean standard deviation that is added to each channel's, because some channels are constant."""
_MIN_CHECKED_SHARE = 0.25
"""A leaf with a smaller share of healthy pixels is not checked, so that it can never be rejected for its disease."""
_WEIGHT_EXPONENT = 0.25
_STORED_DTYPE = "<f4"

_FloatArray = NDArray[np.float32] | NDArray[np.float64]


def compute_class_means(features: ClassFeatures) -> NDArray[np.float32]:
    """Return the square root of each row's mean features, or zeros for a row that covers under `MIN_CLASS_FRACTION`.

    The square root makes the distribution of ReLU activations closer to a Gaussian.
    """
    fractions = features[:, -1:]
    means = features[:, :-1] / np.maximum(fractions, MIN_CLASS_FRACTION)
    return np.sqrt(np.where(fractions >= MIN_CLASS_FRACTION, means, 0), dtype=np.float32)


def _pool_classes(features: ClassFeatures, class_ids: Sequence[int]) -> tuple[NDArray[np.float32], float] | None:
    """Return the feature vector of the union of `class_ids`, and the weight of its distance, from 0 to 1.

    The weight falls as the other foreground classes grow, because the mean of the remaining pixels becomes noisier.
    The result is None if the union covers under `MIN_CLASS_FRACTION` of the image, or under `_MIN_CHECKED_SHARE` of
    the foreground (of the image, if the union contains the background).
    """
    union = features[list(class_ids)].sum(0, keepdims=True)
    total_fraction = features[0 if 0 in class_ids else 1 :, -1].sum()
    if not union[0, -1] >= max(MIN_CLASS_FRACTION, _MIN_CHECKED_SHARE * total_fraction):
        return None
    return compute_class_means(union)[0], float(union[0, -1] / total_fraction) ** _WEIGHT_EXPONENT


def _fit_gaussian(vectors: _FloatArray) -> tuple[_FloatArray, _FloatArray]:
    """Return the mean of `vectors`, and the matrix that whitens their shrunk covariance."""
    mean, scales = vectors.mean(0), vectors.std(0)
    scales += _SCALE_OFFSET * scales.mean() + 1e-6
    standardized = (vectors - mean) / scales
    correlation = standardized.T @ standardized / len(vectors) + _SHRINKAGE * np.eye(len(mean))
    return mean, np.linalg.inv(np.linalg.cholesky(correlation)).T / scales[:, None]


def fit_feature_limits(
    features_by_image: Sequence[Sequence[ClassFeatures]], class_ids: Sequence[int]
) -> FeatureLimits | None:
    """Fit a Gaussian to the features of `class_ids`, and calibrate its limit by cross-validation over the images.

    Args:
        features_by_image: The features of each image and of its augmentations, which share a fold.
        class_ids: The classes to pool.

    Returns:
        The limits, or None if fewer than `MIN_IMAGE_COUNT` images contain the classes.
    """
    examples = []
    image_count = 0
    for image_features in features_by_image:
        pooled = [_pool_classes(features, class_ids) for features in image_features if np.isfinite(features).all()]
        if any(pooled):
            examples += [(*example, image_count % _FOLD_COUNT) for example in pooled if example]
            image_count += 1
    if image_count < MIN_IMAGE_COUNT:
        return None
    vectors, weights, folds = (np.array(column, np.float64) for column in zip(*examples, strict=True))
    distances = np.zeros(len(vectors))
    for fold in range(_FOLD_COUNT):
        mean, whitening = _fit_gaussian(vectors[folds != fold])
        distances[folds == fold] = np.linalg.norm((vectors[folds == fold] - mean) @ whitening, axis=1)
    max_distance = np.percentile(weights * distances, _DISTANCE_PERCENTILE) * (1 + _SMALL_SAMPLE_MARGIN / image_count)
    if 0 in class_ids:
        max_distance *= _BACKGROUND_MARGIN
    mean_bytes, whitening_bytes = (array.astype(_STORED_DTYPE).tobytes() for array in _fit_gaussian(vectors))
    return FeatureLimits(tuple(class_ids), mean_bytes, whitening_bytes, max(1.0, round(float(max_distance), 3)))


def compute_feature_distance(features: ClassFeatures, limits: FeatureLimits) -> float:
    """Return the weighted distance of an image, or 0 if too few of its pixels have one of `limits.class_ids`."""
    pooled = _pool_classes(features, limits.class_ids)
    if not pooled:
        return 0.0
    vector, weight = pooled
    mean = np.frombuffer(limits.mean, _STORED_DTYPE)
    whitening = np.frombuffer(limits.whitening, _STORED_DTYPE).reshape(len(mean), len(mean))
    return weight * float(np.linalg.norm((vector - mean) @ whitening))


def is_unfamiliar(features: ClassFeatures | None, limits: FeatureLimits, has_transparency: bool = False) -> bool:
    """Return whether `features` exceed `limits`. The background of an image with transparent pixels is not checked.

    Raises:
        EdgesegError: `limits` were fitted for another network.
    """
    if features is None or max(limits.class_ids) >= len(features) or features[0, :-1].nbytes != len(limits.mean):
        raise EdgesegError(
            "The model is damaged: its `feature_limits` do not match its network. Copy it again, or export it again."
        )
    if has_transparency and 0 in limits.class_ids:
        return False
    return compute_feature_distance(features, limits) > limits.max_distance
