"""Metric pixel grids anchored to their CRS's origin, and the choice of that CRS."""

from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
import shapely
from affine import Affine
from pyproj import CRS, Geod, Transformer

WGS84 = "EPSG:4326"
GEOD = Geod(ellps="WGS84")
MAX_SCALE_ERROR = 0.005
SNAP_PX = 1e-3
UNIT_STEPS = np.array([(0, 0), (1, 0), (0, 1)])


def apply(transform: Affine, xy: np.ndarray) -> np.ndarray:
    """An affine transform of points of shape (..., 2)."""
    return np.stack(transform @ (xy[..., 0], xy[..., 1]), axis=-1)


@dataclass(frozen=True, order=True)
class Grid:
    """Square pixels, north up. Pixel (0, 0) has its top left corner at the CRS's origin."""

    crs: str
    resolution_m: float
    like: Affine | None = None
    """A raster's own transform, to have exactly its pixels instead."""

    @property
    def transform(self) -> Affine:
        return self.like or Affine.scale(self.resolution_m, -self.resolution_m)

    def to_map(self, xy_px: np.ndarray) -> np.ndarray:
        return apply(self.transform, xy_px)

    def to_pixels(self, xy: np.ndarray) -> np.ndarray:
        return apply(~self.transform, xy)

    def to_crs(self, xy_px: np.ndarray, crs: str) -> np.ndarray:
        return reproject(self.to_map(xy_px), self.crs, crs)

    def from_crs(self, xy: np.ndarray, crs: str) -> np.ndarray:
        return self.to_pixels(reproject(xy, crs, self.crs))


@dataclass(frozen=True, order=True)
class Window:
    """A rectangle of a grid's pixels."""

    grid: Grid
    row: int
    col: int
    height: int
    width: int

    @property
    def shape(self) -> tuple[int, int]:
        return self.height, self.width

    @property
    def origin(self) -> np.ndarray:
        """The top left corner as (x, y) in the grid's pixels."""
        return np.array([self.col, self.row])

    @property
    def transform(self) -> Affine:
        return self.grid.transform @ Affine.translation(self.col, self.row)

    @property
    def box(self) -> shapely.Polygon:
        """In the grid's pixels."""
        return shapely.box(*self.origin, *(self.origin + self.shape[::-1]))

    def outline(self, crs: str | None = None) -> np.ndarray:
        """Points around the window, by default in the grid's CRS."""
        xy = apply(self.transform, outline(np.array([0, 0, self.width, self.height])))
        return reproject(xy, self.grid.crs, crs or self.grid.crs)

    def grown(self, by_px: int) -> Window:
        size = self.height + 2 * by_px, self.width + 2 * by_px
        return Window(self.grid, self.row - by_px, self.col - by_px, *size)

    def part(self, col: int, row: int, width: int, height: int) -> Window:
        """The window of a rectangle given relative to this one."""
        return replace(self, row=self.row + row, col=self.col + col, height=height, width=width)

    def overlap(self, other: Window) -> Window:
        """The pixels in both; there may be none."""
        row, col = max(self.row, other.row), max(self.col, other.col)
        bottom = min(self.row + self.height, other.row + other.height)
        right = min(self.col + self.width, other.col + other.width)
        return Window(self.grid, row, col, max(bottom - row, 0), max(right - col, 0))

    def slices(self, inner: Window) -> tuple[slice, slice]:
        """Where the part of `inner` that this window holds lies in an array of this window."""
        both = self.overlap(inner)
        row, col = both.row - self.row, both.col - self.col
        return slice(row, row + both.height), slice(col, col + both.width)


def around(xy_px: np.ndarray, grid: Grid) -> Window:
    """The smallest window that holds these points."""
    box = extent(xy_px)
    (col, row), (right, bottom) = np.floor(box[:2] + SNAP_PX), np.ceil(box[2:] - SNAP_PX)
    return Window(grid, int(row), int(col), int(bottom - row), int(right - col))


