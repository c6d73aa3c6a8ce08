"""Tidy a traced graph. Lengths are in the graph's own units."""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from rsx_ray.graphs.graph import Graph, components

RAMP_START = 0.7
MAX_JUNCTION_SPAN = 3  # in multiples of the joining distance


def without_spurs(
    graph: Graph,
    shorter_than: float,
    fainter_than: float = 0,
    surer_than: float = np.inf,
    support_factor: float = 1,
) -> Graph:
    """Drop short or faint dead ends that hang from a junction, and loops too small to drive."""
    chains = graph.chains()
    degrees = np.sort(graph.degrees[chains.ends], axis=1)
    weak = _find_weak(graph, chains.total, shorter_than, fainter_than, surer_than, support_factor)
    spur = (degrees[:, 0] == 1) & (degrees[:, 1] > 2) & weak
    loop = (chains.ends[:, 0] == chains.ends[:, 1]) & (chains.lengths < 2 * shorter_than)
    return graph.keeping(chains.edges_of(~(spur | loop)))


def without_islands(
    graph: Graph,
    shorter_than: float,
    fainter_than: float = 0,
    surer_than: float = np.inf,
    support_factor: float = 1,
) -> Graph:
    """Drop connected components with too little road, or too little confident road."""
    part = components(len(graph.xy), graph.edges)[graph.edges[:, 0]]
    weak = _find_weak(
        graph, partial(np.bincount, part), shorter_than, fainter_than, surer_than, support_factor
    )
    return graph.keeping(~weak[part])


def without_faint_detours(graph: Graph, fainter_than: float) -> Graph:
    """Drop faint links between places that surer roads connect anyway."""
    chains = graph.chains()
    confidence = chains.total(graph.lengths * graph.confidence) / chains.lengths.clip(1e-12)
    kept = confidence >= fainter_than
    parts = components(len(graph.xy), chains.ends[kept])
    faint = np.flatnonzero(~kept)[np.argsort(-confidence[~kept], kind="stable")]
    joined = DisjointSet(np.unique(parts[chains.ends[faint]]).tolist())
    kept[faint] = [joined.merge(a, b) for a, b in parts[chains.ends[faint]].tolist()]
    return graph.keeping(chains.edges_of(kept))


def _find_weak(
    graph: Graph,
    sum_by_group: Callable[[np.ndarray], np.ndarray],
    min_length: float,
    min_confidence: float,
    keep_confidence: float,
    support_factor: float,
) -> np.ndarray:
    """Return a mask of the groups of edges (dead ends or components) that have too little road.

    A group with `support_factor` × `min_length` of confident road is kept, whatever its mean. An
    edge counts fully from `min_confidence` up, falling linearly to 0 at `RAMP_START` of that.
    """
    length = sum_by_group(graph.lengths)
    mean = (sum_by_group(graph.lengths * graph.confidence) / length.clip(1e-12)).round(6)
    weights = np.interp(graph.confidence, (RAMP_START * min_confidence, min_confidence), (0, 1))
    is_supported = sum_by_group(graph.lengths * weights) > support_factor * min_length
    is_short = (length < min_length) & (mean <= keep_confidence)
    return ((mean < min_confidence) & ~is_supported) | is_short


def with_joined_junctions(graph: Graph, within: float) -> Graph:
    """Make one junction of those that thinning split: a crossroads comes out as two forks."""
    chains = graph.chains()
    short = (graph.degrees[chains.ends] > 2).all(axis=1) & (chains.lengths < within)
    # A long ladder of short links is no one junction, and is left alone.
    cluster = components(len(graph.xy), chains.ends[short])[chains.ends[:, 0]]
    short &= np.bincount(cluster, chains.lengths * short)[cluster] < MAX_JUNCTION_SPAN * within
    return graph.merged(components(len(graph.xy), graph.edges[chains.edges_of(short)]))


def smoothed(graph: Graph, rounds: int) -> Graph:
    """Even out a pixel staircase. Junctions and ends stay where they are."""
    a, b = graph.edges.T
    tails, heads, xy = np.concatenate([a, b]), np.concatenate([b, a]), graph.xy
    for _ in range(rounds):
        neighbours = np.column_stack([np.bincount(tails, axis, len(xy)) for axis in xy[heads].T])
        xy = np.where(graph.degrees[:, None] == 2, (xy + neighbours) / 3, xy)
    return graph.moved(xy)


def simplified(graph: Graph, tolerance: float) -> Graph:
    """Douglas–Peucker on all chains at once. Confidence is averaged along what an edge replaces."""
    chains = graph.chains()
    along, chain = chains.vertices()
    points = np.ascontiguousarray(graph.xy[along], float).view(complex).ravel()
    keep = (np.diff(chain, prepend=-1) != 0) | (np.diff(chain, append=-1) != 0)
    undecided = np.flatnonzero(~keep)
    while len(undecided):
        kept = np.flatnonzero(keep)
        span = np.searchsorted(kept, undecided)
        start = points[kept[span - 1]]
        line, offset = points[kept[span]] - start, points[undecided] - start
        share = (offset * line.conj()).real / np.maximum(np.abs(line) ** 2, 1e-18)
        error = np.abs(offset - share.clip(0, 1) * line)
        worst = np.zeros(len(kept))
        np.maximum.at(worst, span, error)
        farthest = np.flatnonzero((error == worst[span]) & (error > tolerance))
        keep[undecided[farthest[np.unique(span[farthest], return_index=True)[1]]]] = True
        undecided = undecided[(worst[span] > tolerance) & ~keep[undecided]]

    kept = np.flatnonzero(keep)
    same_chain = chain[kept[:-1]] == chain[kept[1:]]
    edges = np.column_stack([along[kept[:-1]], along[kept[1:]]])[same_chain]
    # Point i of chain c is the tail of step i − c.
    first_steps = (kept - chain[kept])[:-1][same_chain]
    lengths = graph.lengths[chains.edges]
    weighted = np.add.reduceat(lengths * graph.confidence[chains.edges], first_steps)
    confidence = weighted / np.add.reduceat(lengths, first_steps).clip(1e-12)
    return Graph(graph.xy, edges, confidence).merged(np.arange(len(graph.xy)))
