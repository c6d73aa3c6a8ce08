"""Archives that must be read correctly or refused, never misread."""

import numpy as np
import pandas as pd
import pytest

from rsx_ray import RsxError, ingest_traces
from tests.traces.archives import assert_same_fixes, drives, ingested, stored

FLEET = drives()[["vehicle", "time", "lon", "lat"]]
CAR = drives(1, 400, every_s=2)[["time", "lon", "lat"]]
TIMES = pd.to_datetime(FLEET.time, unit="s")


def write_csv(table, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    table.to_csv(path, index=False)
    return path


@pytest.mark.parametrize(
    ("copy_name", "original_rows", "copy_rows"),
    [
        ("car (1).csv", np.s_[:], np.s_[:]),
        ("backup/car.csv", np.s_[:], np.s_[:]),
        ("export.csv.gz", np.s_[:250], np.s_[200:]),
    ],
)
def test_copies_without_ids_are_stored_once(tmp_path, copy_name, original_rows, copy_rows):
    write_csv(CAR[original_rows], tmp_path / "in/car.csv")
    write_csv(CAR[copy_rows], tmp_path / "in" / copy_name)
    report, actual = ingested(tmp_path / "in")
    assert_same_fixes(actual, CAR.assign(vehicle="car"))
    assert report["trips"] == 1
    assert report["dropped"] == {"duplicate": len(CAR[original_rows]) + len(CAR[copy_rows]) - 400}


def test_copy_without_times_is_stored_once(tmp_path):
    for name in ("car.csv", "car (1).csv"):
        write_csv(CAR[["lon", "lat"]], tmp_path / "in" / name)
    assert ingest_traces(tmp_path / "in", out=tmp_path / "store")["fixes"] == len(CAR)


def test_appended_copy_is_skipped(tmp_path):
    for name in ("car.csv", "car (1).csv"):
        ingest_traces(write_csv(CAR, tmp_path / name), out=tmp_path / "store")
    assert_same_fixes(stored(tmp_path / "store"), CAR.assign(vehicle="car"))


def test_vehicles_that_start_together_are_not_copies(tmp_path):
    fleet = FLEET.assign(time=np.tile(FLEET.time[:20], 3), lon=FLEET.lon - 0.002 * FLEET.vehicle)
    for vehicle, rows in fleet.groupby("vehicle"):
        write_csv(rows.drop(columns="vehicle"), tmp_path / f"in/{vehicle}.csv")
    assert_same_fixes(ingested(tmp_path / "in")[1], fleet)


@pytest.mark.parametrize(
    "template",
    ["{vehicle}/2024-03-{day}.csv", "{vehicle}/2024-03-{day}/log.csv", "d{day}/{vehicle}.csv"],
)
def test_vehicle_is_the_path_component_that_identifies_it(tmp_path, template):
    for (vehicle, day), rows in FLEET.groupby(["vehicle", 14 + FLEET.index % 20 // 10]):
        path = tmp_path / "in" / template.format(vehicle=vehicle, day=day)
        write_csv(rows.drop(columns="vehicle"), path)
    assert_same_fixes(ingested(tmp_path / "in")[1], FLEET)


@pytest.mark.parametrize("unit_rows", [20, 10**6])
@pytest.mark.parametrize(
    "second_part",
    [
        FLEET[30:][["vehicle", "time", "lat", "lon"]].to_csv(index=False),
        FLEET[30:][["time", "vehicle", "lon", "lat"]].to_csv(index=False),
        FLEET[30:].to_csv(index=False, sep=";"),
    ],
    ids=["swapped axes", "swapped id", "other delimiter"],
)
def test_different_second_header_is_refused(tmp_path, monkeypatch, second_part, unit_rows):
    monkeypatch.setattr("rsx_ray.engine.passes.UNIT_ROWS", unit_rows)
    (tmp_path / "a.csv").write_text(FLEET[:30].to_csv(index=False) + second_part)
    with pytest.raises(RsxError, match=r"a\.csv: line 32 is a header"):
        ingested(tmp_path / "a.csv")


def test_equivalent_second_header_is_skipped(tmp_path):
    second_part = FLEET[30:].to_csv(index=False, header=["taxi", "Time", "Longitude", "Latitude"])
    (tmp_path / "a.csv").write_text(FLEET[:30].to_csv(index=False) + second_part)
    assert_same_fixes(ingested(tmp_path / "a.csv")[1], FLEET)


@pytest.mark.parametrize("missing_id", ["", "NULL"])
def test_rows_without_an_id_are_not_linked(tmp_path, missing_id):
    fleet = FLEET.astype({"vehicle": str}).assign(time=np.tile(FLEET.time[:20], 3))
    fleet.loc[[4, 25, 46], "vehicle"] = missing_id
    actual = ingested(write_csv(fleet, tmp_path / "a.csv"))[1]
    assert len(actual) == len(fleet)
    assert actual.speed.isna().tolist() == [True] * 3 + [False] * 57
    assert actual.speed.max() == pytest.approx(11, abs=0.01)

    fleet.loc[20:, "vehicle"] = missing_id
    with pytest.raises(RsxError, match="41 of 60 rows have no vehicle id, first on line 6"):
        ingested(write_csv(fleet, tmp_path / "b.csv"))


def test_empty_id_column_is_ignored(tmp_path):
    actual = ingested(write_csv(CAR.assign(device=""), tmp_path / "car.csv"))[1]
    assert_same_fixes(actual, CAR.assign(vehicle="car"))


@pytest.mark.parametrize(
    ("date_format", "clock_format", "options"),
    [
        ("%F", "%T", {"columns": "time=Lcl Time"}),
        ("%d.%m.%Y", "%T", {"columns": "vehicle,time,lon,lat"}),
        ("%Y%m%d", "%H%M%S", {"columns": "time=Lcl Time"}),
        ("%F 00:00:00", "%T", {"columns": "time=Lcl Time", "time_format": "%H:%M:%S"}),
        ("%d%m%y", "%H%M%S", {"columns": "time=Lcl Time", "time_format": "%d%m%y %H%M%S"}),
    ],
)
def test_date_column_is_found_by_its_values(tmp_path, date_format, clock_format, options):
    table = FLEET.assign(time=TIMES.dt.strftime(clock_format), date=TIMES.dt.strftime(date_format))
    table = table.rename(columns={"time": "Lcl Time", "date": "Lcl Date"})
    assert_same_fixes(ingested(write_csv(table, tmp_path / "a.csv"), **options)[1], FLEET)


@pytest.mark.parametrize(
    ("dates", "message"),
    [
        ({"driven": "2024-03-14", "uploaded": "2024-04-01"}, "--columns date=driven"),
        ({"date": "240314"}, "year first or last.*--time-format"),
    ],
)
def test_ambiguous_date_is_refused(tmp_path, dates, message):
    table = FLEET.assign(time=TIMES.dt.strftime("%T"), **dates)
    with pytest.raises(RsxError, match=message):
        ingested(write_csv(table, tmp_path / "a.csv"))


def test_clock_format_without_a_date_keeps_the_time_of_day(tmp_path):
    path = write_csv(FLEET.assign(time=TIMES.dt.strftime("%T")), tmp_path / "a.csv")
    actual = ingested(path, time_format="%H:%M:%S")[1]
    assert (actual.time % 86400).tolist() == (FLEET.time % 86400).tolist()
