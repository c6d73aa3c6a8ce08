"""Trace stores, and a sample of an archive taken through the passes of an ingest."""

import tempfile
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow.compute as pc
import shapely

from rsx_ray.errors import RsxError
from rsx_ray.geo import storage
from rsx_ray.tasks.inspection.findings import NOTE, REFUSED, WARNING, Finding, Options, some
from rsx_ray.traces import audit, spill, stages, store
from rsx_ray.traces.identity import NO_TIME
from rsx_ray.traces.reading import files, times
from rsx_ray.traces.reading.datums import CHINA
from rsx_ray.traces.reading.files import HEAD_ROWS, Piece
from rsx_ray.traces.reading.options import DERIVED, Reading
from rsx_ray.traces.reading.rows import WHOLE_FILE_FAULTS, read_rows, read_times
from rsx_ray.traces.reading.values import text

FILES, ROWS = 200, 4 * HEAD_ROWS


def inspect_store(found: Finding, _: Sequence[str], options: Options) -> None:
    batches = store.manifests(found.path)
    about = list(batches.values())
    found.facts["batches"] = len(about)
    found.facts |= {key: sum(its.get(key, 0) for its in about) for key in ("fixes", "trips")}
    found.facts["dropped"] = (
        dict(sum((Counter(its["dropped"]) for its in about), Counter())) or None
    )
    if not found.facts["fixes"]:
        raise RsxError(f"{found.path}: has no fixes. Add some with `rsx traces ingest`.")
    _period(found, np.concatenate([its["span_ms"] for its in about if its["fixes"]]))
    found.traces = traces = store.Traces.of(batches, [found.path])
    found.ground = shapely.box(*traces.boxes.T)
    for number in some(traces.index.file.unique().tolist(), FILES):
        with storage.parquet_file(
            traces.files[number], "Ingest the traces again, into a new store."
        ):
            pass
    if all(its["options"]["datum"] == "wgs84" for its in about):
        _note_china(found, "ingest them again with")


def inspect_archive(found: Finding, paths: Sequence[str], options: Options) -> None:
    how, names = options.reading.checked(), files.find(list(paths))
    pieces, found.sampled = _sample(names)
    found.facts |= {"files": len(names), "sampled": found.sampled}
    scratch = tempfile.mkdtemp(dir=options.scratch)
    parsed = stages.parse(pieces, f"{scratch}/parsed", how, 1, 2**62)
    dropped = +parsed["dropped"]
    if not parsed["spills"]:
        raise audit.no_fixes(found.path, dropped)
    parts = [(path, 0) for path in parsed["spills"]]
    rows, linked = spill.read(parts), stages.link(parts, f"{scratch}/linked", np.zeros(1, int))
    dropped += Counter(linked["dropped"])
    found.facts |= {
        "fixes": len(rows) - dropped["duplicate"],
        "dropped": dict(dropped) or None,
        "vehicles": pc.count_distinct(rows["vehicle"]).as_py(),
        "trips": linked["trips"],
    }
    _period(found, rows["time"].to_numpy())
    total = found.facts["fixes"] + dropped.total()
    for reason, count in dropped.items():
        fix = WHOLE_FILE_FAULTS.get(reason, "If that is more than expected, check --columns.")
        found.add(WARNING, f"{count:,} of {total:,} rows would be dropped: {reason}. {fix}")
    _, first = next(iter(parsed["layouts"].values()))
    _columns(found, next(piece for piece in pieces if piece.name == first), how)
    verdicts = _motion(found, parsed["layouts"], linked, how)
    index = stages.pack([(f"{scratch}/linked", 0)], f"{scratch}/packed", None, verdicts)["index"]
    cells = pd.DataFrame(index).assign(file=0)
    found.traces = store.Traces([f"{scratch}/packed"], cells, linked["trips"], [found.path])
    found.ground = shapely.box(*found.traces.boxes.T)
    if how.datum == "wgs84":
        _note_china(found, "give")


