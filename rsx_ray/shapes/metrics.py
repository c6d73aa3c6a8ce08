"""How well outlines match: IoU, C-IoU (Zorzi et al.) and PoLiS (Avbelj et al.)."""

import numpy as np
import shapely

from rsx_ray.graphs.graph import components, members_of

MATCH_IOU = 0.5


def iou(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    shared = shapely.area(shapely.intersection(first, second))
    return shared / (shapely.area(first) + shapely.area(second) - shared)


def vertex_counts(polygons: np.ndarray) -> np.ndarray:
    """Courtyards' vertices count, and a ring's closing one does not."""
    return np.bincount(_vertices(polygons)[1], minlength=len(polygons))


def c_iou(first: np.ndarray, second: np.ndarray, ious: np.ndarray | None = None) -> np.ndarray:
    """IoU, less the relative difference in vertex counts. `ious` saves finding them again."""
    n, m = vertex_counts(first), vertex_counts(second)
    return (iou(first, second) if ious is None else ious) * (1 - np.abs(n - m) / (n + m))


def polis(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The mean distance from one polygon's vertices to the other's outline, averaged both ways."""

    def one_way(source: np.ndarray, target: np.ndarray) -> np.ndarray:
        xy, owner = _vertices(source)
        distances = shapely.distance(shapely.points(xy), shapely.boundary(target)[owner])
        return np.bincount(owner, distances) / np.bincount(owner)

    return (one_way(first, second) + one_way(second, first)) / 2


def matches(truth: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    """Indices (2, pairs) of one-to-one matches at `MATCH_IOU` or more, best first."""
    return scored_matches(truth, predicted)[0]


def scored_matches(truth: np.ndarray, predicted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The `matches`, and their IoUs."""
    pairs = shapely.STRtree(predicted).query(truth, "intersects")
    scores = iou(truth[pairs[0]], predicted[pairs[1]])
    order = np.argsort(-scores, kind="stable")[: np.count_nonzero(scores >= MATCH_IOU)]
    found: dict[int, int] = {}
    taken = set()
    for pair, (true, guess) in zip(order.tolist(), pairs[:, order].T.tolist(), strict=True):
        if true not in found and guess not in taken:
            found[true] = pair
            taken.add(guess)
    chosen = np.array(list(found.values()), int)
    return pairs[:, chosen], scores[chosen]


def covered_areas(truth: np.ndarray, predicted: np.ndarray) -> tuple[float, float, float]:
    """The ground under the truth, under the prediction and under both. Overlaps count once."""
    first, second = dissolved(truth), dissolved(predicted)
    i, j = shapely.STRtree(second).query(first, "intersects")
    both = shapely.intersection(first[i], second[j])
    return shapely.area(first).sum(), shapely.area(second).sum(), shapely.area(both).sum()


def dissolved(polygons: np.ndarray) -> np.ndarray:
    """One geometry for each group of polygons that touch."""
    if not len(polygons):
        return polygons
    pairs = shapely.STRtree(polygons).query(polygons, "intersects")
    groups = [polygons[members] for members in linked_groups(pairs)]
    return np.array([g[0] if len(g) == 1 else shapely.union_all(g) for g in groups], object)


def linked_groups(pairs: np.ndarray) -> list[np.ndarray]:
    """The indices in each group that the links (2, count) join. Every index must be in one."""
    return members_of(components(pairs.max() + 1, pairs.T))


def _vertices(polygons: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    parts, owner = shapely.get_parts(shapely.remove_repeated_points(polygons), return_index=True)
    rings, part = shapely.get_rings(parts, return_index=True)
    xy, ring = shapely.get_coordinates(rings, return_index=True)
    opening = np.flatnonzero(ring[:-1] == ring[1:])
    return xy[opening], owner[part[ring[opening]]]
