"""What the networks share: timm encoders, their input, and a convolution block."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from rsx_ray.errors import RsxError
from rsx_ray.nets.int8 import Int8ResNet
from rsx_ray.nets.slim import SLIM, Slim

MEAN, STD = (123.7, 116.3, 103.5), (58.4, 57.1, 57.4)  # ImageNet's, for values from 0 to 255


def colour_matrix() -> Tensor:
    """(colour − mean) / std as one matrix on RGBA, which leaves pixels with no data at 0."""
    matrix = torch.column_stack([torch.eye(3), -torch.tensor(MEAN) / 255])
    return matrix / torch.tensor(STD)[:, None]


def as_input(rgba: Tensor, colours: Tensor, encoder: nn.Module) -> Tensor:
    """uint8 (batch, height, width, RGBA) as `encoder` takes it, channels still last."""
    if isinstance(encoder, Int8ResNet):
        return rgba
    return functional.linear(rgba.type_as(colours), colours)


def conv(inputs: int, outputs: int, size: int = 3, dilation: int = 1) -> nn.Sequential:
    padding = dilation * (size // 2)
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, size, padding=padding, dilation=dilation, bias=False),
        nn.BatchNorm2d(outputs),
        nn.ReLU(inplace=True),
    )


def encoder(
    name: str, pretrained: bool, strides: Sequence[int], channels: int = 3, blocks: int = 0
) -> Any:
    """A network that gives a list of features, one for each stride.

    With `blocks`, its last stage keeps only so many.
    """
    if name == SLIM:
        return Slim(channels)
    import timm  # takes as long as torch itself

    with torch.device("meta"):
        features = timm.create_model(name, features_only=True).feature_info.info
    stages = [[stage["reduction"] for stage in features].index(stride) for stride in strides]
    with fetching(name):
        network = timm.create_model(
            name, pretrained, features_only=True, out_indices=stages, in_chans=channels
        )
    if blocks:
        *_, last = network.children()
        del getattr(last, "blocks", last)[blocks:]
    return network


@contextmanager
def fetching(name: str) -> Iterator[None]:
    try:
        yield
    except (OSError, RuntimeError) as error:
        raise RsxError(
            f"The weights of {name} could not be fetched from huggingface.co ({error}). "
            "Connect once so that they are cached, or set model.pretrained=false."
        ) from error
