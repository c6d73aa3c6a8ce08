"""The training step: what all learners share, and the losses of networks with a mask head."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import asdict
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from rsx_ray.nets.augment import UNKNOWN
from rsx_ray.nets.device import autocast, format_dtype, placed, select_dtype, sent
from rsx_ray.nets.losses import cross_entropy, dice_loss, gte_losses, iou_loss
from rsx_ray.nets.outputs import graph_tensor, probability
from rsx_ray.nets.settings import Optimiser

WARM_UP_SHARE = 0.04
Arrays = Mapping[str, np.ndarray]
Tensors = dict[str, Tensor]


class Learner(ABC):
    """Owns a network and its optimiser. `loss` is a dataclass with a weight for each term."""

    def __init__(
        self,
        network: nn.Module,
        optimiser: Optimiser,
        loss: Any,
        *,
        steps: int,
        device: torch.device,
        wrap: Callable[[nn.Module], nn.Module] = lambda network: network,
    ) -> None:
        self.network = placed(network, device)
        self._parallel = wrap(self.network)
        self._weights, self._device = asdict(loss), device
        dtype = select_dtype(device)
        self.precision = format_dtype(dtype)
        # Not checkpointed: a resumed run finds its scale again within a few steps.
        self._scaler = torch.GradScaler(device.type, enabled=dtype == torch.float16)
        groups: list[dict[str, Any]] = [
            {"params": [p for p in network.parameters() if p.ndim > 1]},
            {"params": [p for p in network.parameters() if p.ndim <= 1], "weight_decay": 0},
        ]
        self._optimiser = torch.optim.AdamW(
            groups, optimiser.learning_rate, weight_decay=optimiser.weight_decay, fused=True
        )

        def rate(step: int) -> float:
            warm = min((step + 1) / (WARM_UP_SHARE * steps), 1)
            return warm * (1 + math.cos(math.pi * step / steps)) / 2

        self._schedule = torch.optim.lr_scheduler.LambdaLR(self._optimiser, rate)

    def step(self, batch: Arrays) -> Tensors:
        """Take one optimiser step. The figures stay on the device until someone reads them."""
        terms = self._terms(self._parallel.train(), self._tensors(batch))
        loss = torch.stack([self._weights[name] * term for name, term in terms.items()]).sum()
        self._optimiser.zero_grad()
        self._scaler.scale(loss).backward()
        self._scaler.step(self._optimiser)
        self._scaler.update()
        self._schedule.step()
        return {name: value.detach() for name, value in {"loss": loss, **terms}.items()}

    def state_dict(self) -> dict[str, Any]:
        return {name: part.state_dict() for name, part in self._parts().items()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        for name, part in self._parts().items():
            part.load_state_dict(state[name])

    def _parts(self) -> dict[str, Any]:
        return {"network": self.network, "optimiser": self._optimiser, "schedule": self._schedule}

    def _tensors(self, batch: Arrays) -> Tensors:
        return {key: sent(values, self._device) for key, values in batch.items()}

    @abstractmethod
    def _terms(self, network: nn.Module, tensors: Tensors) -> Tensors:
        """The terms of the loss."""


class MaskLearner(Learner):
    """Batches hold the inputs, and for each head a target of 0, 1 or UNKNOWN."""

    @torch.no_grad()
    def validate(self, batch: Arrays) -> tuple[dict[str, float], dict[str, np.ndarray]]:
        """For a batch of one: counts that add up over tiles, and each head's output."""
        tensors = self._tensors(batch)
        heads = self._heads(self.network.eval(), tensors)
        logits, truth, known = _masks(tensors["mask"], heads["mask"])
        predicted, actual = (logits > 0) & (known > 0), truth > 0
        counts = {
            "intersection": float((predicted & actual).sum()),
            "union": float((predicted | actual).sum()),
            "bce": float(cross_entropy(logits, truth, known) * known.sum()),
            "pixels": float(known.sum()),
        }
        reducers = {name: graph_tensor if name == "gte" else probability for name in heads}
        return counts, {name: reduce(heads[name][0]) for name, reduce in reducers.items()}

    def scores(self, counts: Mapping[str, float]) -> dict[str, float]:
        return {
            "iou": counts["intersection"] / max(counts["union"], 1),
            "bce": counts["bce"] / max(counts["pixels"], 1),
        }

    def _terms(self, network: nn.Module, tensors: Tensors) -> Tensors:
        return self._losses(self._heads(network, tensors), tensors)

    def _losses(self, heads: Tensors, tensors: Tensors) -> Tensors:
        *_, known = masks = _masks(tensors["mask"], heads["mask"])
        terms = {"bce": cross_entropy(*masks), "dice": dice_loss(*masks)}
        if self._weights.get("iou"):
            terms["iou"] = iou_loss(*masks)
        if "gte" in heads:
            values = gte_losses(heads["gte"], tensors["gte_rows"], tensors["gte_table"], known)
            terms |= zip(("vertex", "edge", "vector"), values, strict=True)
        if "overpass" in heads:
            terms["overpass"] = cross_entropy(*_masks(tensors["overpass"], heads["overpass"]))
        if "boundary" in heads:
            masks = _masks(tensors["boundary"], heads["boundary"])
            terms["boundary"] = cross_entropy(*masks) + dice_loss(*masks)
        return terms

    def _heads(self, network: nn.Module, tensors: Tensors) -> Tensors:
        traces = [tensors["traces"]] if "traces" in tensors else []
        with autocast(self._device):
            return network(tensors.get("image"), *traces)


def _masks(target: Tensor, logits: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Logits, truth, and where the truth is known."""
    return logits.float(), (target == 1).float(), (target != UNKNOWN).float()
