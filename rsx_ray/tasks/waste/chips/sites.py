"""Sites: the places that get chips, and that a person keeps or rejects."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import shapely

from rsx_ray.errors import RsxError
from rsx_ray.geo import storage
from rsx_ray.geo.antimeridian import shift_geometries, shift_points
from rsx_ray.geo.grid import GEOD, WGS84, Grid
from rsx_ray.geo.vectors import VECTOR_SUFFIXES, read_vectors
from rsx_ray.tasks.waste.sets import KEEP

POINT_RADIUS_M = 15  # the ground taken to belong to a dump that is given as a point
SAME = 0.5  # the share of a site that another must cover to stand for it


@dataclass(frozen=True)
class Site:
    name: str
    label: str
    outline: Any
    """In WGS 84."""
    area_m2: float | None
    score: float | None = None
    """How likely a candidate is, from 0 to 1. A known site has none."""
    decision: str = ""

    @classmethod
    def at(
        cls, outline: Any, label: str, area_m2: float | None, score: float | None = None
    ) -> Site:
        """Named for its place, after a letter so that no spreadsheet takes it for a number."""
        name = "s" + storage.digest(np.round(outline.bounds, 6).tolist())[:10]
        return cls(name, label, outline, area_m2, score, KEEP if score is None else "")


def disc(lon: float, lat: float, radius_m: float) -> Any:
    turn = np.linspace(0, 360, 16, endpoint=False)
    x, y, _ = GEOD.fwd(np.full(16, lon), np.full(16, lat), turn, np.full(16, radius_m))
    return shapely.Polygon(shift_points(np.column_stack([x, y]), lon))


def on_grid(lonlat: Any, grid: Grid) -> Any:
    return shapely.transform(lonlat, lambda xy: grid.from_crs(xy, WGS84))


def off_grid(pixels: Any, grid: Grid) -> Any:
    return join_outline(shapely.transform(pixels, lambda xy: grid.to_crs(xy, WGS84)))


def join_outline(lonlat: Any) -> Any:
    """Return the geometry in one piece, even if it crosses 180° or was cut there."""
    return shift_geometries(np.array([lonlat], object), 0)[0]


def known_sites(paths: storage.Paths, label: str, crs: str | None) -> list[Site]:
    sites = {}
    for path in storage.expand(paths, VECTOR_SUFFIXES, "sites"):
        vectors = read_vectors(path, osm=("multipolygons", "landuse = 'landfill'"), crs=crs)
        shapes = vectors.to_crs(WGS84)
        if not len(shapes) or (shapely.get_dimensions(shapes) == 1).any():
            held = "lines" if len(shapes) else "no site"
            raise RsxError(f"{path}: holds {held}. Give each known dump as a polygon or a point.")
        for shape in shapely.make_valid(shapes, method="structure"):
            if shape.area:
                area_m2 = abs(GEOD.geometry_area_perimeter(shapely.orient_polygons(shape))[0])
                site = Site.at(shape, label, round(area_m2, 1))
            else:
                site = Site.at(
                    disc(shape.centroid.x, shape.centroid.y, POINT_RADIUS_M), label, None
                )
            sites[site.name] = site
    return list(sites.values())


def repeated(sites: Sequence[Site], standing: Sequence[Site]) -> set[str]:
    """The names of the sites that lie mostly in a standing one, or hold most of a kept one."""
    new, old = (
        shapely.make_valid(np.array([site.outline for site in group], object))
        for group in (sites, standing)
    )
    a, b = shapely.STRtree(old).query(new, "intersects")
    shared = shapely.area(shapely.intersection(new[a], old[b]))
    is_kept = np.array([site.decision == KEEP for site in standing], bool)[b]
    least = np.minimum(shapely.area(new[a]), np.where(is_kept, shapely.area(old[b]), np.inf))
    return {sites[index].name for index in a[shared >= SAME * least]}
