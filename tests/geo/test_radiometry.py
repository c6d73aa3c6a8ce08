"""Outliers, fill, value ranges, band order, alpha and band stacks, on generated scenes."""

import os
import zipfile

import cv2
import numpy as np
import pytest
from affine import Affine
from rasterio.shutil import copy as copy_raster

from rsx_ray.demo.town import CRS
from rsx_ray.geo.grid import Grid, Window
from rsx_ray.geo.imagery import open_imagery, read_imagery
from rsx_ray.geo.scene import gdal_env
from tests.helpers import PLACE, write_raster

SIZE_PX = 200
WINDOW = Window(Grid(CRS, 1.0), -5_000_000, 500_000, SIZE_PX, SIZE_PX)
RIGHT_HALF = PLACE @ Affine.translation(100, 0)


def make_landscape():
    """Return RGB of shadow, vegetation, soil, asphalt and white roofs, and its near infrared."""
    rng = np.random.default_rng(0)
    materials = [(15, 20, 30, 10), (60, 85, 50, 200), (150, 125, 90, 150), (110, 110, 115, 90)]
    materials.append((240, 240, 240, 220))
    classes = rng.choice(5, (20, 20), p=(0.1, 0.45, 0.25, 0.15, 0.05)).repeat(10, 0).repeat(10, 1)
    pixels = cv2.blur(np.array(materials, np.float32)[classes], (5, 5))
    pixels = (pixels + rng.normal(0, 2, pixels.shape)).clip(1, 255).astype(np.uint8)
    return pixels[..., :3], pixels[..., 3]


RGB, NIR = make_landscape()
ELEVEN_BITS = RGB.astype(np.uint16) * 8


@pytest.fixture(autouse=True)
def without_aws_sessions():
    with gdal_env():
        yield


def read_rgba(path, **options):
    return read_imagery(open_imagery(path, **options), WINDOW).astype(int)


def compute_error(rgba, expected=RGB):
    return np.abs(rgba[..., :3] - expected).max(axis=2)


@pytest.mark.parametrize("kind", ["saturated pixels", "saturated roof", "textured roof"])
def test_outliers_do_not_move_the_stretch(tmp_path, kind):
    is_outlier = np.zeros((SIZE_PX, SIZE_PX), bool)
    is_outlier[50:80, 50:80] = True
    if kind == "saturated pixels":
        is_outlier = np.random.default_rng(1).random(is_outlier.shape) < 0.004
    pixels = ELEVEN_BITS.copy()
    pixels[is_outlier] = 9000 + pixels[is_outlier] * 4 if kind == "textured roof" else 65535
    rgba = read_rgba(write_raster(tmp_path / "a.tif", pixels))
    assert compute_error(rgba)[~is_outlier].max() <= 1
    assert rgba[..., 3].all()
    if kind == "saturated pixels":
        assert np.median(compute_error(rgba)[is_outlier]) < 10


@pytest.mark.parametrize("width_px", [20, 150])
@pytest.mark.parametrize(
    ("dtype", "fill"),
    [("f4", -9999), ("f4", -3.4e38), ("f4", -500), ("i2", -32768), ("u2", 65535), ("u2", 9999)],
)
def test_untagged_fill_is_nodata(tmp_path, dtype, fill, width_px):
    pixels = ELEVEN_BITS.astype(dtype)
    pixels[:, :width_px] = fill
    rgba = read_rgba(write_raster(tmp_path / "a.tif", pixels))
    assert not rgba[:, :width_px].any()
    assert compute_error(rgba)[:, width_px + 2 :].max() <= 1


def test_image_beside_mostly_white_is_not_an_outlier(tmp_path):
    pixels = ELEVEN_BITS.copy()
    pixels[:, :160] = pixels.max()
    rgba = read_rgba(write_raster(tmp_path / "a.tif", pixels))
    assert compute_error(rgba)[:, 163:].max() <= 1


def test_untagged_fill_leaves_no_fringe_when_downsampled(tmp_path):
    pixels = ELEVEN_BITS.astype("f4").repeat(2, 0).repeat(2, 1)
    pixels[:, :41] = -9999
    rgba = read_rgba(write_raster(tmp_path / "a.tif", pixels, PLACE @ Affine.scale(0.5)))
    assert compute_error(rgba)[rgba[..., 3] > 0].max() <= 1
    assert rgba[:, 23:, 3].all()


@pytest.mark.parametrize("gain", [1, 64, 256])
def test_files_of_different_bit_depths_get_their_own_stretch(tmp_path, gain):
    write_raster(tmp_path / "a.tif", ELEVEN_BITS[:, :100])
    write_raster(tmp_path / "b.tif", RGB[:, 100:].astype(np.uint16) * gain, RIGHT_HALF)
    assert compute_error(read_rgba(tmp_path)).max() <= 1


def test_a_file_of_dark_water_shares_the_stretch_of_its_neighbor(tmp_path):
    pixels = ELEVEN_BITS.copy()
    pixels[:, 80:] = np.random.default_rng(1).integers(80, 120, (SIZE_PX, 120, 3))
    write_raster(tmp_path / "land.tif", pixels[:, :100])
    write_raster(tmp_path / "water.tif", pixels[:, 100:], RIGHT_HALF)
    assert compute_error(read_rgba(tmp_path), pixels / 8).max() <= 1


