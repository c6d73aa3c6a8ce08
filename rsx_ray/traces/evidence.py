"""What the default road network sees of the traces: coarse layers that suit any size of fleet.

Stored models have learnt these exact layers, so a change to them is a new model format.
"""

import math

import cv2
import numba
import numpy as np

from rsx_ray.traces.fixes import Fixes
from rsx_ray.traces.motion import STILL_M_S
from rsx_ray.traces.settings import EVIDENCE_CHANNELS

CELL_PX = 4  # receivers err by more, so finer cells would only cost time
MARGIN_PX = 16 * CELL_PX  # how far the surroundings that scale a cell reach
NEAR_CELLS = 7
CROWD = 0.4  # fixes a cell, above which more traffic makes the layers smoother and not higher
STRAY_M = 6  # a segment is half trusted where the road may be this far from it
# Where each sum starts. The first three are followed by the cosine and sine of twice the heading,
# on which the two directions of a road agree.
_MOVING, _TRUSTED, _SEGMENTS, _STILL = 0, 3, 6, 9


def evidence(fixes: Fixes, shape: tuple[int, int], resolution_m: float) -> np.ndarray:
    """int8 (height / 4, width / 4, EVIDENCE_CHANNELS), which is 0 wherever no trace comes near.

    The layers are moving fixes, segments where they can be trusted and all segments, each with
    its orientation; stationary fixes; and fixes and trusted segments against their close
    surroundings.
    """
    pad = MARGIN_PX // CELL_PX
    sums = np.zeros((*(side // CELL_PX + 2 * pad for side in shape), 10), np.float32)
    cells = fixes.xy / CELL_PX + (pad - 0.5)
    _add(sums, cells, fixes.direction, fixes.step, fixes.speed, resolution_m)
    counts = sums[..., [_MOVING, _TRUSTED, _SEGMENTS]]
    wide, near = (cv2.blur(counts, (side, side)) for side in (2 * pad - 1, NEAR_CELLS))
    inner = np.s_[pad:-pad, pad:-pad]
    return _scaled(sums[inner], wide[inner], near[inner])


def reached(layers: np.ndarray, within_px: float) -> np.ndarray:
    """The pixels about this close to a fix or a segment."""
    side = 2 * round(within_px / CELL_PX) + 1
    any_trace = (layers[..., _MOVING] | layers[..., _SEGMENTS] | layers[..., _STILL]) > 0
    near = cv2.dilate(any_trace.view(np.uint8), np.ones((side, side), np.uint8))
    return cv2.resize(near, None, fx=CELL_PX, fy=CELL_PX, interpolation=cv2.INTER_NEAREST) > 0


@numba.njit(cache=True, nogil=True)
def _add(
    sums: np.ndarray,
    cells: np.ndarray,
    direction: np.ndarray,
    step: np.ndarray,
    speed: np.ndarray,
    resolution_m: float,
) -> None:
    height, width = sums.shape[0] - 1, sums.shape[1] - 1
    for fix in range(len(cells)):
        x, y = cells[fix, 0], cells[fix, 1]
        u, v = direction[fix, 0], direction[fix, 1]
        if 0 <= x < width and 0 <= y < height:
            cos, sin = (0.0, 0.0) if math.isnan(u) else (u * u - v * v, 2 * u * v)
            for corner in range(4):
                row, col, share = _corner(x, y, corner)
                if speed[fix] < STILL_M_S:
                    sums[row, col, _STILL] += share
                else:
                    _add_oriented(sums, row, col, _MOVING, share, cos, sin)

        dx, dy = step[fix, 0] / CELL_PX, step[fix, 1] / CELL_PX
        length = math.sqrt(dx * dx + dy * dy)
        away = max(x, x + dx) < 0 or max(y, y + dy) < 0
        if not length > 0.5 or away or min(x, x + dx) > width or min(y, y + dy) > height:
            continue
        cos, sin = (dx * dx - dy * dy) / length**2, 2 * dx * dy / length**2
        # A road strays most halfway along a long step that starts with a turn.
        bend = 0.1 + (0.3 if math.isnan(u) else abs(u * dy - v * dx) / length)
        stray = bend * length * CELL_PX * resolution_m / STRAY_M
        # At each cell along the longer axis, the two cells beside the segment share it.
        steep = abs(dy) > abs(dx)
        start, span, side, rise = (y, dy, x, dx) if steep else (x, dx, y, dy)
        along, across = (height, width) if steep else (width, height)
        first, last = math.ceil(min(start, start + span)), math.ceil(max(start, start + span))
        per_cell, weight = 1 / span, length / abs(span)
        for cell in range(max(first, 0), min(last, along + 1)):
            t = (cell - start) * per_cell
            beside = side + t * rise
            if 0 <= beside < across:
                trust = 1 / (1 + (stray * t * (1 - t)) ** 2)
                for near in range(int(beside), int(beside) + 2):
                    row, col = (
                        np.uint64(cell if steep else near),
                        np.uint64(near if steep else cell),
                    )
                    share = weight * (1 - abs(beside - near))
                    _add_oriented(sums, row, col, _TRUSTED, share * trust, cos, sin)
                    _add_oriented(sums, row, col, _SEGMENTS, share, cos, sin)


@numba.njit(inline="always")
def _corner(x: float, y: float, corner: int) -> tuple[np.uint64, np.uint64, float]:
    """One of the four cells around a point, and its bilinear share. Unsigned indexes faster."""
    row, col = int(y) + (corner >> 1), int(x) + (corner & 1)
    return np.uint64(row), np.uint64(col), (1 - abs(x - col)) * (1 - abs(y - row))


@numba.njit(inline="always")
def _add_oriented(
    sums: np.ndarray,
    row: np.uint64,
    col: np.uint64,
    layer: int,
    share: float,
    cos: float,
    sin: float,
) -> None:
    sums[row, col, layer] += np.float32(share)
    sums[row, col, layer + 1] += np.float32(share * cos)
    sums[row, col, layer + 2] += np.float32(share * sin)


@numba.njit(cache=True, nogil=True)
def _scaled(sums: np.ndarray, wide: np.ndarray, near: np.ndarray) -> np.ndarray:
    out = np.zeros((sums.shape[0], sums.shape[1], EVIDENCE_CHANNELS), np.int8)
    for row in range(sums.shape[0]):
        for col in range(sums.shape[1]):
            for kind in range(4):
                count = sums[row, col, 3 * kind]
                if count <= 0:
                    continue
                crowd = CROWD * (1 if kind % 3 == 0 else 4)  # a segment crosses many cells
                gain = 1 / (1 + wide[row, col, kind % 3] / crowd)
                level = min(24 * math.log1p(5 * gain * count), 127)
                for layer in range(3 * kind, min(3 * kind + 3, 10)):
                    out[row, col, layer] = round(level * sums[row, col, layer] / count)
                if kind < 2:
                    # The floor rises with traffic, or a fleet's outliers would fill each block.
                    around = near[row, col, kind] + 0.2 + 0.3 * wide[row, col, kind]
                    out[row, col, 10 + kind] = min(round(25 * count / around), 127)
    return out
