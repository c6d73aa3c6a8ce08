import cv2
import numpy as np
import pytest
import rasterio
from affine import Affine
from hypothesis import given
from hypothesis import strategies as st
from rasterio.control import GroundControlPoint
from rasterio.enums import ColorInterp

from rsx_ray import RsxError
from rsx_ray.demo.town import CRS
from rsx_ray.geo.grid import Grid, Window, enclosing
from rsx_ray.geo.imagery import open_imagery, read_imagery
from rsx_ray.geo.tiling import plan_tiles
from tests.helpers import PLACE, warped, write_raster

WINDOW = Window(Grid(CRS, 1.0), -5_000_000, 500_000, 200, 200)
NOISE = np.random.default_rng(0).integers(1, 256, (200, 200, 3), np.uint8)
SMOOTH = cv2.resize(NOISE[:10, :10], (200, 200), interpolation=cv2.INTER_LINEAR)


def read(path, window=WINDOW, **options):
    return read_imagery(open_imagery(path, resolution_m=1, **options), window).astype(int)


def read_all(path, **options):
    scenes = open_imagery(path, resolution_m=1, **options)
    tiles = plan_tiles(scenes, resolution_m=1, size_px=64, halo_px=0)
    return read_imagery(scenes, enclosing([tile.core for tile in tiles]))


def test_an_aligned_scene_is_read_exactly(tmp_path):
    pixels = read(write_raster(tmp_path / "a.tif", NOISE), WINDOW.grown(3))
    assert (pixels[3:-3, 3:-3, :3] == NOISE).all()
    assert (pixels[..., 3] == 255).sum() == 200 * 200
    assert not pixels[:3].any()


@pytest.mark.parametrize(
    ("crs", "resolution"), [(CRS, 0.3), (CRS, 2), ("EPSG:3857", 0.7), ("EPSG:4326", 1e-5)]
)
def test_a_copy_that_gdal_warped_comes_back_in_place(tmp_path, crs, resolution):
    copy = warped(write_raster(tmp_path / "a.tif", SMOOTH), tmp_path / "b.tif", crs, resolution)
    assert np.abs(read(copy)[..., :3] - SMOOTH)[8:-8, 8:-8].mean() < 0.8  # half a pixel gives 2


def test_south_up_and_control_points(tmp_path):
    flipped = write_raster(tmp_path / "a.tif", NOISE[::-1], PLACE @ Affine(1, 0, 0, 0, -1, 200))
    assert (read(flipped)[..., :3] == NOISE).all()
    points = [GroundControlPoint(r, c, *(PLACE @ (r, c))) for r in (0, 200) for c in (0, 200)]
    turned = write_raster(tmp_path / "b.tif", SMOOTH.transpose(1, 0, 2), None, gcps=points)
    assert np.abs(read(turned)[..., :3] - SMOOTH)[2:-2, 2:-2].mean() < 0.8


@given(st.integers(1, 199), st.integers(1, 199), st.floats(0, 1))
def test_four_files_read_as_one(tmp_path_factory, row, col, shift):
    folder, place = tmp_path_factory.mktemp("split"), PLACE @ Affine.translation(shift, shift / 2)
    for top, bottom in ((0, row), (row, 200)):
        for left, right in ((0, col), (col, 200)):
            corner = place @ Affine.translation(left, top)
            write_raster(folder / f"parts/{top}_{left}.TIF", NOISE[top:bottom, left:right], corner)
    whole = read(write_raster(folder / "whole.tif", NOISE, place))
    assert np.abs(read(folder / "parts") - whole)[1:-1, 1:-1].max() <= 3


def test_the_first_scene_wins_and_the_next_fills_its_holes(tmp_path):
    top = np.full((200, 200, 3), 50, np.uint8)
    top[:, 100:] = 9
    files = write_raster(tmp_path / "b.tif", top, nodata=9), write_raster(tmp_path / "a.tif", NOISE)
    pixels = read(files)[..., :3]
    assert (pixels[:, :100] == 50).all()
    assert (pixels[:, 100:] == NOISE[:, 100:]).all()


