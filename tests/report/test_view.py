import signal
import subprocess
from functools import partial
from urllib.request import urlopen

import geopandas
import pandas as pd
import pytest
import shapely

from rsx_ray import RsxError, evaluate_buildings, evaluate_roads
from rsx_ray.api.view import serve_report, write_report
from rsx_ray.geo import storage
from rsx_ray.geo.grid import Grid, Window
from rsx_ray.report import page
from rsx_ray.report.page import Report
from tests.helpers import CRS, RSX, write_lines
from tests.report.maps import CORNER, extracted, squares

X, Y = 499_800, 5_000_000  # in CORNER
HOUSE = squares((X, Y))


def viewed(folders, out, truth=None):
    return Report.read(write_report(folders, out=out / "seen.html", truth=truth))


def scores_in(report):
    return report.cards[0]["sections"][""]


def layer(report, kind):
    return next(layer for layer in report.layers if layer["kind"] == kind)


def saved(table, path):
    table.to_file(path)
    return path


def test_roads_get_the_evaluators_scores(town, town_map, tmp_path):
    scores = scores_in(viewed(town_map, tmp_path, town.roads))
    expected = evaluate_roads(town.roads, town_map)
    for name in ("apls", "topo_f1"):
        assert scores[name] == pytest.approx(expected[name], abs=0.005)


def test_missed_and_invented_roads_are_those_on_the_mapped_ground(town_map, tmp_path):
    found = geopandas.read_file(town_map / "roads.geojson").to_crs(CRS)
    inner = shapely.box(500_100, 4_999_330, 500_670, 4_999_900)
    dropped = found[found.within(inner)].nlargest(1, "length_m")
    clear = inner - found.buffer(25).union_all()
    circle = shapely.maximum_inscribed_circle(clear)
    added = shapely.get_point(circle, 0).buffer(min(circle.length, 20)).exterior
    beyond = [(501_000, 4_999_500), (501_500, 4_999_500)]
    lines = [*found.drop(dropped.index).geometry, added.coords, beyond]
    scores = scores_in(viewed(town_map, tmp_path, write_lines(tmp_path / "true.gpkg", lines)))
    assert scores["missed_km"] == pytest.approx(added.length / 1000, abs=0.005)
    assert scores["invented_km"] == pytest.approx(dropped.length_m.sum() / 1000, abs=0.02)


def test_polygons_are_matched_as_their_task_matches_them(tmp_path):
    found = squares((X, Y), (X + 50, Y), (X + 100, Y))
    truth = squares((X + 1, Y), (X + 65, Y), (X, Y + 50), (X, Y + 100))
    expected = evaluate_buildings(
        saved(truth, tmp_path / "a.gpkg"), saved(found, tmp_path / "b.gpkg")
    )
    beyond = squares((X + 900, Y))
    path = saved(pd.concat([truth, beyond], ignore_index=True), tmp_path / "true.gpkg")
    folders = [extracted(tmp_path / task, task, found) for task in ("buildings", "waste")]

    report = viewed(folders, tmp_path, {"buildings": path})
    assert scores_in(report) == pytest.approx(expected | {"missed": 3, "invented": 2}, abs=1e-4)
    assert [layer(report, kind)["count"] for kind in ("missed", "invented")] == [3, 2]
    sites = {"precision": 2 / 3, "recall": 2 / 4, "missed": 2, "invented": 1}
    assert scores_in(viewed(folders[1], tmp_path, path)) == sites
    with pytest.raises(RsxError, match="buildings=PATH or waste=PATH"):
        viewed(folders, tmp_path, path)


def test_a_folder_without_a_report_is_shown_from_its_parts(tmp_path, caplog):
    cores = [CORNER, Window(Grid("EPSG:32618", 1.0), -4_000_000, 300_032, 256, 256)]
    whole = viewed(extracted(tmp_path / "new", "buildings", HOUSE, cores), tmp_path)
    old = extracted(tmp_path / "old", "buildings", HOUSE, cores, formats=["parquet", "mask"])
    report = viewed(old, tmp_path)
    assert report.files == whole.files
    assert report.ground == whole.ground
    places = [
        sorted(chunk["box"] for chunk in layer(its, "imagery")["levels"][0]["chunks"])
        for its in (report, whole)
    ]
    assert places[0] == places[1]

    next((old / "parts").iterdir()).unlink()
    assert [its["kind"] for its in viewed(old, tmp_path).layers] == ["buildings"]
    assert "no parts/" in caplog.text


@pytest.mark.parametrize("place", ["disk", "s3"])
def test_running_again_replaces_the_report_whole(tmp_path, request, monkeypatch, place):
    monkeypatch.setattr(page, "ONE_FILE_BYTES", 0)
    out = str(tmp_path) if place == "disk" else request.getfixturevalue("bucket").url
    extracted(out, "buildings", HOUSE)
    storage.write_bytes(f"{out}/report_files/notes.txt", b"mine")
    first = Report.read(f"{out}/report.html").files
    extracted(out, "buildings", squares((X + 9, Y), side=5), picture=lambda _: 7)
    second = Report.read(f"{out}/report.html").files
    assert not first.keys() & second
    assert storage.names_in(f"{out}/report_files") == sorted([*second, "notes.txt"])
    with serve_report(out) as url:
        for name, path in second.items():
            assert urlopen(f"{url}report_files/{name}").read() == storage.read_bytes(path)
        with pytest.raises(OSError, match="404"):
            urlopen(f"{url}report_files/../run.json")

    storage.remove(f"{out}/report_files/notes.txt")
    extracted(out, "buildings", HOUSE, formats=["parquet"])
    assert storage.names_in(out) == [".rsx-outputs.json", "buildings.parquet", "parts", "run.json"]


def test_the_command_serves_until_it_is_interrupted(tmp_path):
    out = extracted(tmp_path / "map", "waste", HOUSE)
    truth = saved(HOUSE.set_geometry(HOUSE.centroid), tmp_path / "a=b.geojson")
    command = [RSX, "view", out, "--truth", f"waste={truth}", "--no-browser"]
    restore = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # background jobs ignore it
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, preexec_fn=restore) as server:
        try:
            assert b'"recall":1.0' in urlopen(server.stdout.readline().strip()).read()
        finally:
            server.send_signal(signal.SIGINT)
    assert server.returncode == 0


def test_bad_requests_are_refused_and_nothing_is_replaced(tmp_path):
    out = extracted(tmp_path / "map", "buildings", HOUSE)
    (tmp_path / "mine.html").write_text("mine")
    far = saved(squares((X + 9000, Y)), tmp_path / "far.gpkg")
    lines = write_lines(tmp_path / "lines.gpkg", [[(X, Y), (X + 99, Y)]])
    for options, message in [
        ({"folders": tmp_path / "none"}, "has no run.json"),
        ({"out": tmp_path / "mine.html"}, "is not from an earlier report"),
        ({"out": out / "report.html"}, "own report"),
        ({"out": tmp_path / "a.png"}, "ending in .html"),
        ({"truth": far}, "does not overlap"),
        ({"truth": lines}, "holds lines"),
        ({"truth": {"roads": lines}}, "no folder holds roads"),
    ]:
        with pytest.raises(RsxError, match=message):
            write_report(**{"folders": out, "out": tmp_path / "a.html"} | options)
    assert (tmp_path / "mine.html").read_text() == "mine"
    assert not (tmp_path / "a.html").exists()
    (out / "report.html").write_text("cut short")
    with pytest.raises(RsxError, match="is damaged"):
        viewed(out, tmp_path)
