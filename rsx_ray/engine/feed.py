"""The stream of training samples: a Ray Data job whose rows are numbers of chunks."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from rsx_ray.engine.process import keep_freed_memory
from rsx_ray.engine.resources import FEEDER_CPUS
from rsx_ray.tasks.base import Batch, Sampler
from rsx_ray.tasks.shards import Split

if TYPE_CHECKING:
    import ray.data

TILES_PER_CHUNK = 32
MAX_BLOCKS = 2000


@dataclass(frozen=True)
class Feed:
    """Makes any chunk from its number alone: draw tiles by weight, augment, shuffle.

    No worker owns a part of the data, so shards of any size give every worker equal work.
    """

    tiles: Split
    sampler: Sampler
    seed: tuple[int, ...]

    @property
    def chunk_size(self) -> int:
        return TILES_PER_CHUNK * self.sampler.samples_per_row

    def chunk(self, number: int) -> Batch:
        rng = np.random.default_rng([*self.seed, number])
        chances = self.tiles.weights / self.tiles.weights.sum()
        drawn = rng.choice(len(self.tiles), TILES_PER_CHUNK, p=chances)
        places = rng.permutation(self.chunk_size).reshape(TILES_PER_CHUNK, -1)
        chunk: Batch = {}
        # On CPUs, a short burst on two cores stalls the training step less than a long one on one.
        with ThreadPoolExecutor(2) as pool:
            made = pool.map(self.sampler.training, self.tiles.read(drawn), rng.spawn(len(drawn)))
        for samples, place in zip(made, places, strict=True):
            for name, values in samples.items():
                if name not in chunk:
                    chunk[name] = np.empty((self.chunk_size, *values.shape[1:]), values.dtype)
                chunk[name][place] = values
        return chunk

    def build_dataset(self, sample_count: int, task_count: int, pause_s: float) -> ray.data.Dataset:
        """Return at least `sample_count` samples, made by at most `task_count` tasks at a time.

        Ray Data's scheduler sleeps for `pause_s` after each step.
        """
        import pyarrow
        import ray.data

        from rsx_ray.engine.ray_compat import override_scheduling

        shared = ray.put(self)

        def make_samples(batch: dict[str, Any]) -> Iterator[Batch]:
            import cv2

            cv2.setNumThreads(0)
            keep_freed_memory()
            feed = ray.get(shared)
            yield from map(feed.chunk, batch["id"].tolist())

        chunks = -(-sample_count // self.chunk_size)
        numbers = np.array_split(np.arange(chunks), min(chunks, MAX_BLOCKS))
        dataset = ray.data.from_blocks([pyarrow.table({"id": part}) for part in numbers])
        override_scheduling(dataset, step_pause_s=pause_s)
        compute = ray.data.TaskPoolStrategy(size=task_count)
        return dataset.map_batches(
            make_samples, batch_size=None, compute=compute, num_cpus=FEEDER_CPUS
        )
