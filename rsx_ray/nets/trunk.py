"""What the dense networks share: an encoder to stride 16, and a light decoder to stride 4."""

from typing import Any

from torch import Tensor, nn
from torch.nn import functional

from rsx_ray.nets.encoders import conv
from rsx_ray.nets.settings import CELL_PX
from rsx_ray.nets.slim import WIDTHS, Slim

STRIDES = (CELL_PX, 8, 16)
DILATIONS = (1, 2, 4)


class Trunk(nn.Module):
    """Checkpoints know the parameters by their order, so it must stay."""

    def __init__(self, encoder: Any | None, width: int) -> None:
        super().__init__()
        if encoder is not None:
            self.encoder = encoder
            slim = isinstance(encoder, Slim)
            fine, middle, coarse = WIDTHS if slim else encoder.feature_info.channels()
            self.reduce = conv(coarse, 2 * width, 1)
        self.context = nn.ModuleList(conv(2 * width, 2 * width, 3, d) for d in DILATIONS)
        if encoder is not None:
            self.skips = nn.ModuleList([conv(middle, 2 * width, 1), conv(fine, width, 1)])
        self.merges = nn.ModuleList([conv(2 * width, width), conv(width, width)])

    def encoded(self, pixels: Tensor) -> list[Tensor]:
        """Features at each of `STRIDES`, of normalised (batch, height, width, channels)."""
        fine, middle, coarse = self.encoder(pixels.permute(0, 3, 1, 2))  # channels-last, no copy
        return [self.skips[1](fine), self.skips[0](middle), self.reduce(coarse)]

    def decoded(self, features: list[Tensor]) -> Tensor:
        fine, middle, x = features
        for block in self.context:
            x = x + block(x)
        for merge, skip in zip(self.merges, (middle, fine), strict=True):
            x = merge(functional.interpolate(x, scale_factor=2.0).add_(skip))
        return x


def pixel_head(width: int, bias: float) -> nn.Conv2d:
    """A logit for each pixel of a cell: see `pixels`."""
    head = nn.Conv2d(width, CELL_PX**2, 3, padding=1)
    assert head.bias is not None
    nn.init.constant_(head.bias, bias)
    return head


def pixels(cells: Tensor) -> Tensor:
    return functional.pixel_shuffle(cells, CELL_PX)[:, 0]
