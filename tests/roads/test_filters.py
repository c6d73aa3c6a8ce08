"""Graph filters keep confident roads, count what they drop, and report implausible scenes."""

import json
import logging

import cv2
import geopandas
import numpy as np
import pytest
import shapely
from affine import Affine
from hypothesis import given
from hypothesis import strategies as st

from rsx_ray import extract_buildings, extract_roads
from rsx_ray.graphs.decode import Decoder
from rsx_ray.graphs.graph import Graph
from rsx_ray.graphs.stitch import stitch
from rsx_ray.report.page import Report
from tests.helpers import PLACE, write_raster

DECODER = Decoder(faint=0.7)


def build_road(start, end, confidence):
    return Graph.from_segments(np.array([[start, end]], float) + 7, np.array([confidence]))


def filter_roads(*roads):
    dropped_m = {}
    return stitch([Graph.union(roads)], 10**6, DECODER, 1.0, dropped_m=dropped_m), dropped_m


@given(st.floats(0.05, 0.69), st.floats(1, 20_000), st.booleans())
def test_confident_road_survives_any_faint_road_joined_to_it(confidence, faint_m, is_dead_end):
    roads = [
        build_road((0, 0), (120, 0), 0.9),
        build_road((120, 0), (120 + faint_m, 0), confidence),
    ]
    if is_dead_end:
        roads += [build_road((0, 0), (0, side), 0.9) for side in (-300, 300)]
    graph, _ = filter_roads(*roads)
    assert graph.clipped([8, 0, 127, 14]).lengths.sum() == pytest.approx(119)


@pytest.mark.parametrize("confidence", [0.66, 0.69, 0.71])
def test_large_network_does_not_flip_at_the_threshold(confidence):
    graph, _ = filter_roads(build_road((0, 0), (500, 0), confidence))
    assert graph.lengths.sum() == pytest.approx(500)


def test_each_filter_reports_the_length_that_it_dropped():
    graph, dropped_m = filter_roads(
        *(build_road((0, 0), (0, side), 0.9) for side in (-300, 300)),
        build_road((0, 0), (80, 0), 0.3),
        build_road((500, 0), (900, 0), 0.3),
        build_road((500, 50), (560, 50), 0.9),
    )
    assert graph.lengths.sum() == pytest.approx(600)
    assert dropped_m == pytest.approx({"spurs": 80, "components": 460})


def test_empty_scene_beside_a_good_one_is_named_everywhere(town, tmp_path, caplog):
    good = write_raster(tmp_path / "good.tif", town.rgb[:320, :320])
    noise = np.random.default_rng(0).integers(99, 103, (320, 320, 3), np.uint8)
    flat = write_raster(tmp_path / "flat.tif", noise, PLACE @ Affine.translation(320, 0))
    with caplog.at_level(logging.WARNING):
        extract_roads([good, flat], out=tmp_path / "map")
    run = json.loads((tmp_path / "map/run.json").read_text())
    [notice] = run["notices"]
    assert notice.startswith("flat.tif: only 0")
    assert "almost no contrast" in notice
    assert notice in caplog.text
    assert run["dropped"].keys() == {"spurs_km", "components_km"}
    report = Report.read(str(tmp_path / "map/report.html"))
    assert report.cards[0]["notices"] == [notice]

    [layer] = [layer for layer in report.layers if layer["kind"] == "probability"]
    contents = [report.content(chunk["file"]) for chunk in layer["levels"][0]["chunks"]]
    images = [cv2.imdecode(np.frombuffer(each, np.uint8), -1) for each in contents]
    drawn_m2 = 4 * sum(np.count_nonzero(image[..., 3]) for image in images)
    assert 5 < drawn_m2 / (1000 * run["summary"]["length_km"]) < 20  # a road's width in metres


def test_dropped_buildings_are_counted(village, tmp_path):
    scene = write_raster(tmp_path / "a.tif", village.surface[:300, :300], village.fine)
    options = {"dsm": scene, "formats": ["geojson"]}
    kept = extract_buildings(out=tmp_path / "kept", **options)
    none = extract_buildings(out=tmp_path / "none", decoder=["min_area_m2=9999"], **options)
    expected_count = kept["summary"]["buildings"] + sum(kept["dropped"].values())
    assert none["dropped"]["small_buildings"] == expected_count > 0
    assert (kept["notices"], none["notices"][0][:23]) == ([], "a.tif: only 0 buildings")


def test_starter_model_keeps_roads_on_unfamiliar_ground(data, tmp_path):
    directory = data / "roads/dubai/val"
    extract_roads(directory / "images", out=tmp_path, formats=["gpkg"])
    truth = geopandas.read_file(next((directory / "roads").iterdir()))
    truth = truth.to_crs(truth.estimate_utm_crs())
    predicted = geopandas.read_file(tmp_path / "roads.gpkg").to_crs(truth.crs)
    corridor = shapely.union_all(predicted.buffer(8))
    assert truth.intersection(corridor).length.sum() / truth.length.sum() > 0.3
