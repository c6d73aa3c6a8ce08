import geopandas
import networkx
import numpy as np
import osmium
import osmnx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rsx_ray.graphs.export import WRITERS, RoadMap, node_ids
from tests.helpers import graph_of

# Two roads between the same junctions, a loop, a dead end, and a ring on its own.
LINES = [
    [(0, 0), (4, 0)],
    [(0, 0), (2, 2), (4, 0)],
    [(4, 0), (6, 1), (6, -1), (4, 0)],
    [(0, 0), (-3, 0)],
    [(9, 9), (9, 8), (8, 8), (9, 9)],
]


def written(folder, lines):
    roads = RoadMap.of(graph_of(*(np.array(line) / 1000 + (15, 60) for line in lines)))
    for name, write in WRITERS.items():
        write(roads, folder / f"roads.{name}")
    return folder


def tables(folder):
    files = [geopandas.read_file(folder / f"roads.{name}") for name in ("geojson", "gpkg")]
    return [*files, geopandas.read_parquet(folder / "roads.parquet")]


def test_tables_hold_each_road_with_its_true_length(tmp_path):
    for table in tables(written(tmp_path, LINES)):
        assert len(table) == 5
        assert table.crs.to_epsg() == 4326
        assert list(table.length_m) == pytest.approx(list(table.to_crs(32633).length), rel=1e-3)
        ends = {(r.u, r.geometry.coords[0]) for r in table.itertuples()}
        ends |= {(r.v, r.geometry.coords[-1]) for r in table.itertuples()}
        assert len(ends) == len(dict(ends)) == 4


def test_osmnx_loads_every_road_both_ways(tmp_path):
    graph = osmnx.load_graphml(written(tmp_path, LINES) / "roads.graphml")
    table = tables(tmp_path)[0]
    assert graph.number_of_edges() == 10
    assert graph.size("length") == pytest.approx(2 * table.length_m.sum())
    for u, _, line in graph.edges(data="geometry"):
        assert line.coords[0] == pytest.approx((graph.nodes[u]["x"], graph.nodes[u]["y"]), abs=1e-7)
    start, end = (min(graph, key=lambda n: abs(graph.nodes[n]["x"] - x)) for x in (14.997, 15.004))
    assert networkx.shortest_path_length(graph, start, end, "length") == pytest.approx(390.6, abs=1)


def test_osm_ways_keep_to_the_limit_and_stay_joined(tmp_path):
    path = written(tmp_path, [[(x / 100, x % 2) for x in range(4500)]]) / "roads.osm"
    ways = [[n.ref for n in way.nodes] for way in osmium.FileProcessor(path, osmium.osm.WAY)]
    assert [len(way) for way in ways] == [2000, 2000, 502]
    assert networkx.is_weakly_connected(osmnx.graph_from_xml(path, retain_all=True))


def test_an_empty_map_is_still_readable(tmp_path):
    assert [len(table) for table in tables(written(tmp_path, []))] == [0, 0, 0]
    assert len(osmnx.load_graphml(tmp_path / "roads.graphml")) == 0


@given(st.floats(-180, 179.99), st.floats(-89, 89))
def test_node_ids_tell_neighbours_apart_and_survive_json(lon, lat):
    ids = node_ids(np.array([(0, 0), (4e-6, 0), (0, 4e-6)]) + np.array([lon, lat]))
    assert len({float(node) for node in ids}) == 3
    assert 0 <= ids.min() <= ids.max() < 2**53
