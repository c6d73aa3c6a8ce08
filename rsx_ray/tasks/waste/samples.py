"""Stored chips as arrays for the classifier."""

from dataclasses import dataclass

import cv2
import numpy as np

from rsx_ray.nets.augment import Augment, random_view, recolour
from rsx_ray.nets.waste.settings import ChipAugment
from rsx_ray.tasks.base import Batch, Row
from rsx_ray.tasks.tiles import decoded, with_alpha


@dataclass(frozen=True)
class ChipSampler:
    augment: ChipAugment
    samples_per_row: int = 4

    def training(self, row: Row, rng: np.random.Generator) -> Batch:
        rgba = _pixels(row)
        return _batch([self._view(rgba, rng) for _ in range(self.samples_per_row)], row)

    def validation(self, row: Row) -> Batch:
        return _batch([_pixels(row)], row)

    def _view(self, rgba: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        its, side = self.augment, len(rgba)
        augment = Augment(its.rotate, its.zoom, its.colour, grey_share=0, sharpness=its.sharpness)
        centre = (side - 1) / 2 + its.shift * side * rng.uniform(-1, 1, 2)
        view = random_view(centre, side, augment, rng)
        moved = cv2.warpAffine(rgba, view, (side, side), borderMode=cv2.BORDER_REFLECT)
        rgb = recolour(cv2.cvtColor(moved, cv2.COLOR_RGBA2RGB), augment, rng)
        return with_alpha(rgb, cv2.inRange(moved[..., 3], 128, 255))


def _pixels(row: Row) -> np.ndarray:
    """Pure black is no data, as it will be in a sweep."""
    rgb = decoded(row["image"])
    return with_alpha(rgb, ~cv2.inRange(rgb, (0, 0, 0), (0, 0, 0)))


def _batch(chips: list[np.ndarray], row: Row) -> Batch:
    return {"image": np.stack(chips), "label": np.full(len(chips), row["positive"], np.uint8)}
