"""The resumable map: run a job's unfinished units, in this process or on Ray Data."""

import logging
import math
import pickle
import re
import threading
import time
from collections import Counter
from collections.abc import Generator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import batched
from typing import Any

from rsx_ray.engine.autoscaling import CapacityTimer, PoolScaler, wait_for_first_worker
from rsx_ray.engine.cluster import cluster_wanted, connected, is_embedded, list_nodes
from rsx_ray.engine.machine import get_local_node
from rsx_ray.engine.process import ALLOCATOR_ENV
from rsx_ray.engine.progress import progress
from rsx_ray.engine.resources import DeviceName, Placement, WorkerShape, plan_tile_worker
from rsx_ray.engine.runner import UnitResult, UnitRunner, WorkerInfo
from rsx_ray.errors import RsxError
from rsx_ray.geo import storage
from rsx_ray.tasks.base import Batch, Job

log = logging.getLogger(__name__)

SMALL_JOB_MEGAPIXELS = 200  # below this, starting Ray takes longer than it saves
MAX_LOCAL_THREADS = 8
MAX_BLOCKS = 5000
DEFAULT_PLACEMENT = Placement()
_PART_NAME = re.compile(r"[0-9a-f]{20}\.\w+")


@dataclass(frozen=True)
class JobResult:
    paths: list[str]
    reused: int
    on_ray: bool
    unit_counts: Counter[WorkerInfo]


def unfinished(job: Job, folder: str) -> dict[str, Any]:
    present = set(storage.names_in(folder))
    return {key: unit for key, unit in job.units.items() if key not in present}


def wants_ray(job: Job, todo: dict[str, Any], address: str | None) -> bool:
    megapixels = job.megapixels * len(todo) / max(len(job.units), 1)
    return bool(todo) and (cluster_wanted(address) or megapixels > SMALL_JOB_MEGAPIXELS)


def run_job(job: Job, directory: str, placement: Placement = DEFAULT_PLACEMENT) -> JobResult:
    """Ensure that `directory` has a file for each unit of `job`."""
    pending_units = unfinished(job, directory)
    reused_count = len(job.units) - len(pending_units)
    on_ray = wants_ray(job, pending_units, placement.address)
    unit_counts: Counter[WorkerInfo] = Counter()
    if pending_units:
        run = _run_on_ray if on_ray else _run_in_process
        logged_notices: set[str | None] = {None}
        start = time.perf_counter()
        km2 = 0.0
        with (
            progress(job.label, len(job.units), reused_count) as update,
            closing(run(job, pending_units, directory, placement)) as results,
        ):
            for done_count, result in enumerate(results, reused_count + 1):
                unit_counts[result.worker] += 1
                if result.notice not in logged_notices:
                    logged_notices.add(result.notice)
                    log.warning(result.notice)
                km2 += job.km2.get(result.key, 0)
                rate = f"{km2 / (time.perf_counter() - start):.2f} km²/s" if km2 else ""
                update(done_count, rate)
    if on_ray and pending_units.keys() - set(storage.names_in(directory)):
        raise RsxError(
            f"{directory}: the cluster's workers wrote to disks of their own. "
            "Give --out an s3:// URL, or a folder that every node shares."
        )
    paths = [f"{directory}/{key}" for key in job.units]
    return JobResult(paths, reused_count, on_ray, unit_counts)


def remove_stale(folder: str, paths: Sequence[str]) -> None:
    """Remove the files of earlier jobs, once nothing refers to them."""
    keep = set(paths)
    for name in storage.names_in(folder):
        if _PART_NAME.fullmatch(name) and f"{folder}/{name}" not in keep:
            storage.remove(f"{folder}/{name}")


def _run_in_process(
    job: Job, units: dict[str, Any], directory: str, placement: Placement
) -> Generator[UnitResult]:
    node = get_local_node()
    slot_count = plan_tile_worker([node], job.unit_bytes, use_gpu=False).count_slots([node])
    thread_count = min(slot_count, len(units), MAX_LOCAL_THREADS)
    keys = sorted(units, key=lambda key: -job.km2.get(key, 0))
    if job.uses_network and (largest_km2 := job.km2.get(keys[0])):
        # One full tile among slivers would keep one core busy, and leave the others idle.
        thread_count = min(thread_count, round(sum(job.km2[key] for key in keys) / largest_km2))
    cpu_count = min(node.cpus, placement.max_workers or node.cpus)
    shape = WorkerShape(cpu_count, threads=min(thread_count, cpu_count))
    with closing(UnitRunner(job, placement.device, shape)) as runner:
        yield from runner.write_units(((key, units[key]) for key in keys), directory)


