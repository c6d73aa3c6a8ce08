"""Notices about scenes that yield implausibly few features."""

import posixpath
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

import cv2
import numpy as np
import shapely

from rsx_ray.geo.grid import Grid
from rsx_ray.geo.tiling import Tile
from rsx_ray.tasks.parts import Part

MIN_AREA_KM2 = 0.02  # a smaller scene may well be empty
MAX_NAMED_SCENES = 5
MIN_CONTRAST = 6  # the standard deviation of 8-bit grey values
FAINT_RANGE = 13, 128  # probabilities from 0.05 to 0.5, of 255
MIN_FAINT_FRACTION = 0.01


@dataclass(frozen=True)
class Expectation:
    """A scene should yield `min_per_km2` of `unit`, at a mean confidence of `min_confidence`."""

    unit: str
    min_per_km2: float
    min_confidence: float = 0


@dataclass(frozen=True)
class Features:
    """One grid's features: their positions in pixels, their amounts and their confidences."""

    xy: np.ndarray
    amounts: np.ndarray
    confidences: np.ndarray


@dataclass(frozen=True)
class _SceneYield:
    name: str
    area_km2: float
    amount: float
    confidence: float
    part: Part
    bounds: np.ndarray


def list_notices(
    tiles: Iterable[Tile],
    parts: list[Part],
    features: Mapping[Grid, Features],
    expectation: Expectation,
) -> list[str]:
    """Return a notice, with its likely cause, for the largest scenes that miss `expectation`."""
    tiles = list(tiles)
    sparse_scenes = [
        scene
        for grid, grid_features in features.items()
        for scene in _measure_scenes(grid, tiles, parts, grid_features)
        if scene.area_km2 >= MIN_AREA_KM2
        and (
            scene.amount < expectation.min_per_km2 * scene.area_km2
            or scene.confidence < expectation.min_confidence
        )
    ]
    sparse_scenes.sort(key=lambda scene: -scene.area_km2)
    notices = [
        f"{scene.name}: only {round(scene.amount, 2):g} {expectation.unit} on "
        f"{scene.area_km2:.2f} km². {_diagnose(scene)}"
        for scene in sparse_scenes[:MAX_NAMED_SCENES]
    ]
    if unnamed_count := len(sparse_scenes[MAX_NAMED_SCENES:]):
        notices.append(f"{unnamed_count:,} more scenes yield as little.")
    return notices


def _measure_scenes(
    grid: Grid, tiles: list[Tile], parts: list[Part], features: Features
) -> Iterator[_SceneYield]:
    scenes = {s.path: s for tile in tiles if tile.core.grid == grid for s in tile.scenes}
    parts = [part for part in parts if part.core.grid == grid]
    windows = shapely.STRtree([part.window.box for part in parts])
    valid_fractions = np.array([part.valid_px for part in parts]) / shapely.area(windows.geometries)
    xy = features.xy
    order = np.argsort(xy[:, 0])
    sorted_x = xy[order, 0]
    for path, scene in scenes.items():
        outline = shapely.convex_hull(shapely.multipoints(grid.to_pixels(scene.outline(grid.crs))))
        overlapping = windows.query(outline)
        if not len(overlapping):
            continue
        valid_px = (
            shapely.area(windows.geometries[overlapping] & outline) * valid_fractions[overlapping]
        )
        candidates = order[slice(*sorted_x.searchsorted(outline.bounds[::2]))]
        inside = candidates[shapely.contains_xy(outline, xy[candidates])]
        amount = features.amounts[inside].sum()
        confidence = (
            features.amounts[inside] @ features.confidences[inside] / amount if amount else 1
        )
        area_km2 = valid_px.sum() * grid.resolution_m**2 / 1e6
        part = parts[overlapping[valid_px.argmax()]]
        yield _SceneYield(
            posixpath.basename(path),
            float(area_km2),
            float(amount),
            float(confidence),
            part,
            shapely.bounds(outline),
        )


def _diagnose(scene: _SceneYield) -> str:
    """Return the likely cause, from the scene's pixels in its fullest tile."""
    left, top, right, bottom = (
        np.round(scene.bounds - np.tile(scene.part.window.origin, 2)).astype(int).clip(0)
    )
    grey = cv2.imdecode(scene.part.preview(), cv2.IMREAD_GRAYSCALE)[top:bottom, left:right]
    mask = scene.part.mask()[top:bottom, left:right]
    lit = grey[grey > MIN_CONTRAST]
    if not lit.size or lit.std() < MIN_CONTRAST:
        return (
            "The imagery has almost no contrast: it may be water or cloud, or its bands or nodata "
            "value may be wrong."
        )
    faint_count = np.count_nonzero((mask >= FAINT_RANGE[0]) & (mask < FAINT_RANGE[1]))
    if faint_count > MIN_FAINT_FRACTION * lit.size:
        return (
            "The model responds, but with low probability, so this ground is probably unlike its "
            "training data. See the report's probability layer, and consider fine-tuning."
        )
    return (
        "The model hardly responds. If the scene is not empty, check its band order and pixel "
        "size, or fine-tune the model on similar ground."
    )
