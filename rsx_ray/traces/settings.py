"""How traces are drawn and augmented, apart from numba so that configs load quickly."""

from dataclasses import dataclass
from typing import Literal, get_args

from rsx_ray.settings import setting

Layer = Literal[
    "presence",
    "density",
    "speed_mean",
    "speed_max",
    "interval_mean",
    "interval_max",
    "bearing_sin",
    "bearing_cos",
    "segments",
]
LAYERS: tuple[Layer, ...] = get_args(Layer)
EVIDENCE_CHANNELS = 12


@dataclass(frozen=True)
class Drawing:
    layers: tuple[Layer, ...] = setting(LAYERS[:-1], "The layers, in order.", min_length=1)
    smoothing_m: float = setting(0.0, "σ of a Gaussian over the density.", ge=0, le=50)
    log_density: bool = setting(True, "ln(1 + density), which keeps quiet streets visible.")
    max_density: float = setting(50.0, "Density is clipped at so many fixes a m².", gt=0)

    def __post_init__(self) -> None:
        object.__setattr__(self, "layers", tuple(dict.fromkeys(self.layers)))


@dataclass(frozen=True)
class TraceAugment:
    share: float = setting(0.25, "Share of crops that get each of the four.", ge=0, le=1)
    sampling: tuple[float, float] = setting((0.01, 1.0), "Range of the share of fixes kept.")
    precision: tuple[float, float] = setting((0.1, 1.0), "Range of r: fixes snap to 1/r pixels.")
    perturbation_px: tuple[float, float] = setting((0.0, 10.0), "Range of the noise's σ.")
    omission: float = setting(0.5, "Side of the emptied square, as a share of a crop.", ge=0)

    def __post_init__(self) -> None:
        for name in ("sampling", "precision"):
            low, high = getattr(self, name)
            if not 0 < low <= high <= 1:
                raise ValueError(f"{name} needs [low, high], above 0 and at most 1")
        if not 0 <= self.perturbation_px[0] <= self.perturbation_px[1]:
            raise ValueError("perturbation_px needs [low, high], from 0 up")
