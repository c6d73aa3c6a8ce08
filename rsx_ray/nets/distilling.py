"""Learn from a larger network as well as from the labels (Hinton et al., 2015)."""

import torch
from torch import nn

from rsx_ray.nets.device import placed
from rsx_ray.nets.learner import MaskLearner, Tensors
from rsx_ray.nets.losses import cross_entropy

TEMPERATURE = 2  # the decoders read faint probabilities too, which this gives more weight
TAUGHT_HEADS = ("mask", "boundary")


class DistillingLearner(MaskLearner):
    """The teacher sees each crop just as the network does, and is no part of a checkpoint."""

    def taught_by(self, teacher: nn.Module, weight: float) -> "DistillingLearner":
        self._teacher = placed(teacher, self._device).eval()
        self._weights["teacher"] = weight
        return self

    def _losses(self, heads: Tensors, tensors: Tensors) -> Tensors:
        with torch.no_grad():
            taught = self._heads(self._teacher, tensors)
        shown = (tensors["image"][..., 3::4].amax(dim=3) > 0).float()
        errors = [
            cross_entropy(
                heads[name].float() / TEMPERATURE,
                (taught[name].float() / TEMPERATURE).sigmoid(),
                shown,
            )
            for name in TAUGHT_HEADS
            if name in heads
        ]
        term = TEMPERATURE * torch.stack(errors).mean()
        return super()._losses(heads, tensors) | {"teacher": term}
