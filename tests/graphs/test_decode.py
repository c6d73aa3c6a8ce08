from itertools import product

import cv2
import networkx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from skimage import measure, morphology

from rsx_ray.graphs.apls import PROTOCOLS, apls
from rsx_ray.graphs.decode import Decoder, decode
from rsx_ray.graphs.skeleton import thin, trace
from rsx_ray.graphs.stitch import stitch
from tests.helpers import as_networkx, graph_of


def painted(graph, size):
    mask = np.zeros((size, size), np.uint8)
    lines = np.rint((graph.segments - 0.5) * 16).astype(np.int32)
    return cv2.polylines(mask, lines, False, 255, 6, shift=4)


def traced(probability, tile_px, valid=None):
    valid = np.ones(probability.shape, bool) if valid is None else valid
    corners = product(range(0, len(probability), tile_px), repeat=2)
    cores = [np.array([x, y, x + tile_px, y + tile_px]) for x, y in corners]
    parts = [decode(probability, valid, core, Decoder(), 1) for core in cores]
    return stitch(parts, tile_px, Decoder(), 1)


def pieces(graph):
    return networkx.number_connected_components(as_networkx(graph))


@given(st.integers(0, 10**6))
def test_thinning_matches_scikit_image_and_tracing_keeps_its_pieces(seed):
    mask = cv2.GaussianBlur(np.random.default_rng(seed).random((48, 61)), None, 2) > 0.5
    skeleton = thin(mask)
    assert (skeleton == morphology.thin(mask)).all()
    sizes = np.bincount(measure.label(skeleton).ravel())[1:]
    assert pieces(trace(skeleton, mask.astype(np.uint8))) == (sizes > 1).sum()


@pytest.mark.parametrize("tile_px", [768, 256, 96])
def test_a_true_mask_gives_the_true_graph(town, tile_px):
    graph = traced(painted(town.streets, 768), tile_px)
    assert apls(town.streets, graph, np.array([0, 0, 768, 768]), PROTOCOLS["small"]).mean > 0.98
    assert graph.lengths.sum() == pytest.approx(town.streets.lengths.sum(), rel=0.02)


@pytest.mark.parametrize(
    "line",
    [[(5, 20), (380, 370)], [(5, 5), (380, 380)], [(128, 5), (128, 380)], [(126, 5), (130, 380)]],
    ids=["slanting", "through corners", "on a border", "grazing a border"],
)
def test_a_road_across_tiles_is_one_road(line):
    graph = traced(painted(graph_of(line), 384), 128)
    assert len(graph.chains()) == 1
    assert graph.lengths.sum() == pytest.approx(
        graph_of(line).lengths.sum(), abs=8
    )  # tips round off


def test_tiles_that_disagree_slightly_still_join():
    parts = [graph_of([(0.5, 50), (128, 50)]), graph_of([(128, 52.5), (255, 52.5)])]
    assert pieces(stitch(parts, 128, Decoder(), 1)) == 1


@pytest.mark.parametrize(
    ("left", "imaged", "expected"), [(30, True, 1), (0, True, 2), (30, False, 2)]
)
def test_a_gap_is_bridged_only_where_there_is_a_trace_of_road(left, imaged, expected):
    probability = painted(graph_of([(10, 200), (390, 200)]), 400)
    probability[:, 180:220] = np.minimum(probability[:, 180:220], left)
    valid = np.ones((400, 400), bool)
    valid[:, 180:220] = imaged
    assert pieces(traced(probability, 400, valid)) == expected


def test_no_road_gives_an_empty_graph():
    assert len(traced(np.zeros((64, 64), np.uint8), 32).edges) == 0
