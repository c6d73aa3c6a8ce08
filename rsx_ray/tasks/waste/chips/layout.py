"""Where the chips go: on each site, around it for review, and at random on the ground between."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import shapely

from rsx_ray.geo import storage
from rsx_ray.geo.area import Area, NamedArea
from rsx_ray.geo.grid import Grid, Window
from rsx_ray.geo.scene import Scene
from rsx_ray.geo.tiling import Tile, plan_tiles
from rsx_ray.tasks.waste.chips.sites import on_grid

BLOCK = 16  # chips along the side of a tile
STEP = 0.75  # of a chip's side, at most, between the chips of a large site
MAX_SITE_CHIPS = 16
MIN_COVER = 0.4  # of what the site's fullest chip holds of it
MAX_SITE_PX = 4096
VIEW_PX = 384
MIN_VIEW_PX = 96  # of the chips' grid
CLEARANCE_M = 10
MIN_VISIBLE_FRACTION = 0.5  # of a site
MIN_CHIP_FRACTION = 0.25


def is_site_visible(visible_px: float, site_px: float, chip_size_px: int) -> bool:
    """Return whether `visible_px` of a site's `site_px` are most of it, or much of a chip."""
    required_px = min(MIN_VISIBLE_FRACTION * site_px, MIN_CHIP_FRACTION * chip_size_px**2)
    return visible_px > 0 and visible_px >= required_px


@dataclass(frozen=True)
class Ground:
    """What this run's imagery covers of the wanted area, on the chips' grids."""

    tiles: list[Tile]
    covered: dict[Grid, Any]
    size_px: int

    @classmethod
    def of(
        cls, scenes: list[Scene], resolution_m: float, size_px: int, area: NamedArea | None
    ) -> Ground:
        tiles = plan_tiles(scenes, resolution_m=resolution_m, size_px=BLOCK * size_px, halo_px=0)
        wanted = area and Area.over(*area, [tile.core for tile in tiles], "the imagery")
        covered = {}
        for grid in sorted({tile.core.grid for tile in tiles}):
            own = {scene for tile in tiles if tile.core.grid == grid for scene in tile.scenes}
            whole = shapely.union_all(
                [shapely.Polygon(grid.to_pixels(scene.outline(grid.crs))) for scene in own]
            )
            covered[grid] = whole & wanted.on_grid[grid] if wanted else whole
        shapely.prepare(list(covered.values()))
        return cls(tiles, covered, size_px)

    def grid_of(self, lonlat: Any) -> Grid | None:
        """The grid on which the geometry meets this ground, if it does."""
        for grid, covered in self.covered.items():
            with np.errstate(invalid="ignore"):  # it may lie outside the grid's projection
                shape = on_grid(lonlat, grid)
            if np.isfinite(shape.bounds).all() and covered.intersects(shape):
                return grid
        return None

    def shows_site(self, lonlat: Any) -> bool:
        """Return whether enough of the outline `lonlat` is covered to make a sample."""
        if not (grid := self.grid_of(lonlat)):
            return False
        shape = shapely.make_valid(on_grid(lonlat, grid))
        return is_site_visible((shape & self.covered[grid]).area, shape.area, self.size_px)

    def windows(self, lonlat: Any, grid: Grid) -> list[Window]:
        """A chip centred on the site, or several that overlap, the fullest first."""
        shape = shapely.make_valid(on_grid(lonlat, grid))
        if not self.covered[grid].contains(shape):
            shape = shape & self.covered[grid]
        starts = []
        for low, high in np.reshape(shape.bounds, (2, 2)).T:
            spare = max(high - low - self.size_px, 0)
            steps = np.linspace(-spare, spare, int(np.ceil(spare / self.size_px / STEP)) + 1)
            starts.append(np.rint((low + high + steps - self.size_px) / 2).astype(int))
        corners = np.stack(np.meshgrid(*starts), axis=-1).reshape(-1, 2)
        cover = shapely.area(shapely.box(*corners.T, *(corners + self.size_px).T) & shape)
        best = np.argsort(-cover.round(), kind="stable")[:MAX_SITE_CHIPS]
        return [self._at(grid, corners[i]) for i in best if cover[i] >= MIN_COVER * cover.max()]

    def clear_windows(self, avoid: Sequence[Any]) -> Iterator[Window]:
        """Chips that overlap neither each other nor the geometries, in a fixed random order."""
        trees = {}
        for grid in self.covered:
            with np.errstate(invalid="ignore"):
                shapes = on_grid(np.array(avoid, object), grid)
            trees[grid] = shapely.STRtree(shapes[np.isfinite(shapely.bounds(shapes)).all(axis=1)])
        cells = np.indices((BLOCK, BLOCK)).reshape(2, -1).T * self.size_px
        # Each tile draws its own lots, so that more scenes leave the others' order as it was.
        seeds = (int(storage.digest(tile.core), 16) for tile in self.tiles)
        lots = np.concatenate([np.random.default_rng(s).random(len(cells), "f4") for s in seeds])
        for lot in np.argsort(lots, kind="stable"):
            core = self.tiles[lot // len(cells)].core
            corner = core.origin + cells[lot % len(cells)]
            if shapely.contains_xy(self.covered[core.grid], *(corner + self.size_px / 2)):
                box = shapely.box(*corner, *(corner + self.size_px))
                margin_px = CLEARANCE_M / core.grid.resolution_m
                if not len(trees[core.grid].query(box, "dwithin", margin_px)):
                    yield self._at(core.grid, corner)

    def _at(self, grid: Grid, corner: np.ndarray) -> Window:
        return Window(grid, int(corner[1]), int(corner[0]), self.size_px, self.size_px)


def extent_px(lonlat: Any, grid: Grid) -> float:
    x0, y0, x1, y1 = on_grid(lonlat, grid).bounds
    return max(x1 - x0, y1 - y0)


def view_window(lonlat: Any, grid: Grid) -> Window:
    """A square of twice the site's size, on a grid of its own."""
    side_px = np.clip(2 * extent_px(lonlat, grid), MIN_VIEW_PX, 2 * MAX_SITE_PX)
    own = replace(grid, resolution_m=float(f"{side_px * grid.resolution_m / VIEW_PX:.3g}"))
    col, row = np.reshape(on_grid(lonlat, own).bounds, (2, 2)).mean(axis=0) - VIEW_PX / 2
    return Window(own, round(row), round(col), VIEW_PX, VIEW_PX)
