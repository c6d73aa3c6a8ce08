"""Cut labelled imagery and surface models into shards."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import Any

import numpy as np
import shapely

from rsx_ray.errors import RsxError
from rsx_ray.geo import storage
from rsx_ray.geo.antimeridian import query_lonlat
from rsx_ray.geo.area import Area, covered, read_area
from rsx_ray.geo.grid import WGS84, Window, extent
from rsx_ray.geo.masks import open_masks, read_patches
from rsx_ray.geo.scene import RASTER_SUFFIXES, Scene
from rsx_ray.geo.tiling import Tile, scenes_near
from rsx_ray.geo.vectors import VECTOR_SUFFIXES, no_overlap
from rsx_ray.shapes.outlines import best_prior
from rsx_ray.tasks import shards, splits
from rsx_ray.tasks.base import Job
from rsx_ray.tasks.buildings import stored
from rsx_ray.tasks.buildings.config import Data, Source
from rsx_ray.tasks.buildings.footprints import read_footprints
from rsx_ray.tasks.buildings.ground import Ground, Patch
from rsx_ray.tasks.tiles import (
    BLANK_COLOUR,
    CORE,
    CORE_PX,
    IMAGED,
    LABELLED,
    MARGIN_PX,
    MIN_LABELLED_PX,
)

CUT_VERSION = 1  # in every key: raise it when the same cut would give another tile
TYPICAL_BUILT_SHARE = 0.15


@dataclass(frozen=True)
class Cut:
    patch: Patch
    split: str
    weight: float
    footprints: tuple[bytes, ...]  # WKB in the grid's CRS
    share: bytes | None  # of the labelled area: see `Area.share_of`
    held_out: tuple[Window, ...] = ()
    masks: tuple[Scene, ...] = field(default=(), repr=False)  # in place of footprints

    @property
    def tile(self) -> Tile:
        return self.patch.tile


def cutting_job(data: Data) -> Job:
    if not data.train:
        raise RsxError("data.train: is empty. Set data.train.imagery and data.train.labels.")
    cuts = [cut for source in data.train for cut in _plan(source, "train", data.resolution_m)]
    if not any(cut.footprints or cut.masks for cut in cuts):
        raise RsxError(f"{data.train[0].labels[0]}: holds no buildings to learn from.")
    cuts = cuts if data.val else splits.hold_out(cuts, data.val_share)
    cuts += [cut for source in data.val for cut in _plan(source, "val", data.resolution_m)]
    units = {
        f"{storage.digest(CUT_VERSION, its, *(c.masks for c in its if c.masks))}.parquet": its
        for its in splits.in_shards(cuts)
    }
    return Job("Cutting tiles", units, _start, megapixels=sum(cut.tile.megapixels for cut in cuts))


def _plan(source: Source, split: str, resolution_m: float) -> Iterator[Cut]:
    rasters = source.imagery, source.dsm, source.dtm
    ground = Ground.open(*rasters, resolution_m, bands=source.bands, crs=source.crs)
    patches, first = ground.patches(["imagery"], resolution_m, CORE_PX, MARGIN_PX), ground.scenes[0]
    files = storage.expand(source.labels, VECTOR_SUFFIXES | RASTER_SUFFIXES, "labels")
    # Where a folder has both, the polygons are the better labels.
    labels = [
        read_footprints(file, crs=source.crs)
        for file in files
        if storage.suffix(file) not in RASTER_SUFFIXES
    ]
    masks = [] if labels else open_masks(files, imagery=ground.scenes, crs=source.crs)
    lonlat = np.concatenate(
        [[shapely.Polygon(mask.outline()) for mask in masks], *(v.to_crs(WGS84) for v in labels)]
    )
    outlines = np.array([scene.outline() for scene in ground.scenes])
    if len(lonlat) and not query_lonlat(lonlat, shapely.polygons(outlines)).size:
        raise no_overlap(files[0], shapely.get_coordinates(lonlat), first.path, outlines)
    area = None
    if source.area:
        cores = [patch.tile.core for patch in patches]
        area = Area.over(*read_area(source.area, source.crs), cores, first.path)
        patches = [patch for patch in patches if area.touches(patch.tile.core)]
    if masks:
        windows = [patch.tile.core.grown(MARGIN_PX) for patch in patches]
        for patch, window, its in zip(patches, windows, scenes_near(masks, windows), strict=True):
            if its:
                share = area.share_of(window) if area else None
                yield Cut(patch, split, source.weight, (), share, masks=its)
        return
    for grid, of_grid in groupby(patches, lambda patch: patch.tile.core.grid):
        polygons = np.concatenate([vectors.to_crs(grid.crs) for vectors in labels])
        index = shapely.STRtree(polygons)
        for patch in of_grid:
            window = patch.tile.core.grown(MARGIN_PX)
            near = polygons[np.sort(index.query(shapely.box(*extent(window.outline()))))]
            share = area.share_of(window) if area else None
            yield Cut(patch, split, source.weight, tuple(shapely.to_wkb(near)), share)


def _start() -> Callable[[tuple[Cut, ...]], bytes]:
    return lambda cuts: shards.encode(list(filter(None, map(_row, cuts))), stored.COLUMNS)


def _row(cut: Cut) -> dict[str, Any] | None:
    window = cut.tile.core.grown(MARGIN_PX)
    pixels = cut.patch.read(window)
    labelled = pixels.valid & covered(cut.share, window) > 0
    polygons = shapely.from_wkb(np.array(cut.footprints, object))
    if cut.masks:
        polygons, known = read_patches(cut.masks, window)
        labelled &= known
    for block in cut.held_out:
        labelled[window.slices(block)] = False
    if labelled[CORE].sum() < MIN_LABELLED_PX:
        return None
    tile = stored.StoredTile(None, pixels.height_m, labelled * np.uint8(LABELLED), [])
    if pixels.rgba is not None:
        imaged = pixels.rgba[..., 3] > 0
        rgb = np.where(imaged[..., None], pixels.rgba[..., :3], np.uint8(BLANK_COLOUR))
        tile = replace(tile, rgb=rgb, flags=tile.flags | imaged * np.uint8(IMAGED))
    for polygon in polygons:
        rings = map(shapely.get_coordinates, shapely.get_rings(polygon))
        placed = [window.grid.to_pixels(ring) - window.origin - 0.5 for ring in rings]
        tile.footprints.append(stored.Footprint(placed, best_prior(polygon)))
    # Built-up tiles are drawn more often, but open country still teaches what is no building.
    built_share = (tile.targets()["mask"][CORE] == 1).mean()
    weight = labelled[CORE].mean() + min(built_share / TYPICAL_BUILT_SHARE, 1)
    return {"split": cut.split, "weight": cut.weight * weight, **tile.columns()}
