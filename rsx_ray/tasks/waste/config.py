"""The keys of a waste config, and those that a GAN's shares with it."""

from typing import Any, Literal

from pydantic import Field

from rsx_ray.nets.settings import GentleOptimiser
from rsx_ray.nets.waste.settings import ChipArchitecture, ChipAugment
from rsx_ray.tasks.config import OneOrMore, Strict, TaskConfig, Train, redefault


class Chips(Strict):
    train: OneOrMore[str] = Field([], description="Sample sets: manifests, folders or tables.")
    val: OneOrMore[str] = Field([], description="Sets to hold out.")
    val_share: float = Field(
        0.2, ge=0, le=0.5, description="With no `val`, the share held out. 0 trains on every chip."
    )
    label: str = Field("waste", description="The class of interest.")
    size_px: Literal[64, 128, 256] = Field(128, description="Chips are resized to 64, 128 or 256.")
    chip_m: float | None = Field(
        None, gt=0, description="A chip's side on the ground. Default: what the chips state."
    )
    equalise: bool = Field(
        False, description="Equalise chips that are not. Always done if some already are."
    )


class Data(Chips):
    ignore: OneOrMore[str] = Field(
        ["unsure", "unknown"], description="Labels that are neither `label` nor negatives."
    )
    positive_share: float = Field(0.3, gt=0, lt=1, description="Of the samples drawn.")
    generated_share: float = Field(
        0, ge=0, lt=1, description="Of the positives drawn. 0 leaves generated chips out."
    )


class Decoder(Strict):
    threshold: float = Field(0.5, gt=0, lt=1, description="Sites of lower score are dropped.")
    min_area_m2: float = Field(0, ge=0, description="Smaller sites are dropped.")
    int8: bool = Field(True, description="On x86 CPUs, run a ResNet-18 or -34 in 8 bits.")


class ChipTrain(Train):
    steps: int = redefault(Train, "steps", 600)
    batch_size: int = redefault(Train, "batch_size", 32)
    checkpoint_steps: int = redefault(Train, "checkpoint_steps", 200)
    val_tiles: int = redefault(Train, "val_tiles", 1000)


class WasteConfig(TaskConfig):
    train: ChipTrain = ChipTrain()
    data: Data = Data()
    augment: ChipAugment = ChipAugment()
    model: ChipArchitecture = ChipArchitecture()
    optimiser: GentleOptimiser = GentleOptimiser()
    decoder: Decoder = Decoder()

    def inherited(self, card: dict[str, Any]) -> dict[str, dict[str, Any]]:
        return {
            "model": card["architecture"],
            "decoder": card["decoder"],
            "data": {"size_px": card["size_px"], "equalise": card["equalised"]},
        }
