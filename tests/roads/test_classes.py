"""Only visible roads for vehicles are labels. An existing map also counts hidden ones."""

import json

import geopandas
import pytest
import shapely

from rsx_ray.api.objects import as_paths
from rsx_ray.tasks.comparing import truth_by_task
from rsx_ray.tasks.roads.existing import open_existing
from rsx_ray.tasks.roads.labels import read_roads
from tests.geo.test_osm import format_nodes, format_way, write_osm

STREET = {"highway": "residential"}
SEGMENT = {"subtype": "road", "class": "residential"}
# Attributes, whether the feature is a label, and whether it counts in an existing map.
OSM_CASES = [
    (STREET, True, True),
    (STREET | {"tunnel": "no", "covered": "no"}, True, True),
    (STREET | {"layer": "-1"}, True, True),
    (STREET | {"bridge": "yes"}, True, True),
    (STREET | {"tunnel": "yes"}, False, True),
    (STREET | {"tunnel": "building_passage"}, False, True),
    (STREET | {"covered": "yes"}, False, True),
    (STREET | {"location": "underground"}, False, True),
    ({"highway": "service", "service": "driveway"}, False, True),
    ({"highway": "footway"}, False, False),
    ({"highway": "razed"}, False, False),
    ({"railway": "rail"}, False, False),
    ({"route": "ferry"}, False, False),
]
OVERTURE_CASES = [
    (SEGMENT, True, True),
    (SEGMENT | {"class": "unknown"}, True, True),
    (SEGMENT | {"road_flags": [{"values": ["is_bridge"], "between": None}]}, True, True),
    (SEGMENT | {"road_flags": [{"values": ["is_tunnel"], "between": None}]}, False, True),
    (SEGMENT | {"class": "service", "subclass": "parking_aisle"}, False, True),
    (SEGMENT | {"class": "footway"}, False, False),
    ({"subtype": "rail", "class": "standard_gauge"}, False, False),
    ({"subtype": "water"}, False, False),
]
GEOFABRIK_CASES = [
    ({"fclass": "primary", "tunnel": "F"}, True, True),
    ({"fclass": "primary", "tunnel": "T"}, False, True),
    ({"fclass": "steps", "tunnel": "F"}, False, False),
]
CUSTOM_CASES = [({"class": "path", "subtype": 3}, True, True), ({"class": "A"}, True, True)]


def write_features(path, rows):
    """Feature i runs east along latitude i."""
    lines = [shapely.LineString([(15, i), (15.01, i)]) for i in range(len(rows))]
    if path.suffix == ".osm":
        nodes = dict(enumerate(shapely.get_coordinates(lines).tolist(), 1))
        ways = (format_way(i + 1, [2 * i + 1, 2 * i + 2], tags) for i, tags in enumerate(rows))
        write_osm(path, format_nodes(nodes) + "".join(ways))
    elif path.suffix == ".geojson":
        features = [
            {"type": "Feature", "properties": row, "geometry": line.__geo_interface__}
            for row, line in zip(rows, lines, strict=True)
        ]
        path.write_text(json.dumps({"type": "FeatureCollection", "features": features}))
    else:
        frame = geopandas.GeoDataFrame(rows, geometry=lines, crs=4326)
        (frame.to_parquet if path.suffix == ".parquet" else frame.to_file)(path)
    return str(path)


def get_indices(vectors):
    return sorted(round(line.bounds[1]) for line in vectors.geometries)


@pytest.mark.parametrize(
    ("cases", "suffix"),
    [
        (OSM_CASES, "osm"),
        (OSM_CASES, "geojson"),
        (OSM_CASES, "gpkg"),
        (OVERTURE_CASES, "parquet"),
        (OVERTURE_CASES, "geojson"),
        (GEOFABRIK_CASES, "shp"),
        (CUSTOM_CASES, "gpkg"),
    ],
)
def test_features_are_selected_by_class(tmp_path, cases, suffix):
    path = write_features(tmp_path / f"roads.{suffix}", [case[0] for case in cases])
    expected_labels = [i for i, case in enumerate(cases) if case[1]]
    assert get_indices(read_roads(path)) == expected_labels
    assert get_indices(truth_by_task(path, ["roads"])["roads"][0]) == expected_labels
    assert get_indices(open_existing(path, None)[0]) == [i for i, c in enumerate(cases) if c[2]]


@pytest.mark.parametrize("suffix", ["parquet", "geojson"])
def test_only_the_tunnel_range_of_a_segment_is_removed(tmp_path, suffix):
    flags = [{"values": ["is_tunnel"], "between": [0.2, 0.5]}]
    path = write_features(tmp_path / f"a.{suffix}", [SEGMENT | {"road_flags": flags}])
    longitudes = shapely.get_coordinates(read_roads(path).geometries)[:, 0]
    assert longitudes == pytest.approx([15, 15.002, 15.005, 15.01], abs=1e-9)


def test_geodataframes_are_filtered_like_files(tmp_path):
    path = write_features(tmp_path / "a.parquet", [case[0] for case in OVERTURE_CASES])
    with as_paths(truth=geopandas.read_parquet(path)) as (saved_path,):
        assert get_indices(read_roads(saved_path)) == [0, 1, 2]


def test_reported_overture_file(data):
    directory = data / "reported/labels"
    actual = read_roads(str(directory / "roads_with_rail_and_ferry.parquet")).geometries
    expected = read_roads(str(directory / "roads.geojson")).geometries
    assert len(actual) == 8
    assert shapely.union_all(actual).equals(shapely.union_all(expected))
