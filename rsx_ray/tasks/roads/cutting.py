"""Plan the cutting of labelled scenes and traces into shards."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import groupby
from typing import TYPE_CHECKING

import numpy as np
import shapely

from rsx_ray.errors import RsxError
from rsx_ray.geo import storage
from rsx_ray.geo.grid import extent
from rsx_ray.geo.imagery import open_imagery
from rsx_ray.geo.scene import Scene
from rsx_ray.geo.tiling import Tile, plan_tiles
from rsx_ray.tasks import splits
from rsx_ray.tasks.base import Job, OpenTraces
from rsx_ray.tasks.roads.config import Data, Source
from rsx_ray.tasks.roads.cut import Cut, labelled_roads, start
from rsx_ray.tasks.roads.labels import Labels, open_labels
from rsx_ray.tasks.tiles import CORE_PX, MARGIN_PX

if TYPE_CHECKING:
    from rsx_ray.traces.store import Traces

CUT_VERSION = 1  # in every key: raise it when the same cut would give another tile


def cutting_job(data: Data, open_traces: OpenTraces) -> Job:
    if not data.train:
        raise RsxError("data.train: is empty. Set data.train.imagery and data.train.labels.")
    plan = partial(_plan, resolution_m=data.resolution_m, open_traces=open_traces)
    cuts = [cut for source in data.train for cut in plan(source, "train")]
    if not any(cut.vectors or cut.masks for cut in cuts):
        raise RsxError(f"{data.train[0].labels[0]}: holds no roads, so there is nothing to learn.")
    if not data.val:
        cuts = splits.hold_out(cuts, data.val_share)
    cuts += [cut for source in data.val for cut in plan(source, "val")]
    units = {
        f"{storage.digest(CUT_VERSION, group, *(c.fixes for c in group if c.fixes))}.parquet": group
        for group in splits.in_shards(cuts)
    }
    return Job("Cutting tiles", units, start, megapixels=sum(cut.tile.megapixels for cut in cuts))


def _plan(source: Source, split: str, resolution_m: float, open_traces: OpenTraces) -> list[Cut]:
    scenes, traces = [], None
    if source.imagery:
        scenes = open_imagery(
            source.imagery,
            resolution_m=resolution_m,
            bands=source.bands,
            crs=source.crs,
            pixel_size_m=source.pixel_size_m,
        )
    tiles = plan_tiles(scenes, resolution_m=resolution_m, size_px=CORE_PX, halo_px=MARGIN_PX)
    if source.traces:
        from rsx_ray.traces.reading.options import Reading
        from rsx_ray.traces.windows import plan_cores

        traces = open_traces(source.traces, Reading(source.crs, source.datum))
        tiles = tiles or [Tile(core, ()) for core in plan_cores(traces, resolution_m, CORE_PX, 0)]
    labels = open_labels(source.labels, scenes, traces, crs=source.crs)
    cuts = list(_labelled(tiles, labels, split, source.weight))
    return _with_fixes(cuts, traces, scenes, source) if traces else cuts


def _with_fixes(cuts: list[Cut], traces: Traces, scenes: list[Scene], source: Source) -> list[Cut]:
    from rsx_ray.tasks.roads.alignment import SAMPLES, require_overlap
    from rsx_ray.traces.offset import require_aligned
    from rsx_ray.traces.windows import Near

    near = [Near.of(traces, cut.tile.core.grown(MARGIN_PX)) for cut in cuts]
    counts = [its.selection.fixes for its in near]
    if scenes:
        require_overlap(traces, counts, scenes)
    if not source.ignore_offset:
        busiest = (cuts[index] for index in np.argsort(counts)[::-1][:SAMPLES])
        samples = ((cut.tile.core.grown(MARGIN_PX), labelled_roads(cut)) for cut in busiest)
        way_out = "To use them as they are, set the source's ignore_offset."
        require_aligned(traces, samples, f"the roads of {source.labels[0]}", way_out)
    return [replace(cut, fixes=its) for cut, its in zip(cuts, near, strict=True)]


def _labelled(tiles: list[Tile], labels: Labels, split: str, weight: float) -> Iterator[Cut]:
    for grid, of_grid in groupby(tiles, lambda tile: tile.core.grid):
        vectors = np.concatenate([[], *(v.to_crs(grid.crs) for v in labels.vectors)])
        vector_index = shapely.STRtree(vectors)
        mask_index = shapely.STRtree([shapely.Polygon(m.outline(grid.crs)) for m in labels.masks])
        for tile in of_grid:
            bounds = extent(
                tile.core.grown(MARGIN_PX + 16).outline()
            )  # a road just outside has width
            box = shapely.box(*bounds)
            near = vectors[np.sort(vector_index.query(box, "intersects"))]
            wkb = tuple(shapely.to_wkb(shapely.clip_by_rect(near, *bounds)))
            masks = tuple(labels.masks[i] for i in np.sort(mask_index.query(box)))
            # Trips run on past the edge of a street map, where no line does not mean no road.
            if masks or (labels.vectors if tile.scenes else wkb):
                yield Cut(tile, split, weight, masks, wkb if labels.vectors else None)
