"""Archives as people keep them."""

import json
import zipfile

import geopandas
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pyproj import Geod, Transformer

from rsx_ray import RsxError, ingest_traces
from rsx_ray.traces.reading.datums import to_wgs84
from rsx_ray.traces.reading.files import pieces
from rsx_ray.traces.reading.options import Reading
from rsx_ray.traces.reading.rows import read_rows
from rsx_ray.traces.reading.times import milliseconds
from tests.helpers import rsx
from tests.traces.archives import assert_same_fixes, drives, ingested, stored

CLEAN = drives()
BARE = CLEAN[["vehicle", "time", "lon", "lat"]]
TIMES = pd.to_datetime(CLEAN.time, unit="s")


def csv(table=CLEAN, **options):
    return table.to_csv(index=False, **options)


def timed(pattern, hours=0):
    return CLEAN.assign(time=(TIMES + pd.Timedelta(hours=hours)).dt.strftime(pattern))


def named(*names):
    return csv(header=list(names))


def polylines():
    rows = [
        (vehicle, 7, group.time.iloc[0], json.dumps(group[["lon", "lat"]].to_numpy().tolist()))
        for vehicle, group in CLEAN.groupby("vehicle")
    ]
    return csv(pd.DataFrame(rows, columns=["TAXI_ID", "TRIP_ID", "TIMESTAMP", "POLYLINE"]))


def projected(crs):
    x, y = Transformer.from_crs(4326, crs, always_xy=True).transform(CLEAN.lon, CLEAN.lat)
    return csv(CLEAN.assign(lon=x, lat=y).rename(columns={"lon": "x", "lat": "y"}))


TEXTS = {
    "plain": (csv(), {}),
    "excel": ("\ufeffExport, March\r\n\r\n" + csv(sep=";", decimal=",", lineterminator="\r\n"), {}),
    "tabs": (csv(sep="\t"), {}),
    "old mac": (csv(lineterminator="\r"), {}),
    "aligned": (CLEAN.to_string(index=False, float_format="{:.7f}".format), {}),
    "quoted": (csv(quoting=1), {}),
    "spaces after commas": (csv().replace(",", ", "), {}),
    "trailing commas": (csv().replace("\n", ",\n").replace("heading,", "heading"), {}),
    "shuffled": (csv(CLEAN.sample(frac=1, random_state=0)), {}),
    "other names": (named("Taxi ID", "GPS_Time", "LNG", "Latitude (°)", "Velocity", "Course"), {}),
    "chinese names": (named("车牌号", "时间", "经度", "纬度", "速度", "方向"), {}),
    "fractional ids": (csv(CLEAN.astype({"vehicle": float})), {}),
    "row ids": (CLEAN.rename_axis("id").to_csv(), {}),
    "no header": (csv(timed("%Y-%m-%d %H:%M:%S")[BARE.columns], header=False), {}),
    "no header, by position": (
        csv(CLEAN[["lat", "lon", "speed", "time", "vehicle"]], header=False),
        {"columns": "lat,lon,-,time,vehicle"},
    ),
    "by name": (named("vehicle", "when", "L", "B", "v", "h"), {"columns": "lat=B,lon=L,time=when"}),
    "milliseconds": (csv(CLEAN.assign(time=CLEAN.time * 1000)), {}),
    "nanoseconds": (csv(CLEAN.assign(time=CLEAN.time * 10**9)), {}),
    "serial days": (csv(CLEAN.assign(time=CLEAN.time / 86400 + 25569)), {}),
    "compact": (csv(timed("%Y%m%d%H%M%S")), {}),
    "with offset": (csv(timed("%Y-%m-%dT%H:%M:%S+08:00", 8)), {"timezone": "Europe/Paris"}),
    "local": (csv(timed("%Y/%m/%d %H:%M:%S", 8)), {"timezone": "Asia/Shanghai"}),
    "american": (csv(timed("%m/%d/%Y %I:%M:%S %p")), {}),
    "british": (csv(timed("%d/%m/%y %H:%M:%S")), {}),
    "month names": (csv(timed("%d %b %Y %H:%M:%S")), {}),
    "date apart": (csv(timed("%H:%M:%S").assign(date="14.03.2024")), {}),
    "digits apart": (csv(timed("%-H%M%S").assign(date=20240314)), {}),
    "short year first": (csv(timed("%y%m%d%H%M%S")), {}),
    "named offset": (csv(timed("%Y-%m-%d %H:%M:%S UTC+8", 8)), {}),
    "zone in the name": (csv(timed("%F %T", 8).rename(columns={"time": "Time (UTC+8)"})), {}),
    "two times that agree": (csv(timed("%FT%TZ").assign(timestamp_ms=CLEAN.time * 1000)), {}),
    "weekday": (csv(CLEAN.assign(day="Thursday", unit="km/h")), {}),
    "open quotes": (csv(CLEAN.assign(note=["a", "b", "@c"] * 20)).replace("@", '"'), {}),
    "latitude first": (
        csv(
            BARE[["vehicle", "time"]].assign(p=geopandas.points_from_xy(BARE.lat, BARE.lon)),
            header=False,
        ),
        {"columns": "vehicle,time,latlon"},
    ),
    "speeds of zero": (csv(CLEAN.assign(speed=0)), {}),
    "polylines": (polylines(), {}),
    "utm": (projected(32650), {"crs": "EPSG:32650"}),
    "points": (
        csv(BARE[["vehicle", "time"]].assign(wkt=geopandas.points_from_xy(BARE.lon, BARE.lat))),
        {},
    ),
}


