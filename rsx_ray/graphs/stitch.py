"""Join tiles' parts into one clean graph."""

from collections.abc import Callable, Sequence

import numpy as np
from scipy.spatial import KDTree

from rsx_ray.graphs import clean
from rsx_ray.graphs.decode import Decoder
from rsx_ray.graphs.graph import Graph, components
from rsx_ray.graphs.overpasses import parted

TRACE_SUPPORT_FACTOR = 10  # wandering receivers draw short ghosts that are confident in places
SEAM_M = 6  # how far apart two tiles may place the same crossing of their border


def stitch(
    parts: Sequence[Graph],
    tile_px: int,
    decoder: Decoder,
    resolution_m: float,
    *,
    from_traces: bool = False,
    overpasses: Sequence[np.ndarray] = (),
    dropped_m: dict[str, float] | None = None,
) -> Graph:
    """Parts in a grid's pixel coordinates, cut at multiples of `tile_px`, as one graph.

    `overpasses` holds the places in each part where its roads cross without meeting. The length
    that each filter drops is added to `dropped_m`, under the filter's name.
    """
    graph = _close_seams(Graph.union(parts), tile_px, SEAM_M / resolution_m)
    support_factor = TRACE_SUPPORT_FACTOR if from_traces else 1
    confidence_limits = decoder.faint, decoder.sure, support_factor
    totals = {} if dropped_m is None else dropped_m

    def apply_filter(
        name: str, graph: Graph, function: Callable[..., Graph], *limits: float
    ) -> Graph:
        filtered = function(graph, *limits)
        length_m = float(graph.lengths.sum() - filtered.lengths.sum()) * resolution_m
        totals[name] = totals.get(name, 0) + length_m
        return filtered

    def prune_spurs(graph: Graph) -> Graph:
        # Twice: a spur with a forked tip is a spur only once the fork has gone.
        for _ in range(2):
            limits = decoder.spur_m / resolution_m, *confidence_limits
            graph = apply_filter("spurs", graph, clean.without_spurs, *limits)
        return graph

    graph = clean.with_joined_junctions(prune_spurs(graph), decoder.junction_m / resolution_m)
    if from_traces:  # wandering receivers draw faint ghosts beside the real roads
        graph = apply_filter("detours", graph, clean.without_faint_detours, decoder.detour)
        graph = prune_spurs(graph)
    limits = decoder.island_m / resolution_m, *confidence_limits
    graph = apply_filter("components", graph, clean.without_islands, *limits)
    graph = parted(graph, np.concatenate([np.empty((0, 2)), *overpasses]), resolution_m)
    return clean.simplified(graph, decoder.simplify_m / resolution_m)


def _close_seams(graph: Graph, tile_px: int, within_px: float) -> Graph:
    """Join each loose end on a border to the nearest crossing from the other side."""
    on_border = graph.xy % tile_px == 0
    edge, side = np.nonzero(on_border.any(axis=1)[graph.edges])
    crossing = graph.edges[edge, side]
    tile = graph.segments[edge].mean(axis=1) // tile_px
    pairs = KDTree(graph.xy[crossing]).query_pairs(within_px, output_type="ndarray")
    a, b = np.concatenate([pairs, pairs[:, ::-1]]).T
    wanted = (graph.degrees[crossing[a]] == 1) & (tile[a] != tile[b]).any(axis=1)
    loose, other = crossing[a[wanted]], crossing[b[wanted]]
    # Another loose end is the better partner, however near a joined crossing lies.
    distance = np.hypot(*(graph.xy[loose] - graph.xy[other]).T)
    order = np.lexsort([distance, graph.degrees[other] > 1])
    best = order[np.unique(loose[order], return_index=True)[1]]
    return graph.merged(components(len(graph.xy), np.column_stack([loose[best], other[best]])))
