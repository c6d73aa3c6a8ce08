"""Worker shapes: the CPUs and GPUs that each worker reserves on the nodes that are up."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, get_args

from rsx_ray.errors import RsxError

DeviceName = Literal["auto", "cpu", "cuda"]
FEEDER_CPUS = 0.01  # reserved by a task that makes samples: enough to keep it off an idle head
TRIAL_BYTES = 3e9
MAX_CPUS_PER_GPU = 16  # more threads than this only contend for the GIL


@dataclass(frozen=True)
class Placement:
    """The user's options for where a job runs."""

    address: str | None = None
    device: DeviceName = "auto"
    max_workers: int | None = None

    def __post_init__(self) -> None:
        if self.device not in get_args(DeviceName):
            raise RsxError(f"device must be auto, cpu or cuda, not {self.device!r}.")
        if self.max_workers is not None and self.max_workers < 1:
            raise RsxError(f"max_workers must be at least 1, not {self.max_workers}.")


@dataclass(frozen=True)
class Node:
    cpus: int
    gpus: int = 0
    memory_bytes: float = math.inf


@dataclass(frozen=True)
class WorkerShape:
    """What one worker reserves, and the number of threads that it computes on."""

    cpus: float
    gpus: int = 0
    threads: int = 1

    @property
    def resources(self) -> dict[str, float]:
        return {"CPU": self.cpus, **({"GPU": self.gpus} if self.gpus else {})}

    def count_slots(self, nodes: Sequence[Node]) -> int:
        """Return the number of such workers that fit on `nodes`."""
        return sum(
            int(min(node.cpus / self.cpus, node.gpus / self.gpus if self.gpus else math.inf))
            for node in nodes
        )

    def describe(self, count: int) -> str:
        return f"{count} {'GPU' if self.gpus else 'CPU'} worker{'s' * (count != 1)}"


CPU_SLOT = WorkerShape(cpus=1)
GPU_SLOT = WorkerShape(cpus=0.001, gpus=1)  # any GPU on a node that has CPUs for work


def plan_tile_worker(nodes: Sequence[Node], unit_bytes: float, *, use_gpu: bool) -> WorkerShape:
    """Return a worker with one GPU and its share of the CPUs, or else with one CPU.

    A CPU worker reserves more CPUs where a node has less than `unit_bytes` of memory for each.
    """
    nodes = _filter_usable(nodes, use_gpu=use_gpu)
    if use_gpu:
        cpus = min(*(node.cpus / node.gpus for node in nodes), MAX_CPUS_PER_GPU)
        units_in_memory = min(node.memory_bytes / node.gpus / unit_bytes for node in nodes)
        return WorkerShape(_round_cpus(cpus), 1, max(int(min(cpus, units_in_memory)), 1))
    cpus = max(math.ceil(node.cpus * unit_bytes / node.memory_bytes) for node in nodes)
    return WorkerShape(min(max(cpus, 1), max(node.cpus for node in nodes)))


def plan_training_worker(nodes: Sequence[Node], worker_count: int, *, use_gpu: bool) -> WorkerShape:
    """Return the shape of each of `worker_count` training workers. Those that do not fit queue.

    The workers leave at least `FEEDER_CPUS` unreserved: otherwise Ray Data and Ray Train deadlock.
    CPU workers still compute on their whole share of the CPUs, since feeding them takes little.
    """
    nodes = _filter_usable(nodes, use_gpu=use_gpu)
    if use_gpu:
        cpus = min(node.cpus / node.gpus for node in nodes)
        return WorkerShape(_round_cpus(min(cpus, 1) / 2), 1, max(int(cpus), 1))
    sizes = range(1, max(node.cpus for node in nodes) + 1)
    fitting_sizes = (size for size in sizes if WorkerShape(size).count_slots(nodes) >= worker_count)
    threads = max(fitting_sizes, default=1)
    return WorkerShape(_round_cpus(threads * 0.75) if threads > 2 else 1 - FEEDER_CPUS, 0, threads)


def count_feeder_tasks(
    nodes: Sequence[Node], shape: WorkerShape, worker_count: int, trial_count: int
) -> int:
    """Return the number of sample tasks for each of `trial_count` runs of `worker_count` workers.

    Each has about one CPU that the workers leave free.
    """
    free_cpus = sum(node.cpus for node in nodes) / trial_count - worker_count * shape.cpus
    return max(min(round(free_cpus), worker_count * MAX_CPUS_PER_GPU), 1)


def count_concurrent_trials(nodes: Sequence[Node], worker_count: int, *, use_gpu: bool) -> int:
    """Return the number of trials of `worker_count` workers that `nodes` have capacity for."""
    slot_counts = [
        node.gpus if use_gpu else int(min(node.cpus, node.memory_bytes / TRIAL_BYTES))
        for node in _filter_usable(nodes, use_gpu=use_gpu)
    ]
    return max(sum(slot_counts) // worker_count, 1)


def _filter_usable(nodes: Sequence[Node], *, use_gpu: bool) -> list[Node]:
    return [node for node in nodes if node.cpus and (node.gpus or not use_gpu)]


def _round_cpus(cpus: float) -> float:
    """Round down to a quantity that Ray accepts: fractions are allowed only below one."""
    return math.floor(cpus) if cpus >= 1 else math.floor(cpus * 1000) / 1000