@pytest.mark.parametrize("dtype", ["u1", "u2"])
@pytest.mark.parametrize("bands", [(1, 2, 3), (3, 2, 1)])
def test_band_order_is_detected_and_logged(tmp_path, caplog, bands, dtype):
    pixels = np.dstack([RGB[..., np.array(bands) - 1], NIR]).astype(dtype)
    path = write_raster(tmp_path / "a.tif", pixels)
    assert compute_error(read_rgba(path)).max() <= 1
    assert f"{bands} are taken as red, green, blue, from their values" in caplog.text
    assert compute_error(read_rgba(path, bands=bands[::-1]), RGB[..., ::-1]).max() <= 1


@pytest.mark.parametrize("bands", [(1, 2, 3), (3, 2, 1)])
def test_white_fill_does_not_change_the_band_order(tmp_path, bands):
    pixels = np.dstack([RGB[..., np.array(bands) - 1], NIR])
    pixels[:, :160] = 255
    assert open_imagery(write_raster(tmp_path / "a.tif", pixels))[0].bands == bands


def test_band_order_of_real_multispectral_scenes(data):
    assert open_imagery(data / "rasters/pansharpen/ms1.tif")[0].bands == (3, 2, 1)
    [landsat] = open_imagery(data / "rasters/landsat5")
    assert landsat.bands == (3, 2, 1)


def test_continuous_alpha_is_data_and_feathered_alpha_is_a_mask(tmp_path):
    nir = NIR.copy()
    nir[:20] = 0
    assert read_rgba(write_raster(tmp_path / "a.tif", np.dstack([RGB, nir])))[..., 3].all()
    alpha = np.tile((np.arange(SIZE_PX) * 8 - 160).clip(0, 255).astype(np.uint8), (SIZE_PX, 1))
    rgba = read_rgba(write_raster(tmp_path / "b.tif", np.dstack([RGB, alpha])))
    assert ((rgba[..., 3] > 0) == (alpha > 0)).all()


@pytest.mark.parametrize("names", [("B1", "B2", "B3", "B4"), ("blue", "green", "red", "nir")])
def test_single_band_files_are_stacked(tmp_path, names):
    pixels = np.dstack([RGB[..., ::-1], NIR])
    for index, name in enumerate(names):
        write_raster(tmp_path / f"left_{name}.tif", pixels[:, :100, index])
        write_raster(tmp_path / f"right_{name}.tif", pixels[:, 100:, index], RIGHT_HALF)
    assert compute_error(read_rgba(tmp_path)).max() == 0

    fingerprint = open_imagery(tmp_path)[0].fingerprint
    coarse = cv2.resize(pixels[:, :100, 1], (50, 100), interpolation=cv2.INTER_AREA)
    write_raster(tmp_path / f"left_{names[1]}.tif", coarse, PLACE @ Affine.scale(2))
    assert open_imagery(tmp_path)[0].fingerprint != fingerprint
    assert (read_rgba(tmp_path)[:, :100, 1] == coarse.repeat(2, 0).repeat(2, 1)).all()


def test_overlapping_panchromatic_frames_are_a_mosaic(tmp_path):
    for col in (0, 20, 40):
        transform = PLACE @ Affine.translation(col, 0)
        write_raster(tmp_path / f"{col}.tif", NIR[:, col : col + 160], transform)
    assert compute_error(read_rgba(tmp_path), NIR[..., None]).max() == 0


@pytest.mark.parametrize("is_zipped", [False, True])
def test_fingerprint_covers_the_sources_of_nested_vrts(tmp_path, is_zipped):
    def write_source(pixels):
        path = write_raster(tmp_path / "a.tif", pixels, compress="deflate")
        with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
            archive.write(path, "a.tif")
        return f"/vsizip/{tmp_path}/a.zip/a.tif" if is_zipped else path

    copy_raster(write_source(RGB), tmp_path / "inner.vrt", driver="VRT")
    text = (tmp_path / "inner.vrt").read_text()
    for name, source in (("middle.vrt", "inner.vrt"), ("outer.vrt", "middle.vrt")):
        nested = text.replace(f"/vsizip/{tmp_path}/a.zip/", f"{tmp_path}/")
        (tmp_path / name).write_text(nested.replace("a.tif", source))
    [before] = open_imagery(tmp_path / "outer.vrt")
    assert open_imagery(tmp_path / "outer.vrt") == [before]
    write_source(RGB // 2)
    assert open_imagery(tmp_path / "outer.vrt")[0].fingerprint != before.fingerprint


def test_latin_1_names_with_a_world_file(tmp_path):
    directory = tmp_path / os.fsdecode(b"donn\xe9es & 100%")
    directory.mkdir()
    write_raster(tmp_path / "a.tif", RGB, profile="baseline", tfw="yes")
    for suffix in (b".tif", b".tfw"):
        source = tmp_path / f"a{suffix.decode()}"
        source.rename(directory / os.fsdecode(b"caf\xe9" + suffix))
    assert compute_error(read_rgba(directory, crs=CRS)).max() == 0


def test_keys_of_plain_scenes_have_the_fields_of_release_0_4(tmp_path):
    [scene] = open_imagery(write_raster(tmp_path / "a.tif", ELEVEN_BITS))
    assert repr(scene).endswith(f"bands=(1, 2, 3), levels={((0, 2040.0),) * 3})")
