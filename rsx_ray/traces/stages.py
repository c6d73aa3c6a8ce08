"""The three passes of an ingest. Each call holds a bounded number of rows, and gives a report.

`parse` deals a piece's rows into buckets by vehicle. `link` puts a bucket's trips in order, derives
their motion, and deals the rows into files by place. `pack` writes one file of the store.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from rsx_ray.geo import storage
from rsx_ray.geo.grid import GEOD
from rsx_ray.traces import audit, copies, motion, spill, store
from rsx_ray.traces.cells import cell_of
from rsx_ray.traces.identity import NO_TIME, ODD, compute_trip_ids
from rsx_ray.traces.reading.files import Piece
from rsx_ray.traces.reading.options import M_S, Reading
from rsx_ray.traces.reading.rows import read_rows

Report = dict[str, Any]
Parts = Sequence[tuple[str, int]]
TRIP_GAP_S = 600  # a longer silence ends a trip
_TIME_BITS = 42


def parse(
    pieces: Sequence[Piece], prefix: str, how: Reading, buckets: int, most_rows: int
) -> Report:
    report: Report = {"dropped": Counter(), "layouts": {}, "spills": {}, "cells": Counter()}
    report |= {"faulty": {}, "sketches": {}, "missing_ids": Counter()}
    held: list[pa.Table] = []

    def flush() -> None:
        table = pa.concat_tables(held).combine_chunks()
        held.clear()
        track, time, lon, lat = (table[n].to_numpy() for n in ("track", "time", "lon", "lat"))
        if (untimed := time == NO_TIME).any():  # they have no neighbours, and may go anywhere
            track = np.where(untimed, lon.view(np.uint64) * ODD, track)
        bucket = ((track >> np.uint64(32)) * np.uint64(buckets) >> np.uint64(32)).view(np.int64)
        counts, path = np.bincount(bucket), f"{prefix}-{len(report['spills'])}.arrow"
        spill.write(path, table.take(spill.stable_order(bucket)), counts)
        report["spills"][path] = counts.tolist()
        report["cells"].update(pd.Series(cell_of(lon, lat)).value_counts(sort=False).to_dict())

    waiting = 0
    for piece in pieces:
        for rows in read_rows(piece, how):
            report["dropped"] += rows.dropped
            report["faulty"] = dict.fromkeys(rows.dropped, piece.name) | report["faulty"]
            report["layouts"].setdefault(rows.layout, (rows.speed_unit, piece.name))
            if rows.missing_id_count:
                report["missing_ids"][piece.name] += rows.missing_id_count
            if rows.has_default_vehicle and len(rows.table):
                report["sketches"].setdefault(piece.name, []).extend(
                    copies.compute_sketch(rows.table)
                )
            held.append(rows.table)
            waiting += len(rows.table)
            if waiting >= most_rows:
                flush()
                waiting = 0
    if waiting:
        flush()
    return report


def link(parts: Parts, path: str, first_cells: np.ndarray) -> Report:
    """File i of the store starts at `first_cells[i]`. A cell that starts several shares them."""
    batch = spill.read(parts)
    stored = {name: batch[name].to_numpy() for name in batch.schema.names[1:]}
    order = _in_time_order(stored)
    track, time, lon, lat, speed, heading, layout = (v.take(order) for v in stored.values())

    gap_s = np.diff(time, append=NO_TIME) / 1000
    ends = (np.diff(track, append=track[-1:] + 1) != 0) | (gap_s > TRIP_GAP_S)
    ends |= (time == NO_TIME) & (gap_s != 0)
    gap_s[ends] = np.nan
    east, north = _steps_m(lon, lat)
    derived = motion.derive(east, north, gap_s)
    gap_s[time == NO_TIME] = np.nan
    jumps = east * east + north * north > (motion.MAX_SPEED_M_S * np.maximum(gap_s, 0.4)) ** 2
    starts = np.flatnonzero(np.roll(ends, 1))
    ids = compute_trip_ids(track[starts], time[starts])
    trip = np.repeat(ids, np.diff(starts, append=len(time)))

    cell = cell_of(lon, lat)
    codes, distinct = pd.factorize(cell)
    first, after = (np.searchsorted(first_cells, distinct, side) for side in ("left", "right"))
    file = (after - 1)[codes]
    if (sharing := after - first).max() > 1:
        file -= trip % sharing.clip(1)[codes]
    columns = {"trip": trip, "time": time, "lon": lon, "lat": lat, "cell": cell, "layout": layout}
    columns |= {"reported_speed": speed, "reported_heading": heading, **derived._asdict()}
    by_file, counts = spill.stable_order(file), np.bincount(file)
    table = {name: values.take(by_file) for name, values in columns.items()}
    spill.write(path, pa.table(table | {"vehicle": batch["vehicle"].take(order[by_file])}), counts)
    return {
        "spills": {path: counts.tolist()},
        "dropped": {"duplicate": len(batch) - len(order)},
        "trips": len(starts),
        "steps": {"all": int(np.count_nonzero(gap_s >= 0)), "jumps": int(np.count_nonzero(jumps))},
        "span_ms": [int(time.min()), int(time.max())],
        "tallies": {
            int(kind): audit.tally(speed, heading, derived, np.flatnonzero(layout == kind)).tolist()
            for kind in pd.unique(layout)
        },
    }


def _in_time_order(rows: Mapping[str, np.ndarray]) -> np.ndarray:
    """By track and time, without duplicates. The order in which the rows came does not matter."""
    codes = pd.factorize(rows["track"], sort=True)[0].view(np.uint64)
    if codes.max() >> np.uint64(64 - _TIME_BITS):
        order = np.lexsort([rows["time"], codes])
    else:
        order = np.argsort(codes << np.uint64(_TIME_BITS) | (rows["time"] + 1).view(np.uint64))
    time = rows["time"].take(order)
    tied = (np.diff(time) == 0) & (np.diff(codes.take(order)) == 0)
    places = np.flatnonzero(np.append(tied, False) | np.append(False, tied))
    ties = order[places]
    keys = [rows[name][ties] for name in ("heading", "speed", "lat", "lon", "time", "track")]
    order[places] = ties[np.lexsort(keys)]
    second = np.flatnonzero(tied & (time[1:] != NO_TIME)) + 1
    same = [rows[axis][order[second]] == rows[axis][order[second - 1]] for axis in ("lon", "lat")]
    return np.delete(order, second[same[0] & same[1]])


def _steps_m(lon: np.ndarray, lat: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """East and north to each next row, on the ellipsoid's tangent plane."""
    east, north = (np.diff(degrees, append=0) for degrees in (lon, lat))
    east -= 360 * np.rint(east / 360)
    cos = np.cos(np.radians(lat + north / 2, dtype=np.float32))
    flat = 1 - np.float32(GEOD.es) * (1 - cos * cos)
    normal_m = np.float32(np.radians(GEOD.a)) / np.sqrt(flat)
    return east * (normal_m * cos), north * (normal_m * np.float32(1 - GEOD.es) / flat)


