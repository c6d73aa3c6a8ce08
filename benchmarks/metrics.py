"""APLS and TOPO against the scores and the times of the reference programs."""

import json
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.measure import Rows, command
from rsx_ray import evaluate_roads
from rsx_ray.geo.vectors import segments
from rsx_ray.graphs.apls import PROTOCOLS, apls
from rsx_ray.graphs.graph import Graph
from rsx_ray.graphs.topo import topo
from rsx_ray.tasks.roads.evaluation import SCORES
from rsx_ray.tasks.roads.labels import read_roads


def run(data: Path, scratch: Path) -> Rows:
    pairs = json.loads((data / "graphs/expected.json").read_text())["pairs"]
    files = [[str(data / "graphs" / p[side]) for side in ("truth", "predicted")] for p in pairs]
    for pair, (truth, predicted) in zip(pairs, files, strict=True):
        scores = evaluate_roads(truth, predicted, protocol=pair["protocol"], bounds=pair["bounds"])
        worst = max(abs(scores[name] - pair[name]) for name in SCORES)
        yield f"{pair['predicted']}, largest difference", f"{worst:.4f}"

    true, found = (Graph.from_segments(segments(read_roads(f).geometries)) for f in files[0])
    bounds = np.array(pairs[0]["bounds"], float)
    metrics: dict[str, Callable[[], object]] = {
        "APLS": partial(apls, true, found, bounds, PROTOCOLS["city"]),
        "TOPO": partial(topo, true, found, bounds),
    }
    for name, metric in metrics.items():
        start = time.process_time()
        metric()
        yield f"{name} of the city pair", f"{time.process_time() - start:.2f} CPU-s"
    cost = command("evaluate", "roads", "--truth", files[0][0], "--predicted", files[0][1])
    yield "both, whole command", f"{cost.seconds:.1f} s"
