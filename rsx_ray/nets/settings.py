"""Settings of networks and their training, apart from torch so that configs load quickly."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from rsx_ray.settings import setting
from rsx_ray.traces.settings import EVIDENCE_CHANNELS, Drawing

CELL_PX = 4  # the stride of roadnet's features
_PEAK_RATE = "AdamW's peak rate: a warm-up, then a cosine to 0."
Input = Literal["imagery", "traces"]


@dataclass(frozen=True)
class Architecture:
    encoder: str = setting(
        "resnet18.a1_in1k", "`slim`, or a convolutional timm model with strides 4, 8, 16."
    )
    pretrained: bool = setting(True, "Start from the encoder's published weights.")
    width: int = setting(64, "Channels of roadnet's decoder.", ge=8)
    network: Literal["roadnet", "linknet", "dlinknet"] = setting(
        "roadnet", "`roadnet`, `linknet` or `dlinknet`."
    )
    inputs: tuple[Input, ...] = setting(
        (), "`[imagery]`, `[traces]` or both. Default: what the data has."
    )
    line_filters: bool = setting(True, "A LinkNet's decoder: 1-D filters, or plain 3×3.")
    gte: bool | None = setting(None, "A graph-tensor head. Default: if it is decoded.")
    overpasses: bool | None = setting(
        None, "A head that finds overpasses. Default: with centrelines."
    )
    drawing: Drawing = setting(Drawing(), "A LinkNet's layers.")

    def __post_init__(self) -> None:
        if (self.gte or self.overpasses) and self.network != "roadnet":
            raise ValueError("only roadnet has a gte or an overpass head")

    @classmethod
    def of(cls, card: Mapping[str, Any]) -> "Architecture":
        stored = card["architecture"]
        drawing, inputs = Drawing(**stored.get("drawing", {})), tuple(stored.get("inputs", ()))
        return cls(**stored | {"drawing": drawing, "inputs": inputs})

    @property
    def takes(self) -> tuple[Input, ...]:
        return self.inputs or ("imagery",)

    @property
    def trace_channels(self) -> int:
        if "traces" not in self.takes:
            return 0
        return EVIDENCE_CHANNELS if self.network == "roadnet" else len(self.drawing.layers)


@dataclass(frozen=True)
class BuildingArchitecture:
    network: Literal["dense", "regions"] = setting(
        "dense", "One `dense` pass, or the paper's two CNNs on `regions`."
    )
    encoder: str = setting(
        "convnext_tiny.fb_in22k_ft_in1k",
        "A convolutional timm model with features at strides 4, 8, 16.",
    )
    pretrained: bool = setting(True, "Start from the encoder's published weights.")
    blocks: int = setting(4, "Blocks kept of the stage at stride 16; 0 keeps all.", ge=0)
    width: int = setting(64, "Channels of the decoder.", ge=8)
    inputs: tuple[Literal["imagery", "dsm"], ...] = setting(
        (), "`[imagery]`, `[dsm]` or both. Default: what the data has."
    )

    @classmethod
    def of(cls, card: Mapping[str, Any]) -> "BuildingArchitecture":
        stored = card["architecture"]
        return cls(**stored | {"inputs": tuple(stored["inputs"])})

    @property
    def takes(self) -> tuple[str, ...]:
        return self.inputs or ("imagery",)


@dataclass(frozen=True)
class Optimiser:
    learning_rate: float = setting(1.5e-3, _PEAK_RATE, gt=0)
    weight_decay: float = setting(0.05, "On convolution weights only.", ge=0)


@dataclass(frozen=True)
class GentleOptimiser(Optimiser):
    learning_rate: float = setting(5e-4, _PEAK_RATE, gt=0)


@dataclass(frozen=True)
class Loss:
    bce: float = setting(1.0, "Weight of cross-entropy.", ge=0)
    dice: float = setting(1.0, "Weight of 1 − Dice.", ge=0)
    iou: float = setting(0.0, "Weight of 1 − soft IoU.", ge=0)
    overpass: float = setting(0.5, "Weight of telling overpasses.", ge=0)
    vertex: float = setting(1.0, "Weight of vertexness.", ge=0)
    edge: float = setting(10.0, "Weight of edgeness.", ge=0)
    vector: float = setting(1000.0, "Weight of the edges' squared error.", ge=0)


@dataclass(frozen=True)
class BuildingLoss:
    bce: float = setting(1.0, "Weight of cross-entropy.", ge=0)
    dice: float = setting(1.0, "Weight of 1 − Dice.", ge=0)
    boundary: float = setting(1.0, "Weight of both on the outlines.", ge=0)
    score: float = setting(10.0, "Weight of the regression CNN's error.", ge=0)
    shape: float = setting(1.0, "Weight of the shape CNN's cross-entropy.", ge=0)
