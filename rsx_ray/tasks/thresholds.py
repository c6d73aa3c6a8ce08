"""Tune a model's decoder on its cached predictions for the validation tiles."""

import logging
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pyarrow
from safetensors.numpy import load, save

from rsx_ray.geo import storage
from rsx_ray.nets.bundle import Bundle
from rsx_ray.tasks.base import Job, Row, get_task
from rsx_ray.tasks.config import TaskConfig
from rsx_ray.tasks.shards import Shards
from rsx_ray.tasks.spaces import Space, distributions, value_of
from rsx_ray.tasks.validation import WORKER_BYTES, LearnerWorker

log = logging.getLogger(__name__)

PREDICTION_VERSION = 1
MIN_GAIN = 0.003  # less is the noise of a few tiles


def prediction_job(config: TaskConfig, model: Bundle, shards: Shards) -> Job:
    """`config` has the model's architecture."""
    key = partial(storage.digest, PREDICTION_VERSION, model.checksum, shards.key, _decoding(config))
    units = {f"{key(tile)}.zst": tile for tile in shards.val.chosen(config.train.val_tiles)}
    start = partial(_TilePredictor, config, model, shards.val)
    return Job("Predicting", units, start, len(units), WORKER_BYTES, uses_network=True)


def _decoding(config: TaskConfig) -> object:
    return config.model_dump()["decoder"].get("method")


class _TilePredictor(LearnerWorker):
    def __call__(self, index: int) -> bytes:
        sampler = get_task(self.config.task).sampler(self.config)
        _, maps = self.learner.validate(sampler.validation(next(self.split.read([index]))))
        if _decoding(self.config) != "gte":
            maps.pop("gte", None)  # the largest by far
        sink = pyarrow.BufferOutputStream()
        with pyarrow.CompressedOutputStream(sink, "zstd") as stream:
            stream.write(save({name: values.copy() for name, values in maps.items()}))
        return sink.getvalue().to_pybytes()


def search(
    config: TaskConfig, space: Space, shards: Shards, paths: Sequence[str], thread_count: int = 1
) -> tuple[TaskConfig, dict[str, float]]:
    """The config with the best decoder, and its scores. `paths` are `prediction_job`'s files."""
    import optuna

    task = get_task(config.task)
    rows = [next(shards.val.read([tile])) for tile in shards.val.chosen(config.train.val_tiles)]
    predictions = list(map(storage.read_bytes, paths))

    def count(config: TaskConfig, row: Row, prediction: bytes) -> dict[str, float]:
        stream = pyarrow.input_stream(pyarrow.py_buffer(prediction), "zstd")
        return task.count(config, row, load(stream.read()))

    def scored(config: TaskConfig) -> dict[str, float]:
        counts: Counter[str] = Counter()
        with ThreadPoolExecutor(thread_count) as pool:
            for more in pool.map(partial(count, config), rows, predictions):
                counts.update(more)
        return task.scores(counts)

    optuna.logging.set_verbosity(logging.ERROR)
    sampler = optuna.samplers.TPESampler(seed=config.train.seed)
    study = optuna.create_study(direction="maximize", sampler=sampler)
    tried = [(config, scored(config))]
    log.info("Trying %d decoders on %d tiles.", config.tune.decoder_trials, len(rows))
    for _ in range(config.tune.decoder_trials):
        trial = study.ask(distributions(space))
        other = config.changed({key: value_of(space[key], v) for key, v in trial.params.items()})
        tried.append((other, scored(other)))
        study.tell(trial, tried[-1][1][task.METRIC])
    best = max(tried, key=lambda each: each[1][task.METRIC] + MIN_GAIN * (each[0] is config))
    before, after = tried[0][1][task.METRIC], best[1][task.METRIC]
    log.info("The decoder's %s: %.3f before, %.3f now.", task.METRIC, before, after)
    return best
