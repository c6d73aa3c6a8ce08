"""Mapping from simulated traces, alone and with imagery."""

import geopandas
import numpy as np
import osmium
import osmnx
import pandas as pd
import pytest
import rasterio
import shapely

from rsx_ray import RsxError, evaluate_roads, extract_roads, ingest_traces
from rsx_ray.demo.town import CRS
from rsx_ray.geo.grid import WGS84, reproject
from rsx_ray.traces.simulate import Fleet
from tests.helpers import rsx, write_raster


def agreement(a, b):
    return evaluate_roads(a, b, protocol="small")["apls"]


def saved(table, path):
    table.to_csv(path, index=False)
    return path


def trips(name, count, start, end, speed_m_s):
    """Straight trips between two points, in metres east and north, with a fix every 2 s."""
    rng, rows = np.random.default_rng(count), []
    length = np.linalg.norm(np.subtract(end, start))
    for trip in range(count):
        along = np.arange(rng.uniform(0, 10), length, 2 * speed_m_s) / length
        xy = np.add(start, np.outer(along, np.subtract(end, start))) + rng.normal(0, 2, 2)
        lon, lat = reproject(xy + np.array([500_000, 5_000_000]), CRS, WGS84).T
        time = 1_700_000_000 + 2 * np.arange(len(xy))
        rows.append(pd.DataFrame({"car": f"{name}-{trip}", "time": time, "lon": lon, "lat": lat}))
    return pd.concat(rows)


@pytest.fixture(scope="module")
def crossroads(tmp_path_factory):
    """Two-way from west to east, one-way southwards, and one person's way home."""
    folder = tmp_path_factory.mktemp("crossroads")
    table = pd.concat(
        [
            trips("secret-east", 12, (0, 400), (800, 400), 15),
            trips("secret-west", 8, (800, 400), (0, 400), 15),
            trips("secret-south", 10, (400, 800), (400, 0), 8),
            trips("secret-home", 1, (650, 400), (650, 800), 8),
        ]
    )
    done = rsx(
        "extract", "roads", "--traces", saved(table, folder / "a.csv"), "--out", folder / "map"
    )
    assert done.returncode == 0, done.stderr
    return folder / "map"


def test_roads_get_counts_speeds_and_directions(crossroads):
    for name in ("geojson", "gpkg", "parquet"):
        read = geopandas.read_parquet if name == "parquet" else geopandas.read_file
        roads = read(crossroads / f"roads.{name}").to_crs(CRS).sort_values("trace_count")
        assert roads.trace_count.tolist() == [10, 10, 20, 20]
        assert roads.speed_kmh.tolist() == pytest.approx([28.8, 28.8, 54, 54], abs=0.3)
        assert roads.oneway.tolist() == [True, True, False, False]
        assert all(line.coords[0][1] > line.coords[-1][1] + 300 for line in roads.geometry[:2])


def test_routers_respect_one_way_roads(crossroads):
    graph = osmnx.load_graphml(crossroads / "roads.graphml")
    south, *_, north = sorted(graph, key=lambda node: graph.nodes[node]["y"])
    assert len(osmnx.shortest_path(graph, north, south)) == 3
    assert osmnx.shortest_path(graph, south, north) is None
    lats, oneways = {}, []
    for item in osmium.FileProcessor(crossroads / "roads.osm"):
        if item.is_node():
            lats[item.id] = item.lat
        elif item.tags.get("oneway") == "yes":
            oneways.append(lats[item.nodes[0].ref] > lats[item.nodes[-1].ref])
    assert oneways == [True, True]


def test_no_vehicle_and_no_single_trip_is_in_the_outputs(crossroads):
    assert not any(b"secret" in f.read_bytes() for f in crossroads.rglob("*") if f.is_file())
    assert [file.name for file in crossroads.iterdir() if file.is_dir()] == ["parts"]
    home = shapely.box(500_620, 5_000_450, 500_680, 5_000_780)
    assert not geopandas.read_file(crossroads / "roads.gpkg").to_crs(CRS).intersects(home).any()
    with rasterio.open(crossroads / "mask.tif") as mask:
        assert not mask.read(1, window=mask.window(*home.bounds)).any()


