"""Whole commands against a sliding-window U-Net, and against our own bare forward pass."""

import time
from pathlib import Path

import numpy as np
import segmentation_models_pytorch
import torch

from benchmarks.measure import BUILT_UP, Rows, command, median_seconds, repeated_scene
from rsx_ray import extract_roads
from rsx_ray.engine.process import keep_freed_memory
from rsx_ray.nets.networks import trained_network
from rsx_ray.nets.predictor import RoadPredictor
from rsx_ray.tasks.models import read_model

SIDE_PX = 10_000
AREA_KM2 = SIDE_PX**2 / 1e6
PEER_WINDOW_PX, PEER_BATCH = 512, 4


@torch.inference_mode()
def peer_seconds(side_px: int) -> float:
    """geoai's defaults, from a sample of the windows. Only its forward pass is counted."""
    network = segmentation_models_pytorch.Unet("resnet34", encoder_weights=None, classes=2).eval()
    batch = torch.rand(PEER_BATCH, 3, PEER_WINDOW_PX, PEER_WINDOW_PX)
    windows = (side_px // (PEER_WINDOW_PX // 2)) ** 2
    return median_seconds(lambda: network(batch), 12) * windows / PEER_BATCH


def _forward_seconds() -> float:
    predict = RoadPredictor(trained_network(read_model(None, "roads")), int8=True)
    image = np.random.default_rng(0).integers(1, 256, (2048, 2048, 4), np.uint8)
    return median_seconds(lambda: predict(image), 8) * SIDE_PX**2 / 2048**2


def run(data: Path, scratch: Path) -> Rows:
    scene = repeated_scene(data, scratch / "city.tif", SIDE_PX)
    peer_s = peer_seconds(SIDE_PX)
    keep_freed_memory()  # as our commands do, and the peer does not
    forward_s = _forward_seconds()

    def compared(seconds: float) -> str:
        return (
            f"{AREA_KM2 / seconds:.2f} km²/s, {peer_s / seconds:.1f}× the peer, "
            f"{forward_s / seconds:.0%} of the bare pass"
        )

    yield "100 km², sliding-window U-Net", f"{peer_s:.0f} s, {AREA_KM2 / peer_s:.2f} km²/s"
    yield "100 km², our bare forward pass", f"{forward_s:.1f} s, {AREA_KM2 / forward_s:.2f} km²/s"
    for name, options in (("command", ()), ("command on Ray", ("--address", "local"))):
        cost = command("extract", "roads", "--imagery", scene, "--out", scratch / name, *options)
        yield f"100 km², {name}", f"{cost}, {compared(cost.seconds)}"
    start = time.perf_counter()
    extract_roads(scene, out=scratch / "python")
    seconds = time.perf_counter() - start
    yield "100 km², Python call after imports", f"{seconds:.1f} s, {compared(seconds)}"
    small = command("extract", "roads", "--imagery", data / BUILT_UP, "--out", scratch / "small")
    yield "one 1.5 km scene, command", str(small)
