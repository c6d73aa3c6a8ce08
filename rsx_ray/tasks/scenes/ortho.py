"""Orthorectification by GDAL's warper, from RPCs and a terrain."""

import logging
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import numpy as np
import shapely
from rasterio import warp
from rasterio.enums import Resampling
from rasterio.windows import Window as FileWindow

from rsx_ray.errors import RsxError
from rsx_ray.geo import storage
from rsx_ray.geo.area import Area, NamedArea, covered
from rsx_ray.geo.grid import WGS84, Grid, Window, around, metric_crs, reproject
from rsx_ray.geo.height_units import ON_EARTH_M, UNIT_CHOICES, assign_height_unit, is_unit_known
from rsx_ray.geo.scene import RASTER_SUFFIXES, Scene, crs_name, inspect_scenes, open_raster
from rsx_ray.geo.vectors import no_overlap
from rsx_ray.tasks.scenes import product
from rsx_ray.tasks.scenes.control import Points, read_points, tagged_points
from rsx_ray.tasks.scenes.sensor import Sensor, assess
from rsx_ray.tasks.scenes.stack import (
    Pixels,
    in_memory,
    placed_scenes,
    read_box,
    stack_of,
    without_fill,
)
from rsx_ray.tasks.scenes.terrain import Terrain, geoid_height_m, grid_in, survey

log = logging.getLogger(__name__)

KIND = "ortho"
COST = 0.5
RESOLUTION_RANGE = (1 / 8, 32)  # as multiples of the scene's own
MAX_GEOID_M = 120
RPC_RANGE_MARGIN_M = 100
MIN_DEM_SHARE = 0.98
SLACK_M = 25  # for the peaks and pits that the terrain's overview misses


@dataclass(frozen=True)
class Settings:
    dem: Sequence[str]
    height_m: float | None
    geoid_height_m: float | None
    gcps: str | None
    gcps_crs: str | None
    resolution_m: float | None
    crs: str | None
    area: NamedArea | None
    dem_unit: str | None = None


def plan_ortho(paths: storage.Paths, out: str, how: Settings) -> product.Product:
    sensor, points = _open_sensor(paths)
    path, terms = sensor.scene.path, sensor.terms
    stack, grid = stack_of([sensor.scene]), _grid(sensor, how)
    if how.gcps:
        points = read_points(how.gcps, how.gcps_crs, path)
    models = placed_scenes(how.dem, "elevation model", but=out) if how.dem else []
    models = assign_height_unit(models, how.dem_unit, "--dem-unit")
    geoid_m, flat_m = _datum(sensor, models, how)

    possible = terms["height_off"] + np.array([-2, 2]) * terms["height_scale"]
    terrain, known = survey(models, _ground(sensor, possible, grid), geoid_m, flat_m)
    _require_plausible_unit(sensor, terrain, known)
    if models and not known.any():
        raise no_overlap(models[0].path, models[0].outline(), path, sensor.footprint(possible[0]))
    report: dict[str, Any] = {"resolution_m": grid.resolution_m, "geoid_height_m": geoid_m}
    if points:
        shift, scores = assess(sensor, terrain, points, fit=bool(how.gcps))
        sensor, report = sensor.shifted(shift), report | scores
    ground = _ground(sensor, terrain.range_m + np.array([-SLACK_M, SLACK_M]), grid)
    window, area = product.clip(ground, how.area, path)
    if models:
        report["dem_share"] = _dem_share(sensor, terrain, known, area)

    layout = product.layout_like(stack.bands, stack.dtype, KIND)
    scale = min(sensor.pixel_m / grid.resolution_m, 1)
    size = round((len(stack.bands) * stack.dtype.itemsize + 8) / scale**2)
    cores = product.tiles_of(window, product.tile_shape(window, size))
    make = _Rectifier(sensor, stack.scenes[0], terrain, scale, layout.nodata)
    job = product.tiled_job("Rectifying tiles", make, cores, area, layout.nodata, COST)
    return product.Product(
        job, window, layout, [path, *(name for m in models for name in m.paths)], report
    )


