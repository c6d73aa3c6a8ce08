"""Centre-symmetric local binary patterns (CS-LBP), and a soft form that has a gradient.

Images are (count, RGB, height, width) from 0 to 1. Point 0 lies east of the pixel, and the rest
follow anticlockwise. Pixels whose circle leaves the image get no code.
"""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from rsx_ray.nets.waste.settings import Texture

CHANNEL_WEIGHTS = (1 / 7, 4 / 7, 2 / 7)  # dust nets are green or blue
SOFTNESS = 0.01  # in training, a step is spread over differences of about this size
BLOCKS = 4  # along each side


class CsLbp(nn.Module):
    kernels: Tensor

    def __init__(self, settings: Texture) -> None:
        super().__init__()
        self._settings, reach = settings, math.ceil(settings.radius_px)
        angles = torch.arange(settings.points).double() * (2 * math.pi / settings.points)
        steps = torch.arange(-reach, reach + 1)
        across, down = (
            (1 - (steps - settings.radius_px * offset[:, None]).abs()).clamp(min=0)  # bilinear
            for offset in (angles.cos(), -angles.sin())
        )
        near, opposite = (down[:, :, None] * across[:, None, :]).chunk(2)
        weights = torch.tensor(CHANNEL_WEIGHTS)[:, None, None]
        self.register_buffer("kernels", ((near - opposite)[:, None] * weights).float(), False)

    def bits(self, images: Tensor, softness: float = 0) -> Tensor:
        """Whether each point is brighter than its opposite: (count, points / 2, height, width)."""
        excess = functional.conv2d(images, self.kernels) - self._settings.threshold
        return (excess / softness).sigmoid() if softness else (excess > 0).float()

    def codes(self, images: Tensor, softness: float = 0) -> Tensor:
        bits = self.bits(images, softness)
        return torch.stack([2**i * bit for i, bit in enumerate(bits.unbind(1))]).sum(0)

    def histograms(self, images: Tensor, softness: float = 0) -> Tensor:
        """Each code's share of each block: (count, blocks, codes). Flattened, the descriptor."""
        first, *others = self.bits(images, softness).split(1, dim=1)
        chances = torch.cat([1 - first, first], dim=1)
        for bit in others:
            chances = torch.cat([chances * (1 - bit), chances * bit], dim=1)
        return functional.adaptive_avg_pool2d(chances, BLOCKS).flatten(2).mT

    def loss(self, generated: Tensor, real: Tensor) -> Tensor:
        """The two batches are not paired, so by default their distributions are compared."""
        if self._settings.compare == "codes":
            largest = 2 ** len(self.kernels) - 1
            ours, theirs = (self.codes(images, SOFTNESS) for images in (generated, real))
            return (ours - theirs).abs().mean() / largest
        # For each code, the earth mover's distance between its shares of the two batches' blocks.
        ours, theirs = (
            self.histograms(images, SOFTNESS).flatten(0, 1).sort(dim=0).values
            for images in (generated, real)
        )
        return (ours - theirs).abs().sum(dim=1).mean()
