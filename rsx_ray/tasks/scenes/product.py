"""A raster made tile by tile: which tiles, their parts, and the GeoTIFF that they become."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import chain, product
from pathlib import Path
from typing import Any

import numpy as np
import shapely

from rsx_ray.errors import RsxError
from rsx_ray.geo import storage
from rsx_ray.geo.area import Area, NamedArea, covered
from rsx_ray.geo.cog import Layout, write_image
from rsx_ray.geo.grid import Window, around
from rsx_ray.tasks.base import Job
from rsx_ray.tasks.pieces import packed, unpacked
from rsx_ray.tasks.scenes.stack import Band, Pixels

Make = Callable[[Window], Pixels]
"""Computes a tile. Its `repr` must change whenever its results do, and it must pickle."""

VERSION = 1
KIND_TAG, VERSION_TAG = "RSX_PRODUCT", "RSX_VERSION"
BLOCK_PX = 256
TILE_BYTES = 2**25
MAX_TILE_PX = 2048
FEWEST_TILES = 8  # so that a small scene too keeps several cores busy
MAX_STRIP_PX = 2**15
MAX_SIDE_PX = 500_000


@dataclass(frozen=True)
class Product:
    job: Job
    window: Window
    layout: Layout
    inputs: Sequence[str]
    report: Mapping[str, Any] = field(default_factory=dict)

    def write(self, paths: Sequence[str], file: Path) -> None:
        pieces = unpacked(self.job, paths, len(self.layout.names), self.layout.dtype)
        if not (first := next(pieces, None)):
            raise RsxError(f"{self.inputs[0]}: holds no data in the area that was asked for.")
        write_image(file, self.window, chain([first], pieces), self.layout)


def marked(kind: str) -> dict[str, str]:
    """The tags by which a later run knows that it may replace a file."""
    return {KIND_TAG: kind, VERSION_TAG: str(VERSION)}


def layout_like(bands: Sequence[Band], dtype: np.dtype, kind: str) -> Layout:
    """For an image with these bands. Without a nodata value, it gets its type's lowest or NaN."""
    nodata = bands[0].nodata
    if nodata is None:
        nodata = math.nan if dtype.kind == "f" else np.iinfo(dtype).min
    return Layout(
        dtype.name,
        nodata,
        names=[band.name for band in bands],
        tags=marked(kind),
        colours=[band.colour for band in bands],
        scaling=[(band.scale, band.offset) for band in bands],
    )


def tile_shape(window: Window, pixel_bytes: int, *, striped: bool = False) -> tuple[int, int]:
    """Square, or as wide as a file whose rows can only be decoded whole."""
    shared_out = max(math.prod(window.shape) // FEWEST_TILES, (2 * BLOCK_PX) ** 2)
    pixels = min(TILE_BYTES // pixel_bytes, MAX_TILE_PX**2, shared_out)
    width = (
        min(window.width, MAX_STRIP_PX) if striped else math.isqrt(pixels) // BLOCK_PX * BLOCK_PX
    )
    width = max(width, BLOCK_PX)
    return max(pixels // width // BLOCK_PX, 1) * BLOCK_PX, width


def tiles_of(window: Window, shape: tuple[int, int], over: Sequence[Window] = ()) -> list[Window]:
    """Given `over`, only those that touch one of these windows."""
    corners: set[tuple[int, ...]] = set()
    for place in over or [window]:
        if all(window.overlap(place).shape):
            spans = zip(window.slices(place), shape, strict=True)
            corners.update(product(*(range(s.start // n * n, s.stop, n) for s, n in spans)))
    return [window.overlap(window.part(col, row, *shape[::-1])) for row, col in sorted(corners)]


def clip(window: Window, area: NamedArea | None, name: str) -> tuple[Window, Area | None]:
    """The part of the window around the area. `name` is the raster's, for messages."""
    found = None
    if area is not None:
        found = Area.over(*area, [window], name)
        inside = found.on_grid[window.grid] & window.box
        window = window.overlap(around(shapely.get_coordinates(inside), window.grid))
    if max(window.shape) > MAX_SIDE_PX:
        raise RsxError(
            f"{name}: the result would span over {MAX_SIDE_PX:,} pixels. Give a smaller --area."
        )
    return window, found


def tiled_job(
    label: str, make: Make, cores: Sequence[Window], area: Area | None, nodata: float, cost: float
) -> Job:
    """`cost` is a pixel's work as a share of a network's, which says when Ray is worth starting."""
    tiles = [(c, area and area.share_of(c)) for c in cores if not area or area.touches(c)]
    settings = storage.digest(VERSION, make, nodata)
    units = {f"{storage.digest(settings, tile)}.part": tile for tile in tiles}
    megapixels = cost * sum(math.prod(core.shape) for core, _ in tiles) / 1e6
    return Job(label, units, partial(_start, make, nodata), megapixels)


def mark_nodata(values: np.ndarray, valid: np.ndarray, nodata: float) -> None:
    """In place. A valid whole number that equals `nodata` moves by 1."""
    marker = values.dtype.type(nodata)
    if values.dtype.kind != "f":
        step = -1 if marker == np.iinfo(values.dtype).max else 1
        np.copyto(values, int(marker) + step, where=values == marker)
    if not valid.all():
        np.copyto(values, marker, where=~valid)


def _start(make: Make, nodata: float) -> Callable[[tuple[Window, bytes | None]], bytes]:
    def pack(tile: tuple[Window, bytes | None]) -> bytes:
        core, share = tile
        values, valid = make(core)
        if share is not None:
            valid &= covered(share, core) > 0
        if not valid.any():
            return b""
        mark_nodata(values, valid, nodata)
        return packed(values)

    return pack
