"""Generators and critics, for square chips of 64 to 256 px with values from −1 to 1."""

import math
from copy import deepcopy
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from rsx_ray.nets.waste.settings import GanArchitecture

LATENT = 128
SLOPE = 0.2
BATCH = 32


class Gan(nn.Module):
    """All that a model folder holds. `averaged` makes the chips; the others go on training."""

    def __init__(self, architecture: GanArchitecture, size_px: int) -> None:
        super().__init__()
        if architecture.network == "textured":
            self.generator, self.critic = _textured(architecture.width, size_px)
        else:
            kernel, finishing = (3, 2) if architecture.network == "paper" else (5, 1)
            self.generator, self.critic = _dcgan(architecture.width, size_px, kernel, finishing)
        self.averaged = deepcopy(self.generator).requires_grad_(False)
        self._emphasis = architecture.network == "textured"

    def as_judged(self, images: Tensor) -> Tensor:
        """What the critic is shown. A critic of bounded slope attends to the largest differences,
        so texture is raised above the broad shapes and colours, which would drown it.
        """
        if not self._emphasis:
            return images
        return 3 * (images - 0.8 * functional.avg_pool2d(images, 5, 1, 2, count_include_pad=False))

    @torch.no_grad()
    def chips(self, count: int, seed: int) -> np.ndarray:
        """uint8 (count, side, side, RGB). Training's own random numbers are left as they were."""
        device, made = next(self.parameters()).device, []
        with torch.random.fork_rng([device] * (device.type == "cuda")):
            torch.manual_seed(seed)
            for latents in torch.randn(count, LATENT, device=device).split(BATCH):
                pixels = (self.averaged.eval()(latents) + 1) * 127.5
                made.append(pixels.round().byte().permute(0, 2, 3, 1).cpu().numpy())
        return np.ascontiguousarray(np.concatenate(made))


def _dcgan(width: int, size_px: int, kernel: int, finishing: int) -> tuple[nn.Module, nn.Module]:
    """Four strided convolutions each way. The generator has `finishing` more, at full size."""
    widths, side, pad = [width, 2 * width, 4 * width, 8 * width], size_px // 16, kernel // 2
    generator = [*_projection(widths[-1], side), nn.BatchNorm2d(widths[-1]), nn.ReLU()]
    for wide, narrow in pairwise([*widths[::-1], width]):
        doubling = nn.ConvTranspose2d(wide, narrow, kernel, 2, pad, 1, bias=False)
        generator += [doubling, nn.BatchNorm2d(narrow), nn.ReLU()]
    for _ in range(finishing - 1):
        generator += [nn.Conv2d(width, width, kernel, 1, pad), nn.BatchNorm2d(width), nn.ReLU()]
    generator += [nn.Conv2d(width, 3, kernel, 1, pad), nn.Tanh()]

    critic = [nn.Conv2d(3, width, kernel, 2, pad), nn.LeakyReLU(SLOPE)]
    for narrow, wide in pairwise(widths):
        halving = nn.Conv2d(narrow, wide, kernel, 2, pad, bias=False)
        critic += [halving, nn.BatchNorm2d(wide), nn.LeakyReLU(SLOPE)]
    critic += [nn.Flatten(), nn.Linear(widths[-1] * side**2, 1)]
    for layer in (*generator, *critic):
        if isinstance(layer, nn.Conv2d | nn.ConvTranspose2d | nn.Linear):
            nn.init.normal_(layer.weight, std=0.02)
    return nn.Sequential(*generator), nn.Sequential(*critic)


def _textured(width: int, size_px: int) -> tuple[nn.Module, nn.Module]:
    """A level for each doubling from 4 px. The critic has no batch statistics, for the penalty."""
    widths = [width * min(2**level, 8) for level in range(round(math.log2(size_px / 4)) + 1)]
    critic: list[nn.Module] = []
    for narrow, wide in pairwise([3, *widths[1:]]):
        halving = nn.Conv2d(narrow, wide, 4, 2, 1)
        nn.init.kaiming_normal_(halving.weight, SLOPE)
        critic += [halving, nn.LeakyReLU(SLOPE)]
    critic += [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(widths[-1], 1)]
    return _Textured(widths[::-1]), nn.Sequential(*critic)


def _projection(width: int, side: int) -> list[nn.Module]:
    return [nn.Linear(LATENT, width * side**2, bias=False), nn.Unflatten(1, (width, side, side))]


class Doubling(nn.Conv2d):
    """Repeat each pixel, then convolve by 3×3: as one transposed convolution, of 4/9 the work."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(inputs, outputs, 3, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        kernel = functional.avg_pool2d(self.weight, 2, 1, 1, divisor_override=1)
        return functional.conv_transpose2d(x, kernel.flip(2, 3).transpose(0, 1), None, 2, 1)


class _Level(nn.Module):
    """The latent vector sets the tone of the whole chip, and fresh noise gives it grain."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.doubling, self.norm = Doubling(inputs, outputs), nn.BatchNorm2d(outputs)
        self.tone = nn.Linear(LATENT, 2 * outputs)
        self.grain = nn.Parameter(0.1 * torch.randn(outputs, 1, 1))

    def forward(self, x: Tensor, latents: Tensor) -> Tensor:
        x = self.norm(self.doubling(x))
        x = torch.addcmul(x, self.grain, torch.randn_like(x[:, :1]))
        gain, offset = self.tone(latents)[..., None, None].chunk(2, dim=1)
        return functional.leaky_relu_(torch.addcmul(offset, x, 1 + gain), SLOPE)


class _Textured(nn.Module):
    def __init__(self, widths: list[int]) -> None:
        super().__init__()
        self.start = nn.Sequential(*_projection(widths[0], 4), nn.LeakyReLU(SLOPE))
        self.levels = nn.ModuleList(_Level(*pair) for pair in pairwise(widths))
        self.colour = nn.Conv2d(widths[-1], 3, 3, 1, 1)

    def forward(self, latents: Tensor) -> Tensor:
        x = self.start(latents)
        for level in self.levels:
            x = level(x, latents)
        return self.colour(x).tanh()
