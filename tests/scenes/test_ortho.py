"""A made-up camera whose two bands hold each pixel's own column and row."""

import json
from types import SimpleNamespace

import numpy as np
import pytest
import rasterio
from affine import Affine
from hypothesis import given, strategies
from pyproj import Transformer
from rasterio.rpc import RPC

from rsx_ray import RsxError
from rsx_ray.api.scenes import orthorectify_scene
from rsx_ray.cli.main import app
from rsx_ray.tasks.scenes.control import read_points
from tests.helpers import write_raster

SIDE, LON, LAT, SPAN = 160, 15, 45, 0.005
DEM_PLACE = Affine(0.0002, 0, LON - 0.01, 0, -0.0002, LAT + 0.01)


def elevation(lon, lat):
    return 500 + 60 * np.sin((lon - LON) * 400) * np.cos((lat - LAT) * 300)


def seen_at(lon, lat, height):
    x, y, z = (lon - LON) / SPAN, (lat - LAT) / SPAN, (height - 500) / 100
    return 80.5 + 80 * np.array([x + 0.1 * y + 0.1 * z, -y + 0.05 * z])


def write_scene(path, bias=(0, 0), lon=LON, pixels=None, **profile):
    one, cols, rows = np.zeros((3, 20))
    one[0], cols[1:4], rows[1:4] = 1, (1, 0.1, 0.1), (0, -1, 0.05)
    one, cols, rows = one.tolist(), cols.tolist(), rows.tolist()
    rpc = RPC(
        500, 100, LAT, SPAN, one, rows, 80 + bias[1], 80, lon, SPAN, one, cols, 80 + bias[0], 80
    )
    if pixels is None:
        pixels = np.dstack(np.mgrid[:SIDE, :SIDE][::-1] + 0.5).astype(np.float32)
    return write_raster(path, pixels, None, None, rpcs=rpc, **profile)


@pytest.fixture
def site(tmp_path):
    heights = elevation(*(DEM_PLACE @ (np.mgrid[:100, :100][::-1] + 0.5))).astype(np.float32)
    dem = write_raster(tmp_path / "dem.tif", heights, DEM_PLACE, "EPSG:4326")
    scene = write_scene(tmp_path / "scene.tif")

    def run(truth=elevation, scene=scene, east=0, **options):
        """The report, and how many pixels from its true place each pixel of the result is."""
        options = {"dem": dem, "geoid_height_m": 0, "out": tmp_path / "out.tif"} | options
        report = orthorectify_scene(scene, **options)
        with rasterio.open(report["file"]) as file:
            found = file.read()
            xy = file.transform @ (np.mgrid[: file.height, : file.width][::-1] + 0.5)
            lon, lat = Transformer.from_crs(file.crs, 4326, always_xy=True).transform(*xy)
        lon = (lon - east) % 360
        expected = seen_at(lon, lat, truth(lon, lat))
        inside = (np.abs(expected - 80) < 72).all(axis=0)
        assert np.isnan(found[0][(np.abs(expected - 80) > 90).any(axis=0)]).all()
        if "area" not in options:  # nothing is cut off
            assert inside.sum() == inside[1:-1, 1:-1].sum() > inside.size / 4
        return report, np.hypot(*(found - expected))[inside]

    return SimpleNamespace(run=run, dem=dem, heights=heights, scene=scene)


def write_points(path, lon, lat, height):
    rows = np.column_stack([*seen_at(lon, lat, height), lon, lat, height])
    np.savetxt(path, rows, delimiter=",", header="col,row,lon,lat,height", comments="")
    return path


@pytest.mark.parametrize(
    "options", [{}, {"crs": "EPSG:4326"}, {"crs": "EPSG:3857", "resolution_m": 12}]
)
def test_every_pixel_lands_where_the_camera_saw_it(site, options):
    report, errors = site.run(**options)
    assert errors.max() < 0.05
    assert report["crs"] == options.get("crs", "EPSG:32633")


