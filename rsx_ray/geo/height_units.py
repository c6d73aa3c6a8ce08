"""The unit of the values of a surface, terrain or elevation model, for every command."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyproj
from rasterio.enums import Resampling
from rasterio.windows import Window as FileWindow

from rsx_ray.errors import RsxError
from rsx_ray.geo.radiometry import find_sentinel_pixels
from rsx_ray.geo.scene import Scene

ON_EARTH_M = (-500, 9000)  # other values are untagged nodata
FOOT_M = 0.3048
UNIT_CHOICES = "m, ft, dm, cm or mm"
_METERS_BY_PATTERN = {
    r"m|met(er|re)s?": 1,
    r"(us)?ft(us)?|f(oo|ee)t": FOOT_M,
    r"dm|decimet(er|re)s?": 0.1,
    r"cm|centimet(er|re)s?": 0.01,
    r"mm|millimet(er|re)s?": 0.001,
}


def parse_height_unit(text: str | None) -> float | None:
    """Return the meters per unit of a name such as "cm" or "US survey foot", or None."""
    for word in re.findall(r"[a-z]+", (text or "").lower()):
        for pattern, unit_m in _METERS_BY_PATTERN.items():
            if re.fullmatch(pattern, word):
                return unit_m
    return None


def assign_height_unit(scenes: Sequence[Scene], unit: str | None, option: str) -> list[Scene]:
    """Return `scenes` with `unit`, the value of `option`, for those that state no unit."""
    if unit is None:
        return list(scenes)
    if (unit_m := parse_height_unit(unit)) is None:
        raise RsxError(f"{option} must be {UNIT_CHOICES}, not {unit!r}.")
    return [replace(scene, height_unit_m=unit_m).with_key(unit_m) for scene in scenes]


def is_unit_known(scene: Scene, dataset: Any) -> bool:
    """Return whether the file or the user states the unit, so that it is no assumption."""
    return bool(_get_stated_unit_m(dataset) or scene.height_unit_m)


def get_height_unit_m(scene: Scene, dataset: Any) -> float:
    """Return the file's unit, or else the user's, or else that of a projected CRS's axes, or 1."""
    if unit_m := _get_stated_unit_m(dataset) or scene.height_unit_m:
        return unit_m
    crs = dataset.crs and pyproj.CRS(dataset.crs.to_wkt())
    return crs.axis_info[0].unit_conversion_factor if crs and crs.is_projected else 1


def _get_stated_unit_m(dataset: Any) -> float | None:
    """Return the unit of the band, or else that of the vertical CRS."""
    if unit_m := parse_height_unit(dataset.units[0]):
        return unit_m
    axes = pyproj.CRS(dataset.crs.to_wkt()).axis_info if dataset.crs else []
    return axes[2].unit_conversion_factor if axes[2:] else None


def read_heights_m(
    scene: Scene,
    dataset: Any,
    box: FileWindow,
    shape: tuple[int, int],
    *,
    max_m: float = ON_EARTH_M[1],
) -> np.ndarray:
    """Return band 1 in meters as float32, with NaN for nodata and for impossible heights."""
    # Not averaged by GDAL, which would mix untagged nodata in.
    read = dataset.read(1, window=box, out_shape=shape, resampling=Resampling.nearest, masked=True)
    with np.errstate(over="ignore"):
        stored = read.astype(np.float32).filled(np.nan)
        values = stored * dataset.scales[0] + dataset.offsets[0]
        values *= get_height_unit_m(scene, dataset)
    # In centimeters, an untagged -9999 would be a possible height.
    is_valid = (values > ON_EARTH_M[0]) & (values < max_m) & ~find_sentinel_pixels(stored)
    return np.where(is_valid, values, np.float32("nan"))
