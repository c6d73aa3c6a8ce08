"""The two stages of cutting: a view of each site for review, and the chips themselves."""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
import shapely
from rasterio.io import MemoryFile

from rsx_ray.geo import storage
from rsx_ray.geo.grid import Grid, Window
from rsx_ray.geo.imagery import read_imagery
from rsx_ray.geo.scene import Scene
from rsx_ray.geo.tiling import scenes_near
from rsx_ray.tasks.base import Job
from rsx_ray.tasks.tiles import jpeg
from rsx_ray.tasks.waste.chips.classmap import ClassMaps
from rsx_ray.tasks.waste.chips.layout import is_site_visible
from rsx_ray.tasks.waste.chips.sites import on_grid
from rsx_ray.tasks.waste.enhance import CELLS, equalised

CUT_VERSION = 1  # in every key: raise it when the same window would give other pixels
MIN_BACKGROUND_DATA = 0.5


@dataclass(frozen=True)
class Cut:
    """A chip, as a GeoTIFF; or an empty file, where the imagery is blank."""

    window: Window
    scenes: tuple[Scene, ...]
    equalise: bool
    site: str | None
    """The WKB of the outline in WGS 84, most of which must hold data. Background has none."""

    def __call__(self) -> bytes:
        cell_px = self.window.width // CELLS
        context = self.window.grown(cell_px * self.equalise)
        rgba = read_imagery(self.scenes, context)
        own = context.slices(self.window)
        if not self._shows_enough(rgba[own][..., 3] > 0):
            return b""
        rgb = cv2.cvtColor(rgba, cv2.COLOR_RGBA2RGB)
        rgb = (equalised(rgb, cell_px) if self.equalise else rgb)[own]
        place = {"crs": self.window.grid.crs, "transform": self.window.transform}
        packing = {"compress": "deflate", "predictor": 2, "zlevel": 1, "photometric": "rgb"}
        with MemoryFile() as memory:
            with memory.open(
                "GTiff", *self.window.shape, 3, dtype="uint8", **place, **packing
            ) as f:
                f.write(rgb.transpose(2, 0, 1))
            return memory.read()

    def _shows_enough(self, valid: np.ndarray) -> bool:
        if self.site is None or valid.all():
            return bool(valid.mean() >= MIN_BACKGROUND_DATA)
        inside = cv2.fillPoly(np.zeros(valid.shape, np.uint8), _rings(self.site, self.window), 1)
        return is_site_visible(int(valid[inside > 0].sum()), int(inside.sum()), self.window.width)


@dataclass(frozen=True)
class View:
    """A JPEG of the site and its surroundings, with the class map on its right if there is one."""

    window: Window
    scenes: tuple[Scene, ...]
    maps: ClassMaps | None
    site: str

    def __call__(self) -> bytes:
        panes = [cv2.cvtColor(read_imagery(self.scenes, self.window), cv2.COLOR_RGBA2RGB)]
        if self.maps:
            panes.append(self.maps.picture(self.window))
        rings = _rings(self.site, self.window)
        for pane in panes:
            cv2.polylines(pane, rings, True, (0, 0, 0), 2, cv2.LINE_AA)
            cv2.polylines(pane, rings, True, (255, 255, 255), 1, cv2.LINE_AA)
        return jpeg(np.hstack(panes))


def _rings(site: str, window: Window) -> list[np.ndarray]:
    parts = shapely.get_parts(on_grid(shapely.from_wkb(site), window.grid))
    rings = shapely.get_exterior_ring(parts)
    return [(shapely.get_coordinates(ring) - window.origin).astype(np.int32) for ring in rings]


def cuts(scenes: list[Scene], places: Sequence[tuple[Window, Any]], equalise: bool) -> list[Cut]:
    """For each window and its site's outline, or None."""
    near = scenes_near(scenes, [window.grown(window.width // CELLS) for window, _ in places])
    return [
        Cut(window, own, equalise, outline and outline.wkb_hex)
        for (window, outline), own in zip(places, near, strict=True)
    ]


def views(
    scenes: list[Scene], maps: ClassMaps | None, places: Sequence[tuple[Window, Any]]
) -> list[View]:
    # Scenes are indexed once for each grid, and every view has a grid of its own.
    windows = [_on_metre_grid(window) for window, _ in places]
    near = zip(
        scenes_near(scenes, windows),
        scenes_near(list(maps.scenes) if maps else [], windows),
        strict=True,
    )
    return [
        View(window, own, maps and maps.only(classes), outline.wkb_hex)
        for (window, outline), (own, classes) in zip(places, near, strict=True)
    ]


def _on_metre_grid(window: Window) -> Window:
    row, col, side = (
        int(n * window.grid.resolution_m) for n in (window.row, window.col, window.width)
    )
    return Window(Grid(window.grid.crs, 1), row, col, side, side).grown(2)


def name_of(unit: Cut | View) -> str:
    return storage.digest(CUT_VERSION, unit) + (".tif" if isinstance(unit, Cut) else ".jpg")


def job_of(label: str, units: Sequence[Cut] | Sequence[View]) -> Job:
    megapixels = sum(unit.window.width**2 for unit in units) / 1e6
    return Job(label, {name_of(unit): unit for unit in units}, _start, megapixels, 2**27)


def _start() -> Callable[[Cut | View], bytes]:
    return operator.call
