"""Heights above the ground from a surface model, with a terrain model or without one."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import cv2
import numpy as np
from rasterio.windows import Window as FileWindow

from rsx_ray.errors import RsxError
from rsx_ray.geo import storage
from rsx_ray.geo.coverage import sample_windows
from rsx_ray.geo.grid import Window
from rsx_ray.geo.height_units import (
    ON_EARTH_M,
    UNIT_CHOICES,
    assign_height_unit,
    is_unit_known,
    read_heights_m,
)
from rsx_ray.geo.imagery import open_scenes
from rsx_ray.geo.scene import Scene, open_raster
from rsx_ray.geo.warp import layers

CELL_M = 2  # of the estimated ground
OBJECT_WIDTHS_M = range(4, 161, 2 * CELL_M)  # in small steps, a hilltop never drops far
CLUTTER_M = 24  # what is left of hedges and sheds is narrower
GROUND_SLOPE, MIN_DROP_M, MAX_DROP_M = 0.1, 0.3, 2.5
REACH_M = OBJECT_WIDTHS_M[-1] + CLUTTER_M + 8 * CELL_M  # from where a height is affected
UNIT_SAMPLE_CELLS = 8
# Hardly any object is narrower than CLUTTER_M and taller than this.
MAX_NARROW_HEIGHT_M = 200
MAX_NARROW_FRACTION = 0.002


@dataclass(frozen=True)
class Elevation:
    surface: tuple[Scene, ...] = ()
    terrain: tuple[Scene, ...] = ()


def open_heights(
    paths: storage.Paths,
    what: str,
    *,
    resolution_m: float,
    crs: str | None = None,
    pixel_size_m: float | None = None,
    height_unit: str | None = None,
) -> list[Scene]:
    """Surface or terrain models. A terrain model may be much coarser than `resolution_m`."""
    finest = resolution_m if what == "dsm" else None
    scenes = open_scenes(paths, what, resolution_m=finest, crs=crs, pixel_size_m=pixel_size_m)
    scenes = assign_height_unit(scenes, height_unit, "--height-unit")
    unverified = []
    for scene in scenes:
        with open_raster(scene.path) as dataset:
            if not is_unit_known(scene, dataset):
                unverified.append(scene)
            if dataset.count > 2:
                raise RsxError(f"{scene.path}: has {dataset.count} bands. --{what} takes heights.")
    _require_plausible_heights(unverified)
    return [replace(scene, bands=(1,)) for scene in scenes]


def _require_plausible_heights(scenes: list[Scene]) -> None:
    """Refuse `scenes` whose heights are impossible in the assumed unit, as centimeters are."""
    pixel_count = 0
    impossible_count = 0
    path = ""
    for scene, box in islice(sample_windows(scenes), UNIT_SAMPLE_CELLS):
        with open_raster(scene.path) as dataset:
            heights = read_heights_m(scene, dataset, box, (box.height, box.width), max_m=np.inf)
        # Untagged fill is constant, so it must not count as a height.
        is_valid = (heights != 0) & (heights < np.fmax.reduce(heights, axis=None))
        is_impossible = heights > ON_EARTH_M[1]
        if (width_px := int(CLUTTER_M / scene.pixel_m.max())) >= 3:
            filled = np.where(is_valid, heights, np.finfo(np.float32).max)
            lowest = cv2.erode(filled, np.ones((width_px | 1,) * 2, np.uint8))
            terrain = cv2.dilate(lowest, np.ones((width_px | 1,) * 2, np.uint8))
            is_impossible |= heights - terrain > MAX_NARROW_HEIGHT_M
        pixel_count += int(np.count_nonzero(is_valid))
        if count := int(np.count_nonzero(is_impossible & is_valid)):
            impossible_count += count
            path = scene.path
    if impossible_count > MAX_NARROW_FRACTION * pixel_count:
        raise RsxError(
            f"{path}: states no unit, and its values are too large for heights in the unit of its "
            f"CRS or in meters. Give --height-unit ({UNIT_CHOICES}), or "
            "store the unit with `gdal_edit -units`."
        )


def read_heights(elevation: Elevation, window: Window) -> np.ndarray:
    """Metres above the ground as float32, and NaN in the surface model's holes."""
    surface = read_elevation(elevation.surface, window)
    ground = read_elevation(elevation.terrain, window)
    # A terrain model often has holes just where the buildings stand.
    if (unknown := np.isnan(ground) & np.isfinite(surface)).any():
        ground[unknown] = _estimated_ground(elevation.surface, window)[unknown]
    return surface - ground


def read_elevation(scenes: Iterable[Scene], window: Window) -> np.ndarray:
    """In metres, and NaN in holes. Where scenes overlap, the first wins."""
    total = np.zeros((*window.shape, 2), np.float32)
    for part, layer in layers(scenes, window, _decode):
        place = total[window.slices(part)]
        place += layer * ((1 - place[..., 1:]) / layer[..., 1:].clip(1e-6)).clip(0, 1)
    return np.where(total[..., 1] > 0.5, total[..., 0] / total[..., 1].clip(0.5), np.float32("nan"))


def _decode(scene: Scene, dataset: Any, box: FileWindow, shape: tuple[int, int]) -> np.ndarray:
    """Heights times their weight, and the weight."""
    values = read_heights_m(scene, dataset, box, shape)
    known = np.isfinite(values)
    return cv2.merge([np.where(known, values, 0), known.astype(np.float32)])


def _estimated_ground(scenes: Iterable[Scene], window: Window) -> np.ndarray:
    """A progressive morphological filter (Zhang et al., 2003), on cells anchored to the grid.

    Ever wider openings shave objects off. What drops more than ground would slope is an object.
    """
    step = max(round(CELL_M / window.grid.resolution_m), 1)
    cell_m = step * window.grid.resolution_m
    pad, (col, row) = math.ceil(REACH_M / cell_m), window.origin // step
    size = (side // step + 2 for side in window.shape)
    cells = Window(replace(window.grid, resolution_m=cell_m), int(row), int(col), *size).grown(pad)
    surface = read_elevation(scenes, cells)
    holes, high = np.isnan(surface), np.float32(ON_EARTH_M[1])

    def opened(heights: np.ndarray, width_m: float) -> np.ndarray:
        square = np.ones((2 * round(width_m / cell_m / 2) + 1,) * 2, np.uint8)
        lowest = cv2.erode(np.where(holes, high, heights), square)
        return cv2.dilate(np.where(holes, -high, lowest), square)

    # The median drops stray low points, which an opening would spread far.
    filled = np.where(holes, opened(surface, OBJECT_WIDTHS_M[0]), surface)
    ground = previous = np.maximum(surface, cv2.medianBlur(filled, 3) - MAX_DROP_M)
    for width_m in OBJECT_WIDTHS_M:
        lower = opened(previous, width_m)
        drop_m = min(MIN_DROP_M + GROUND_SLOPE * width_m, MAX_DROP_M)
        ground, previous = np.where(previous - lower > drop_m, lower, ground), lower
    ground = opened(ground, CLUTTER_M)
    weighted = cv2.blur(cv2.merge([np.where(holes, 0, ground), (~holes).astype("f4")]), (3, 3))
    fine = cv2.resize(weighted, None, fx=step, fy=step)
    x, y = window.origin - cells.origin * step
    fine = fine[y : y + window.height, x : x + window.width]
    return np.where(fine[..., 1] > 1e-3, fine[..., 0] / fine[..., 1].clip(1e-3), np.float32("nan"))
