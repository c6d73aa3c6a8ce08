"""Simulated traces to measure with."""

from pathlib import Path

import numpy as np
import pandas as pd

from rsx_ray import ingest_traces
from rsx_ray.geo.grid import WGS84, reproject
from rsx_ray.graphs.graph import Graph
from rsx_ray.traces.simulate import Fleet, Recording, simulate

VEHICLES, DAY_S = 10_000, 86_400
TRACES = "simulated_traces.csv.gz"
KEPT_SHARE, NOISE_M = 0.1, 8


def degraded_stores(file: Path, scratch: Path) -> dict[str, Path]:
    """Stores of the fixes as given, of a tenth of them, and of all with more noise."""
    given, rng = pd.read_csv(file), np.random.default_rng(0)
    north, east = rng.normal(0, NOISE_M / 111_200, (2, len(given)))
    noisier = {"lat": given.lat + north, "lon": given.lon + east / np.cos(np.radians(given.lat))}
    tables = {
        "given": given,
        "thinned": given[rng.random(len(given)) < KEPT_SHARE],
        "noisier": given.assign(**noisier),
    }
    scratch.mkdir(exist_ok=True)
    for name, table in tables.items():
        table.to_parquet(scratch / f"{name}.parquet")
        ingest_traces(scratch / f"{name}.parquet", out=scratch / name, speed_unit="m/s")
    return {name: scratch / name for name in tables}


def recording(streets: Graph, count: int, seed: int) -> Recording:
    """So many fixes of the default fleet, on streets in a metric CRS."""
    xy, trial = streets.xy * (1, -1), Fleet(passes=2)
    passes = 1.2 * trial.passes * count / len(simulate(xy, streets.edges, trial, seed).trip)
    made = simulate(xy, streets.edges, Fleet(passes=passes), seed)
    assert len(made.trip) >= count
    return Recording(*(values[:count] for values in vars(made).values()))


def fleet_day(streets: Graph, crs: str, count: int, day: int) -> pd.DataFrame:
    """As a taxi company logs it: vehicles interleaved by time, and speed of no stated unit."""
    made = recording(streets, count, day)
    shift, vehicle = np.divmod(made.trip, VEHICLES)
    starts = 1_700_000_000 + day * DAY_S + shift * 2000 + vehicle % 1000
    lon, lat = reproject(made.xy * (1, -1), crs, WGS84).T
    columns = {
        "ID": vehicle,
        "time": starts + made.time_s.astype(np.int64),
        "lat": lat.round(6),
        "lon": lon.round(6),
        "dir": made.heading.astype(np.int16),
        "speed": np.rint(made.speed * 3.6).astype(np.int16),
    }
    return pd.DataFrame(columns).sort_values("time")
