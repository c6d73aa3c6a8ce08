"""Request workers from Ray, and wait for them with a notice and a timeout.

A job cannot learn which nodes an autoscaler could add. It makes its demand visible as pending
actors, tasks or placement groups, and plans from the nodes that have joined.
"""

import logging
import math
import os
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from datetime import timedelta

from rsx_ray.engine.cluster import is_embedded, list_nodes
from rsx_ray.engine.resources import CPU_SLOT, GPU_SLOT, DeviceName, Node, WorkerShape
from rsx_ray.errors import RsxError, WorkerTimeoutError

log = logging.getLogger(__name__)

TIMEOUT_VARIABLE = "RSX_WORKER_TIMEOUT_S"
DEFAULT_TIMEOUT_S = 1800  # a GPU node may take many minutes to boot and pull the image
POLL_INTERVAL_S = 0.5
LEASE_RELEASE_TIMEOUT_S = 5
MIN_WORK_PER_WORKER_S = 20  # a pool grows until each worker has about this much work left
MAX_PENDING_WORKERS = 64


def get_worker_timeout_s() -> int:
    text = os.environ.get(TIMEOUT_VARIABLE, str(DEFAULT_TIMEOUT_S))
    if not text.strip().isdecimal():
        raise RsxError(f"{TIMEOUT_VARIABLE} must be a whole number of seconds, not {text!r}.")
    return int(text)


@dataclass
class CapacityTimer:
    """Times how long the cluster has had no capacity for `count` workers of `shape`."""

    shape: WorkerShape
    count: int = 1
    timeout_s: int = field(default_factory=get_worker_timeout_s)
    description: str = ""
    _deadline: float | None = None

    def check_capacity(self, nodes: Sequence[Node]) -> bool:
        """Return whether the workers fit on `nodes`. Log the start and end of a wait.

        Raises:
            WorkerTimeoutError: If they have not fitted for `timeout_s`.
        """
        slot_count = self.shape.count_slots(nodes)
        if slot_count >= self.count:
            if self._deadline is not None:
                log.info("The cluster now has capacity. Continuing.")
            self._deadline = None
            return True
        demand = self.description or self.shape.describe(self.count)
        if self._deadline is None:
            self._deadline = time.monotonic() + self.timeout_s
            log.warning(
                "Waiting for %s: the cluster has capacity for %d. The timeout is %s (%s).",
                *(demand, slot_count, timedelta(seconds=self.timeout_s), TIMEOUT_VARIABLE),
            )
        elif time.monotonic() > self._deadline:
            raise WorkerTimeoutError(
                f"Timed out after {self.timeout_s} s waiting for {demand}: the cluster has "
                f"capacity for {slot_count}. Check the autoscaler's log and limits, or raise "
                f"{TIMEOUT_VARIABLE}. Run the same command again to resume."
            )
        return False


def wait_for_workers(timer: CapacityTimer, advice: str) -> list[Node]:
    """Request the workers of `timer`, and return the nodes once they have capacity for them.

    No node can join the embedded Ray, so there a shortage is an error that ends with `advice`.
    """
    import ray

    slot = timer.shape
    count = timer.count
    nodes = list_nodes()
    if (slot_count := slot.count_slots(nodes)) >= count:
        return nodes
    if is_embedded():
        raise RsxError(
            f"The job needs {slot.describe(count)}, but this machine has {slot_count} "
            f"{'GPU' if slot.gpus else 'CPU'}{'s' * (slot_count != 1)}. {advice}"
        )
    timer.check_capacity(nodes)
    with ExitStack() as stack:
        # The slots that exist are reserved first. While a finished task still leases one, a
        # single request for all workers would make the autoscaler add a node too many.
        for size in filter(None, (slot_count, count - slot_count)):
            group = ray.util.placement_group([slot.resources] * size)
            stack.callback(ray.util.remove_placement_group, group)
            group.wait(LEASE_RELEASE_TIMEOUT_S)
        return _poll_nodes(timer)


def wait_for_first_worker(device: DeviceName) -> tuple[list[Node], bool]:
    """Return the nodes once one can work on `device`, and whether workers should reserve GPUs."""
    if device != "auto":
        slot = GPU_SLOT if device == "cuda" else CPU_SLOT
        advice = "The device is cuda: set it to auto or cpu, or give a cluster's address."
        return wait_for_workers(CapacityTimer(slot), advice), device == "cuda"
    nodes = list_nodes()
    if not CPU_SLOT.count_slots(nodes):
        timer = CapacityTimer(CPU_SLOT, description="a worker node")
        with _request_any_worker():
            nodes = _poll_nodes(timer)
    return nodes, GPU_SLOT.count_slots(nodes) > 0


@contextmanager
def _request_any_worker() -> Iterator[None]:
    """Submit a GPU task and a CPU task, so that an autoscaler prefers a node that fits both."""
    import ray

    task = ray.remote(lambda: None)
    references = [task.options(num_cpus=0.5, num_gpus=count).remote() for count in (1, 0)]
    try:
        yield
    finally:
        for reference in references:
            ray.cancel(reference)


def _poll_nodes(timer: CapacityTimer) -> list[Node]:
    while not timer.check_capacity(nodes := list_nodes()):
        time.sleep(POLL_INTERVAL_S)
    return nodes


@dataclass
class PoolScaler:
    """Sizes a pool of workers by the measured time of the units that they have finished."""

    shape: WorkerShape
    unit_count: int
    max_workers: int
    can_add_nodes: bool
    _finished_count: int = 0
    _worker_seconds: float = 0

    def record_unit(self, worker_seconds: float) -> None:
        self._finished_count += 1
        self._worker_seconds += worker_seconds

    def get_target_size(self, nodes: Sequence[Node]) -> int:
        """Return the workers that fit on `nodes`, or more if the remaining work justifies it."""
        size = self.shape.count_slots(nodes)
        if self.can_add_nodes and self._finished_count:
            remaining_count = self.unit_count - self._finished_count
            remaining_s = remaining_count * self._worker_seconds / self._finished_count
            justified = min(math.ceil(remaining_s / MIN_WORK_PER_WORKER_S), remaining_count)
            size = max(size, min(justified, size + MAX_PENDING_WORKERS))
        return min(max(size, 1), self.max_workers)
