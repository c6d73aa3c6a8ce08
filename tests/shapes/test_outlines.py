import numpy as np
import pytest
import shapely
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from shapely import affinity

from rsx_ray.shapes.genetic import fit_prior
from rsx_ray.shapes.outlines import best_prior, fit_outlines
from rsx_ray.shapes.priors import SHAPES
from rsx_ray.shapes.tolerance import estimate_tolerance
from tests.shapes.figures import PRIORS, corner_count, overlap, posed, ragged

ANGLES = (0, 3, 17, 45, 101, 200, 313)


def fit(polygon, tolerance_m=0.3):
    outlines, names = fit_outlines(np.array([polygon]), tolerance_m)
    return outlines[0], names[0]


@pytest.mark.parametrize("shape", SHAPES)
def test_a_rasterised_prior_comes_back_with_its_name(shape):
    for degrees in ANGLES:
        truth = posed(PRIORS[shape], degrees, 500_000.1, 4_000_000.2)
        outline, name = fit(ragged(truth))
        assert (name, corner_count(outline)) == (shape, corner_count(truth))
        assert overlap(outline, truth) > 0.96
        assert SHAPES[best_prior(truth)] == SHAPES[best_prior(ragged(truth, seed=1))] == shape


@pytest.mark.parametrize("shape", SHAPES)
def test_rounded_corners_and_wobbly_walls_add_no_vertices(shape):
    truths = [posed(PRIORS[shape], degrees) for degrees in range(0, 360, 18)]
    outlines, names = fit_outlines([ragged(p, seed=i) for i, p in enumerate(truths)], 0.3)
    assert (names == shape).mean() >= 0.8
    assert np.mean(list(map(overlap, outlines, truths, strict=False))) > 0.94


@pytest.mark.parametrize("degrees", ANGLES)
def test_a_slanted_wall_stays_straight(degrees):
    wedge = posed(shapely.Polygon([(0, 0), (20, 0), (20, 5), (0, 5 + 20 / 3**0.5)]), degrees)
    outline, name = fit(ragged(wedge))
    assert (name, corner_count(outline)) == ("free", 4)
    assert shapely.hausdorff_distance(outline, wedge) < 0.4


def test_a_courtyard_stays_and_a_pinhole_goes():
    block = posed(shapely.box(0, 0, 30, 24) - shapely.box(8, 8, 20, 16), 25)
    pierced = ragged(block) - shapely.Point(4, 8).buffer(0.3)
    assert len(pierced.interiors) == 2
    outline, name = fit(pierced)
    assert (name, shapely.get_num_coordinates(outline)) == ("free", 10)
    assert overlap(outline, block) > 0.98


def test_a_round_tower_is_not_squared():
    tower = shapely.Point(0, 0).buffer(12)
    assert overlap(fit(ragged(tower))[0], tower) > 0.95


scribbles = st.lists(st.tuples(st.integers(0, 40), st.integers(0, 40)), min_size=3, max_size=12)


@settings(max_examples=20, phases=[Phase.generate])  # shrinking a scribble takes minutes
@given(scribbles, st.sampled_from([0.1, 0.3, 5]), st.integers(-(10**7), 10**7))
def test_any_polygon_gives_a_valid_outline_that_depends_on_it_alone(points, tolerance_m, shift):
    line = shapely.linestrings(np.array(points) * 0.5)
    polygon = ragged(line.buffer(0.5))
    outline, name = fit(polygon, tolerance_m)
    assert outline.is_valid
    assert outline.area > 0
    ring = np.roll(shapely.get_coordinates(polygon.exterior)[:-1], 3, axis=0)[::-1]
    moved = affinity.translate(shapely.Polygon(ring, polygon.interiors), shift * 0.3, shift * 0.9)
    outlines, names = fit_outlines(np.array([PRIORS["U"], moved]), tolerance_m)
    back = affinity.translate(outlines[1], -shift * 0.3, -shift * 0.9)
    assert names[1] == name
    assert shapely.hausdorff_distance(back, outline) < 1e-6


def test_nothing_in_gives_nothing_out():
    assert fit(shapely.Polygon())[0].is_empty
    assert not len(fit_outlines(np.empty(0, object), 0.3)[0])


@pytest.mark.parametrize("pixel_m", [0.1, 0.3, 1])
def test_the_tolerance_found_is_about_a_pixel(pixel_m):
    polygons = [ragged(posed(p, d), pixel_m) for p in PRIORS.values() for d in (17, 58)]
    assert estimate_tolerance(np.array(polygons)) == pytest.approx(pixel_m, rel=0.25)


@pytest.mark.parametrize("shape", SHAPES)
def test_the_genetic_fit_finds_the_pose_with_a_fifth_of_the_points_wrong(shape):
    for seed in range(4):
        rng = np.random.default_rng(seed)
        truth = posed(affinity.scale(PRIORS[shape], 3, 2.5), rng.uniform(0, 360), 200, 100)
        edge = shapely.line_interpolate_point(truth.exterior, np.arange(truth.length))
        points = shapely.get_coordinates(edge).round()
        points[::5] = rng.uniform(*np.reshape(truth.buffer(10).bounds, (2, 2)), points[::5].shape)
        found = fit_prior(points, shape, rng)
        assert corner_count(found) == corner_count(truth)
        assert overlap(found, truth) >= 0.95


def test_the_genetic_fit_takes_a_single_point():
    assert fit_prior(np.array([[3, 4]]), "U", np.random.default_rng(0)).is_valid
