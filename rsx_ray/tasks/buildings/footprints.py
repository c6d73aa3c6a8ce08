"""Building footprints from any vector file, as valid polygons."""

import logging
from collections.abc import Iterator

import numpy as np
import shapely
from scipy.spatial import KDTree

from rsx_ray.errors import RsxError
from rsx_ray.geo.grid import WGS84, metric_crs, reproject
from rsx_ray.geo.vectors import Vectors, read_vectors
from rsx_ray.shapes.metrics import linked_groups

log = logging.getLogger(__name__)

OSM_BUILDINGS = ("multipolygons", "building IS NOT NULL AND building <> 'no'")
OSM_VISIBLE_BUILDINGS = (
    OSM_BUILDINGS[0],
    f"{OSM_BUILDINGS[1]} AND "
    """(other_tags IS NULL OR NOT other_tags LIKE '%"location"=>"underground"%')""",
)
SITE_CELL_DEG = 0.1


def read_footprints(path: str, *, crs: str | None = None) -> Vectors:
    """A file's polygons, repaired, one for each part. From OSM: buildings above ground."""
    vectors = read_vectors(path, osm=OSM_VISIBLE_BUILDINGS, crs=crs)
    polygons, owner = polygon_parts(vectors.geometries)
    require_polygons(path, vectors.geometries, polygons)
    if lost := len(vectors.geometries) - len(np.unique(owner)):
        log.warning("%s: %d geometries enclose no area, and are left out.", path, lost)
    return Vectors(path, vectors.crs, polygons)


def require_polygons(path: str, geometries: np.ndarray, polygons: np.ndarray) -> None:
    if not len(polygons) and np.isin(shapely.get_dimensions(geometries), (0, 1)).any():
        raise RsxError(f"{path}: holds only points or lines. Give the buildings as polygons.")


def polygon_parts(geometries: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The valid polygons in some geometries, and the index of the geometry that each is from."""
    geometries = shapely.force_2d(geometries)
    broken = ~shapely.is_valid(geometries)
    geometries[broken] = shapely.make_valid(geometries[broken], method="structure")
    members, owner = shapely.get_parts(geometries, return_index=True)
    parts, member = shapely.get_parts(members, return_index=True)
    kept = shapely.area(parts) > 0
    return parts[kept], owner[member[kept]]


def reprojected(geometries: np.ndarray, source: str, target: str) -> np.ndarray:
    return Vectors("", source, geometries).to_crs(target)


def sites(polygons: np.ndarray, crs: str) -> Iterator[tuple[np.ndarray, str]]:
    """The indices of each group of polygons far from all others, and a metric CRS for it."""
    if not len(polygons):
        return
    first = shapely.get_point(shapely.get_exterior_ring(polygons), 0)
    lonlat = reproject(shapely.get_coordinates(first), crs, WGS84)
    turn = round(360 / SITE_CELL_DEG)
    cells, cell = np.unique(np.floor(lonlat / SITE_CELL_DEG) % turn, axis=0, return_inverse=True)
    touching = KDTree(cells, boxsize=turn).query_pairs(1.5, output_type="ndarray")
    samples = np.unique(cell, return_index=True)[1]
    for group in linked_groups(np.c_[samples[touching.T], [samples[cell], range(len(cell))]]):
        yield group, metric_crs(crs, lonlat[np.intersect1d(group, samples)])
