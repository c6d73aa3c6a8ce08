"""No output shows the route of one vehicle of a fleet. All traces are simulated."""

from zipfile import ZipFile

import geopandas
import numpy as np
import pandas as pd
import pytest
import rasterio
import shapely
from safetensors.numpy import load

from rsx_ray import extract_roads, ingest_traces, render_traces
from rsx_ray.demo.town import CRS
from rsx_ray.traces import store
from rsx_ray.traces.privacy import choose_support_policy
from tests.helpers import write_raster
from tests.roads.test_with_traces import trips

# The fleet drives along y = -300. The commuter turns north from it, at x = 200.
PRIVATE_ROAD = shapely.box(500_170, 4_999_745, 500_230, 4_999_990)
FLEET_SIZE = 6


def simulate_commutes(start, end, count):
    """Return `count` round trips of one vehicle, an hour apart."""
    table = pd.concat([trips("out", count, start, end, 8), trips("back", count, end, start, 8)])
    return table.assign(time=table.time + 3600 * pd.factorize(table.car)[0], car="PLATE-HOME")


FLEET = trips("PLATE", FLEET_SIZE, (0, -300), (384, -300), 10)
COMMUTER = pd.concat(
    [
        simulate_commutes((200, -300), (200, -40), 12),
        simulate_commutes((0, -300), (384, -300), 12).eval("time = time + 500_000"),
    ]
)


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    """One file for each number plate, without an id column, and a copy of the commuter's."""
    directory = tmp_path_factory.mktemp("PLATE-archive")
    for plate, rows in pd.concat([FLEET, COMMUTER]).groupby("car"):
        rows.drop(columns="car").to_csv(directory / f"{plate}.csv", index=False)
    COMMUTER.drop(columns="car").to_csv(directory / "PLATE-HOME (1).csv", index=False)
    return sorted(directory.iterdir())


def read_private_pixels(path):
    with rasterio.open(path) as raster:
        return raster.read(window=raster.window(*PRIVATE_ROAD.bounds), boundless=True)


def read_part_arrays(output_directory, name):
    for path in output_directory.glob("parts/*.zip"):
        with ZipFile(path) as part:
            if name in part.namelist():
                yield load(part.read(name))[name]


@pytest.mark.parametrize("has_imagery", [False, True])
def test_commuter_route_is_in_no_output(archive, tmp_path, has_imagery):
    forest = np.random.default_rng(0).normal((50, 76, 42), 6, (384, 384, 3)).astype(np.uint8)
    imagery = write_raster(tmp_path / "forest.tif", forest) if has_imagery else None
    output_directory = tmp_path / "map"
    extract_roads(imagery, traces=archive, out=output_directory)

    roads = geopandas.read_file(output_directory / "roads.gpkg").to_crs(CRS)
    assert not roads.intersects(PRIVATE_ROAD).any()
    assert roads.length.sum() > 300
    assert set(roads.trace_count) == {FLEET_SIZE + 1}
    assert read_private_pixels(output_directory / "mask.tif").max() < 10
    # Level 2 is 6 to 11 vehicles. The commuter's 24 trips would give at least level 4.
    densities = list(read_part_arrays(output_directory, "density"))
    assert max(density.max() for density in densities) <= 2
    files = [path for path in output_directory.rglob("*") if path.is_file()]
    assert [path.name for path in files if b"PLATE" in path.read_bytes()] == []


def test_small_counts_are_null_and_absent_from_parts(tmp_path):
    pair = trips("pair", 2, (200, -300), (200, -40), 8)
    pd.concat([FLEET, pair]).to_csv(tmp_path / "a.csv", index=False)
    extract_roads(traces=tmp_path / "a.csv", out=tmp_path / "map")
    roads = pd.read_parquet(tmp_path / "map/roads.parquet")
    assert roads.trace_count.isna().sum() == 1
    assert set(roads.trace_count.dropna()) == {FLEET_SIZE}
    probes = np.concatenate(list(read_part_arrays(tmp_path / "map", "probes")))
    assert set(probes[:, 4]) == {FLEET_SIZE}
    assert "NA>" not in (tmp_path / "map/roads.graphml").read_text()


def test_rendering_hides_the_commuter_by_default(archive, tmp_path):
    render_traces(archive, out=tmp_path / "a.tif", segments=True)
    assert not read_private_pixels(tmp_path / "a.tif").any()
    render_traces(archive, out=tmp_path / "b.tif", min_vehicles=1)
    assert read_private_pixels(tmp_path / "b.tif").any()


@pytest.mark.parametrize(
    ("table", "expected_by_vehicle", "expected_min_support"),
    [
        (COMMUTER, False, 1),
        (pd.concat([COMMUTER, FLEET.query("car == 'PLATE-0'")]), False, 1),
        (FLEET, True, 2),
        (FLEET.rename(columns={"car": "trip"}), True, 2),
        (FLEET[["lon", "lat"]], True, 2),
        (FLEET.assign(trip=FLEET.car, car="logger"), False, 2),
    ],
    ids=["one vehicle", "two vehicles", "fleet", "trips only", "bare points", "shared id"],
)
def test_only_owner_tracks_are_mapped_whole(
    tmp_path, table, expected_by_vehicle, expected_min_support
):
    table.to_csv(tmp_path / "a.csv", index=False)
    ingest_traces(tmp_path / "a.csv", out=tmp_path / "store")
    policy = choose_support_policy(store.Traces.of(store.manifests(str(tmp_path / "store"))), None)
    assert (policy.by_vehicle, policy.min_support) == (expected_by_vehicle, expected_min_support)
