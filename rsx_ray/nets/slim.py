"""A residual encoder made for CPUs: plain 3×3 convolutions, and no layer finer than stride 4.

It has no published weights, so it learns best from a `teacher`.
"""

from itertools import pairwise

from torch import Tensor, nn

SLIM = "slim"
WIDTHS, BLOCKS = (32, 64, 128), (1, 2, 3)  # at strides 4, 8 and 16


def _normed(inputs: int, outputs: int, size: int = 3, stride: int = 1) -> list[nn.Module]:
    padding = (size - stride + 1) // 2
    return [nn.Conv2d(inputs, outputs, size, stride, padding, bias=False), nn.BatchNorm2d(outputs)]


class Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.body = nn.Sequential(
            *_normed(width, width), nn.ReLU(inplace=True), *_normed(width, width)
        )

    def forward(self, x: Tensor) -> Tensor:
        return self.body(x).add_(x).relu_()


class Slim(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        entries = [_normed(channels, WIDTHS[0], 8, 4)]
        entries += [_normed(*sizes, stride=2) for sizes in pairwise(WIDTHS)]
        self.stages = nn.ModuleList(
            nn.Sequential(*entry, nn.ReLU(inplace=True), *(Block(width) for _ in range(count)))
            for entry, width, count in zip(entries, WIDTHS, BLOCKS, strict=True)
        )

    def forward(self, x: Tensor) -> list[Tensor]:
        features = []
        for stage in self.stages:
            x = stage(x)
            features.append(x)
        return features
