"""The area that a user asks for: a box or polygons."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyproj
import shapely
from rasterio.features import rasterize
from shapely.affinity import translate

from rsx_ray.errors import RsxError
from rsx_ray.geo import storage
from rsx_ray.geo.antimeridian import unwrap_box
from rsx_ray.geo.grid import WGS84, Grid, Window, extent, on_earth, reproject, unwrapped
from rsx_ray.geo.tiling import Tile
from rsx_ray.geo.vectors import no_overlap, read_vectors

NamedArea = tuple[str, Any]
"""What messages call an area, and its geometry in WGS 84."""
STEP_DEG = 0.005  # a side this long is still straight on a metric grid
_NUMBERS = re.compile(r"[-+.,;\d\s]+")


@dataclass(frozen=True)
class Area:
    """In the pixel coordinates of each grid that has a tile in it."""

    name: str
    on_grid: dict[Grid, Any]

    @classmethod
    def over(cls, name: str, lonlat: Any, cores: list[Window], inputs: str) -> Area:
        on_grid, outlines = {}, []
        for grid in {core.grid for core in cores}:
            corners = np.array([core.outline() for core in cores if core.grid == grid])
            outlines.append(unwrapped(reproject(corners, grid.crs, WGS84)))
            # A continent cannot be projected onto one zone's grid.
            around = shapely.box(*extent(outlines[-1])).buffer(STEP_DEG)
            near = shapely.union_all([translate(lonlat, turn) & around for turn in (-360, 0, 360)])
            on_grid[grid] = shapely.make_valid(
                shapely.transform(
                    near.segmentize(STEP_DEG),
                    lambda xy, grid=grid: grid.from_crs(xy, WGS84),
                )
            )
        shapely.prepare(list(on_grid.values()))
        area = cls(name, on_grid)
        if not any(map(area.touches, cores)):
            own = shapely.get_coordinates(lonlat)
            raise no_overlap(name, own, inputs, np.concatenate(outlines))
        return area

    def touches(self, core: Window) -> bool:
        return self.on_grid[core.grid].intersects(core.grown(-1).box)

    def share_of(self, core: Window) -> bytes | None:
        """The WKB of what a tile holds of the area, or None if that is all of the tile."""
        whole = self.on_grid[core.grid]
        return None if whole.covers(core.box) else (whole & core.grown(1).box).wkb


def covered(share: bytes | None, window: Window) -> np.ndarray:
    """255 on the window's pixels in a tile's share of an area."""
    if share is None:
        return np.full(window.shape, 255, np.uint8)
    moved = shapely.transform(shapely.from_wkb(share), lambda xy: xy - window.origin)
    if not moved.area:
        return np.zeros(window.shape, np.uint8)
    return rasterize([(moved, 255)], window.shape, dtype="uint8")


def covered_km2(tile: Tile, share: bytes | None) -> float:
    """Roughly: a tile's scenes and its share may lie in different corners of it."""
    megapixels = min(tile.megapixels, shapely.from_wkb(share).area / 1e6 if share else np.inf)
    return megapixels * tile.core.grid.resolution_m**2


def read_area(area: storage.PathLike | Sequence[float], crs: str | None) -> NamedArea:
    """From a vector file or from west, south, east and north."""
    text = os.fspath(area) if isinstance(area, str | os.PathLike) else ",".join(map(str, area))
    if not _NUMBERS.fullmatch(text):
        vectors = read_vectors(storage.absolute(text), osm=("multipolygons", "1 = 1"), crs=crs)
        polygons = vectors.geometries[shapely.get_dimensions(vectors.geometries) == 2]
        if not len(polygons):
            raise RsxError(f"{vectors.path}: holds no polygon. Give the area as polygons.")
        union = shapely.union_all(shapely.make_valid(polygons))
        dense = union.segmentize(union.length / 1000)
        lonlat = shapely.transform(dense, lambda xy: reproject(xy, vectors.crs, WGS84))
        if pyproj.CRS(vectors.crs).is_projected:  # its sides may cross 180°
            lonlat = shapely.transform(lonlat, unwrapped)
        return vectors.path, shapely.make_valid(lonlat)
    try:
        box = np.array(re.split(r"[,;\s]+", text.strip()), float).reshape(2, 2)
    except ValueError:
        box = np.zeros((2, 2))
    low, high = box = unwrap_box(box.ravel()).reshape(2, 2)
    if not (on_earth(box) and (low < high).all()):
        raise RsxError(
            f"--area: {text!r} is not WEST,SOUTH,EAST,NORTH in degrees. "
            "For another CRS, give a vector file."
        )
    return "--area", shapely.box(*low, *high)
