"""Merge tiles' buildings into the outputs."""

from collections.abc import Sequence
from pathlib import Path

import geopandas
import numpy as np
import pandas as pd
import shapely

from rsx_ray.geo.area import Area
from rsx_ray.geo.grid import extent
from rsx_ray.geo.tiling import Tile
from rsx_ray.tasks import merging
from rsx_ray.tasks.base import MergeResult
from rsx_ray.tasks.buildings.config import Decoder
from rsx_ray.tasks.buildings.found import ARRAYS, FILTERS, Found
from rsx_ray.tasks.parts import Part
from rsx_ray.tasks.plausibility import Expectation, Features, list_notices

EXPECTATION = Expectation("buildings", min_per_km2=2)
FORMATS = merging.POLYGON_FORMATS


def merge(
    tiles: list[Tile],
    decoder: Decoder,
    formats: list[str],
    with_heights: bool,
    area: Area | None,
    if_blank: str,
    paths: Sequence[str],
    folder: Path,
) -> MergeResult:
    dropped_counts = np.zeros(len(FILTERS), int)
    centroids = {}

    def table_of(parts: list[Part]) -> geopandas.GeoDataFrame:
        table = _table(parts, decoder, area, dropped_counts)
        grid = parts[0].core.grid
        xy = grid.to_pixels(shapely.get_coordinates(table.centroid))
        centroids[grid] = Features(xy, np.ones(len(xy)), table.score.to_numpy())
        return table if with_heights else table.drop(columns="height_m")

    cores = [tile.core for tile in tiles]
    table, parts = merging.merge_polygons(
        "buildings", table_of, [*ARRAYS, "dropped_counts"], cores, formats, if_blank, paths, folder
    )
    built_km2 = float(table.area_m2.sum()) / 1e6
    summary = {"area_km2": merging.area_km2(parts), "buildings": len(table), "built_km2": built_km2}
    dropped_counts += sum(part.arrays["dropped_counts"] for part in parts)
    dropped = dict(zip(FILTERS, dropped_counts.tolist(), strict=True))
    return MergeResult(summary, dropped, list_notices(tiles, parts, centroids, EXPECTATION))


def _table(
    parts: list[Part], decoder: Decoder, area: Area | None, dropped_counts: np.ndarray
) -> geopandas.GeoDataFrame:
    grid = parts[0].core.grid
    cores = shapely.box(*np.array([extent(part.core.outline()) for part in parts]).T)
    found = Found.of_parts([part.arrays for part in parts])
    found = found.with_pieces_joined(cores, grid.resolution_m).finished(
        decoder, grid.resolution_m, dropped_counts
    )
    middles = shapely.get_coordinates(shapely.centroid(found.polygons))
    order = np.lexsort(grid.to_pixels(middles).T)
    if area:  # a building is wholly in or out
        order = order[shapely.contains_xy(area.on_grid[grid], grid.to_pixels(middles[order]))]
    found = found[order]
    columns = {
        "score": found.score.round(3),
        "shape": pd.array(found.shape, "string"),
        "area_m2": shapely.area(found.polygons).round(2),
        "height_m": found.height_m.round(2),
    }
    outlines = shapely.orient_polygons(found.polygons)
    return geopandas.GeoDataFrame(columns, geometry=outlines, crs=grid.crs)
