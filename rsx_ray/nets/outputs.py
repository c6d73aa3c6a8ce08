"""A network's logits as arrays for decoding, reduced before they leave the device."""

import numpy as np
import torch
from torch import Tensor

from rsx_ray.errors import RsxError

FAINT_VERTEX = 0.01


def upcast_logits(logits: Tensor) -> Tensor:
    """Return `logits` in float32. An overflow of float16 is an error, not an empty map."""
    if logits.dtype == torch.float16 and not logits.isfinite().all():
        raise RsxError(
            "The model's activations overflow float16. Use a GPU that supports bfloat16 "
            "(compute capability 8.0 or higher), or set the device to cpu."
        )
    return logits.float()


def probability(logits: Tensor) -> np.ndarray:
    """From 0 to 255."""
    return upcast_logits(logits).sigmoid().mul_(255).round_().byte().cpu().numpy()


def graph_tensor(logits: Tensor) -> np.ndarray:
    """(channels, height, width) as `decode_gte` takes it, and 0 where no vertex can be."""
    tensor = upcast_logits(logits).clone()
    for channels in (tensor[0], tensor[1::3]):
        channels.sigmoid_()
    return tensor.mul_(tensor[0] > FAINT_VERTEX).cpu().numpy()
