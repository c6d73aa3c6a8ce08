"""Motion, partitioning and appending."""

import json

import numpy as np
import pandas as pd
import pytest
from pyproj import Transformer

from rsx_ray import RsxError, ingest_traces, render_traces
from rsx_ray.geo.grid import Grid, Window
from rsx_ray.traces import stages, store
from rsx_ray.traces.windows import Near
from tests.traces.archives import START_S, assert_same_fixes, drives, ingested, stored


@pytest.fixture
def small_units(monkeypatch):
    monkeypatch.setattr("rsx_ray.engine.passes.UNIT_ROWS", 300)
    monkeypatch.setattr("rsx_ray.traces.store.GROUP_ROWS", 20)


def saved(table, path):
    path.parent.mkdir(exist_ok=True)
    table.to_csv(path, index=False)
    return path


def test_motion_by_hand(tmp_path):
    """North for 100 m, a wait, a glitch, and after a long silence a lone fix."""
    north_m, seconds = np.array([0, 100, 100, 100, 9000, 0]), np.array([0, 10, 40, 60, 70, 5000])
    rows = pd.DataFrame({"time": START_S + seconds, "lon": 30, "lat": north_m / 110_574.3})
    found = ingested(saved(rows, tmp_path / "a.csv"))[1]
    nan = np.nan
    np.testing.assert_allclose(found.interval, [10, 20, 25, 15, 10, nan])
    np.testing.assert_allclose(found.speed, [10, 2.5, 0, 0, nan, nan], 1e-4)
    np.testing.assert_allclose(found.heading, [0, 0, nan, nan, nan, nan])
    np.testing.assert_allclose(found.step_north, [100, 0, 0, nan, nan, nan], 1e-4)
    assert pd.factorize(found.trip)[0].tolist() == [0, 0, 0, 0, 0, 1]


def test_how_the_rows_are_split_and_ordered_changes_nothing(tmp_path, small_units):
    rows = drives(40, 50).drop(columns=["speed", "heading"])
    whole = ingested(saved(rows, tmp_path / "whole.csv"))[1]
    for number, part in rows.sample(frac=1, random_state=0).groupby(lambda row: row % 7):
        saved(part, tmp_path / f"split/{number}.csv")
    report, split = ingested(tmp_path / "split")
    assert_same_fixes(whole, rows)
    pd.testing.assert_frame_equal(split, whole)
    assert (split.interval == 15).all()
    assert report["trips"] == split.trip.nunique() == 40
    assert len(list(tmp_path.glob("split.store/*/part-*"))) > 3


@pytest.mark.parametrize(("origin", "crs"), [((116.4, 39.9), 32650), ((179.95, -17), 32760)])
def test_a_window_reads_its_own_fixes_and_few_others(tmp_path, small_units, origin, crs):
    rows = drives(40, 50, origin)
    ingested(saved(rows, tmp_path / "a.csv"))
    traces = store.Traces.of(store.manifests(str(tmp_path / "a.csv.store")))
    x, y = Transformer.from_crs(4326, crs, always_xy=True).transform(rows.lon, rows.lat)
    centre = np.argmin(np.abs(np.abs(rows.lon) - 180))
    window = Window(Grid(f"EPSG:{crs}", 1), int(-y[centre]) - 500, int(x[centre]) - 500, 999, 999)
    near = Near.of(traces, window)
    assert sum(map(len, near.selection.read(["lon"]))) < len(rows) / 3

    def inside(xy):
        return ((xy >= window.origin) & (xy < window.origin + 999)).all(axis=1)

    fixes, expected = near.read(), np.column_stack([x, -y])
    assert sorted(fixes.xy[inside(fixes.xy)].tolist()) == sorted(
        expected[inside(expected)].tolist()
    )
    ends = (fixes.xy + fixes.step)[~np.isnan(fixes.step[:, 0])]
    assert np.linalg.norm(ends[:, None] - expected, axis=2).min(axis=1).max() < 0.1
    ahead = fixes.step / np.linalg.norm(fixes.step, axis=1, keepdims=True)
    assert np.nanmax(np.abs(ahead - fixes.direction)) < 0.01