def _open_sensor(paths: storage.Paths) -> tuple[Sensor, Points | None]:
    scenes = inspect_scenes(storage.expand(paths, RASTER_SUFFIXES, "imagery"), unrectified=True)
    found = []
    for scene in scenes:
        with open_raster(scene.path, unrectified=True) as file:
            if file.rpcs:
                found.append((Sensor(scene, file.rpcs.to_dict()), tagged_points(scene.path, file)))
    if not found:
        raise RsxError(
            f"{scenes[0].path}: has no RPCs. Put its .RPB or _RPC.TXT file beside it, under the "
            "same name. A scene that is already rectified can be used as it is."
        )
    if len(found) > 1:
        names = " and ".join(sensor.scene.path for sensor, _ in found[:2])
        raise RsxError(f"{names}: each has its own RPCs. Rectify one scene at a time.")
    return found[0]


def _grid(sensor: Sensor, how: Settings) -> Grid:
    lonlat = sensor.footprint(sensor.terms["height_off"])
    crs = crs_name(how.crs) if how.crs else metric_crs(WGS84, lonlat)
    if not crs or not np.isfinite(reproject(lonlat, WGS84, crs)).all():
        raise RsxError(f"--crs: {how.crs} cannot map {sensor.scene.path}. Leave it out, for UTM.")
    resolution_m = float(f"{sensor.pixel_m:.2g}") if how.resolution_m is None else how.resolution_m
    low, high = (sensor.pixel_m * factor for factor in RESOLUTION_RANGE)
    if not low <= resolution_m <= high:
        raise RsxError(
            f"{sensor.scene.path}: has pixels of {sensor.pixel_m:.2g} m, so --resolution must be "
            f"from {low:.2g} to {high:.3g} metres, not {resolution_m:g}."
        )
    return grid_in(crs, resolution_m)


def _datum(sensor: Sensor, models: list[Scene], how: Settings) -> tuple[float, float | None]:
    """The geoid's height, and the elevation of ground that no model covers."""
    geoid_m, middle_m = how.geoid_height_m, sensor.terms["height_off"]
    if how.height_m is not None and not ON_EARTH_M[0] <= how.height_m <= ON_EARTH_M[1]:
        raise RsxError(f"--height must be from {ON_EARTH_M[0]} to {ON_EARTH_M[1]} metres.")
    if geoid_m is not None and not abs(geoid_m) <= MAX_GEOID_M:
        raise RsxError(f"--geoid-height must be within {MAX_GEOID_M} metres of 0.")
    if not models and how.height_m is None:
        log.warning("With no --dem, the ground is taken to be flat: hills will be out of place.")
        return 0, middle_m
    if geoid_m is None:
        geoid_m = geoid_height_m(models, sensor.to_ground(sensor.size[None] / 2, middle_m)[0])
    return geoid_m, how.height_m


def _require_plausible_unit(sensor: Sensor, terrain: Terrain, valid_mask: np.ndarray) -> None:
    """Refuse a DEM of no stated unit whose heights under the scene contradict the RPCs' range."""
    center_m = sensor.terms["height_off"]
    radius_m = abs(sensor.terms["height_scale"])
    grid = terrain.overview.grid
    footprint = shapely.Polygon(grid.from_crs(sensor.footprint(center_m), WGS84))
    heights_m = terrain.filled[valid_mask & (covered(footprint.wkb, terrain.overview) > 0)]
    if heights_m.size:
        low_m, high_m = np.percentile(heights_m, (2, 98)) + terrain.geoid_m
        if abs(high_m - center_m) <= radius_m + RPC_RANGE_MARGIN_M:
            return
        actual = f"heights of {low_m:.0f} to {high_m:.0f} m"
    else:
        actual = "no possible height"
    for model in terrain.models:
        extent = shapely.Polygon(grid.to_pixels(model.outline(grid.crs)))
        with open_raster(model.path) as file:
            if not is_unit_known(model, file) and extent.intersects(footprint):
                raise RsxError(
                    f"{model.path}: states no unit, and gives {actual} where the RPCs expect "
                    f"{center_m - radius_m:.0f} to {center_m + radius_m:.0f} m. "
                    f"Give --dem-unit ({UNIT_CHOICES})."
                )


