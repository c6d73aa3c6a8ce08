"""The building networks: one dense pass by default, or the two CNNs of Huang et al."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from rsx_ray.nets.encoders import colour_matrix, encoder, fetching
from rsx_ray.nets.settings import BuildingArchitecture
from rsx_ray.nets.trunk import STRIDES, Trunk, pixel_head, pixels

SHAPE_COUNT = 4


def _normalised(image: Tensor, matrix: Tensor) -> Tensor:
    """Each input is three uint8 channels and an alpha, as RoadNet's image is."""
    return functional.linear(image.type_as(matrix), matrix)


def _matrix(architecture: BuildingArchitecture) -> Tensor:
    return torch.block_diag(*[colour_matrix()] * len(architecture.takes))


class BuildingNet(Trunk):
    """Logits (batch, height, width) of `mask` and `boundary`. Sides are multiples of 16."""

    normalise: Tensor

    def __init__(self, architecture: BuildingArchitecture) -> None:
        count, blocks = len(architecture.takes), architecture.blocks
        trunk = encoder(architecture.encoder, architecture.pretrained, STRIDES, 3 * count, blocks)
        super().__init__(trunk, architecture.width)
        self.register_buffer("normalise", _matrix(architecture), persistent=False)
        self.mask_head = pixel_head(architecture.width, -1)
        self.boundary_head = pixel_head(architecture.width, -2.5)

    def forward(self, image: Tensor) -> dict[str, Tensor]:
        x = self.decoded(self.encoded(_normalised(image, self.normalise)))
        return {"mask": pixels(self.mask_head(x)), "boundary": pixels(self.boundary_head(x))}


class RegionNets(nn.Module):
    """For regions' pictures, the regression CNN's `score` and the shape CNN's `shape`."""

    normalise: Tensor

    def __init__(self, architecture: BuildingArchitecture) -> None:
        import timm

        super().__init__()
        self.register_buffer("normalise", _matrix(architecture), persistent=False)
        name, channels = architecture.encoder, 3 * len(architecture.takes)
        with fetching(name):
            self.scorer, self.classifier = (
                timm.create_model(name, architecture.pretrained, in_chans=channels, num_classes=n)
                for n in (1, SHAPE_COUNT)
            )

    def forward(self, image: Tensor, buildings: Tensor) -> dict[str, Tensor]:
        """The shape CNN sees only the pictures in `buildings`."""
        return {"score": self.score(image), "shape": self.shape(buildings)}

    def score(self, image: Tensor) -> Tensor:
        return self.scorer(_normalised(image, self.normalise).permute(0, 3, 1, 2))[:, 0]

    def shape(self, image: Tensor) -> Tensor:
        return self.classifier(_normalised(image, self.normalise).permute(0, 3, 1, 2))
