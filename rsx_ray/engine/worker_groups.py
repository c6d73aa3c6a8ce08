"""The device and the workers of a training run."""

import logging
from dataclasses import dataclass

from rsx_ray.engine.autoscaling import (
    POLL_INTERVAL_S,
    CapacityTimer,
    get_worker_timeout_s,
    wait_for_first_worker,
    wait_for_workers,
)
from rsx_ray.engine.cluster import list_nodes
from rsx_ray.engine.resources import (
    CPU_SLOT,
    GPU_SLOT,
    DeviceName,
    Placement,
    WorkerShape,
    count_feeder_tasks,
    plan_training_worker,
)
from rsx_ray.tasks.config import Train

log = logging.getLogger(__name__)

DEVICE_BY_GPU_KEY: dict[bool | None, DeviceName] = {None: "auto", True: "cuda", False: "cpu"}


@dataclass(frozen=True)
class WorkerGroup:
    shape: WorkerShape
    size: int
    feeder_count: int


@dataclass(frozen=True)
class TrainingResources:
    """Chosen once for a command, so that a run which loses its GPUs waits for others."""

    reserves_gpus: bool
    device: DeviceName
    """`cpu` or `cuda`. It is `cpu` on reserved GPUs that torch cannot use."""
    timeout_s: int
    trial_count: int = 1
    """The runs that share the cluster."""

    @classmethod
    def request(cls, settings: Train) -> TrainingResources:
        """Wait for the workers that `settings` needs, and test torch on one of their GPUs."""
        requested = DEVICE_BY_GPU_KEY[settings.gpu]
        _, use_gpu = wait_for_first_worker(requested)
        resources = cls(
            use_gpu, _probe_gpu(requested) if use_gpu else "cpu", get_worker_timeout_s()
        )
        resources.wait_for_group(settings.workers)
        return resources

    @property
    def placement(self) -> Placement:
        """For a job that runs a network beside training."""
        return Placement(device=self.device)

    def create_timer(self, worker_count: int) -> CapacityTimer:
        """Return the timer for one run of `worker_count` workers. Other trials queue behind it."""
        slot = GPU_SLOT if self.reserves_gpus else CPU_SLOT
        return CapacityTimer(slot, worker_count, self.timeout_s)

    def wait_for_group(self, worker_count: int | None) -> WorkerGroup:
        """Wait for `worker_count` workers. The default is one for each GPU that is up, or one."""
        advice = "Lower train.workers, or give a cluster's address."
        nodes = wait_for_workers(self.create_timer(worker_count or 1), advice)
        gpu_count = GPU_SLOT.count_slots(nodes) if self.reserves_gpus else 0
        size = worker_count or max(gpu_count, 1)
        shape = plan_training_worker(nodes, size * self.trial_count, use_gpu=self.reserves_gpus)
        return WorkerGroup(shape, size, count_feeder_tasks(nodes, shape, size, self.trial_count))


def _probe_gpu(requested: DeviceName) -> DeviceName:
    """Return the device that torch selects in a worker for which Ray has reserved a GPU."""
    import ray

    # With `max_calls`, the process exits and frees its CUDA context.
    probe = ray.remote(num_cpus=GPU_SLOT.cpus, num_gpus=1, max_calls=1)(_resolve_on_worker)
    reference = probe.remote(requested)
    timer = CapacityTimer(GPU_SLOT)
    if not ray.available_resources().get("GPU"):
        log.info("Waiting for a free GPU.")
    while not ray.wait([reference], timeout=POLL_INTERVAL_S)[0]:
        timer.check_capacity(list_nodes())
    device, notice = ray.get(reference)
    if notice:
        log.warning(notice)
    return "cuda" if device == "cuda" else "cpu"


def _resolve_on_worker(requested: DeviceName) -> tuple[str, str | None]:
    from rsx_ray.nets.device import resolve_device

    device, notice = resolve_device(requested, expects_gpu=True)
    return device.type, notice
