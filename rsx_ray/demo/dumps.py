"""Dumps of construction waste for a generated town, and the things that are taken for them."""

from collections.abc import Callable
from dataclasses import replace

import cv2
import numpy as np
import shapely
from geopandas import GeoDataFrame

from rsx_ray.demo.town import CRS, Town
from rsx_ray.geo.grid import apply

PLOT_PX = 96
SPOILS = np.array([(176, 150, 122), (150, 124, 100), (168, 162, 154), (190, 168, 146)], float)
NETS = np.array([(72, 138, 134), (58, 126, 104), (84, 140, 160)], float)
Rng = np.random.Generator
Painted = tuple[np.ndarray, np.ndarray]  # a plot's colours, and where they apply


def with_dumps(town: Town, seed: int, per_km2: float = 8) -> tuple[Town, GeoDataFrame]:
    """The town with dumps and five times as many look-alikes, and their outlines by `kind`."""
    rng, rgb, side = np.random.default_rng(seed), town.rgb.astype(np.float32), len(town.rgb)
    count, sun = max(round(per_km2 * side**2 / 1e6), 1), np.exp(2j * np.pi * rng.random())
    kinds = ["waste"] * count + list(rng.choice(list(_LOOK_ALIKES), 5 * count))
    streets = shapely.multilinestrings(shapely.linestrings(town.streets.segments))
    shapely.prepare(streets)
    corners, found = np.empty((0, 2), int), []
    for kind in kinds:
        colours, cover = _dump(rng, sun) if kind == "waste" else _LOOK_ALIKES[kind](rng)
        edge = max(cv2.findContours(cover, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0], key=len)
        for corner in rng.integers(0, side - PLOT_PX, (200, 2)):
            outline = shapely.Polygon(edge[:, 0] + corner + 0.5)
            apart = (np.abs(corners - corner).max(axis=1) > PLOT_PX).all()
            if apart and not streets.intersects(outline.buffer(4)):
                plot = rgb[corner[1] :, corner[0] :][:PLOT_PX, :PLOT_PX]
                soft = cv2.GaussianBlur(cover.astype(np.float32), (0, 0), 0.7)[..., None]
                plot += soft * (colours + rng.normal(0, 5, (PLOT_PX, PLOT_PX, 1)) - plot)
                corners = np.vstack([corners, corner])
                found.append((kind, outline))
                break
    names, outlines = zip(*found, strict=True)
    placed = shapely.transform(shapely.buffer(outlines, 0), lambda xy: apply(town.transform, xy))
    painted = replace(town, rgb=rgb.clip(1, 255).astype(np.uint8))
    return painted, GeoDataFrame({"kind": names}, geometry=placed, crs=CRS)


def _noise(rng: Rng, size_px: float) -> np.ndarray:
    smooth = cv2.GaussianBlur(rng.standard_normal((PLOT_PX, PLOT_PX)), (0, 0), size_px)
    return (smooth - smooth.mean()) / smooth.std()


def _turned(rng: Rng) -> tuple[np.ndarray, np.ndarray]:
    """Coordinates about the plot's middle, at a random angle."""
    y, x = np.mgrid[:PLOT_PX, :PLOT_PX] - PLOT_PX / 2
    turned = (x + 1j * y) * np.exp(2j * np.pi * rng.random())
    return turned.real, turned.imag


def _blob(rng: Rng) -> np.ndarray:
    (x, y), radii = _turned(rng), rng.uniform(14, 32, 2)
    inside = np.hypot(x / radii[0], y / radii[1]) + 0.13 * _noise(rng, 6) < 1
    return inside.view(np.uint8)


def _box(rng: Rng) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    (x, y), halves = _turned(rng), rng.uniform((16, 10), (34, 24))
    return x, y, ((np.abs(x) < halves[0]) & (np.abs(y) < halves[1])).view(np.uint8)


def _tone(rng: Rng, colours: np.ndarray) -> np.ndarray:
    return rng.choice(colours) * rng.uniform(0.85, 1.15) + rng.normal(0, 4, 3)


def _dump(rng: Rng, sun: complex) -> Painted:
    """Sunlit heaps and scattered rubble, of which dust nets may cover any share."""
    heaps = np.abs(_noise(rng, rng.uniform(2.5, 5))) + 0.12 * _noise(rng, 1)
    down, across = np.gradient(heaps)
    slope = across * sun.real + down * sun.imag
    light = (1 + rng.uniform(0.1, 0.2) * slope / slope.std()).clip(0.45, 1.35)[..., None]
    mixed = (0.5 + 0.4 * _noise(rng, 5)).clip(0, 1)[..., None]
    colours = mixed * _tone(rng, SPOILS) + (1 - mixed) * _tone(rng, SPOILS)
    rubble = rng.random(heaps.shape) < rng.uniform(0, 0.12) * (_noise(rng, 6) > 0)
    colours[rubble] = rng.uniform(60, 245, (rubble.sum(), 1))
    netted = (2 * (_noise(rng, 7) + rng.uniform(-2.5, 1.5))).clip(0, 0.9)[..., None]
    return (colours + netted * (_tone(rng, NETS) - colours)) * light, _blob(rng)


def _bare_soil(rng: Rng) -> Painted:
    x, _, cover = _box(rng)
    furrows = rng.uniform(0, 0.08) * np.sin(x * rng.uniform(1, 2)) + 0.05 * _noise(rng, 7)
    return _tone(rng, SPOILS) * (1 + furrows[..., None]), rng.choice([cover, _blob(rng)])


def _shed(rng: Rng) -> Painted:
    x, y, cover = _box(rng)
    light = 1 + 0.1 * np.sign(y) + 0.05 * np.sin(1.5 * x)
    return _tone(rng, np.vstack([NETS, NETS, SPOILS])) * light[..., None], cover


def _pond(rng: Rng) -> Painted:
    cover = _blob(rng)
    bank = cv2.distanceTransform(cover, cv2.DIST_L2, 3)[..., None] < rng.uniform(2, 5)
    water = _tone(rng, NETS) * (0.8 + 0.03 * _noise(rng, 8)[..., None])
    return np.where(bank, _tone(rng, SPOILS), water), cover


def _car_park(rng: Rng) -> Painted:
    x, y, cover = _box(rng)
    cars = rng.uniform(30, 240, (64, 64, 1)) * rng.uniform(0.85, 1.1, (64, 64, 3))
    bay, row = (x // 3).astype(int), (y // 11).astype(int)
    parked = (x % 3 < 2) & (y % 11 < 5) & (rng.random((64, 64)) < 0.7)[bay, row]
    return np.where(parked[..., None], cars[bay, row], 0.8 * _tone(rng, SPOILS)), cover


def _scrub(rng: Rng) -> Painted:
    bushes = (2 * (_noise(rng, rng.uniform(1, 2.5)) - rng.uniform(0, 1))).clip(0, 1)[..., None]
    soil = _tone(rng, SPOILS)
    return soil + bushes * (np.array([58, 84, 50]) - soil), _blob(rng)


_LOOK_ALIKES: dict[str, Callable[[Rng], Painted]] = {
    "bare soil": _bare_soil,
    "shed": _shed,
    "pond": _pond,
    "car park": _car_park,
    "scrub": _scrub,
}
