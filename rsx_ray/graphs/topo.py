"""TOPO, the likeness of what can be reached from seeds, as the City-scale benchmark defines it.

Biagioni and Eriksson (2012), with the settings of He et al., "Sat2Graph", ECCV 2020. Marks are
laid along the roads once, and each walk picks up those within its reach.
"""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import maximum_bipartite_matching
from scipy.spatial import KDTree

from rsx_ray.graphs.graph import Graph, counting
from rsx_ray.graphs.routes import Places, Routes

SEED_SPACING_M, MARK_SPACING_M, MATCH_M = 55.6, 5.56, 11.1
SEED_COSINE, MARK_COSINE = 0.96, 0.71  # 16° and 45°
WALK_M, SHORT_WALK_M, SMALL_TILE_M = 333, 167, 1111
RIVAL_M, TRUSTED_PRECISION = 22.2, 0.9
MAX_SEEDS = 6000  # with more, a sample of cells is scored
CELL_M = 250


@dataclass(frozen=True)
class Topo:
    precision: float
    recall: float
    seeds: int
    sampled: bool

    @property
    def f1(self) -> float:
        total = self.precision + self.recall
        return 2 * self.precision * self.recall / total if total else 0.0


class _Marked:
    """A graph with marks along it."""

    def __init__(self, graph: Graph) -> None:
        self.routes = Routes(graph)
        counts = np.rint(self.routes.lengths / MARK_SPACING_M).clip(1).astype(int)
        chain, k = counting(counts)
        self.marks = self.routes.places(chain, (k + 0.5) * (self.routes.lengths / counts)[chain])
        self._tree = KDTree(self.marks.xy, balanced_tree=False, compact_nodes=False)

    def walk(self, starts: Places, reach_m: float) -> tuple[Places, np.ndarray]:
        """The marks around these starts, and for each start which of them it reaches."""
        centre = starts.xy.mean(axis=0)
        radius = reach_m + np.hypot(*(starts.xy - centre).T).max()
        marks = self.marks[
            np.array(self._tree.query_ball_point(centre, radius, return_sorted=True))
        ]
        reached = self.routes.distances(starts, marks, reach_m) < reach_m
        used = np.flatnonzero(reached.any(axis=0))
        return marks[used], np.ascontiguousarray(reached[:, used])


def topo(truth: Graph, predicted: Graph, bounds: np.ndarray) -> Topo | None:
    """Graphs and bounds are in metres. None if the truth is too short for any seed."""
    true, found = _Marked(truth), _Marked(predicted)
    seeds, cell, total = _seeds(true.routes)
    if not total:
        return None
    matched, twins = _match_seeds(seeds, found.routes)
    reach_m = SHORT_WALK_M if (bounds[2:] - bounds[:2]).max() < SMALL_TILE_M else WALK_M
    scores = np.zeros((len(matched), 2))
    for group in np.unique(cell[matched]):
        of_cell = cell[matched] == group
        walks = true.walk(seeds[matched[of_cell]], reach_m), found.walk(twins[of_cell], reach_m)
        scores[of_cell] = _compare(*walks[0], *walks[1])
    kept = scores[_without_rivals(twins, scores[:, 0], found.routes)]
    precision = kept[:, 0].mean() if len(kept) else 0
    return Topo(float(precision), float(kept[:, 1].sum() / len(seeds)), total, len(seeds) < total)


