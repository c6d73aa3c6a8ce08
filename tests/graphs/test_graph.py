import networkx
import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st

from rsx_ray.graphs import clean
from rsx_ray.graphs.graph import Graph
from rsx_ray.graphs.routes import Routes
from tests.helpers import as_networkx, graph_of, graphs


def as_shape(graph):
    return shapely.MultiLineString(graph.segments.tolist())


@given(graphs)
def test_chains_are_the_lines_that_geos_merges(graph):
    chains = graph.chains()
    merged = shapely.get_parts(shapely.line_merge(as_shape(graph)))
    assert sorted(chains.lengths) == pytest.approx(sorted(shapely.length(merged)))
    assert sorted(chains.edges) == list(range(len(graph.edges)))
    same_chain = chains.chain[1:] == chains.chain[:-1]
    assert (chains.tails[1:] == chains.heads[:-1])[same_chain].all()


@given(graphs, st.floats(0, 1))
def test_positions_along_chains(graph, share):
    chains = graph.chains()
    along, chain = chains.vertices()
    found = chains.at(np.arange(len(chains)), chains.lengths * share)[0]
    for index, xy in enumerate(found):
        line = shapely.LineString(graph.xy[along[chain == index]])
        assert xy == pytest.approx(line.interpolate(share, normalized=True).coords[0], abs=1e-6)


@given(graphs, st.integers(-10, 90), st.integers(95, 210))
def test_clipping_keeps_what_geos_keeps(graph, low, high):
    box = (low + 0.5, low + 1.5, high + 0.5, high + 1.5)
    inside = [shapely.LineString(s).intersection(shapely.box(*box)) for s in graph.segments]
    found, expected = as_shape(graph.clipped(box)), shapely.union_all(inside)
    assert found.difference(expected.buffer(1e-6)).length == 0
    assert expected.difference(found.buffer(1e-6)).length == 0


@given(graphs)
def test_distances_by_road_match_networkx(graph):
    routes = Routes(graph)
    chains = routes.chains
    steps = graph.lengths[chains.edges]
    offsets = np.cumsum(steps) - steps
    places = routes.places(chains.chain, offsets - offsets[chains.bounds[chains.chain]])
    expected = dict(networkx.all_pairs_dijkstra_path_length(as_networkx(graph)))
    table = [[expected[a].get(b, np.inf) for b in chains.tails] for a in chains.tails]
    if table:
        np.testing.assert_allclose(routes.distances(places, places), table, atol=0.01)


@given(st.integers(0, 10**6), st.floats(0.2, 5))
def test_simplifying_matches_geos(seed, tolerance):
    line = np.random.default_rng(seed).normal((2, 0), 1.5, (80, 2)).cumsum(axis=0)
    simple = clean.simplified(graph_of(line), tolerance)
    expected = shapely.LineString(line).simplify(tolerance, preserve_topology=False)
    assert set(map(tuple, simple.xy)) == set(expected.coords)


def test_simplifying_averages_confidence_by_length():
    segments = np.array([[(0, 0), (30, 0)], [(30, 0), (40, 0)]])
    simple = clean.simplified(Graph.from_segments(segments, np.array([1.0, 0.2])), 1)
    assert simple.confidence.tolist() == pytest.approx([0.8])


def test_short_spurs_and_islands_go_and_long_ones_stay():
    main = [(0, 0), (100, 0), (200, 0), (300, 0)]
    graph = graph_of(main, [(100, 0), (100, 9)], [(200, 0), (200, 40)], [(0, 50), (30, 50)])
    assert clean.without_spurs(graph, 15).lengths.sum() == 370
    assert clean.without_islands(graph, 50).lengths.sum() == 349


def test_a_split_crossroads_becomes_one_junction():
    road = [(-99, 0), (-2, 0), (2, 0), (99, 0)]
    graph = graph_of(road, [(-2, 0), (0, 99)], [(2, 0), (0, -99)])
    joined = clean.with_joined_junctions(graph, 8)
    assert sorted(joined.degrees) == [1, 1, 1, 1, 4]
    assert joined.xy[joined.degrees == 4].tolist() == [[0, 0]]


@given(graphs, st.integers(0, 99))
def test_dropping_faint_detours_disconnects_nothing_sure(graph, seed):
    confidence = np.random.default_rng(seed).choice([0.2, 0.4, 1], len(graph.edges))
    graph = Graph(graph.xy, graph.edges, confidence)
    kept = clean.without_faint_detours(graph, 0.75)
    before, after = (
        networkx.Graph([tuple(map(tuple, ends)) for ends in g.segments.tolist()])
        for g in (graph, kept)
    )
    for part in networkx.connected_components(before):
        assert len(part & set(after)) == 0 or networkx.is_connected(after.subgraph(part))
    chains = graph.chains()
    faint = chains.total(graph.lengths * confidence) < 0.75 * chains.lengths - 1e-9
    bridges = set(map(frozenset, networkx.bridges(after)))
    for edge in graph.segments[chains.edges_of(faint)].tolist():
        ends = tuple(map(tuple, edge))
        assert not after.has_edge(*ends) or frozenset(ends) in bridges
