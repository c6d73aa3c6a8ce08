"""APLS, average path length similarity, as the City-scale benchmark defines it.

He et al., "Sat2Graph", ECCV 2020. The SpaceNet challenge's APLS is another measure.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

from rsx_ray.graphs.graph import Graph, counting
from rsx_ray.graphs.routes import Places, Routes

DENSE_M = 2
SNAP_M = 10
SNAP_CANDIDATES = 10
ALL_PAIRS_POINTS = 5000  # with more control points, routes start from a sample of them
SAMPLED_SOURCES = 500
BATCH_CELLS = 2**21


@dataclass(frozen=True)
class Protocol:
    spacing_m: float
    min_route_m: float
    margin_m: float


PROTOCOLS = {"city": Protocol(50, 100, 100), "small": Protocol(30, 30, 30)}
MIN_CITY_SIDE_M = 600  # in a smaller area, the margin of `city` excludes most of the roads


@dataclass(frozen=True)
class Apls:
    """A direction is None if its graph has no pair of control points to score."""

    truth_onto_predicted: float | None
    predicted_onto_truth: float | None
    sampled: bool

    @property
    def mean(self) -> float | None:
        both = (self.truth_onto_predicted, self.predicted_onto_truth)
        scores = [score for score in both if score is not None]
        return sum(scores) / len(scores) if scores else None


@dataclass(frozen=True)
class _Dense:
    routes: Routes
    places: Places
    controls: Places


def apls(truth: Graph, predicted: Graph, bounds: np.ndarray, protocol: Protocol) -> Apls:
    """Graphs and bounds (x0, y0, x1, y1) are in metres."""
    a, b = (_densify(graph, bounds, protocol) for graph in (truth, predicted))
    sampled = max(len(a.controls), len(b.controls)) > ALL_PAIRS_POINTS
    return Apls(_one_way(a, b, protocol), _one_way(b, a, protocol), sampled)


def has_route(graph: Graph, bounds: np.ndarray, protocol: Protocol) -> bool:
    """Whether two control points of `graph` are joined by a route long enough for `protocol`."""
    dense = _densify(graph, bounds, protocol)
    for index in range(len(dense.controls)):
        lengths = dense.routes.distances(dense.controls[np.array([index])], dense.controls)
        if (np.isfinite(lengths) & (lengths > protocol.min_route_m)).any():
            return True
    return False


def score_with_fitting_protocol(
    truth: Graph, predicted: Graph, bounds: np.ndarray, protocols: Mapping[str, Protocol]
) -> tuple[str, Apls]:
    """Return the name of the protocol that fits the area and `truth`, and its APLS.

    `protocols` holds either one protocol, or both `city` and `small`.
    """
    name = next(iter(protocols))
    if len(protocols) > 1:
        name = "small" if (bounds[2:] - bounds[:2]).min() < MIN_CITY_SIDE_M else "city"
    scores = apls(truth, predicted, bounds, protocols[name])
    # A positive score proves that `truth` has a route, which saves the search for one.
    if (
        name == "city"
        and "small" in protocols
        and not scores.truth_onto_predicted
        and not has_route(truth, bounds, protocols["city"])
        and has_route(truth, bounds, protocols["small"])
    ):
        return "small", apls(truth, predicted, bounds, protocols["small"])
    return name, scores


def _densify(graph: Graph, bounds: np.ndarray, protocol: Protocol) -> _Dense:
    routes = Routes(graph)
    lengths = routes.lengths
    stretches = np.where(lengths > 1.5 * protocol.spacing_m, lengths // protocol.spacing_m + 1, 1)
    steps = np.ceil(lengths / stretches / DENSE_M).clip(1).astype(int)  # in each stretch
    total = steps * stretches.astype(int)
    chain, k = counting(total + 1)
    # A junction ends several chains, and is one place.
    at_end = np.flatnonzero((k == 0) | (k == total[chain]))
    keep = np.ones(len(k), bool)
    keep[at_end] = False
    keep[at_end[np.unique(routes.ends, return_index=True)[1]]] = True
    chain, k = chain[keep], k[keep]
    places = routes.places(chain, lengths[chain] * k / total[chain])
    low, high = bounds[:2] + protocol.margin_m, bounds[2:] - protocol.margin_m
    inside = ((places.xy > low) & (places.xy < high)).all(axis=1)
    return _Dense(routes, places, places[inside & (k % steps[chain] == 0)])


def _snap(points: np.ndarray, onto: np.ndarray) -> np.ndarray:
    """For each point its own index into `onto`, or −1. The closest pairs choose first."""
    tree = KDTree(onto, balanced_tree=False, compact_nodes=False)
    distance, index = tree.query(points, SNAP_CANDIDATES, distance_upper_bound=SNAP_M)
    point, rank = np.nonzero(np.isfinite(distance))
    order = np.argsort(distance[point, rank], kind="stable")
    match, taken = [-1] * len(points), set()
    for i, j in zip(point[order].tolist(), index[point, rank][order].tolist(), strict=True):
        if match[i] < 0 and j not in taken:
            match[i] = j
            taken.add(j)
    return np.array(match, int)


def _one_way(source: _Dense, target: _Dense, protocol: Protocol) -> float | None:
    match = _snap(source.controls.xy, target.places.xy)
    here, there = source.controls[match >= 0], target.places[match[match >= 0]]
    starts = np.arange(len(here))
    if len(match) > ALL_PAIRS_POINTS and len(here) > SAMPLED_SOURCES:
        # Evenly through the points, which lie in order of position.
        starts = np.linspace(0, len(here) - 1, SAMPLED_SOURCES).astype(int)

    similarity = pairs = 0.0
    size = max(
        BATCH_CELLS // max(len(source.routes.lengths), len(target.routes.lengths), len(here), 1), 1
    )
    for first in range(0, len(starts), size):
        batch = starts[first : first + size]
        length = source.routes.distances(here[batch], here)
        counted = (length > protocol.min_route_m) & np.isfinite(length)
        length, other = length[counted], target.routes.distances(there[batch], there)[counted]
        similarity += float((1 - np.abs(length - other) / length).clip(0).sum(dtype=float))
        pairs += len(length)
    scale = len(here) / max(len(starts), 1)
    unsnapped_pairs = len(match) * (len(match) - 1) - len(here) * (len(here) - 1)
    total = pairs * scale + unsnapped_pairs
    return similarity * scale / total if total else None
