"""F1 by building on a validation tile."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from rsx_ray.nets.augment import UNKNOWN
from rsx_ray.shapes.metrics import MATCH_IOU
from rsx_ray.tasks.buildings import instances
from rsx_ray.tasks.buildings.config import Decoder
from rsx_ray.tasks.buildings.regions import RegionSampler
from rsx_ray.tasks.buildings.samples import BuildingSampler
from rsx_ray.tasks.buildings.stored import StoredTile
from rsx_ray.tasks.tiles import CORE_PX, MARGIN_PX


def count(
    row: Mapping[str, Any],
    maps: Mapping[str, np.ndarray],
    sampler: BuildingSampler | RegionSampler,
    decoder: Decoder,
    resolution_m: float,
) -> dict[str, float]:
    """Of the buildings whose middle is in the core, by their pixels and before any fit."""
    tile = StoredTile.from_row(row)
    dense = sampler.dense if isinstance(sampler, RegionSampler) else sampler
    sample = dense.sample(tile, None)
    labelled = sample["mask"] != UNKNOWN
    if isinstance(sampler, RegionSampler):
        regions = sampler.proposed(sample)
        found = instances.painted(regions, regions.selected(maps["score"] / 255, decoder.score))
    else:
        found = instances.separated(maps["mask"], maps["boundary"], labelled, decoder)
        found *= (instances.means(found, maps["mask"]) > decoder.score * 255)[found]
    truth = tile.instances() * labelled
    true_px, found_px = np.bincount(truth.ravel()), np.bincount(found.ravel())
    both = (truth > 0) & (found > 0)
    pairs, shared = np.unique(truth[both].astype(int) << 32 | found[both], return_counts=True)
    a, b = pairs >> 32, pairs & 0xFFFFFFFF
    matched = shared / (true_px[a] + found_px[b] - shared) > MATCH_IOU
    least_px = decoder.min_area_m2 / resolution_m**2
    wanted, offered = _in_core(truth), _in_core(found) & (found_px >= least_px)
    hits = wanted[a[matched & (found_px[b] >= least_px)]].sum() + offered[b[matched]].sum()
    return {"hits": float(hits), "buildings": float(wanted.sum() + offered.sum())}


def _in_core(numbers: np.ndarray) -> np.ndarray:
    rows, cols = np.mgrid[: len(numbers), : len(numbers)]
    y, x = (instances.means(numbers, axis) - MARGIN_PX for axis in (rows, cols))
    return (np.minimum(x, y) >= 0) & (np.maximum(x, y) < CORE_PX)
