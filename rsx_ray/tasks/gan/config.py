"""The keys of a GAN's config."""

from typing import Any

from pydantic import Field

from rsx_ray.nets.waste.settings import Game, GanArchitecture, Texture
from rsx_ray.tasks.config import OneOrMore, Strict, TaskConfig, Train, redefault
from rsx_ray.tasks.waste.config import Chips

EVERY_LABEL = "*"


class Share(Strict):
    labels: OneOrMore[str] = Field(min_length=1, description="Classes that count as one.")
    weight: float = Field(1.0, gt=0, description="Their share of the samples, against the others'.")


class Data(Chips):
    mix: list[Share] = Field([], description="Classes to draw from, in place of `label`.")


class Pretrain(Strict):
    chips: OneOrMore[str] = Field(description="Sample sets to learn from first.")
    mix: list[Share] = Field([], description="Classes to draw from. Default: every chip alike.")
    steps: int = Field(3000, ge=1, description="Steps before the transfer.")


class GanTrain(Train):
    steps: int = redefault(Train, "steps", 3000)
    batch_size: int = redefault(Train, "batch_size", 32)


class GanConfig(TaskConfig):
    train: GanTrain = GanTrain()
    data: Data = Data()
    pretrain: Pretrain | None = Field(None, description="A first stage, on other chips.")
    model: GanArchitecture = GanArchitecture()
    game: Game = Game()
    cslbp: Texture = Texture()

    def inherited(self, card: dict[str, Any]) -> dict[str, dict[str, Any]]:
        return {"model": card["architecture"], "data": {"size_px": card["size_px"]}}

    def first_stage(self) -> GanConfig | None:
        if not self.pretrain:
            return None
        mix = [share.model_dump() for share in self.pretrain.mix] or [{"labels": EVERY_LABEL}]
        data = {"train": self.pretrain.chips, "mix": mix, "size_px": self.data.size_px}
        changes = {"data": data | {"val_share": 0}, "train.steps": self.pretrain.steps}
        return self.changed(changes | {"pretrain": None, "shards": None})

    def after(self, model: str) -> GanConfig:
        return super().after(model).changed({"pretrain": None})
