"""Simulated traces: vehicles that drive a road graph, and receivers that misreport them."""

import math
from dataclasses import dataclass

import numba
import numpy as np

from rsx_ray.traces import motion
from rsx_ray.traces.driving import drive, into_dead_ends
from rsx_ray.traces.fixes import MAX_SEGMENT_M, Fixes, directions

TYPICAL_TRIP_M = 600
MOST_RANDOM_FIXES = 50_000


@dataclass(frozen=True)
class Fleet:
    """How much is driven, and how well it is recorded."""

    passes: float = 10  # roughly the trips over an average road
    interval_s: float = 10
    irregularity: float = 0.1  # of the interval, as the σ of its logarithm
    speed_m_s: float = 10
    unevenness: float = 1  # how strongly drivers agree on favourite roads
    straightness: float = 2  # how strongly they avoid turning
    stop_share: float = 0.15  # of the junctions passed
    parked_share: float = 0.03  # of trips, which start with a wait away from the road
    lane_m: float = 1.5  # to the right of the centreline
    error_m: float = 4
    drift_s: float = 30  # how long an error lasts
    bias_m: float = 0  # an error that all vehicles share at a place, as between tall buildings
    canyon_m: float = 0  # the error in the worst patches of ground
    lost_share: float = 0  # of trips, whose receiver wanders far off
    outlier_share: float = 0.005
    rounding_m: float = 0
    reports_motion: bool = True  # or else speed and heading are derived
    reports_time: bool = True  # or else the fixes are bare points

    @classmethod
    def random(cls, rng: np.random.Generator, road_m: float) -> "Fleet":
        """Anything from a few clean trips to a dense fleet with poor receivers.

        On `road_m` of road, it makes at most about `MOST_RANDOM_FIXES`.
        """

        def between(low: float, high: float) -> float:
            return math.exp(rng.uniform(math.log(low), math.log(high)))

        interval_s = between(8, 60) if rng.random() < 0.75 else between(1, 8)
        sizes = (0.3, 15), (15, 300), (300, 10_000)
        passes, speed_m_s = between(*sizes[rng.choice(3, p=(0.6, 0.26, 0.14))]), between(6, 16)
        return cls(
            passes=min(passes, MOST_RANDOM_FIXES * speed_m_s * interval_s / max(road_m, 1)),
            interval_s=interval_s,
            irregularity=float(rng.choice([0, 0.1, 0.5])),
            speed_m_s=speed_m_s,
            unevenness=rng.uniform(0.5, 2),
            straightness=rng.uniform(1.5, 4),
            stop_share=rng.uniform(0, 0.3),
            parked_share=between(0.005, 0.15),
            lane_m=rng.uniform(0, 4) * rng.choice([1, 1, -1]),
            error_m=between(2, 11),
            drift_s=between(3, 100),
            bias_m=between(0.3, 4),
            canyon_m=between(8, 35) * (rng.random() < 0.35),
            lost_share=between(0.002, 0.06),
            outlier_share=between(0.001, 0.05),
            rounding_m=float(rng.choice([0, 0, 0, 1, 1, 10])),
            reports_motion=rng.random() < 0.4,
            reports_time=rng.random() < 0.94,
        )


@dataclass(frozen=True)
class Recording:
    """What the receivers report, trip by trip and in order. In metres, with y to the south."""

    trip: np.ndarray
    time_s: np.ndarray
    xy: np.ndarray
    speed: np.ndarray
    heading: np.ndarray

    def fixes(self) -> Fixes:
        """As a trace store would give them."""
        east, south = np.diff(self.xy, axis=0, append=self.xy[-1:]).T
        same_trip = np.diff(self.trip, append=-1) == 0
        gap_s = np.where(same_trip, np.diff(self.time_s, append=0), np.nan)
        derived = motion.derive(east.copy(), -south, gap_s)
        speed = motion.preferring(self.speed, derived.speed)
        heading = motion.while_moving(motion.preferring(self.heading, derived.heading), speed)
        step = np.column_stack([derived.east, -derived.north])
        step[np.hypot(*step.T) > MAX_SEGMENT_M] = np.nan
        return Fixes(self.xy, directions(heading), step, speed, derived.interval, self.trip)


