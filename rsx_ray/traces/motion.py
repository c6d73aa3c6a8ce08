"""Interval, speed and heading, from the steps between a trip's fixes."""

import math
from typing import NamedTuple

import numba
import numpy as np

STILL_M_S = 0.5  # a slower fix has no heading
MAX_SPEED_M_S = 90  # a faster step is a fault of the receiver, and tells nothing
JITTER_M = 2  # a shorter step has no direction
NEAR_M = 20


class Motion(NamedTuple):
    """For each fix. NaN is unknown."""

    interval: np.ndarray  # s: the mean of the gaps before and after
    speed: np.ndarray  # m/s
    heading: np.ndarray  # degrees clockwise from north
    east: np.ndarray  # m to the next fix, if a vehicle could have made that step
    north: np.ndarray


def derive(east: np.ndarray, north: np.ndarray, gap_s: np.ndarray) -> Motion:
    """From each fix's step to the next one. `gap_s` is NaN at the end of a trip."""
    return Motion(*_derive(east, north, gap_s))


def preferring(reported: np.ndarray, derived: np.ndarray) -> np.ndarray:
    return np.where(np.isnan(reported), derived, reported)


def while_moving(heading: np.ndarray, speed: np.ndarray) -> np.ndarray:
    return np.where(speed < STILL_M_S, np.float32(np.nan), heading)


@numba.njit(cache=True, nogil=True)
def _derive(east: np.ndarray, north: np.ndarray, gap_s: np.ndarray) -> np.ndarray:
    out = np.full((5, len(east)), np.nan, np.float32)
    for fix in range(len(east)):
        gaps, all_s, metres, seconds, x, y = 0, 0.0, 0.0, 0.0, 0.0, 0.0
        for step in range(max(fix - 1, 0), fix + 1):
            if not gap_s[step] > 0:
                continue
            gaps, all_s = gaps + 1, all_s + gap_s[step]
            length = math.sqrt(east[step] ** 2 + north[step] ** 2)
            if length > MAX_SPEED_M_S * gap_s[step]:
                continue
            metres, seconds = metres + length, seconds + gap_s[step]
            if length > JITTER_M:
                # The shorter step has had less room to turn, so it counts for more.
                weight = 1 / (length * (length + NEAR_M))
                x, y = x + weight * east[step], y + weight * north[step]
            if step == fix:
                out[3, fix], out[4, fix] = east[step], north[step]
        if gaps:
            out[0, fix] = all_s / gaps
        if seconds:
            out[1, fix] = metres / seconds
        if x or y:
            out[2, fix] = np.float32(math.degrees(math.atan2(x, y)) + 360) % 360
    return out
