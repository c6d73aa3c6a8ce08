"""How like real chips generated ones are. Chips are uint8 (count, side, side, RGB)."""

from collections.abc import Iterator

import numpy as np
import timm
import torch
from torch import Tensor
from torch.nn import functional

from rsx_ray.nets.device import placed
from rsx_ray.nets.encoders import MEAN, STD, fetching

FEATURES, FEATURE_PX = "resnet18.a1_in1k", 128
THUMBNAIL_PX, NEAR_COPY = 32, 0.9
BATCH = 64


def as_images(chips: np.ndarray) -> Tensor:
    """(count, RGB, side, side), from 0 to 1."""
    return torch.tensor(np.ascontiguousarray(chips)).permute(0, 3, 1, 2) / 255


def batches(chips: np.ndarray) -> Iterator[Tensor]:
    return (as_images(chips[at : at + BATCH]) for at in range(0, len(chips), BATCH))


class Features:
    """What a pretrained network sees in chips."""

    def __init__(self, device: torch.device) -> None:
        with fetching(FEATURES):
            network = timm.create_model(FEATURES, pretrained=True, num_classes=0)
        self._network, self._device = placed(network.eval(), device), device

    @torch.no_grad()
    def __call__(self, chips: np.ndarray) -> np.ndarray:
        mean, std = torch.tensor([MEAN, STD], device=self._device)[..., None, None] / 255
        found = []
        for images in batches(chips):
            sized = functional.interpolate(
                images.to(self._device), FEATURE_PX, mode="bilinear", antialias=True
            )
            found.append(self._network((sized - mean) / std).cpu().double().numpy())
        return np.concatenate(found)


def kid(first: np.ndarray, second: np.ndarray) -> float:
    """The kernel distance (Bińkowski et al., ICLR 2018) of two sets of at least two features.

    It is unbiased, so about 0, and as often below it, for two draws of one distribution.
    """

    def kernel(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return (a @ b.T / a.shape[1] + 1) ** 3

    within = (kernel(each, each) for each in (first, second))
    own = sum((k.sum() - k.trace()) / (len(k) * (len(k) - 1)) for k in within)
    return float(own - 2 * kernel(first, second).mean())


def diversity(generated: np.ndarray, real: np.ndarray) -> float:
    """The features' spread over that of the real ones: 0 for one chip repeated, 1 for a match."""
    ours, theirs = (each.var(axis=0, ddof=1).sum() for each in (generated, real))
    return float(np.sqrt(ours / max(theirs, 1e-12)))


def nearest(generated: np.ndarray, real: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each generated chip, the real one of least squared error, and that mean error."""
    indices, errors = [], []
    for ours in batches(generated):
        rows = ours.flatten(1).double()
        apart = torch.cat([torch.cdist(rows, x.flatten(1).double()) for x in batches(real)], dim=1)
        distance, index = apart.min(dim=1)
        indices.append(index)
        errors.append((255 * distance) ** 2 / rows.shape[1])
    return torch.cat(indices).numpy(), torch.cat(errors).numpy()


def psnr(mse: np.ndarray) -> np.ndarray:
    """In decibels. An exact copy counts as an error of 0.01."""
    return 10 * np.log10(255**2 / np.maximum(mse, 0.01))


class Originals:
    """Tells near-copies: chips whose layout is that of a real one, in any orientation or tone."""

    def __init__(self, real: np.ndarray) -> None:
        small = _thumbnails(real)
        views = [each.rot90(turns, (2, 3)) for each in (small, small.mT) for turns in range(4)]
        self._layouts = torch.cat(views).flatten(1)

    def copied(self, generated: np.ndarray) -> np.ndarray:
        groups = _thumbnails(generated).flatten(1).split(BATCH)
        correlations = [(group @ self._layouts.T).amax(dim=1) for group in groups]
        return (torch.cat(correlations) > NEAR_COPY).numpy()


def _thumbnails(chips: np.ndarray) -> Tensor:
    small = torch.cat([functional.adaptive_avg_pool2d(x, THUMBNAIL_PX) for x in batches(chips)])
    return functional.normalize(small - small.mean((2, 3), keepdim=True), dim=(1, 2, 3))


def contact_sheet(chips: np.ndarray, columns: int) -> np.ndarray:
    """The chips in rows, with white between them."""
    spaced = np.pad(
        chips, [(0, -len(chips) % columns), (1, 1), (1, 1), (0, 0)], constant_values=255
    )
    return np.vstack([np.hstack(list(row)) for row in np.split(spaced, len(spaced) // columns)])
