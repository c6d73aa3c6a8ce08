"""The roads that an existing map lacks, joined to that map."""

import numpy as np
from scipy.spatial import KDTree

from rsx_ray.graphs.clean import simplified, without_islands
from rsx_ray.graphs.graph import Graph, components, in_pieces
from rsx_ray.graphs.matching import match

STEP_M = 3
ALONGSIDE_M = 15  # a mapped road this close that runs the same way is the same road
TOUCHING_M = 5  # and one this close is, whichever way it runs
JOIN_M = ALONGSIDE_M + TOUCHING_M + 2 * STEP_M
VERTEX_M = 3  # a join this close to one of the map's vertices takes it
MIN_LENGTH_M = 30


def missing_roads(found: Graph, existing: np.ndarray) -> Graph:
    """In metres. `existing` is segments; roads that meet them end exactly on them."""
    pieces, edge = in_pieces(found.segments, np.ceil(found.lengths / STEP_M).astype(int))
    found = Graph.from_segments(pieces, found.confidence[edge])
    start, end = found.segments.transpose(1, 0, 2)
    middles, along = (start + end) / 2, ((end - start) / found.lengths[:, None]).astype(np.float32)
    alongside = match(existing, middles, along, ALONGSIDE_M)[0] >= 0
    mapped = alongside | (_nearest(existing, middles, TOUCHING_M) >= 0)
    # Where a side road meets a mapped one, its last metres give way to the join.
    on_map = KDTree(found.xy[np.unique(found.edges[alongside])])
    mapped |= on_map.query(middles, distance_upper_bound=TOUCHING_M)[0] < TOUCHING_M

    cut = np.intersect1d(found.edges[~mapped], found.edges[mapped])
    segment = _nearest(existing, found.xy[cut], JOIN_M)
    cut, met = cut[segment >= 0], existing[segment[segment >= 0]]
    joins = _onto(met, found.xy[cut])

    # A road is measured across the mapped roads that it crosses, and up to those that it continues.
    part = components(len(found.xy), found.edges[~alongside])
    way = met[:, 1] - met[:, 0]
    beyond = np.abs(((found.xy[cut] - joins) * way).sum(axis=1)) / np.hypot(*way.T).clip(1e-9)
    lengths = np.bincount(part[found.edges[:, 0]], found.lengths * ~mapped, len(found.xy))
    long = (lengths + np.bincount(part[cut], beyond, len(found.xy)) >= MIN_LENGTH_M)[part]
    new, cut, joins = ~mapped & long[found.edges[:, 0]], cut[long[cut]], joins[long[cut]]
    # Both halves of a road that crosses a mapped one meet it at the same point.
    crossing = components(len(found.xy), found.edges[mapped & ~alongside])[cut]
    _, first, group = np.unique(crossing, return_index=True, return_inverse=True)
    shared = joins[first[group]]
    joins = np.where(np.hypot(*(shared - joins).T)[:, None] < 2 * TOUCHING_M, shared, joins)

    roads = simplified(found.keeping(new), 0.1)
    sureness = np.zeros(len(found.xy))
    sureness[found.edges[new]] = found.confidence[new, None]
    links = Graph.from_segments(np.stack([found.xy[cut], joins], axis=1), sureness[cut])
    return without_islands(Graph.union([roads, links]), MIN_LENGTH_M / 3)


def _nearest(segments: np.ndarray, xy: np.ndarray, within_m: float) -> np.ndarray:
    return match(segments, xy, np.full(xy.shape, np.nan, np.float32), within_m)[0]


def _onto(segments: np.ndarray, xy: np.ndarray) -> np.ndarray:
    """The nearest point of each segment, or its end if that is nearly as good."""
    start, end = segments.transpose(1, 0, 2)
    length = np.hypot(*(end - start).T).clip(1e-9)
    ahead = ((xy - start) * (end - start)).sum(axis=1) / length
    at_end = np.minimum(ahead, length - ahead) < VERTEX_M
    share = np.where(at_end, ahead > length / 2, ahead / length)[:, None]
    return start * (1 - share) + end * share
