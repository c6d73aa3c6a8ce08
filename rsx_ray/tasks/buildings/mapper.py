"""One tile of imagery, heights or both to its buildings."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import cv2
import numpy as np
import shapely

from rsx_ray.geo.area import covered
from rsx_ray.nets.bundle import Bundle
from rsx_ray.nets.settings import BuildingArchitecture
from rsx_ray.shapes.priors import SHAPES
from rsx_ray.tasks import parts
from rsx_ray.tasks.buildings import instances
from rsx_ray.tasks.buildings.config import Decoder
from rsx_ray.tasks.buildings.found import FILTERS, PIECE, Found
from rsx_ray.tasks.buildings.ground import Patch
from rsx_ray.tasks.buildings.inputs import height_picture, network_input
from rsx_ray.tasks.options import data_window

if TYPE_CHECKING:
    import torch

HALO_PX = 128
REGION_BATCH = 256


@dataclass(frozen=True)
class BuildingTile:
    patch: Patch
    share: bytes | None = None  # see `Area.share_of`


class TileMapper:
    """Holds the networks in one worker."""

    def __init__(self, bundle: Bundle, decoder: Decoder, device: torch.device) -> None:
        from rsx_ray.nets.networks import trained_network
        from rsx_ray.nets.predictor import RegionPredictor

        self._predict = RegionPredictor(trained_network(bundle), device)
        self.precision = self._predict.precision
        self._decoder = decoder
        self._architecture = BuildingArchitecture.of(bundle.card)

    def __call__(self, unit: BuildingTile) -> bytes:
        core, resolution_m = unit.patch.tile.core, unit.patch.tile.core.grid.resolution_m
        window = core.grown(HALO_PX)
        pixels = unit.patch.read(window)
        wanted = pixels.valid[window.slices(core)] & covered(unit.share, core)
        own = core.part(*cv2.boundingRect(wanted))
        if not pixels.valid[window.slices(core)].any():
            return parts.BLANK
        # With nothing of the area, the tile may still hold a piece of one of its buildings.
        own = own if own.width else core.part(0, 0, 1, 1)

        seen = data_window(window, pixels.valid)
        rgba, height_m, valid = (
            None if layer is None else np.ascontiguousarray(layer[window.slices(seen)])
            for layer in (pixels.rgba, pixels.height_m, pixels.valid)
        )
        assert valid is not None
        image = network_input(rgba, height_m, self._architecture.takes, resolution_m)
        box = np.concatenate([core.origin, core.origin + core.width]) - np.tile(seen.origin, 2)
        find = self._dense if self._architecture.network == "dense" else self._by_regions
        probability, numbers, found = find(image, valid > 0, box)
        if height_m is not None:
            found.height_m = instances.medians(numbers, height_m)[found.number]
        found.polygons = shapely.transform(
            found.polygons, lambda xy: core.grid.to_map(xy + seen.origin)
        )
        dropped_counts = np.zeros(len(FILTERS), int)
        found = found.finished(self._decoder, resolution_m, dropped_counts)

        mask = np.zeros(window.shape, np.uint8)
        mask[window.slices(seen)] = probability
        inside, wanted = window.slices(own), wanted[core.slices(own)]
        if unit.patch.is_over_imagery:
            picture = pixels.rgba[inside].copy()  # type: ignore[index]
        else:
            picture = height_picture(pixels.height_m[inside], resolution_m)  # type: ignore[index]
        picture[..., 3] = wanted
        return parts.encode(
            own, picture, mask[inside] & wanted, dropped_counts=dropped_counts, **found.arrays()
        )

    def _dense(
        self, image: np.ndarray, valid: np.ndarray, box: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, Found]:
        """A building that the core's border cuts is left as a piece, for the merge to join."""
        heads = self._predict.probabilities(image)
        numbers = instances.separated(heads["mask"], heads["boundary"], valid, self._decoder)
        (x0, y0), (x1, y1) = (box[:2] - 1).clip(0), box[2:] + 1
        own = np.zeros_like(numbers)
        own[y0:y1, x0:x1] = numbers[y0:y1, x0:x1]  # pieces overlap their neighbours by a pixel
        polygons, number = instances.traced(own)
        bounds = shapely.bounds(polygons).reshape(-1, 4)
        cut = ((bounds[:, :2] <= box[:2]) | (bounds[:, 2:] >= box[2:])).any(axis=1)
        score = instances.means(own, heads["mask"])[number] / 255
        return heads["mask"], own, Found.of(polygons, number, score, np.where(cut, PIECE, ""))

    def _by_regions(
        self, image: np.ndarray, valid: np.ndarray, box: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, Found]:
        """Propose, score, select, classify and fit. A tile owns the regions centred in its core."""
        from rsx_ray.shapes.genetic import fit_prior
        from rsx_ray.tasks.buildings.regions import pictures, regions_in

        regions = regions_in(image, self._architecture.takes, valid)

        def predicted(head: str, indices: np.ndarray) -> np.ndarray:
            starts = range(0, len(indices), REGION_BATCH)
            batches = (pictures(regions, image, indices[at : at + REGION_BATCH]) for at in starts)
            return np.concatenate([np.zeros(0, int), *(self._predict(head, b) for b in batches)])

        scores = predicted("score", np.arange(len(regions))) / 255
        chosen = regions.selected(scores, self._decoder.score)
        numbers = instances.painted(regions, chosen)
        probability = np.rint(np.append(0, scores[chosen]) * 255).astype(np.uint8)[numbers]
        middles = (regions.boxes[chosen, :2] + regions.boxes[chosen, 2:]) / 2
        own = np.flatnonzero(((middles >= box[:2]) & (middles < box[2:])).all(axis=1))
        shapes, polygons = np.array(SHAPES)[predicted("shape", chosen[own])], []
        for index, shape in zip(chosen[own], shapes, strict=True):
            mask = regions.mask(index).view(np.uint8)
            contours = cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)[0]
            edge = np.concatenate(contours)[:, 0] + 0.5
            # Edge pixels' centres lie half a pixel inside the outline.
            fitted = fit_prior(edge, shape, np.random.default_rng(0)).buffer(
                0.5, join_style="mitre"
            )
            polygons.append(shapely.transform(fitted, regions.boxes[index, :2].__add__))
        found = Found.of(np.array(polygons, object), own + 1, scores[chosen[own]], shapes)
        return probability, numbers, found
