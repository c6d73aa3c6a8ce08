"""What a search varies."""

import json
from typing import Any

from rsx_ray.errors import RsxError
from rsx_ray.tasks.base import get_task
from rsx_ray.tasks.config import Range, TaskConfig

LEARNING_RATE = {
    "optimiser.learning_rate": {"log": (1e-4, 5e-3)},
    "optimiser.weight_decay": {"log": (0.005, 0.3)},
}
IMAGERY = {
    "augment.zoom": {"uniform": (1, 1.6)},
    "augment.colour": {"uniform": (0.2, 2)},
    "augment.sharpness": {"uniform": (0, 1)},
    "augment.occlusion": {"uniform": (0, 4)},
}
_FIXED = ("shards", "train.workers", "train.gpu", "decoder.method")
Space = dict[str, Range]


def search_spaces(config: TaskConfig) -> tuple[Space, Space]:
    """The keys that need training and those of the decoder, each tried at its extremes."""
    shipped, tune = get_task(config.task).SPACES, config.tune
    names = tune.spaces if tune.spaces is not None else [] if tune.space else ["learning_rate"]
    if "decoder" in shipped and not any(key.startswith("decoder.") for key in tune.space):
        names = [*names, "decoder"]
    if unknown := [name for name in names if name not in shipped]:
        raise RsxError(f"tune.spaces: {unknown[0]!r} is not one of {', '.join(shipped)}.")
    space = {key: Range(**its) for name in names for key, its in shipped[name].items()} | tune.space
    for key, its in space.items():
        if key.split(".")[0] in ("task", "tune", "pretrain") or key in _FIXED:
            raise RsxError(f"tune.space: {key} is the same for every trial. Set it in the config.")
        if key.startswith("data.") and config.shards:
            raise RsxError(f"tune.space: {key} has no effect on ready shards. Leave `shards` out.")
        for value in its.extremes:
            config.changed({key: value}, "tune.space")
    decoding = {key: its for key, its in space.items() if key.startswith("decoder.")}
    return {key: its for key, its in space.items() if key not in decoding}, decoding


def distributions(space: Space) -> dict[str, Any]:
    """For Optuna. A choice is drawn as JSON text, since it may be a list or a mapping."""
    from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution

    def distribution(its: Range) -> Any:
        if its.choice:
            return CategoricalDistribution(list(map(json.dumps, its.choice)))
        low, high = its.extremes
        kind = IntDistribution if its.integers else FloatDistribution
        return kind(low, high, log=bool(its.log))

    return {key: distribution(its) for key, its in space.items()}


def value_of(its: Range, drawn: Any) -> Any:
    return json.loads(drawn) if its.choice else drawn
