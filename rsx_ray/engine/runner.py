"""Run a job's units on threads in one process: the driver, or a Ray worker."""

import re
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

from rsx_ray.engine.resources import DeviceName, WorkerShape
from rsx_ray.errors import RsxError
from rsx_ray.geo import storage
from rsx_ray.geo.scene import gdal_env
from rsx_ray.tasks.base import Job

GPU_MEMORY_FRACTION = 0.8
GPU_BYTES_PER_UNIT_BYTE = 0.5  # `Job.unit_bytes` assumes float32, and a GPU computes in 16 bits


@dataclass(frozen=True)
class WorkerInfo:
    """Where a unit ran, as `run.json` records it."""

    node: str = "driver"
    device: str = "cpu"
    precision: str | None = None
    gpu: str | None = None


@dataclass(frozen=True)
class UnitResult:
    key: str
    worker: WorkerInfo
    worker_seconds: float
    notice: str | None


class GpuLimiter:
    """Bounds the units in flight on a GPU, and lowers the bound after an out-of-memory error."""

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.notice: str | None = None
        self._active_count = 0
        self._condition = threading.Condition()

    def run[Result](self, function: Callable[[], Result]) -> Result:
        """Return `function()`, retrying it with fewer units in flight if the GPU is full."""
        import torch

        while True:
            with self._acquire_slot() as limit:
                try:
                    return function()
                except RuntimeError as error:
                    # cuDNN's and cuBLAS's own allocations fail with no class of their own.
                    if not re.search("out of memory|_ALLOC_FAILED", str(error)):
                        raise
                    if limit == 1:
                        raise RsxError(
                            "The GPU ran out of memory with one tile in flight. Lower the tile "
                            "size, stop other programs on the GPU, or set the device to cpu."
                        ) from error
                with self._condition:
                    self.limit = min(self.limit, limit // 2)
                    self.notice = f"The GPU ran out of memory. Tiles in flight: {self.limit}."
                torch.cuda.empty_cache()

    @contextmanager
    def _acquire_slot(self) -> Iterator[int]:
        """Yield the limit under which the slot was acquired."""
        with self._condition:
            self._condition.wait_for(lambda: self._active_count < self.limit)
            self._active_count += 1
            limit = self.limit
        try:
            yield limit
        finally:
            with self._condition:
                self._active_count -= 1
                self._condition.notify_all()


class UnitRunner:
    """Holds a job's network on its device, and the threads that process units."""

    def __init__(
        self, job: Job, device: DeviceName, shape: WorkerShape, node: str = "driver"
    ) -> None:
        self.worker = WorkerInfo(node)
        self._notice: str | None = None
        self._limiter: GpuLimiter | None = None
        self._shape = shape
        self._process = self._load_network(job, device) if job.uses_network else job.start()
        self._threads = ThreadPoolExecutor(shape.threads)
        self._torch = sys.modules.get("torch")
        if self._torch:  # reading, networks and OpenCV release the GIL
            self._torch_thread_count = self._torch.get_num_threads()
            self._torch.set_num_threads(max(int(shape.cpus) // shape.threads, 1))

    def _load_network(self, job: Job, requested: DeviceName) -> Callable[[Any], bytes]:
        import torch

        from rsx_ray.nets.device import resolve_device

        device, self._notice = resolve_device(requested, expects_gpu=self._shape.gpus > 0)
        process: Any = job.start(device)
        self.worker = replace(self.worker, device=device.type, precision=process.precision)
        if device.type == "cuda":
            self.worker = replace(self.worker, gpu=torch.cuda.get_device_name(device))
            budget_bytes = GPU_MEMORY_FRACTION * torch.cuda.mem_get_info(device)[0]
            capacity = int(budget_bytes / (GPU_BYTES_PER_UNIT_BYTE * job.unit_bytes))
            self._limiter = GpuLimiter(min(max(capacity, 1), self._shape.threads))
        return process

    def process_unit(self, unit: Any) -> bytes:
        with gdal_env():
            if self._limiter:
                return self._limiter.run(lambda: self._process(unit))
            return self._process(unit)

    def write_units(
        self, units: Iterable[tuple[str, Any]], directory: str, *, skip_existing: bool = False
    ) -> Iterator[UnitResult]:
        """Write the file of each (key, unit) to `directory`, and yield the results in order."""

        def write_unit(key: str, unit: Any) -> UnitResult:
            start = time.perf_counter()
            if not (skip_existing and storage.exists(f"{directory}/{key}")):
                storage.write_bytes(f"{directory}/{key}", self.process_unit(unit))
            seconds = (time.perf_counter() - start) / self._shape.threads
            notice = self._limiter.notice if self._limiter else self._notice
            return UnitResult(key, self.worker, seconds, notice)

        return self._threads.map(lambda item: write_unit(*item), units)

    def close(self) -> None:
        self._threads.shutdown(cancel_futures=True)
        if self._torch:
            self._torch.set_num_threads(self._torch_thread_count)
