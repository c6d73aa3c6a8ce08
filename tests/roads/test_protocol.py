"""By default each area is scored by the APLS protocol that fits it."""

import numpy as np
import pytest

from rsx_ray import evaluate_roads
from tests.helpers import street_grid, write_lines

ORIGIN = np.array([500_000, 4_999_000])
# Only 50 m of this tile's roads lie inside the margin of `city`.
TILE = [[(0, 50), (200, 50), (400, 50)], [(200, 0), (200, 50), (200, 150)], [(50, 0), (50, 400)]]


def write_tiles(directory, **tiles):
    for name, lines in tiles.items():
        write_lines(directory / f"{name}.gpkg", [np.array(line) + ORIGIN for line in lines])
    return directory


def test_small_tiles_are_all_scored(tmp_path):
    truth = write_tiles(tmp_path / "truth", good=TILE, bad=street_grid(5, 100))
    predicted = write_tiles(tmp_path / "predicted", good=TILE, bad=[])
    scores = evaluate_roads(truth, predicted)
    assert (scores["apls"], scores["protocol"], scores["margin_m"]) == (0.5, "small", 30)
    explicit = evaluate_roads(truth, predicted, protocol="city")
    assert (explicit["apls"], explicit["protocol"]) == (0, "city")


@pytest.mark.parametrize("is_empty", [False, True])
def test_protocol_depends_on_the_truth_alone(tmp_path, is_empty):
    tiles = {"dense": street_grid(6), "sparse": [[(0, 50), (900, 50)], [(50, 0), (50, 900)]]}
    truth = write_tiles(tmp_path / "truth", **tiles)
    predicted = write_tiles(tmp_path / "empty", dense=[], sparse=[]) if is_empty else truth
    scores = evaluate_roads(truth, predicted)
    assert [area["protocol"] for area in scores["areas"]] == ["city", "small"]
    assert (scores["protocol"], scores["margin_m"]) == ("city+small", None)
    assert scores["apls"] == pytest.approx(0 if is_empty else 1)
