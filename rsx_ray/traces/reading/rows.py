"""A piece of an archive as clean rows, with a count of what was dropped and why."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from rsx_ray.errors import RsxError
from rsx_ray.geo import storage
from rsx_ray.traces.identity import NO_TIME, ODD, hash_names, hash_positions
from rsx_ray.traces.reading import gpx, headers, parquet, text, times
from rsx_ray.traces.reading.files import HEAD_ROWS, Piece
from rsx_ray.traces.reading.options import Reading
from rsx_ray.traces.reading.positions import lonlat, with_points
from rsx_ray.traces.reading.raw import Raw
from rsx_ray.traces.reading.values import numbers
from rsx_ray.traces.reading.values import text as as_text

ROWS = pa.schema(
    [
        ("vehicle", pa.string()),
        ("track", pa.uint64()),  # a hash of the vehicle and the file's own trip id
        ("time", pa.int64()),  # ms, or NO_TIME
        ("lon", pa.float64()),
        ("lat", pa.float64()),
        ("speed", pa.float32()),  # in the file's unit
        ("heading", pa.float32()),
        ("layout", pa.uint32()),
    ]
)
_READERS = {"text": text.read, "plt": text.read, "parquet": parquet.read, "gpx": gpx.read}
WHOLE_FILE_FAULTS = {
    "wrong number of columns": "Check its delimiter and quotes.",
    "position not on Earth": "Check --crs and --columns.",
    "no usable time": "Give --time-format, or check --columns.",
}
MIN_ROWS_TO_REFUSE = 10
MISSING_ID = r"(?i)^(|null|nan|n/a|none|\\N)$"
MAX_MISSING_ID_FRACTION = 0.1
_TIME_OF_DAY = r"[T ]\d\d?:\d\d.*$"  # spreadsheets and Parquet write a date as its midnight


@dataclass(frozen=True)
class Rows:
    table: pa.Table
    dropped: Counter[str]
    layout: int
    speed_unit: str | None  # as the file states it
    raw: Raw
    missing_id_count: int
    has_default_vehicle: bool  # whether every row's vehicle is `Piece.default_vehicle`


def read_rows(piece: Piece, how: Reading) -> Iterator[Rows]:
    """A piece that is nearly all unusable is more likely misread, and is refused."""
    dropped: Counter[str] = Counter()
    total = 0
    missing_id_count = 0
    try:
        for raw in () if piece.span == (0, 0) else _READERS[piece.kind](piece, how):
            rows = _clean(raw, piece, how)
            dropped += rows.dropped
            total += len(rows.table) + rows.dropped.total()
            missing_id_count += rows.missing_id_count
            yield rows
            if piece.head_only and total >= HEAD_ROWS:
                break
        for reason, fix in WHOLE_FILE_FAULTS.items():
            if total >= MIN_ROWS_TO_REFUSE and dropped[reason] > 0.9 * total:
                raise RsxError(f"{dropped[reason]:,} of {total:,} rows have {reason}. {fix}")
        if missing_id_count > max(MAX_MISSING_ID_FRACTION * total, MIN_ROWS_TO_REFUSE):
            role = "vehicle" if "vehicle" in raw.columns else "trip"
            line = piece.kind == "text" and text.find_value_line(piece, how, role, MISSING_ID)
            location = f", first on line {line:,}" if line else ""
            raise RsxError(
                f"{missing_id_count:,} of {total:,} rows have no {role} id{location}. "
                f"Fill in the ids, remove those rows, or give --columns {role}=-."
            )
    except RsxError as error:
        if str(error).startswith(piece.path):
            raise
        raise RsxError(f"{piece.name}: {error}") from error
    except (pa.ArrowNotImplementedError, pa.ArrowInvalid) as error:
        cause = f"a column is not of the kind expected ({error})"
        raise RsxError(f"{piece.name}: {cause}. Check --columns.") from error


def _clean(raw: Raw, piece: Piece, how: Reading) -> Rows:
    raw, along = with_points(raw)
    lon, lat, faults = lonlat(raw, how)
    count = len(lon)
    found = {role: pa.repeat(value, count) for role, value in headers.in_path(piece.name).items()}
    if "date" in found and not _is_clock(raw.columns.get("time")):
        del found["date"]
    found |= raw.columns
    raw = replace(raw, columns=found)
    time = np.full(count, float(NO_TIME))
    if "time" in found:
        time = read_times(raw, piece, how) + along * how.polyline_interval_s * 1000
        faults["no usable time"] = np.isnan(time)
    if how.since or how.until:
        if count and "time" not in found and piece.kind != "gpx":
            raise RsxError("has no times, so --since and --until cannot apply to it.")
        since, until = times.period(how)
        faults["outside --since and --until"] = (time < since) | (time >= until)

    if piece.original and "time" not in found:  # timed duplicates are found when trips are linked
        faults["duplicate"] = np.ones(count, bool)

    dropped, kept = Counter(raw.dropped), np.ones(count, bool)
    for reason, faulty in faults.items():
        dropped[reason] += int(np.count_nonzero(faulty & kept))
        kept &= ~faulty
    speed, heading = (
        numbers(found[role], decimal_comma=raw.decimal_comma).astype(np.float32)
        if role in found
        else np.full(count, np.nan, np.float32)
        for role in ("speed", "heading")
    )
    # Receivers write −1, or a value out of range, for what they do not know.
    speed[~((speed >= 0) & (speed < 1e6))] = np.nan
    heading[(heading == -1) | (np.abs(heading) > 360)] = np.nan
    heading[heading < 0] += 360
    heading[heading == 360] = 0

    vehicle, track = _identities(raw, piece, count)
    if count and np.nanmax(time, initial=0) < 3 * times.DAY_MS and "time" in found:
        track = track ^ hash_names(
            [piece.original or piece.name]
        )  # times without a date are of this file alone
    if not found.keys() & {"time", "vehicle", "trip"}:  # bare points, each from anyone
        track = hash_positions(lon, lat)
    has_no_id = pc.equal(vehicle, "").to_numpy(zero_copy_only=False)
    if has_no_id.any():  # such rows can be of different vehicles, so each is a track of its own
        track = np.where(has_no_id, pd.util.hash_array(hash_positions(lon, lat)), track)
    layout = int(storage.digest(raw.layout)[:8], 16)
    time = np.nan_to_num(time, copy=False).astype(np.int64)
    values = vehicle, track, time, lon, lat, speed, heading, np.full(count, layout, np.uint32)
    table = pa.table(list(values), schema=ROWS)
    return Rows(
        table if kept.all() else table.filter(kept),
        +dropped,
        layout,
        headers.stated_unit(raw.names.get("speed", "")),
        raw,
        int(np.count_nonzero(has_no_id & kept)),
        has_default_vehicle=bool(count) and _has_default_vehicle(raw, piece, vehicle),
    )


def read_times(raw: Raw, piece: Piece, how: Reading) -> np.ndarray:
    if piece.kind in ("gpx", "plt"):  # they define their times as UTC
        how = Reading()
    zone, unit = headers.stated_time(raw.names.get("time", ""))
    how = replace(how, timezone=zone or how.timezone, time_format=how.time_format or unit)
    values = raw.columns["time"]
    if "date" in raw.columns:
        clock = as_text(values) if _is_clock(values) else pc.utf8_lpad(as_text(values), 6, "0")
        dates = pc.replace_substring_regex(as_text(raw.columns["date"]), _TIME_OF_DAY, "")
        if "%" not in (how.time_format or "") or times.is_clock_format(how.time_format):
            how = replace(how, time_format=None)
            if pc.any(pc.match_substring_regex(dates[:20], r"^\d{6}$")).as_py():
                raise RsxError(
                    f"the date {dates[0].as_py()!r} may have the year first or last. "
                    "Give --time-format, such as '%d%m%y %H%M%S', or --columns date=-."
                )
        values = pc.binary_join_element_wise(dates, clock, " ")
    return times.milliseconds(values, how)


def _is_clock(values: pa.Array | None) -> bool:
    sample = [] if values is None else as_text(values[:20]).drop_null().to_pylist()
    return any(re.match(times.CLOCK, value) for value in sample)


def _identities(raw: Raw, piece: Piece, count: int) -> tuple[pa.Array, np.ndarray]:
    """Each row's vehicle, and its `track`. With no vehicle, the trip or else the file is one.

    A row that lacks an id gets an empty vehicle. A column without any id is ignored.
    """
    vehicle = pa.repeat(raw.vehicle or piece.default_vehicle, count)
    track = np.zeros(count, np.uint64)
    has_id_column = False
    for role in ("trip", "vehicle"):
        if role in raw.columns:
            coded = raw.columns[role].dictionary_encode("encode")
            # A spreadsheet or a gap in the column turns the id 12 into 12.0.
            names = as_text(coded.dictionary).fill_null("")
            names = pc.replace_substring_regex(names, r"^(\d+)[.,]0+$", r"\1")
            is_missing = pc.match_substring_regex(names, MISSING_ID)
            if pc.all(is_missing).as_py():
                continue
            has_id_column = True
            names = pc.if_else(is_missing, "", names)
            track = track * ODD + hash_names(names.to_pylist())[coded.indices.to_numpy()]
            vehicle = vehicle if raw.vehicle else names.take(coded.indices)
    if raw.vehicle or not has_id_column:
        track = track * ODD + hash_names([raw.vehicle or piece.original or piece.name])
    return vehicle, track


def _has_default_vehicle(raw: Raw, piece: Piece, vehicle: pa.Array) -> bool:
    if "vehicle" in raw.names:  # an id column can repeat the file's name
        return False
    return bool(pc.all(pc.equal(vehicle, piece.default_vehicle)).as_py())
