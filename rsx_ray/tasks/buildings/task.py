"""Buildings, as the engine sees them: see `rsx_ray.tasks.base.Task`."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from rsx_ray.errors import RsxError
from rsx_ray.nets.bundle import Bundle
from rsx_ray.tasks.base import Batch, Job, OpenTraces, Row
from rsx_ray.tasks.buildings.config import BuildingsConfig
from rsx_ray.tasks.buildings.samples import BuildingSampler
from rsx_ray.tasks.spaces import IMAGERY, LEARNING_RATE
from rsx_ray.tasks.teaching import check_teacher, mask_learner, with_teacher_settled

if TYPE_CHECKING:
    import torch

Config = BuildingsConfig
METRIC = "f1"
SPACES: dict[str, dict[str, Any]] = {
    "learning_rate": LEARNING_RATE,
    "loss": {"loss.dice": {"log": (0.2, 5)}, "loss.boundary": {"log": (0.2, 5)}},
    "imagery": IMAGERY,
    "decoder": {
        "decoder.threshold": {"uniform": (0.25, 0.7)},
        "decoder.boundary": {"uniform": (0.1, 0.8)},
        "decoder.score": {"uniform": (0.3, 0.9)},
    },
}


def cutting(config: BuildingsConfig, open_traces: OpenTraces) -> Job:
    from rsx_ray.tasks.buildings.cutting import cutting_job

    return cutting_job(config.data)


def settled(config: BuildingsConfig, filled: Collection[str]) -> BuildingsConfig:
    columns = {"imagery": "image", "dsm": "heights"}
    present: Any = tuple(name for name, column in columns.items() if column in filled)
    inputs = config.model.inputs or present
    lacking = [name for name in inputs if name not in present]
    if lacking and (not config.start_from or len(lacking) == len(inputs)):
        raise RsxError(f"model.inputs: the training data has no {lacking[0]}. Add one, or drop it.")
    model = replace(config.model, inputs=inputs)
    return with_teacher_settled(config.model_copy(update={"model": model}))


def layout(config: BuildingsConfig) -> dict[str, Any]:
    return {"resolution_m": config.data.resolution_m}


def check(config: BuildingsConfig) -> None:
    from rsx_ray.nets.networks import check_network

    check_teacher(config)
    check_network(config.model, config.start(), fixed=("inputs", "blocks"))


def sampler(config: BuildingsConfig) -> Any:
    resolution_m, takes = config.data.resolution_m, config.model.takes
    dense = BuildingSampler(config.crops, config.augment, resolution_m, takes)
    if config.model.network == "dense":
        return dense
    from rsx_ray.tasks.buildings.regions import RegionSampler

    return RegionSampler(dense)


def learner(
    config: BuildingsConfig,
    device: torch.device,
    wrap: Callable[[Any], Any],
    start: Bundle | None = None,
) -> Any:
    from rsx_ray.nets.networks import create_network
    from rsx_ray.nets.region_learner import RegionLearner

    network, steps = create_network(config.model, start), config.train.steps
    if config.model.network == "dense":
        return mask_learner(config, network, device, wrap)
    return RegionLearner(
        network, config.optimiser, config.loss, steps=steps, device=device, wrap=wrap
    )


def count(config: BuildingsConfig, row: Row, maps: Batch) -> dict[str, float]:
    from rsx_ray.tasks.buildings import validation

    return validation.count(row, maps, sampler(config), config.decoder, config.data.resolution_m)


def scores(counts: Mapping[str, float]) -> dict[str, float]:
    return {"f1": counts["hits"] / max(counts["buildings"], 1)}


def bundle(config: BuildingsConfig, learner: Any, facts: dict[str, Any]) -> Bundle:
    return Bundle.of(learner.network, config.card() | facts)
