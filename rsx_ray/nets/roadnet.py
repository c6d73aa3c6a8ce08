"""The default road network: a branch for imagery, one for traces, and a decoder for their sum."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from rsx_ray.graphs.gte import CHANNELS
from rsx_ray.nets.encoders import as_input, colour_matrix, conv, encoder
from rsx_ray.nets.settings import CELL_PX, Architecture
from rsx_ray.nets.trunk import DILATIONS, STRIDES, Trunk, pixel_head, pixels


class TraceBranch(nn.Module):
    """Evidence at stride 4 in, features at each of `STRIDES` out.

    It has no bias and no normalisation, so no traces give no features. Ground without fixes is
    therefore mapped exactly as if the branch had not run.
    """

    def __init__(self, channels: int, width: int) -> None:
        super().__init__()

        def plain(inputs: int, outputs: int, stride: int = 1, dilation: int = 1) -> nn.Sequential:
            layer = nn.Conv2d(inputs, outputs, 3, stride, dilation, dilation, bias=False)
            nn.init.kaiming_normal_(layer.weight, nonlinearity="relu")
            return nn.Sequential(layer, nn.ReLU(inplace=True))

        half, double = width // 2, 2 * width
        self.fine = nn.Sequential(plain(channels, half), plain(half, half))
        self.middle = nn.Sequential(plain(half, width, 2), plain(width, width))
        self.coarse = plain(width, double, 2)
        self.context = nn.ModuleList(plain(double, double, dilation=d) for d in DILATIONS[:2])
        sizes = (half, width), (width, double), (double, double)
        self.outputs = nn.ModuleList(nn.Conv2d(*size, 1, bias=False) for size in sizes)

    def forward(self, evidence: Tensor) -> list[Tensor]:
        fine = self.fine(evidence.permute(0, 3, 1, 2) / 32)
        middle = self.middle(fine)
        coarse = self.coarse(middle)
        for block in self.context:
            coarse = coarse + block(coarse)
        return [out(x) for out, x in zip(self.outputs, (fine, middle, coarse), strict=True)]


def _gte_head(width: int) -> nn.Sequential:
    last = nn.Conv2d(2 * width, CHANNELS * CELL_PX**2, 1)
    assert last.bias is not None
    nn.init.normal_(last.weight, std=1e-3)
    nn.init.zeros_(last.bias)
    nn.init.constant_(last.bias[: CELL_PX**2], -5)  # vertices are rarer still
    return nn.Sequential(conv(width, 2 * width), last)


def _overpass_head(width: int) -> nn.Sequential:
    last = nn.Conv2d(width // 2, 1, 1)
    assert last.bias is not None
    nn.init.constant_(last.bias, -4)  # labels without an overpass must leave every junction whole
    return nn.Sequential(conv(width, width // 2), last)


class RoadNet(Trunk):
    """Logits (batch, height, width) by head, from either input or both.

    `image` is uint8 RGBA (batch, height, width, 4): alpha is 255, or else all four channels are 0.
    `traces` is `rsx_ray.traces.evidence`. Height and width are multiples of 16. The `gte` head
    has its channels after the batch, and the `overpass` head a cell for every 4 pixels.
    """

    normalise: Tensor

    def __init__(self, architecture: Architecture) -> None:
        width, name = architecture.width, architecture.encoder
        sees = "imagery" in architecture.takes
        super().__init__(encoder(name, architecture.pretrained, STRIDES) if sees else None, width)
        self.register_buffer("normalise", colour_matrix(), persistent=False)
        self.mask_head = pixel_head(width, -2.5)  # roads are rare
        if "traces" in architecture.takes:
            self.trace_branch = TraceBranch(architecture.trace_channels, width)
        self.gte_head = _gte_head(width) if architecture.gte else None
        self.overpass_head = _overpass_head(width) if architecture.overpasses else None

    def forward(self, image: Tensor | None, traces: Tensor | None = None) -> dict[str, Tensor]:
        x = self.features(image, traces)
        return {"mask": self.mask(x), **self.graph_heads(x)}

    def mask(self, features: Tensor) -> Tensor:
        return pixels(self.mask_head(features))

    def graph_heads(self, features: Tensor) -> dict[str, Tensor]:
        """Each looks one cell around, so mapping runs them only where it has a question."""
        heads = {}
        if self.gte_head is not None:
            heads["gte"] = functional.pixel_shuffle(self.gte_head(features), CELL_PX)
        if self.overpass_head is not None:
            heads["overpass"] = self.overpass_head(features)[:, 0]
        return heads

    def features(self, image: Tensor | None, traces: Tensor | None = None) -> Tensor:
        if traces is None:
            assert image is not None
            features = self._seen(image)
        else:
            features = self.trace_branch(traces.type_as(self.normalise))
            if image is not None:
                features = self._with_imagery(features, image)
        return self.decoded(features)

    def _seen(self, image: Tensor) -> list[Tensor]:
        return self.encoded(as_input(image, self.normalise, self.encoder))

    def _with_imagery(self, features: list[Tensor], image: Tensor) -> list[Tensor]:
        """Samples whose image is blank skip the encoder, as traces alone do."""
        shown = torch.nonzero(image.flatten(1).amax(dim=1))[:, 0]
        if not len(shown):
            return features
        if len(shown) == len(image):
            return [x.add_(seen) for x, seen in zip(features, self._seen(image), strict=True)]
        return [
            x.permute(0, 2, 3, 1).index_add(0, shown, seen.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)
            for x, seen in zip(features, self._seen(image[shown]), strict=True)
        ]
