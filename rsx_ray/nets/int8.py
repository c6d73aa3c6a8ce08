"""A trained ResNet-18 or -34 in 8-bit integers, which x86 CPUs convolve twice as fast as floats.

It needs no calibration data: batch normalisation says how large each channel's values are. So the
result depends on the model alone, and tiles agree.
"""

import platform
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

DEVIATIONS = 7  # how far above its mean a channel's range ends
LARGEST_WEIGHT = 63  # with more, a CPU that lacks VNNI overflows in adding two products


def can_run(encoder: Any, device: torch.device) -> bool:
    """Whether it is a plain ResNet of basic blocks, on a CPU that has the kernels."""
    is_x86 = device.type == "cpu" and platform.machine() == "x86_64"
    parts = {type(part).__name__ for part in encoder.modules()} - {type(encoder).__name__}
    plain = {"Conv2d", "BatchNorm2d", "ReLU", "MaxPool2d", "Sequential", "BasicBlock", "Identity"}
    stem = getattr(encoder, "conv1", None)
    is_plain = "BasicBlock" in parts and parts <= plain and isinstance(stem, nn.Conv2d)
    is_plain = is_plain and isinstance(getattr(encoder, "maxpool", None), nn.MaxPool2d)
    return is_x86 and is_plain and torch.backends.mkldnn.is_available()


class Int8ResNet(nn.Module):
    """Takes uint8 (batch, RGBA, height, width), and gives the timm encoder's features as `dtype`.

    `colours` is the matrix from RGBA to the encoder's input.
    """

    @torch.no_grad()
    def __init__(self, encoder: Any, colours: Tensor, dtype: torch.dtype) -> None:
        super().__init__()
        stages = {name: part for name, part in encoder.named_children() if name.startswith("layer")}
        self._dtype, self._wanted = dtype, set(encoder.return_layers)
        self._stages: dict[str, tuple[list[tuple[_Conv, _Conv, _Conv | None]], Tensor]] = {}
        step = torch.empty(0)
        for name, stage in stages.items():
            # All that is added into a stage's running sum shares one step for each channel.
            first = stage[0].downsample[1] if stage[0].downsample else encoder.bn1
            before, step = step, _step([first, *(block.bn2 for block in stage)])
            if first is encoder.bn1:
                self._stem, before = _stem(encoder.conv1, first, colours, step), step
            blocks = []
            for block in stage:
                inner, (conv, norm) = _step([block.bn1]), block.downsample or (None, None)
                shortcut = _Conv(conv, norm, before, step) if conv and norm else None
                second = _Conv(block.conv2, block.bn2, inner, step)
                blocks.append((_Conv(block.conv1, block.bn1, before, inner), second, shortcut))
                before = step
            self._stages[name] = blocks, step[:, None, None].to(dtype)

    def forward(self, rgba: Tensor) -> list[Tensor]:
        x, features = _pooled(self._stem(rgba)), []
        for name, (blocks, step) in self._stages.items():
            for first, second, shortcut in blocks:
                inner = first(x)
                x = second.onto(inner, shortcut.signed(x) if shortcut else x, signed=bool(shortcut))
            if name in self._wanted:
                features.append(x.to(self._dtype).mul_(step))
        return features


def _pooled(x: Tensor) -> Tensor:
    """ResNet's 3×3 maximum at stride 2, for even sides. torch's own refuses this many bytes."""
    for _ in range(2):
        odd = x[:, :, 1::2]
        x = torch.maximum(x[:, :, ::2], odd)
        torch.maximum(x[:, :, 1:], odd[:, :, :-1], out=x[:, :, 1:])
        x = x.mT
    return x


def _step(norms: Sequence[Any]) -> Tensor:
    """For each channel, what 1 of 255 stands for, in a running sum of these layers' outputs."""
    means = torch.stack([norm.bias for norm in norms]).clamp(min=0).cumsum(0)
    spreads = torch.stack([norm.weight for norm in norms]).square().cumsum(0).sqrt()
    ranges = (means + DEVIATIONS * spreads).amax(0)
    return ranges.clamp(min=ranges.max() / 1000 + 1e-9) / 255


class _Conv:
    """A convolution with its normalisation, from and to bytes of the given steps."""

    def __init__(self, conv: Any, norm: Any, step_in: Tensor, step_out: Tensor) -> None:
        self._shape = conv.stride, conv.padding, conv.dilation, 1
        gain = norm.weight / (norm.running_var + norm.eps).sqrt()
        weight = conv.weight * step_in[:, None, None] * (gain / step_out)[:, None, None, None]
        self.bias = (norm.bias - gain * norm.running_mean) / step_out
        scales = weight.abs().amax((1, 2, 3)).clamp(min=1e-12) / LARGEST_WEIGHT
        whole = self._rounded(weight / scales[:, None, None, None])
        packed = torch.ops.onednn.qconv_prepack(whole, scales, 1.0, 0, *self._shape)
        self._operands = 1.0, 0, packed, scales, torch.zeros(len(whole), dtype=torch.long)

    @staticmethod
    def _rounded(exact: Tensor) -> Tensor:
        """Each kernel is rounded so that its sum stays right, since neighbours are much alike."""
        sums = exact.flatten(2).cumsum(2).round()
        whole = sums.diff(dim=2, prepend=torch.zeros_like(sums[..., :1])).view(exact.shape)
        return whole.to(torch.int8)

    def __call__(self, x: Tensor) -> Tensor:
        run = torch.ops.onednn.qconv_pointwise
        return run(x, *self._operands, self.bias, *self._shape, 1.0, 0, None, "relu", [], None)

    def signed(self, x: Tensor) -> Tensor:
        """Without the ReLU: in double steps, about 128."""
        run = torch.ops.onednn.qconv_pointwise
        return run(x, *self._operands, self.bias, *self._shape, 2.0, 128, None, "none", [], None)

    def onto(self, x: Tensor, total: Tensor, *, signed: bool) -> Tensor:
        """Added to `total`, in its place, before the ReLU."""
        bias, scale = (self.bias - 256, 2.0) if signed else (self.bias, 1.0)
        added: tuple[Any, ...] = None, scale, 0, "sum", None, "relu", [], None
        run = torch.ops.onednn.qconv2d_pointwise.binary
        return run(x, *self._operands, total, bias, *self._shape, 1.0, 0, *added)


def _stem(conv: Any, norm: Any, colours: Tensor, step: Tensor) -> _Conv:
    """The first layer, with the colours' normalisation in its weights."""
    merged = nn.Conv2d(4, conv.out_channels, conv.kernel_size, conv.stride, conv.padding)
    merged.weight.copy_(torch.einsum("ochw,ci->oihw", conv.weight, colours))
    return _Conv(merged, norm, torch.ones(4), step)