class _Worker:
    """Processes rows of keys and pickled units. Only small results pass through Ray."""

    def __init__(self) -> None:
        self._runner: UnitRunner | None = None
        self._lock = threading.Lock()

    def __call__(
        self, rows: Batch, job: Job, directory: str, device: DeviceName, shape: WorkerShape
    ) -> dict[str, list[bytes]]:
        import ray

        with self._lock:  # not in __init__, where Ray would hide the error of a bad model
            node = ray.get_runtime_context().get_node_id()
            self._runner = self._runner or UnitRunner(job, device, shape, node)
        units = zip(rows["key"], map(pickle.loads, rows["unit"]), strict=True)
        # Ray repeats all rows of a worker that died.
        results = self._runner.write_units(units, directory, skip_existing=True)
        return {"result": list(map(pickle.dumps, results))}


def _run_task(rows: Batch, *arguments: Any) -> dict[str, list[bytes]]:
    return _Worker()(rows, *arguments)


def _run_on_ray(
    job: Job, units: dict[str, Any], directory: str, placement: Placement
) -> Generator[UnitResult]:
    import pyarrow
    import ray.data

    from rsx_ray.engine.ray_compat import override_scheduling

    with connected(placement.address):
        nodes, use_gpu = wait_for_first_worker(placement.device if job.uses_network else "cpu")
        shape = plan_tile_worker(nodes, job.unit_bytes, use_gpu=use_gpu)
        rows = [{"key": key, "unit": pickle.dumps(unit)} for key, unit in units.items()]
        block_size = max(shape.threads, math.ceil(len(rows) / MAX_BLOCKS))
        # Blocks made here need no CPU to read them, so the workers can have every one.
        blocks = [
            pyarrow.Table.from_pylist(list(block))
            for block in batched(rows, block_size, strict=False)
        ]
        max_workers = min(placement.max_workers or len(blocks), len(blocks))
        scaler = PoolScaler(shape, len(rows), max_workers, can_add_nodes=not is_embedded())
        timer = CapacityTimer(shape)

        def get_budget() -> dict[str, float]:
            """Ray Data calls this every second. Workers that do not fit are demand for nodes."""
            timer.check_capacity(nodes := list_nodes())
            size = scaler.get_target_size(nodes)
            reserved = {name: size * amount for name, amount in shape.resources.items()}
            return ray.cluster_resources() | reserved

        dataset = ray.data.from_blocks(blocks)
        override_scheduling(dataset, get_budget)
        # Only a network is worth an actor. Tasks reuse their processes from one job to the next.
        compute: Any = ray.data.TaskPoolStrategy(size=max_workers)
        if job.uses_network:
            compute = ray.data.ActorPoolStrategy(
                min_size=1,
                max_size=max_workers,
                initial_size=scaler.get_target_size(nodes),
                # The next block's units start while the last units of this one finish.
                max_tasks_in_flight_per_actor=2,
                max_concurrent_calls_per_actor=2,
                enable_true_multi_threading=True,
            )
        device = placement.device if use_gpu else "cpu"
        results = dataset.map_batches(
            _Worker if job.uses_network else _run_task,
            fn_args=(replace(job, units={}, km2={}, facts={}), directory, device, shape),
            compute=compute,
            batch_size=block_size,
            num_cpus=shape.cpus,
            num_gpus=shape.gpus,
            # Otherwise Ray Data adds a few bytes to later workers' requests, and an autoscaler
            # whose node types state no memory finds them infeasible.
            memory=0,
            runtime_env={"env_vars": ALLOCATOR_ENV},
        )
        for row in results.iter_rows():
            result = pickle.loads(row["result"])
            scaler.record_unit(result.worker_seconds)
            yield result
