"""What a job would take, without running it."""

import time
from contextlib import closing
from typing import Any

from rsx_ray.engine.batch import unfinished, wants_ray
from rsx_ray.engine.cluster import cluster_wanted, connected, list_nodes
from rsx_ray.engine.machine import get_local_node
from rsx_ray.engine.resources import CPU_SLOT, GPU_SLOT, Node, Placement, plan_tile_worker
from rsx_ray.engine.runner import UnitRunner
from rsx_ray.tasks.base import Job

START_S = {False: 3, True: 13}  # loading the network, here or on Ray
MERGE_SHARE = 0.05  # of the tiles' time on one CPU; see docs/scaling.md
BESIDE_GPU_SHARE = 0.27  # what is left for the CPUs when a GPU runs the network


def estimate(job: Job, directory: str, placement: Placement) -> dict[str, Any]:
    """Scale the time of one tile on one local CPU. Nothing is written, and no node is requested."""
    pending_units = unfinished(job, directory)
    nodes = _list_planned_nodes(placement)
    use_gpu = placement.device != "cpu" and GPU_SLOT.count_slots(nodes) > 0
    shape = plan_tile_worker(nodes, job.unit_bytes, use_gpu=use_gpu)
    worker_count = min(shape.count_slots(nodes), max(len(pending_units), 1))
    worker_count = min(worker_count, placement.max_workers or worker_count)
    key, km2 = max(job.km2.items(), key=lambda item: item[1])
    with closing(UnitRunner(job, "cpu", CPU_SLOT)) as runner:
        start = time.perf_counter()
        runner.process_unit(job.units[key])
        s_per_km2 = (time.perf_counter() - start) / max(km2, 1e-9)
    area_km2 = sum(job.km2.values())
    pending_km2 = sum(job.km2[key] for key in pending_units)
    cpus = worker_count * max(shape.cpus, 1)
    tiles_s = pending_km2 * s_per_km2 * (BESIDE_GPU_SHARE if use_gpu else 1) / cpus
    on_ray = wants_ray(job, pending_units, placement.address)
    return {
        "tiles": len(job.units),
        "tiles_finished": len(job.units) - len(pending_units),
        "area_km2": area_km2,
        "on_ray": on_ray,
        "workers": worker_count,
        "cpus": round(cpus),
        "gpus": worker_count * shape.gpus,
        "worker_memory_gb": round(job.unit_bytes * shape.threads / 1e9, 1),
        "estimated_s": round(START_S[on_ray] + tiles_s + MERGE_SHARE * s_per_km2 * area_km2),
    }


def _list_planned_nodes(placement: Placement) -> list[Node]:
    """Return the cluster's worker nodes, or this machine if there is no cluster or none is up."""
    from rsx_ray.nets.device import select_device

    if cluster_wanted(placement.address):
        with connected(placement.address):
            nodes = list_nodes()
        return nodes if CPU_SLOT.count_slots(nodes) else [get_local_node()]
    node = get_local_node()
    gpu_count = int(select_device(placement.device).type == "cuda")
    return [Node(node.cpus, gpu_count, node.memory_bytes)]
