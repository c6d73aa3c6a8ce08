"""Coordinates and geometries where x wraps around: at 180°, or at 0° in longitudes of 0 to 360."""

from functools import lru_cache, partial
from typing import Any

import numpy as np
import shapely
from pyproj import CRS
from shapely.affinity import translate

from rsx_ray.geo.grid import WGS84, extent, reproject

MAX_CROSSING_DEG = 10  # a geometry that is wider than this when unwrapped is taken as written
_CYLINDRICAL = ("Mercator", "Popular Visualisation", "Equidistant Cylindrical")


@lru_cache(maxsize=64)
def get_x_period(crs: str) -> float:
    """Return the width of 360° in the units of `crs`, or 0 if its x does not wrap around."""
    parsed = CRS(crs)
    if parsed.is_geographic:
        return round(2 * np.pi / parsed.axis_info[0].unit_conversion_factor, 6)
    projection = parsed.coordinate_operation
    if not projection or not projection.method_name.startswith(_CYLINDRICAL):
        return 0
    x = reproject(np.array([(lon, 0.0) for lon in range(4)]), WGS84, crs)[:, 0]
    return float(np.median(np.diff(x))) * 360


def _get_x_offset(x: Any, reference_x: Any, period: float) -> np.ndarray:
    return np.nan_to_num(np.rint((reference_x - x) / period), posinf=0, neginf=0) * period


def shift_points(xy: np.ndarray, reference_x: Any, crs: str = WGS84) -> np.ndarray:
    """Move each point of shape (..., 2) by whole periods to be nearest to `reference_x`."""
    if not (period := get_x_period(crs)):
        return xy
    shifted = xy.astype(float)
    shifted[..., 0] += _get_x_offset(xy[..., 0], reference_x, period)
    return shifted


def get_unwrapped_extent(xy: np.ndarray, crs: str = WGS84) -> np.ndarray:
    """Return the box around points, with x continuing past the antimeridian."""
    return extent(shift_points(xy, xy.flat[0], crs))


def unwrap_box(box: Any, crs: str = WGS84) -> np.ndarray:
    """Return (west, south, east, north) with `east` past the antimeridian if the box crosses it."""
    west, south, east, north = box
    period = get_x_period(crs)
    return np.array([west, south, east + period * (west - east > period / 2), north], float)


def shift_geometries(geometries: np.ndarray, reference_x: float, crs: str = WGS84) -> np.ndarray:
    """Make each geometry contiguous, and move it by whole periods to be nearest to `reference_x`.

    The parts of a polygon that was cut at the antimeridian are joined again.
    """
    period = get_x_period(crs)
    if not period or not len(geometries):
        return geometries
    geometries = geometries.copy()
    west, east = shapely.bounds(geometries)[:, ::2].T
    max_width = period * MAX_CROSSING_DEG / 360
    for index in np.flatnonzero((east - west > period - max_width) & (east - west < 1.5 * period)):
        unwrap = partial(shift_points, reference_x=east[index], crs=crs)
        unwrapped = shapely.transform(geometries[index], unwrap, include_z=None)
        low, high = unwrapped.bounds[::2]
        if 0 < high - low < max_width:
            if isinstance(unwrapped, shapely.MultiPolygon):
                unwrapped = shapely.union_all(shapely.make_valid(shapely.get_parts(unwrapped)))
            geometries[index] = unwrapped
            west[index] = low
            east[index] = high
    offsets = _get_x_offset((west + east) / 2, reference_x, period)
    for offset in np.unique(offsets[offsets != 0]):
        selected = offsets == offset
        geometries[selected] = _translate_x(geometries[selected], offset)
    return geometries


def _translate_x(geometries: np.ndarray, offset: float) -> np.ndarray:
    def add_offset(coordinates: np.ndarray) -> np.ndarray:
        return coordinates + np.array([offset, 0, 0])[: coordinates.shape[1]]

    return shapely.transform(geometries, add_offset, include_z=None)


def split_geometries(lonlat: np.ndarray) -> np.ndarray:
    """Return geometries within ±180°. Those that cross it become multi-part (RFC 7946, 3.1.9)."""
    geometries = shift_geometries(lonlat, 0)
    for index in np.flatnonzero((np.abs(shapely.bounds(geometries)[:, ::2]) > 180).any(axis=1)):
        geometry = shapely.make_valid(geometries[index], method="structure")
        sides = [
            translate(geometry & shapely.box(offset - 180, -90, offset + 180, 90), -offset)
            for offset in (-360, 0, 360)
        ]
        parts = shapely.get_parts(shapely.get_parts(sides))
        dimension = shapely.get_dimensions(geometry)
        parts = parts[(shapely.get_dimensions(parts) == dimension) & ~shapely.is_empty(parts)]
        collect = (shapely.multipoints, shapely.multilinestrings, shapely.multipolygons)[dimension]
        geometries[index] = shapely.orient_polygons(collect(parts))
    return geometries


def add_wrapped_copies(lonlat: np.ndarray) -> np.ndarray:
    """Return contiguous geometries, followed by their copies 360° to the west and to the east."""
    geometries = shift_geometries(lonlat, 0)
    return np.concatenate([geometries, *(_translate_x(geometries, x) for x in (-360, 360))])


def query_lonlat(
    geometries: Any, targets: Any, predicate: str | None = None, distance: float | None = None
) -> np.ndarray:
    """Return the index pairs of `STRtree(targets).query(geometries)`, in any longitude range."""
    tree = shapely.STRtree(add_wrapped_copies(np.asarray(targets, object)))
    pairs = tree.query(shift_geometries(np.asarray(geometries, object), 0), predicate, distance)
    pairs[1] %= max(len(targets), 1)
    return pairs