def simulate(xy: np.ndarray, edges: np.ndarray, fleet: Fleet, seed: int) -> Recording:
    """Drive a graph whose vertices `xy` are in metres. Roads that end on its bounds lead away."""
    rng = np.random.default_rng(seed)
    tails, heads = edges.ravel(), edges[:, ::-1].ravel()  # half-edge 2i runs along edge i
    lengths = np.hypot(*(xy[heads] - xy[tails]).T)
    degrees = np.bincount(tails, minlength=len(xy))
    on_bounds = (xy < xy.min(axis=0) + 1) | (xy > xy.max(axis=0) - 1)
    gates = (degrees == 1) & on_bounds.any(axis=1)
    leaving = np.argsort(tails, kind="stable")
    first = np.concatenate([[0], np.cumsum(degrees)])

    liking = np.repeat(rng.lognormal(0, fleet.unevenness, len(edges)), 2)
    local = lengths * liking
    through = gates[tails] * liking**1.5
    liking[into_dead_ends(tails, heads, leaving, first, gates)] *= 0.03
    chances = local / local.sum() * rng.uniform(0.1, 1) + through / max(through.sum(), 1e-9)
    trips = max(round(fleet.passes * lengths.sum() / 2 / TYPICAL_TRIP_M), 1)
    starts = rng.choice(len(tails), trips, p=chances / chances.sum())

    rows = drive(
        *(xy[tails], xy[heads], heads, leaving, first, gates, liking, starts, rng),
        *map(float, (fleet.interval_s, fleet.irregularity, fleet.speed_m_s, fleet.straightness)),
        *map(float, (fleet.stop_share, fleet.parked_share)),
    )
    return _recorded(rows, fleet, rng)


def _recorded(rows: np.ndarray, fleet: Fleet, rng: np.random.Generator) -> Recording:
    trip, time_s, xy, ahead, speed = rows[:, 0], rows[:, 1], rows[:, 2:4], rows[:, 4:6], rows[:, 6]
    trip, count = trip.astype(np.int64), len(rows)
    xy = xy + fleet.lane_m * ahead[:, ::-1] * (-1, 1)

    memory = np.exp(-np.abs(np.diff(time_s, prepend=0)) / fleet.drift_s)
    memory[np.diff(trip, prepend=-1) != 0] = 0
    receivers = fleet.error_m * rng.lognormal(-0.1, 0.4, trip.max(initial=0) + 1)
    error = _drifting(rng.standard_normal((count, 2)), memory) * receivers[trip, None]
    if fleet.lost_share or fleet.canyon_m:
        lost = rng.lognormal(3.4, 0.5, len(receivers)) * (
            rng.random(len(receivers)) < fleet.lost_share
        )
        patches = np.sin(xy @ rng.normal(0, 1 / 200, (2, 3)) + rng.uniform(0, 7, 3)).mean(axis=1)
        canyon = fleet.canyon_m * (2 * patches).clip(0, 1) * receivers[trip] / fleet.error_m
        # Drift upon drift is smooth, as a receiver's filter makes it, and so looks like a road.
        smooth = _drifting(_drifting(rng.standard_normal((count, 2)), memory), memory**4)
        smooth /= max(smooth.std(), 1e-9) if count else 1
        error += smooth * np.hypot(canyon, lost[trip])[:, None]
    waves = rng.normal(0, 1 / 80, (2, 2))
    error += fleet.bias_m * (np.sin(xy @ waves + rng.uniform(0, 7, 2)) + rng.normal(0, 0.4, 2))
    wild = np.flatnonzero(rng.random(count) < fleet.outlier_share)
    error[wild] += rng.standard_normal((len(wild), 2)) * rng.lognormal(3.8, 0.7, (len(wild), 1))
    xy = xy + error
    if fleet.rounding_m:
        xy = np.rint(xy / fleet.rounding_m) * fleet.rounding_m

    heading = np.degrees(np.arctan2(ahead[:, 0], -ahead[:, 1]))
    heading = (heading + rng.standard_t(3, count) * rng.uniform(2, 12)) % 360
    speed = speed * rng.lognormal(0, 0.08, count)
    if not (fleet.reports_motion and fleet.reports_time):
        speed = heading = np.full(count, np.nan)
    time_s = time_s if fleet.reports_time else np.full(count, np.nan)
    return Recording(trip, time_s, xy, speed.astype(np.float32), heading.astype(np.float32))


@numba.njit(cache=True, nogil=True)
def _drifting(noise: np.ndarray, memory: np.ndarray) -> np.ndarray:
    for fix in range(1, len(noise)):
        fresh = math.sqrt(1 - memory[fix] ** 2)
        for axis in range(2):
            noise[fix, axis] = memory[fix] * noise[fix - 1, axis] + fresh * noise[fix, axis]
    return noise