def test_a_few_trips_still_give_a_map(tmp_path, caplog):
    path = saved(trips("a", 1, (0, 0), (600, 300), 10), tmp_path / "a.csv")
    assert extract_roads(traces=path, out=tmp_path / "map")["summary"]["length_km"] > 0.6
    assert "single trips" in caplog.text
    with pytest.raises(RsxError, match="driven by 2 trips"):
        extract_roads(traces=path, out=tmp_path / "map", decoder=["min_trips=2"])


@pytest.mark.parametrize(
    "fleet",
    [
        Fleet(passes=15, unevenness=0.3, interval_s=5),
        Fleet(passes=60, unevenness=0.3, interval_s=25, error_m=7, reports_motion=False),
        Fleet(passes=100, unevenness=0.3, interval_s=5, reports_time=False),
        Fleet(passes=3000, unevenness=0.3, interval_s=5, error_m=6, outlier_share=0.03),
    ],
    ids=["small", "sparse", "bare points", "huge"],
)
def test_traces_alone_give_the_town(town, fleet, tmp_path):
    extract_roads(traces=saved(town.traces(fleet, 0), tmp_path / "a.csv"), out=tmp_path / "map")
    assert agreement(town.roads, tmp_path / "map") > 0.8


def test_tiles_leave_no_seams(town, tmp_path):
    for size in (256, 2048):
        extract_roads(traces=town.fixes, out=tmp_path / str(size), tile_size_px=size)
    assert agreement(tmp_path / "2048", tmp_path / "256") > 0.97


def test_traces_fill_in_what_the_imagery_hides(town, tmp_path):
    wooded = town.rgb.copy()
    wooded[250:520] = np.random.default_rng(0).normal((50, 76, 42), 6, (270, 768, 3))
    scene = write_raster(tmp_path / "a.tif", wooded)
    extract_roads(scene, out=tmp_path / "alone")
    extract_roads(scene, traces=town.fixes, out=tmp_path / "both")
    assert (
        agreement(town.roads, tmp_path / "both")
        > 0.8
        > 0.6
        > agreement(town.roads, tmp_path / "alone")
    )


@pytest.mark.parametrize(
    ("east_m", "message"), [(330, r"33\d m east.*--datum"), (9000, "not overlap")]
)
def test_traces_beside_the_imagery_are_not_fused(town, tmp_path, east_m, message):
    table = pd.read_csv(town.fixes)
    path = saved(table.assign(lon=table.lon + (east_m + 4) / 78_630), tmp_path / "a.csv")
    with pytest.raises(RsxError, match=message):
        extract_roads(town.image, traces=path, out=tmp_path / "map")
    assert not list((tmp_path / "map").iterdir())


def test_an_append_redoes_only_the_tiles_that_it_touches(tmp_path):
    store, out = tmp_path / "store", tmp_path / "map"
    ingest_traces(saved(trips("a", 20, (0, 0), (7000, 0), 15), tmp_path / "a.csv"), out=store)
    first = extract_roads(traces=store, out=out, tile_size_px=512)
    ingest_traces(saved(trips("b", 5, (50, 0), (50, 300), 9), tmp_path / "b.csv"), out=store)
    second = extract_roads(traces=store, out=out, tile_size_px=512)
    assert first["tiles"]["total"] / 2 < second["tiles"]["reused"] < first["tiles"]["total"]
    assert second["summary"]["junctions"] == first["summary"]["junctions"] + 1


def test_no_input_is_named(tmp_path):
    with pytest.raises(RsxError, match="Give --imagery or --traces"):
        extract_roads(out=tmp_path)


def test_real_buses(data, tmp_path):
    extract_roads(traces=data / "traces/chicago/fixes.csv.gz", crs="EPSG:32616", out=tmp_path)
    roads = geopandas.read_file(tmp_path / "roads.gpkg").to_crs(32616)
    streets = geopandas.read_file(data / "traces/chicago/streets.geojson").to_crs(32616)
    points = shapely.points(shapely.get_coordinates(roads.segmentize(5)))
    near = streets.sindex.query(points, "dwithin", distance=15)[0]
    assert roads.length.sum() > 20_000
    assert len(set(near)) > 0.87 * len(points)
