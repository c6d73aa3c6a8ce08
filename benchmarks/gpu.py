"""Whole commands on one machine with an NVIDIA GPU: throughput, utilisation and agreement."""

import json
import subprocess
from pathlib import Path

import numpy as np

from benchmarks.buildings import DENSE_TOWN
from benchmarks.measure import Rows, command, repeated_scene
from rsx_ray import evaluate_roads, extract_roads, prepare
from rsx_ray.engine.logs import Status

ROADS_SIZE_PX = 31_623  # 1,000 km² at 1 m
BUILDINGS_SIZE_PX = 12_952  # 15 km² at 0.3 m
TRAINING_STEPS = 600
BATCH_SIZE = 64
TRIAL_COUNT = 3


def time_on_gpu(*arguments: object) -> tuple[float, str]:
    """Run `rsx` with `--device cuda`. Return its seconds, and a summary with the GPU's load."""
    query = "--query-gpu=utilization.gpu,memory.used", "--format=csv,noheader,nounits"
    with subprocess.Popen(["nvidia-smi", *query, "-lms", "500"], stdout=subprocess.PIPE) as monitor:
        try:
            seconds = command(*arguments, "--device", "cuda").seconds
        finally:
            monitor.terminate()
        lines = monitor.communicate()[0].splitlines()[:-1]
    utilization, memory_mib = np.loadtxt(lines, delimiter=",", ndmin=2).T
    load = f"GPU {utilization.mean():.0f}% busy, {memory_mib.max() / 1024:.1f} GiB"
    return seconds, f"{seconds:.1f} s, {load}"


def time_extraction(task: str, scene: Path, output_directory: Path) -> Rows:
    seconds, summary = time_on_gpu("extract", task, "--imagery", scene, "--out", output_directory)
    run = json.loads((output_directory / "run.json").read_text())
    area_km2 = run["summary"]["area_km2"]
    yield f"extract {task}, {area_km2:.0f} km²", f"{summary}, {area_km2 / seconds:.2f} km²/s"
    yield "  on", f"{run['workers'][0]['gpu']}, {run['precision']}, {run['timings']}"


def run(data: Path, scratch: Path) -> Rows:
    test_images = data / "roads/massachusetts/test/images"
    for device in ("cuda", "cpu"):
        extract_roads(test_images, out=scratch / device, device=device, decoder=["int8=false"])
    scores = evaluate_roads(scratch / "cpu", scratch / "cuda", imagery=test_images, margin_m=50)
    yield "the GPU's roads against the CPU's", f"APLS {scores['apls']:.3f}"

    scene = repeated_scene(data, scratch / "roads.tif", ROADS_SIZE_PX)
    yield from time_extraction("roads", scene, scratch / "roads")
    scene = repeated_scene(data, scratch / "buildings.tif", BUILDINGS_SIZE_PX, DENSE_TOWN, 0.3)
    yield from time_extraction("buildings", scene, scratch / "buildings")

    split = data / "roads/massachusetts/train2"
    source = {"imagery": str(split / "images"), "labels": str(split / "roads")}
    shards = prepare({"task": "roads", "data": {"train": source}}, out=scratch / "shards")["shards"]
    config = "roads", f"shards={shards}", "start_from=starter", f"train.batch_size={BATCH_SIZE}"
    steps = f"train.steps={TRAINING_STEPS}"
    seconds, summary = time_on_gpu("train", *config, steps, "--out", scratch / "train")
    yield "train roads", f"{summary}, {TRAINING_STEPS * BATCH_SIZE / seconds:.0f} samples/s"
    rates = Status.read(str(next((scratch / "train/logs").iterdir()))).curves["train/samples_per_s"]
    yield "  median while stepping", f"{np.median(rates, axis=0)[1]:.0f} samples/s"
    search = f"tune.trials={TRIAL_COUNT}", f"train.steps={TRAINING_STEPS // TRIAL_COUNT}"
    _, summary = time_on_gpu("tune", *config, *search, "--out", scratch / "tune")
    yield f"tune roads, {TRIAL_COUNT} trials", summary
