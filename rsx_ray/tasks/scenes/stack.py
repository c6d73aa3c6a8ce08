"""A scene's bands with their values as stored, from one file or from several."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from affine import Affine
from rasterio import warp
from rasterio.enums import ColorInterp, MaskFlags
from rasterio.io import MemoryFile
from rasterio.windows import Window as FileWindow

from rsx_ray.errors import RsxError
from rsx_ray.geo import storage
from rsx_ray.geo.bands import get_data_bands, group_band_stacks, resolve_alpha_band
from rsx_ray.geo.grid import SNAP_PX, Grid, Window, apply, around, outline
from rsx_ray.geo.radiometry import find_sentinel_pixels
from rsx_ray.geo.scene import (
    RASTER_SUFFIXES,
    Scene,
    inspect_scenes,
    locate,
    open_raster,
    pixels_of,
    require_rectified,
)

MIN_BANDS_FOR_FILL = 3  # fewer bands of a signed type may be an index, where 0 is a value
_ANYWHERE = Affine(2, 0, 0, 0, -2, 0)

Pixels = tuple[np.ndarray, np.ndarray]
"""Values as (bands, height, width), and where all bands hold data."""


@dataclass(frozen=True)
class Band:
    path: str
    number: int
    name: str
    colour: str
    nodata: float | None
    scale: float
    offset: float

    def __str__(self) -> str:
        return f"band {self.number} of {self.path}"


@dataclass(frozen=True)
class Stack:
    """Files that cover the same ground. Their bands follow one another."""

    scenes: tuple[Scene, ...]
    bands: tuple[Band, ...]
    striped: bool

    @property
    def finest(self) -> Scene:
        return min(self.scenes, key=lambda scene: round(scene.pixel_m.prod(), 6))

    @property
    def dtype(self) -> np.dtype:
        return np.result_type(*(scene.dtype for scene in self.scenes))

    def keeping(self, numbers: Sequence[int]) -> Stack:
        """Only these bands, counted from 1 through all files."""
        if not numbers or not set(numbers) <= set(range(1, len(self.bands) + 1)):
            raise RsxError(f"--bands needs numbers from 1 to {len(self.bands)}, such as 1,2,3.")
        bands = tuple(band for number, band in enumerate(self.bands, 1) if number in numbers)
        scenes = (
            replace(scene, bands=tuple(band.number for band in bands if band.path == scene.path))
            for scene in self.scenes
        )
        return replace(self, scenes=tuple(scene for scene in scenes if scene.bands), bands=bands)

    def read(self, window: Window) -> Pixels:
        """A file on other pixels than the window's gives the nearest of its own."""
        values, first = np.zeros((len(self.bands), *window.shape), self.dtype), 0
        valid = np.ones(window.shape, bool)
        for scene in self.scenes:
            valid &= _read_onto(scene, window, values[first : first + len(scene.bands)])
            first += len(scene.bands)
        return values, without_fill(values, valid)


def placed_scenes(paths: storage.Paths, what: str, *, but: str) -> list[Scene]:
    """A folder or a glob never gives the output, `but`."""
    files = storage.expand(paths, RASTER_SUFFIXES, what)
    if but not in storage.absolute_all(paths):
        files = [file for file in files if file != but] or files
    scenes = inspect_scenes(files)
    for scene in scenes:
        if not scene.is_placed:
            raise RsxError(
                f"{scene.path}: has no georeferencing, or no CRS. Assign them with `gdal_edit`."
            )
    return locate(scenes)


def open_stacks(paths: storage.Paths, what: str, *, but: str) -> list[Stack]:
    """One stack for each piece of ground."""
    scenes = placed_scenes(paths, what, but=but)
    for scene in scenes:
        with open_raster(scene.path) as file:
            require_rectified(scene, file)
    return [stack_of(group) for group in group_band_stacks(scenes)]


