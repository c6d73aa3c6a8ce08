"""Training through Ray against the same step fed from memory, on the same cores."""

import time
from pathlib import Path

import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from benchmarks.measure import Rows, command
from rsx_ray.engine.feed import Feed
from rsx_ray.engine.process import keep_freed_memory
from rsx_ray.tasks.base import get_task
from rsx_ray.tasks.config import TaskConfig, load_config
from rsx_ray.tasks.shards import open_shards

PRESET = Path(__file__).parents[1] / "configs/roads.yaml"
WARM_UP_STEPS, RAY_STEPS, MEMORY_STEPS = 50, 500, 150


def _from_memory(config: TaskConfig) -> float:
    """Samples a second."""
    task, size = get_task(config.task), config.train.batch_size
    shards = open_shards(str(config.shards), config.task, task.layout(config))
    feed = Feed(shards.train, task.sampler(config), (0,))
    chunk, learner = feed.chunk(0), task.learner(config, torch.device("cpu"), lambda n: n)
    for step in range(-5, MEMORY_STEPS):
        if step == 0:
            start = time.perf_counter()
        first = step * size % feed.chunk_size
        learner.step({name: values[first : first + size] for name, values in chunk.items()})
    return MEMORY_STEPS * size / (time.perf_counter() - start)


def run(data: Path, scratch: Path) -> Rows:
    keep_freed_memory()
    folder = data / "roads/massachusetts/train"
    source = f"data.train.imagery={folder}/images", f"data.train.labels={folder}/roads"
    cost = command("prepare", PRESET, *source, "--out", scratch / "shards")
    yield "prepare massachusetts/train", str(cost)

    overrides = [f"shards={scratch}/shards", f"train.steps={RAY_STEPS}", "train.gpu=false"]
    config = load_config(PRESET, overrides)
    before = _from_memory(config)
    cost = command("train", PRESET, *overrides, "--out", scratch / "run")
    after = _from_memory(config)
    events = EventAccumulator(str(next((scratch / "run/logs").iterdir()))).Reload()
    times = {event.step: event.wall_time for event in events.Scalars("train/loss")}
    samples = (RAY_STEPS - WARM_UP_STEPS) * config.train.batch_size
    rate = samples / (times[RAY_STEPS] - times[WARM_UP_STEPS])
    yield "from memory, before and after", f"{before:.1f} and {after:.1f} samples/s"
    yield "through Ray, once started", f"{rate:.1f} samples/s, {2 * rate / (before + after):.0%}"
    yield f"whole command, {RAY_STEPS} steps", str(cost)
