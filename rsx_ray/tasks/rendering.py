"""Traces as a GeoTIFF of named layers, tile by tile."""

import logging
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from rsx_ray.errors import RsxError
from rsx_ray.geo import storage
from rsx_ray.geo.cog import write_bands
from rsx_ray.geo.grid import WGS84, Grid, Window, extent, outline, reproject
from rsx_ray.geo.scene import inspect_scenes, pixels_of
from rsx_ray.geo.vectors import no_overlap
from rsx_ray.tasks.base import Job
from rsx_ray.tasks.pieces import packed, unpacked
from rsx_ray.traces import layers
from rsx_ray.traces.fixes import MAX_SEGMENT_M
from rsx_ray.traces.privacy import SupportPolicy, choose_support_policy
from rsx_ray.traces.settings import LAYERS, Drawing
from rsx_ray.traces.store import BOUNDS, Traces
from rsx_ray.traces.support import compute_support_mask, get_support_margin_px
from rsx_ray.traces.windows import Near, driven_ground, rows_near, tiles_over

log = logging.getLogger(__name__)

TILE_PX = 1024
MAX_SIDE_PX = 500_000
MAX_SMOOTHING_PX = 200
MIN_AREA_SHARE = 0.001  # a separate area with less of the fixes is strays
MAX_MIN_VEHICLES = 50
PART_VERSION = 1


@dataclass(frozen=True)
class Rendering:
    job: Job
    window: Window
    drawing: Drawing

    def write(self, paths: Sequence[str], file: Path) -> None:
        names = self.drawing.layers
        write_bands(file, self.window, unpacked(self.job, paths, len(names), "float32"), names)


def checked_drawing(
    names: Sequence[str] | None, segments: bool, smoothing_m: float, log: bool, max_density: float
) -> Drawing:
    names = names.split(",") if isinstance(names, str) else names
    wanted: Any = [name.strip().lower() for name in names or Drawing().layers]
    if unknown := [name for name in wanted if name not in LAYERS]:
        raise RsxError(f"--layers: {unknown[0]!r} is not one of {', '.join(LAYERS)}.")
    if not (0 <= smoothing_m < math.inf and max_density > 0):
        raise RsxError("--smoothing must be 0 or more, and --max-density above 0.")
    return Drawing((*wanted, "segments") if segments else wanted, smoothing_m, log, max_density)


def plan_rendering(
    traces: Traces,
    drawing: Drawing,
    like: str | None,
    resolution_m: float | None,
    min_vehicles: int | None = None,
) -> Rendering:
    if min_vehicles is not None and not 1 <= min_vehicles <= MAX_MIN_VEHICLES:
        raise RsxError(f"--min-vehicles must be from 1 to {MAX_MIN_VEHICLES}, not {min_vehicles}.")
    window = _like(like) if like else _around(traces, 1.0 if resolution_m is None else resolution_m)
    grid, margin = window.grid, layers.margin_px(drawing, window.grid.resolution_m)
    if margin > 3 * MAX_SMOOTHING_PX:
        raise RsxError(f"--smoothing may be at most {MAX_SMOOTHING_PX} pixels' worth.")
    ground = traces.index.iloc[rows_near(traces, window.grown(margin))]
    if like and not len(ground):
        lonlat = reproject(window.outline(), grid.crs, WGS84)
        raise no_overlap(traces.name, traces.boxes, like, lonlat)
    reach_m = margin * grid.resolution_m + MAX_SEGMENT_M * ("segments" in drawing.layers)
    cores = [window.overlap(tile) for tile in tiles_over(ground, grid, TILE_PX, reach_m)]
    policy = choose_support_policy(traces, min_vehicles)
    if policy.min_support > 1:
        margin = max(margin, get_support_margin_px(grid.resolution_m))
        log.warning(
            "Pixels that fewer than %d %s pass are 0. To draw every fix, give --min-vehicles 1.",
            policy.min_support,
            policy.unit_name,
        )
    tiles = [(core, Near.of(traces, core.grown(margin))) for core in cores if all(core.shape)]
    units = {f"{storage.digest(PART_VERSION, tile, drawing, policy)}.lz4": tile for tile in tiles}
    job = Job(
        "Drawing tiles", units, partial(_start, drawing, policy), len(tiles) * TILE_PX**2 / 1e7
    )
    return Rendering(job, window, drawing)


def _start(drawing: Drawing, policy: SupportPolicy) -> Callable[[tuple[Window, Near]], bytes]:
    def draw(tile: tuple[Window, Near]) -> bytes:
        core, near = tile
        is_masked = policy.min_support > 1
        fixes = near.read(true_north=True, by_vehicle=is_masked and policy.by_vehicle)
        drawn = layers.render(fixes, core.shape, drawing, core.grid.resolution_m, core.origin)
        if is_masked:
            np.copyto(drawn, 0, where=~compute_support_mask(fixes, core, policy.min_support))
        return packed(drawn) if fixes else b""

    return draw


def _like(path: str) -> Window:
    [scene] = inspect_scenes([path])
    if not scene.is_placed:
        raise RsxError(f"{path}: has no CRS and transform to copy. Give --resolution instead.")
    return pixels_of(scene)


def _around(traces: Traces, resolution_m: float) -> Window:
    """The busiest area, and the others that fit in one raster with it."""
    if not 0.01 <= resolution_m <= 10_000:
        raise RsxError(f"--resolution must be from 0.01 to 10000 metres, not {resolution_m:g}.")
    ground = driven_ground(traces)
    fixes = ground.groupby("area").fixes.sum().sort_values(ascending=False)
    grid = Grid(ground.crs[ground.area == fixes.index[0]].iloc[0], resolution_m)

    def box_of(cells: pd.DataFrame) -> np.ndarray:
        lonlat = outline(cells[BOUNDS].to_numpy())
        return extent(grid.from_crs(lonlat, WGS84))

    box = np.array([np.inf, np.inf, -np.inf, -np.inf])
    for area in fixes.index[fixes >= min(MIN_AREA_SHARE * fixes.sum(), fixes.max())]:
        its = box_of(ground[ground.area == area])
        both = np.concatenate([np.minimum(box, its)[:2], np.maximum(box, its)[2:]])
        if (both[2:] - both[:2] <= MAX_SIDE_PX).all():
            box = both
        elif area == fixes.index[0]:
            raise RsxError(
                f"{traces.name}: spans over {MAX_SIDE_PX:,} pixels of {resolution_m:g} m. "
                "Give a coarser --resolution, or --like a raster of the area wanted."
            )
    col, row, right, bottom = (np.floor(box).astype(int) + np.array([-2, -2, 3, 3])).tolist()
    window = Window(grid, row, col, bottom - row, right - col)
    if outside := traces.index.fixes.sum() - Near.of(traces, window).selection.fixes:
        log.warning(
            "%s far-off fixes lie outside the raster. --like chooses the area.", f"{outside:,}"
        )
    return window