@pytest.mark.parametrize("kind", ["nodata", "alpha", "fifth band", "mask", "nan", "black"])
def test_every_way_to_mark_missing_ground(tmp_path, kind):
    pixels, path = NOISE.copy(), tmp_path / "a.tif"
    alpha = np.tile(np.where(np.arange(200) < 60, 0, 255).astype(np.uint8), (200, 1))
    if kind in ("alpha", "fifth band"):
        extra = [NOISE[..., 0]] * (kind != "alpha")
        with rasterio.open(write_raster(path, np.dstack([pixels, *extra, alpha])), "r+") as file:
            others = [ColorInterp.undefined] * len(extra)
            file.colorinterp = [*map(ColorInterp, (3, 4, 5)), *others, ColorInterp.alpha]
    elif kind == "mask":
        with rasterio.open(write_raster(path, pixels), "r+") as file:
            file.write_mask(alpha)
    else:
        fill = {"nodata": np.uint8(255), "nan": np.float32("nan"), "black": np.uint8(0)}[kind]
        pixels = np.where(alpha[..., None], pixels, fill)
        write_raster(path, pixels, nodata=255 if kind == "nodata" else None)
    result = read(path)
    assert not result[:, :60].any()
    assert result[:, 63:, 3].all()


def test_small_black_shadows_are_ground(tmp_path):
    pixels = NOISE.copy()
    pixels[50:55, 50:90] = 0
    assert read(write_raster(tmp_path / "a.tif", pixels))[..., 3].all()


def test_deep_scenes_share_one_stretch(tmp_path):
    deep = NOISE.astype(np.uint16) * 8
    deep[:, :100] //= 4  # a dark file must stay dark beside a bright one
    write_raster(tmp_path / "a.tif", deep[:, :100])
    write_raster(tmp_path / "b.tif", deep[:, 100:], PLACE @ Affine.translation(100, 0))
    assert np.abs(read(tmp_path)[..., :3] - deep / 8).max() < 3


def test_a_hazy_scene_is_stretched_to_the_full_range(tmp_path):
    hazy = write_raster(tmp_path / "a.tif", NOISE.astype(np.int16) * 2 + 7000)
    assert np.abs(read(hazy)[..., :3] - NOISE).max() <= 2


def test_bands_come_from_names_tags_or_the_option(tmp_path):
    path = write_raster(tmp_path / "a.tif", NOISE[..., ::-1], photometric="minisblack")
    assert (read(path, bands=[3, 2, 1])[..., :3] == NOISE).all()
    with rasterio.open(path, "r+") as file:
        file.descriptions = "Blue", "Green", "Red"
    assert (read(path)[..., :3] == NOISE).all()
    with pytest.raises(RsxError, match="has 3 bands"):
        read(path, bands=[5, 3, 2])


def test_grey_and_paletted_scenes(tmp_path):
    path = write_raster(tmp_path / "a.tif", NOISE[..., 0])
    assert (read(path)[..., :3] == NOISE[..., :1]).all()
    with rasterio.open(path, "r+") as file:
        file.write_colormap(1, {index: (index, 7, 255 - index, 255) for index in range(256)})
    assert (read(path)[..., 2] == 255 - NOISE[..., 0]).all()


@pytest.mark.parametrize("suffix", ["tif", "png", "jpg"])
def test_a_truncated_file_is_refused_on_opening(tmp_path, suffix):
    path = write_raster(tmp_path / f"cut.{suffix}", NOISE)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(RsxError, match=rf"cut\.{suffix}.*truncated"):
        open_imagery(path)


@pytest.mark.parametrize(
    ("name", "options", "expected"),
    [
        ("awkward/RGBA.uint16.tif", {}, 0.49 * 875 * 567),
        ("awkward/cogeo.tif", {}, 484**2),
        ("awkward/colorado_alpha.tif", {}, 0.89 * 57.4 * 34.8),
        ("awkward/colorado_nodata.tif", {}, 0.97 * 57.4 * 34.8),
        ("awkward/derived_worldfile.png", {"crs": "EPSG:26913"}, 0.97 * 57.4 * 34.8),
        ("black_fill_without_nodata.tif", {}, 0.3 * 202 * 202),
        ("worldview3_8band_uint16.tif", {}, 316 * 389),
        ("awkward/derived_worldfile.png", {}, "no CRS.*--crs"),
        ("awkward/rotated.tif", {}, "no CRS"),
        ("awkward/rotated.tif", {"crs": CRS}, "too coarse"),
        ("awkward/cog_gcps_ovr.tif", {}, "too coarse"),
        ("awkward/float_raster_with_nodata.tif", {}, "too coarse"),
        ("awkward/rgb-byte-tenth.tif", {}, "too coarse"),
        ("rpc/qb2_basic1b.tif", {}, "not orthorectified.*rsx scenes ortho"),
    ],
)
def test_real_awkward_rasters(data, name, options, expected):
    """Each gives its true valid area in m², or the true reason why not."""
    if isinstance(expected, str):
        with pytest.raises(RsxError, match=expected):
            read_all(data / "rasters" / name, **options)
    else:
        valid = read_all(data / "rasters" / name, **options)[..., 3] > 0
        assert valid.sum() == pytest.approx(expected, rel=0.08)
