"""The keys of a buildings config."""

from typing import ClassVar, Self

from pydantic import Field, model_validator

from rsx_ray.nets.augment import Augment
from rsx_ray.nets.settings import BuildingArchitecture, BuildingLoss, GentleOptimiser
from rsx_ray.tasks.config import OneOrMore, Sources, Strict, TaskConfig
from rsx_ray.tasks.teaching import Teacher
from rsx_ray.tasks.tiles import Crops


class Source(Strict):
    imagery: OneOrMore[str] = Field([], description="Files, folders or globs: one mosaic.")
    dsm: OneOrMore[str] = Field([], description="A surface model.")
    dtm: OneOrMore[str] = Field([], description="Its terrain model. Default: estimated.")
    labels: OneOrMore[str] = Field(description="Footprints, masks or OSM extracts.")
    area: str | list[float] | None = Field(
        None, description="Where the labels are complete, as for `--area`. Default: everywhere."
    )
    weight: float = Field(1.0, gt=0, description="Draw this source's tiles so many times as often.")
    bands: list[int] | None = Field(None, description="Red, green and blue, counted from 1.")
    crs: str | None = Field(None, description="For files that state no CRS.")

    @model_validator(mode="after")
    def _has_an_input(self) -> Self:
        if not self.imagery and not self.dsm:
            raise ValueError("needs imagery, dsm or both")
        return self


class Data(Sources[Source]):
    resolution_m: float = Field(0.3, ge=0.05, le=2, description="The model's pixel size.")


class Decoder(Strict):
    threshold: float = Field(0.5, gt=0, lt=1, description="Probability above which a roof is.")
    boundary: float = Field(
        0.4, gt=0, le=1, description="Probability above which a wall parts two buildings."
    )
    score: float = Field(0.7, ge=0, lt=1, description="Buildings of lower score are dropped.")
    min_area_m2: float = Field(4, ge=0, description="Smaller buildings are dropped.")
    tolerance_px: float = Field(1.5, gt=0, description="Larger values give plainer outlines.")


class BuildingsConfig(TaskConfig):
    later_keys: ClassVar[tuple[str, ...]] = ("augment.hue_share", "teacher")

    data: Data = Data()
    crops: Crops = Crops()
    augment: Augment = Augment()
    model: BuildingArchitecture = BuildingArchitecture()
    teacher: Teacher = Teacher()
    loss: BuildingLoss = BuildingLoss()
    optimiser: GentleOptimiser = GentleOptimiser()
    decoder: Decoder = Decoder()
