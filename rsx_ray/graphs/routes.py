"""Places along a graph's roads, and the distances by road between them."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import dijkstra

from rsx_ray.graphs.graph import Graph


@dataclass(frozen=True)
class Places:
    """Each lies `offset` along a chain."""

    chain: np.ndarray
    offset: np.ndarray
    xy: np.ndarray
    direction: np.ndarray

    def __len__(self) -> int:
        return len(self.chain)

    def __getitem__(self, which: np.ndarray | slice) -> "Places":
        return Places(self.chain[which], self.offset[which], self.xy[which], self.direction[which])


class Routes:
    """Searches run over junctions alone, which are few; places hang from their chain's ends."""

    def __init__(self, graph: Graph) -> None:
        self.chains = graph.chains()
        self.lengths = self.chains.lengths
        junctions, ends = np.unique(self.chains.ends, return_inverse=True)
        self.ends = ends.reshape(-1, 2)
        both_ways = np.concatenate([self.ends, self.ends[:, ::-1]])
        weights = np.tile(self.lengths, 2)
        # Of roads between the same two junctions only the shortest counts: a matrix would add them.
        order = np.argsort(weights)
        keys = both_ways[order] @ (len(junctions), 1)
        best = order[np.unique(keys, return_index=True)[1]]
        shape = len(junctions), len(junctions)
        self._matrix = csr_array((weights[best], tuple(both_ways[best].T)), shape=shape)

    def places(self, chain: np.ndarray, offset: np.ndarray) -> Places:
        return Places(chain, offset, *self.chains.at(chain, offset))

    def distances(self, sources: Places, targets: Places, limit: float = np.inf) -> np.ndarray:
        """(sources, targets); infinite with no route. Those over `limit` may be given as such."""
        starts, row = np.unique(self.ends[sources.chain], return_inverse=True)
        goals, col = np.unique(self.ends[targets.chain], return_inverse=True)
        between = dijkstra(self._matrix, indices=starts, limit=limit)[:, goals].astype(np.float32)
        to_goals = self._via_ends(between, row.reshape(-1, 2), sources).T
        result = self._via_ends(np.ascontiguousarray(to_goals), col.reshape(-1, 2), targets).T
        a, b = np.nonzero(sources.chain[:, None] == targets.chain)
        result[a, b] = np.minimum(result[a, b], np.abs(sources.offset[a] - targets.offset[b]))
        return result

    def _via_ends(self, by_junction: np.ndarray, ends: np.ndarray, places: Places) -> np.ndarray:
        """Rows for junctions become rows for places, each reached by its better end."""
        back = places.offset[:, None].astype(np.float32)
        on = (self.lengths[places.chain] - places.offset)[:, None].astype(np.float32)
        return np.minimum(by_junction[ends[:, 0]] + back, by_junction[ends[:, 1]] + on)
