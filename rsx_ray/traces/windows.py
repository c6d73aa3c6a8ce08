"""A store's fixes on a pixel grid: which tiles they call for, and reading a window's own."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from rsx_ray.errors import RsxError
from rsx_ray.geo.grid import GEOD, WGS84, Grid, Window, extent, outline, unwrapped
from rsx_ray.geo.tiling import MAX_TILES, areas, cells_between
from rsx_ray.traces import cells
from rsx_ray.traces.fixes import MAX_SEGMENT_M, Fixes, directions
from rsx_ray.traces.identity import UNKNOWN_VEHICLE, compute_vehicle_ids
from rsx_ray.traces.store import BOUNDS, Selection, Traces

METRES_PER_DEGREE = 110_000  # of latitude, at the least
MIN_BARE_FIXES = 10  # a cell with fewer, and no step, holds only strays
_COLUMNS = ["lon", "lat", "speed", "heading", "interval", "step_east", "step_north", "trip"]


@dataclass(frozen=True)
class Near:
    """The address of the fixes that lie in a window, or whose segments may enter it."""

    window: Window
    selection: Selection
    box: tuple[float, ...] = field(repr=False)  # the window's, in degrees

    @classmethod
    def of(cls, traces: Traces, window: Window) -> "Near":
        box = _box(window)
        return cls(window, traces.select(_rows(traces, box)), tuple(box))

    def read(self, *, true_north: bool = False, by_vehicle: bool = False) -> Fixes:
        """In the grid's pixels. Directions are on the grid too, unless `true_north`.

        With `by_vehicle`, all trips of a vehicle share one `trip` id, so that counts of distinct
        ids are counts of vehicles, and fixes of an unknown vehicle are omitted.
        """
        box, parts = np.array(self.box), []
        (lon0, lat0), half = (box[:2] + box[2:]) / 2, (box[2:] - box[:2]) / 2
        per_metre = _degrees_a_metre(box).astype(np.float32)
        for batch in self.selection.read([*_COLUMNS, "vehicle"] if by_vehicle else _COLUMNS):
            values = {name: batch[name].to_numpy() for name in _COLUMNS}
            east, north = values["step_east"], values["step_north"]
            drawn = east * east + north * north <= MAX_SEGMENT_M**2
            off = [(values[n] - at).astype(np.float32) for n, at in (("lon", lon0), ("lat", lat0))]
            off[0] -= 360 * np.rint(off[0] / 360)
            wanted = np.ones(len(batch), bool)
            for away, metres, scale, limit in zip(off, (east, north), per_metre, half, strict=True):
                reach = np.where(drawn, np.abs(metres) * scale, 0)
                wanted &= np.abs(away) <= limit + reach
            if by_vehicle and wanted.any():
                values["trip"] = compute_vehicle_ids(batch)
                wanted &= values["trip"] != UNKNOWN_VEHICLE
            rows = np.flatnonzero(wanted)
            values["step_east"] = np.where(drawn, east, np.nan)
            if len(rows):
                kept = {name: column.take(rows) for name, column in values.items()}
                parts.append(_on_grid(kept, self.window.grid, true_north))
        return Fixes.joined(parts)


def rows_near(traces: Traces, window: Window) -> np.ndarray:
    """Of the index: the cells that the fixes `Near` a window may be in."""
    return _rows(traces, _box(window))


def _rows(traces: Traces, box: np.ndarray) -> np.ndarray:
    reach = MAX_SEGMENT_M * _degrees_a_metre(box)
    return cells.within(traces.index.cell.to_numpy(), box + np.concatenate([-reach, reach]))


def _box(window: Window) -> np.ndarray:
    """West, south, east and north. Across the antimeridian, longitudes run on."""
    return extent(unwrapped(window.grown(2).outline(WGS84)))


def _degrees_a_metre(box: np.ndarray) -> np.ndarray:
    """The most, east and north, in (west, south, east, north)."""
    narrowing = np.cos(np.radians(min(np.abs(box[1::2]).max() + 0.01, 89.9)))
    return np.array([1 / narrowing, 1]) / METRES_PER_DEGREE


def _on_grid(rows: dict[str, np.ndarray], grid: Grid, true_north: bool) -> Fixes:
    def pixels(lonlat: np.ndarray) -> np.ndarray:
        return grid.from_crs(lonlat, WGS84)

    # East and north hardly turn within a cell, and a fix has the same cell in every window.
    codes, distinct = pd.factorize(cells.cell_of(rows["lon"], rows["lat"]))
    centres, ones = cells.centre_of(distinct), np.ones(len(distinct))
    lon, lat = centres.T
    east, north = (
        (pixels(np.column_stack(GEOD.fwd(lon, lat, azimuth * ones, ones)[:2])) - pixels(centres))
        .astype(np.float32)
        .view(np.complex64)[:, 0]
        for azimuth in (90, 0)
    )
    step = east.take(codes) * rows["step_east"] + north.take(codes) * rows["step_north"]
    turn = 0 if true_north else np.angle(north * 1j, deg=True).take(codes)
    return Fixes(
        pixels(np.column_stack([rows["lon"], rows["lat"]])),
        directions(rows["heading"] + turn),
        step.view(np.float32).reshape(-1, 2),
        rows["speed"],
        rows["interval"],
        rows["trip"],
    )


def driven_ground(traces: Traces) -> pd.DataFrame:
    """The index's cells without the strays, each with its `area` and that area's metric `crs`."""
    index = traces.index
    by_cell = index.groupby("cell")[["fixes", "steps"]].transform("sum")
    driven = index[((by_cell.steps > 0) | (by_cell.fixes >= MIN_BARE_FIXES)).to_numpy()]
    driven = driven if len(driven) else index
    area, crs = areas(outline(driven[BOUNDS].to_numpy()), [WGS84] * len(driven))
    return driven.assign(area=area, crs=crs)


def tiles_over(ground: pd.DataFrame, grid: Grid, size_px: int, reach_m: float) -> list[Window]:
    """The tiles within `reach_m` of these cells' fixes, in a fixed order."""
    xy = grid.from_crs(outline(ground[BOUNDS].to_numpy()), WGS84)
    xy = xy[np.isfinite(xy).all(axis=(1, 2))]
    reach_px = reach_m / grid.resolution_m
    spans = np.hstack([xy.min(axis=1) - reach_px, xy.max(axis=1) + reach_px]) // size_px * size_px
    found: set[tuple[int, int]] = set()
    for span in np.unique(spans, axis=0):
        if len(found) + np.prod((span[2:] - span[:2]) / size_px + 1) > MAX_TILES:
            raise RsxError(f"The traces cover over {MAX_TILES:,} tiles. Work in several runs.")
        found.update(cells_between(span[:2], span[2:], size_px))
    return [
        Window(grid, row * size_px, col * size_px, size_px, size_px) for row, col in sorted(found)
    ]


def plan_cores(traces: Traces, resolution_m: float, size_px: int, reach_m: float) -> list[Window]:
    """Tiles for all the driven ground, on one metric grid for each connected area."""
    return [
        core
        for crs, ground in driven_ground(traces).groupby("crs")
        for core in tiles_over(ground, Grid(str(crs), resolution_m), size_px, reach_m)
    ]
