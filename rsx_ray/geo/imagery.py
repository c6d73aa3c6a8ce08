"""Any imagery as 8-bit RGBA: which bands, how bright, and where there is no data."""

import logging
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Any

import cv2
import numpy as np
from rasterio.windows import Window as FileWindow

from rsx_ray.errors import RsxError
from rsx_ray.geo import storage
from rsx_ray.geo.bands import (
    find_labeled_rgb,
    get_data_bands,
    group_band_stacks,
    parse_color_label,
    resolve_alpha_band,
)
from rsx_ray.geo.calibration import calibrate_scenes
from rsx_ray.geo.grid import Window
from rsx_ray.geo.pixels import read_pixels
from rsx_ray.geo.radiometry import stretch_band
from rsx_ray.geo.scene import (
    RASTER_SUFFIXES,
    Scene,
    inspect_scenes,
    locate,
    open_raster,
    require_rectified,
)
from rsx_ray.geo.warp import warp

log = logging.getLogger(__name__)

MAX_UPSAMPLING = 5
WORLDVIEW_BAND_COUNT = 8
WORLDVIEW_RGB = (5, 3, 2)
MAX_STACK_OFFSET = 0.02  # of the extent; single-band files offset by more are overlapping frames


@dataclass(frozen=True)
class _BandLayout:
    """The bands of one file, or of a stack of single-band `files`."""

    files: tuple[Scene, ...]
    names: tuple[str, ...]
    tags: tuple[str, ...]
    data_bands: tuple[int, ...]


def open_scenes(
    paths: storage.Paths,
    what: str,
    *,
    resolution_m: float | None,
    crs: str | None,
    pixel_size_m: float | None,
) -> list[Scene]:
    """Rasters with their places, checked to be fine enough for `resolution_m`."""
    files = storage.expand(paths, RASTER_SUFFIXES, what)
    scenes = locate(inspect_scenes(files, crs=crs), pixel_size_m=pixel_size_m)
    for scene in scenes:
        if resolution_m and scene.pixel_m.max() > MAX_UPSAMPLING * resolution_m:
            raise RsxError(
                f"{scene.path}: its pixels are {scene.pixel_m.max():.4g} m wide, too coarse for a "
                f"model that works at {resolution_m:g} m. "
                f"Use {what} of {MAX_UPSAMPLING * resolution_m:g} m or finer."
            )
    return scenes


def open_imagery(
    paths: storage.Paths,
    *,
    resolution_m: float | None = None,
    bands: Sequence[int] | None = None,
    crs: str | None = None,
    pixel_size_m: float | None = None,
) -> list[Scene]:
    """The scenes of one mosaic, checked to be usable at `resolution_m`."""
    scenes = open_scenes(
        paths, "imagery", resolution_m=resolution_m, crs=crs, pixel_size_m=pixel_size_m
    )
    with ThreadPoolExecutor(8) as pool:
        layouts = _stack_layouts(list(pool.map(_read_layout, scenes)))
    scenes = []
    unordered_paths = set()
    worldview_paths = []
    for layout in layouts:
        selected = _find_stated_bands(layout, bands)
        is_worldview = len(layout.data_bands) == WORLDVIEW_BAND_COUNT
        guessed = WORLDVIEW_RGB if is_worldview else layout.data_bands[:3]
        scenes.append(_select_bands(layout, selected or guessed))
        if not selected and is_worldview:
            worldview_paths.append(scenes[-1].path)
        elif not selected:
            unordered_paths.add(scenes[-1].path)
    if worldview_paths:
        log.warning(
            "%s: of 8 bands, %s are taken as red, green, blue. "
            "If that is wrong, give --bands R,G,B.",
            worldview_paths[0],
            WORLDVIEW_RGB,
        )
    return calibrate_scenes(scenes, unordered_paths)


def read_imagery(scenes: Iterable[Scene], window: Window) -> np.ndarray:
    """The window as uint8 RGBA. Pixels with no data are 0 in all four channels."""
    return warp(scenes, window, _decode, channels=4)


