"""Layers of pictures: tiles as they are, and ever coarser copies for wider views."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from rsx_ray.geo.grid import (
    UNIT_STEPS,
    WGS84,
    Grid,
    Window,
    apply,
    enclosing,
    extent,
    reproject,
    step_lengths_m,
    unwrapped,
)
from rsx_ray.report.files import Layer, listed, on_map, put
from rsx_ray.report.styles import STYLES, bgra

STEP = 4  # between levels; JPEG decodes at a quarter for little more than reading it
SIDE_PX = 1024
PROBABILITY_STEP = 2  # mask pixels in a side of a pixel of the probability layer
TOP_PX, TOP_PICTURES, MAX_LEVELS = 2**22, 16, 6
THIN_GAIN = 2  # keeps lines visible as they get thinner than a pixel
_CORNERS = np.array([(0, 0), (1, 0), (0, 1), (1, 1)])


@dataclass(frozen=True)
class Picture:
    window: Window
    anchor: tuple[int, int]
    """The corner of its tile. Pictures are grouped by it, so that groups never overlap."""
    file: str


def imagery_layer(folder: Path, tiles: Iterable[tuple[Window, Window, Callable]]) -> Layer:
    """From each tile's core, the window of its JPEG, and a function that reads that."""

    def stored(tile: tuple[Window, Window, Callable]) -> Picture:
        core, window, read = tile
        return Picture(window, (core.col, core.row), put(folder, read().tobytes(), ".jpg"))

    with ThreadPoolExecutor(4) as pool:
        pictures = list(pool.map(stored, tiles))
    return {"kind": "imagery", "levels": pyramid(folder, pictures)}


def render_probability_layer(
    directory: Path, tiles: Iterable[tuple[Window, Window, Callable]]
) -> Layer:
    """Return the layer of each tile's core, window and function that reads its uint8 mask."""
    colors = [bgra(color, 0.35 + 0.15 * i) for i, color in enumerate(STYLES["probability"].colours)]
    classes = np.digitize(np.arange(256) / 255, STYLES["probability"].breaks)
    palette = np.array([(0,) * 4, *colors], np.uint8)[classes].view(np.uint32)

    def render_tile(tile: tuple[Window, Window, Callable]) -> Picture:
        core, window, read_mask = tile
        window = _coarser(window, PROBABILITY_STEP)
        mask = cv2.resize(read_mask(), window.shape[::-1], interpolation=cv2.INTER_AREA)
        anchor = core.col // PROBABILITY_STEP, core.row // PROBABILITY_STEP
        return Picture(window, anchor, _encoded(directory, palette[mask].view(np.uint8)))

    with ThreadPoolExecutor(4) as pool:
        pictures = list(pool.map(render_tile, tiles))
    return {"kind": "probability", "levels": pyramid(directory, pictures)}


def density_layer(folder: Path, tiles: Iterable[tuple[Window, np.ndarray]]) -> Layer:
    """From each tile's core and its cells, as `traces.density` gives them."""
    ramp = STYLES["density"].colours
    colours = np.array([(0,) * 4, *(bgra(c, 0.4 + 0.08 * i) for i, c in enumerate(ramp))])
    pictures = []
    for core, cells in tiles:
        if cells.any():
            cell_px = core.width // cells.shape[1]
            grid = Grid(core.grid.crs, core.grid.resolution_m * cell_px)
            window = Window(grid, core.row // cell_px, core.col // cell_px, *cells.shape)
            pictures.append(
                drawn(folder, window, colours.astype(np.uint8).take(cells, 0, mode="clip"))
            )
    return {"kind": "density", "levels": pyramid(folder, pictures)}


def drawn(folder: Path, window: Window, pixels: np.ndarray) -> Picture:
    """`pixels` are BGR, or BGRA and premultiplied."""
    return Picture(window, (window.col, window.row), _encoded(folder, pixels))


def pyramid(folder: Path, pictures: list[Picture]) -> list[dict[str, Any]]:
    """Each level is made from the files of the one before, so few pixels are held at a time."""
    levels = [pictures] if pictures else []
    with ThreadPoolExecutor(4) as pool:
        while len(levels) < MAX_LEVELS and not _is_light(pictures):
            groups, side = defaultdict(list), SIDE_PX * STEP ** len(levels)
            for picture in pictures:
                groups[picture.window.grid, *(at // side for at in picture.anchor)].append(picture)
            pictures = list(pool.map(partial(_joined, folder), groups.values()))
            levels.append(pictures)
    return [
        {"pixel_m": _pixel_m(level[0].window), "chunks": list(map(_chunk, level))}
        for level in levels
    ]


def _is_light(pictures: list[Picture]) -> bool:
    pixels = sum(math.prod(picture.window.shape) for picture in pictures)
    return pixels <= TOP_PX and len(pictures) <= TOP_PICTURES


def _joined(folder: Path, pictures: list[Picture]) -> Picture:
    windows = [_coarser(picture.window) for picture in pictures]
    window, is_jpeg = enclosing(windows), pictures[0].file.endswith(".jpg")
    canvas = np.zeros((*window.shape, 3 if is_jpeg else 4), np.uint8)
    for picture, its in zip(pictures, windows, strict=True):
        content = np.fromfile(folder / picture.file, np.uint8)
        if is_jpeg:
            pixels = cv2.imdecode(content, cv2.IMREAD_REDUCED_COLOR_4)
        else:
            pixels = cv2.imdecode(content, cv2.IMREAD_UNCHANGED)
            pixels = cv2.cvtColor(pixels, cv2.COLOR_RGBA2mRGBA)
            pixels = cv2.resize(pixels, its.shape[::-1], interpolation=cv2.INTER_AREA)
            pixels = pixels * np.minimum(THIN_GAIN, 255 / pixels[..., 3:].clip(1))
        canvas[window.slices(its)] = pixels
    return Picture(window, pictures[0].anchor, _encoded(folder, canvas))


def _coarser(window: Window, step: int = STEP) -> Window:
    grid = Grid(window.grid.crs, window.grid.resolution_m * step)
    corner = ((at + step // 2) // step for at in (window.row, window.col))
    return Window(grid, *corner, *(math.ceil(side / step) for side in window.shape))


def _encoded(folder: Path, pixels: np.ndarray) -> str:
    if pixels.shape[2] == 3:
        content = cv2.imencode(".jpg", pixels, [cv2.IMWRITE_JPEG_QUALITY, 75])[1]
        return put(folder, content.tobytes(), ".jpg")
    content = cv2.imencode(".png", cv2.cvtColor(pixels, cv2.COLOR_mRGBA2RGBA))[1]
    return put(folder, content.tobytes(), ".png")


def _lonlat(window: Window, xy_px: np.ndarray) -> np.ndarray:
    return unwrapped(reproject(apply(window.transform, xy_px), window.grid.crs, WGS84))


def _pixel_m(window: Window) -> float:
    return float(step_lengths_m(_lonlat(window, UNIT_STEPS))[0].round(3))


def _chunk(picture: Picture) -> dict[str, Any]:
    corners = on_map(_lonlat(picture.window, _CORNERS * picture.window.shape[::-1]))
    return {"file": picture.file, "box": listed(extent(corners)), "corners": listed(corners)}
