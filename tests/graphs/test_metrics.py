import json

import numpy as np
import pytest

from rsx_ray import evaluate_roads
from rsx_ray.graphs import apls as apls_module
from rsx_ray.graphs import topo as topo_module
from rsx_ray.graphs.apls import PROTOCOLS, Protocol, apls
from rsx_ray.graphs.topo import topo
from tests.helpers import graph_of, street_grid

EVERYWHERE = np.array([-500, -500, 5000, 5000])
CITY = PROTOCOLS["city"]


@pytest.mark.parametrize("index", range(3))
def test_scores_match_the_reference_programs(data, index):
    pair = json.loads((data / "graphs/expected.json").read_text())["pairs"][index]
    files = [data / "graphs" / pair[side] for side in ("truth", "predicted")]
    scores = evaluate_roads(*files, protocol=pair["protocol"], bounds=tuple(pair["bounds"]))
    names = [name for name in pair if name.startswith(("apls", "topo")) and name != "topo_seeds"]
    assert {n: scores[n] for n in names} == pytest.approx({n: pair[n] for n in names}, abs=0.01)


def test_apls_of_a_cut_road_by_hand():
    # Control points every 40 m from 0 to 200. Of the pairs over 100 m apart, (0, 120), (0, 160),
    # (0, 200), (40, 160), (40, 200) and (80, 200), only the last avoids the cut at 60 m.
    truth = graph_of([(0, 0), (200, 0)])
    cut = graph_of([(0, 0), (59, 0)], [(61, 0), (200, 0)])
    score = apls(truth, cut, EVERYWHERE, CITY).truth_onto_predicted
    assert score == pytest.approx(1 / 6, abs=0.005)


def test_apls_of_a_detour_by_hand():
    truth, detour = graph_of([(0, 0), (160, 0)]), graph_of([(0, 0), (80, 60), (160, 0)])
    scores = apls(truth, detour, EVERYWHERE, Protocol(spacing_m=999, min_route_m=100, margin_m=0))
    assert scores.truth_onto_predicted == pytest.approx(1 - 40 / 160)
    assert scores.predicted_onto_truth == pytest.approx(1 - 40 / 200)


def test_topo_of_a_missing_road_by_hand():
    both = graph_of([(0, 0), (300, 0)], [(0, 500), (300, 500)])
    scores = topo(both, graph_of([(0, 3), (300, 3)]), EVERYWHERE)
    assert (scores.precision, scores.recall, scores.seeds) == (1, 0.5, 10)


def test_lines_that_cross_without_a_vertex_do_not_join():
    joined = graph_of([(0, 200), (200, 200), (400, 200)], [(200, 0), (200, 200), (200, 400)])
    bridged = graph_of([(0, 200), (400, 200)], [(200, 0), (200, 400)])
    assert apls(joined, bridged, EVERYWHERE, CITY).truth_onto_predicted < 0.5


def test_sampling_stays_close_to_the_full_scores(monkeypatch):
    truth = graph_of(*street_grid(14))
    damaged = truth.keeping(np.random.default_rng(0).random(len(truth.edges)) < 0.85)
    full = apls(truth, damaged, EVERYWHERE, CITY), topo(truth, damaged, EVERYWHERE)
    monkeypatch.setattr(apls_module, "ALL_PAIRS_POINTS", 200)
    monkeypatch.setattr(apls_module, "SAMPLED_SOURCES", 150)
    monkeypatch.setattr(topo_module, "MAX_SEEDS", 450)
    sampled = apls(truth, damaged, EVERYWHERE, CITY), topo(truth, damaged, EVERYWHERE)
    assert [score.sampled for score in (*full, *sampled)] == [False, False, True, True]
    assert sampled[0].mean == pytest.approx(full[0].mean, abs=0.01)
    assert sampled[1].f1 == pytest.approx(full[1].f1, abs=0.03)
