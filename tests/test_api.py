"""The functions that give and take GeoDataFrames and graphs."""

import json
import re
import runpy
import shutil
import sys

import geopandas
import networkx
import numpy as np
import osmnx
import pandas as pd
import pytest
import shapely
from hypothesis import given, settings

import rsx_ray
from rsx_ray import RsxError
from rsx_ray.demo.town import CRS
from rsx_ray.graphs.export import WRITERS, RoadMap
from tests.helpers import ROOT, graphs, write_raster


@pytest.fixture(scope="module")
def roads(town_map):
    return rsx_ray.open_map(town_map)


@pytest.fixture(scope="module")
def corner(town, tmp_path_factory):
    return write_raster(tmp_path_factory.mktemp("corner") / "a.tif", town.rgb[:320, :320])


def test_the_example(capsys, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["route.py"])
    runpy.run_path(str(ROOT / "examples/route.py"), run_name="__main__")
    printed = {k: float(v) for k, v in map(str.split, capsys.readouterr().out.splitlines())}
    assert min(printed["apls"], printed["f1"]) > 0.6
    assert 100 < printed["route_m"] < 1500


def test_a_map_with_no_folder_is_that_of_the_files(corner, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    loose = rsx_ray.map_roads(corner)
    assert (loose.folder, list(tmp_path.iterdir())) == (None, [])
    kept = rsx_ray.map_roads(corner, out="out")
    written = geopandas.read_file(f"{kept.folder}/roads.geojson")
    assert loose.features.geom_equals_exact(written, 1e-9).all()
    assert loose.summary["roads"] == len(written) > 0
    with pytest.raises(RsxError, match="needs `out`"):
        rsx_ray.map_roads(corner, address="auto")


@given(graphs)
@settings(max_examples=15)
def test_the_graph_is_what_osmnx_loads(tmp_path_factory, graph):
    made = RoadMap.of(graph.moved(graph.xy / 1e5 + (15, 60)))
    number = np.arange(len(made.roads))
    traffic = {"trace_count": number, "speed_kmh": np.where(number % 2, 30.5, np.nan)}
    traffic["oneway"] = pd.array([[True, False, None][n % 3] for n in number], "boolean")
    made = made.with_traffic(pd.DataFrame(traffic), number % 6 == 0)
    WRITERS["graphml"](made, path := tmp_path_factory.mktemp("graph") / "a.graphml")
    types = {"confidence": float, "trace_count": int, "speed_kmh": float}
    theirs, ours = osmnx.load_graphml(path, edge_dtypes=types), rsx_ray.road_graph(made.roads)
    assert dict(ours.nodes(data=True)) == dict(theirs.nodes(data=True))
    assert dict(ours.edges.items()) == dict(theirs.edges.items())
    assert ours.graph == theirs.graph


def test_osmnx_works_on_any_rows_of_a_map(roads):
    long = roads.features[roads.features.length_m > 60].assign(name="Long Lane")
    edges = osmnx.graph_to_gdfs(osmnx.project_graph(rsx_ray.road_graph(long)), nodes=False)
    assert 0 < 2 * len(long) == len(edges) < roads.graph.number_of_edges()
    assert set(edges.name) == {"Long Lane"}
    np.testing.assert_allclose(edges.length, edges["length"], rtol=0.005)


def test_objects_score_as_their_files_do(town, town_map, roads):
    def apls(truth, predicted):
        return rsx_ray.evaluate_roads(truth, predicted, protocol="small")["apls"]

    truth = geopandas.read_file(town.roads)
    for predicted in (roads, roads.graph, roads.features.geometry):
        assert apls(truth, predicted) == pytest.approx(apls(town.roads, town_map), abs=1e-6)
    assert apls(truth, roads.features[:0]) == 0


@pytest.mark.parametrize(
    ("predicted", "message"),
    [
        (geopandas.GeoSeries.from_wkt(["LINESTRING (0 0, 1 1)"]), "^`predicted`: has no CRS"),
        (shapely.LineString([(3, 3), (3, 3.01)]), r"^`predicted` \(longitude 3.*not overlap"),
        (pd.DataFrame({"u": [1]}), "has no geometry"),
        (networkx.path_graph(3), "states no CRS"),
        (networkx.Graph([(0, 1)], crs=4326), "need an `x`"),
    ],
)
def test_a_wrong_object_is_named(town, predicted, message):
    with pytest.raises(RsxError, match=message):
        rsx_ray.evaluate_roads(town.roads, predicted)


def test_an_area_a_map_and_traces_as_objects(town, corner):
    west = geopandas.GeoSeries([shapely.box(500_000, 4_999_680, 500_200, 5_000_000)], crs=CRS)
    truth = geopandas.read_file(town.roads)
    east = truth.clip((500_400, 4_999_000, 501_000, 5_000_000))
    made = rsx_ray.map_roads(corner, area=west, existing=east, traces=pd.read_csv(town.fixes))
    assert made.features.to_crs(CRS).within(west[0].buffer(0.1)).all()
    assert made.missing.length_m.sum() > 0.7 * truth.clip(west).length.sum()
    assert max(count for *_, count in made.graph.edges(data="trace_count")) > 0


def test_an_object_that_misses_the_imagery_is_called_by_its_keyword(corner):
    with pytest.raises(RsxError, match=r"^`area` .* does not overlap"):
        rsx_ray.map_buildings(corner, area=shapely.box(1, 1, 2, 2))


def test_outlines_keep_their_rows():
    ragged = [shapely.box(5e5, 5e6, 5e5 + side, 5e6 + 9).buffer(0.3) for side in (10, 30)]
    ragged[1] = shapely.affinity.translate(ragged[1], 50)
    table = geopandas.GeoDataFrame({"Shape": [[1], {}]}, geometry=ragged, crs=CRS, index=["b", "a"])
    fitted = rsx_ray.regular_outlines(table, tolerance_m=0.5)
    assert fitted.fitted_shape.to_dict() == {"b": "rectangle", "a": "rectangle"}
    assert fitted.count_coordinates().tolist() == [5, 5]
    np.testing.assert_allclose(fitted.area, table.area, rtol=0.03)
    assert table.count_coordinates().min() > 5
    assert list(rsx_ray.regular_outlines(table.geometry).columns) == ["geometry", "shape"]


def test_any_tasks_folder_opens_and_a_broken_one_is_named(town_map, tmp_path):
    with pytest.raises(RsxError, match=r"has no run\.json"):
        rsx_ray.open_map(tmp_path)
    run = json.loads((town_map / "run.json").read_text())
    run["settings"]["model"]["task"], run["outputs"] = "waste", ["waste.geojson"]
    (tmp_path / "run.json").write_text(json.dumps(run))
    shutil.copy(town_map / "roads.parquet", tmp_path / "waste.parquet")  # not of this run
    with pytest.raises(RsxError, match=r"waste\.geojson: is gone"):
        rsx_ray.open_map(tmp_path)
    sites = geopandas.GeoDataFrame({"score": [0.9]}, geometry=[shapely.box(0, 0, 1, 1)], crs=4326)
    sites.to_file(tmp_path / "waste.geojson")
    waste = rsx_ray.open_map(tmp_path)
    assert (waste.task, waste.features.score.tolist()) == ("waste", [0.9])
    with pytest.raises(RsxError, match="has no graph"):
        _ = waste.graph


def test_traces_come_back_as_points(town, tmp_path, monkeypatch):
    rsx_ray.ingest_traces(town.fixes, out=tmp_path)
    written, points = pd.read_csv(town.fixes), rsx_ray.read_traces(tmp_path)
    assert sorted(points.geometry.x) == pytest.approx(sorted(written.lon), abs=1e-9)
    assert (points.groupby("vehicle").time.is_monotonic_increasing).all()
    box = (14, 45, written.lon.median(), written.lat.median())
    inside = (written.lon <= box[2]) & (written.lat <= box[3])
    assert len(rsx_ray.read_traces(town.fixes, area=box)) == inside.sum()
    assert rsx_ray.read_traces(tmp_path, area=(0, 0, 1, 1)).empty
    monkeypatch.setattr("rsx_ray.traces.points.MAX_FIXES", 10)
    with pytest.raises(RsxError, match="smaller `area`"):
        rsx_ray.read_traces(tmp_path)


def test_the_manual_names_only_what_exists():
    named = set(re.findall(r"rsx_ray\.(\w+)", rsx_ray.manual("docs/python.md")))
    assert {"map_roads", "open_map"} < named <= set(rsx_ray.__all__)
