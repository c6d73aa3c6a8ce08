"""Build the network that an architecture names."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
from torch import nn

from rsx_ray.errors import RsxError
from rsx_ray.nets.buildingnet import BuildingNet, RegionNets
from rsx_ray.nets.bundle import Bundle
from rsx_ray.nets.device import CPU
from rsx_ray.nets.linknet import LinkNet
from rsx_ray.nets.predictor import Predictor, RegionPredictor
from rsx_ray.nets.roadnet import RoadNet
from rsx_ray.nets.settings import Architecture, BuildingArchitecture
from rsx_ray.nets.slim import SLIM

AnyArchitecture = Architecture | BuildingArchitecture
_NETWORKS: dict[str, type[nn.Module]] = {
    "roadnet": RoadNet,
    "linknet": LinkNet,
    "dlinknet": LinkNet,
    "dense": BuildingNet,
    "regions": RegionNets,
}


def create_network(architecture: AnyArchitecture, start: Bundle | None = None) -> nn.Module:
    """With the weights of `start` in every branch and head that both have."""
    if start is None:
        return _NETWORKS[architecture.network](architecture)
    network = create_network(replace(architecture, pretrained=False))
    start.load_into(network, strict=False)
    return network


def trained_network(bundle: Bundle) -> nn.Module:
    network = create_network(replace(_architecture(bundle), pretrained=False))
    bundle.load_into(network)
    return network.eval()


def check_network(
    architecture: AnyArchitecture, start: Bundle | None, fixed: tuple[str, ...] = ()
) -> None:
    """Refuse a network now that would fail in training, or only afterwards in mapping.

    `fixed` are further keys that cannot differ from those of `start`.
    """
    import timm

    name = architecture.encoder
    if not timm.is_model(name) and name != SLIM:
        raise RsxError(f"model.encoder: timm has no model {name!r}. Try resnet18.a1_in1k.")
    with trying_encoder(name):
        plain: dict[str, Any] = {"pretrained": False, "inputs": ("imagery",)}
        network = create_network(replace(architecture, **plain))
        image = np.zeros((64, 96, 4), np.uint8)
        if isinstance(network, RegionNets):
            RegionPredictor(network, CPU)("score", image[None])
        else:
            Predictor(network, CPU).probabilities(image)
    earlier = _architecture(start) if start else architecture
    for key in ("network", "encoder", "width", *fixed):
        if (its := getattr(earlier, key)) != getattr(architecture, key):
            raise RsxError(f"model.{key}: is {its} in the start_from model. Leave the key out.")
    create_network(architecture, start)  # fetches the encoder's weights


def _architecture(bundle: Bundle) -> AnyArchitecture:
    return (Architecture if bundle.card["task"] == "roads" else BuildingArchitecture).of(
        bundle.card
    )


@contextmanager
def trying_encoder(name: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # each family of models objects in its own way
        raise RsxError(
            f"model.encoder: {name} cannot be used ({error}). Choose a convolutional network with "
            "features at strides 4, 8 and 16, such as a ResNet, RegNet, ConvNeXt or EfficientNet."
        ) from error
