"""The pixels of a chip's file, whatever its format and depth."""

import cv2
import numpy as np
from rasterio.enums import ColorInterp

from rsx_ray.errors import RsxError
from rsx_ray.geo import storage
from rsx_ray.geo.grid import Grid, Window
from rsx_ray.geo.imagery import open_imagery, read_imagery
from rsx_ray.geo.scene import open_raster

MAX_CHIP_PX = 2**26
_PICTURES = frozenset({".jpg", ".jpeg", ".png", ".webp", ".bmp"})
_RGB = (ColorInterp.red, ColorInterp.green, ColorInterp.blue)


def read_chip(path: str, size_px: int | None = None) -> np.ndarray:
    """uint8 RGB, black where it has no data. With `size_px`, its central square at that size."""
    rgb = _picture(path) if storage.suffix(path) in _PICTURES else _raster(path)
    if size_px is None:
        return rgb
    side = min(rgb.shape[:2])
    row, col = ((length - side) // 2 for length in rgb.shape[:2])
    how = cv2.INTER_AREA if side > size_px else cv2.INTER_CUBIC
    square = rgb[row : row + side, col : col + side]
    return cv2.resize(square, (size_px, size_px), interpolation=how)


def _picture(path: str) -> np.ndarray:
    data = np.frombuffer(storage.read_bytes(path), np.uint8)
    pixels = cv2.imdecode(data, cv2.IMREAD_UNCHANGED) if len(data) else None
    if pixels is None:
        raise RsxError(f"{path}: cannot be read as an image. Copy it again, or remove it.")
    if pixels.dtype != np.uint8:
        return _raster(path)
    rgb = cv2.cvtColor(pixels, cv2.COLOR_GRAY2RGB if pixels.ndim == 2 else cv2.COLOR_BGR2RGB)
    if pixels.shape[2:] == (4,):
        rgb[pixels[..., 3] == 0] = 0
    return rgb


def _raster(path: str) -> np.ndarray:
    with open_raster(path) as dataset:
        if dataset.width * dataset.height > MAX_CHIP_PX:
            raise RsxError(f"{path}: is a scene, not a chip. Cut it with `rsx waste chips`.")
        if (dataset.colorinterp, dataset.dtypes[0]) == (_RGB, "uint8") and not dataset.nodata:
            return cv2.merge(list(dataset.read()))
    # Bands, depth and masks are settled as they are for a scene.
    (scene,) = open_imagery(path, pixel_size_m=1)
    grid = Grid(scene.crs, scene.pixel_m.min(), like=scene.transform)
    rgba = read_imagery([scene], Window(grid, 0, 0, scene.height, scene.width))
    return cv2.cvtColor(rgba, cv2.COLOR_RGBA2RGB)
