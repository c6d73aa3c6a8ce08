"""Height units, the geoid, RPCs beside a geotransform, and near infrared tagged as alpha."""

import geopandas
import numpy as np
import pytest
import rasterio
import shapely
from affine import Affine

from rsx_ray import RsxError
from rsx_ray.api.scenes import classify_scene, orthorectify_scene
from rsx_ray.demo.town import CRS
from rsx_ray.geo.grid import Grid, Window
from rsx_ray.geo.heights import Elevation, open_heights, read_heights
from rsx_ray.geo.imagery import open_imagery
from rsx_ray.tasks.scenes.terrain import geoid_height_m
from tests.helpers import PLACE, warped, write_raster
from tests.scenes.test_ortho import DEM_PLACE, LAT, LON, SIDE, SPAN, elevation, site

__all__ = ["site"]


def test_dem_on_a_grid_in_feet_is_in_feet(site, tmp_path):
    write_raster(site.dem, site.heights / np.float32(0.3048), DEM_PLACE, "EPSG:4326")
    dem = warped(site.dem, tmp_path / "feet.tif", "+proj=utm +zone=33 +datum=WGS84 +units=ft")
    assert site.run(dem=dem)[1].max() < 0.1


@pytest.mark.parametrize(("unit", "unit_m"), [("ft", 0.3048), ("cm", 0.01)])
def test_dem_that_contradicts_the_rpcs_needs_its_unit(site, unit, unit_m):
    write_raster(site.dem, site.heights / np.float32(unit_m), DEM_PLACE, "EPSG:4326")
    with pytest.raises(RsxError, match="--dem-unit"):
        site.run()
    assert site.run(dem_unit=unit)[1].max() < 0.05
    with rasterio.open(site.dem, "r+") as dataset:
        dataset.units = [unit]
    assert site.run()[1].max() < 0.05


@pytest.mark.parametrize(
    ("lon", "lat", "expected_m"),  # NGA's test points for EGM96
    [
        (269.779155, 38.628155, -31.6),
        (305.021114, -14.621217, -3.0),
        (102.448729, 46.874319, -43.6),
    ],
)
def test_geoid_height_needs_no_proj_grid(lon, lat, expected_m):
    assert geoid_height_m([], np.array([lon, lat])) == pytest.approx(expected_m, abs=1)


def test_geoid_is_applied_by_default(site):
    geoid_m = geoid_height_m([], np.array([LON, LAT]))
    assert 40 < geoid_m < 50
    assert site.run(lambda *at: elevation(*at) + geoid_m, geoid_height_m=None)[1].max() < 0.05


def test_rpcs_beside_a_geotransform_need_orthorectification(site):
    with rasterio.open(site.scene, "r+") as dataset:
        dataset.crs = "EPSG:4326"
        dataset.transform = Affine(2 * SPAN / SIDE, 0, LON - SPAN, 0, -2 * SPAN / SIDE, LAT + SPAN)
    with pytest.raises(RsxError, match=r"not orthorectified.*rsx scenes ortho"):
        open_imagery(site.scene)
    assert site.run()[1].max() < 0.05
    assert len(open_imagery(orthorectify_scene(site.scene, out=site.dem.parent / "b.tif")["file"]))


@pytest.mark.parametrize("altitude_m", [5, 400])
def test_dsm_in_centimeters_needs_its_unit(tmp_path, altitude_m):
    surface_m = np.random.default_rng(0).normal(altitude_m, 0.02, (100, 100)).astype(np.float32)
    surface_m[40:52, 40:55] += 6.8
    path = write_raster(tmp_path / "dsm.tif", surface_m * 100)
    with pytest.raises(RsxError, match="--height-unit"):
        open_heights(path, "dsm", resolution_m=1)
    scenes = open_heights(path, "dsm", resolution_m=1, height_unit="cm")
    window = Window(Grid(CRS, 1.0), -5_000_000 + 44, 500_000 + 44, 4, 4)
    np.testing.assert_allclose(read_heights(Elevation(tuple(scenes)), window), 6.8, atol=0.2)


@pytest.mark.parametrize("dtype", ["u1", "f4"])
def test_classify_uses_a_fourth_band_and_skips_untagged_fill(tmp_path, dtype):
    """Only the fourth band separates the classes."""
    pixels = np.random.default_rng(0).integers(20, 60, (60, 60, 4)).astype(dtype)
    pixels[:, 30:, 3] += 100
    pixels[50:] = -9999 if dtype == "f4" else 0
    boxes = [shapely.box(*(PLACE @ (col, 20)), *(PLACE @ (col + 20, 0))) for col in (0, 40)]
    training = geopandas.GeoDataFrame({"name": ["a", "b"]}, geometry=boxes, crs=CRS)
    training.to_file(tmp_path / "training.gpkg")
    report = classify_scene(
        write_raster(tmp_path / "a.tif", pixels),
        training=tmp_path / "training.gpkg",
        field="name",
        out=tmp_path / "classes.tif",
    )
    with rasterio.open(report["file"]) as dataset:
        classes = dataset.read(1)
    assert (classes[:50] == np.repeat([1, 2], 30)).all()
    assert not classes[50:].any()