def test_flat_ground_and_the_geoid(site, caplog):
    assert site.run(lambda *_: 500, dem=None)[1].max() < 0.01
    assert "flat" in caplog.text
    assert site.run(lambda *_: 570, dem=None, height_m=540, geoid_height_m=30)[1].max() < 0.01
    assert site.run(lambda *at: elevation(*at) + 40, geoid_height_m=40)[1].max() < 0.05


def test_a_dem_in_two_files_in_feet_with_holes(site, tmp_path, caplog):
    feet = site.heights / np.float32(0.3048)
    feet[40:50, 30:40], feet[60, 60] = -9999, -32768
    for col in (0, 50):
        place, path = DEM_PLACE @ Affine.translation(col, 0), tmp_path / "dems" / f"{col}.tif"
        write_raster(path, feet[:, col : col + 50], place, "EPSG:4326+8228", nodata=-9999)
    report, errors = site.run(dem=tmp_path / "dems")
    assert np.median(errors) < 0.02
    assert errors.max() < 1
    assert report["dem_share"] == pytest.approx(0.96, abs=0.015)
    assert "interpolated" in caplog.text


def test_a_dem_that_ends_inside_the_scene(site):
    write_raster(site.dem, site.heights[:, :50], DEM_PLACE, "EPSG:4326")
    with pytest.raises(RsxError, match="covers only 50%"):
        site.run()
    errors = site.run(lambda x, y: np.where(x < LON, elevation(x, y), 520), height_m=520)[1]
    assert np.percentile(errors, 95) < 0.05
    report, errors = site.run(area=(LON - 0.004, LAT - 0.002, LON - 0.001, LAT + 0.002))
    assert report["width"] * report["resolution_m"] == pytest.approx(236, abs=12)
    assert np.nanmax(errors) < 0.05


def test_across_the_antimeridian(site, tmp_path):
    scene = write_scene(tmp_path / "far.tif", lon=180)
    place = Affine(100, 0, 730_000, 0, -100, 4_995_000)
    write_raster(site.dem, np.full((140, 140), 550, np.int16), place, "EPSG:32660")
    assert site.run(lambda *_: 550, scene, east=180 - LON)[1].max() < 0.05


def test_control_points_remove_the_bias_and_an_unknown_geoid(site, tmp_path, capsys):
    write_scene(site.scene, bias=(3, -4))
    lon, lat = LON + np.array([-3, 2, 3, 8]) / 1000, LAT + np.array([1, -3, 3, 0]) / 1000
    gcps = write_points(tmp_path / "gcps.csv", lon, lat, elevation(lon, lat) + 25)
    report, errors = site.run(lambda *at: elevation(*at) + 25, gcps=gcps)
    assert errors.max() < 0.05
    assert (report["control_points"], report["points_left_out"]) == (3, 1)
    assert report["rpc_rmse_px"] == pytest.approx(5)
    assert report["rmse_before_px"] == pytest.approx(np.hypot(3 - 2, -4 - 1), abs=0.02)

    table = np.loadtxt(gcps, delimiter=",", skiprows=1)
    table[0, 0] += 3
    np.savetxt(gcps, table, delimiter=",", header="col,row,lon,lat,z", comments="")
    words = ["scenes", "ortho", site.scene, "--dem", site.dem, "--gcps", gcps, "--json"]
    app([*map(str, words), "--out", report["file"]], standalone_mode=False)
    report = json.loads(capsys.readouterr().out)
    assert report["rmse_px"] == pytest.approx(np.sqrt((4 + 1 + 1) / 3), abs=0.02)
    assert report["rmse_leave_one_out_px"] == pytest.approx(np.sqrt((9 + 4.5) / 3), abs=0.02)


