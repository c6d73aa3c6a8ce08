"""Settings of the GAN and the classifier, apart from torch so that configs load quickly."""

from dataclasses import dataclass
from typing import Literal

from rsx_ray.settings import setting

CELL_PX = 16  # the stride of the classifier's evidence


@dataclass(frozen=True)
class GanArchitecture:
    network: Literal["textured", "paper", "plain"] = setting(
        "textured", "`textured`, the study's own (`paper`), or a `plain` DCGAN."
    )
    width: int = setting(32, "Channels at the finest level.", ge=4, le=256)


@dataclass(frozen=True)
class Game:
    """How the generator and the critic are trained against each other."""

    learning_rate: float = setting(1e-3, "Of both networks.", gt=0)
    critic_steps: int = setting(1, "The critic's updates for each of the generator's.", ge=1, le=20)
    penalty: float = setting(10.0, "Weight of the gradient penalty.", ge=0)
    clip: float = setting(0.0, "Above 0: clip the critic's weights here, and use RMSprop.", ge=0)
    augment: float = setting(0.5, "Strength of the differentiable augmentation.", ge=0, le=2)
    average_steps: int = setting(200, "Half-life of the averaged generator; 0 for none.", ge=0)


@dataclass(frozen=True)
class Texture:
    """The CS-LBP term of the generator's loss."""

    weight: float = setting(10.0, "0 leaves the term out.", ge=0)
    compare: Literal["histograms", "codes"] = setting(
        "histograms", "`histograms` of blocks, or the study's `codes`, pixel by pixel."
    )
    points: int = setting(8, "On the circle.", ge=4, le=12, multiple_of=2)
    radius_px: float = setting(1.0, "Of the circle.", ge=1, le=4)
    threshold: float = setting(0.01, "A smaller difference is flat. The range is 1.", ge=0, le=0.5)


@dataclass(frozen=True)
class ChipArchitecture:
    encoder: str = setting(
        "resnet18.a1_in1k", "A convolutional timm model with stride 16 features."
    )
    pretrained: bool = setting(True, "Start from the encoder's published weights.")


@dataclass(frozen=True)
class ChipAugment:
    rotate: bool = setting(True, "Turn by any angle, and mirror.")
    zoom: float = setting(1.25, "Largest zoom, in or out.", ge=1, le=2)
    shift: float = setting(0.2, "Largest shift, as a share of the side.", ge=0, le=0.4)
    colour: float = setting(0.7, "Strength of tone, tint and saturation changes.", ge=0)
    sharpness: float = setting(1.0, "Strength of blurring and sharpening.", ge=0, le=1)
