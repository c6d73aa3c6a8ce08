"""Roads, as the engine sees them: see `rsx_ray.tasks.base.Task`."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from rsx_ray.errors import RsxError
from rsx_ray.nets.bundle import Bundle
from rsx_ray.nets.settings import Input
from rsx_ray.tasks.base import Batch, Job, OpenTraces, Row
from rsx_ray.tasks.roads.config import RoadsConfig
from rsx_ray.tasks.roads.cutting import cutting_job
from rsx_ray.tasks.roads.samples import RoadSampler
from rsx_ray.tasks.spaces import IMAGERY, LEARNING_RATE
from rsx_ray.tasks.teaching import check_teacher, mask_learner, with_teacher_settled

if TYPE_CHECKING:
    import torch

    from rsx_ray.nets.learner import MaskLearner

Config = RoadsConfig
METRIC = "apls"
SPACES: dict[str, dict[str, Any]] = {
    "learning_rate": LEARNING_RATE,
    "loss": {"loss.dice": {"log": (0.2, 5)}, "loss.overpass": {"log": (0.1, 2)}},
    "imagery": IMAGERY,
    "traces": {
        "traces.simulated": {"uniform": (0, 0.9)},
        "traces.imagery_alone": {"uniform": (0.05, 0.5)},
        "traces.traces_alone": {"uniform": (0, 0.4)},
        "traces.augment.share": {"uniform": (0, 1)},
    },
    "decoder": {
        "decoder.threshold": {"uniform": (0.1, 0.7)},
        "decoder.gap_m": {"uniform": (20, 64)},
        "decoder.gap_cost": {"log": (30, 300)},
        "decoder.faint": {"uniform": (0.2, 0.8)},
        "decoder.spur_m": {"uniform": (10, 50)},
    },
}


def cutting(config: RoadsConfig, open_traces: OpenTraces) -> Job:
    return cutting_job(config.data, open_traces)


def settled(config: RoadsConfig, filled: Collection[str]) -> RoadsConfig:
    if config.decoder.method == "gte" and config.model.gte is None:
        config = config.changed({"model.gte": True})
    for head in ("gte", "overpasses"):
        if getattr(config.model, head) and "segments" not in filled:
            raise RsxError(
                f"model.{head}: needs labels that are centrelines, not masks or polygons."
            )
    columns: dict[Input, str] = {"imagery": "image", "traces": "fixes"}
    present = tuple(name for name, column in columns.items() if column in filled)
    simulated = ("traces",) if config.traces.simulated and "segments" in filled else ()
    lacking = [name for name in config.model.inputs if name not in present + simulated]
    if lacking and not config.start_from:
        raise RsxError(
            f"model.inputs: the training data has no {lacking[0]}. Add some, or drop it."
        )
    model = config.model
    if not model.inputs and "traces" in present:
        model = replace(model, inputs=present)
    teachable = model.network == "roadnet" and "segments" in filled and "imagery" in model.takes
    overpasses = teachable and config.decoder.method != "gte"
    model = replace(
        model,
        gte=bool(model.gte),
        overpasses=overpasses if model.overpasses is None else model.overpasses,
    )
    return with_teacher_settled(config.model_copy(update={"model": model}))


def layout(config: RoadsConfig) -> dict[str, Any]:
    return {"resolution_m": config.data.resolution_m}


def check(config: RoadsConfig) -> None:
    from rsx_ray.nets.networks import check_network

    if config.decoder.method == "gte" and config.model.gte is False:
        raise RsxError("decoder.method: gte needs model.gte=true.")
    check_teacher(config)
    check_network(config.model, config.start())


def sampler(config: RoadsConfig) -> RoadSampler:
    return RoadSampler(
        config.crops, config.augment, config.data.resolution_m, config.model, config.traces
    )


def learner(
    config: RoadsConfig,
    device: torch.device,
    wrap: Callable[[Any], Any],
    start: Bundle | None = None,
) -> MaskLearner:
    from rsx_ray.nets.networks import create_network

    return mask_learner(config, create_network(config.model, start), device, wrap)


def count(config: RoadsConfig, row: Row, maps: Batch) -> dict[str, float]:
    from rsx_ray.tasks.roads import validation

    imaged = "imagery" in config.model.takes
    return validation.count(row, maps, config.decoder, config.data.resolution_m, imaged=imaged)


def scores(counts: Mapping[str, float]) -> dict[str, float]:
    return {"apls": counts["routes"] / max(counts["road_px"], 1)}


def bundle(config: RoadsConfig, learner: MaskLearner, facts: dict[str, Any]) -> Bundle:
    return Bundle.of(learner.network, config.card() | facts)
