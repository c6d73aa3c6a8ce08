"""One tile's inputs and labels, and its row of a shard."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import shapely
from rasterio.features import rasterize

from rsx_ray.geo.grid import Window
from rsx_ray.geo.imagery import read_imagery
from rsx_ray.geo.masks import read_mask
from rsx_ray.geo.scene import Scene
from rsx_ray.geo.tiling import Tile
from rsx_ray.geo.vectors import segments
from rsx_ray.tasks import shards
from rsx_ray.tasks.roads import stored
from rsx_ray.tasks.roads.stored import PAINTED
from rsx_ray.tasks.tiles import BLANK_COLOUR, CORE, IMAGED, LABELLED, MARGIN_PX, MIN_LABELLED_PX

if TYPE_CHECKING:
    from rsx_ray.traces.windows import Near

TYPICAL_ROAD_SHARE = 0.05
ROAD_M = 7
MAX_FIXES = 200_000  # more in a tile would slow training, and show no more


@dataclass(frozen=True)
class Cut:
    """One tile with all that labels it."""

    tile: Tile
    split: str
    weight: float
    masks: tuple[Scene, ...]
    vectors: tuple[bytes, ...] | None
    """WKB in the grid's CRS. None if there are only masks, which label just what they cover."""
    held_out: tuple[Window, ...] = ()
    """Validation ground in this training tile's margin."""
    fixes: Near | None = field(default=None, repr=False)


def start() -> Callable[[tuple[Cut, ...]], bytes]:
    return lambda cuts: shards.encode(list(filter(None, map(_row, cuts))), stored.COLUMNS)


def _labels(cut: Cut) -> stored.StoredTile:
    window = cut.tile.core.grown(MARGIN_PX)
    painted, masked = read_mask(cut.masks, window)
    shapes = shapely.get_parts(shapely.from_wkb(np.array(cut.vectors or (), object)))
    is_area = shapely.get_dimensions(shapes) == 2
    if is_area.any():
        painted |= rasterize(shapes[is_area], window.shape, transform=window.transform) > 0
    lines = window.grid.to_pixels(segments(shapes[~is_area])) - window.origin - 0.5
    flags = (masked | (cut.vectors is not None)) * LABELLED | painted * PAINTED
    return stored.StoredTile(None, flags.astype(np.uint8), lines)


def labelled_roads(cut: Cut) -> np.ndarray:
    return (_labels(cut).target(ROAD_M / cut.tile.core.grid.resolution_m) == 1) * np.uint8(255)


def _row(cut: Cut) -> dict[str, Any] | None:
    window, tile = cut.tile.core.grown(MARGIN_PX), _labels(cut)
    labelled = tile.flags & LABELLED > 0
    if cut.tile.scenes:
        rgba = read_imagery(cut.tile.scenes, window)
        imaged = rgba[..., 3] > 0
        labelled &= imaged
        rgba[~imaged] = BLANK_COLOUR
        tile = replace(tile, rgb=rgba[..., :3], flags=tile.flags | imaged * np.uint8(IMAGED))
    for block in cut.held_out:
        labelled[window.slices(block)] = False
    tile.flags[~labelled] &= ~np.uint8(LABELLED)
    if labelled[CORE].sum() < MIN_LABELLED_PX:
        return None
    if cut.fixes:
        fixes = cut.fixes.read().shifted(-window.origin)
        if len(fixes) > MAX_FIXES:
            fixes = fixes[np.random.default_rng(0).permutation(len(fixes))[:MAX_FIXES]]
        tile = replace(tile, fixes=fixes)
    if tile.rgb is None and not tile.fixes:
        return None

    # Tiles rich in roads are drawn more often, but empty country still teaches what is not one.
    road_share = (tile.target(ROAD_M / window.grid.resolution_m)[CORE] == 1).mean()
    weight = labelled[CORE].mean() + min(road_share / TYPICAL_ROAD_SHARE, 3)
    place = {"crs": window.grid.crs, "col": window.col, "row": window.row}
    return {"split": cut.split, "weight": cut.weight * weight, **tile.columns(), **place}
