"""An undirected road graph as arrays, and its chains: the roads between junctions."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import breadth_first_order, connected_components
from scipy.spatial import KDTree


def components(count: int, pairs: np.ndarray) -> np.ndarray:
    """A group number for each of `count` items, shared by those that `pairs` link."""
    links = csr_array((np.ones(len(pairs), bool), tuple(pairs.T)), shape=(count, count))
    return connected_components(links, directed=False)[1]


def members_of(group: np.ndarray) -> list[np.ndarray]:
    """For each group number, the indices that have it."""
    return np.split(np.argsort(group, kind="stable"), np.cumsum(np.bincount(group)))[:-1]


def counting(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each (item, k) with k < counts[item], as two arrays."""
    item = np.repeat(np.arange(len(counts)), counts)
    return item, np.arange(len(item)) - (np.cumsum(counts) - counts)[item]


def in_pieces(segments: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each segment cut evenly into so many, with equal ends where they meet, and their owners."""
    owner, k = counting(counts)
    shares = (np.column_stack([k, k + 1]) / counts[owner, None])[..., None]
    return segments[owner, :1] * (1 - shares) + segments[owner, 1:] * shares, owner


@dataclass(frozen=True)
class Graph:
    """Straight edges between vertices. No edge is repeated, and none joins a vertex to itself."""

    xy: np.ndarray  # (vertices, 2)
    edges: np.ndarray  # (edges, 2)
    confidence: np.ndarray  # (edges,)

    @classmethod
    def from_segments(cls, segments: np.ndarray, confidence: np.ndarray | None = None) -> "Graph":
        """From (count, 2 ends, xy). Segments join where their ends are equal."""
        ends = np.ascontiguousarray(segments, float).reshape(-1, 2)
        labels = np.unique(ends.view(complex).ravel(), return_inverse=True)[1]
        confidence = np.ones(len(segments)) if confidence is None else confidence
        return cls(ends, np.arange(len(ends)).reshape(-1, 2), confidence).merged(labels)

    @classmethod
    def union(cls, graphs: Sequence["Graph"]) -> "Graph":
        """The graphs as one, joined at equal vertices."""
        segments = np.concatenate([np.empty((0, 2, 2)), *(graph.segments for graph in graphs)])
        return cls.from_segments(segments, np.concatenate([[], *(g.confidence for g in graphs)]))

    @property
    def segments(self) -> np.ndarray:
        return self.xy[self.edges]

    @cached_property
    def lengths(self) -> np.ndarray:
        return np.hypot(*(self.xy[self.edges[:, 1]] - self.xy[self.edges[:, 0]]).T)

    @cached_property
    def degrees(self) -> np.ndarray:
        return np.bincount(self.edges.ravel(), minlength=len(self.xy))

    def moved(self, xy: np.ndarray) -> "Graph":
        return Graph(xy, self.edges, self.confidence)

    def keeping(self, edges: np.ndarray | slice) -> "Graph":
        """Only these edges (a mask or indices), and the vertices that they use."""
        kept = self.edges[edges]
        used = np.zeros(len(self.xy), bool)
        used[kept] = True
        return Graph(self.xy[used], (np.cumsum(used) - 1)[kept], self.confidence[edges])

    def merged(self, labels: np.ndarray) -> "Graph":
        """Vertices with the same label become one, at their mean."""
        first = np.zeros((labels.max(initial=-1) + 1, 2))
        first[labels] = self.xy  # a mean of differences leaves equal vertices exactly as they are
        sums = [np.bincount(labels, offsets) for offsets in (self.xy - first[labels]).T]
        xy = first + np.column_stack(sums) / np.maximum(np.bincount(labels), 1)[:, None]
        edges = np.sort(labels[self.edges], axis=1).astype(np.int64)
        distinct = np.unique(edges[:, 0] * len(xy) + edges[:, 1], return_index=True)[1]
        proper = distinct[edges[distinct, 0] != edges[distinct, 1]]
        return Graph(xy, edges, self.confidence).keeping(proper)

    def welded(self, within: float) -> "Graph":
        """Vertices this close to one another become one."""
        pairs = KDTree(self.xy).query_pairs(within, output_type="ndarray")
        return self.merged(components(len(self.xy), pairs))

    def clipped(self, box: Sequence[float] | np.ndarray) -> "Graph":
        """What lies in (x0, y0, x1, y1). An edge that leaves gets a vertex exactly on the side."""
        low, high = np.reshape(box, (2, 2)).astype(float)
        start, end = self.segments.transpose(1, 0, 2)
        near = ((np.minimum(start, end) <= high) & (np.maximum(start, end) >= low)).all(axis=1)
        start, end = start[near], end[near]
        step = end - start
        with np.errstate(divide="ignore", invalid="ignore"):
            crossings = np.sort([(low - start) / step, (high - start) / step], axis=0)
        enter = np.where(step == 0, 0, crossings[0]).max(axis=1, initial=0)[:, None]
        leave = np.where(step == 0, 1, crossings[1]).min(axis=1, initial=1)[:, None]
        ends = np.stack([start + enter * step, np.where(leave < 1, start + leave * step, end)], 1)
        for side in (low, high):
            ends = np.where(np.abs(ends - side) < 1e-7, side, ends)
        inside = (enter < leave).ravel()
        return Graph.from_segments(ends[inside], self.confidence[near][inside])

    def chains(self) -> "Chains":
        """The runs of edges between junctions and ends. A lone ring starts at its first vertex."""
        tails = self.edges.ravel()  # half-edge 2i runs along edge i, and 2i + 1 back
        by_vertex = np.argsort(tails, kind="stable")
        through = self.degrees == 2
        pairs = by_vertex[through[tails[by_vertex]]].reshape(-1, 2)
        chain_of = components(len(self.edges), pairs // 2)

        # Each chain starts at the first half-edge that leaves a junction, or else at its first.
        candidates = np.concatenate([by_vertex[~through[tails[by_vertex]]], pairs[:, 0]])
        starts = candidates[np.unique(chain_of[candidates // 2], return_index=True)[1]]
        root = len(tails)
        before = np.concatenate([pairs[:, 0] ^ 1, pairs[:, 1] ^ 1, np.full(len(starts), root)])
        after = np.concatenate([pairs[:, 1], pairs[:, 0], starts])
        follows = csr_array((np.ones(len(after)), (before, after)), shape=(root + 1, root + 1))
        walk = breadth_first_order(follows, root, return_predecessors=False)[1:]
        walk = walk[np.argsort(chain_of[walk // 2], kind="stable")]
        return Chains(self, tails[walk], tails[walk ^ 1], walk // 2, chain_of[walk // 2])


@dataclass(frozen=True)
class Chains:
    """Every edge once, as a step from `tails` to `heads`, chain by chain and in order."""

    graph: Graph
    tails: np.ndarray
    heads: np.ndarray
    edges: np.ndarray
    chain: np.ndarray

    def __len__(self) -> int:
        return len(self.bounds) - 1

    @cached_property
    def bounds(self) -> np.ndarray:
        """Chain i has the steps from bounds[i] up to bounds[i + 1]."""
        return np.concatenate([[0], np.cumsum(np.bincount(self.chain))]).astype(int)

    @cached_property
    def ends(self) -> np.ndarray:
        """Each chain's first and last vertex."""
        return np.column_stack([self.tails[self.bounds[:-1]], self.heads[self.bounds[1:] - 1]])

    @cached_property
    def lengths(self) -> np.ndarray:
        return self.total(self.graph.lengths)

    def total(self, by_edge: np.ndarray) -> np.ndarray:
        return np.bincount(self.chain, by_edge[self.edges], len(self))

    def edges_of(self, chosen: np.ndarray) -> np.ndarray:
        """The edges of the chains in a mask."""
        return self.edges[chosen[self.chain]]

    def turned(self, chosen: np.ndarray) -> "Chains":
        """With the chains in a mask running the other way."""
        step, back = np.arange(len(self.chain)), chosen[self.chain]
        step = np.where(
            back, self.bounds[self.chain] + self.bounds[self.chain + 1] - 1 - step, step
        )
        tails, heads = self.tails[step], self.heads[step]
        tails, heads = np.where(back, heads, tails), np.where(back, tails, heads)
        return Chains(self.graph, tails, heads, self.edges[step], self.chain)

    def vertices(self) -> tuple[np.ndarray, np.ndarray]:
        """The vertices along all chains, both ends included, and the chain of each."""
        after = self.bounds[1:]
        along = np.insert(self.tails, after, self.ends[:, 1])
        return along, np.insert(self.chain, after, np.arange(len(self)))

    def at(self, chain: np.ndarray, offset: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The positions at these distances along these chains, and the unit directions there."""
        wanted = self._travelled[self.bounds[chain]] + offset
        step = np.searchsorted(self._travelled, wanted, side="right") - 1
        step = step.clip(self.bounds[chain], self.bounds[chain + 1] - 1)
        tail, head = self.graph.xy[self.tails[step]], self.graph.xy[self.heads[step]]
        direction = (head - tail) / self.graph.lengths[self.edges[step], None].clip(1e-12)
        return tail + direction * (wanted - self._travelled[step])[:, None], direction

    @cached_property
    def _travelled(self) -> np.ndarray:
        return np.concatenate([[0], np.cumsum(self.graph.lengths[self.edges])])
