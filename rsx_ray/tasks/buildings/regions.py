"""The regions of Huang et al. in a network's input, and samples of them for their two CNNs."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from rsx_ray.nets.augment import UNKNOWN, random_view
from rsx_ray.shapes.proposals import propose
from rsx_ray.shapes.regions import Regions
from rsx_ray.tasks.buildings.samples import BuildingSampler
from rsx_ray.tasks.buildings.stored import StoredTile
from rsx_ray.tasks.tiles import labelled_places

PICTURE_PX = 48
REGIONS_PER_CROP = 16
SHAPED_IOU = 0.7  # the shape CNN learns from regions that match a building better
LIKELY_IOU, LIKELY_SHARE = 0.3, 0.35  # few regions match at all, so those are drawn more often
NO_SHAPE = -1


def regions_in(image: np.ndarray, takes: tuple[str, ...], valid: np.ndarray) -> Regions:
    """By colour and by height. `image` is `network_input`'s."""
    channels = {"imagery": (0, 1, 2), "dsm": (0,)}
    chosen = [4 * index + channel for index, name in enumerate(takes) for channel in channels[name]]
    return propose(np.ascontiguousarray(image[..., chosen]), valid)


def pictures(regions: Regions, image: np.ndarray, indices: np.ndarray) -> np.ndarray:
    inputs = map(np.ascontiguousarray, np.split(image, image.shape[2] // 4, axis=2))
    return np.concatenate([regions.pictures(each, indices, PICTURE_PX) for each in inputs], axis=3)


@dataclass(frozen=True)
class RegionSampler:
    """A sample is a region's picture with its IoU, and a building's picture with its shape."""

    dense: BuildingSampler

    @property
    def samples_per_row(self) -> int:
        return self.dense.crops.per_tile * REGIONS_PER_CROP

    def training(self, row: Mapping[str, Any], rng: np.random.Generator) -> dict[str, np.ndarray]:
        tile, crops, samples = StoredTile.from_row(row), self.dense.crops, []
        for centre in labelled_places(tile.flags, crops.per_tile, rng):
            view = random_view(centre, crops.size_px, self.dense.augment, rng)
            samples.append(self._drawn(tile.viewed(view, crops.size_px), rng))
        return {name: np.concatenate([each[name] for each in samples]) for name in samples[0]}

    def validation(self, row: Mapping[str, Any]) -> dict[str, np.ndarray]:
        """Every region of the tile."""
        image, regions, iou, _ = self.regions_of(StoredTile.from_row(row), None)
        return {"image": pictures(regions, image, np.arange(len(regions))), "score": iou}

    def proposed(self, sample: Mapping[str, np.ndarray]) -> Regions:
        """On the labelled ground of a dense sample."""
        valid = sample["mask"] != UNKNOWN
        valid[0, 0] |= not valid.any()  # every crop must give its share of samples
        return regions_in(sample["image"], self.dense.takes, valid)

    def regions_of(
        self, tile: StoredTile, rng: np.random.Generator | None
    ) -> tuple[np.ndarray, Regions, np.ndarray, np.ndarray]:
        """The input, its regions, and each one's largest IoU with a building and that's shape."""
        sample = self.dense.sample(tile, rng)
        image, regions = sample["image"], self.proposed(sample)
        iou, number = regions.best_iou(tile.instances())
        shapes = np.array([NO_SHAPE, *(footprint.shape for footprint in tile.footprints)])
        return image, regions, iou.astype(np.float32), shapes[number]

    def _drawn(self, crop: StoredTile, rng: np.random.Generator) -> dict[str, np.ndarray]:
        image, regions, iou, shapes = self.regions_of(crop, rng)
        likely, shaped = iou > LIKELY_IOU, np.flatnonzero(iou > SHAPED_IOU)
        chances = (1 - LIKELY_SHARE) / len(iou) + LIKELY_SHARE * likely / max(int(likely.sum()), 1)
        scored = rng.choice(len(iou), REGIONS_PER_CROP, p=chances / chances.sum())
        buildings = rng.choice(shaped, REGIONS_PER_CROP) if len(shaped) else scored
        return {
            "image": pictures(regions, image, scored),
            "score": iou[scored],
            "buildings": pictures(regions, image, buildings),
            "shape": shapes[buildings] if len(shaped) else np.full(len(scored), NO_SHAPE),
        }
