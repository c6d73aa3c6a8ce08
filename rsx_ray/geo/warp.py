"""Resample scenes onto a window of a metric grid.

Each scene is weighted by how much of a grid pixel it covers, and the weights are summed. Files
that abut therefore blend into the pixels that one file would give, with no seam.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import cv2
import numpy as np
from rasterio.windows import Window as FileWindow

from rsx_ray.geo.antimeridian import get_x_period, shift_points
from rsx_ray.geo.grid import Window, apply, outline, reproject
from rsx_ray.geo.scene import Scene, open_raster

LATTICE_PX = 32  # exact positions this far apart; a projection is linear in between
CONTEXT_PX = 8  # read around the window, for interpolation and for finding black fill

Decode = Callable[[Scene, Any, FileWindow, tuple[int, int]], np.ndarray | None]
"""Reads a window of an open file at a given shape as uint8 (height, width, channels). The last
channel is 255 on data; elsewhere all channels are 0. None stands for no data at all."""


def warp(scenes: Iterable[Scene], window: Window, decode: Decode, channels: int) -> np.ndarray:
    """The window's pixels, in the form `Decode` gives. Where scenes overlap, the first wins."""
    total = np.zeros((*window.shape, channels), np.uint8)
    for part, layer in layers(scenes, window, decode):
        _add(total[window.slices(part)], layer)
    partial = cv2.findNonZero(cv2.inRange(cv2.extractChannel(total, channels - 1), 1, 254))
    if partial is not None:
        cols, rows = partial.reshape(-1, 2).T
        values = total[rows, cols].astype(np.float32)
        weight = values[:, -1:]
        total[rows, cols] = np.rint(values * 255 / weight).clip(0, 255) * (weight > 127)
    return total


def layers(
    scenes: Iterable[Scene], window: Window, decode: Decode
) -> Iterator[tuple[Window, np.ndarray]]:
    """What each scene decodes to, resampled onto the part of the window that it touches."""
    for scene in scenes:
        for reference_x in _get_reference_xs(scene, window):
            part = _extent(scene, window, reference_x)
            if part.width and part.height:
                layer = _resample(scene, part, decode, reference_x)
                if layer is not None:
                    yield part, layer


def _get_reference_xs(scene: Scene, window: Window) -> list[float]:
    """Return the window's x in the scene's CRS, and its aliases if that x wraps around.

    A window across the antimeridian touches a global scene at both of its edges.
    """
    if not (period := get_x_period(scene.crs)):
        return [0]
    x = window.outline(scene.crs)[0, 0]
    return [x, x - period, x + period]


def _to_scene_pixels(scene: Scene, xy: np.ndarray, crs: str, reference_x: float) -> np.ndarray:
    scene_xy = shift_points(reproject(xy, crs, scene.crs), reference_x, scene.crs)
    return apply(~scene.transform, scene_xy)


def _extent(scene: Scene, window: Window, reference_x: float) -> Window:
    """The part of the window that the scene can touch."""
    crs = window.grid.crs
    window_xy = window.outline()
    corners = _to_scene_pixels(scene, window_xy, crs, reference_x)
    low = np.maximum(corners.min(axis=0), 0) - 2
    high = np.minimum(corners.max(axis=0), (scene.width, scene.height)) + 2
    if not (low < high).all():
        return window.part(0, 0, 0, 0)
    scene_xy = scene.to_crs(outline(np.concatenate([low, high])), crs)
    xy = window.grid.to_pixels(shift_points(scene_xy, window_xy[0, 0], crs))
    (col, row), (right, bottom) = np.floor(xy.min(axis=0)) - 1, np.ceil(xy.max(axis=0)) + 1
    box = Window(window.grid, int(row), int(col), int(bottom - row), int(right - col))
    return window.overlap(box)


def _resample(
    scene: Scene, window: Window, decode: Decode, reference_x: float
) -> np.ndarray | None:
    # Finer scenes are first averaged down, on a lattice that depends on the file alone.
    size = np.array([scene.width, scene.height])
    reduced = np.ceil(size / np.maximum(window.grid.resolution_m * 1.01 // scene.pixel_m, 1))
    step = size / reduced

    first = window.origin // LATTICE_PX - 1
    count = (window.origin + np.array(window.shape[::-1])) // LATTICE_PX + 2 - first
    cells = np.stack(np.meshgrid(*map(np.arange, count)), axis=-1) + first
    lattice_xy = window.grid.to_map((cells + 0.5) * LATTICE_PX)
    lattice = _to_scene_pixels(scene, lattice_xy, window.grid.crs, reference_x) / step
    low = np.maximum(np.floor(lattice.min(axis=(0, 1))) - CONTEXT_PX, 0)
    high = np.minimum(np.ceil(lattice.max(axis=(0, 1))) + CONTEXT_PX, reduced)
    if not (low < high).all():
        return None

    width, height = (high - low).astype(int)
    start, end = low * step, np.minimum(high * step, size)
    with open_raster(scene.path) as dataset:
        source = decode(scene, dataset, FileWindow(*start, *(end - start)), (height, width))
    if source is None:
        return None

    positions = (lattice - low - 0.5).astype(np.float32)
    positions = cv2.resize(positions, None, fx=LATTICE_PX, fy=LATTICE_PX)
    col, row = window.origin - first * LATTICE_PX
    positions = positions[row : row + window.height, col : col + window.width]
    return cv2.remap(source, positions, None, cv2.INTER_LINEAR)


def _add(total: np.ndarray, layer: np.ndarray) -> None:
    """Add to `total` as much of `layer` as there is weight left for."""
    weight = cv2.extractChannel(total, total.shape[2] - 1)
    cv2.copyTo(layer, cv2.inRange(weight, 0, 0), total)
    partial = cv2.findNonZero(cv2.inRange(weight, 1, 254))
    if partial is not None:
        cols, rows = partial.reshape(-1, 2).T
        old, new = total[rows, cols], layer[rows, cols].astype(np.float32)
        share = np.minimum((255 - old[:, -1:]) / np.maximum(new[:, -1:], 1), 1)
        total[rows, cols] = np.rint(old + new * share).clip(0, 255)
