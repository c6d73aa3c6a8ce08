"""Training samples from a stored road tile."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import cv2
import numpy as np

from rsx_ray.graphs import gte
from rsx_ray.nets.augment import UNKNOWN, Augment, occlude, random_view, recolour
from rsx_ray.nets.settings import CELL_PX, Architecture
from rsx_ray.settings import setting
from rsx_ray.tasks import tiles
from rsx_ray.tasks.roads.inputs import trace_input
from rsx_ray.tasks.roads.stored import StoredTile
from rsx_ray.tasks.tiles import CORE_PX, LABELLED, MARGIN_PX, core_only, labelled_places
from rsx_ray.traces.augment import augmented
from rsx_ray.traces.fixes import Fixes
from rsx_ray.traces.settings import TraceAugment

DRIVEN_M = 16  # from traces alone, a road farther than this from any cannot be known
PX_PER_VERTEX = 40
NODE_M = 12  # how far around a junction or an overpass it is told from the other
_share = partial(setting, ge=0, le=1)


@dataclass(frozen=True)
class Crops(tiles.Crops):
    road_width_m: float = setting(7.0, "Width at which centrelines are drawn.", gt=0)
    road_share: float = _share(0.0, "Share of crops moved to a centreline.")
    hard_share: float = _share(
        0.0, "Share of crops moved to an overpass, parallel roads or a complex junction."
    )


@dataclass(frozen=True)
class TraceSamples:
    imagery_alone: float = _share(0.3, "With both inputs, the share of crops without traces.")
    traces_alone: float = _share(0.35, "With both inputs, the share of crops without imagery.")
    simulated: float = _share(
        0.5, "Share of tiles whose fixes give way to simulated ones. A tile with none always does."
    )
    road_width_m: float = setting(12.0, "Width of centrelines without imagery.", gt=0)
    augment: TraceAugment = setting(TraceAugment(), "Of fixes.")

    def __post_init__(self) -> None:
        if self.imagery_alone + self.traces_alone > 1:
            raise ValueError("imagery_alone and traces_alone add up to over 1")


@dataclass(frozen=True)
class RoadSampler:
    crops: Crops
    augment: Augment
    resolution_m: float
    architecture: Architecture = field(default_factory=Architecture)
    traces: TraceSamples = field(default_factory=TraceSamples)

    @property
    def samples_per_row(self) -> int:
        return self.crops.per_tile

    def training(self, row: Mapping[str, Any], rng: np.random.Generator) -> dict[str, np.ndarray]:
        """Augmented crops, each centred on labelled ground in the tile's core."""
        tile = self._tile(row)
        centres = labelled_places(tile.flags, self.crops.per_tile, rng)
        if self.crops.road_share:
            places = [_along(tile.segments, rng)]
            centres = self._favouring(tile, places, self.crops.road_share, centres, rng)
        if self.crops.hard_share:
            places = gte.hard_places(tile.graph(), self.resolution_m)
            centres = self._favouring(tile, places, self.crops.hard_share, centres, rng)
        simulated = self._simulated(tile, rng)
        nodes = tile.nodes() if self.architecture.overpasses else None
        samples = []
        for centre in centres:
            shown = self._with_inputs_dropped(replace(tile, fixes=simulated or tile.fixes), rng)
            if shown.rgb is None and shown.fixes:  # most ground has no fix, and nothing to learn
                centre = _nearest_labelled(shown, centre) + rng.normal(0, self.crops.size_px / 6, 2)
            view = random_view(centre, self.crops.size_px, self.augment, rng)
            samples.append(self._sample(self._crop(shown, view, not simulated, rng)))
            if nodes is not None:
                seen = nodes if shown.rgb is not None else nodes[:0]
                samples[-1]["overpass"] = self._overpasses(seen, view, samples[-1]["mask"])
        return {name: np.stack([sample[name] for sample in samples]) for name in samples[0]}

    def validation(self, row: Mapping[str, Any]) -> dict[str, np.ndarray]:
        """The tile as it is, with its margin for context and only its core to score."""
        sample = self._sample(self._tile(row))
        sample["mask"] = core_only(sample["mask"], UNKNOWN)
        return {name: values[None] for name, values in sample.items()}

    def _tile(self, row: Mapping[str, Any]) -> StoredTile:
        tile = StoredTile.from_row(row, imagery="imagery" in self.architecture.takes)
        return tile if "traces" in self.architecture.takes else replace(tile, fixes=None)

    def _favouring(
        self,
        tile: StoredTile,
        places: list[np.ndarray],
        share: float,
        centres: np.ndarray,
        rng: np.random.Generator,
    ) -> np.ndarray:
        """Each kind of place that the tile has is as likely as the others, however rare it is."""
        kinds = [usable for xy in places if len(usable := _on_labelled_core(tile, xy))]
        centres = centres.astype(float)
        for index in np.flatnonzero(rng.random(len(centres)) < share * bool(kinds)):
            near = rng.normal(0, self.crops.size_px / 6, 2)
            centres[index] = rng.choice(kinds[rng.integers(len(kinds))]) + near
        return centres

    def _simulated(self, tile: StoredTile, rng: np.random.Generator) -> Fixes | None:
        """A random fleet's fixes on the tile's centrelines, if they are to replace its own."""
        if "traces" not in self.architecture.takes or not self.traces.simulated:
            return None
        from rsx_ray.traces.simulate import Fleet, simulate

        roads = tile.graph()
        if not len(roads.edges) or (tile.fixes and rng.random() >= self.traces.simulated):
            return None
        fleet = Fleet.random(rng, roads.lengths.sum() * self.resolution_m)
        recording = simulate(
            roads.xy * self.resolution_m, roads.edges, fleet, int(rng.integers(2**63))
        )
        return recording.fixes().transformed(np.eye(2, 3) / self.resolution_m)

    def _with_inputs_dropped(self, tile: StoredTile, rng: np.random.Generator) -> StoredTile:
        if tile.rgb is None or not tile.fixes:
            return tile
        draw = rng.random()
        if draw < self.traces.imagery_alone:
            return replace(tile, fixes=None)
        return replace(tile, rgb=None) if 1 - draw < self.traces.traces_alone else tile

    def _crop(
        self, tile: StoredTile, view: np.ndarray, degrade: bool, rng: np.random.Generator
    ) -> StoredTile:
        side, rgb, fixes = self.crops.size_px, tile.rgb, tile.fixes
        flags = cv2.warpAffine(tile.flags, view, (side, side), flags=cv2.INTER_NEAREST)
        labels = StoredTile(None, flags, tile.segments @ view[:, :2].T + view[:, 2])
        if rgb is not None:
            rgb = cv2.warpAffine(rgb, view, (side, side))
            if self.augment.occlusion:
                occlude(rgb, labels.target(2), self.augment, rng)
            rgb = recolour(rgb, self.augment, rng)
        if fixes:
            # The view maps pixel indices, which lie half a pixel from the fixes' coordinates.
            corner = view[:, 2] + 0.5 - view[:, :2] @ (0.5, 0.5)
            fixes = fixes.transformed(np.column_stack([view[:, :2], corner]))
            fixes = augmented(fixes, side, self.traces.augment, rng) if degrade else fixes
        return replace(labels, rgb=rgb, fixes=fixes)

    def _overpasses(self, nodes: np.ndarray, view: np.ndarray, mask: np.ndarray) -> np.ndarray:
        """For cells of 4 px: 0 at junctions, 1 at overpasses, and UNKNOWN elsewhere."""
        target = np.full(np.floor_divide(mask.shape, CELL_PX), UNKNOWN, np.uint8)
        cells = (nodes[:, :2] @ view[:, :2].T + view[:, 2]) // CELL_PX
        radius = max(round(NODE_M / self.resolution_m / CELL_PX), 1)
        for cell, kind in zip(cells.astype(int).tolist(), nodes[:, 2], strict=True):
            cv2.circle(target, cell, radius, kind, cv2.FILLED)
        target[mask[::CELL_PX, ::CELL_PX] == UNKNOWN] = UNKNOWN
        return target

    def _sample(self, tile: StoredTile) -> dict[str, np.ndarray]:
        blind = tile.rgb is None
        width_m = (self.traces if blind else self.crops).road_width_m
        sample = {"mask": tile.target(width_m / self.resolution_m)}
        if self.architecture.gte:
            rows, table = gte.encode(tile.graph(), tile.flags.shape, self.resolution_m)
            # Every sample's table has one length. No streets are dense enough to fill it.
            padded = np.zeros((min(rows.size // PX_PER_VERTEX, 2**15), gte.CHANNELS), np.float16)
            padded[: len(table)] = table[: len(padded)]
            rows = np.where(rows < len(padded), rows, 0).astype(np.int16)
            sample |= {"gte_rows": rows, "gte_table": padded}
        if blind and not tile.fixes:
            sample["mask"][sample["mask"] == 1] = UNKNOWN
        if "imagery" in self.architecture.takes:
            sample["image"] = tile.rgba()
        if "traces" in self.architecture.takes:
            fixes = tile.fixes or Fixes.joined([])
            layers = trace_input(fixes, tile.flags.shape, self.architecture, self.resolution_m)
            sample["traces"] = layers
            if blind and self.architecture.network == "roadnet":
                from rsx_ray.traces.evidence import reached

                undriven = ~reached(layers, DRIVEN_M / self.resolution_m)
                sample["mask"][undriven & (sample["mask"] == 1)] = UNKNOWN
        return sample


def _along(segments: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Random points on the segments, about 20 px apart."""
    start, end = segments.transpose(1, 0, 2)
    chosen = np.repeat(np.arange(len(start)), rng.poisson(np.hypot(*(end - start).T) / 20))
    return start[chosen] + (end - start)[chosen] * rng.random((len(chosen), 1))


def _nearest_labelled(tile: StoredTile, centre: np.ndarray) -> np.ndarray:
    """The nearest of a few fixes on labelled ground in the core, or else `centre`."""
    assert tile.fixes
    xy = _on_labelled_core(tile, tile.fixes.xy[:: max(len(tile.fixes) // 200, 1)])
    return xy[np.hypot(*(xy - centre).T).argmin()] if len(xy) else centre


def _on_labelled_core(tile: StoredTile, xy: np.ndarray) -> np.ndarray:
    xy = xy[((xy >= MARGIN_PX) & (xy < MARGIN_PX + CORE_PX)).all(axis=1)]
    return xy[tile.flags[tuple(xy.astype(int).T[::-1])] & LABELLED > 0]
