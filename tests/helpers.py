import itertools
import socket
import subprocess
import sys
from pathlib import Path

import geopandas
import networkx
import numpy as np
import rasterio
import shapely
import torch
from affine import Affine
from hypothesis import strategies
from rasterio.warp import Resampling, calculate_default_transform, reproject

from rsx_ray import prepare
from rsx_ray.demo.town import CRS
from rsx_ray.engine.feed import Feed
from rsx_ray.graphs.graph import Graph
from rsx_ray.tasks.base import get_task
from rsx_ray.tasks.config import load_config
from rsx_ray.tasks.models import write_model
from rsx_ray.tasks.shards import open_shards

ROOT = Path(__file__).parents[1]
RSX = str(Path(sys.executable).with_name("rsx"))
PLACE = Affine(1, 0, 500_000, 0, -1, 5_000_000)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def is_listening(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


def rsx(*arguments, **options):
    command = [RSX, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=600, **options)


def write_raster(path, pixels, transform=PLACE, crs=CRS, **profile):
    """`pixels` is (height, width) or (height, width, bands)."""
    bands = np.atleast_3d(pixels).transpose(2, 0, 1)
    count, height, width = bands.shape
    path.parent.mkdir(parents=True, exist_ok=True)
    with rasterio.open(
        path, "w", None, width, height, count, crs, transform, bands.dtype, **profile
    ) as file:
        file.write(bands)
    return path


def warped(source, path, crs, resolution=None):
    """A copy in another CRS, made by GDAL, with black around it."""
    with rasterio.open(source) as file:
        transform, width, height = calculate_default_transform(
            file.crs, crs, file.width, file.height, *file.bounds, resolution=resolution
        )
        pixels = np.zeros((file.count, height, width), file.dtypes[0])
        reproject(
            rasterio.band(file, file.indexes),
            pixels,
            dst_transform=transform,
            dst_crs=crs,
            resampling=Resampling.cubic,
        )
    return write_raster(path, pixels.transpose(1, 2, 0), transform, crs)


def write_lines(path, lines, crs=CRS):
    path.parent.mkdir(parents=True, exist_ok=True)
    geopandas.GeoSeries([shapely.LineString(line) for line in lines], crs=crs).to_file(path)
    return path


def graph_of(*lines):
    pieces = [np.stack([line[:-1], line[1:]], axis=1) for line in lines]
    return Graph.from_segments(np.concatenate([np.empty((0, 2, 2)), *pieces]))


def street_grid(count, block_m=150):
    """The lines of a square grid with `count` streets each way."""
    axis = np.arange(count) * block_m
    across = [[(x, y) for x in axis] for y in axis]
    return [*across, *([(x, y) for y, x in line] for line in across)]


def as_networkx(graph):
    result = networkx.Graph()
    result.add_weighted_edges_from(zip(*graph.edges.T.tolist(), graph.lengths, strict=True))
    return result


_point = strategies.tuples(strategies.integers(0, 5), strategies.integers(0, 5))
_lines = strategies.lists(strategies.lists(_point, min_size=2, max_size=6), max_size=6)
graphs = _lines.map(lambda lines: graph_of(*(np.array(line) * 40.0 for line in lines)))
"""Small graphs with rings, crossings, parallel roads and separate parts."""


def fitted(config, changes, out):
    """`rsx train` without Ray or validation: the task's own shards, samples and step."""
    prepare(config, changes, out=out / "shards")
    config = load_config(config, changes)
    task, size = get_task(config.task), config.train.batch_size
    shards = open_shards(str(out / "shards"), config.task, task.layout(config))
    torch.manual_seed(0)
    learner = task.learner(config, torch.device("cpu"), lambda network: network, config.start())
    feed = Feed(shards.train, task.sampler(config), (0,))
    chunks = map(feed.chunk, itertools.count())
    starts = range(0, feed.chunk_size, size)
    batches = ({k: v[at : at + size] for k, v in c.items()} for c in chunks for at in starts)
    for batch in itertools.islice(batches, config.train.steps):
        learner.step(batch)
    write_model(task.bundle(config, learner, {"training": shards.facts}), str(out / "model"))
    return out / "model"
