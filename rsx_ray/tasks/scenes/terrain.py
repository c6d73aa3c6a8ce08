"""Heights above the ellipsoid, which RPCs need, from any elevation model or from none."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pyproj
from affine import Affine
from rasterio import warp
from rasterio.enums import Resampling
from rasterio.fill import fillnodata
from rasterio.windows import Window as FileWindow

from rsx_ray.geo.grid import WGS84, Grid, Window, around, extent, reproject
from rsx_ray.geo.height_units import read_heights_m
from rsx_ray.geo.scene import Scene, open_raster, pixels_of

DEGREE_M = 111_320
OVERVIEW_PX = 512
_GLOBAL_GEOIDS = ("EPSG:4326+3855", "EPSG:4326+5773")
EGM96_PATH = Path(__file__).with_name("egm96.tif")
"""NGA's EGM96 geoid (public domain) at 0.5°, in decimeters: every second node of PROJ's grid."""


@dataclass(frozen=True)
class Terrain:
    models: tuple[Scene, ...]
    grid: Grid
    geoid_m: float
    flat_m: float | None
    """The elevation where the models have none. If None, it is interpolated from `overview`."""
    overview: Window
    filled: np.ndarray = field(repr=False)

    def heights(self, window: Window) -> np.ndarray:
        """With no holes. They are filled from one overview, so that tiles agree."""
        heights = elevations(self.models, window)
        if (holes := np.isnan(heights)).any():
            if self.flat_m is None:
                heights[holes] = _resampled(self.filled, self.overview, window)[holes]
            np.nan_to_num(heights, copy=False, nan=self.flat_m or float(self.filled.mean()))
        return heights + np.float32(self.geoid_m)

    def at(self, lonlat: np.ndarray) -> np.ndarray:
        """Heights at points, which are NaN where there is nothing but interpolation."""
        heights = []
        for x, y in self.grid.from_crs(lonlat, WGS84):
            point = replace(
                self.grid, like=self.grid.transform @ Affine.translation(x - 0.5, y - 0.5)
            )
            heights.append(elevations(self.models, Window(point, 0, 0, 1, 1))[0, 0])
        missing = np.nan if self.flat_m is None else self.flat_m
        return np.nan_to_num(np.array(heights, float), nan=missing) + self.geoid_m

    @property
    def range_m(self) -> np.ndarray:
        return np.array([self.filled.min(), self.filled.max()]) + self.geoid_m


def survey(
    models: Sequence[Scene], ground: Window, geoid_m: float, flat_m: float | None
) -> tuple[Terrain, np.ndarray]:
    """The terrain under `ground`, and where on its overview the models have data."""
    lonlat = ground.outline(WGS84)
    # GDAL looks up a geographic model twice as fast, but not across 180°.
    crs = WGS84 if np.ptp(lonlat[:, 0]) < 180 else ground.grid.crs
    xy = reproject(lonlat, WGS84, crs)
    finest_m = min((model.pixel_m.min() for model in models), default=np.inf)
    side_m = max(ground.shape) * ground.grid.resolution_m
    grid = grid_in(crs, float(max(min(finest_m, side_m) / 3, ground.grid.resolution_m)))
    coarse = grid_in(crs, max(side_m / OVERVIEW_PX, grid.resolution_m))
    overview = around(coarse.to_pixels(extent(xy).reshape(2, 2)), coarse).grown(2)
    filled = elevations(models, overview)
    known = np.isfinite(filled)
    if flat_m is not None:
        filled[~known] = flat_m
    elif known.any():
        filled = fillnodata(filled, known, max_search_distance=sum(overview.shape))
    return Terrain(tuple(models), grid, geoid_m, flat_m, overview, filled), known


def grid_in(crs: str, resolution_m: float) -> Grid:
    """In a CRS of any unit. Degrees are as long as they are along a meridian."""
    parsed = pyproj.CRS(crs)
    unit_m = DEGREE_M if parsed.is_geographic else parsed.axis_info[0].unit_conversion_factor
    return Grid(crs, resolution_m, Affine.scale(resolution_m / unit_m, -resolution_m / unit_m))


def elevations(models: Sequence[Scene], window: Window) -> np.ndarray:
    """In metres, with NaN where no model has data. The first that has any wins."""
    result = np.full(window.shape, np.nan, np.float32)
    for model in models:
        whole, corners = pixels_of(model), model.from_crs(window.outline(), window.grid.crs)
        if not np.isfinite(corners).all():
            continue
        step = max(int(window.grid.resolution_m / model.pixel_m.max()), 1)
        part = whole.overlap(around(corners, whole.grid).grown(2 * step))
        if not all(part.shape):
            continue
        height, width = (-(-side // step) for side in part.shape)
        with open_raster(model.path) as file:
            box = FileWindow(part.col, part.row, part.width, part.height)
            values = read_heights_m(model, file, box, (height, width))
        thinned = part.transform @ Affine.scale(part.width / width, part.height / height)
        source = Window(replace(whole.grid, like=thinned), 0, 0, height, width)
        np.copyto(result, _resampled(values, source, window), where=np.isnan(result))
    return result


def _resampled(values: np.ndarray, source: Window, target: Window) -> np.ndarray:
    result = np.empty(target.shape, np.float32)
    warp.reproject(
        values.astype(np.float32),
        result,
        src_transform=source.transform,
        src_crs=source.grid.crs,
        dst_transform=target.transform,
        dst_crs=target.grid.crs,
        src_nodata=np.nan,
        dst_nodata=np.nan,
        resampling=Resampling.bilinear,
        XSCALE=1,  # or GDAL widens its kernel by a guess that differs from tile to tile
        YSCALE=1,
    )
    return result


def geoid_height_m(models: Sequence[Scene], lonlat: np.ndarray) -> float:
    """Return the height of elevation 0 above the ellipsoid, from PROJ's grids or `EGM96_PATH`.

    A model that names no vertical datum is taken to be above sea level, as nearly all are.
    """
    candidates: list[pyproj.CRS | str] = list(_GLOBAL_GEOIDS)
    if models:
        with open_raster(models[0].path) as file:
            own = pyproj.CRS(file.crs.to_wkt())
        if own.is_compound:
            candidates.insert(0, pyproj.crs.CompoundCRS("own", [WGS84, own.sub_crs_list[1]]))
        elif len(own.axis_info) == 3:
            return 0
    for crs in candidates:
        with suppress(pyproj.exceptions.ProjError):
            lift = pyproj.Transformer.from_crs(
                crs, "EPSG:4979", always_xy=True, allow_ballpark=False
            )
            return float(lift.transform(lonlat[0], lonlat[1], 0, errcheck=True)[2])
    return _interpolate_egm96_m(lonlat)


def _interpolate_egm96_m(lonlat: np.ndarray) -> float:
    from scipy.ndimage import map_coordinates

    with open_raster(str(EGM96_PATH)) as file:
        col, row = ~file.transform @ ((lonlat[0] + 180) % 360 - 180, lonlat[1])
        nodes = file.read(1) * file.scales[0]
    return round(float(map_coordinates(nodes, [[row - 0.5], [col - 0.5]], order=1)[0]), 1)