@pytest.mark.parametrize("name", TEXTS)
def test_text_gives_the_clean_fixes(name, tmp_path):
    text, options = TEXTS[name]
    (tmp_path / "a.csv").write_bytes(text.encode())
    report, found = ingested(tmp_path / "a.csv", **options)
    assert_same_fixes(found, CLEAN)
    assert report["dropped"] == {}
    np.testing.assert_allclose(found.speed, CLEAN.speed, 1e-3)
    np.testing.assert_allclose(found.heading, CLEAN.heading, atol=0.1)
    assert (found.interval == 15).all()


@pytest.mark.parametrize("name", ["a.csv.gz", "a.CSV.BZ2", "a.csv.xz", "a.csv.zip", "a.parquet"])
def test_packed_files(name, tmp_path):
    if name.endswith("parquet"):
        CLEAN.assign(time=TIMES.dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo")).astype(
            {"vehicle": "category"}
        ).to_parquet(tmp_path / name)
    else:
        CLEAN.to_csv(tmp_path / name, index=False)
    assert_same_fixes(ingested(tmp_path / name)[1], CLEAN)
    (tmp_path / f"cut-{name}").write_bytes((tmp_path / name).read_bytes()[:-40])
    with pytest.raises(RsxError, match=f"cut-{name}.*([Tt]runcated|damaged)"):
        ingested(tmp_path / f"cut-{name}")
    assert not list(tmp_path.glob("cut-*.store/*"))


def test_geoparquet_points_in_their_own_crs(tmp_path):
    points = geopandas.points_from_xy(CLEAN.lon, CLEAN.lat, crs=4326).to_crs(3857)
    geopandas.GeoDataFrame(CLEAN[["vehicle", "time"]], geometry=points).to_parquet(
        tmp_path / "a.pq"
    )
    assert_same_fixes(ingested(tmp_path / "a.pq")[1], CLEAN)


def test_gpx_with_a_waypoint_and_an_untimed_point(tmp_path):
    point = '<trkpt lat="{0.lat}" lon="{0.lon}"><name>x</name><time>{0.time}</time></trkpt>'
    tracks = "".join(
        f"<trk><name>{name}</name><trkseg>{''.join(map(point.format, rows.itertuples()))}"
        "</trkseg></trk>"
        for name, rows in timed("%Y-%m-%dT%H:%M:%SZ").groupby("vehicle")
    )
    more = '<wpt lat="1" lon="2"/><trk><trkseg><trkpt lat="39" lon="116"/></trkseg></trk>'
    text = f'<gpx xmlns="http://www.topografix.com/GPX/1/1">{tracks}{more}</gpx>'
    (tmp_path / "a.gpx").write_text(text)
    report, found = ingested(tmp_path / "a.gpx")
    assert_same_fixes(found[:-1], CLEAN)
    assert (found.vehicle.iloc[-1], found.lat.iloc[-1]) == ("a", 39)
    assert report["dropped"] == {"waypoint or route point": 1}
    (tmp_path / "b.gpx").write_text(text[:-9])
    with pytest.raises(RsxError, match=r"b\.gpx: is not whole"):
        ingested(tmp_path / "b.gpx")


