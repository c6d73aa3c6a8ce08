"""Check that traces belong with the imagery or the labels they are to be used with."""

from collections.abc import Iterator, Sequence

import numpy as np

from rsx_ray.errors import RsxError
from rsx_ray.geo.grid import Window, extent
from rsx_ray.geo.imagery import read_imagery
from rsx_ray.geo.scene import Scene
from rsx_ray.geo.tiling import Tile
from rsx_ray.geo.vectors import no_overlap
from rsx_ray.nets.bundle import Bundle
from rsx_ray.nets.settings import Architecture
from rsx_ray.tasks.models import read_model
from rsx_ray.tasks.options import ALIGN_PX
from rsx_ray.tasks.roads.mapper import RoadTile
from rsx_ray.traces.offset import require_aligned
from rsx_ray.traces.store import Traces

SAMPLES, SAMPLE_PX = 3, 1024


def require_overlap(traces: Traces, fixes_near: Sequence[int], scenes: list[Scene]) -> None:
    if not any(fixes_near):
        outlines = np.concatenate([scene.outline() for scene in scenes])
        error = no_overlap(traces.name, traces.boxes, scenes[0].path, outlines)
        raise RsxError(f"{error} Traces from China may need --datum.")


def require_on_seen_roads(traces: Traces, units: list[RoadTile], bundle: Bundle) -> None:
    """Against what the network finds in the imagery alone, where fixes are most."""
    from rsx_ray.nets.networks import trained_network
    from rsx_ray.nets.predictor import RoadPredictor

    architecture = Architecture.of(bundle.card)
    if "imagery" not in architecture.takes:
        bundle = read_model(None, "roads")
    predict = RoadPredictor(trained_network(bundle))

    def samples() -> Iterator[tuple[Window, np.ndarray]]:
        def worth(unit: RoadTile) -> float:
            return unit.tile.megapixels * (unit.fixes.selection.fixes if unit.fixes else 0)

        for unit in sorted(units, key=worth, reverse=True)[:SAMPLES]:
            window = _middle(unit.tile)
            around = [u.tile for u in units if u.tile.core.grid == window.grid]
            scenes = [s for t in around if all(t.core.overlap(window).shape) for s in t.scenes]
            rgba = read_imagery({scene.path: scene for scene in scenes}.values(), window)
            yield window, predict(rgba).probability & rgba[..., 3]

    way_out = "To use them as they are, give --ignore-offset."
    require_aligned(traces, samples(), "the roads in the imagery", way_out)


def _middle(tile: Tile) -> Window:
    """A sample around the middle of what the tile's scenes cover of it."""
    core = tile.core
    xy = np.concatenate([core.grid.to_pixels(s.outline(core.grid.crs)) for s in tile.scenes])
    low, high = extent(xy.clip(core.origin, core.origin + core.width)).reshape(2, 2)
    col, row = (((low + high - SAMPLE_PX) / 2) // ALIGN_PX * ALIGN_PX).astype(int).tolist()
    return Window(core.grid, row, col, SAMPLE_PX, SAMPLE_PX)
