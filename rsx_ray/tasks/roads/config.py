"""The keys of a roads config."""

from typing import Any, ClassVar, Literal, Self

from pydantic import Field, model_validator

from rsx_ray.graphs.decode import Decoder
from rsx_ray.nets.augment import Augment
from rsx_ray.nets.settings import Architecture, Loss, Optimiser
from rsx_ray.tasks.config import OneOrMore, Sources, Strict, TaskConfig
from rsx_ray.tasks.roads.samples import Crops, TraceSamples
from rsx_ray.tasks.teaching import Teacher


class Source(Strict):
    imagery: OneOrMore[str] = Field([], description="Files, folders or globs: one mosaic.")
    traces: OneOrMore[str] = Field([], description="Trace stores, or raw files.")
    labels: OneOrMore[str] = Field(description="Centrelines, road polygons, masks or OSM extracts.")
    weight: float = Field(1.0, gt=0, description="Draw this source's tiles so many times as often.")
    bands: list[int] | None = Field(None, description="Red, green and blue, counted from 1.")
    crs: str | None = Field(None, description="For files that state no CRS.")
    pixel_size_m: float | None = Field(None, gt=0, description="For pictures with no place.")
    datum: Literal["wgs84", "gcj02", "bd09"] = Field("wgs84", description="Of raw traces.")
    ignore_offset: bool = Field(False, description="Use traces that lie beside the labels.")

    @model_validator(mode="after")
    def _has_an_input(self) -> Self:
        if not self.imagery and not self.traces:
            raise ValueError("needs imagery, traces or both")
        return self


class Data(Sources[Source]):
    resolution_m: float = Field(1.0, ge=0.05, le=10, description="The model's pixel size.")


class RoadsConfig(TaskConfig):
    later_keys: ClassVar[tuple[str, ...]] = (
        *(
            f"model.{key}"
            for key in ("network", "inputs", "line_filters", "gte", "overpasses", "drawing")
        ),
        *(f"loss.{key}" for key in ("iou", "vertex", "edge", "vector", "overpass")),
        *("crops.road_share", "crops.hard_share", "augment.occlusion", "traces"),
        *("augment.hue_share", "teacher"),
    )
    former_defaults: ClassVar[dict[str, Any]] = {"model.gte": False, "model.overpasses": False}

    data: Data = Data()
    crops: Crops = Crops()
    augment: Augment = Augment()
    traces: TraceSamples = TraceSamples()
    model: Architecture = Architecture()
    teacher: Teacher = Teacher()
    loss: Loss = Loss()
    optimiser: Optimiser = Optimiser()
    decoder: Decoder = Decoder()
