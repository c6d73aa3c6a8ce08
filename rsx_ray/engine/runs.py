"""A training run: what its workers are given, and which earlier run it continues."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass
from operator import attrgetter
from typing import Any

from rsx_ray.geo import storage
from rsx_ray.nets.bundle import Bundle
from rsx_ray.tasks.base import get_task
from rsx_ray.tasks.config import TaskConfig
from rsx_ray.tasks.shards import Shards

log = logging.getLogger(__name__)

RUN_FORMAT_VERSION = 1


@dataclass(frozen=True)
class TrialSpec:
    trial_id: str
    parameters: Mapping[str, Any]


@dataclass(frozen=True)
class RunSpec:
    config: TaskConfig
    shards: Shards
    name: str
    output_directory: str
    device: str
    thread_count: int
    base_model: Bundle | None
    base_scores: Mapping[str, float]
    trial: TrialSpec | None

    @property
    def log_directory(self) -> str:
        return f"{self.output_directory}/logs/{self.name}"

    @property
    def model_directory(self) -> str:
        return f"{self.output_directory}/model"


def run_name(config: TaskConfig, shards: Shards) -> str:
    """Runs that would learn the same share a name, and so their checkpoints."""
    incidental: Any = dict.fromkeys(
        ("shards", "data", "credit", "decoder", "tune", "start_from"), True
    )
    incidental["train"] = {"workers", "gpu", "checkpoint_steps", "val_tiles"}
    defaults = type(config)(task=config.task)
    for key in config.later_keys:
        if attrgetter(key)(config) == config.former_defaults.get(key, attrgetter(key)(defaults)):
            section, _, name = key.partition(".")
            incidental[section] = {*incidental.get(section, ()), name} if name else True
    settings, start = config.model_dump_json(exclude=incidental), config.start()
    weights = [start.checksum] if start else []
    return storage.digest(RUN_FORMAT_VERSION, settings, shards.key, *weights)


def settled(config: TaskConfig, shards: Shards, out: str) -> TaskConfig:
    """With the defaults that follow the data, unless `out` has a run begun under former ones."""
    task = get_task(config.task)
    unset = {k: v for k, v in config.former_defaults.items() if attrgetter(k)(config) is None}
    former = task.settled(config.changed(unset), shards.filled)
    present = task.settled(config, shards.filled)
    if former == present or run_name(former, shards) not in storage.names_in(f"{out}/checkpoints"):
        return present
    keys = [key for key in unset if attrgetter(key)(former) != attrgetter(key)(present)]
    log.info("The run in this folder began without %s. Set that to start anew.", keys[0])
    return former
