"""Drawing, augmenting and simulating."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import rasterio
import shapely
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from rsx_ray import RsxError, render_traces
from rsx_ray.traces import augment
from rsx_ray.traces.evidence import evidence
from rsx_ray.traces.fixes import Fixes, directions
from rsx_ray.traces.layers import render
from rsx_ray.traces.settings import LAYERS, Drawing
from rsx_ray.traces.simulate import Fleet, simulate
from rsx_ray.traces.support import trips_passing
from tests.helpers import rsx, warped

ALL = Drawing(LAYERS, smoothing_m=1.5)
seeds = st.integers(0, 10**6)


def scattered(seed, count=600, side=20):
    """Some fixes lie outside, and some lack each value. Gives their headings too."""
    rng = np.random.default_rng(seed)

    def values(top):
        return np.where(rng.random(count) < 0.2, np.nan, rng.uniform(0, top, count)).astype("f4")

    xy, heading = rng.uniform(-3, side + 3, (count, 2)), values(360)
    step = np.column_stack([values(10) - 5, rng.uniform(-5, 5, count).astype("f4")])
    return Fixes(xy, directions(heading), step, values(30), values(60), np.arange(count)), heading


@given(seeds)
def test_layers_against_pandas(seed):
    fixes, heading = scattered(seed)
    drawn = render(fixes, (20, 17), Drawing(max_density=10), 0.5)
    col, row = np.floor(fixes.xy).astype(int).T + 3
    sin, cos = np.sin(np.radians(heading)), np.cos(np.radians(heading))
    table = pd.DataFrame({"v": fixes.speed, "t": fixes.interval, "sin": sin, "cos": cos})
    wanted = {"v": ["size", "mean", "max"], "t": ["mean", "max"], "sin": "mean", "cos": "mean"}
    by_pixel = table.groupby([row, col]).agg(wanted).fillna(0)
    expected = np.zeros((7, 26, 26))
    expected[:, *np.array(by_pixel.index.tolist()).T] = by_pixel.to_numpy().T
    most = ndimage.maximum_filter(expected[0], 3)
    expected = np.stack([most > 0, np.log1p(np.minimum(most * 4, 10)), *expected[1:]])
    np.testing.assert_allclose(drawn, expected[:, 3:23, 3:20], atol=1e-3)


@given(seeds, st.integers(1, 19))
def test_neither_row_order_nor_tiling_changes_a_bit(seed, cut):
    fixes = scattered(seed)[0]
    shuffled = fixes[np.random.default_rng(seed).permutation(len(fixes))]
    left, right = (
        render(shuffled, (20, cut), ALL, 1),
        render(shuffled, (20, 20 - cut), ALL, 1, (cut, 0)),
    )
    assert np.array_equal(np.dstack([left, right]), render(fixes, (20, 20), ALL, 1))


def test_a_segment_and_a_bearing_of_zero():
    one = replace(scattered(0, 1)[0], xy=np.array([[2.5, 6.5]]), direction=directions(np.zeros(1)))
    drawn = render(replace(one, step=np.float32([[4, -4]])), (8, 8), Drawing(LAYERS), 1)
    assert np.argwhere(drawn[-1]).tolist() == [[3, 5], [4, 4], [5, 3], [6, 2]]
    assert drawn[-3:-1, 6, 2].tolist() == [0, 1]


def test_turning_fixes_turns_their_bearings():
    fixes, how = scattered(1)[0], Drawing(("density", "bearing_sin", "bearing_cos"))
    density, sin, cos = render(fixes, (20, 20), how, 1)
    clockwise = render(fixes.transformed(np.array([[0, -1, 20], [1, 0, 0]])), (20, 20), how, 1)
    np.testing.assert_allclose(clockwise, np.rot90([density, cos, -sin], -1, (1, 2)), atol=1e-5)
    mirrored = render(fixes.transformed(np.array([[-1, 0, 20], [0, 1, 0]])), (20, 20), how, 1)
    np.testing.assert_allclose(mirrored, np.flip([density, -sin, cos], 2), atol=1e-5)


def test_the_four_augmentations():
    fixes, rng = scattered(2, 20_000)[0], np.random.default_rng(0)
    assert len(augment.sampling(fixes, 0.25, rng)) == pytest.approx(5000, abs=200)
    snapped = augment.precision(fixes, 0.25).xy
    assert (snapped % 4 == 2).all()
    assert np.abs(snapped - fixes.xy).max() <= 2
    assert (augment.perturbation(fixes, 3, rng).xy - fixes.xy).std() == pytest.approx(3, abs=0.1)
    left = augment.omission(fixes, np.array([0, 10]), 10)
    square = shapely.box(-5, 5, 5, 15)
    assert len(left) == (~shapely.contains_xy(square, *fixes.xy.T)).sum()
    assert not shapely.contains_xy(square, *(left.xy + left.step).T).any()


def test_the_geotiff_is_the_same_in_any_tiles_and_order(town, tmp_path, monkeypatch):
    table = pd.read_csv(town.fixes)
    done = rsx(
        "traces",
        "render",
        town.fixes,
        "--like",
        town.image,
        "--segments",
        "--out",
        tmp_path / "a.tif",
    )
    assert done.returncode == 0, done.stderr
    monkeypatch.setattr("rsx_ray.tasks.rendering.TILE_PX", 256)
    table.sample(frac=1, random_state=0).to_csv(tmp_path / "b.csv", index=False)
    render_traces(tmp_path / "b.csv", out=tmp_path / "b.tif", like=town.image, segments=True)
    assert sorted(file.name for file in tmp_path.iterdir()) == ["a.tif", "b.csv", "b.tif"]
    with rasterio.open(tmp_path / "a.tif") as a, rasterio.open(tmp_path / "b.tif") as b:
        assert (a.descriptions, a.transform, a.shape) == (LAYERS, town.transform, (768, 768))
        assert np.array_equal(a.read(), b.read())
        assert a.read(4).max() == pytest.approx(table.speed_m_s.max())


@pytest.mark.parametrize("grid", ["metres", "degrees"])
def test_each_fix_lands_in_its_pixel(town, tmp_path, grid):
    like = warped(town.image, tmp_path / "like.tif", "EPSG:4326") if grid == "degrees" else None
    table = pd.read_csv(town.fixes)
    resolution_m = None if like else 3
    render_traces(town.fixes, out=tmp_path / "a.tif", like=like, resolution_m=resolution_m)
    with rasterio.open(tmp_path / "a.tif") as file:
        x, y = rasterio.warp.transform("EPSG:4326", file.crs, table.lon, table.lat)
        pixels = set(zip(*rasterio.transform.rowcol(file.transform, x, y), strict=True))
        drawn = set(map(tuple, np.argwhere(file.read(5) > 0)))
    assert drawn <= pixels
    assert len(drawn) > 0.97 * len(pixels)  # a lone fix has no interval


def test_rendering_beside_the_fixes_is_refused(town, tmp_path):
    pd.read_csv(town.fixes).rename(columns={"lon": "lat", "lat": "lon"}).to_csv(tmp_path / "a.csv")
    with pytest.raises(RsxError, match=r"longitude 45.*does not overlap.*longitude 15"):
        render_traces(tmp_path / "a.csv", out=tmp_path / "a.tif", like=town.image)


def test_rendering_replaces_only_a_rendering(town, tmp_path):
    for _ in range(2):
        assert render_traces(town.fixes, out=tmp_path / "a.tif", layers="density")["bands"] == [
            "density"
        ]
    with pytest.raises(RsxError, match="would be replaced"):
        render_traces(town.fixes, out=town.image)


def drive(town, fleet, seed=0):
    return simulate(town.streets.xy, town.streets.edges, fleet, seed)


def test_a_perfect_receiver_stays_on_the_streets_at_its_speed(town):
    exact = Fleet(
        interval_s=1, irregularity=0, lane_m=0, error_m=0, outlier_share=0, parked_share=0
    )
    made = drive(town, exact)
    inside = ((made.xy > 0) & (made.xy < 768)).all(axis=1)
    streets = shapely.multilinestrings(town.streets.segments)
    assert shapely.distance(shapely.points(made.xy[inside]), streets).max() < 1e-6
    implied = replace(made, speed=made.speed * np.nan, heading=made.heading * np.nan).fixes()
    assert np.nanmean(implied.speed) == pytest.approx(made.speed.mean(), rel=0.03)
    assert np.nanmedian((implied.direction * directions(made.heading)).sum(axis=1)) > 0.97
    assert np.array_equal(drive(town, exact).xy, made.xy)
    assert not np.array_equal(drive(town, exact, 1).xy[:9], made.xy[:9])


@given(seeds)
def test_any_fleet_gives_evidence_that_tiles_alike(town, seed):
    fixes = drive(town, Fleet.random(np.random.default_rng(seed), 30_000), seed).fixes()
    assert np.isfinite(fixes.xy).all()
    whole = evidence(fixes, (512, 512), 1).astype(int)
    part = evidence(fixes.shifted(np.array([-256, -128])), (128, 256), 1)
    assert np.abs(whole[32:64, 64:] - part).max() <= 1


def test_evidence_levels_off_as_the_fleet_grows(town):
    fixes = drive(town, Fleet(passes=400, interval_s=2)).fixes()
    large, huge = (evidence(Fixes.joined([fixes] * n), (768, 768), 1)[..., 0] for n in (10, 40))
    assert huge.max() < 127
    assert huge.mean() == pytest.approx(large.mean(), rel=0.15)


def test_trips_are_counted_once_each():
    xy = np.array([[4, 4], [12, 4], [4, 4], [60, 60.0]])
    step = np.float32([[np.nan] * 2, [np.nan] * 2, [40, 0], [np.nan] * 2])
    fixes = replace(scattered(0, 4)[0], xy=xy, step=step, trip=np.array([7, 7, 8, 9]))
    assert trips_passing(fixes, (64, 64), 8, 3)[0].tolist() == [2, 2, 2, 1, 1, 1, 0, 0]
