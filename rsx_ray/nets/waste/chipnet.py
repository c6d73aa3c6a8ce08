"""The chip classifier. It gives evidence for each cell, so one pass sweeps a whole tile."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from rsx_ray.nets.device import CPU, autocast, sent
from rsx_ray.nets.encoders import as_input, colour_matrix, encoder
from rsx_ray.nets.learner import Arrays, Learner, Tensors
from rsx_ray.nets.networks import trying_encoder
from rsx_ray.nets.outputs import upcast_logits
from rsx_ray.nets.predictor import Predictor
from rsx_ray.nets.waste.settings import CELL_PX, ChipArchitecture

SMOOTHING = 0.01  # of the labels: it keeps sure sites apart in rank, and the evidence bounded


class ChipNet(nn.Module):
    colours: Tensor

    def __init__(self, architecture: ChipArchitecture) -> None:
        super().__init__()
        self.encoder = encoder(architecture.encoder, architecture.pretrained, [CELL_PX])
        self.head = nn.Conv2d(self.encoder.feature_info.channels()[0], 1, 1)
        self.register_buffer("colours", colour_matrix(), persistent=False)

    def forward(self, rgba: Tensor) -> Tensor:
        """uint8 (count, height, width, RGBA) to a logit for each cell."""
        pixels = as_input(rgba, self.colours, self.encoder)
        return self.head(self.encoder(pixels.permute(0, 3, 1, 2))[0])[:, 0]


def check_encoder(architecture: ChipArchitecture) -> None:
    """Refuse an encoder now that would fail in training, or only afterwards in a sweep."""
    with trying_encoder(architecture.encoder):
        network = ChipNet(replace(architecture, pretrained=False))
        Sweeper(network, CPU)(np.zeros((64, 96, 4), np.uint8), 64)


def chip_logits(cells: Tensor, side: int, stride: int) -> Tensor:
    """Of every chip of `side` cells: a soft maximum, since a dump need not fill its chip."""
    return functional.avg_pool2d(cells.float().clamp(-30, 30).exp(), side, stride).log()


@dataclass(frozen=True)
class _Loss:
    bce: float = 1


class ChipLearner(Learner):
    """Batches hold `image` and `label`."""

    def __init__(self, network: ChipNet, optimiser: Any, **options: Any) -> None:
        super().__init__(network, optimiser, _Loss(), **options)

    def _terms(self, network: nn.Module, tensors: Tensors) -> Tensors:
        """The batch is laid out as one picture.

        A chip alone is mostly border, where convolutions see padding that a sweep does not have.
        """
        count, side_px = tensors["image"].shape[:2]
        rows = max(n for n in range(1, math.isqrt(count) + 1) if count % n == 0)
        mosaic = tensors["image"].unflatten(0, (rows, -1)).transpose(1, 2).flatten(2, 3)
        with autocast(self._device):
            cells = network(mosaic.flatten(0, 1)[None])
        logits = chip_logits(cells, side_px // CELL_PX, side_px // CELL_PX).flatten()
        targets = tensors["label"].float().clamp(SMOOTHING / 10, 1 - SMOOTHING)
        return {"bce": functional.binary_cross_entropy_with_logits(logits, targets)}

    @torch.no_grad()
    def logits(self, chips: np.ndarray) -> np.ndarray:
        """Each chip is seen with its own reflection around it."""
        side, pad = chips.shape[1] // CELL_PX, 2
        around = (pad * CELL_PX, pad * CELL_PX)
        padded = sent(np.pad(chips, [(0, 0), around, around, (0, 0)], "reflect"), self._device)
        with autocast(self._device):
            cells = self.network.eval()(padded)[:, pad:-pad, pad:-pad]
        return chip_logits(cells, side, side).flatten().cpu().numpy()

    def validate(self, batch: Arrays) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        logits = self.logits(batch["image"])
        return {"logits": logits.tolist(), "labels": batch["label"].tolist()}, {"logit": logits}

    def scores(self, counts: Mapping[str, Any]) -> dict[str, float]:
        return {"average_precision": average_precision(counts["labels"], counts["logits"])}


def average_precision(labels: Any, scores: Any) -> float:
    """The mean, over the positives, of the precision among all that score at least as high."""
    positive, everyone = np.sort(np.extract(labels, scores)), np.sort(scores)
    hits, tried = (len(ranked) - ranked.searchsorted(positive) for ranked in (positive, everyone))
    return float((hits / tried).sum() / max(len(positive), 1))


class Sweeper(Predictor):
    @torch.inference_mode()
    def __call__(self, rgba: np.ndarray, chip_px: int) -> tuple[np.ndarray, np.ndarray]:
        """For each cell: its own logit, and that of the best chip that holds it."""
        cells, side = upcast_logits(self._network(*self._tensors((rgba,)))), chip_px // CELL_PX
        chips = chip_logits(functional.pad(cells, [side - 1] * 4, value=-30), side, 1)
        best = functional.max_pool2d(chips, side, 1)
        return cells[0].cpu().numpy(), best[0].cpu().numpy()
