"""Cut the ground that scenes cover into tiles, on one metric grid for each connected area."""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from itertools import product

import numpy as np
import shapely
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from rsx_ray.errors import RsxError
from rsx_ray.geo.antimeridian import get_unwrapped_extent, get_x_period, shift_points
from rsx_ray.geo.coverage import stored_boxes
from rsx_ray.geo.grid import (
    WGS84,
    Grid,
    Window,
    apply,
    enclosing,
    extent,
    metric_crs,
    outline,
    reproject,
)
from rsx_ray.geo.scene import Scene

AREA_CELL_DEG = 0.1  # ground in the same or neighbouring cells is one area
MAX_TILES = 2_000_000
MAX_EMPTINESS = 8


@dataclass(frozen=True)
class Tile:
    """The address of a piece of work: the pixels it owns, and the scenes within its halo."""

    core: Window
    scenes: tuple[Scene, ...]
    megapixels: float = field(default=0, repr=False)
    """Roughly how much of the core the scenes cover."""


def plan_tiles(
    scenes: list[Scene], *, resolution_m: float, size_px: int, halo_px: int
) -> list[Tile]:
    """Every tile whose core may hold data, in a fixed order."""
    pieces = [(scene, box) for scene in scenes for box in outline(stored_boxes(scene))]
    lonlat = np.array([scene.to_crs(box, WGS84) for scene, box in pieces])
    grids = [Grid(crs, resolution_m) for crs in areas(lonlat, [s.crs for s, _ in pieces])[1]]
    covered_px: dict[tuple[Grid, int, int], float] = defaultdict(float)
    readers: dict[tuple[Grid, int, int], dict[str, Scene]] = defaultdict(dict)
    for (scene, box), grid in zip(pieces, grids, strict=True):
        xy = grid.to_pixels(scene.to_crs(box, grid.crs))
        low, high = xy.min(axis=0), xy.max(axis=0)
        if not len(covered_px) + np.prod((high - low) / size_px) < MAX_TILES:
            raise RsxError(
                f"{scene.path}: takes the job past {MAX_TILES:,} tiles of {size_px} px. "
                "Check its georeferencing, or map the area in several runs."
            )
        for cell in cells_between(low + 0.25, high - 0.25, size_px):
            corner = np.array(cell[::-1]) * size_px
            sides = np.minimum(high, corner + size_px) - np.maximum(low, corner)
            covered_px[grid, *cell] += float(np.prod(sides))
        for cell in cells_between(low - halo_px - 2, high + halo_px + 2, size_px):
            readers[grid, *cell][scene.path] = scene
    return [
        Tile(
            Window(grid, row * size_px, col * size_px, size_px, size_px),
            tuple(readers[grid, row, col].values()),
            min(covered_px[grid, row, col], size_px**2) / 1e6,
        )
        for grid, row, col in sorted(covered_px)
    ]


def get_data_outline(scene: Scene, crs: str = WGS84) -> np.ndarray:
    """Return the scene's outline, or that of its stored pixels if it spans over 180°.

    A VRT of files on both sides of the antimeridian is as wide as the globe.
    """
    period = get_x_period(scene.crs)
    if not 0 < period < 2 * abs(scene.transform.a) * scene.width:
        return scene.outline(crs)
    stored = apply(scene.transform, outline(stored_boxes(scene)))
    box = get_unwrapped_extent(stored, scene.crs) if stored.size else np.zeros(4)
    if not 0 < box[2] - box[0] < period / 8:
        return scene.outline(crs)
    return reproject(outline(box), scene.crs, crs)


def scenes_near(scenes: list[Scene], windows: list[Window]) -> list[tuple[Scene, ...]]:
    """For each window, the scenes that may have pixels in it."""
    near: list[tuple[Scene, ...]] = [()] * len(windows)
    for grid in {window.grid for window in windows} if scenes else ():
        members = [i for i, window in enumerate(windows) if window.grid == grid]
        with np.errstate(invalid="ignore"):  # a scene may lie outside the grid's projection
            boxes = np.array([extent(get_data_outline(scene, grid.crs)) for scene in scenes])
        index = shapely.STRtree(shapely.box(*np.nan_to_num(boxes).T))
        for i in members:
            found = index.query(shapely.box(*extent(windows[i].grown(2).outline())))
            near[i] = tuple(scenes[k] for k in np.sort(found))
    return near


def sheets(cores: list[Window], filled: list[Window], small_px: int) -> list[list[int]]:
    """Which tiles share a raster or a picture, the largest sheet first.

    All of a grid's do, unless that sheet would be over `small_px` and their `filled` parts a small
    share of it. Then those that touch do.
    """
    found = []
    for grid in sorted({core.grid for core in cores}):
        members = np.array([i for i, core in enumerate(cores) if core.grid == grid])
        filled_px = sum(math.prod(filled[i].shape) for i in members)
        sheet_px = math.prod(enclosing([filled[i] for i in members]).shape)
        groups = np.zeros(len(members), int)
        if sheet_px > max(MAX_EMPTINESS * filled_px, small_px):
            corners = np.array([cores[i].origin for i in members])
            groups = _touching_groups(np.hstack([corners, corners + cores[0].width]))
        found += [members[groups == group].tolist() for group in np.unique(groups)]
    return sorted(found, key=len, reverse=True)


def _touching_groups(bounds: np.ndarray, x_period: int = 0) -> np.ndarray:
    """A group number for each (x0, y0, x1, y1) box; boxes that touch share one."""
    boxes = shapely.box(*bounds.T)
    wrapped = shapely.box(*(bounds + np.array([x_period, 0, x_period, 0])).T)
    a, b = shapely.STRtree(boxes).query(np.concatenate([boxes, wrapped])) % len(boxes)
    links = coo_array((np.ones(len(a), bool), (a, b)), shape=(len(boxes), len(boxes)))
    return connected_components(links, directed=False)[1]


def cells_between(low: np.ndarray, high: np.ndarray, size_px: int) -> list[tuple[int, int]]:
    """The (row, column) of each tile from the one at `low` (x, y) to the one at `high`."""
    (col, row), (last_col, last_row) = (np.array([low, high]) // size_px).astype(int).tolist()
    return list(product(range(row, last_row + 1), range(col, last_col + 1)))


def areas(lonlat: np.ndarray, stated: list[str]) -> tuple[np.ndarray, list[str]]:
    """For each outline and its own CRS, the number and the metric CRS of its connected area."""
    if not stated:
        return np.zeros(0, int), []
    lonlat = shift_points(lonlat, shift_points(lonlat[:, :1], 0)[..., 0])
    low, high = lonlat.min(axis=1) // AREA_CELL_DEG, lonlat.max(axis=1) // AREA_CELL_DEG + 1
    cells, cell_of = np.unique(np.hstack([low, high]), axis=0, return_inverse=True)
    area_of = _touching_groups(cells, round(360 / AREA_CELL_DEG))[cell_of.ravel()]
    chosen = {}
    for area in np.unique(area_of):
        members = np.flatnonzero(area_of == area)
        commonest = Counter(stated[index] for index in members).most_common(1)[0][0]
        chosen[area] = metric_crs(commonest, outline(get_unwrapped_extent(lonlat[members])))
    return area_of, [chosen[area] for area in area_of]
