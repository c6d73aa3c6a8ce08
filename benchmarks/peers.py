"""How long other tools take over the table's jobs, in seconds, with their imports left out."""

import time
from functools import cache
from pathlib import Path

import geopandas
import numpy as np
import pandas as pd
import pyproj
import rasterio
import timm
import torch
from buildingregulariser import regularize_geodataframe

from benchmarks.extract import PEER_WINDOW_PX, peer_seconds
from benchmarks.measure import median_seconds
from benchmarks.render import datashader_layers
from rsx_ray.demo.town import CRS


@cache
def _window_seconds() -> float:
    return peer_seconds(PEER_WINDOW_PX // 2)


def sliding_unet(side_px: int) -> float:
    return _window_seconds() * (side_px // (PEER_WINDOW_PX // 2)) ** 2


@torch.inference_mode()
def sliding_chips(side_px: int, chip_px: int) -> float:
    """A ResNet-18 on half-overlapping chips: its forward pass alone, from a sample."""
    network, batch = timm.create_model("resnet18").eval(), torch.rand(128, 3, chip_px, chip_px)
    return median_seconds(lambda: network(batch), 5) / len(batch) * (2 * side_px // chip_px) ** 2


def regulariser(path: Path, scratch: Path) -> float:
    start = time.perf_counter()
    regularize_geodataframe(geopandas.read_file(path)).to_file(scratch / "peer.gpkg")
    return time.perf_counter() - start


def pandas_ingest(path: Path, scratch: Path) -> float:
    """Read, order by vehicle and time, drop repeats, derive intervals and trips, and write."""
    start = time.perf_counter()
    table = pd.read_csv(path, engine="pyarrow").sort_values(["ID", "time"])
    table = table.drop_duplicates(["ID", "time"])
    table["interval"] = table.groupby("ID").time.diff()
    table["trip"] = (~(table.interval < 300)).cumsum()
    table["time"] = pd.to_datetime(table.time, unit="s", utc=True)
    table.to_parquet(scratch / "peer.parquet")
    return time.perf_counter() - start


def datashader_render(store: Path, resolution_m: float, scratch: Path) -> float:
    """Read, project, draw the same layers, and write a GeoTIFF."""

    def draw() -> None:
        table = pd.read_parquet(store, columns=["lon", "lat", "speed", "heading", "interval"])
        x, y = pyproj.Transformer.from_crs(4326, CRS, always_xy=True).transform(
            table.lon, table.lat
        )
        x, y, angle = (
            (x - x.min()) / resolution_m,
            (y.max() - y) / resolution_m,
            np.radians(table.heading),
        )
        side = int(max(x.max(), y.max())) + 1
        layers = datashader_layers(
            table.assign(x=x, y=y, sin=np.sin(angle), cos=np.cos(angle)), side
        )
        stored = {"tiled": True, "compress": "zstd", "zstd_level": 1, "interleave": "band"}
        size = {"width": side, "height": side, "count": len(layers), "dtype": "float32"}
        with rasterio.open(scratch / "peer.tif", "w", **size, **stored) as file:
            file.write(np.stack(layers))

    return median_seconds(draw, 1)
