"""The page, in a browser."""

import shutil

import geopandas
import numpy as np
import pytest
import shapely

from rsx_ray import extract_roads
from rsx_ray.api.view import serve_report, write_report
from rsx_ray.geo.grid import Grid, Window
from rsx_ray.report import page
from tests.helpers import CRS
from tests.report.maps import CORNER, extracted, squares

HOSTILE = "</script><img src=x onerror=\"document.title='ran'\"><!--$data"
X, Y = 499_800, 5_000_000  # in CORNER


def test_roads_and_traces_are_drawn_where_they_are(town, tmp_path, open_page):
    run = extract_roads(town.image, traces=town.fixes, out=tmp_path, formats=["gpkg", "report"])
    assert run["outputs"] == ["report.html", "roads.gpkg", "run.json"]
    shown = open_page(tmp_path / "report.html")
    assert f"junctions{run['summary']['junctions']}" in shown.text()
    assert f"merge{run['timings']['merge_s']:g}"[:6] in shown.text()

    roads = geopandas.read_file(tmp_path / "roads.gpkg").to_crs(CRS)
    inner = roads.within(shapely.box(500_050, 4_999_280, 500_720, 4_999_950))
    road = roads[inner & (roads.confidence > 0.8)].nlargest(1, "trace_count").iloc[0]
    middle = road.geometry.interpolate(0.5, normalized=True)
    assert shown.go(middle.x, middle.y).colour() == pytest.approx([255, 238, 88], abs=12)
    shown.page.uncheck("text=Roads by confidence")
    shown.settle()
    traced = shown.colour()
    shown.page.uncheck("text=Trace density")
    shown.settle()
    bare = shown.colour()
    assert traced[2] - traced[0] > bare[2] - bare[0] + 30  # bluer
    shown.page.check("text=Roads by confidence")
    shown.settle()
    assert f"u{road.u}v{road.v}" in shown.click()


def test_names_and_attributes_stay_text(tmp_path, open_page):
    table = squares((X, Y), rank=[1], score=[HOSTILE], area_m2=[400.0], **{HOSTILE: [HOSTILE]})
    name = HOSTILE.replace("/", "")
    inputs = [f"s3://private-bucket/{name}", "/private/a.tif?Signature=private"]
    out = extracted(tmp_path / "#1 <b>%", "waste", table, inputs=inputs)
    shown = open_page(out / "report.html")
    assert name in shown.text()
    assert HOSTILE in shown.text()
    assert shown.go(X + 10, Y + 10).click().count(HOSTILE) == 3
    assert not shown.page.locator("img").count()
    assert shown.page.title() == "rsx-ray map: waste"
    assert b"private" not in (out / "report.html").read_bytes()


def test_several_folders_make_one_map_with_sites_to_click_through(tmp_path, open_page):
    columns = {"rank": [2, 1], "score": [0.6, 0.9], "area_m2": [400, 400]}
    extracted(tmp_path / "a", "waste", squares((X, Y), (X + 100, Y), **columns))
    extracted(tmp_path / "b", "buildings", squares((X, Y + 100), shape=["L"]))
    with serve_report(tmp_path) as url:
        shown = open_page(url)
        shown.page.click(".ranked button")
        assert "rank1score0.9" in shown.text(".leaflet-popup-content")
        shown.page.keyboard.press("ArrowDown")
        shown.settle()
        assert "rank2score0.6" in shown.click()
        assert "shapeL" in shown.go(X + 10, Y + 110).click()


@pytest.mark.parametrize(
    ("crs", "col"), [("EPSG:32718", 300_032), ("EPSG:32660", 735_744)], ids=["far", "180°"]
)
def test_each_grid_has_its_imagery_in_place(tmp_path, open_page, crs, col):
    def picture(core):
        pixels = np.zeros((*core.shape, 3))
        pixels[96:104, 200:208] = (0, 0, 250) if core == CORNER else (250, 0, 0)
        return pixels

    other = Window(Grid(crs, 1.0), -5_000_192, col, 256, 256)
    out = extracted(tmp_path, "buildings", squares((X, Y)), [CORNER, other], picture)
    shown = open_page(out / "report.html")
    assert shown.page.locator("#areas option").count() == 3
    for core, channel in ((CORNER, 2), (other, 0)):
        assert shown.go(core.col + 204, -core.row - 100, crs=core.grid.crs).colour()[channel] > 180
        assert shown.go(core.col + 204, -core.row - 107, crs=core.grid.crs).colour()[channel] < 40


def test_a_large_map_loads_only_what_is_in_view(tmp_path, open_page, monkeypatch):
    monkeypatch.setattr(page, "ONE_FILE_BYTES", 0)
    cores = [CORNER.part(col * 256, 0, 256, 256) for col in range(96)]
    corners = np.mgrid[:400, :100].reshape(2, -1).T * (60, -60) + (X, Y)
    table = squares(*corners, number=range(len(corners)))
    out = extracted(tmp_path / "map", "buildings", table, cores, lambda core: core.col // 256 % 200)
    saved = tmp_path / "a #1.html"
    write_report(out, out=saved)
    shown, stored = open_page(saved), list((out / "report_files").iterdir())
    assert len(stored) > 120
    assert len(shown.asked) < 10
    assert shown.go(*(corners[20_050] + 10), zoom=13.6).colour(around_px=1)[1] > 60
    assert shown.go(*(corners[20_050] + 40), zoom=13.6).colour()[1] < 20
    assert not any(url.endswith(".js") for url in shown.asked)
    assert "number20,050" in shown.go(*(corners[20_050] + 10)).click()
    assert 1 <= sum(url.endswith(".js") for url in shown.asked) <= 4

    shutil.rmtree(tmp_path / "a #1_files")
    assert "a #1_files" in open_page(saved).text("#problem")