def test_geolife_in_a_zip(tmp_path):
    header = "Geolife trajectory\nWGS 84\nAltitude is in Feet\nReserved 3\n0,2,255,My,0,0,2,8\n0\n"
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        for person, rows in timed("%Y-%m-%d,%H:%M:%S").groupby("vehicle"):
            lines = "".join(
                f"{r.lat},{r.lon},0,492,45365.3,{r.time}\r\n" for r in rows.itertuples()
            )
            archive.writestr(f"Data/{person}/Trajectory/20240314.plt", header + lines)
            archive.writestr(f"Data/{person}/labels.txt", "Start Time\tEnd Time\tMode\n")
    assert_same_fixes(ingested(tmp_path / "a.zip", timezone="Asia/Shanghai")[1], CLEAN)


def test_ids_stay_text_whatever_their_bytes(tmp_path):
    ids = CLEAN.vehicle.map({1: "007", 2: "7", 3: "京B"})
    (tmp_path / "a.csv").write_bytes(csv(CLEAN.assign(vehicle=ids)).encode("gbk"))
    assert set(ingested(tmp_path / "a.csv")[1].vehicle) == {"007", "7", r"\xbe\xa9B"}


def test_a_folder_of_partitions_with_other_things_in_it(tmp_path, caplog):
    folder = tmp_path / "in"
    timed("%T").assign(date="2024-03-14").to_parquet(folder, partition_cols=["date", "vehicle"])
    for name in ("README.txt", "_SUCCESS", "empty.gpx"):
        (folder / name).write_text("" if "empty" in name else "Words.")
    (folder / "more.xlsx").write_text("?")
    ingest_traces(folder, out=folder / "store")
    assert_same_fixes(ingested(folder)[1], CLEAN)
    assert "1 files of other kinds are not read, such as" in caplog.text
    assert ingest_traces(folder / "date=*", out=tmp_path / "globbed")["fixes"] == 60


def test_hemispheres_and_ids_of_rows(tmp_path):
    rows = CLEAN[:20].drop(columns=["vehicle", "heading"]).assign(id=range(99, 79, -1))
    (tmp_path / "a.csv").write_text(csv(rows.assign(**{"N/S": "S", "E/W": "W"})))
    report, found = ingested(tmp_path / "a.csv")
    assert_same_fixes(found, rows.assign(vehicle="a", lon=-rows.lon, lat=-rows.lat))
    assert report["trips"] == 1


def test_every_dropped_row_is_counted(tmp_path):
    faults = {
        "position 0, 0": "1,1710402400,0,0,0,0",
        "no position": "2,1710402400,n/a?,39.9,3,10",
        "position not on Earth": "3,1710403400,116.39,939.2,5,20",
        "no usable time": "3,soon,116.39,39.2,5,20",
        "wrong number of columns": "3,1710403400,116.39",
        "duplicate": csv().splitlines()[5],
    }
    (tmp_path / "a.csv").write_text(csv() + "\n\n".join(faults.values()))
    done = rsx("traces", "ingest", tmp_path / "a.csv", "--out", tmp_path / "store", "--json")
    assert json.loads(done.stdout)["dropped"] == dict.fromkeys(faults, 1)
    assert all(reason in done.stderr for reason in faults)
    assert_same_fixes(stored(tmp_path / "store"), CLEAN)


