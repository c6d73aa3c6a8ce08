"""Rasters that mark a class: label masks and probability maps."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any

import cv2
import numpy as np
import shapely
from rasterio.enums import Resampling
from rasterio.features import shapes
from rasterio.windows import Window as FileWindow

from rsx_ray.errors import RsxError
from rsx_ray.geo import storage
from rsx_ray.geo.coverage import sample_windows
from rsx_ray.geo.grid import Window
from rsx_ray.geo.scene import Scene, inspect_scenes, locate, open_raster
from rsx_ray.geo.warp import warp

SAMPLE_CELLS = 64
MAX_CLASS_ID = 16


def open_masks(
    files: Sequence[str], *, imagery: Sequence[Scene] = (), crs: str | None = None
) -> list[Scene]:
    """Masks, each with its own scale. One with no place takes that of the image of its name."""
    by_name = {storage.stem(scene.path).lower(): scene for scene in imagery}
    masks = []
    for mask in inspect_scenes(files, crs=crs):
        if not mask.is_placed:
            twin = imagery[0] if len(imagery) == 1 else by_name.get(storage.stem(mask.path).lower())
            if twin is None or (twin.width, twin.height) != (mask.width, mask.height):
                raise RsxError(
                    f"{mask.path}: has no georeferencing, and no image has its name and size. "
                    "Name each mask as its image is named."
                )
            mask = replace(mask, crs=twin.crs, transform=twin.transform)
        masks.append(replace(mask, levels=((0, _full_value(mask)),)))
    return locate(masks)


def read_mask(masks: Iterable[Scene], window: Window) -> tuple[np.ndarray, np.ndarray]:
    """Where the window is marked, and where the masks say anything at all."""
    pixels = warp(masks, window, _decode, channels=2)
    return pixels[..., 0] > 127, pixels[..., 1] > 0


def read_patches(masks: Sequence[Scene], window: Window) -> tuple[np.ndarray, np.ndarray]:
    """The marked patches as polygons in the grid's CRS, and where the masks say anything."""
    marked, known = read_mask(masks, window)
    found = shapes(marked.view(np.uint8), marked, transform=window.transform)
    polygons = np.array([shapely.geometry.shape(patch) for patch, _ in found], object)
    step_m = max(window.grid.resolution_m, *(mask.pixel_m.max() for mask in masks))
    return shapely.simplify(polygons, step_m / 2), known


def _full_value(mask: Scene) -> float:
    """The value that means "certainly": 1, 100 and 255 are all common."""
    with open_raster(mask.path) as dataset:
        if dataset.scales[0] != 1:
            return 1 / dataset.scales[0]
        largest = max(
            (
                float(np.nan_to_num(dataset.read(1, window=box, masked=True).filled(0)).max())
                for _, box in islice(sample_windows([mask]), SAMPLE_CELLS)
            ),
            default=0,
        )
    return largest if largest > MAX_CLASS_ID else 1


def _decode(mask: Scene, dataset: Any, box: FileWindow, shape: tuple[int, int]) -> np.ndarray:
    assert mask.levels
    where = {"window": box, "out_shape": shape, "resampling": Resampling.nearest}
    values = dataset.read(1, **where)
    known = np.full(shape, 255, np.uint8)
    if dataset.nodata != 0:  # rasterising tools often tag the background as nodata
        known[dataset.read_masks(1, **where) == 0] = 0
    return cv2.merge([np.where(values >= mask.levels[0][1] / 2, known, 0), known])
