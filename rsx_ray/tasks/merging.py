"""What the merges of all tasks share: reading parts, and writing masks, pictures and reports."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from itertools import groupby, repeat
from pathlib import Path

import pandas as pd
import shapely
from geopandas import GeoDataFrame

from rsx_ray.errors import RsxError
from rsx_ray.geo.cog import write_probability
from rsx_ray.geo.features import write_features
from rsx_ray.geo.grid import WGS84, Grid, Window, enclosing
from rsx_ray.geo.tiling import sheets
from rsx_ray.geo.vectors import segments
from rsx_ray.graphs.graph import Graph
from rsx_ray.report import page
from rsx_ray.report.features import features_layer
from rsx_ray.report.files import Layer
from rsx_ray.report.ground import WHOLE, ground_of
from rsx_ray.report.overlay import MAX_SIDE_PX, write_overlay
from rsx_ray.report.pictures import density_layer, imagery_layer, render_probability_layer
from rsx_ray.tasks.parts import Part

VECTOR_FORMATS, SHARED_FORMATS = ("geojson", "gpkg", "parquet"), ("mask", "png", "report")
POLYGON_FORMATS = (*VECTOR_FORMATS, *SHARED_FORMATS)
NO_VALID_PIXEL = (
    "has no valid pixel: all is nodata, transparent or black. Check its nodata value and --bands."
)
ONE_MASK_PX = 2**28  # scattered scenes share a mask up to this size


def merge_polygons(
    name: str,
    table_of: Callable[[list[Part]], GeoDataFrame],
    arrays: Sequence[str],
    cores: Iterable[Window],
    formats: Sequence[str],
    if_blank: str,
    paths: Sequence[str],
    folder: Path,
    *,
    finish: Callable[[GeoDataFrame], GeoDataFrame] = lambda table: table,
) -> tuple[GeoDataFrame, list[Part]]:
    """Write all outputs of a task that finds polygons. Gives their table and the parts.

    `table_of` makes one grid's polygons, in its CRS, from its parts' `arrays`. `finish` may change
    the table of all grids, which is in WGS 84.
    """
    with ThreadPoolExecutor(4) as pool:
        parts = read_parts(pool, paths, cores, list(arrays), if_blank)
        pending = write_masks(pool, parts, folder) if "mask" in formats else []
        tables = {grid: table_of(its) for grid, its in by_grid(parts).items()}
        if "png" in formats:
            outlines = {grid: _outlines(table, grid) for grid, table in tables.items()}
            pending += write_pictures(pool, parts, outlines, folder)
        table = finish(pd.concat([t.to_crs(WGS84) for t in tables.values()], ignore_index=True))
        if "report" in formats:
            pending.append(pool.submit(write_report, parts, {name: table.copy()}, folder))
        for ending in set(VECTOR_FORMATS) & set(formats):
            write_features(table, str(folder / f"{name}.{ending}"))
        for task in pending:
            task.result()
    return table, parts


def _outlines(table: GeoDataFrame, grid: Grid) -> Graph:
    rings = shapely.get_rings(shapely.get_parts(table.geometry.to_numpy()))
    return Graph.from_segments(grid.to_pixels(segments(rings)))


def read_parts(
    pool: Executor, paths: Sequence[str], cores: Iterable[Window], names: list[str], if_blank: str
) -> list[Part]:
    parts = list(filter(None, pool.map(Part.read, paths, cores, repeat([*names, "valid_cells"]))))
    if not parts:
        raise RsxError(if_blank)
    return parts


def by_grid(parts: list[Part]) -> dict[Grid, list[Part]]:
    return {grid: list(group) for grid, group in groupby(parts, lambda part: part.core.grid)}


def area_km2(parts: list[Part]) -> float:
    return sum(part.valid_px for part in parts) * parts[0].core.grid.resolution_m ** 2 / 1e6


def write_masks(pool: Executor, parts: list[Part], folder: Path) -> list[Future[None]]:
    def write(path: Path, window: Window, parts: list[Part]) -> None:
        write_probability(path, window, ((part.window, part.mask()) for part in parts))

    return [
        pool.submit(write, folder / f"mask{tail}.tif", window, members)
        for tail, window, members in _sheets(parts, ONE_MASK_PX)
    ]


def write_pictures(
    pool: Executor, parts: list[Part], lines: Mapping[Grid, Graph], folder: Path
) -> list[Future[None]]:
    def write(path: Path, window: Window, parts: list[Part]) -> None:
        write_overlay(path, window, ((p.window, p.preview()) for p in parts), lines[window.grid])

    return [
        pool.submit(write, folder / f"overlay{tail}.png", window, members)
        for tail, window, members in _sheets(parts, MAX_SIDE_PX**2)
    ]


def write_report(
    parts: list[Part], tables: Mapping[str, GeoDataFrame], folder: Path, *, imaged: bool = True
) -> None:
    """`tables` are in WGS 84, by their kind of layer. The engine finishes the page."""
    layers = report_layers(parts, tables, folder / page.FILES, imaged=imaged)
    filled = [part for part in parts if part.valid_px] or parts
    ground = ground_of((p.window, p.arrays["valid_cells"] if imaged else WHOLE) for p in filled)
    page.begin(folder, layers, ground)


def report_layers(
    parts: list[Part], tables: Mapping[str, GeoDataFrame], folder: Path, *, imaged: bool = True
) -> list[Layer]:
    folder.mkdir(exist_ok=True)
    layers = [features_layer(folder, kind, table) for kind, table in tables.items()]
    if parts and imaged:
        layers.append(imagery_layer(folder, [(p.core, p.window, p.preview) for p in parts]))
    if parts:
        layers.append(render_probability_layer(folder, [(p.core, p.window, p.mask) for p in parts]))
    if parts and "density" in parts[0].arrays:
        layers.append(density_layer(folder, [(p.core, p.arrays["density"]) for p in parts]))
    return layers


def _sheets(parts: list[Part], small_px: int) -> Iterator[tuple[str, Window, list[Part]]]:
    """Each sheet's ending of its file's name, its window and its parts."""
    found = sheets([part.core for part in parts], [part.window for part in parts], small_px)
    for number, sheet in enumerate(found, 1):
        members = [parts[index] for index in sheet]
        yield f"_{number}" if number > 1 else "", enclosing([p.window for p in members]), members