EUROPE = drives(origin=(13.4, 52.5))
REFUSED = {
    "swapped": (named("vehicle", "time", "lat", "lon", "speed", "heading"), "swapped.*--columns"),
    "either way round": (csv(EUROPE[BARE.columns], header=False), "either number.*--columns"),
    "too many numbers": (csv(header=False), "no header.*--columns"),
    "unknown names": (named("a", "b", "c", "d", "e", "f"), "among 'a', 'b'.*--columns"),
    "two latitudes": (csv(CLEAN.assign(latitude=1.5)), "'lat' and 'latitude'.*--columns lat=lat"),
    "unnamed time": (csv(CLEAN.rename(columns={"time": "when"})), "--columns time=when"),
    "metres": (projected(32650), "not degrees.*--crs"),
    "day or month": (csv(timed("01/02/%Y %H:%M:%S")), "'01/02/2024 .*--time-format"),
    "not times": (csv(CLEAN.assign(time="noon")), "60 of 60 rows have no usable time"),
    "odd unit": (csv(CLEAN.assign(speed=CLEAN.speed * 12)), r"12\.\d times.*--speed-unit"),
    "unnamed vehicle": (
        csv(
            BARE.assign(time=BARE.time % 1000, lat=BARE.lat + BARE.vehicle / 9).rename(
                columns={"vehicle": "Wagen"}
            )
        ),
        "mixed up.*--columns vehicle=",
    ),
    "header too short": (CLEAN.to_csv(index_label=False), "6 names and its rows 7"),
    "year first or last": (csv(timed("%y-%m-%d %T")), "--time-format"),
    "minutes only": (csv(timed("%M:%S.0")), "no usable time"),
    "prose": ("Dear reader,\nthis is no table.\n", "no rows of numbers"),
    "only a header": (csv(CLEAN[:0]), "no usable fixes"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_what_is_unclear_names_the_option(name, tmp_path):
    (tmp_path / "a.csv").write_text(REFUSED[name][0])
    with pytest.raises(RsxError, match=rf"^\S+a\.csv: .*{REFUSED[name][1]}"):
        ingested(tmp_path / "a.csv")
    assert not list(tmp_path.glob("*.store/*"))


@pytest.mark.parametrize(
    "options",
    [
        {"datum": "mars"},
        {"speed_unit": "furlongs"},
        {"timezone": "Asia/Nowhere"},
        {"since": "lately"},
        {"columns": "lat,lon,colour"},
        {"time_format": "iso"},
    ],
    ids=str,
)
def test_a_bad_option_is_named(options, tmp_path):
    (tmp_path / "a.csv").write_text(csv())
    with pytest.raises(RsxError, match="--" + next(iter(options)).replace("_", "-")):
        ingested(tmp_path / "a.csv", **options)


def test_each_layouts_speed_unit_is_found(tmp_path):
    factors = {"km/h": 3.6, "mph": 2.23694, "knots": 1.94384, "m/min": 60}
    (tmp_path / "in").mkdir()
    for vehicle, factor in enumerate(factors.values(), 1):
        rows = drives(4).query(f"vehicle == {vehicle}")
        rows = rows.assign(speed=rows.speed * factor, **{f"note{vehicle}": "x"})
        rows.to_csv(tmp_path / f"in/{vehicle}.csv", index=False)
    report, found = ingested(tmp_path / "in")
    assert report["speed_unit"] == ", ".join(sorted(factors))
    np.testing.assert_allclose(found.speed, drives(4).speed, 1e-5)


def test_headings_that_are_not_the_direction_of_travel_are_replaced(tmp_path, caplog):
    (tmp_path / "a.csv").write_text(csv(CLEAN.assign(heading=0)))
    np.testing.assert_allclose(ingested(tmp_path / "a.csv")[1].heading, CLEAN.heading, atol=0.1)
    assert "headings disagree" in caplog.text


def test_chinese_datums_against_a_published_example():
    """The coordtransform library's test values, all derived from 116.404, 39.915."""
    gcj = to_wgs84(np.array([116.41024449916938]), np.array([39.91640428150164]), "gcj02")
    assert Geod(ellps="WGS84").inv(*gcj, [116.404], [39.915])[2][0] < 0.1
    baidu = to_wgs84(np.array([116.41036949371029]), np.array([39.92133699351021]), "bd09")
    same = to_wgs84(np.array([116.404]), np.array([39.915]), "gcj02")
    assert Geod(ellps="WGS84").inv(*baidu, *same)[2][0] < 0.2
    assert to_wgs84(np.array([13.4]), np.array([52.5]), "gcj02") == (13.4, 52.5)


@given(
    st.integers(4 * 10**8, 4 * 10**9),
    st.sampled_from(["%Y-%m-%d %H:%M:%S", "%d.%m.%Y %H:%M:%S", "%b %d, %Y %I:%M:%S %p"]),
)
def test_times_read_back(seconds, pattern):
    written = pd.Timestamp(seconds, unit="s").strftime(pattern)
    assert milliseconds(pa.array([written, "?"]), Reading())[0] == seconds * 1000


@given(
    st.lists(st.text('01.,;-" \t\rlatonime[]:/T\xe9', max_size=30), max_size=6), st.integers(0, 9)
)
def test_any_text_gives_rows_or_a_message(tmp_path_factory, lines, kept):
    path = tmp_path_factory.getbasetemp() / "fuzz.csv"
    path.write_text("\n".join([*csv().splitlines()[:kept], *lines]))
    try:
        [piece] = pieces([str(path)], 10**6)
        outcome = sum(len(rows.table) for rows in read_rows(piece, Reading()))
    except RsxError as error:
        outcome = error
    assert str(path) in str(outcome) if isinstance(outcome, RsxError) else outcome >= 0


def test_the_public_layouts(data, tmp_path):
    clean = pd.read_csv(data / "traces/layouts/clean.csv")
    for file in (data / "traces/layouts").iterdir():
        datum = "gcj02" if "gcj02" in file.name else "wgs84"
        ingest_traces(file, out=tmp_path / file.name, datum=datum)
        assert_same_fixes(stored(tmp_path / file.name), clean, 1e-6)