def pack(
    parts: Parts,
    path: str,
    earlier: store.Selection | None,
    verdicts: Mapping[int, audit.Verdict],
    default_vehicles: Sequence[str] = (),
) -> Report:
    """`earlier` is what the store already has of these cells and times.

    `default_vehicles` are ids derived from file names, which differ between copies of a file.
    """
    batch = spill.read(parts)
    order = spill.stable_order(pd.factorize(batch["cell"].to_numpy(), sort=True)[0])
    if earlier:
        order = order[_is_new(batch, earlier, default_vehicles)[order]]
    report: Report = {"dropped": {"already in the store": len(batch) - len(order)}, "index": {}}
    if not len(order):
        return report
    rows = {n: batch[n].to_numpy().take(order) for n in batch.schema.names if n != "vehicle"}
    speed, heading, time = rows["reported_speed"], rows["reported_heading"], rows["time"]
    for layout, verdict in verdicts.items():
        its: Any = rows["layout"] == layout if len(verdicts) > 1 else np.s_[:]
        speed[its] *= M_S.get(verdict.speed_unit, np.nan)
        if not verdict.headings_hold:
            heading[its] = np.nan
    speed[speed > motion.MAX_SPEED_M_S] = np.nan
    speed = motion.preferring(speed, rows["speed"])
    heading = motion.while_moving(motion.preferring(heading, rows["heading"]), speed)
    times = pa.array(time, store.SCHEMA.field("time").type, mask=time == NO_TIME)
    columns = batch["vehicle"].take(order), rows["trip"], times, rows["lon"], rows["lat"]
    moves = speed, heading, rows["interval"], rows["east"], rows["north"]
    contents, index = store.encode(pa.table([*columns, *moves], schema=store.SCHEMA), rows["cell"])
    storage.write_bytes(path, contents)
    return report | {"index": index.to_dict("list")}


def _is_new(
    batch: pa.RecordBatch, earlier: store.Selection, default_vehicles: Sequence[str]
) -> np.ndarray:
    """A timed fix of one of `default_vehicles` matches a stored fix of any vehicle."""

    def hash_fixes(rows: pa.RecordBatch) -> tuple[np.ndarray, np.ndarray]:
        """Return hashes without and with the vehicle."""
        key = np.zeros(len(rows), np.uint64)
        for values in (rows["time"].cast(pa.int64()).fill_null(NO_TIME), rows["lon"], rows["lat"]):
            key = pd.util.hash_array(key + values.to_numpy().view(np.uint64))
        names = rows["vehicle"].dictionary_encode()
        hashed = pd.util.hash_array(names.dictionary.to_numpy(zero_copy_only=False))
        return key, key + hashed[names.indices.to_numpy()]

    is_default = pc.is_in(batch["vehicle"], pa.array(default_vehicles, pa.string()))
    ignore_vehicle = is_default.to_numpy(zero_copy_only=False) & (
        batch["time"].to_numpy() != NO_TIME
    )
    codes, distinct = pd.factorize(np.where(ignore_vehicle, *hash_fixes(batch)))
    known, lookup = np.zeros(len(distinct) + 1, bool), pd.Index(distinct)
    for rows in earlier.read(["vehicle", "time", "lon", "lat"]):
        for keys in hash_fixes(rows)[0 if default_vehicles else 1 :]:
            known[lookup.get_indexer(keys)] = True  # a miss is −1, the spare last place
    return ~known[codes]
