"""Candidate sites: the connected regions of one class, found tile by tile."""

import json
import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
import shapely
from rasterio.features import shapes
from shapely.affinity import translate

from rsx_ray.geo import storage
from rsx_ray.geo.grid import Grid, Window
from rsx_ray.geo.tiling import Tile, plan_tiles
from rsx_ray.tasks.base import Job
from rsx_ray.tasks.waste.chips.classmap import ClassMaps
from rsx_ray.tasks.waste.chips.sites import Site, off_grid

PART_VERSION = 1
TILE_PX = 2048
FINEST_M = 0.5
SPECKLE_M = 5  # specks and gaps narrower than this go
HALF_WIDTH_M = 10  # a region this wide scores half of what a very wide one would


@dataclass(frozen=True)
class Search:
    core: Window
    maps: ClassMaps
    min_area_m2: float


def search_tiles(maps: ClassMaps) -> list[Tile]:
    resolution_m = max(float(f"{min(s.pixel_m.mean() for s in maps.scenes):.2g}"), FINEST_M)
    halo_px = 2 * _kernel_px(resolution_m)
    return plan_tiles(
        list(maps.scenes), resolution_m=resolution_m, size_px=TILE_PX, halo_px=halo_px
    )


def search_job(maps: ClassMaps, tiles: Sequence[Tile], min_area_m2: float) -> Job:
    searches = [Search(tile.core, maps.only(tile.scenes), min_area_m2) for tile in tiles]
    units = {f"{storage.digest(PART_VERSION, search)}.json": search for search in searches}
    # A tile costs a tenth of what it does in a network.
    return Job("Candidates", units, _start, sum(t.megapixels for t in tiles) / 10, 2**27)


def _start() -> Callable[[Search], bytes]:
    return _search


def _kernel_px(resolution_m: float) -> int:
    return max(int(SPECKLE_M / resolution_m) | 1, 3)


def _search(search: Search) -> bytes:
    """Each region's outline in the grid's pixels, with how many of them were of the class."""
    core, size = search.core, _kernel_px(search.core.grid.resolution_m)
    window = core.grown(2 * size)
    raw = search.maps.wanted(window)
    majority = cv2.boxFilter(raw, cv2.CV_16U, (size, size), normalize=False) > size**2 // 2
    kernel = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (size, size))
    clean = cv2.morphologyEx(majority.view(np.uint8), cv2.MORPH_CLOSE, kernel)
    raw, clean = raw[window.slices(core)], clean[window.slices(core)]
    count, labels, stats, _ = cv2.connectedComponentsWithStats(clean, connectivity=4)
    hits = np.bincount(labels[raw > 0], minlength=count)
    corners, sides, area_px = stats[:, :2], stats[:, 2:4], stats[:, 4]
    on_border = ((corners == 0) | (corners + sides == core.width)).any(axis=1)
    wanted = on_border | (area_px * core.grid.resolution_m**2 >= search.min_area_m2)
    pieces = []
    for label in np.flatnonzero(wanted[1:]) + 1:
        (col, row), (width, height) = corners[label], sides[label]
        own = labels[row : row + height, col : col + width] == label
        ((outline, _),) = shapes(own.view(np.uint8), own)
        piece = translate(shapely.geometry.shape(outline), core.col + col, core.row + row)
        pieces.append((piece.wkb_hex, int(hits[label]), bool(on_border[label])))
    return json.dumps(pieces).encode()


def ranked(job: Job, parts: Sequence[str], label: str, min_area_m2: float) -> list[Site]:
    """The regions of all tiles, joined across their borders, the likeliest first."""
    sites = []
    for grid, region, hits in _regions(job, parts):
        area_m2 = region.area * grid.resolution_m**2
        if area_m2 >= min_area_m2:
            outline = region.normalize().simplify(0.75)
            # Confused classes give mixed, thin or ragged regions: kerbs, eaves, tracks.
            width_m = 4 * outline.area / outline.length * grid.resolution_m
            roundness = math.sqrt(4 * math.pi * outline.area) / outline.length
            score = hits / region.area * math.sqrt(roundness) * width_m / (width_m + HALF_WIDTH_M)
            sites.append(
                Site.at(off_grid(outline, grid), label, round(area_m2, 1), round(score, 3))
            )
    return sorted(sites, key=lambda site: (-(site.score or 0), site.name))


def _regions(job: Job, parts: Sequence[str]) -> Iterator[tuple[Grid, Any, int]]:
    cut: dict[Grid, list[tuple[Any, int]]] = defaultdict(list)
    for search, path in zip(job.units.values(), parts, strict=True):
        for wkb, hits, on_border in storage.read_json(path):
            if on_border:
                cut[search.core.grid].append((shapely.from_wkb(wkb), hits))
            else:
                yield search.core.grid, shapely.from_wkb(wkb), hits
    for grid, found in cut.items():
        pieces, counts = zip(*found, strict=True)
        joined = shapely.get_parts(shapely.union_all(pieces))
        region, piece = shapely.STRtree(shapely.point_on_surface(pieces)).query(joined, "contains")
        totals = np.bincount(region, np.array(counts)[piece], len(joined))
        yield from ((grid, whole, int(total)) for whole, total in zip(joined, totals, strict=True))
