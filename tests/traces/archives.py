"""Invented fixes with known motion, and a way to see what a store holds."""

import numpy as np
import pandas as pd
from pyproj import Geod

from rsx_ray import ingest_traces

START_S = 1_710_401_000


def drives(vehicles=3, count=20, origin=(116.4, 39.9), every_s=15):
    """Vehicle v goes straight, at 8 + v m/s and towards 70·v degrees."""
    vehicle, tick = np.divmod(np.arange(vehicles * count), count)
    vehicle += 1
    speed, heading = 8.0 + vehicle % 20, 70.0 * vehicle % 360
    start = origin[0] + 0.002 * (vehicle - 1), np.full(len(tick), origin[1])
    lon, lat, _ = Geod(ellps="WGS84").fwd(*start, heading, speed * tick * every_s)
    time = START_S + 1000 * vehicle + every_s * tick
    columns = vehicle, time, lon.round(7), lat.round(7), speed, heading
    names = "vehicle", "time", "lon", "lat", "speed", "heading"
    return pd.DataFrame(dict(zip(names, columns, strict=True)))


def stored(store):
    table = pd.read_parquet(store).sort_values(["vehicle", "time", "lon"], ignore_index=True)
    return table.assign(time=(table.time - pd.Timestamp(0, tz="UTC")).dt.total_seconds())


def ingested(path, **options):
    store = path.parent / f"{path.name}.store"
    return ingest_traces(path, out=store, **options), stored(store)


def assert_same_fixes(found, expected, degrees=1e-7):
    expected = expected.astype({"vehicle": str}).sort_values(["vehicle", "time"])
    assert found.vehicle.tolist() == expected.vehicle.tolist()
    assert found.time.tolist() == expected.time.tolist()
    np.testing.assert_allclose(found[["lon", "lat"]], expected[["lon", "lat"]], 0, degrees)
