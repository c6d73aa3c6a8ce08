import pytest

from rsx_ray.geo.scene import gdal_env
from rsx_ray.tasks.scenes import product


@pytest.fixture(autouse=True)
def small_tiles(monkeypatch):
    """So that a small raster has seams to show."""
    monkeypatch.setattr(product, "BLOCK_PX", 96)
    monkeypatch.setattr(product, "MAX_TILE_PX", 96)


@pytest.fixture(autouse=True)
def no_aws_sessions():
    """The tests' own calls of rasterio would each build one."""
    with gdal_env():
        yield
