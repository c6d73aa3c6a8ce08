"""Random changes to a batch on its device, with a gradient (Zhao et al., NeurIPS 2020).

The critic sees real and generated chips only through them, so it cannot learn a few by heart.
"""

import torch
from torch import Tensor
from torch.nn import functional

SHIFT, HOLE = 1 / 8, 1 / 2  # as shares of the side


def turned(images: Tensor) -> Tensor:
    """Each in one of its eight orientations: ground seen from above has no upright."""
    for change in (lambda x: x.flip(2), lambda x: x.flip(3), lambda x: x.mT):
        images = torch.where(_uniform(images) < 0, change(images), images)
    return images


def augmented(images: Tensor, strength: float) -> Tensor:
    """Brightness, saturation and contrast; a shift by whole pixels; a square cut out."""
    if not strength:
        return images
    images = images + strength / 2 * _uniform(images)
    for over, most in (((1,), 1), ((1, 2, 3), 0.5)):
        mean = images.mean(over, keepdim=True)
        images = mean + (images - mean) * (1 + min(strength * most, 1) * _uniform(images))

    side = images.shape[-1]
    reach, steps = round(strength * SHIFT * side), torch.arange(side, device=images.device)
    images, inside = functional.pad(images, [reach] * 4), []
    for axis, along in ((2, steps[:, None]), (3, steps[None, :])):
        shape = [side if each == axis else size for each, size in enumerate(images.shape)]
        start = (reach * (1 + _uniform(images))).round().long()
        images = images.gather(axis, (along + start).expand(shape))
        middle = side / 2 * (1 + _uniform(images))
        inside.append((along - middle).abs() < min(strength, 1) * HOLE * side / 2)
    return images * ~(inside[0] & inside[1])


def _uniform(images: Tensor) -> Tensor:
    """From −1 to 1, one for each image."""
    return 2 * torch.rand(len(images), 1, 1, 1, device=images.device) - 1
