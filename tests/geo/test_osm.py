"""Overpass API exports and editors' files give the features of an ordinary extract."""

import json

import pytest
import shapely

from rsx_ray import RsxError
from rsx_ray.geo.features import read_features
from rsx_ray.tasks.buildings.footprints import OSM_BUILDINGS, read_footprints
from rsx_ray.tasks.roads.existing import open_existing
from rsx_ray.tasks.roads.labels import read_roads

ROAD = {"highway": "residential", "name": 'A & "B" <C>'}
NODES = {
    1: (15, 45),
    2: (15.001, 45),
    3: (15.001, 45.001),
    4: (15, 45.001),
    5: (15.0002, 45.0002),
    6: (15.0004, 45.0002),
    7: (15.0004, 45.0004),
}
WAYS = {10: ([1, 2, 3], ROAD), 11: ([5, 6, 7, 5], {"building": "yes"})}


def format_nodes(nodes):
    return "".join(f'<node id="{i}" lat="{y}" lon="{x}"/>' for i, (x, y) in nodes.items())


def format_vertices(node_ids):
    return "".join(f'<nd lat="{NODES[i][1]}" lon="{NODES[i][0]}"/>' for i in node_ids)


def format_way(way_id, node_ids, tags, attributes="", inline=False):
    references = "".join(f'<nd ref="{i}"/>' for i in node_ids)
    text = "".join(f'<tag k="{key}" v="{value}"/>' for key, value in tags.items() if key != "name")
    vertices = format_vertices(node_ids) if inline else references
    return f'<way id="{way_id}" {attributes}>{vertices}{text}</way>'


def format_ways(**options):
    return "".join(format_way(way_id, *way, **options) for way_id, way in WAYS.items())


def write_osm(path, body):
    path.write_text(f'<?xml version="1.0"?>\n<osm version="0.6">{body}</osm>')
    return str(path)


def assert_complete(path):
    assert [line.wkt for line in read_roads(path).geometries] == [
        "LINESTRING (15 45, 15.001 45, 15.001 45.001)"
    ]
    (building,) = read_footprints(path).geometries
    assert shapely.equals(
        shapely.set_precision(building, 1e-7),
        shapely.set_precision(shapely.Polygon([NODES[i] for i in (5, 6, 7)]), 1e-7),
    )
    assert read_features(path, osm=OSM_BUILDINGS).osm_way_id.tolist() == ["11"]


@pytest.mark.parametrize("name", ["export.osm", "export.xml", "interpreter"])
@pytest.mark.parametrize(
    "body",
    [
        format_nodes(NODES) + format_ways(),
        format_ways(inline=True),
        format_ways() + format_nodes(NODES),
        format_ways() + format_nodes(NODES) + format_way(10, [1, 2, 3], {}),
        format_nodes(NODES) + format_ways() + format_way(12, [1, 4], ROAD, "action='delete'"),
        format_nodes(NODES) + format_ways() + format_way(12, [1, 4], ROAD, 'visible="false"'),
    ],
    ids=["sorted", "out geom", "ways first", "repeated way", "deleted", "invisible"],
)
def test_xml_layouts(tmp_path, name, body):
    assert_complete(write_osm(tmp_path / name, body))


@pytest.mark.parametrize("inline", [True, False])
def test_overpass_json(tmp_path, inline):
    nodes = {i: {"type": "node", "id": i, "lon": x, "lat": y} for i, (x, y) in NODES.items()}
    elements = [
        {"type": "way", "id": way_id, "nodes": node_ids, "tags": tags}
        | ({"geometry": [nodes[i] for i in node_ids]} if inline else {})
        for way_id, (node_ids, tags) in WAYS.items()
    ]
    elements += [] if inline else nodes.values()
    (tmp_path / "export.json").write_text(json.dumps({"version": 0.6, "elements": elements}))
    assert_complete(str(tmp_path / "export.json"))


def test_ways_before_nodes_beyond_one_gdal_batch(tmp_path):
    way_count = 12_000
    ways = "".join(format_way(i, [i, i + 1], ROAD) for i in range(1, way_count + 1))
    nodes = format_nodes({i: (15 + i / 1e4, 45) for i in range(1, way_count + 2)})
    assert len(read_roads(write_osm(tmp_path / "a.osm", ways + nodes)).geometries) == way_count


def test_relation_with_inline_members_keeps_its_courtyard(tmp_path):
    members = [("outer", [1, 2, 3]), ("outer", [3, 4, 1]), ("inner", [5, 6, 7, 5])]
    body = "".join(
        f'<member type="way" ref="{i}" role="{role}">{format_vertices(node_ids)}</member>'
        for i, (role, node_ids) in enumerate(members, 1)
    )
    tags = '<tag k="type" v="multipolygon"/><tag k="building" v="yes"/>'
    path = write_osm(tmp_path / "a.osm", f'<relation id="1">{body}{tags}</relation>')
    (building,) = read_footprints(path).geometries
    assert building.area == pytest.approx(1e-6 - 2e-8)


def test_way_clipped_by_the_query_box_is_not_bridged(tmp_path):
    vertices = format_vertices([1, 2]) + '<nd ref="99"/>' + format_vertices([3, 4])
    path = write_osm(tmp_path / "a.osm", f'<way id="1">{vertices}<tag k="highway" v="road"/></way>')
    assert shapely.length(read_roads(path).geometries) == pytest.approx([0.001, 0.001])


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (format_ways(), "none of its 2 ways has coordinates"),
        (format_ways(inline=True) + "<remark>runtime error: timed out</remark>", "incomplete"),
        (format_ways(inline=True) + "<way", "cannot be read as vector data"),
        (format_nodes(NODES), "holds no roads"),
        ("", "holds no roads"),
    ],
    ids=["no coordinates", "timeout", "truncated", "only nodes", "empty"],
)
def test_unusable_existing_map_is_refused(tmp_path, body, message):
    with pytest.raises(RsxError, match=rf"a\.osm: .*{message}"):
        open_existing(write_osm(tmp_path / "a.osm", body), None)
