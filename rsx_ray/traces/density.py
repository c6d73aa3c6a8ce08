"""Coarse counts of the distinct `Fixes.trip` ids (vehicles or trips) that cross each cell."""

import math

import numba
import numpy as np

from rsx_ray.traces.fixes import Fixes
from rsx_ray.traces.support import CELL_PX

MIN_TRIPS = 3
MAX_STEP_M = 150  # a longer one cuts too many corners to be drawn


def density(fixes: Fixes, wanted: np.ndarray, resolution_m: float) -> np.ndarray:
    """For each cell of a mask: 0 under `MIN_TRIPS`, 1 from there, and 1 more a doubling."""
    inside = wanted[CELL_PX // 2 :: CELL_PX, CELL_PX // 2 :: CELL_PX] > 0
    counts, last = np.zeros(inside.shape, np.int64), np.full(inside.shape, -1)
    step = fixes.step * (np.hypot(*fixes.step.T) <= MAX_STEP_M / resolution_m)[:, None]
    order = np.argsort(fixes.trip, kind="stable")
    _count(counts, last, order, fixes.xy / CELL_PX, np.nan_to_num(step) / CELL_PX, fixes.trip)
    return np.frexp(counts // MIN_TRIPS * inside)[1].astype(np.uint8)


@numba.njit(cache=True, nogil=True)
def _count(
    counts: np.ndarray,
    last: np.ndarray,
    order: np.ndarray,
    xy: np.ndarray,
    step: np.ndarray,
    trip: np.ndarray,
) -> None:
    number = 0
    for at in range(len(order)):
        fix = order[at]
        number += trip[fix] != trip[order[at - 1]]
        points = math.ceil(2 * max(abs(step[fix, 0]), abs(step[fix, 1]), 0.5))
        for index in range(points):
            col = math.floor(xy[fix, 0] + step[fix, 0] * index / points)
            row = math.floor(xy[fix, 1] + step[fix, 1] * index / points)
            if 0 <= col < counts.shape[1] and 0 <= row < counts.shape[0]:
                counts[row, col] += last[row, col] != number
                last[row, col] = number
