"""What traces say of each road: how much traffic, how fast, and which way.

Every count of trips here is of distinct `Fixes.trip` ids, which identify vehicles in a fleet.

A tile counts trips on its own stretches of road, and leaves only those totals, on probes placed
along them. The merge finds the finished road under each probe.
"""

import numpy as np
import pandas as pd

from rsx_ray.graphs.clean import without_spurs
from rsx_ray.graphs.graph import Chains, Graph, counting
from rsx_ray.graphs.matching import match
from rsx_ray.traces.fixes import Fixes
from rsx_ray.traces.motion import STILL_M_S

FIX_REACH_M, PROBE_REACH_M = 15, 6
PROBE_EVERY_M, MIN_STRETCH_M = 40, 10
MIN_TRIPS_FOR_SPEED = 3
# With traffic alike both ways, eight trips all go one way less than once in a hundred.
MIN_TRIPS_FOR_ONEWAY, MAX_WRONG_WAY_SHARE = 8, 0.05
MIN_TRIPS_EACH_WAY, MIN_SHARE_EACH_WAY = 2, 0.15
_XY, _DIRECTION, _TRIPS, _FORWARD, _BACKWARD, _SPEED = np.s_[:2], np.s_[2:4], 4, 5, 6, 7


def probes(
    graph: Graph, fixes: Fixes, spur_m: float, resolution_m: float, min_count: int
) -> np.ndarray:
    """Rows of x, y, a direction, trips, those along it, those against it, and mean speed.

    Probes are stored in the output, so a chain with a count under `min_count` gets none.
    """
    chains = without_spurs(graph, spur_m / resolution_m).chains()
    if not len(chains):
        return np.empty((0, 8))
    step, sense = match(_steps(chains), fixes.xy, fixes.direction, FIX_REACH_M / resolution_m)
    used = np.flatnonzero((step >= 0) & ~(fixes.speed < STILL_M_S))
    chain, speed = chains.chain[step[used]], fixes.speed[used]
    visit, visits = pd.factorize(pd.factorize(fixes.trip[used])[0] * len(chains) + chain)
    along, against = (np.bincount(visit, sense[used] == way) for way in (1, -1))
    # A trip that came back counts both ways; a stray heading among many counts for nothing.
    ways = np.ones(len(visits)), along * 3 > against, against * 3 > along
    trips, forward, backward = (np.bincount(visits % len(chains), w, len(chains)) for w in ways)
    timed = ~np.isnan(speed)
    total, count = (np.bincount(chain[timed], w, len(chains)) for w in (speed[timed], None))
    mean = np.where((trips >= MIN_TRIPS_FOR_SPEED) & (count > 0), total / count.clip(1), np.nan)

    lengths_m = chains.lengths * resolution_m
    is_published = (lengths_m >= MIN_STRETCH_M) & (trips >= min_count)
    each = np.ceil(lengths_m / PROBE_EVERY_M).astype(int) * is_published
    probed, k = counting(each)
    places = chains.at(probed, (k + 0.5) / each[probed] * chains.lengths[probed])
    enough = trips >= MIN_TRIPS_FOR_SPEED  # nothing of a single trip is kept but that it passed
    totals = np.column_stack([trips, forward * enough, backward * enough, mean])
    return np.column_stack([*places, totals[probed]])


def on_roads(chains: Chains, found: np.ndarray, resolution_m: float) -> np.ndarray:
    """For each probe on a chain: the chain, trips, those along it, those against it, and speed."""
    steps = _steps(chains)
    # Roads of other areas may lie anywhere on this grid, or nowhere.
    low, high = (
        found[:, _XY].min(axis=0, initial=np.inf),
        found[:, _XY].max(axis=0, initial=-np.inf),
    )
    slack = 5000 / resolution_m
    near = np.flatnonzero(((steps > low - slack) & (steps < high + slack)).all(axis=(1, 2)))
    xy, direction = found[:, _XY].copy(), found[:, _DIRECTION].astype(np.float32)
    step, sense = match(steps[near], xy, direction, PROBE_REACH_M / resolution_m)
    found, turned = found[step >= 0], sense[step >= 0, None] < 0
    ways = np.where(turned, found[:, [_BACKWARD, _FORWARD]], found[:, [_FORWARD, _BACKWARD]])
    chain = chains.chain[near[step[step >= 0]]]
    return np.column_stack([chain, found[:, _TRIPS], ways, found[:, _SPEED]])


def attributes(count: int, placed: np.ndarray) -> tuple[pd.DataFrame, np.ndarray]:
    """The columns for `count` chains, from `on_roads`, and the one-way chains to turn round."""
    busiest = np.tile([0, 0, 0, np.nan], (count, 1))
    placed = placed[np.argsort(placed[:, 1], kind="stable")]
    busiest[placed[:, 0].astype(int)] = placed[:, 1:]
    trips, forward, backward, speed = busiest.T
    most, fewest = np.maximum(forward, backward), np.minimum(forward, backward)
    oneway = (most >= MIN_TRIPS_FOR_ONEWAY) & (fewest <= MAX_WRONG_WAY_SHARE * most)
    both = (fewest >= MIN_TRIPS_EACH_WAY) & (fewest >= MIN_SHARE_EACH_WAY * most)
    columns = {
        # No traffic is null too: otherwise null would mark the routes of single vehicles.
        "trace_count": pd.arrays.IntegerArray(trips.astype(np.int64), trips == 0),
        "speed_kmh": (speed * 3.6).round(1),
        "oneway": pd.arrays.BooleanArray(oneway, ~(oneway | both)),
    }
    return pd.DataFrame(columns), oneway & (backward > forward)


def _steps(chains: Chains) -> np.ndarray:
    return chains.graph.xy[np.column_stack([chains.tails, chains.heads])]
