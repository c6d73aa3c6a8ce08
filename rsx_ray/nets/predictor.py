"""Trained networks, made ready for fast inference. They are safe across threads."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.fx.experimental.optimization import fuse
from torch.nn.utils import fuse_conv_bn_eval

from rsx_ray.nets.device import CPU, format_dtype, placed, select_dtype, sent
from rsx_ray.nets.encoders import colour_matrix
from rsx_ray.nets.int8 import Int8ResNet, can_run
from rsx_ray.nets.outputs import graph_tensor, probability
from rsx_ray.nets.settings import CELL_PX


class Predictor:
    def __init__(
        self, network: nn.Module, device: torch.device = CPU, *, int8: bool = False
    ) -> None:
        """With `int8`, an encoder of RGB runs in 8 bits if it can. `network` is changed."""
        self._device = device
        dtype, encoder = select_dtype(self._device), getattr(network, "encoder", None)
        self.precision = format_dtype(dtype)
        if int8 and encoder is not None and can_run(encoder, self._device):
            network.encoder = Int8ResNet(encoder, colour_matrix(), dtype)
            self.precision = "int8"
        _fold_batch_norm(network.eval())
        self._network: Any = placed(network, self._device, dtype)

    @torch.inference_mode()
    def probabilities(self, *inputs: np.ndarray | None) -> dict[str, np.ndarray]:
        """One sample's inputs in, and each head's probability from 0 to 255 out."""
        heads = self._network(*self._tensors(inputs))
        return {name: probability(logits[0]) for name, logits in heads.items()}

    def _tensors(self, inputs: tuple[np.ndarray | None, ...]) -> list[Tensor | None]:
        return [None if x is None else sent(x, self._device)[None] for x in inputs]


class RoadPredictor(Predictor):
    @torch.inference_mode()
    def __call__(self, image: np.ndarray | None, traces: np.ndarray | None = None) -> "Roads":
        if not hasattr(self._network, "features"):  # a LinkNet has only its mask
            return Roads(self.probabilities(image, traces)["mask"])
        features = self._network.features(*self._tensors((image, traces)))
        return Roads(probability(self._network.mask(features)[0]), self._network, features)


class RegionPredictor(Predictor):
    @torch.inference_mode()
    def __call__(self, head: str, pictures: np.ndarray) -> np.ndarray:
        """The `score` or the `shape` of each picture."""
        logits = getattr(self._network, head)(sent(pictures, self._device))
        return probability(logits) if head == "score" else logits.argmax(dim=1).cpu().numpy()


@dataclass(frozen=True)
class Roads:
    """A tile's road probability from 0 to 255. The features stay on the device, for questions."""

    probability: np.ndarray
    _network: Any = None
    _features: Any = None

    @torch.inference_mode()
    def tensor(self) -> np.ndarray:
        return graph_tensor(self._network.graph_heads(self._features)["gte"][0])

    @torch.inference_mode()
    def overpass_at(self, xy: np.ndarray) -> np.ndarray:
        """For junctions, the probability from 0 to 255 that their roads do not meet."""
        if not len(xy) or getattr(self._network, "overpass_head", None) is None:
            return np.zeros(len(xy), np.uint8)
        return probability(self._network.overpass_head(self._around(xy))[:, 0, 1, 1])

    def _around(self, xy: np.ndarray) -> Tensor:
        """The features of the 3×3 cells around each point, as a batch."""
        cells = self._features[0].permute(1, 2, 0)
        near = (xy // CELL_PX).astype(int)[..., None] + (-1, 0, 1)
        near = near.clip(0, np.array(cells.shape[1::-1])[:, None] - 1)
        cols, rows = sent(near, cells.device).unbind(1)
        return cells[rows[:, :, None], cols[:, None, :]].permute(0, 3, 1, 2)


def _fold_batch_norm(module: nn.Module) -> None:
    """Into the convolutions. Only the encoder is traced: the rest branches on its inputs."""
    for name, child in module.named_children():
        if not any(isinstance(layer, nn.BatchNorm2d) for layer in child.modules()):
            continue
        if name == "encoder":
            module.add_module(name, fuse(child, inplace=True))
        elif isinstance(child, nn.Sequential) and isinstance(child[1], nn.BatchNorm2d):
            child[0], child[1] = fuse_conv_bn_eval(child[0], child[1]), nn.Identity()  # type: ignore[type-var]
        else:
            _fold_batch_norm(child)
