"""Merge the cells that show waste into ranked sites."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import shapely
from geopandas import GeoDataFrame
from scipy.spatial import KDTree
from scipy.special import expit

from rsx_ray.geo.grid import Window
from rsx_ray.graphs.graph import components, members_of
from rsx_ray.nets.waste.settings import CELL_PX
from rsx_ray.tasks import merging
from rsx_ray.tasks.base import MergeResult
from rsx_ray.tasks.parts import Part
from rsx_ray.tasks.waste.config import Decoder

ARRAYS = ("cells", "logits")
NECK = 0.25  # of a cell: half the width of the join between two that meet at a corner


def merge(
    cores: list[Window],
    decoder: Decoder,
    formats: list[str],
    if_blank: str,
    paths: Sequence[str],
    folder: Path,
) -> MergeResult:
    dropped = {"small_sites": 0}

    def build_table(parts: list[Part]) -> GeoDataFrame:
        sites = _sites(parts)
        is_small = sites.area_m2 < decoder.min_area_m2
        dropped["small_sites"] += int(is_small.sum())
        return sites[~is_small]

    table, parts = merging.merge_polygons(
        "waste", build_table, ARRAYS, cores, formats, if_blank, paths, folder, finish=_ranked
    )
    summary = {"sites": len(table), "sites_m2": round(table.area_m2.sum())}
    return MergeResult({"area_km2": merging.area_km2(parts), **summary}, dropped)


def outlines(cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each cell's site, and the sites' polygons. Cells (x, y) that touch at all are one site."""
    pairs = KDTree(cells).query_pairs(1.5, output_type="ndarray")
    site = components(len(cells), pairs)
    diagonal = pairs[(cells[pairs[:, 0]] != cells[pairs[:, 1]]).all(axis=1)]
    corners = cells[diagonal].max(axis=1)
    necks = shapely.polygons(corners[:, None] + NECK * np.array([(1, 0), (0, 1), (-1, 0), (0, -1)]))
    pieces = np.concatenate([shapely.box(*cells.T, *(cells + 1).T), necks])
    owner = np.concatenate([site, site[diagonal[:, 0]]])
    members = members_of(owner)
    return site, shapely.simplify(
        np.array([shapely.union_all(pieces[m]) for m in members], object), 0
    )


def _sites(parts: list[Part]) -> GeoDataFrame:
    grid = parts[0].core.grid
    cells, logits = (np.concatenate([part.arrays[name] for part in parts]) for name in ARRAYS)
    site, polygons = outlines(cells)
    best = np.full(len(polygons), -np.inf)
    np.maximum.at(best, site, logits)
    polygons = shapely.transform(polygons, lambda xy: grid.to_map(xy * CELL_PX))
    columns = {"score": expit(best), "area_m2": shapely.area(polygons).round(1)}
    return GeoDataFrame(columns, geometry=shapely.orient_polygons(polygons), crs=grid.crs)


def _ranked(table: GeoDataFrame) -> GeoDataFrame:
    table = table.sort_values(["score", "area_m2"], ascending=False, ignore_index=True)
    table.insert(0, "rank", table.index + 1)
    return table.round({"score": 5})