def _sample(names: list[str]) -> tuple[list[Piece], bool]:
    """Pieces from all over the archive, and whether anything is left out."""
    pieces = files.pieces(some(names, FILES), HEAD_ROWS)
    chosen, rows = [], 0.0
    for at in np.random.default_rng(0).permutation(len(pieces)):
        if rows < ROWS:
            chosen.append(replace(pieces[at], head_only=pieces[at].rows > ROWS))
            rows += min(pieces[at].rows, ROWS)
    cut = any(piece.head_only for piece in chosen)
    return chosen, cut or len(chosen) < len(pieces) or len(names) > FILES


def _period(found: Finding, times_ms: np.ndarray) -> None:
    known = times_ms[times_ms != NO_TIME]
    if len(known):
        found.facts["period"] = [_utc(known.min()), _utc(known.max())]
    else:
        fix = "If it has a time column, give --columns time=NAME."
        found.add(WARNING, f"has no times, so no trips, speeds or directions are derived. {fix}")


def _utc(ms: float) -> str:
    return f"{pd.Timestamp(int(ms), unit='ms'):%Y-%m-%d %H:%M:%S} UTC"


def _columns(found: Finding, piece: Piece, how: Reading) -> None:
    """How one piece's columns are understood."""
    raw = next((rows.raw for rows in read_rows(piece, how) if len(rows.table)), None)
    if raw is None or piece.kind in ("gpx", "plt"):
        return
    found.facts["columns"] = {role: name.strip() for role, name in raw.names.items()}
    if not how.columns and all(name.startswith("#") for name in raw.names.values()):
        found.add(NOTE, "has no header, so its columns are guessed. If wrongly, give --columns.")
    if not raw.names.keys() & {"vehicle", "trip", "polyline"} and "vehicle" not in raw.columns:
        fix = "If a column names the vehicles, give --columns vehicle=NAME."
        found.add(NOTE, f"each file is taken as one vehicle. {fix}")
    if "time" not in raw.columns:
        return
    ms = read_times(raw, piece, how)
    at = np.isfinite(ms).argmax()
    written = [
        text(raw.columns[role][at : at + 1])[0] for role in ("date", "time") if role in raw.columns
    ]
    found.facts["time"] = f"{' '.join(map(str, written))} is read as {_utc(ms[at])}"
    if ms[at] < times.FIRST_FIX_MS:
        found.add(NOTE, "its times have no date. If they should have one, give --time-format.")
    elif (
        how.timezone == "UTC"
        and read_times(raw, piece, replace(how, timezone="+01:00"))[at] != ms[at]
    ):
        found.add(NOTE, "its times state no zone, and are taken as UTC. Or give --timezone.")


def _motion(
    found: Finding, layouts: Mapping[int, Any], linked: stages.Report, how: Reading
) -> dict[int, audit.Verdict]:
    """A sample has fewer steps than the archive, so it cannot tell for sure."""
    level, steps = WARNING if found.sampled else REFUSED, linked["steps"]
    with found.trying(level):
        audit.require_followable(steps["all"], steps["jumps"], found.path)
    if "period" in found.facts and not found.sampled:
        audit.check_linked(steps["all"], found.facts["fixes"])
    verdicts, units = dict.fromkeys(linked["tallies"], audit.Verdict(DERIVED, False)), set()
    for layout, tally in linked["tallies"].items():
        stated = how.speed_unit or layouts[layout][0]
        with found.trying(level):
            verdicts[layout] = audit.verdict(np.array(tally), stated, None, found.path)
            units.add(unit := verdicts[layout].speed_unit)
            if not stated and unit != DERIVED:
                fix = "If that is wrong, give --speed-unit."
                found.add(NOTE, f"its speeds are taken as {unit}, which fits the positions. {fix}")
    found.facts["speed_unit"] = ", ".join(sorted(units)) or None
    return verdicts


def _note_china(found: Finding, fix: str) -> None:
    if shapely.intersects(shapely.box(*CHINA), found.ground).mean() > 0.5:
        found.add(
            NOTE,
            "lies in or near China, whose apps shift positions by hundreds of metres. "
            f"If these come from one, {fix} --datum gcj02 or bd09.",
        )
