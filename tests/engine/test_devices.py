"""The GPU code paths that a CPU can exercise."""

import threading
import time
from contextlib import closing

import numpy as np
import pytest
import torch

from rsx_ray import RsxError, extract_roads
from rsx_ray.engine.resources import WorkerShape
from rsx_ray.engine.runner import UnitRunner
from rsx_ray.nets import device
from rsx_ray.nets.learner import MaskLearner
from rsx_ray.nets.networks import trained_network
from rsx_ray.nets.outputs import probability
from rsx_ray.nets.predictor import RoadPredictor
from rsx_ray.nets.settings import Loss, Optimiser
from rsx_ray.tasks.base import Job
from rsx_ray.tasks.models import read_model

UNIT_BYTES = 2e9  # a GPU needs half of this


class FakeGpuWork:
    """Raises an out-of-memory error when more than `capacity` units are in flight."""

    precision = "float16"

    def __init__(self, capacity):
        self.capacity = capacity
        self.peak_count = 0
        self._active_units = set()
        self._lock = threading.Lock()

    def __call__(self, unit):
        with self._lock:
            if len(self._active_units) == self.capacity:
                raise torch.OutOfMemoryError("CUDA out of memory")
            self._active_units.add(unit)
            self.peak_count = max(self.peak_count, len(self._active_units))
        time.sleep(0.05)
        self._active_units.remove(unit)
        return str(unit).encode()


def run_on_fake_gpu(work, free_bytes, directory, monkeypatch):
    monkeypatch.setattr(device, "resolve_device", lambda *_, **__: (torch.device("cuda", 0), None))
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda _: "Fake GPU")
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda _: (free_bytes, free_bytes))
    job = Job("Test", {}, lambda _: work, 0, UNIT_BYTES, uses_network=True)
    with closing(UnitRunner(job, "auto", WorkerShape(8, 1, 8))) as runner:
        return list(runner.write_units(((str(unit), unit) for unit in range(24)), str(directory)))


@pytest.mark.parametrize(("free_bytes", "expected_count"), [(1e8, 1), (4e9, 3), (80e9, 8)])
def test_gpu_memory_bounds_the_units_in_flight(free_bytes, expected_count, tmp_path, monkeypatch):
    work = FakeGpuWork(capacity=99)
    results = run_on_fake_gpu(work, free_bytes, tmp_path, monkeypatch)
    assert work.peak_count == expected_count
    assert {(r.worker.device, r.worker.precision, r.notice) for r in results} == {
        ("cuda", "float16", None)
    }


@pytest.mark.parametrize("capacity", [1, 3])
def test_out_of_memory_continues_with_fewer_units(capacity, tmp_path, monkeypatch):
    results = run_on_fake_gpu(FakeGpuWork(capacity), 80e9, tmp_path, monkeypatch)
    assert [(tmp_path / str(unit)).read_text() for unit in range(24)] == list(map(str, range(24)))
    assert results[-1].notice == f"The GPU ran out of memory. Tiles in flight: {min(capacity, 2)}."


def test_out_of_memory_with_one_unit_is_an_error(tmp_path, monkeypatch):
    with pytest.raises(RsxError, match="out of memory with one tile in flight"):
        run_on_fake_gpu(FakeGpuWork(capacity=0), 80e9, tmp_path, monkeypatch)


def test_gpu_without_kernels_is_rejected(town, tmp_path, monkeypatch, caplog):
    """`is_available` is true for a GPU that is too old for this build of torch."""
    create_ones = torch.ones

    def fail_on_cuda(*arguments, device=None, **options):
        if device == "cuda":
            raise torch.AcceleratorError("CUDA error: no kernel image is available\nDetails")
        return create_ones(*arguments, device=device, **options)

    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch, "ones", fail_on_cuda)
    with pytest.raises(RsxError, match=r"device is cuda.*no kernel image is available\. Check"):
        extract_roads(town.image, out=tmp_path, device="cuda")
    run = extract_roads(town.image, out=tmp_path, formats=["geojson"])
    assert "Using the CPU, because torch cannot run a kernel on the GPU" in caplog.text
    assert (run["device"], run["workers"][0]["tiles"]) == ("cpu", run["tiles"]["total"])
    rerun = extract_roads(town.image, out=tmp_path, formats=["geojson"])
    assert (rerun["device"], rerun["precision"], rerun["workers"]) == ("cpu", run["precision"], [])


@pytest.mark.parametrize(
    ("has_bfloat16", "dtype"), [(True, torch.bfloat16), (False, torch.float16)]
)
def test_gpu_precision(has_bfloat16, dtype, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda including_emulation: has_bfloat16)
    assert device.select_dtype(torch.device("cuda")) == dtype


def use_dtype(dtype, monkeypatch):
    for module in ("device", "predictor", "learner"):
        monkeypatch.setattr(f"rsx_ray.nets.{module}.select_dtype", lambda _: dtype)


def test_float16_inference_matches_float32(town, monkeypatch):
    image = np.dstack([town.rgb[:128, :128], np.full((128, 128), 255, np.uint8)])
    masks = []
    for dtype in (torch.float32, torch.float16):
        use_dtype(dtype, monkeypatch)
        predictor = RoadPredictor(trained_network(read_model(None, "roads")))
        masks.append(predictor(image).probability.astype(int))
    assert predictor.precision == "float16"
    assert masks[0].max() > 200
    assert np.abs(masks[0] - masks[1]).max() <= 3


def test_float16_overflow_is_an_error():
    with pytest.raises(RsxError, match="overflow float16"):
        probability(torch.tensor([0, 70_000]).half())


class _TinyNetwork(torch.nn.Conv2d):
    def forward(self, image):
        return {"mask": super().forward(image.permute(0, 3, 1, 2).float())[:, 0]}


def test_float16_training_scales_gradients_that_would_underflow(monkeypatch):
    use_dtype(torch.float16, monkeypatch)
    network = _TinyNetwork(1, 1, 1)
    loss = Loss(bce=1e-7, dice=0)
    learner = MaskLearner(network, Optimiser(), loss, steps=10, device=device.CPU)
    learner.step(
        {"image": np.ones((1, 16, 16, 1), np.uint8), "mask": np.ones((1, 16, 16), np.uint8)}
    )
    expected = -1e-7 * torch.sigmoid(-(network.weight + network.bias)).item()
    assert network.bias.grad.item() == pytest.approx(expected, rel=0.05)
