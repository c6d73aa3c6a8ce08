from types import SimpleNamespace

import numpy as np
import pytest
import rasterio
from affine import Affine
from rasterio.warp import Resampling, reproject

from rsx_ray import RsxError
from rsx_ray.api.scenes import pansharpen_scene
from rsx_ray.cli.main import app
from rsx_ray.demo.town import CRS
from tests.helpers import PLACE, write_raster

WEIGHTS = np.array([0.1, 0.2, 0.3, 0.4])
COARSE = PLACE @ Affine.scale(4)


@pytest.fixture
def pair(tmp_path):
    """Colours that change slowly, under a fine texture of light and shade."""
    y, x = np.mgrid[:160, :200]
    hues = np.dstack([2 + np.sin(x / (15 + 5 * band) + y / 25 * band) for band in range(4)])
    truth = 60 * hues * np.random.default_rng(0).uniform(0.7, 1.3, (160, 200, 1))
    colour = truth.reshape(40, 4, 50, 4, 4).mean(axis=(1, 3))
    paths = {
        "pan": write_raster(tmp_path / "p&<n>.tif", np.rint(truth @ WEIGHTS).astype(np.uint16)),
        "multispectral": write_raster(tmp_path / "ms.tif", np.rint(colour).astype("u2"), COARSE),
        "out": tmp_path / "out.tif",
    }

    def run(**options):
        report = pansharpen_scene(**paths | options)
        with rasterio.open(report["file"]) as file:
            return file.read(masked=True).transpose(1, 2, 0), report

    return SimpleNamespace(truth=truth, colour=colour, run=run, **paths)


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "int16", "float32"])
def test_restores_the_detail_and_finds_the_weights(pair, dtype):
    colour = np.rint(pair.colour).astype(dtype)
    write_raster(pair.multispectral, colour, COARSE, photometric="minisblack")
    found, report = pair.run()
    assert found.dtype == dtype
    assert not found.mask.any()
    assert np.abs(found - pair.truth).mean() < 1.5
    assert np.allclose(report["weights"], WEIGHTS, atol=0.03)


def test_is_brovey_on_grids_that_do_not_line_up(pair):
    place = PLACE @ Affine.translation(-1.3, -2.6) @ Affine.scale(4.1)
    write_raster(pair.multispectral, pair.colour, place)
    smooth = np.zeros((4, 160, 200))
    places = {"src_transform": place, "dst_transform": PLACE, "src_crs": CRS, "dst_crs": CRS}
    reproject(pair.colour.transpose(2, 0, 1), smooth, resampling=Resampling.bilinear, **places)
    smooth = smooth.transpose(1, 2, 0)
    expected = smooth * (np.rint(pair.truth @ WEIGHTS) / smooth.sum(axis=2))[..., None]
    assert np.abs(pair.run(weights=[1] * 4)[0] - expected)[8:-8, 8:-8].max() < 0.01


def test_keeps_names_and_nodata_which_tints_nothing(pair, tmp_path, capsys):
    names, words = ["blue", "green", "red", "n<i>r"], ["scenes", "pansharpen", "--pan", pair.pan]
    pair.colour[10:20, 10:20] = 60_000
    for band, name in enumerate(names):
        pixels = np.rint(pair.colour[..., band]).astype(np.uint16)
        path = write_raster(tmp_path / f"{band}.tif", pixels, COARSE, nodata=60_000)
        with rasterio.open(path, "r+") as file:
            file.descriptions = [name]
        words += ["--multispectral", path]
    words += ["--weights", "0.1,0.2,0.3,0.4", "--out", pair.out]
    app(list(map(str, words)), standalone_mode=False)
    assert "0.1,0.2,0.3,0.4" in capsys.readouterr().out
    with rasterio.open(pair.out) as file:
        assert (file.descriptions, file.nodata) == (tuple(names), 60_000)
        found = file.read(masked=True).transpose(1, 2, 0)
    assert found.mask[40:80, 40:80].all()
    assert found.mask.sum() == 40 * 40 * 4
    assert np.abs(found / pair.truth - 1).max() < 0.25


def test_a_glint_in_the_dark_stays_in_bounds(pair):
    pair.colour[:] = 10
    pair.colour[20, 20] = 2000, 170, 165, 160
    write_raster(pair.multispectral, pair.colour, COARSE)
    found = pair.run(weights=[1] * 4)[0]
    assert 0 < found.min() < found.max() < (pair.truth @ WEIGHTS).max()


def test_s3(pair, bucket):
    urls = {name: f"{bucket.url}/{name}.tif" for name in ("pan", "multispectral")}
    for name, url in urls.items():
        bucket.fs.put(str(getattr(pair, name)), url)
    assert (pair.run(**urls)[0] == pair.run()[0]).all()


def test_bad_requests_are_refused(pair, tmp_path):
    far = write_raster(tmp_path / "far.tif", pair.colour, COARSE @ Affine.translation(99, 0))
    turned = write_raster(tmp_path / "turned.tif", pair.colour, COARSE @ Affine.rotation(5))
    for options, message in [
        ({"pan": pair.multispectral, "multispectral": pair.pan}, "--pan needs one band"),
        ({"multispectral": far}, "does not overlap"),
        ({"multispectral": turned}, "another CRS or rotation"),
        ({"weights": [1, 1]}, "needs 4 numbers"),
        ({"weights": [1, 1, 1, float("nan")]}, "needs 4 numbers"),
        ({"out": pair.pan}, "would be replaced"),
    ]:
        with pytest.raises(RsxError, match=message):
            pair.run(**options)