def _read_layout(scene: Scene) -> _BandLayout:
    if scene.dtype.startswith("complex"):
        raise RsxError(f"{scene.path}: holds complex numbers. Give optical imagery.")
    with open_raster(scene.path) as dataset:
        require_rectified(scene, dataset)
        scene = resolve_alpha_band(scene, dataset)
        return _BandLayout(
            (scene,),
            names=tuple((name or "").strip().lower() for name in dataset.descriptions),
            tags=tuple(tag.name for tag in dataset.colorinterp),
            data_bands=tuple(get_data_bands(scene, dataset)),
        )


def _stack_layouts(layouts: list[_BandLayout]) -> list[_BandLayout]:
    """Merge three or more single-band files of one extent into one layout, at the first's index."""
    by_path = {layout.files[0].path: layout for layout in layouts}
    single_band_files = [
        layout.files[0]
        for layout in layouts
        if layout.data_bands == (1,) and layout.tags[0] != "palette"
    ]
    for files in group_band_stacks(single_band_files):
        if len(files) < 3 or not all(_has_same_extent(files[0], file) for file in files[1:]):
            continue
        names = tuple(by_path[file.path].names[0] for file in files)
        file_labels = tuple(parse_color_label(file.path) for file in files)
        by_path[files[0].path] = _BandLayout(
            tuple(files),
            names=names if find_labeled_rgb(names) else file_labels,
            tags=tuple(by_path[file.path].tags[0] for file in files),
            data_bands=tuple(range(1, len(files) + 1)),
        )
        for file in files[1:]:
            del by_path[file.path]
    return list(by_path.values())


def _has_same_extent(first: Scene, second: Scene) -> bool:
    size = np.array([first.width, first.height])
    xy = first.from_crs(second.outline(first.crs), first.crs) / size
    return bool(np.abs([xy.min(axis=0), xy.max(axis=0) - 1]).max() <= MAX_STACK_OFFSET)


def _find_stated_bands(
    layout: _BandLayout, requested: Sequence[int] | None
) -> tuple[int, ...] | None:
    """Return the bands to read, or None if neither `requested` nor the metadata determine them."""
    band_count = len(layout.tags)
    if requested:
        if len(requested) not in (1, 3) or not all(1 <= band <= band_count for band in requested):
            raise RsxError(
                f"{layout.files[0].path}: has {band_count} bands, so --bands needs one or three "
                f"numbers from 1 to {band_count}, not {','.join(map(str, requested))}."
            )
        return tuple(requested)
    if named := find_labeled_rgb(layout.names):
        return named
    # Writers tag the first three of more bands as RGB whatever they hold.
    tagged = find_labeled_rgb(layout.tags)
    if tagged and (tagged != (1, 2, 3) or len(layout.data_bands) == 3 or "nir" in layout.tags):
        return tagged
    if len(layout.data_bands) > 3 or len(layout.files) > 1:
        return None
    return layout.data_bands if len(layout.data_bands) == 3 else layout.data_bands[:1]


def _select_bands(layout: _BandLayout, bands: tuple[int, ...]) -> Scene:
    if len(layout.files) == 1:
        return replace(layout.files[0], bands=bands)
    files = tuple(layout.files[band - 1] for band in bands)
    finest = min(files, key=lambda file: round(file.pixel_m.prod(), 6))
    dtype = np.result_type(*(file.dtype for file in files)).name
    return replace(finest, bands=bands, band_files=files, dtype=dtype).with_key(files)


def _decode(
    scene: Scene, dataset: Any, box: FileWindow, shape: tuple[int, int]
) -> np.ndarray | None:
    values, valid = read_pixels(scene, dataset, box, shape)
    if not valid.any():
        return None
    bands = list(values)
    if scene.levels and values.dtype != np.uint8:
        bands = [stretch_band(b, *level) for b, level in zip(bands, scene.levels, strict=True)]
    rgba = cv2.merge([*(bands * 3)[:3], valid])
    return rgba if valid.all() else cv2.copyTo(rgba, valid)
