"""One tile of imagery, traces or both to its part of the map."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

import cv2
import numpy as np

from rsx_ray.geo.area import covered
from rsx_ray.geo.grid import Window
from rsx_ray.geo.imagery import read_imagery
from rsx_ray.geo.tiling import Tile
from rsx_ray.graphs.decode import Decoder
from rsx_ray.nets.bundle import Bundle
from rsx_ray.nets.settings import Architecture
from rsx_ray.tasks import parts
from rsx_ray.tasks.options import ALIGN_PX, data_window
from rsx_ray.tasks.roads.decoding import decoded
from rsx_ray.tasks.roads.inputs import trace_input
from rsx_ray.traces.fixes import Fixes

if TYPE_CHECKING:
    import torch

    from rsx_ray.traces.privacy import SupportPolicy
    from rsx_ray.traces.windows import Near

MIN_HALO_PX = 128  # with 96, seams begin to show
CONTEXT_PX = 64  # what the network needs around the farthest dead end that can reach a core
SPECKLE_PX = 5  # smaller holes in the imagery do not cut roads
DRIVEN_GREY = 70


def halo_px(decoder: Decoder, resolution_m: float) -> int:
    reach_px = decoder.gap_m / resolution_m + CONTEXT_PX
    return max(math.ceil(reach_px / ALIGN_PX) * ALIGN_PX, MIN_HALO_PX)


@dataclass(frozen=True)
class RoadTile:
    tile: Tile
    fixes: Near | None = None
    share: bytes | None = None  # see `Area.share_of`


class TileMapper:
    """Holds the network in one worker."""

    def __init__(
        self,
        bundle: Bundle,
        decoder: Decoder,
        device: torch.device,
        policy: SupportPolicy | None = None,
    ) -> None:
        from rsx_ray.nets.networks import trained_network
        from rsx_ray.nets.predictor import RoadPredictor

        self._architecture, self._decoder = Architecture.of(bundle.card), decoder
        self._policy = policy
        int8 = decoder.int8 and self._architecture.network == "roadnet"
        self._predict = RoadPredictor(trained_network(bundle), device, int8=int8)
        self.precision = self._predict.precision

    def __call__(self, unit: RoadTile) -> bytes:
        tile, resolution_m = unit.tile, unit.tile.core.grid.resolution_m
        window = tile.core.grown(halo_px(self._decoder, resolution_m))
        fixes, support = self._read_traces(unit, window)
        rgba = read_imagery(tile.scenes, window) if tile.scenes else _draw_support(support)
        alpha = cv2.extractChannel(rgba, 3)
        wanted = alpha[window.slices(tile.core)] & covered(unit.share, tile.core)
        own = tile.core.part(*cv2.boundingRect(wanted))
        if not own.width:
            return parts.BLANK

        seen = data_window(window, alpha, ALIGN_PX if tile.scenes else MIN_HALO_PX)
        rgba, alpha = np.ascontiguousarray(rgba[window.slices(seen)]), alpha[window.slices(seen)]
        fixes = fixes.shifted(-seen.origin)
        ground = cv2.morphologyEx(alpha, cv2.MORPH_CLOSE, np.ones((SPECKLE_PX,) * 2, np.uint8))
        image, layers = self._inputs(rgba if tile.scenes else None, fixes, seen)
        if tile.scenes and layers is not None:
            # Without imagery, `ground` applies the same mask to the network's output.
            stride = seen.height // len(layers)
            layers *= support[window.slices(seen)][::stride, ::stride, None]

        corner = tile.core.origin - seen.origin
        core = np.concatenate([corner, corner + tile.core.width])
        found = self._predict(image, layers)
        graph, overpasses = decoded(
            found, ground, core, self._decoder, resolution_m, imaged=bool(tile.scenes)
        )
        probes, cells = np.empty((0, 8)), np.empty((0, 0), np.uint8)
        if fixes and self._policy:
            from rsx_ray.graphs import traffic
            from rsx_ray.traces.density import density

            probes = traffic.probes(
                graph, fixes, self._decoder.spur_m, resolution_m, self._policy.min_published_count
            )
            probes[:, :2] += seen.origin
            cells = density(
                fixes.shifted(-corner), wanted * support[window.slices(tile.core)], resolution_m
            )
        inside, wanted = seen.slices(own), wanted[tile.core.slices(own)]
        probability = found.probability[inside] & ground[inside] & covered(unit.share, own)
        picture = rgba[inside] if unit.share is None else cv2.copyTo(rgba[inside], wanted)
        arrays = {
            "xy": graph.xy + seen.origin,
            "edges": graph.edges,
            "confidence": graph.confidence,
            "density": cells,
        }
        return parts.encode(
            own, picture, probability, **arrays, probes=probes, overpasses=overpasses + seen.origin
        )

    def _inputs(
        self, rgba: np.ndarray | None, fixes: Fixes, seen: Window
    ) -> tuple[np.ndarray | None, np.ndarray | None]:
        takes, layers = self._architecture.takes, None
        image = rgba if "imagery" in takes else None
        if "traces" in takes and (fixes or image is None):
            layers = trace_input(fixes, seen.shape, self._architecture, seen.grid.resolution_m)
        return image, layers

    def _read_traces(self, unit: RoadTile, window: Window) -> tuple[Fixes, np.ndarray]:
        """Return the fixes, and the mask of the pixels of `window` where they may be used."""
        if not (unit.fixes and self._policy):
            return Fixes.joined([]), np.zeros(window.shape, bool)
        from rsx_ray.traces.support import compute_support_mask

        fixes = unit.fixes.read(by_vehicle=self._policy.by_vehicle)
        return fixes, compute_support_mask(fixes, window, self._policy.min_support)


def _draw_support(support: np.ndarray) -> np.ndarray:
    """Return RGBA to use instead of imagery: grey on `support`, transparent elsewhere."""
    mask = support.view(np.uint8)
    return cv2.merge([mask * np.uint8(DRIVEN_GREY)] * 3 + [mask * np.uint8(255)])
