"""The graph-tensor encoding, there and back."""

import geopandas
import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st

from rsx_ray.geo.vectors import segments
from rsx_ray.graphs.apls import PROTOCOLS, apls
from rsx_ray.graphs.graph import Graph, components
from rsx_ray.graphs.gte import encode, hard_places, interpolated
from rsx_ray.graphs.gte_decode import decode_gte
from rsx_ray.graphs.stitch import stitch
from rsx_ray.tasks.config import load_config
from tests.helpers import ROOT, graph_of, graphs

DECODER = load_config(ROOT / "configs/roads-paper-sat2graph.yaml").decoder


def tensor_of(graph, side_px, resolution_m=1):
    rows, table = encode(graph, (side_px, side_px), resolution_m)
    return table[rows].transpose(2, 0, 1)


def in_tiles(tensor, tile_px, halo_px=64):
    parts = []
    for row, col in np.ndindex(*(-(-np.array(tensor.shape[1:]) // tile_px))):
        core = np.array([col, row, col + 1, row + 1]) * tile_px
        (x0, y0), (x1, y1) = (core[:2] - halo_px).clip(0), core[2:] + halo_px
        graph = decode_gte(tensor[:, y0:y1, x0:x1], DECODER.threshold, 1)
        parts.append(graph.moved(graph.xy + np.array([x0, y0])).clipped(core))
    return stitch(parts, tile_px, DECODER, 1)


def overpasses(graph):
    lines = shapely.linestrings(graph.segments)
    return shapely.STRtree(lines).query(lines, "crosses").shape[1] // 2


def test_one_road_by_hand():
    tensor = tensor_of(graph_of(np.array([(5.5, 10.5), (50.5, 10.5)])), 64)
    marked = np.zeros((64, 64))
    for x in (5, 20, 35, 50):  # 45 m needs three pieces
        marked[9:12, x - 1 : x + 2] = 1
    assert np.array_equal(tensor[0], marked)
    expected = np.zeros((6, 3))
    expected[0], expected[3] = (1, 15 / 25, 0), (1, -15 / 25, 0)
    assert tensor[1:, 11, 19].reshape(6, 3) == pytest.approx(expected)


@given(graphs)
def test_interpolation_keeps_the_parts_and_the_junctions(graph):
    result = interpolated(graph, 1)

    def summary(g):
        return len(set(components(len(g.xy), g.edges))), sorted(g.degrees[g.degrees != 2])

    assert summary(result) == summary(graph)
    assert result.lengths.max(initial=0) < 20 * 1.7


@given(st.floats(0.5, np.pi - 0.5), st.floats(0, np.pi), st.floats(60, 100))
def test_roads_that_cross_without_meeting_stay_apart(between, first, half_m):
    lines = [
        128 + half_m * np.outer((-1, 1), (np.cos(angle), np.sin(angle)))
        for angle in (first, first + between)
    ]
    found = decode_gte(tensor_of(graph_of(*lines), 256), 0.5, 1)
    assert len(set(components(len(found.xy), found.edges))) == 2
    assert found.lengths.sum() == pytest.approx(4 * half_m, abs=5)


@pytest.mark.parametrize("tile_px", [192, 1024])
def test_a_town_comes_back(town, tile_px):
    found = in_tiles(tensor_of(town.streets, 768), tile_px)
    assert apls(town.streets, found, np.array([0, 0, 768, 768]), PROTOCOLS["small"]).mean > 0.99


def test_a_fork_in_one_sector_and_a_vertex_that_was_missed():
    fork = graph_of(*(np.array([(20.5, 20.5), end]) for end in [(115, 30), (100, 70), (20, 90)]))
    tensor = tensor_of(fork, 128)
    tensor[0, 30:45, 15:25] = 0
    found = decode_gte(tensor, 0.5, 1)
    assert sorted(found.degrees[found.degrees != 2]) == [1, 1, 1, 3]


def test_nothing_gives_nothing():
    assert not len(decode_gte(tensor_of(graph_of(), 32), 0.5, 1).edges)


def test_hard_places():
    lines = (
        [(0, 50), (200, 50)],
        [(103, 0), (103, 90)],
        [(0, 300), (200, 300)],
        [(0, 310), (200, 310)],
    )
    star = [[(500, 500), (500 + 60 * np.cos(a), 500 + 60 * np.sin(a))] for a in range(5)]
    crossing, parallel, junction = hard_places(graph_of(*map(np.array, [*lines, *star])), 1)
    assert np.abs(crossing - (103, 50)).max() < 15
    assert (np.abs(parallel[:, 1] - 305) <= 5).sum() >= 10
    assert junction.tolist() == [[500, 500]]


@pytest.mark.parametrize("tile_px", [256, 2048])
def test_a_real_city_comes_back_with_its_overpasses(data, tile_px):
    lines = geopandas.read_file(data / "graphs/city_truth.geojson").geometry.to_numpy()
    bounds = np.array([0, 0, 2048, 2048])
    truth = Graph.from_segments((segments(lines) - (330_000, 4_690_000)) * (1, -1)).clipped(bounds)
    found = in_tiles(tensor_of(truth, 2048), tile_px)
    assert apls(truth, found, bounds, PROTOCOLS["city"]).mean > 0.99
    assert overpasses(found) == overpasses(truth) == 13