def test_nodata_does_not_bleed(site, tmp_path):
    pixels = np.full((SIDE, SIDE, 4), 200, np.uint8)
    pixels[40:120, 40:120] = 7
    scene = write_scene(tmp_path / "b.tif", pixels=pixels, nodata=7, photometric="minisblack")
    report = orthorectify_scene(scene, out=tmp_path / "out.tif")
    with rasterio.open(report["file"]) as file:
        assert (file.count, file.nodata, set(np.unique(file.read()))) == (4, 7, {7, 200})
        area_m2 = (file.read(1) == 200).sum() * report["resolution_m"] ** 2
    assert area_m2 == pytest.approx(0.75 * 876e3, rel=0.02)


def test_s3_with_rpcs_in_a_sidecar(site, tmp_path, bucket):
    write_scene(tmp_path / "far" / "scene.tif", profile="baseline")
    for path in (site.dem, tmp_path / "far" / "scene.tif", tmp_path / "far" / "scene.RPB"):
        bucket.fs.put(str(path), f"{bucket.url}/{path.name}")
    assert site.run(scene=f"{bucket.url}/scene.tif", dem=f"{bucket.url}/dem.tif")[1].max() < 0.05


def test_bad_requests_are_refused(site, tmp_path):
    far = write_raster(tmp_path / "far.tif", site.heights)
    (swapped := tmp_path / "swapped.csv").write_text("col,row,lon,lat\n5,5,45,15\n")
    (metres := tmp_path / "metres.csv").write_text("col,row,x,y\n5,5,500000,4983000\n")
    (text := tmp_path / "text.csv").write_text("col,row,x,y\n5,5,15,45\n5,five,15,45\n")
    for options, message in [
        ({"scene": site.dem}, "has no RPCs"),
        ({"dem": far}, "does not overlap"),
        ({"gcps": swapped}, "swapped"),
        ({"gcps": swapped, "dem": None}, "swapped"),
        ({"gcps": metres}, "--gcps-crs"),
        ({"gcps": text}, "line 3 needs a number for row, not 'five'"),
        ({"resolution_m": 0.0001}, "--resolution must be"),
        ({"out": site.dem}, "would be replaced"),
    ]:
        with pytest.raises(RsxError, match=message):
            site.run(**options)
    assert np.allclose(read_points(str(metres), "EPSG:32633", "a").lonlat, (15, 45), atol=1e-3)


@given(
    strategies.permutations(["Pixel", "LINE", "Longitude (°)", "lat", "note"]),
    strategies.sampled_from([(",", "."), (";", ","), ("\t", ".")]),
    strategies.sampled_from(["", "\ufeff", "Survey of May\n\n"]),
    strategies.floats(-80, 80),
)
def test_tables_as_people_save_them(tmp_path_factory, names, marks, top, lat):
    values = {"Pixel": 1.5, "LINE": 2, "Longitude (°)": -3.25, "lat": lat, "note": "a"}
    row = marks[0].join(str(values[name]).replace(".", marks[1]) for name in names)
    path = tmp_path_factory.getbasetemp() / "points.csv"
    path.write_text(f"{top}{marks[0].join(names)}\r\n{row}\r\n{marks[0] * 4}\r\n")
    points = read_points(str(path), None, "scene.tif")
    assert (points.pixels.tolist(), points.lonlat.tolist()) == ([[1.5, 2]], [[-3.25, lat]])


def test_quickbird(data, tmp_path):
    folder = data / "rasters" / "rpc"
    options = {
        "geoid_height_m": 0,
        "dem": folder / "dem.tif",
        "area": "24.39,-33.67,24.4,-33.66",
        "out": tmp_path / "a.tif",
    }
    assert orthorectify_scene(folder, **options)["rmse_px"] > 2
    report = orthorectify_scene(folder, gcps=folder / "gcps.geojson", **options)
    assert report["control_points"] == 3
    assert report["rmse_px"] < report["rmse_leave_one_out_px"] < 0.5 < 2 < report["rmse_before_px"]
