"""Read the selected bands of a scene as stored, with their validity mask."""

from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

import cv2
import numpy as np
from rasterio.enums import ColorInterp, MaskFlags, Resampling
from rasterio.vrt import WarpedVRT
from rasterio.windows import Window as FileWindow

from rsx_ray.geo.radiometry import FILL_PX, find_sentinel_pixels, find_solid_regions
from rsx_ray.geo.scene import Scene, open_raster


def read_pixels(
    scene: Scene, dataset: Any, box: FileWindow, shape: tuple[int, int]
) -> tuple[np.ndarray, np.ndarray]:
    """Return (bands, height, width) values, and a uint8 mask that is 255 where they hold data."""
    if scene.band_files:
        values, valid = _read_band_files(scene, box, shape)
    else:
        values, valid = _read_file(scene, dataset, box, shape)
    for band in values if values.dtype.kind != "u" else ():
        is_sentinel = find_sentinel_pixels(band)
        if shape != (box.height, box.width) and is_sentinel.any():
            # GDAL averages an untagged value into the pixels along its edge.
            is_untagged = is_sentinel & np.isfinite(band) & (valid > 0)
            valid[cv2.dilate(is_untagged.view(np.uint8), np.ones((3, 3), np.uint8)) > 0] = 0
        valid[is_sentinel] = 0
    for fill_value in (0, *scene.fill_values):
        if (fill := find_solid_regions(values, fill_value)).any():
            # Grown past its own edge, over the fringe that compression and resampling leave.
            valid[cv2.dilate(fill, np.ones((FILL_PX + 4, FILL_PX + 4), np.uint8)) > 0] = 0
    return values, valid


def read_full_resolution(scene: Scene, box: FileWindow) -> tuple[np.ndarray, np.ndarray]:
    """Open `scene`, and return `read_pixels` of `box` without resampling."""
    with open_raster(scene.path) as dataset:
        return read_pixels(scene, dataset, box, (box.height, box.width))


def _read_band_files(
    scene: Scene, box: FileWindow, shape: tuple[int, int]
) -> tuple[np.ndarray, np.ndarray]:
    bands = []
    valid = np.full(shape, 255, np.uint8)
    for source in scene.band_files:
        with ExitStack() as stack:
            dataset = stack.enter_context(open_raster(source.path))
            if _get_grid(source) != _get_grid(scene):
                warped = WarpedVRT(dataset, src_crs=source.crs, **_get_grid(scene))
                dataset = stack.enter_context(warped)
            values, source_valid = _read_file(source, dataset, box, shape)
        bands.append(values[0])
        valid &= source_valid
    return np.stack(bands), valid


def _get_grid(scene: Scene) -> dict[str, Any]:
    return {name: getattr(scene, name) for name in ("crs", "transform", "width", "height")}


def _read_file(
    scene: Scene, dataset: Any, box: FileWindow, shape: tuple[int, int]
) -> tuple[np.ndarray, np.ndarray]:
    is_paletted = dataset.colorinterp[scene.bands[0] - 1] == ColorInterp.palette
    resampling = Resampling.nearest if is_paletted else Resampling.average
    options = {"window": box, "resampling": resampling}
    values = dataset.read(scene.bands, out_shape=(len(scene.bands), *shape), **options)

    flags = dataset.mask_flag_enums[scene.bands[0] - 1]
    valid = np.full(shape, 255, np.uint8)
    if scene.alpha_band:  # GDAL's mask reflects it on 2 and 4 bands only
        valid[dataset.read(scene.alpha_band, out_shape=shape, **options) == 0] = 0
    if MaskFlags.all_valid not in flags and MaskFlags.alpha not in flags:
        bands: Sequence[int] = scene.bands[:1] if MaskFlags.per_dataset in flags else scene.bands
        masks = dataset.read_masks(bands, out_shape=(len(bands), *shape), **options)
        valid &= cv2.inRange(masks.max(axis=0), 128, 255)
    if is_paletted:
        table = dataset.colormap(scene.bands[0])
        colors = np.array([table.get(i, (0, 0, 0, 0)) for i in range(max(table) + 1)], np.uint8)
        *rgb, opacity = cv2.split(colors.take(values[0], axis=0, mode="clip"))
        return np.stack(rgb), np.where(opacity > 0, valid, 0)
    return values, valid
