"""Counts of the distinct `Fixes.trip` ids (vehicles or trips) that pass each location."""

import math
from dataclasses import replace

import numba
import numpy as np

from rsx_ray.geo.grid import Window
from rsx_ray.traces.fixes import Fixes
from rsx_ray.traces.privacy import SUPPORT_RADIUS_M

CELL_PX = 8


def get_support_margin_px(resolution_m: float) -> int:
    """Return how far outside a window the fixes that `compute_support_mask` needs can lie."""
    return math.ceil(SUPPORT_RADIUS_M / resolution_m) + 2 * _get_cell_size_px(resolution_m)


def compute_support_mask(fixes: Fixes, window: Window, min_support: int) -> np.ndarray:
    """Return the pixels of `window` with `min_support` distinct ids within `SUPPORT_RADIUS_M`.

    `fixes` are in grid pixels. Cells are anchored to the grid's origin, so tiling has no effect.
    """
    resolution_m = window.grid.resolution_m
    cell_size_px = _get_cell_size_px(resolution_m)
    first_cell, offset = np.divmod(window.origin.astype(int), cell_size_px)
    cols, rows = (
        (np.arange(size) + start) // cell_size_px
        for size, start in zip((window.width, window.height), offset, strict=True)
    )
    scale = CELL_PX / cell_size_px
    scaled = replace(fixes, xy=fixes.xy * scale - first_cell * CELL_PX, step=fixes.step * scale)
    shape = (int(rows[-1] + 1) * CELL_PX, int(cols[-1] + 1) * CELL_PX)
    counts = trips_passing(scaled, shape, SUPPORT_RADIUS_M / resolution_m * scale, min_support)
    return (counts >= min_support).take(cols, axis=1).take(rows, axis=0)


def _get_cell_size_px(resolution_m: float) -> int:
    return max(int(SUPPORT_RADIUS_M / 2 / resolution_m), 1)


def trips_passing(fixes: Fixes, shape: tuple[int, int], reach_px: float, most: int) -> np.ndarray:
    """For each cell, the trips with a fix or a segment within reach, counted up to `most`."""
    radius = reach_px / CELL_PX
    rows, cols = np.mgrid[-int(radius) : int(radius) + 1, -int(radius) : int(radius) + 1]
    disc = np.column_stack([rows.ravel(), cols.ravel()])[np.hypot(rows, cols).ravel() <= radius]
    # Padded, so that trips just outside count too.
    pad = int(radius)
    size = [-(-side // CELL_PX) + 2 * pad for side in shape]
    seen = np.full((*size, most), -1, np.int64)
    _note_trips(seen, fixes.xy / CELL_PX + pad, fixes.step / np.float32(CELL_PX), fixes.trip)
    return _count_around(seen, disc, pad)


@numba.njit(inline="always")
def _note(known: np.ndarray, trip: int) -> None:
    for place in range(len(known)):
        if known[place] < 0 or known[place] == trip:
            known[place] = trip
            break


@numba.njit(cache=True, nogil=True)
def _note_trips(seen: np.ndarray, xy: np.ndarray, step: np.ndarray, trip: np.ndarray) -> None:
    for fix in range(len(xy)):
        dx, dy = (0.0, 0.0) if math.isnan(step[fix, 0]) else (step[fix, 0], step[fix, 1])
        count = int(max(abs(dx), abs(dy))) + 1
        for index in range(count):
            x, y = xy[fix, 0] + dx * index / count, xy[fix, 1] + dy * index / count
            if 0 <= x < seen.shape[1] and 0 <= y < seen.shape[0] and seen[int(y), int(x), -1] < 0:
                _note(seen[int(y), int(x)], trip[fix])


@numba.njit(cache=True, nogil=True)
def _count_around(seen: np.ndarray, disc: np.ndarray, pad: int) -> np.ndarray:
    counts = np.zeros((seen.shape[0] - 2 * pad, seen.shape[1] - 2 * pad), np.uint8)
    known = np.empty(seen.shape[2], np.int64)
    for row in range(counts.shape[0]):
        for col in range(counts.shape[1]):
            known[:] = -1
            for at in range(len(disc)):
                for place in range(len(known)):
                    trip = seen[row + pad + disc[at, 0], col + pad + disc[at, 1], place]
                    if trip < 0:
                        break
                    _note(known, trip)
                if known[-1] >= 0:
                    break
            for trip in known:
                counts[row, col] += trip >= 0
    return counts