def stack_of(scenes: Sequence[Scene]) -> Stack:
    kept, bands, striped = [], [], False
    for scene in scenes:
        with open_raster(scene.path, unrectified=not scene.is_placed) as file:
            if scene.dtype.startswith("complex") or ColorInterp.palette in file.colorinterp:
                raise RsxError(
                    f"{scene.path}: holds a palette's indices or complex numbers, not measurements."
                    " Leave it out, or expand a picture with `gdal_translate -expand rgb`."
                )
            scene = resolve_alpha_band(scene, file)
            tags = (tag.name.replace("alpha", "undefined") for tag in file.colorinterp)
            names = (name or "" for name in file.descriptions)
            facts = zip(
                file.indexes, names, tags, file.nodatavals, file.scales, file.offsets, strict=True
            )
            data_bands = get_data_bands(scene, file)
            own = [Band(scene.path, *fact) for fact in facts if fact[0] in data_bands]
            striped |= file.block_shapes[0][1] == file.width
        kept.append(replace(scene, bands=tuple(band.number for band in own)))
        bands += own
    return Stack(tuple(kept), tuple(bands), striped)


def reach(scene: Scene, grid: Grid) -> Window:
    return around(grid.to_pixels(scene.outline(grid.crs)), grid)


def read_box(file: Any, scene: Scene, box: FileWindow, out: np.ndarray) -> np.ndarray:
    """Fill `out` with `scene.bands` of the open `file`, and return the validity mask."""
    file.read(scene.bands, window=box, out=out)
    valid = np.ones(out.shape[1:], bool)
    flags = file.mask_flag_enums[scene.bands[0] - 1]
    if scene.alpha_band:
        valid &= file.read(scene.alpha_band, window=box) > 0
    if MaskFlags.per_dataset in flags and MaskFlags.alpha not in flags:
        valid &= file.read_masks(scene.bands[0], window=box) > 0
    for band, values in zip(scene.bands, out, strict=True):
        nodata, kind = file.nodatavals[band - 1], np.dtype(file.dtypes[band - 1])
        if kind.kind == "f" or (kind.kind == "i" and nodata is None):
            valid &= ~find_sentinel_pixels(values)
        if nodata is not None and kind.kind == "f":
            valid &= values != kind.type(nodata)
        elif nodata is not None and nodata.is_integer():
            valid &= values != int(nodata)
    return valid


def without_fill(values: np.ndarray, valid: np.ndarray) -> np.ndarray:
    """Products are often filled with black, and not tagged."""
    if (len(values) >= MIN_BANDS_FOR_FILL or values.dtype.kind == "u") and not values[0].all():
        valid &= values.any(axis=0)
    return valid


@contextmanager
def in_memory(
    values: np.ndarray, transform: Affine = _ANYWHERE, crs: str | None = None
) -> Iterator[str]:
    """Yield a name under which GDAL finds (bands, height, width) as a raster."""
    count, height, width = values.shape
    options = {"interleave": "band", "photometric": "minisblack", "blockysize": min(height, 64)}
    with MemoryFile(ext=".tif") as memory:
        with memory.open(
            "GTiff", width, height, count, crs, transform, values.dtype, **options
        ) as file:
            file.write(values)
        yield memory.name


def _read_onto(scene: Scene, window: Window, out: np.ndarray) -> np.ndarray:
    whole, valid = pixels_of(scene), np.zeros(window.shape, bool)
    corners = scene.from_crs(window.outline(), window.grid.crs)
    wanted = around(corners, whole.grid)
    own = outline(np.array([0, 0, window.width, window.height]))
    aligned = np.abs(corners - apply(Affine.translation(*wanted.origin), own)).max() < SNAP_PX
    part = whole.overlap(wanted if aligned else wanted.grown(2))
    if not all(part.shape):
        return valid
    box = FileWindow(part.col, part.row, part.width, part.height)
    with open_raster(scene.path) as file:
        if aligned:
            rows, cols = wanted.slices(part)
            valid[rows, cols] = read_box(file, scene, box, out[:, rows, cols])
            return valid
        source = np.empty((len(out) + 1, *part.shape), out.dtype)
        source[-1] = read_box(file, scene, box, source[:-1])
    target = np.zeros((len(source), *window.shape), out.dtype)
    places = {"src_transform": part.transform, "dst_transform": window.transform}
    warp.reproject(source, target, src_crs=scene.crs, dst_crs=window.grid.crs, **places)
    out[:] = target[:-1]
    return target[-1] > 0
