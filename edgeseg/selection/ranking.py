"""The order in which to label images, as a pure function of their confidences and descriptors."""

import heapq
from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike, NDArray


def _compute_distances(descriptors: ArrayLike) -> NDArray[np.float32]:
    """Return the Euclidean distance of each pair, after each column has been standardized."""
    values = np.asarray(descriptors, np.float64)
    points = ((values - values.mean(0)) / (values.std(0) + 1e-9)).astype(np.float32)
    squared_norms = (points**2).sum(1)
    distances: NDArray[np.float32] = -2 * points @ points.T
    distances += squared_norms
    distances += squared_norms[:, None]
    return np.sqrt(np.maximum(distances, 0, out=distances), out=distances)


def rank_images(confidences: ArrayLike, descriptors: ArrayLike) -> Iterator[int]:
    """Yield the index of every image, starting with the most useful one to label.

    This is greedy facility location. Each image has a weight that grows with the rank of its uncertainty. The next
    image is the one that most reduces the weighted distance from all images to their nearest chosen one, multiplied
    by its own weight. It is therefore uncertain, unlike those before it, and typical of other uncertain images.

    Args:
        confidences: The confidence of each of N images. Only their order matters.
        descriptors: An array of shape (N, descriptor length). The memory use is 4 N² bytes.
    """
    uncertainties = -np.asarray(confidences, np.float64)
    if not len(uncertainties):
        return
    ranks = np.searchsorted(np.sort(uncertainties), uncertainties, "right")
    weights = ((ranks / len(ranks)) ** 2).astype(np.float32)
    distances = _compute_distances(descriptors)
    nearest_distances = 2 * distances.mean(1)

    def create_entry(index: int) -> tuple[float, float, int]:
        gain = weights[index] * (np.maximum(nearest_distances - distances[index], 0) @ weights)
        return -float(gain), -float(weights[index]), index

    # A gain can only decrease, so an entry that is still first after its update is the best.
    heap = sorted(map(create_entry, range(len(weights))))
    while heap:
        entry = create_entry(heapq.heappop(heap)[-1])
        if heap and entry > heap[0]:
            heapq.heappush(heap, entry)
        else:
            np.minimum(nearest_distances, distances[entry[-1]], out=nearest_distances)
            yield entry[-1]
