"""Band stacks, and known sites at the edge of the imagery."""

import geopandas
import numpy as np
import pytest
import shapely

from rsx_ray.api.chips import cut_chips
from rsx_ray.demo.town import CRS
from rsx_ray.tasks.waste.sets import read_chip, read_set
from tests.helpers import PLACE, write_raster

PIXELS = np.random.default_rng(0).integers(1, 256, (200, 200, 3), np.uint8)
OPTIONS = {"size_px": 64, "background": 0, "equalise": False}


def write_sites(path, *corners):
    """Write a square of 50 px at each (col, row) of `corners`."""
    boxes = [shapely.box(*(PLACE @ (c, r + 50)), *(PLACE @ (c + 50, r))) for c, r in corners]
    geopandas.GeoSeries(boxes, crs=CRS).to_file(path)
    return path


def test_single_band_files_give_color_chips(tmp_path):
    for index, color in enumerate(("red", "green", "blue")):
        write_raster(tmp_path / "bands" / f"{color}.tif", PIXELS[..., index])
    sites = write_sites(tmp_path / "sites.gpkg", (17, 17))
    cut_chips(tmp_path / "bands", sites=sites, out=tmp_path / "set", **OPTIONS)
    [chip] = read_set(tmp_path / "set")
    assert (read_chip(chip.path) == PIXELS[10:74, 10:74]).all()


@pytest.mark.parametrize("is_padded", [False, True])
def test_site_mostly_off_the_imagery_is_left_out_and_counted(tmp_path, caplog, is_padded):
    pixels = np.pad(PIXELS, ((0, 0), (0, 100 * is_padded), (0, 0)))
    imagery = write_raster(tmp_path / "a.tif", pixels)
    sites = write_sites(tmp_path / "sites.gpkg", (160, 10), (196, 120))
    counts = cut_chips(imagery, sites=sites, out=tmp_path / "set", **OPTIONS)
    assert (counts["sites"], counts["sites_left_out"]) == (1, 1)
    assert "left out" in caplog.text
