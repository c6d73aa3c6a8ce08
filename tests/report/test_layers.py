import json
from collections import defaultdict

import geopandas
import numpy as np
import pytest
import shapely
from hypothesis import given, strategies
from pyproj import Transformer

from rsx_ray.report.features import UNITS, WORLD_M, features_layer
from rsx_ray.report.ground import ground_of, valid_cells
from rsx_ray.traces.density import density
from rsx_ray.traces.fixes import Fixes
from tests.report.maps import CORNER

EVERYWHERE = np.full((64, 64), 255, np.uint8)
_line = strategies.lists(
    strategies.tuples(strategies.floats(-80, 80), strategies.floats(-80, 80)),
    min_size=2,
    max_size=5,
)


def fixes_of(xy, trip, step=np.nan):
    xy, unknown = np.reshape(xy, (-1, 2)).astype(float), np.full(len(trip), np.nan)
    steps = np.broadcast_to(np.float32(step), xy.shape)
    return Fixes(xy, steps * np.nan, steps, unknown, unknown, np.array(trip, np.int64))


@given(strategies.integers(0, 2**16))
def test_density_counts_different_trips(seed):
    rows = np.random.default_rng(seed).integers((-10, -10, 0), (40, 40, 10), (250, 3)).tolist()
    trips = defaultdict(set)
    for x, y, trip in rows:
        trips[y // 8, x // 8].add(trip)
    cells = density(fixes_of([row[:2] for row in rows], [row[2] for row in rows]), EVERYWHERE, 1)
    for cell, value in np.ndenumerate(cells):
        assert value == (len(trips[cell]) >= 3) + (len(trips[cell]) >= 6)


def test_density_hides_a_lone_trip_and_ground_that_is_not_mapped():
    street, home = [(0, 12)] * 4, [(0, 44)] * 500
    wanted = EVERYWHERE * (np.arange(64) < 32)
    cells = density(fixes_of(street + home, [1, 2, 3, 4] + [5] * 500, (60, 0)), wanted, 1)
    assert np.argwhere(cells).tolist() == [[1, 0], [1, 1], [1, 2], [1, 3]]


@given(strategies.lists(_line, min_size=1, max_size=4))
def test_a_chunk_holds_its_lines_in_web_mercator(tmp_path_factory, lines):
    folder = tmp_path_factory.mktemp("chunk")
    table = geopandas.GeoDataFrame(geometry=list(map(shapely.LineString, lines)), crs=4326)
    (chunk,) = features_layer(folder, "roads", table)["levels"][0]["chunks"]
    content = json.loads((folder / chunk["file"]).read_text().partition("=")[2])
    xy = np.reshape(content["steps"], (-1, 2)).cumsum(axis=0) / UNITS + chunk["box"][:2]
    expected = Transformer.from_crs(4326, 3857, always_xy=True).transform(*np.concatenate(lines).T)
    assert (xy - 0.5) * (WORLD_M, -WORLD_M) == pytest.approx(np.transpose(expected), abs=0.02)
    assert content["sizes"] == list(map(len, lines))


def test_the_ground_follows_the_edge_of_the_data_and_ignores_specks():
    alpha = np.tri(256, dtype=np.uint8) * 255
    alpha[200::7, :100:7] = 0
    (area,) = ground_of([(CORNER, valid_cells(alpha))])
    triangle = shapely.Polygon([CORNER.transform @ xy for xy in ((0, 0), (256, 256), (0, 256))])
    assert shapely.hausdorff_distance(shapely.from_wkt(area["wkt"]), triangle) < 6
