"""Fixes drawn as the image layers of Sun et al. (CVPR 2019), in physical units."""

import math
from collections.abc import Sequence

import cv2
import numba
import numpy as np

from rsx_ray.traces.fixes import Fixes
from rsx_ray.traces.settings import Drawing

_MEANS = ("speed_mean", "speed_max", "interval_mean", "interval_max", "bearing_sin", "bearing_cos")
# Sums are of whole numbers of these parts, so that the order of adding cannot matter.
_PARTS, _BEARING_PARTS = 1000, 2**20
_SQUARE = np.ones((3, 3), np.uint8)
# The value that a network sees as 1.
_FULL = {"speed": 30.0, "interval": 120.0, "segments": 5.0}


def margin_px(drawing: Drawing, resolution_m: float) -> int:
    """How far outside a picture a fix can still show in it."""
    return 1 + math.ceil(3 * drawing.smoothing_m / resolution_m)


def render(
    fixes: Fixes,
    shape: tuple[int, int],
    drawing: Drawing,
    resolution_m: float,
    origin: Sequence[int] | np.ndarray = (0, 0),
) -> np.ndarray:
    """float32 (layers, height, width) of the pixels from `origin` (x, y) on.

    Means and maxima are 0 in pixels that have no such value.
    """
    pad, (x0, y0) = margin_px(drawing, resolution_m), map(int, origin)
    out = np.zeros((len(drawing.layers), *shape), np.float32)
    places = np.array([drawing.layers.index(n) if n in drawing.layers else -1 for n in _MEANS])
    counts = np.zeros((shape[0] + 2 * pad, shape[1] + 2 * pad), np.float32)
    slots, filled = _count(fixes.xy, x0 - pad, y0 - pad, counts)
    if places.max() >= 0:
        _average(slots, filled, fixes.speed, fixes.interval, fixes.direction, pad, places, out)
    inner = np.s_[pad:-pad, pad:-pad]
    for layer, name in zip(out, drawing.layers, strict=True):
        if name == "presence":
            np.minimum(cv2.dilate(counts, _SQUARE)[inner], 1, out=layer)
        elif name == "density":
            layer[:] = _density(counts, drawing, resolution_m, pad)[inner]
        elif name == "segments":
            _draw_segments(fixes.xy, fixes.step, x0, y0, layer)
    return out


def for_network(layers: np.ndarray, drawing: Drawing) -> np.ndarray:
    """Rendered layers as int8 (height, width, layers)."""
    ceiling = math.log1p(drawing.max_density) if drawing.log_density else drawing.max_density
    out = np.empty((*layers.shape[1:], len(layers)), np.int8)
    for index, name in enumerate(drawing.layers):
        full = (_FULL | {"density": ceiling}).get(name.partition("_")[0], 1)
        scaled = layers[index] * np.float32(127 / full)
        out[..., index] = np.rint(scaled.clip(-127, 127, out=scaled))
    return out


def _density(counts: np.ndarray, drawing: Drawing, resolution_m: float, pad: int) -> np.ndarray:
    if drawing.smoothing_m:
        # Whole weights in float64 make the sums exact, wherever a tile's edge falls.
        weights = np.rint(
            cv2.getGaussianKernel(2 * pad - 1, drawing.smoothing_m / resolution_m) * 2**14
        )
        sums = cv2.sepFilter2D(counts.astype(float), -1, weights, weights)
        counts = (sums / weights.sum() ** 2).astype(np.float32)
    density = counts * np.float32(resolution_m**-2)
    density = cv2.dilate(np.minimum(density, drawing.max_density, out=density), _SQUARE)
    return np.log1p(density, out=density) if drawing.log_density else density


@numba.njit(cache=True, nogil=True)
def _count(xy: np.ndarray, x0: int, y0: int, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Count into `counts`. Gives each fix's slot (or −1), and each slot's pixel.

    Only pixels with a fix get a slot: roads cover little ground, so their sums stay in the cache.
    """
    height, width = counts.shape
    slots, tally = np.empty(len(xy), np.int32), np.zeros(height * width, np.int32)
    for fix in range(len(xy)):
        x, y = xy[fix, 0], xy[fix, 1]
        slots[fix] = -1
        if x0 <= x < x0 + width and y0 <= y < y0 + height:
            slots[fix] = (math.floor(y) - y0) * width + math.floor(x) - x0
            tally[slots[fix]] += 1
    filled, used, flat = np.empty(len(xy) + 1, np.int32), 0, counts.reshape(-1)
    for pixel in range(len(tally)):
        count = tally[pixel]
        flat[pixel], tally[pixel], filled[used] = count, used, pixel
        used += count > 0
    for fix in range(len(xy)):
        if slots[fix] >= 0:
            slots[fix] = tally[slots[fix]]
    return slots, filled[:used]


@numba.njit(cache=True, nogil=True)
def _average(
    slots: np.ndarray,
    filled: np.ndarray,
    speed: np.ndarray,
    interval: np.ndarray,
    direction: np.ndarray,
    pad: int,
    places: np.ndarray,
    out: np.ndarray,
) -> None:
    """Write each of `_MEANS` to the layer that `places` gives it."""
    sums, counts = np.zeros((len(filled), 4), np.int64), np.zeros((len(filled), 3), np.int32)
    most = np.zeros((len(filled), 2), np.float32)
    for fix in range(len(slots)):
        slot = slots[fix]
        if slot < 0:
            continue
        for kind, value in enumerate((speed[fix], interval[fix])):
            if value >= 0:
                sums[slot, kind] += np.int64(np.float64(value) * _PARTS + 0.5)
                counts[slot, kind] += 1
                most[slot, kind] = max(most[slot, kind], value)
        if not math.isnan(direction[fix, 0]):
            sums[slot, 2] += np.int64(direction[fix, 0] * _BEARING_PARTS)
            sums[slot, 3] -= np.int64(direction[fix, 1] * _BEARING_PARTS)
            counts[slot, 2] += 1

    height, width = out.shape[1:]
    row, row_start = -pad, 0
    for slot, pixel in enumerate(filled):
        while pixel >= row_start + width + 2 * pad:
            row, row_start = row + 1, row_start + width + 2 * pad
        col = pixel - row_start - pad
        if not (0 <= row < height and 0 <= col < width):
            continue
        for kind in range(3):
            if counts[slot, kind]:
                share = 1 / (counts[slot, kind] * (_PARTS if kind < 2 else _BEARING_PARTS))
                second = np.float64(most[slot, kind]) if kind < 2 else sums[slot, 3] * share
                if places[2 * kind] >= 0:
                    out[places[2 * kind], row, col] = sums[slot, kind] * share
                if places[2 * kind + 1] >= 0:
                    out[places[2 * kind + 1], row, col] = second


@numba.njit(cache=True, nogil=True)
def _draw_segments(xy: np.ndarray, step: np.ndarray, x0: int, y0: int, out: np.ndarray) -> None:
    """Add 1 to each pixel of each segment but its last, which is the next one's first."""
    height, width = out.shape
    for fix in range(len(xy)):
        if math.isnan(step[fix, 0]):
            continue
        x, y = math.floor(xy[fix, 0]), math.floor(xy[fix, 1])
        dx = math.floor(xy[fix, 0] + step[fix, 0]) - x
        dy = math.floor(xy[fix, 1] + step[fix, 1]) - y
        count = max(abs(dx), abs(dy))
        for index in range(count):
            col, row = x - x0 + round(dx * index / count), y - y0 + round(dy * index / count)
            if 0 <= row < height and 0 <= col < width:
                out[row, col] += 1
