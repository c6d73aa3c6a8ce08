import json
from collections import Counter

import cv2
import geopandas
import numpy as np
import pytest
import rasterio
import shapely
from affine import Affine
from hypothesis import given
from hypothesis import strategies as st

from rsx_ray import RsxError
from rsx_ray.api.chips import cut_chips
from rsx_ray.cli.main import run
from rsx_ray.engine import chips as engine
from rsx_ray.geo.grid import Grid
from rsx_ray.tasks.waste.chips.layout import Ground
from rsx_ray.tasks.waste.chips.review import Review
from rsx_ray.tasks.waste.chips.sites import off_grid
from rsx_ray.tasks.waste.enhance import equalised
from rsx_ray.tasks.waste.sets import read_chip, read_set
from tests.helpers import warped, write_raster
from tests.waste.survey import PLACE, REGIONS, UTM, decisions_of, make_survey, rows_of


@pytest.fixture(scope="module")
def survey(tmp_path_factory):
    return make_survey(tmp_path_factory.mktemp("survey"))


@pytest.fixture(scope="module")
def made(survey, tmp_path_factory):
    out = tmp_path_factory.mktemp("set")
    cut(survey, out, background=300)
    return out


def cut(survey, out, imagery=None, **options):
    options = {"classes": survey.classes, "size_px": 64, "background": 2} | options
    return cut_chips(imagery or survey.image, out=out, **options)


def box_of(row, col, height, width):
    return shapely.box(*(PLACE @ (col, row + height)), *(PLACE @ (col + width, row)))


def chip_box(row):
    return shapely.box(*(float(row[side]) for side in ("west", "south", "east", "north")))


def decide(out, decisions):
    Review(str(out)).route("POST", "/decisions", json.dumps(decisions).encode())


def sites_file(path, *shapes):
    geopandas.GeoSeries(shapes, crs=UTM).to_file(path)
    return path


def test_candidates_are_the_regions_without_speckle_and_the_likeliest_first(made):
    found = geopandas.read_file(made / "candidates.geojson").to_crs(UTM)
    assert list(found.site) == list(decisions_of(made))
    for site, region in zip(found.itertuples(), REGIONS, strict=True):
        true = box_of(*region)
        assert (site.geometry & true).area / (site.geometry | true).area > 0.85
        assert site.area_m2 == pytest.approx(true.area, rel=0.1)
        chips = [chip_box(row) for row in rows_of(made) if row["site"] == site.site]
        assert len(chips) == (3 if region[3] > 64 else 1)
        assert shapely.union_all(chips).buffer(1).covers(true)
        assert shapely.union_all(chips).centroid.distance(true.centroid) < 1.5


