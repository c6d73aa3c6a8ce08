"""LinkNet and D-LinkNet as Sun et al. (CVPR 2019) use them, with trace layers stacked on RGB."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from rsx_ray.nets.encoders import colour_matrix, conv, encoder
from rsx_ray.nets.settings import Architecture

STRIDES = (4, 8, 16, 32)
TAPS = 9
REACH = TAPS // 2


class LineFilters(nn.Module):
    """Four transposed line filters side by side: horizontal, vertical and the two diagonals."""

    def __init__(self, inputs: int, straight: int, diagonal: int) -> None:
        super().__init__()
        self.horizontal = nn.ConvTranspose2d(inputs, straight, (1, TAPS), padding=(0, REACH))
        self.vertical, self.falling, self.rising = (
            nn.ConvTranspose2d(inputs, outputs, (TAPS, 1), padding=(REACH, 0))
            for outputs in (straight, diagonal, diagonal)
        )

    def forward(self, x: Tensor) -> Tensor:
        diagonals = _slanted(self.falling, x, 1), _slanted(self.rising, x, -1)
        return torch.cat([self.horizontal(x), self.vertical(x), *diagonals], dim=1)


def _slanted(vertical: nn.Module, x: Tensor, slope: int) -> Tensor:
    """A vertical filter along a diagonal, on a map of any shape.

    Pixels read back in rows one longer or shorter than they were written in have their diagonals
    as columns. Padding on the right keeps a filter from wrapping round to the other side.
    """
    batch, _, height, width = x.shape
    pitch = width + REACH
    flat = functional.pad(x.permute(0, 2, 3, 1), (0, 0, 0, REACH)).flatten(1, 2)
    flat = functional.pad(flat, (0, 0, 0, -height * pitch % (pitch + slope)))
    sheared = flat.unflatten(1, (-1, pitch + slope)).permute(0, 3, 1, 2)
    flat = vertical(sheared).permute(0, 2, 3, 1).flatten(1, 2)[:, : height * pitch]
    return flat.reshape(batch, height, pitch, -1)[:, :, :width].permute(0, 3, 1, 2)


def _decoder_block(inputs: int, outputs: int, lines: bool) -> nn.Sequential:
    narrow = inputs // 4
    if lines:
        middle = 2 * (inputs // 8) + 2 * (inputs // 16)
        doubling = [LineFilters(narrow, inputs // 8, inputs // 16), nn.Upsample(scale_factor=2.0)]
    else:
        middle, doubling = narrow, [nn.ConvTranspose2d(narrow, narrow, 3, 2, 1, 1)]
    return nn.Sequential(
        conv(inputs, narrow, 1),
        *doubling,
        nn.BatchNorm2d(middle),
        nn.ReLU(inplace=True),
        conv(middle, outputs, 1),
    )


class LinkNet(nn.Module):
    """As `RoadNet`, at any height and width. `traces` is `rsx_ray.traces.layers.for_network`."""

    normalise: Tensor

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.register_buffer("normalise", colour_matrix(), persistent=False)
        self._colours = 3 * ("imagery" in architecture.takes)
        self._layers = architecture.trace_channels
        self.encoder = encoder(
            architecture.encoder, architecture.pretrained, STRIDES, self._colours + self._layers
        )
        sizes = self.encoder.feature_info.channels()[::-1]
        self.centre = nn.ModuleList(
            nn.Sequential(nn.Conv2d(sizes[0], sizes[0], 3, padding=d, dilation=d), nn.ReLU())
            for d in ((1, 2, 4, 8) if architecture.network == "dlinknet" else ())
        )
        self.blocks = nn.ModuleList(
            _decoder_block(inputs, outputs, architecture.line_filters)
            for inputs, outputs in zip(sizes, [*sizes[1:], sizes[-1]], strict=True)
        )
        last = nn.Conv2d(32, 1, 3, padding=1)
        assert last.bias is not None
        nn.init.constant_(last.bias, -2.5)  # roads are rare
        self.mask_head = nn.Sequential(
            nn.ConvTranspose2d(sizes[-1], 32, 4, 2, 1),
            nn.ReLU(inplace=True),
            nn.Conv2d(32, 32, 3, padding=1),
            nn.ReLU(inplace=True),
            last,
        )

    def forward(self, image: Tensor | None, traces: Tensor | None = None) -> dict[str, Tensor]:
        given = image if traces is None else traces
        assert given is not None
        batch, height, width = given.shape[:3]
        x = self.normalise.new_zeros(batch, height, width, self._colours + self._layers)
        if image is not None:
            x[..., :3] = functional.linear(image.type_as(self.normalise), self.normalise)
        if traces is not None:
            x[..., self._colours :] = traces.type_as(x) / 32
        x = functional.pad(x, (0, 0, 0, -width % STRIDES[-1], 0, -height % STRIDES[-1]))
        *skips, x = self.encoder(x.permute(0, 3, 1, 2))
        dilated = x
        for block in self.centre:
            dilated = block(dilated)
            x = x + dilated
        for block in self.blocks:
            x = block(x) + skips.pop() if skips else block(x)
        return {"mask": self.mask_head(x)[:, 0, :height, :width]}
