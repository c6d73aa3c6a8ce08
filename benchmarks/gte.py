"""A real city's graph through the graph-tensor encoding and back."""

import json
from pathlib import Path

import numpy as np

from benchmarks.cities import read_graph
from benchmarks.measure import Rows, median_seconds
from rsx_ray.graphs.apls import PROTOCOLS, apls
from rsx_ray.graphs.graph import Graph
from rsx_ray.graphs.gte import encode
from rsx_ray.graphs.gte_decode import decode_gte
from rsx_ray.graphs.stitch import stitch
from rsx_ray.tasks.config import load_config
from rsx_ray.tasks.roads.config import RoadsConfig

PRESET = Path(__file__).parents[1] / "configs/roads-paper-sat2graph.yaml"
SIDE_PX = 2048


def run(data: Path, scratch: Path) -> Rows:
    config = load_config(PRESET)
    assert isinstance(config, RoadsConfig)
    west, _, _, north = json.loads((data / "graphs/expected.json").read_text())["pairs"][0][
        "bounds"
    ]
    truth = read_graph(data / "graphs/city_truth.geojson", "EPSG:32619")
    bounds = np.array([0, 0, SIDE_PX, SIDE_PX])
    truth = truth.moved((truth.xy - (west, north)) * (1, -1)).clipped(bounds)
    rows, table = encode(truth, (SIDE_PX, SIDE_PX), 1)
    tensor = np.ascontiguousarray(table[rows].transpose(2, 0, 1))

    def decoded() -> Graph:
        graph = decode_gte(tensor, config.decoder.threshold, 1)
        return stitch([graph], SIDE_PX, config.decoder, 1)

    yield "there and back, APLS", f"{apls(truth, decoded(), bounds, PROTOCOLS['city']).mean:.3f}"
    yield "decoding with clean-up", f"{median_seconds(decoded, 5):.3f} s"
