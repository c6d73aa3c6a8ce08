import logging

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from rsx_ray import RsxError
from rsx_ray.engine import autoscaling
from rsx_ray.engine.autoscaling import CapacityTimer, PoolScaler
from rsx_ray.engine.machine import get_local_node
from rsx_ray.engine.resources import (
    FEEDER_CPUS,
    GPU_SLOT,
    Node,
    Placement,
    WorkerShape,
    count_concurrent_trials,
    plan_tile_worker,
    plan_training_worker,
)

clusters = st.lists(st.builds(Node, st.integers(1, 16), st.integers(0, 4)), min_size=1, max_size=4)


def pack_workers(shape, count, nodes):
    """Return each node's free CPUs once `count` workers are packed in, as tightly as Ray might."""
    free = [[node.cpus, node.gpus] for node in nodes]
    for _ in range(count):
        node = next(n for n in free if n[0] >= shape.cpus - 1e-9 and n[1] >= shape.gpus)
        node[0] -= shape.cpus
        node[1] -= shape.gpus
    return [cpus for cpus, _ in free]


@given(clusters, st.integers(1, 12), st.booleans())
def test_training_leaves_cpus_for_its_data(nodes, worker_count, use_gpu):
    """Also when there are more workers than fit, as in a search that has lost nodes."""
    assume(not use_gpu or any(node.gpus for node in nodes))
    shape = plan_training_worker(nodes, worker_count, use_gpu=use_gpu)
    capacity = sum(node.gpus if use_gpu else node.cpus for node in nodes)
    assert shape.count_slots(nodes) >= min(worker_count, capacity)
    running_count = min(worker_count, shape.count_slots(nodes))
    assert max(pack_workers(shape, running_count, nodes)) >= FEEDER_CPUS - 1e-9


@given(clusters, st.integers(1, 3), st.booleans())
def test_concurrent_trials_leave_cpus_for_their_data(nodes, worker_count, use_gpu):
    assume(worker_count <= sum(node.gpus if use_gpu else node.cpus for node in nodes))
    total = worker_count * count_concurrent_trials(nodes, worker_count, use_gpu=use_gpu)
    shape = plan_training_worker(nodes, total, use_gpu=use_gpu)
    assert max(pack_workers(shape, total, nodes)) >= FEEDER_CPUS - 1e-9


@given(clusters, st.booleans())
def test_tile_workers_fit_and_use_every_gpu(nodes, use_gpu):
    gpu_count = sum(node.gpus for node in nodes)
    assume(gpu_count or not use_gpu)
    shape = plan_tile_worker(nodes, 1e9, use_gpu=use_gpu)
    slot_count = shape.count_slots(nodes)
    assert slot_count == (gpu_count if use_gpu else sum(node.cpus for node in nodes))
    assert min(pack_workers(shape, slot_count, nodes)) >= -1e-9


def test_scarce_memory_gives_fewer_and_wider_workers():
    nodes = [Node(16, memory_bytes=8e9)]
    shape = plan_tile_worker(nodes, 1.5e9, use_gpu=False)
    assert (shape.count_slots(nodes), shape.cpus) == (5, 3)


@pytest.mark.parametrize(
    ("options", "message"),
    [({"device": "gpu"}, "auto, cpu or cuda, not 'gpu'"), ({"max_workers": 0}, "at least 1")],
)
def test_invalid_placement_is_refused(options, message):
    with pytest.raises(RsxError, match=message):
        Placement(**options)


@pytest.mark.parametrize(
    ("unit_count", "unit_s", "max_workers", "can_add_nodes", "expected_size"),
    [
        (101, 0.1, 99, True, 1),
        (101, 2, 99, True, 10),
        (101, 2, 3, True, 3),
        (3, 999, 99, True, 2),
        (10**6, 2, 10**6, True, 65),
        (101, 2, 99, False, 1),
    ],
)
def test_pool_grows_with_the_remaining_work(
    unit_count, unit_s, max_workers, can_add_nodes, expected_size
):
    nodes = [Node(0), Node(8, 1)]
    scaler = PoolScaler(WorkerShape(8, 1), unit_count, max_workers, can_add_nodes)
    assert scaler.get_target_size(nodes) == 1
    scaler.record_unit(unit_s)
    assert scaler.get_target_size(nodes) == expected_size


def test_each_wait_logs_once_and_has_its_own_timeout(monkeypatch, caplog):
    caplog.set_level(logging.WARNING)
    timer = CapacityTimer(GPU_SLOT, 2, timeout_s=100)

    def check_at(time_s, gpu_count):
        monkeypatch.setattr(autoscaling.time, "monotonic", lambda: time_s)
        return timer.check_capacity([Node(0, 4), Node(8, gpu_count)])

    schedule = (0, 1), (99, 1), (99, 2), (150, 0), (249, 1)
    assert [check_at(*each) for each in schedule] == [False, False, True, False, False]
    assert caplog.text.count("Waiting for 2 GPU workers") == 2
    with pytest.raises(RsxError, match=r"after 100 s waiting for 2 GPU workers.*capacity for 1\."):
        check_at(251, 1)


@pytest.mark.parametrize(
    ("membership", "files", "expected_cpus"),
    [
        ("0::/", {"cpu.max": "350000 100000", "memory.max": 10**9}, 3),
        (
            "0::/pod/app",
            {
                "pod/app/cpu.max": "max 100000",
                "pod/cpu.max": "50000 100000",
                "pod/app/memory.max": "max",
                "pod/memory.max": 10**9,
            },
            1,
        ),
        (
            "4:memory:/docker/abc\n3:cpu,cpuacct:/docker/abc\n0::/",
            {
                "cpu/cpu.cfs_quota_us": 400000,
                "cpu/cpu.cfs_period_us": 100000,
                "memory/memory.limit_in_bytes": 10**9,
            },
            4,
        ),
        (
            "4:memory:/\n3:cpu:/",
            {
                "cpu/cpu.cfs_quota_us": -1,
                "cpu/cpu.cfs_period_us": 100000,
                "memory/memory.limit_in_bytes": 10**9,
            },
            64,
        ),
    ],
)
def test_cgroup_limits_bound_the_local_node(
    membership, files, expected_cpus, tmp_path, monkeypatch
):
    monkeypatch.setattr("os.process_cpu_count", lambda: 64)
    contents = {f"sys/fs/cgroup/{name}": value for name, value in files.items()}
    for name, value in (contents | {"proc/self/cgroup": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{value}\n")
    assert get_local_node(tmp_path) == Node(expected_cpus, memory_bytes=6e8)
