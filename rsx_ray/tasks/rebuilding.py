"""A report for an extraction that was written without one."""

import logging
import re
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import repeat
from pathlib import Path

import numpy as np
import shapely

from rsx_ray.errors import RsxError
from rsx_ray.geo import storage
from rsx_ray.geo.grid import WGS84, Grid, Window, extent, reproject
from rsx_ray.geo.scene import inspect_scenes
from rsx_ray.geo.vectors import segments
from rsx_ray.graphs.graph import Graph
from rsx_ray.report.ground import WHOLE, ground_of
from rsx_ray.report.page import Report, card
from rsx_ray.tasks.buildings.footprints import sites
from rsx_ray.tasks.merging import report_layers
from rsx_ray.tasks.parts import Part
from rsx_ray.tasks.results import Results
from rsx_ray.tasks.roads.merge import overpasses

log = logging.getLogger(__name__)

_DEGREES = Grid(WGS84, 1e-5)  # pixels of about a metre, anywhere


def rebuilt(result: Results, folder: Path) -> Report:
    """From its vectors, and the imagery in its parts. The layers' files go to `folder`."""
    kinds = (result.task, "missing_roads")
    tables = {kind: table for kind in kinds if (table := result.table(kind)) is not None}
    shapes = (
        tables[result.task].geometry.to_numpy() if result.task in tables else np.empty(0, object)
    )
    if len(shapes) and result.run["summary"].get("overpasses"):
        graph = Graph.from_segments(_DEGREES.to_pixels(segments(shapes)))
        tables["overpasses"] = overpasses({_DEGREES: graph})
    parts = _parts(result)
    windows = [part.window for part in parts] or list(_around(shapes))
    if not windows:
        raise RsxError(f"{result.folder}: has nothing to show. Run the extraction again.")
    if not parts:
        log.warning("%s: has no report, and no parts/ to take imagery from.", result.folder)
    ground = ground_of((window, WHOLE) for window in windows)
    layers = report_layers(parts, tables, folder)
    return Report.of(layers, str(folder), ground=ground, cards=[card(result.run)])


def _parts(result: Results) -> list[Part]:
    """A part does not say which grid it is on. Among several, the masks tell."""
    settings, folder = result.run["settings"], f"{result.folder}/parts"
    paths = [f"{folder}/{name}" for name in storage.names_in(folder) if name.endswith(".zip")]
    if len(paths) != result.run["tiles"]["total"]:  # deleted, or mixed with a later job's
        return []
    grids = [Grid(crs, settings["model"]["resolution_m"]) for crs in settings["grids"]]
    with ThreadPoolExecutor(storage.TRANSFERS) as pool:
        read = pool.map(Part.read, paths, repeat(Window(grids[0], 0, 0, 0, 0)), repeat(()))
        parts = list(filter(None, read))
    masks = [f"{result.folder}/{n}" for n in result.run["outputs"] if re.match(r"mask.*tif", n)]
    sheets = {
        (replace(grids[0], crs=scene.crs), shapely.Polygon(scene.outline(scene.crs)))
        for scene in (inspect_scenes(masks) if masks and len(grids) > 1 else ())
    }
    placed, size = [], settings["tile_size_px"]
    for part in parts:
        middle = shapely.Polygon(part.window.outline()).centroid
        its = {grid for grid, sheet in sheets if sheet.covers(middle)} or set(grids)
        if len(its) == 1:
            window = replace(part.window, grid=its.pop())
            row, col = (at // size * size for at in (window.row, window.col))
            placed.append(
                replace(part, window=window, core=Window(window.grid, row, col, size, size))
            )
    return placed


def _around(shapes: np.ndarray) -> Iterator[Window]:
    for members, crs in sites(shapely.box(*shapely.bounds(shapes).T), WGS84):
        grid = Grid(crs, 1)
        xy = grid.to_pixels(reproject(shapely.get_coordinates(shapes[members]), WGS84, crs))
        left, top, right, bottom = np.floor(extent(xy)).astype(int).tolist()
        yield Window(grid, top, left, bottom - top + 1, right - left + 1)
