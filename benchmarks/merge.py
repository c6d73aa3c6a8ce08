"""The merge alone, on generated parts of ever larger cities."""

import resource
import time
from itertools import product
from pathlib import Path

import numpy as np

from benchmarks.measure import Rows
from rsx_ray.demo.town import CRS
from rsx_ray.geo.grid import Grid, Window
from rsx_ray.geo.tiling import Tile
from rsx_ray.graphs.decode import Decoder
from rsx_ray.graphs.graph import Graph
from rsx_ray.tasks import parts
from rsx_ray.tasks.roads.merge import merge

TILE_PX, BLOCK_PX, STEP_PX = 2048, 128, 32


def _streets() -> Graph:
    """One tile of a wavy grid that runs on into the next."""
    along, across = np.meshgrid(
        np.arange(0, TILE_PX + 1, STEP_PX), np.arange(64, TILE_PX, BLOCK_PX)
    )
    lines = np.stack([along, across + 3.0 * (along % 64 > 0)], axis=-1)
    lines = np.concatenate([lines, lines[..., ::-1]])
    return Graph.from_segments(np.stack([lines[:, :-1], lines[:, 1:]], axis=2).reshape(-1, 2, 2))


def run(data: Path, scratch: Path) -> Rows:
    streets, pixel = _streets(), np.full((1, 1, 4), 255, np.uint8)
    same = {"edges": streets.edges, "confidence": streets.confidence, "probes": np.empty((0, 8))}
    for side in (5, 16, 49):
        tiles, paths = [], []
        for row, col in product(range(side), repeat=2):
            core = Window(
                Grid(CRS, 1), (row - 2440) * TILE_PX, (col + 220) * TILE_PX, *[TILE_PX] * 2
            )
            xy = streets.xy + core.origin
            overpasses = xy[streets.degrees == 4][:1]
            part = parts.encode(
                core.part(0, 0, 1, 1),
                pixel,
                pixel[..., 0].copy(),
                xy=xy,
                overpasses=overpasses,
                **same,
            )
            tiles.append(Tile(core, ()))
            paths.append(f"{scratch}/{row}-{col}.zip")
            Path(paths[-1]).write_bytes(part)
        start = time.perf_counter()
        summary = merge(tiles, Decoder(), ["gpkg"], False, [], None, "", paths, scratch).summary
        seconds, km2 = time.perf_counter() - start, len(tiles) * TILE_PX**2 / 1e6
        peak_gb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
        yield (
            f"{km2:.0f} km², {summary['length_km']:.0f} km of road",
            f"{seconds:.1f} s, {1000 * seconds / km2:.1f} ms a km², {peak_gb:.1f} GB",
        )
