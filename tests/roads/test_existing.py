"""What an existing map lacks."""

import geopandas
import numpy as np
import pytest
import shapely

from rsx_ray import RsxError, extract_roads
from rsx_ray.demo.town import CRS
from rsx_ray.graphs.missing import missing_roads
from tests.helpers import graph_of, rsx, write_lines


def test_new_roads_end_on_the_map_even_if_it_is_off():
    found = graph_of(
        np.array([(0, 0), (100, 0), (200, 0), (260, 0), (300, 0), (400, 0.0)]),
        np.array([(100, -80), (100, 0), (100, 90.0)]),  # crosses the mapped road
        np.array([(200, 0), (200, 20.0)]),  # too short to tell
        np.array([(0, 300), (80, 300.0)]),  # far from any
    )
    mapped = np.array([[(0, 8), (102, 8)], [(102, 8), (300, 8.0)]])
    added = missing_roads(found, mapped)
    lines = shapely.line_merge(shapely.multilinestrings(added.segments))
    ends = sorted(np.round(shapely.get_coordinates(shapely.boundary(lines))).tolist())
    assert ends == [[0, 300], [80, 300], [100, -80], [100, 90], [300, 8], [400, 0]]
    assert [102, 8] in added.xy.tolist()
    assert added.lengths.sum() == pytest.approx(170 + 100 + 80, abs=8)


def test_a_short_gap_in_the_map_is_closed():
    mapped = np.array([[(0, 2), (100, 2)], [(145, 2), (300, 2.0)]])
    added = missing_roads(graph_of(np.array([(0, 0), (300, 0.0)])), mapped)
    assert sorted(added.xy[added.degrees == 1].tolist()) == [[100, 2], [145, 2]]


def test_the_streets_taken_out_of_a_map_come_back(town, tmp_path):
    streets = geopandas.read_file(town.roads)
    middle = streets.centroid.distance(shapely.Point(500_384, 4_999_616))
    gone = streets[streets.length > 100].loc[
        middle.sort_values().index[:4].intersection(streets.index[streets.length > 100])
    ]
    kept = streets.drop(gone.index).translate(3, -2)
    kept.to_crs(3857).to_file(tmp_path / "map.gpkg")
    options = (
        "--imagery",
        town.image,
        "--existing",
        tmp_path / "map.gpkg",
        "--out",
        tmp_path / "out",
    )
    assert "missing_km" in rsx("extract", "roads", *options).stdout
    missing = geopandas.read_file(tmp_path / "out/missing_roads.geojson").to_crs(CRS)
    on_gone = missing.intersection(gone.union_all().buffer(8)).length.sum()
    assert on_gone > 0.85 * gone.length.sum() > 100
    assert on_gone > 0.9 * missing.length.sum()
    assert (missing.boundary.explode().distance(kept.union_all()) < 0.02).sum() >= 2

    run = extract_roads(town.image, out=tmp_path / "out")
    assert run["tiles"]["reused"] == run["tiles"]["total"]
    assert not (tmp_path / "out/missing_roads.geojson").exists()


def test_empty_and_distant_maps_are_refused(town, tmp_path):
    empty = write_lines(tmp_path / "empty.geojson", [])
    with pytest.raises(RsxError, match=r"empty\.geojson: holds no roads"):
        extract_roads(town.image, existing=empty, out=tmp_path / "out")
    swapped = write_lines(tmp_path / "swapped.geojson", [[(45.15, 15), (45.14, 15.01)]], 4326)
    with pytest.raises(RsxError, match=r"swapped\.geojson.*does not overlap"):
        extract_roads(town.image, existing=swapped, out=tmp_path / "out")
