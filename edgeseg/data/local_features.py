"""Extracts SIFT features from the labeled part of an image, and tests whether two images show the same surface.

Only labeled pixels are used, because different leaves often share a background, a ruler or a date stamp.
"""

from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from edgeseg.core.types import RgbImage

CROP_SIDE_LENGTH = 144
"""The labeled part of each image is scaled to the area of a square with this side length."""
MAX_KEYPOINTS = 200
MIN_CROP_FRACTION = 0.3
"""The minimum side length of the crop, relative to the short side of the image."""
MAX_STRETCH = 1.5
MAX_DISTANCE_RATIO = 0.9
MAX_REPROJECTION_ERROR = 4.0
MIN_INLIERS = 6
MIN_OVERLAP_FRACTION = 0.25
MIN_INLIER_AREA_FRACTION = 0.12
"""The inliers must span this fraction of the overlap, which those of a date stamp on the leaf do not."""
MAX_STATIC_DISPLACEMENT = 0.012
"""A keypoint is static if it moves less than this fraction of the image between two images."""
MIN_STATIC_IOU = 0.94
_INLIER_COUNTS = (MIN_INLIERS, 12, 18)
_MIN_CORRELATIONS = (0.62, 0.45, 0.3)
"""The required texture correlation at each of `_INLIER_COUNTS`. A curved leaf correlates less than a flat one."""
_CHANNEL_WEIGHTS = np.array([[0.7, 0.3, 0]], np.float32)
"""Red has more weight than in luma, in which a brown lesion and a green leaf can have the same value."""
_TEXTURE_SCALE = 40


class LocalFeatures(NamedTuple):
    """The features of the crop around an image's labeled pixels.

    Attributes:
        points: The x and y of each keypoint.
        frame_points: The position of each keypoint in the whole image, as fractions of its width and height.
        angles: The orientation of each keypoint, in degrees.
        descriptors: The SIFT descriptor of each keypoint.
        texture: The band-pass filtered crop with locally normalized contrast, which is 0 outside the labeled region.
        has_outline: Whether the border of `texture` is the outline of a labeled region, and not the frame.
    """

    points: NDArray[np.float32]
    frame_points: NDArray[np.float32]
    angles: NDArray[np.float32]
    descriptors: NDArray[np.uint8]
    texture: NDArray[np.int8]
    has_outline: bool = True


def _compute_crop_transform(region: NDArray[np.uint8]) -> tuple[NDArray[np.float64], tuple[int, int]]:
    """Return the affine transform that crops the image to `region`, and the width and height of the crop.

    The outline of a single leaf is stretched toward a circle. That cancels most of the foreshortening between two
    viewpoints, to which SIFT is not invariant. Scattered regions are not stretched, because their outline depends on
    what is in the frame.
    """
    contours = cv2.findContours(region, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]
    hull = cv2.convexHull(np.concatenate(contours))
    moments = cv2.moments(region, binaryImage=True)
    covariance = np.array([[moments["mu20"], moments["mu11"]], [moments["mu11"], moments["mu02"]]]) / moments["m00"]
    variances, axes = np.linalg.eigh(covariance + np.eye(2))
    solidity = moments["m00"] / (cv2.contourArea(hull) + 1)
    stretch = min((variances[1] / variances[0]) ** 0.25, MAX_STRETCH) ** np.interp(solidity, (0.6, 0.8), (0, 1))
    linear_part = axes @ np.diag([stretch, 1 / stretch]) @ axes.T
    outline = hull.reshape(-1, 2) @ linear_part.T
    extent = np.maximum(1.08 * np.ptp(outline, axis=0), MIN_CROP_FRACTION * min(region.shape))
    origin = (outline.min(0) + outline.max(0) - extent) / 2
    scale = CROP_SIDE_LENGTH / np.prod(extent) ** 0.5
    width, height = (max(1, round(length * scale)) for length in extent)
    return np.column_stack([linear_part, -origin]) * scale, (width, height)


def _crop_region(
    image: RgbImage, region: NDArray[np.uint8], transform: NDArray[np.float64], size: tuple[int, int]
) -> tuple[NDArray[np.uint8], NDArray[np.uint8]]:
    """Return a single-channel crop of `image`, and the same crop of `region`."""
    gray = cv2.transform(image, _CHANNEL_WEIGHTS)
    # The warp has twice the final resolution, because it has no anti-aliasing.
    gray = cv2.warpAffine(gray, 2 * transform, (2 * size[0], 2 * size[1]), borderMode=cv2.BORDER_REPLICATE)
    return (
        np.asarray(cv2.resize(gray, size, interpolation=cv2.INTER_AREA), np.uint8),
        np.asarray(cv2.warpAffine(region, transform, size, flags=cv2.INTER_NEAREST), np.uint8),
    )