def enclosing(windows: list[Window]) -> Window:
    """The smallest window around windows of one grid."""
    row, col = min(w.row for w in windows), min(w.col for w in windows)
    bottom, right = max(w.row + w.height for w in windows), max(w.col + w.width for w in windows)
    return Window(windows[0].grid, row, col, bottom - row, right - col)


@lru_cache(maxsize=256)
def _transformer(source: str, target: str) -> Transformer:
    return Transformer.from_crs(source, target, always_xy=True)


def reproject(xy: np.ndarray, source: str, target: str) -> np.ndarray:
    """Points of shape (..., 2) in another CRS, easting or longitude first."""
    if source == target or xy.size == 0:
        return xy
    x, y = _transformer(source, target).transform(xy[..., 0].ravel(), xy[..., 1].ravel())
    return np.stack([x, y], axis=-1).reshape(xy.shape)


def ground_distance_m(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Geodesic distances between rows of (longitude, latitude)."""
    return np.asarray(GEOD.inv(a[:, 0], a[:, 1], b[:, 0], b[:, 1])[2])


def step_lengths_m(lonlat: np.ndarray) -> np.ndarray:
    """How long a step along x and one along y are, from where `UNIT_STEPS` land on Earth."""
    return ground_distance_m(lonlat[[0, 0]], lonlat[1:])


def metric_crs(crs: str, lonlat: np.ndarray) -> str:
    """`crs` if its units are true metres at all these places, or else the local UTM zone."""
    if CRS(crs).is_projected:
        xy = reproject(lonlat, WGS84, crs)
        steps = [reproject(xy + step, crs, WGS84) for step in ((100, 0), (0, 100), (60, 80))]
        scales = np.array([ground_distance_m(lonlat, step) for step in steps]) / 100
        is_contiguous = np.ptp(xy[:, 0]) < np.pi * GEOD.a  # Mercator's x wraps around at 180°
        if is_contiguous and (np.abs(scales - 1) < MAX_SCALE_ERROR).all():
            return crs
    # A mean of directions, so that areas across the antimeridian get a zone beside it.
    lon = np.angle(np.exp(1j * np.radians(lonlat[:, 0])).mean(), deg=True)
    zone = int((lon + 180) // 6) % 60 + 1
    return f"EPSG:{(32600 if lonlat[:, 1].mean() >= 0 else 32700) + zone}"


def outline(boxes: np.ndarray) -> np.ndarray:
    """Points around each (x0, y0, x1, y1) box, enough to follow it into another CRS."""
    per_side = 4
    along = np.arange(per_side) / per_side
    u = np.concatenate([along, np.ones(per_side), 1 - along, np.zeros(per_side)])
    unit = np.stack([u, np.roll(u, per_side)], axis=-1)
    boxes = np.asarray(boxes, float)
    return boxes[..., None, :2] + unit * (boxes[..., None, 2:] - boxes[..., None, :2])


def extent(xy: np.ndarray) -> np.ndarray:
    """The box (x0, y0, x1, y1) around points of shape (..., 2)."""
    points = xy.reshape(-1, 2)
    return np.concatenate([points.min(axis=0), points.max(axis=0)])


def unwrapped(lonlat: np.ndarray) -> np.ndarray:
    """Longitudes run on past 180° from the first point, so that areas across it hold together."""
    first = lonlat.flat[0]
    return np.stack([(lonlat[..., 0] - first + 180) % 360 - 180 + first, lonlat[..., 1]], axis=-1)


def on_earth(lonlat: np.ndarray) -> bool:
    return bool((np.abs(lonlat) <= (361, 90.1)).all())


def describe_extent(lonlat: np.ndarray) -> str:
    west, south, east, north = extent(lonlat)
    return f"longitude {west:.4f} to {east:.4f}, latitude {south:.4f} to {north:.4f}"
