"""What the bands of rasters mean, for every command: alpha, band stacks and color labels."""

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np
import shapely
from rasterio.enums import ColorInterp

from rsx_ray.geo import storage
from rsx_ray.geo.coverage import sample_windows
from rsx_ray.geo.scene import Scene

SAME_FOOTPRINT_IOU = 0.5
COLORS = ("red", "green", "blue")
MAX_ALPHA_CELLS = 64
ALPHA_SAMPLE_PX = 2**19
MAX_OPACITY_LEVELS = 8


def resolve_alpha_band(scene: Scene, dataset: Any) -> Scene:
    """Return `scene` with `alpha_band` set, unless the band tagged as alpha holds measurements.

    GDAL tags the fourth of four 8-bit bands as alpha by default, near infrared included.
    """
    if ColorInterp.alpha not in dataset.colorinterp:
        return scene
    band = dataset.colorinterp.index(ColorInterp.alpha) + 1
    samples = [np.empty(0, scene.dtype)]
    masked_count = 0
    zero_count = 0
    for _, box in islice(sample_windows([scene]), MAX_ALPHA_CELLS):
        values = dataset.read(band, window=box)
        is_zero = values == 0
        samples.append(values[~is_zero])
        if is_zero.any() and not is_zero.all():
            zero_count += int(np.count_nonzero(is_zero))
            masked_count += int(np.count_nonzero(dataset.read(1, window=box)[is_zero]))
        if sum(map(len, samples)) >= ALPHA_SAMPLE_PX:
            break
    nonzero = np.concatenate(samples)
    partial = nonzero[nonzero < nonzero.max(initial=0)]
    # Opacity is partial only in a feathered edge, which borders transparent pixels.
    is_continuous = len(partial) > min(len(nonzero) / 2, len(nonzero) / 50 + 10 * zero_count)
    if not is_continuous or len(np.unique(partial)) <= MAX_OPACITY_LEVELS:
        return replace(scene, alpha_band=band)
    return scene.with_key("alpha is data") if masked_count else scene


def get_data_bands(scene: Scene, dataset: Any) -> list[int]:
    """Return the numbers of all bands but the alpha band that `resolve_alpha_band` set."""
    return [band for band in dataset.indexes if band != scene.alpha_band] or [1]


def group_band_stacks(scenes: Sequence[Scene]) -> list[list[Scene]]:
    """Group the files that have the same footprint, in the order of `scenes`."""
    with np.errstate(invalid="ignore"):
        outlines = [scene.outline(scenes[0].crs) for scene in scenes]
    footprints = shapely.make_valid(
        [shapely.Polygon(xy if np.isfinite(xy).all() else None) for xy in outlines]
    )
    tree = shapely.STRtree(footprints)
    groups: dict[int, list[Scene]] = {}
    for index, (scene, footprint) in enumerate(zip(scenes, footprints, strict=True)):
        neighbors = tree.query(footprint)
        overlap = shapely.area(footprints[neighbors] & footprint)
        union = shapely.area(footprints[neighbors]) + footprint.area - overlap
        first_index = min(neighbors[overlap > SAME_FOOTPRINT_IOU * union], default=index)
        groups.setdefault(first_index, []).append(scene)
    return list(groups.values())


def find_labeled_rgb(labels: Sequence[str]) -> tuple[int, ...] | None:
    """Return the numbers of the bands labeled red, green and blue, or None if one is missing."""
    if not set(COLORS) <= set(labels):
        return None
    return tuple(labels.index(color) + 1 for color in COLORS)


def parse_color_label(path: str) -> str:
    """Return the color that ends a file name, as in `scene_red.tif` or `R.tif`, or ""."""
    last_word = re.split(r"[\W_]+", storage.stem(path).lower())[-1]
    return next((color for color in COLORS if last_word in (color, color[0])), "")