def _ground(sensor: Sensor, heights_m: np.ndarray, grid: Grid) -> Window:
    lonlat = np.concatenate([sensor.footprint(height) for height in heights_m])
    return around(grid.from_crs(lonlat, WGS84), grid)


def _dem_share(sensor: Sensor, terrain: Terrain, known: np.ndarray, area: Area | None) -> float:
    """Of the ground to be rectified. Holes can be bridged, but not ground beyond a model's edge."""
    grid, name = terrain.overview.grid, terrain.models[0].path
    lonlat = sensor.footprint(float(terrain.filled.mean()) + terrain.geoid_m)
    wanted = shapely.Polygon(grid.from_crs(lonlat, WGS84))
    for own, shape in area.on_grid.items() if area else ():
        wanted &= shapely.transform(
            shape, lambda xy, own=own: grid.from_crs(own.to_map(xy), own.crs)
        )
    extents = [shapely.Polygon(grid.to_pixels(m.outline(grid.crs))) for m in terrain.models]
    beyond = wanted - shapely.union_all(shapely.make_valid(extents))
    if beyond.area > (1 - MIN_DEM_SHARE) * wanted.area and terrain.flat_m is None:
        raise RsxError(
            f"{name}: covers only {1 - beyond.area / wanted.area:.0%} of {sensor.scene.path}. "
            "Add another --dem, give a smaller --area, or give the rest a flat --height."
        )
    inside = known[covered(wanted.wkb, terrain.overview) > 0]
    share = float(inside.mean()) if inside.size else 1.0
    if share < MIN_DEM_SHARE and terrain.flat_m is None:
        log.warning("%s: %.0f%% of the ground is interpolated over holes.", name, 100 - 100 * share)
    return share


@dataclass(frozen=True)
class _Rectifier:
    sensor: Sensor
    source: Scene
    terrain: Terrain
    scale: float
    nodata: float

    def __call__(self, core: Window) -> Pixels:
        scene, grid = self.sensor.scene, self.terrain.grid
        target = np.full((len(self.source.bands), *core.shape), self.nodata, scene.dtype)
        corners = core.outline(grid.crs)
        under = around(grid.to_pixels(corners), grid).grown(3)
        heights = self.terrain.heights(under)
        lonlat = reproject(corners, grid.crs, WGS84)
        seen = np.concatenate([self.sensor.to_pixels(lonlat, f(heights)) for f in (np.min, np.max)])
        reach_px = 4 / self.scale
        low = np.maximum(seen.min(axis=0) - reach_px, 0).astype(int)
        high = np.minimum(seen.max(axis=0) + reach_px + 1, self.sensor.size).astype(int)
        if not (low < high).all():
            return target, np.zeros(core.shape, bool)

        source = np.empty((len(self.source.bands), *(high - low)[::-1]), scene.dtype)
        with open_raster(scene.path, unrectified=True) as file:
            valid = read_box(file, self.source, FileWindow(*low, *(high - low)), source)
        product.mark_nodata(source, without_fill(source, valid), self.nodata)
        with ExitStack() as stack:
            ground: dict[str, Any] = {"RPC_HEIGHT": float(heights[0, 0])}
            if self.terrain.models:
                model = in_memory(heights[None], under.transform, grid.crs)
                ground = {"RPC_DEM": stack.enter_context(model)}
            warp.reproject(
                source,
                target,
                rpcs=self.sensor.shifted(-low).rpc,
                src_crs=WGS84,
                src_nodata=None if valid.all() else self.nodata,
                dst_transform=core.transform,
                dst_crs=core.grid.crs,
                dst_nodata=self.nodata,
                resampling=Resampling.cubic,
                XSCALE=self.scale,
                YSCALE=self.scale,
                SOURCE_EXTRA=int(max(high - low)),  # all of it: GDAL looks only at a tile's edges
                **ground,
            )
        return target, (target[0] != self.nodata) & (target[0] == target[0])
