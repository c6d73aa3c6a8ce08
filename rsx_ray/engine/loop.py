"""What each Ray Train worker runs: steps, validation, checkpoints and logs."""

import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import ray.train
import ray.train.torch
import torch
from torch import distributed
from torch.nn.parallel import DistributedDataParallel

from rsx_ray.engine.logs import TrainingLog
from rsx_ray.engine.runs import RunSpec
from rsx_ray.errors import RsxError
from rsx_ray.nets.device import select_device
from rsx_ray.tasks.base import Batch, Learner, get_task
from rsx_ray.tasks.config import TaskConfig
from rsx_ray.tasks.models import write_model
from rsx_ray.tasks.shards import Split
from rsx_ray.tasks.validation import compute_scores, count_tiles

LOG_STEPS = 10
FETCH_SAMPLES = 256
STATE = "state.pt"


def train_loop(run: RunSpec) -> None:
    try:
        _train(run)
    except torch.OutOfMemoryError as error:
        raise RsxError(
            f"The GPU ran out of memory with train.batch_size={run.config.train.batch_size}. "
            "Lower it or the size of the samples, or stop other programs on the GPU."
        ) from error


def _train(run: RunSpec) -> None:
    config = run.config
    settings = config.train
    context = ray.train.get_context()
    device = select_device(run.device)  # Ray Train has made this worker's GPU the current one
    torch.set_num_threads(run.thread_count)
    torch.manual_seed(settings.seed)
    learner = get_task(config.task).learner(config, device, make_data_parallel, run.base_model)
    first_step, scores = _restore_checkpoint(learner)
    log = _open_log(run, first_step) if context.get_world_rank() == 0 else None

    if first_step == settings.steps and log:
        _publish_model(run, learner, scores)
    batches = _iterate_batches(settings.batch_size)
    meter = _ThroughputMeter(settings.batch_size * context.get_world_size(), first_step)
    for step in range(first_step + 1, settings.steps + 1):
        losses = learner.step(next(batches))
        at_checkpoint = step % settings.checkpoint_steps == 0 or step == settings.steps
        if step % LOG_STEPS == 0 or at_checkpoint:
            values = {name: float(value) for name, value in losses.items()}
            if not np.isfinite(list(values.values())).all():
                raise RsxError(f"Training diverged at step {step}. Lower the learning rate.")
            if log:
                log.add_scalars(step, "train", values | {"samples_per_s": meter.measure(step)})
        if at_checkpoint:
            scores = _validate(learner, config, run.shards.val)
            if log:
                log.add_images(step, getattr(learner, "pictures", dict)())
                log.add_scalars(step, "val", scores)
            if step == settings.steps and log:  # a search may end the run at its last report
                _publish_model(run, learner, scores)
            _report_checkpoint(run, learner, step, scores)


@dataclass
class _ThroughputMeter:
    batch_size: int
    step: int

    def __post_init__(self) -> None:
        self._time = time.perf_counter()

    def measure(self, step: int) -> float:
        """Return the samples per second since the last call."""
        now = time.perf_counter()
        rate = (step - self.step) * self.batch_size / (now - self._time)
        self.step = step
        self._time = now
        return rate


def make_data_parallel(network: torch.nn.Module) -> torch.nn.Module:
    """Ray's `prepare_model` would move `network` to a reserved GPU that torch cannot use."""
    if ray.train.get_context().get_world_size() == 1:
        return network
    # Some timm encoders keep stages that the network never reads.
    return DistributedDataParallel(network, find_unused_parameters=True)


def _open_log(run: RunSpec, first_step: int) -> TrainingLog:
    log = TrainingLog(run.log_directory, first_step, run.config.train.steps)
    if run.trial:
        log.add_hyperparameters(run.trial.parameters, run.trial.trial_id)
    if run.base_scores and not first_step:
        log.add_scalars(0, "val", run.base_scores)
    return log


def _publish_model(run: RunSpec, learner: Learner, scores: dict[str, float]) -> None:
    config = run.config
    training = {
        "credit": config.credit,
        "tiles": len(run.shards.train),
        "steps": config.train.steps,
        "batch_size": config.train.batch_size * ray.train.get_context().get_world_size(),
        "device": run.device,
        "precision": learner.precision,
        **run.shards.facts,
    }
    if base := run.base_model:
        training["started_from"] = {"checksum": base.checksum, **base.card["training"]}
    metadata = {"training": training, "scores": {f"val_{k}": v for k, v in scores.items()}}
    write_model(get_task(config.task).bundle(config, learner, metadata), run.model_directory)


def _iterate_batches(size: int) -> Iterator[Batch]:
    """Fetched many at a time: Ray's work for each fetch would otherwise compete with the step."""
    fetch_size = size * max(FETCH_SAMPLES // size, 1)
    for samples in ray.train.get_dataset_shard("train").iter_batches(batch_size=fetch_size):
        for offset in range(0, fetch_size, size):
            yield {name: values[offset : offset + size] for name, values in samples.items()}


def _restore_checkpoint(learner: Learner) -> tuple[int, dict[str, float]]:
    checkpoint = ray.train.get_checkpoint()
    if checkpoint is None:
        return 0, {}
    with checkpoint.as_directory() as directory:
        state = torch.load(Path(directory) / STATE, map_location="cpu", weights_only=True)
    learner.load_state_dict(state["learner"])
    return state["step"], state["scores"]


def _report_checkpoint(run: RunSpec, learner: Learner, step: int, scores: dict[str, float]) -> None:
    with tempfile.TemporaryDirectory() as directory:
        checkpoint = None
        if ray.train.get_context().get_world_rank() == 0:
            state = {"step": step, "scores": scores, "learner": learner.state_dict()}
            torch.save(state, Path(directory) / STATE)
            checkpoint = ray.train.Checkpoint.from_directory(directory)
        group: Any = ray.util.get_current_placement_group()  # for a search to release
        metrics = {
            "step": step,
            "percent": 100 * step // run.config.train.steps,
            "device": run.device,
            "placement_group": group.id.hex(),
        }
        ray.train.report(metrics | scores, checkpoint)


def _validate(learner: Learner, config: TaskConfig, split: Split) -> dict[str, float]:
    """Score a fixed choice of tiles, divided among the workers."""
    context = ray.train.get_context()
    world_size = context.get_world_size()
    indices = split.chosen(config.train.val_tiles)[context.get_world_rank() :: world_size]
    counts_by_rank = [count_tiles(learner, config, split, indices)] * world_size
    if world_size > 1:
        distributed.all_gather_object(counts_by_rank, counts_by_rank[0])
    return compute_scores(learner, config, chain(*counts_by_rank))
