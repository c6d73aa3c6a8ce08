"""Extractions with known contents, made without a network."""

import geopandas
import numpy as np
import shapely

from rsx_ray.engine.extract import extract, open_map_output
from rsx_ray.engine.resources import Placement
from rsx_ray.geo.grid import Grid, Window
from rsx_ray.geo.storage import digest
from rsx_ray.tasks import merging, parts
from rsx_ray.tasks.base import Extraction, Job, MergeResult
from tests.helpers import CRS

GRID = Grid(CRS, 1.0)
CORNER = Window(GRID, -5_000_192, 499_712, 256, 256)


def extracted(out, task, table, cores=(CORNER,), picture=None, inputs=("a.tif",), formats=None):
    """The folder of a task that finds the polygons in `table`. `picture` paints each core."""

    def part(core):
        rgba = np.full((*core.shape, 4), 255, np.uint8)
        rgba[..., :3] = picture(core) if picture else 100
        return parts.encode(core, rgba, rgba[..., 0].copy())

    def merge(paths, folder):
        def table_of(its):
            return table if its[0].core == cores[0] else table[:0]

        wanted = formats or ["parquet", "report"]
        merging.merge_polygons(task, table_of, [], cores, wanted, "", paths, folder)
        return MergeResult({task: len(table)})

    units = {f"{digest(core, picture)}.zip": core for core in cores}
    settings = {
        "model": {"task": task, "resolution_m": 1.0},
        "grids": sorted({core.grid.crs for core in cores}),
        "tile_size_px": cores[0].width,
    }
    job = Job("Painting", units, lambda: part, megapixels=0)
    with open_map_output(str(out), task, (), overwrite=False) as output:
        extract(Extraction(job, merge, inputs, settings), output, Placement())
    return out


def squares(*corners, side=20, **columns):
    x, y = np.reshape(corners, (-1, 2)).T
    return geopandas.GeoDataFrame(columns, geometry=shapely.box(x, y, x + side, y + side), crs=CRS)
