"""Vehicles that wander a graph of half-edges, for `simulate`."""

import math

import numba
import numpy as np

MAX_TRIP_M = 4000


@numba.njit(cache=True, nogil=True)
def into_dead_ends(
    tails: np.ndarray, heads: np.ndarray, leaving: np.ndarray, first: np.ndarray, gates: np.ndarray
) -> np.ndarray:
    """The half-edges after which a driver can only turn back."""
    dead, ways = np.zeros(len(tails), np.bool_), np.diff(first)
    for vertex in np.flatnonzero((ways == 1) & ~gates):
        while ways[vertex] == 1 and not gates[vertex]:
            ways[vertex] = 0
            for out in leaving[first[vertex] : first[vertex + 1]]:
                if not dead[out]:
                    dead[out ^ 1], vertex = True, heads[out]
                    ways[vertex] -= 1
                    break
    return dead


@numba.njit(cache=True, nogil=True)
def drive(
    start: np.ndarray,
    end: np.ndarray,
    heads: np.ndarray,
    leaving: np.ndarray,
    first: np.ndarray,
    gates: np.ndarray,
    liking: np.ndarray,
    starts: np.ndarray,
    rng: np.random.Generator,
    interval_s: float,
    irregularity: float,
    speed_m_s: float,
    straightness: float,
    stop_share: float,
    parked_share: float,
) -> np.ndarray:
    """True states as rows of trip, time, x, y, the direction's x and y, and speed."""
    lengths = np.sqrt(((end - start) ** 2).sum(axis=1))
    ahead = (end - start) / lengths.reshape(-1, 1)
    rows = []
    for trip, way in enumerate(starts):
        cruise, left_m = speed_m_s * rng.lognormal(0, 0.2), rng.uniform(0.1, 1) * MAX_TRIP_M
        clock, tick, speed = 0.0, rng.random() * interval_s, cruise
        # How far along the edge the vehicle is: one that comes in by a gate starts outside.
        at = -cruise * interval_s if gates[heads[way ^ 1]] else rng.random() * lengths[way]
        wait_s, aside = 0.0, 0.0
        if at >= 0 and rng.random() < parked_share:
            wait_s, aside = rng.exponential(40 + 6 * interval_s), rng.normal(0, 25)
        while left_m > 0:
            vertex, (dx, dy) = heads[way], ahead[way]
            stretch_m = lengths[way] - at + (cruise * interval_s if gates[vertex] else 0)
            clock += wait_s
            while tick < clock + stretch_m / speed:
                moving = tick >= clock
                along, off = at + max(tick - clock, 0) * speed, 0 if moving else aside
                x, y = start[way, 0] + along * dx - off * dy, start[way, 1] + along * dy + off * dx
                rows.append((float(trip), tick, x, y, dx, dy, speed * moving))
                tick += interval_s * rng.lognormal(0, irregularity)
            clock, left_m = clock + stretch_m / speed, left_m - stretch_m

            chosen, total = -1, 0.0
            for out in leaving[first[vertex] : first[vertex + 1]]:
                if out != way ^ 1:
                    turn = dx * ahead[out, 0] + dy * ahead[out, 1]
                    weight = liking[out] * math.exp(straightness * turn)
                    total += weight
                    if rng.random() * total <= weight:
                        chosen = out
            if chosen < 0:
                break
            way, at, wait_s, aside = chosen, 0.0, 0.0, 0.0
            if first[vertex + 1] - first[vertex] > 2:
                speed = cruise * rng.lognormal(0, 0.25)
                wait_s = rng.exponential(20) if rng.random() < stop_share else 0.0
    table = np.empty((len(rows), 7))
    for index, row in enumerate(rows):
        for column in range(7):
            table[index, column] = row[column]
    return table
