import cv2
import geopandas
import numpy as np
import pytest
from affine import Affine

from rsx_ray import RsxError, evaluate_roads
from tests.helpers import PLACE, street_grid, write_lines, write_raster

LINES = [np.array(line) + np.array([500_000, 4_999_250]) for line in street_grid(6)]
NAMES = ("apls", "topo_precision", "topo_recall", "topo_f1")


def scores(*arguments, **options):
    result = evaluate_roads(*arguments, **options)
    return [result[name] for name in NAMES]


@pytest.fixture
def truth(tmp_path):
    return write_lines(tmp_path / "truth/a.gpkg", LINES)


def test_itself_nothing_and_both_directions(truth, tmp_path):
    assert scores(truth, truth) == pytest.approx([1] * 4)
    assert scores(truth, write_lines(tmp_path / "none.geojson", [])) == [0] * 4
    both = write_lines(tmp_path / "both.geojson", LINES + [line[::-1] for line in LINES])
    assert scores(truth, both) == pytest.approx([1] * 4)


@pytest.mark.parametrize("crs", ["EPSG:4326", "EPSG:3857", "+proj=utm +zone=33 +units=us-ft"])
def test_the_files_crs_does_not_matter(truth, tmp_path, crs):
    damaged = write_lines(tmp_path / "damaged.gpkg", [line + 4 for line in LINES[:-3]])
    geopandas.read_file(truth).to_crs(crs).to_file(tmp_path / "other.gpkg")
    expected = scores(truth, damaged)
    assert 0.5 < expected[0] < 0.95
    assert scores(tmp_path / "other.gpkg", damaged) == pytest.approx(expected, abs=0.03)


def test_only_the_scored_area_counts(truth, tmp_path):
    west = write_lines(tmp_path / "west.gpkg", [line[line[:, 0] < 500_500] for line in LINES[:-2]])
    assert scores(truth, west)[0] < 0.8
    assert scores(truth, west, bounds=(500_000, 4_999_250, 500_440, 5e6)) == pytest.approx([1] * 4)
    scene = write_raster(tmp_path / "scene.tif", np.ones((750, 440), np.uint8))
    assert scores(truth, west, imagery=scene) == pytest.approx([1] * 4)


def test_folders_are_matched_by_name(truth, tmp_path):
    write_lines(tmp_path / "truth/b.gpkg", LINES)
    write_lines(tmp_path / "truth/roadless.gpkg", [])
    write_lines(tmp_path / "found/A.geojson", LINES)
    write_lines(tmp_path / "found/roadless.geojson", [])
    with pytest.raises(RsxError, match=r"b\.gpkg.*named b"):
        evaluate_roads(truth.parent, tmp_path / "found")
    write_lines(tmp_path / "found/b.geojson", [])
    result = evaluate_roads(truth.parent, tmp_path / "found")
    assert [area["apls"] for area in result["areas"]] == pytest.approx([1, 0, None])
    assert result["apls"] == pytest.approx(0.5)


def test_one_prediction_in_a_folder_is_not_taken_for_all(truth, tmp_path):
    write_lines(tmp_path / "truth/b.gpkg", LINES)
    write_lines(tmp_path / "found/a.geojson", LINES)
    with pytest.raises(RsxError, match="named b"):
        evaluate_roads(truth.parent, tmp_path / "found")


def test_a_folder_of_extractions(truth, tmp_path):
    write_lines(tmp_path / "truth/b.gpkg", LINES)
    for name, lines in (("a", LINES), ("b", [])):
        write_lines(tmp_path / f"runs/{name}/roads.geojson", lines)
        (tmp_path / f"runs/{name}/run.json").write_text("{}")
    assert scores(truth.parent, tmp_path / "runs") == pytest.approx([0.5] * 4)


def test_maps_of_different_places_are_refused(truth, tmp_path):
    elsewhere = write_lines(tmp_path / "far.gpkg", LINES, crs="EPSG:32618")
    with pytest.raises(RsxError, match=r"far\.gpkg \(longitude -75.*longitude 15"):
        evaluate_roads(truth, elsewhere)
    with pytest.raises(RsxError, match="does not overlap"):
        evaluate_roads(truth, truth, bounds=(15, 45, 15.1, 45.2))


def test_an_area_too_small_to_score_says_so(truth):
    with pytest.raises(RsxError, match="--margin"):
        evaluate_roads(truth, truth, margin_m=400)


@pytest.mark.parametrize("full", [np.uint8(1), np.uint8(255), np.float32(0.9)])
def test_mask_iou_by_hand(tmp_path, full):
    true, found = np.zeros((2, 60, 80), np.uint8)
    true[10:20], found[15:30] = 255, 1
    place = Affine(1e-5, 0, 15.000004, 0, -7e-6, 45.000003)
    truth = write_raster(tmp_path / "true.tif", true, place, "EPSG:4326", nodata=0)
    predicted = write_raster(tmp_path / "found.tif", found * full, place, "EPSG:4326")
    assert evaluate_roads(truth, predicted)["iou"] == 5 / 20
    pixels = np.full((60, 80, 3), 99, np.uint8)
    pixels[25:] = 7
    scene = write_raster(tmp_path / "scene.tif", pixels, place, "EPSG:4326", nodata=7)
    assert evaluate_roads(truth, predicted, imagery=scene)["iou"] == 5 / 15


def test_mask_iou_of_plain_pictures_and_of_mixed_kinds(truth, tmp_path):
    for name, rows in (("true", np.s_[:10]), ("found", np.s_[5:10])):
        mask = np.zeros((40, 40), np.uint8)
        mask[rows] = 255
        cv2.imwrite(tmp_path / f"{name}.png", mask)
    assert evaluate_roads(tmp_path / "true.png", tmp_path / "found.png")["iou"] == 0.5
    with pytest.raises(RsxError, match="masks against masks"):
        evaluate_roads(truth, write_raster(tmp_path / "mask.tif", mask, PLACE))
