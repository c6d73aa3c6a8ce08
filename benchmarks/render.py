"""Drawing the paper's layers of a million fixes on 1024², against datashader."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import cv2
import datashader
import numpy as np
import pandas as pd

from benchmarks.measure import Rows, command, median_seconds
from benchmarks.simulated import fleet_day, recording
from rsx_ray import ingest_traces
from rsx_ray.demo.town import CRS, make_town
from rsx_ray.traces.layers import render
from rsx_ray.traces.settings import Drawing

COUNT, SIDE_PX = 1_000_000, 1024


def datashader_layers(table: pd.DataFrame, side_px: int = SIDE_PX) -> list[np.ndarray]:
    """One pass for all reductions, and OpenCV's dilation, which is quicker than its own."""
    canvas = datashader.Canvas(side_px, side_px, (0, side_px), (0, side_px))
    reductions = {
        "count": datashader.count(),
        "speed_mean": datashader.mean("speed"),
        "speed_max": datashader.max("speed"),
        "interval_mean": datashader.mean("interval"),
        "interval_max": datashader.max("interval"),
        "bearing_sin": datashader.mean("sin"),
        "bearing_cos": datashader.mean("cos"),
    }
    found = canvas.points(table, "x", "y", datashader.summary(**reductions))
    counts, *rest = (found[name].to_numpy().astype(np.float32) for name in reductions)
    most = cv2.dilate(counts, np.ones((3, 3), np.uint8))
    density = np.log1p(np.minimum(most, Drawing().max_density))
    return [np.minimum(most, 1), density, *(cv2.patchNaNs(layer, 0) for layer in rest)]


def run(data: Path, scratch: Path) -> Rows:
    town, rng = make_town(0, SIDE_PX), np.random.default_rng(0)
    streets = town.streets.moved(town.streets.xy * (1, -1))
    on_streets = recording(streets, COUNT, 0).fixes()
    everywhere = replace(on_streets, xy=rng.uniform(0, SIDE_PX, (COUNT, 2)))
    for name, fixes in (("on streets", on_streets), ("spread evenly", everywhere)):
        (x, y), (sin, down) = fixes.xy.T, fixes.direction.T
        values = {"speed": fixes.speed, "interval": fixes.interval, "sin": sin, "cos": -down}
        table = pd.DataFrame({"x": x, "y": y, **values})
        ours = partial(render, fixes, (SIDE_PX, SIDE_PX), Drawing(), 1)
        worst = np.abs(ours() - datashader_layers(table))[:, 1:-1, 1:-1].max()
        ours_s, peer_s = (
            median_seconds(ours, 15),
            median_seconds(partial(datashader_layers, table), 15),
        )
        yield (
            f"{name}, ours and datashader",
            f"{ours_s * 1000:.0f} and {peer_s * 1000:.0f} ms, {peer_s / ours_s:.1f}×, "
            f"largest difference {worst:.4f}",
        )
    placed = streets.moved(streets.xy + np.array([500_000, 5_000_000]))
    fleet_day(placed, CRS, COUNT, 0).to_parquet(scratch / "a.parquet", index=False)
    ingest_traces(scratch / "a.parquet", out=scratch / "store")
    drawing = "traces", "render", scratch / "store", "--out", scratch / "a.tif"
    yield "store to GeoTIFF, command", str(command(*drawing))
