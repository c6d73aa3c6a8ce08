import numpy as np
import pytest
import rasterio
from affine import Affine
from hypothesis import given
from hypothesis import strategies as st

from rsx_ray import RsxError
from rsx_ray.demo.town import CRS
from rsx_ray.geo.grid import WGS84, ground_distance_m, metric_crs, reproject
from rsx_ray.geo.imagery import open_imagery
from rsx_ray.geo.tiling import plan_tiles, sheets
from tests.helpers import PLACE, write_raster

GREY = np.full((100, 100, 3), 90, np.uint8)


def tiles_of(path, size_px=1024):
    return plan_tiles(open_imagery(path), resolution_m=1, size_px=size_px, halo_px=128)


@given(st.floats(-179, 179), st.floats(-79, 83), st.sampled_from([WGS84, "EPSG:3857", CRS]))
def test_the_chosen_crs_measures_true_metres(lon, lat, own):
    lonlat = np.array([[lon, lat], [lon + 0.01, lat + 0.01]])
    xy = reproject(lonlat, WGS84, metric_crs(own, lonlat))
    true_m = ground_distance_m(lonlat[:1], lonlat[1:])[0]
    assert np.hypot(*(xy[1] - xy[0])) == pytest.approx(true_m, rel=0.006)


def test_a_true_crs_is_kept_and_feet_are_not():
    boston = np.array([[-71.06, 42.36]])
    assert metric_crs("EPSG:26986", boston) == "EPSG:26986"
    assert metric_crs("EPSG:2249", boston) == "EPSG:32619"


def test_tiles_are_anchored_to_the_origin(tmp_path):
    tiles = tiles_of(write_raster(tmp_path / "a.tif", GREY), 64)
    assert {tile.core.col for tile in tiles} == {499_968, 500_032, 500_096}
    assert {tile.core.row for tile in tiles} == {-5_000_000, -4_999_936}


def test_far_apart_scenes_get_their_own_grids_and_sheets(tmp_path):
    for name, lon in (("a", 15), ("b", 15.9), ("c", -70), ("d", 179.9995)):
        write_raster(tmp_path / f"{name}.tif", GREY, Affine(1e-5, 0, lon, 0, -1e-5, lon / 9), WGS84)
    tiles = tiles_of(tmp_path)
    assert len(tiles) <= 10
    assert all(len(tile.scenes) == 1 for tile in tiles)
    assert len({tile.core.grid for tile in tiles}) == 3
    cores = [tile.core for tile in tiles]
    assert [len(sheets(cores, cores, small_px)) for small_px in (2**24, 2**40)] == [4, 3]


def test_a_sparse_geotiff_costs_only_its_stored_blocks(tmp_path):
    profile = {"tiled": True, "sparse_ok": True, "blockxsize": 512, "blockysize": 512}
    with rasterio.open(
        tmp_path / "a.tif", "w", "GTiff", 99_999, 99_999, 3, CRS, PLACE, "uint8", **profile
    ) as file:
        for at in (0, 90_112):
            file.write(GREY.T, window=((at, at + 100), (at, at + 100)))
    assert 2 <= len(tiles_of(tmp_path / "a.tif")) <= 8


def test_a_vrt_costs_only_its_sources(tmp_path):
    write_raster(tmp_path / "a.tif", GREY)
    sources = "".join(
        '<SimpleSource><SourceFilename relativeToVRT="1">a.tif</SourceFilename>'
        '<SrcRect xOff="0" yOff="0" xSize="100" ySize="100"/>'
        f'<DstRect xOff="{at}" yOff="{at}" xSize="100" ySize="100"/></SimpleSource>'
        for at in (0, 190_000)
    )
    (tmp_path / "all.vrt").write_text(
        f'<VRTDataset rasterXSize="200000" rasterYSize="200000"><SRS>{CRS}</SRS>'
        "<GeoTransform>500000,1,0,5000000,0,-1</GeoTransform>"
        f'<VRTRasterBand dataType="Byte" band="1">{sources}</VRTRasterBand></VRTDataset>'
    )
    assert 2 <= len(tiles_of(tmp_path / "all.vrt")) <= 8


def test_an_absurd_extent_is_refused(tmp_path):
    path = write_raster(tmp_path / "a.tif", GREY, PLACE @ Affine.scale(2000))
    with pytest.raises(RsxError, match="tiles of 64 px"):
        tiles_of(path, 64)