def _compute_texture(gray: NDArray[np.uint8], region: NDArray[np.uint8]) -> NDArray[np.int8]:
    """Return the detail inside `region`. The outline of the region is filtered out, because other leaves share it."""
    weights = region.astype(np.float32)

    def blur_region(values: NDArray[np.float32], sigma: float) -> NDArray[np.float32]:
        blurred = cv2.GaussianBlur(values * weights, (0, 0), sigma) / (cv2.GaussianBlur(weights, (0, 0), sigma) + 1e-6)
        return np.asarray(blurred, np.float32)

    values = gray.astype(np.float32)
    detail = blur_region(values, 1.2) - blur_region(values, 3.0)
    # Normalizing the contrast keeps a shadow's edge or a watermark from outweighing the rest of the region.
    magnitudes = np.abs(detail)
    noise_floor = 0.1 + 0.6 * cv2.mean(magnitudes, region)[0]
    normalized = detail / (blur_region(magnitudes, 3.0) + noise_floor)
    texture = (normalized * _TEXTURE_SCALE).clip(-127, 127).astype(np.int8) | 1  # 0 is reserved for the outside.
    return np.asarray(np.where(region, texture, 0), np.int8)


def _erode_region(region: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """Return `region` without its border, unless that is most of it."""
    interior = np.asarray(cv2.erode(region, np.ones((5, 5), np.uint8)), np.uint8)
    return interior if np.count_nonzero(interior) > np.count_nonzero(region) / 2 else region


def extract_local_features(image: RgbImage, foreground: NDArray[np.uint8]) -> LocalFeatures | None:
    """Return the features of an image, or None if it has too few keypoints to be matched.

    Args:
        image: The image, at any scale.
        foreground: A mask of the image's size that is 1 on the plant and 0 elsewhere. If it is 0 everywhere, the
            center of the image is used.
    """
    if not foreground.any():
        height, width = foreground.shape
        foreground = np.zeros_like(foreground)
        foreground[height // 4 : height - height // 4, width // 4 : width - width // 4] = 1
    transform, size = _compute_crop_transform(foreground)
    gray, region = _crop_region(image, foreground, transform, size)
    region = _erode_region(region)
    mean, deviation = (float(value[0, 0]) for value in cv2.meanStdDev(gray, mask=region))
    gain = 40 / (deviation + 2)
    normalized = np.where(region, cv2.addWeighted(gray, gain, gray, 0, 128 - gain * mean), np.uint8(128))
    detector = cv2.SIFT.create(MAX_KEYPOINTS, contrastThreshold=0.015, sigma=1.4)
    keypoints, descriptors = detector.detectAndCompute(normalized, None)
    if len(keypoints) < MIN_INLIERS:
        return None
    points = np.array([keypoint.pt for keypoint in keypoints], np.float32)
    frame_points = (points - transform[:, 2]) @ np.linalg.inv(transform[:, :2]).T / foreground.shape[::-1]
    return LocalFeatures(
        points,
        frame_points.astype(np.float32),
        np.array([keypoint.angle for keypoint in keypoints], np.float32),
        descriptors.astype(np.uint8),
        _compute_texture(gray, region),
    )


def extract_frame_features(image: RgbImage, foreground: NDArray[np.uint8] | None = None) -> LocalFeatures | None:
    """Return features whose keypoints cover the whole frame, for a comparison in which one image has no mask.

    Args:
        image: The image, at any scale.
        foreground: If this mask marks any pixel, the texture is limited to those. A shared background can then align
            two images, but cannot make them match.
    """
    frame = np.ones(image.shape[:2], np.uint8)
    features = extract_local_features(image, frame)
    if features is None:
        return None
    if foreground is not None and foreground.any():
        region = _erode_region(_crop_region(image, foreground, *_compute_crop_transform(frame))[1])
        features = features._replace(texture=np.asarray(np.where(region, features.texture, 0), np.int8))
    return features._replace(has_outline=False)


def normalize_descriptors(descriptors: NDArray[np.uint8]) -> NDArray[np.float32]:
    """Return RootSIFT descriptors, which have unit length, so that their dot product measures similarity."""
    values = descriptors.astype(np.float32)
    return np.asarray(np.sqrt(values / (values.sum(1, keepdims=True) + 1e-6)), np.float32)


def find_static_points(first_points: NDArray[np.float32], second_points: NDArray[np.float32]) -> NDArray[np.bool_]:
    """Return whether each pair of `frame_points` is at one position, as a watermark's or a fixed camera's are."""
    return np.asarray(np.linalg.norm(first_points - second_points, axis=1) < MAX_STATIC_DISPLACEMENT)


def _match_keypoints(first: LocalFeatures, second: LocalFeatures) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Return the indices of the distinctive, mutually nearest keypoints."""
    similarities = normalize_descriptors(first.descriptors) @ normalize_descriptors(second.descriptors).T
    first_indices = np.arange(len(similarities))
    second_indices = similarities.argmax(1)
    best_similarities = similarities[first_indices, second_indices]
    is_mutual = best_similarities == similarities.max(0)[second_indices]
    similarities[first_indices, second_indices] = 0
    is_match = is_mutual & (1 - best_similarities < MAX_DISTANCE_RATIO**2 * (1 - similarities.max(1)))
    return first_indices[is_match], second_indices[is_match]


def _fit_homography(
    first_points: NDArray[np.float32], second_points: NDArray[np.float32]
) -> tuple[NDArray[np.float64], NDArray[np.intp]] | None:
    """Return the homography between matched points and the indices of its inliers, or None if there is none."""
    if len(first_points) < MIN_INLIERS:
        return None
    # A similarity transform rejects most pairs at a fraction of the cost of a homography.
    is_plausible = cv2.estimateAffinePartial2D(
        first_points, second_points, ransacReprojThreshold=4 * MAX_REPROJECTION_ERROR, maxIters=100, refineIters=0
    )[1]
    indices = np.flatnonzero(is_plausible)
    if len(indices) < MIN_INLIERS:
        return None
    homography, is_inlier = cv2.findHomography(
        first_points[indices], second_points[indices], cv2.RANSAC, MAX_REPROJECTION_ERROR, maxIters=50
    )
    if homography is None or abs(np.linalg.det(homography)) < 1e-3:
        return None
    return np.asarray(homography, np.float64), indices[np.flatnonzero(is_inlier)]


def _correlate_textures(
    first: NDArray[np.int8],
    second: NDArray[np.int8],
    homography: NDArray[np.float64],
    inlier_points: NDArray[np.float32],
    min_iou: float,
) -> float:
    """Return the correlation of two textures in the frame of `second`, or 0 if too little of them is aligned."""
    warped = cv2.warpPerspective(first.astype(np.float32), homography, second.shape[::-1])
    is_overlap = (warped != 0) & (second != 0)
    overlap_area = np.count_nonzero(is_overlap)
    if (
        overlap_area <= MIN_OVERLAP_FRACTION * np.count_nonzero(second)
        or overlap_area < min_iou * np.count_nonzero((warped != 0) | (second != 0))
        or cv2.contourArea(cv2.convexHull(inlier_points)) < MIN_INLIER_AREA_FRACTION * overlap_area
    ):
        return 0.0
    first_values, second_values = warped[is_overlap], second[is_overlap].astype(np.float32)
    return float(first_values @ second_values / (np.linalg.norm(first_values) * np.linalg.norm(second_values)))


def _score_alignment(
    first: LocalFeatures,
    second: LocalFeatures,
    first_indices: NDArray[np.intp],
    second_indices: NDArray[np.intp],
    has_static_points: bool,
) -> float:
    """Align two images by the given keypoint matches, and return their correlation divided by the required one."""
    fit = _fit_homography(first.points[first_indices], second.points[second_indices])
    if fit is None:
        return 0.0
    homography, inliers = fit
    first_points, second_points = first.points[first_indices[inliers]], second.points[second_indices[inliers]]
    # SIFT repeats a point for each of its orientations.
    inlier_count = min(len(set(map(tuple, points.tolist()))) for points in (first_points, second_points))
    if inlier_count < MIN_INLIERS:
        return 0.0
    # A watermark aligns any two images without a motion or, if it is tiled, with a translation. So does a fixed camera,
    # but then the outlines coincide too.
    displacements = second.frame_points[second_indices[inliers]] - first.frame_points[first_indices[inliers]]
    is_translation = find_static_points(displacements, np.median(displacements, 0)).mean() > 0.5
    has_outlines = first.has_outline and second.has_outline
    min_iou = MIN_STATIC_IOU if is_translation and has_static_points and has_outlines else 0
    correlation = _correlate_textures(first.texture, second.texture, homography, second_points, min_iou)
    if not correlation and not min_iou:  # `first` may be a small part of `second`.
        correlation = _correlate_textures(second.texture, first.texture, np.linalg.inv(homography), first_points, 0)
    return correlation / float(np.interp(inlier_count, _INLIER_COUNTS, _MIN_CORRELATIONS))


def compute_match_score(first: LocalFeatures, second: LocalFeatures) -> float:
    """Return how well two images' textures agree once their keypoints are aligned. A twin scores 1 or more."""
    first_indices, second_indices = _match_keypoints(first, second)
    is_moving = ~find_static_points(first.frame_points[first_indices], second.frame_points[second_indices])
    has_static_points = int(np.count_nonzero(~is_moving)) >= MIN_INLIERS / 2
    score = _score_alignment(first, second, first_indices, second_indices, has_static_points)
    if score < 1 and has_static_points:  # A watermark may have outvoted the leaf.
        return _score_alignment(first, second, first_indices[is_moving], second_indices[is_moving], has_static_points)
    return score
