"""Score a learner, or the model that a run starts from, on the validation tiles."""

import json
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from rsx_ray.geo import storage
from rsx_ray.nets.bundle import Bundle
from rsx_ray.tasks.base import Job, Learner, get_task
from rsx_ray.tasks.config import TaskConfig
from rsx_ray.tasks.shards import Shards, Split

if TYPE_CHECKING:
    import torch

SCORING_VERSION = 1
WORKER_BYTES = 1.5e9


def count_tiles(
    learner: Learner, config: TaskConfig, split: Split, indices: Sequence[int]
) -> list[dict[str, Any]]:
    """Return the counts of each tile of `split` in `indices`, for `compute_scores`."""
    task = get_task(config.task)
    sampler = task.sampler(config)
    tile_counts = []
    for row in split.read(indices):
        counts, predictions = learner.validate(sampler.validation(row))
        tile_counts.append(counts | task.count(config, row, predictions))
    return tile_counts


def compute_scores(
    learner: Learner, config: TaskConfig, tile_counts: Iterable[Mapping[str, Any]]
) -> dict[str, float]:
    """Return the scores over all `tile_counts`, or none if there are no tiles."""
    totals: dict[str, Any] = {}
    for counts in tile_counts:
        for name, value in counts.items():
            totals[name] = totals[name] + value if name in totals else value
    return learner.scores(totals) | get_task(config.task).scores(totals) if totals else {}


def adapt_config(config: TaskConfig, model: Bundle) -> TaskConfig:
    """Return `config` with the architecture of `model`, and a decoder that has a head in it."""
    changes = {"model": model.card["architecture"]}
    method = config.model_dump().get("decoder", {}).get("method")
    if method == "gte" and not changes["model"].get("gte"):
        changes["decoder"] = model.card["decoder"]
    return config.changed(changes)


def plan_scoring_job(config: TaskConfig, model: Bundle, shards: Shards) -> Job:
    """Return a job whose one file holds the validation scores of `model` as JSON."""
    config = adapt_config(config, model)
    indices = shards.val.chosen(config.train.val_tiles)
    settings = config.model_dump_json(include={"model", "decoder", "crops"})
    key = storage.digest(SCORING_VERSION, model.checksum, shards.key, settings, indices)
    start = partial(_Scorer, config, model, shards.val)
    units = {f"{key}.json": indices}
    return Job("Scoring start_from", units, start, len(indices), WORKER_BYTES, uses_network=True)


class LearnerWorker:
    """Holds a trained model as a learner, to run it on the tiles of `split`."""

    def __init__(
        self, config: TaskConfig, model: Bundle, split: Split, device: torch.device
    ) -> None:
        self.config = config
        self.split = split
        self.learner = get_task(config.task).learner(config, device, lambda network: network, model)
        self.precision = self.learner.precision


class _Scorer(LearnerWorker):
    def __call__(self, indices: Sequence[int]) -> bytes:
        tile_counts = count_tiles(self.learner, self.config, self.split, indices)
        return json.dumps(compute_scores(self.learner, self.config, tile_counts)).encode()