def test_appending_never_doubles_a_fix(tmp_path):
    rows, out = drives(6), tmp_path / "store"
    first, second = saved(rows[:80], tmp_path / "a.csv"), saved(rows[50:], tmp_path / "b.csv")
    ingest_traces(first, out=out)
    assert ingest_traces([first, second], out=out)["dropped"] == {"already in the store": 30}
    assert ingest_traces(second, out=out)["fixes"] == 0
    assert ingest_traces(saved(rows, tmp_path / "c.csv"), out=out)["fixes_in_store"] == 120
    assert_same_fixes(stored(out), rows)
    with pytest.raises(RsxError, match="with other options"):
        ingest_traces(first, out=out, datum="gcj02")


def test_a_busy_cell_is_shared_by_several_files(tmp_path, small_units):
    rows, out = drives(60, 30, every_s=1), tmp_path / "store"
    rows["lon"] -= 0.002 * (rows.vehicle - 1)
    ingest_traces(saved(rows[:1500], tmp_path / "a.csv"), out=out)
    assert max(len(pd.read_parquet(file)) for file in out.glob("*/part-*")) < 700
    report = ingest_traces(saved(rows, tmp_path / "b.csv"), out=out)
    assert report["dropped"] == {"already in the store": 1500}
    assert_same_fixes(stored(out), rows)


def test_a_day_too_quiet_to_tell_its_unit_takes_the_stores(tmp_path):
    rows = drives().assign(speed=drives().speed * 3.6)
    ingest_traces(saved(rows[:-1], tmp_path / "a.csv"), out=tmp_path / "store")
    report = ingest_traces(saved(rows[-1:], tmp_path / "b.csv"), out=tmp_path / "store")
    assert report["speed_unit"] == "km/h"


def test_a_period_and_then_the_rest(tmp_path):
    rows, out = drives(), tmp_path / "store"
    path, noon = saved(rows, tmp_path / "a.csv"), "2024-03-14T15:58:20"  # vehicle 2's eighth fix
    report = ingest_traces(path, out=out, until=noon, timezone="+08:00")
    assert_same_fixes(stored(out), rows[rows.time < START_S + 2100])
    assert report["dropped"] == {"outside --since and --until": 33}
    ingest_traces(path, out=out, since=noon, timezone="+08:00")
    assert_same_fixes(stored(out), rows)


def test_a_stopped_append_leaves_the_store_as_it_was_and_resumes(
    tmp_path, small_units, monkeypatch
):
    rows, out = drives(40, 50), tmp_path / "store"
    ingest_traces(saved(rows[:100], tmp_path / "a.csv"), out=out)
    more, pack = saved(rows[100:], tmp_path / "b.csv"), stages.pack

    def failing(parts, path, *rest, **options):
        if path.endswith("00003.parquet"):
            raise KeyboardInterrupt
        return pack(parts, path, *rest, **options)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):  # noqa: PT012
        patch.setattr(stages, "pack", failing)
        ingest_traces(more, out=out)
    assert_same_fixes(stored(out), rows[:100])
    monkeypatch.setattr(stages, "parse", lambda *_, **__: pytest.fail("read again"))
    ingest_traces(more, out=out)
    assert_same_fixes(stored(out), rows)
    assert not (out / "_work").exists()


def test_other_folders_and_later_formats_are_left_alone(tmp_path):
    path = saved(drives(), tmp_path / "a.csv")
    with pytest.raises(RsxError, match=r"holds a\.csv, so it is not a trace store"):
        ingest_traces(path, out=tmp_path)
    ingest_traces(path, out=tmp_path / "store")
    [manifest] = tmp_path.glob("store/*/_batch.json")
    manifest.write_text(json.dumps({"format_version": 9}))
    with pytest.raises(RsxError, match="format version 9"):
        render_traces(tmp_path / "store", out=tmp_path / "a.tif")


def test_one_vehicle_past_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("rsx_ray.engine.passes.MAX_UNIT_ROWS", 50)
    with pytest.raises(RsxError, match="over 50 fixes of one vehicle"):
        ingested(saved(drives(1, 60), tmp_path / "a.csv"))