def test_a_chip_has_the_pixels_of_its_place_equalised_as_in_a_whole_scene(survey, made, tmp_path):
    cut(survey, tmp_path, equalise=False)
    for folder in (made, tmp_path):
        row = rows_of(folder)[3]
        with rasterio.open(folder / row["file"]) as file:
            assert (file.crs, shapely.box(*file.bounds)) == (UTM, chip_box(row))
            x, y = map(round, ~PLACE @ (file.bounds.left, file.bounds.top))
        scene = np.ascontiguousarray(survey.rgb[y % 16 :, x % 16 :])
        scene = equalised(scene, 16) if folder == made else scene
        wanted = scene[y // 16 * 16 :, x // 16 * 16 :][:64, :64]
        assert np.array_equal(read_chip(str(folder / row["file"])), wanted)


def test_a_view_shows_twice_the_site_beside_its_classes(made):
    view = cv2.imread(str(made / rows_of(made)[0]["view"]))[..., ::-1]
    assert view.shape == (384, 768, 3)
    is_waste = np.abs(view[:, 384:] - np.array([220, 30, 40])).max(axis=2) < 20
    columns = np.flatnonzero(is_waste[170:214].mean(axis=0) > 0.7)
    assert columns[[0, -1]] == pytest.approx([96, 288], abs=6)


def test_background_lies_on_clear_ground_that_has_imagery(made):
    rows = [row for row in rows_of(made) if not row["site"]]
    boxes = [chip_box(row) for row in rows]
    assert len(rows) > 8
    assert {row["label"] for row in rows} == {"other"}
    assert shapely.union_all(boxes).area == len(boxes) * 64**2
    assert all(box.distance(box_of(*region)) > 8 for box in boxes for region in REGIONS)
    assert all(read_chip(str(made / row["file"])).any(axis=2).mean() >= 0.5 for row in rows)
    assert {f"chips/{p.name}" for p in made.glob("chips/*")} == {r["file"] for r in rows_of(made)}


@given(st.integers(1, 170), st.integers(1, 170), st.integers(0, 50))
def test_the_chips_of_a_site_cover_it(width, height, shift):
    grid = Grid(UTM, 1)
    site = shapely.box(500_000 + shift, -4e6, 500_000 + shift + width, -4e6 + height)
    windows = Ground([], {grid: site.buffer(99)}, 64).windows(off_grid(site, grid), grid)
    boxes = [shapely.box(*window.origin, *(window.origin + 64)) for window in windows]
    assert shapely.union_all(boxes).buffer(1).covers(site)
    assert len(windows) == 1 or max(width, height) > 64


def test_known_sites_are_kept_and_stand_for_their_candidates(survey, tmp_path, caplog):
    blank, far = shapely.Point(PLACE @ (40, 40)), shapely.Point(PLACE @ (9000, 0))
    shapes = box_of(*REGIONS[1]), box_of(*REGIONS[2]).centroid, blank, far
    counts = cut(survey, tmp_path / "set", sites=sites_file(tmp_path / "known.gpkg", *shapes))
    assert (counts["kept"], counts["undecided"]) == (2, 2)
    assert Counter(chip.label for chip in read_set(tmp_path / "set")) == {"waste": 2, "other": 2}
    assert "1 known sites lie outside" in caplog.text
    assert "1 sites are left out, because the imagery is blank" in caplog.text


def test_running_again_never_loses_a_decision(survey, tmp_path):
    out = tmp_path / "set"
    top = write_raster(tmp_path / "top.tif", survey.rgb[:200], PLACE, UTM)
    lower = PLACE @ Affine.translation(0, 200)
    bottom = write_raster(tmp_path / "bottom.tif", survey.rgb[200:], lower, UTM)
    cut(survey, out, top)
    decided = dict(zip(decisions_of(out), ["keep", "reject"], strict=True))
    decide(out, decided)
    before = rows_of(out)

    cut(survey, out, bottom)
    assert all(row in rows_of(out) and (out / row["file"]).exists() for row in before)
    with pytest.raises(RsxError, match="must be cut again"):
        cut(survey, out, bottom, size_px=32)

    (out / "candidates.geojson").unlink()
    shifted = write_raster(tmp_path / "c.tif", np.roll(survey.values, 3, axis=1), PLACE, UTM)
    counts = cut(survey, out, [top, bottom], classes=shifted, class_name="2", size_px=32)
    assert (counts["kept"], counts["rejected"], counts["undecided"]) == (1, 1, 2)
    assert decided.items() <= decisions_of(out).items()
    assert {read_chip(chip.path).shape for chip in read_set(out)} == {(32, 32, 3)}

    cut(survey, out, size_px=32, max_candidates=0)
    assert decisions_of(out) == decided


def test_a_decision_made_during_a_run_is_kept(survey, tmp_path, monkeypatch):
    cut(survey, tmp_path)
    first, *_, last = decisions_of(tmp_path)

    def background(*_):
        decide(tmp_path, {first: "keep", last: "reject"})
        return []

    monkeypatch.setattr(engine._Cutter, "background", background)
    cut(survey, tmp_path, max_candidates=1)
    assert decisions_of(tmp_path) == {first: "keep", last: "reject"}
    assert len(read_set(tmp_path)) == 4


def test_the_command_takes_an_area_and_a_map_in_another_crs(survey, tmp_path, capsys):
    classes = warped(survey.classes, tmp_path / "lonlat.tif", "EPSG:4326")
    area = sites_file(tmp_path / "area.gpkg", box_of(0, 0, 200, 400))
    options = {"imagery": survey.image, "classes": classes, "class": 2, "area": area, "size": 64}
    options |= {"resolution": 2, "background": 0, "out": tmp_path / "set"}
    run_arguments = [f"--{name}={value}" for name, value in options.items()]
    with pytest.raises(SystemExit, match="0"):
        run(["waste", "chips", *run_arguments])
    assert "rsx waste review" in capsys.readouterr().err
    for row, region in zip(rows_of(tmp_path / "set"), REGIONS[1:3], strict=True):
        assert (row["label"], row["side_m"]) == ("waste", "128.0")
        assert chip_box(row).centroid.distance(box_of(*region).centroid) < 3


def test_a_set_on_s3(survey, bucket):
    cut(survey, f"{bucket.url}/set", max_candidates=1)
    review = Review(f"{bucket.url}/set")
    (site,) = json.loads(review.route("GET", "/sites", b"")[1])["sites"]
    decide(f"{bucket.url}/set", {site["site"]: "keep"})
    chips = read_set(f"{bucket.url}/set")
    assert Counter(chip.label for chip in chips) == {"waste": 3, "other": 2}
    assert read_chip(chips[0].path).shape == (64, 64, 3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"classes": None}, "Give --classes"),
        ({"class_name": "rubble"}, "Give --class one of soil, waste"),
        ({"size_px": 66}, "--size must be a multiple of 4"),
        ({"resolution_m": 0.1}, "too coarse"),
        ({"resolution_m": float("nan")}, "--resolution must be"),
        ({"background": -1}, "--background must be"),
        ({"min_area_m2": 1e6}, "no site to cut"),
    ],
)
def test_bad_options_are_named(survey, tmp_path, options, message):
    with pytest.raises(RsxError, match=message):
        cut(survey, tmp_path, **options)


def test_wrong_files_are_named_and_foreign_ones_left_alone(survey, tmp_path):
    far = PLACE @ Affine.translation(50_000, 0)
    lines = sites_file(tmp_path / "lines.gpkg", box_of(*REGIONS[0]).boundary)
    for options, message in [
        ({"classes": survey.image}, "is not a class map"),
        ({"sites": lines}, "holds lines"),
        ({"sites": sites_file(tmp_path / "far.gpkg", shapely.Point(far @ (0, 0)))}, "not overlap"),
        ({"imagery": write_raster(tmp_path / "far.tif", survey.rgb, far, UTM)}, "not overlap"),
    ]:
        with pytest.raises(RsxError, match=message):
            cut(survey, tmp_path / "set", **options)
    with pytest.raises(RsxError, match="holds no chips"):
        read_set(tmp_path / "set")
    (tmp_path / "manifest.csv").write_text("mine")
    with pytest.raises(RsxError, match="Give another --out"):
        cut(survey, tmp_path)
    assert (tmp_path / "manifest.csv").read_text() == "mine"