def _seeds(routes: Routes) -> tuple[Places, np.ndarray, int]:
    """The seeds to score, the cell of each, and the number before sampling."""
    lengths = routes.lengths
    counts = np.where(lengths < SEED_SPACING_M / 2, 0, (lengths // SEED_SPACING_M).clip(1))
    chain, k = counting(counts.astype(int))
    seeds = routes.places(chain, lengths[chain] * (k + 1) / (counts[chain] + 1))
    cell = np.unique((seeds.xy // CELL_M) @ (1, 1j), return_inverse=True)[1]
    # Whole cells, so that seeds keep the neighbours they compete with.
    chosen = np.random.default_rng(0).random(len(seeds))[cell] * len(seeds) < MAX_SEEDS
    return seeds[chosen], cell[chosen], len(seeds)


def _match_seeds(seeds: Places, routes: Routes) -> tuple[np.ndarray, Places]:
    """The seeds with a predicted edge close by and parallel, and the nearest place on it."""
    chains, graph = routes.chains, routes.chains.graph
    lengths = graph.lengths[chains.edges]
    offsets = np.cumsum(lengths) - lengths
    offsets -= offsets[chains.bounds[chains.chain]]
    # Edges are found through points along them, so that a long one is near wherever it passes.
    pieces = np.ceil(lengths / MATCH_M).astype(int)
    step, k = counting(pieces)
    tail = graph.xy[chains.tails]
    unit = (graph.xy[chains.heads] - tail) / lengths[:, None]
    probes = tail[step] + unit[step] * ((k + 0.5) * (lengths / pieces)[step])[:, None]
    seed, probe = _pairs(seeds.xy, probes, 1.5 * MATCH_M)
    step = step[probe]
    relative = seeds.xy[seed] - tail[step]
    along = (relative * unit[step]).sum(axis=1).clip(0, lengths[step])
    distance = np.hypot(*(relative - unit[step] * along[:, None]).T)
    parallel = np.abs((seeds.direction[seed] * unit[step]).sum(axis=1)) > SEED_COSINE
    fitting = np.flatnonzero(parallel & (distance < MATCH_M))
    fitting = fitting[np.argsort(distance[fitting], kind="stable")]
    matched, first = np.unique(seed[fitting], return_index=True)
    best = fitting[first]
    return matched, routes.places(chains.chain[step[best]], offsets[step[best]] + along[best])


def _pairs(a: np.ndarray, b: np.ndarray, within: float) -> tuple[np.ndarray, np.ndarray]:
    """Indices of the close pairs, ordered by the first and then the second."""
    trees = [KDTree(points, balanced_tree=False, compact_nodes=False) for points in (a, b)]
    found = trees[0].sparse_distance_matrix(trees[1], within, output_type="ndarray")
    order = np.lexsort([found["j"], found["i"]])
    return found["i"][order], found["j"][order]


def _compare(true: Places, in_true: np.ndarray, found: Places, in_found: np.ndarray) -> np.ndarray:
    """Precision and recall for each seed, from one matching over all seeds' marks side by side."""
    i, j = _pairs(found.xy, true.xy, MATCH_M)
    aligned = np.abs((found.direction[i] * true.direction[j]).sum(axis=1)) > MARK_COSINE
    i, j = i[aligned], j[aligned]
    seed, pair = np.nonzero(in_found[:, i] & in_true[:, j])
    # Number the reached marks consecutively, seed after seed.
    rows = (np.cumsum(in_found).reshape(in_found.shape) - 1)[seed, i[pair]]
    cols = (np.cumsum(in_true).reshape(in_true.shape) - 1)[seed, j[pair]].astype(np.int32)
    found_count, true_count = in_found.sum(axis=1), in_true.sum(axis=1)
    starts = np.concatenate([[0], np.cumsum(np.bincount(rows, minlength=found_count.sum()))])
    seed_of_row = np.repeat(np.arange(len(in_found)), found_count)

    def matches(copies: int) -> np.ndarray:
        """For each seed, how many marks pair off if a true one may be used so many times."""
        indices = (cols[:, None] * copies + np.arange(copies, dtype=np.int32)).ravel()
        parts = np.ones(len(indices), bool), indices, (starts * copies).astype(np.int32)
        links = csr_array(parts, shape=(found_count.sum(), true_count.sum() * copies))
        paired = maximum_bipartite_matching(links, perm_type="column") >= 0
        return np.bincount(seed_of_row, paired, len(in_found))

    return np.column_stack([matches(2) / found_count.clip(1), matches(1) / true_count.clip(1)])


def _without_rivals(twins: Places, precision: np.ndarray, routes: Routes) -> np.ndarray:
    """One predicted road must not earn credit for two true roads: keep the better seed."""
    kept = precision >= TRUSTED_PRECISION
    a, b = _pairs(twins.xy, twins.xy, RIVAL_M)
    starts = np.searchsorted(a, np.arange(len(twins) + 1))
    for seed in np.flatnonzero(~kept)[np.argsort(-precision[~kept], kind="stable")]:
        near = b[starts[seed] : starts[seed + 1]]
        near = near[kept[near]]
        own = twins[seed : seed + 1]
        kept[seed] = not len(near) or routes.distances(own, twins[near], RIVAL_M).min() >= RIVAL_M
    return kept
