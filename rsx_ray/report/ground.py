"""The ground that a map covers."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

import cv2
import numpy as np
import shapely
from affine import Affine
from rasterio.features import shapes

from rsx_ray.geo.grid import WGS84, Window, extent, reproject, unwrapped
from rsx_ray.geo.scene import gdal_env
from rsx_ray.report.files import listed, on_map
from rsx_ray.shapes.metrics import linked_groups

CELL_PX, EDGE_PX, HALF = 8, 2, 127
NEAR_M = 200  # pieces of ground this close are one area
WHOLE = np.zeros((0, 0), np.uint8)


def valid_cells(alpha: np.ndarray) -> np.ndarray:
    """How much of each cell of a tile holds data, of 255, or `WHOLE` if all are half full."""
    size = [math.ceil(side / CELL_PX) for side in alpha.shape[::-1]]
    cells = cv2.resize(alpha, size, interpolation=cv2.INTER_AREA)
    return WHOLE if (cells > HALF).all() else cells


def ground_of(tiles: Iterable[tuple[Window, np.ndarray]]) -> list[dict[str, Any]]:
    """From windows and their `valid_cells`: the areas as `Report.ground` has them."""
    with gdal_env():
        found = [
            (window.grid.crs, shapely.transform(_valid(window, cells), window.grid.to_map))
            for window, cells in tiles
        ]
    return [
        {"crs": crs, "wkt": shapely.to_wkt(area, 2), "box": _box(area, crs)}
        for crs, area in sorted(areas_of(found), key=lambda pair: -pair[1].area)
    ]


def areas_of(pieces: Iterable[tuple[str, Any]]) -> Iterator[tuple[str, Any]]:
    """From polygons, each with its metric CRS, to one geometry for each group of neighbours."""
    by_crs = defaultdict(list)
    for crs, piece in pieces:
        by_crs[crs].append(piece)
    for crs, members in by_crs.items():
        parts = shapely.get_parts(shapely.union_all(members, grid_size=0.01).simplify(0))
        parts = parts[shapely.area(parts) > 0]
        links = shapely.STRtree(parts).query(parts, "dwithin", NEAR_M)
        for group in linked_groups(links) if len(parts) else ():
            yield crs, shapely.multipolygons(parts[group])


def _valid(window: Window, cells: np.ndarray) -> Any:
    if not (cells > HALF).any():
        return window.box
    fine = cv2.resize(cells, None, fx=CELL_PX // EDGE_PX, fy=CELL_PX // EDGE_PX) > HALF
    scale = Affine.scale(window.width / fine.shape[1], window.height / fine.shape[0])
    traced = shapes(fine.view(np.uint8), fine, transform=Affine.translation(*window.origin) @ scale)
    outlines = [shapely.geometry.shape(outline) for outline, _ in traced]
    return shapely.union_all(shapely.simplify(outlines, EDGE_PX))


def _box(area: Any, crs: str) -> list[float]:
    lonlat = unwrapped(reproject(shapely.get_coordinates(area), crs, WGS84))
    return listed(extent(on_map(lonlat)))
