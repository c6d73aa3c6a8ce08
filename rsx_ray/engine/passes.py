"""Make one batch of a trace store, as three resumable maps: see `rsx_ray.traces.stages`."""

import json
import logging
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from rsx_ray.engine.batch import run_job
from rsx_ray.errors import RsxError
from rsx_ray.geo import storage
from rsx_ray.tasks.base import Job
from rsx_ray.traces import audit, copies, spill, stages, store
from rsx_ray.traces.reading import files
from rsx_ray.traces.reading.options import DERIVED, Reading
from rsx_ray.traces.stages import Report

log = logging.getLogger(__name__)

UNIT_ROWS = 1_000_000
MAX_UNIT_ROWS = 30_000_000  # what one vehicle may add in one ingest
BYTES_PER_ROW = 400


def make_batch(
    pieces: list[files.Piece], how: Reading, stored: dict[str, Any], work: str
) -> Report:
    """Writes it to `work`/batch. `stored` are the manifests of the earlier batches."""
    parsed, default_vehicles = _parse_merging_copies(pieces, how, work)
    if missing_ids := _total(parsed, "missing_ids"):
        log.warning(
            "%s rows have no vehicle id, first in %s. They are stored as unlinked points.",
            f"{missing_ids.total():,}",
            next(iter(missing_ids)),
        )
    dropped = _total(parsed, "dropped")
    by_cell = pd.Series({int(c): n for c, n in _total(parsed, "cells").items()}).sort_index()
    if not len(by_cell) and not stored:
        raise audit.no_fixes(pieces[0].name, dropped)

    by_vehicle, most = _buckets(parsed)
    firsts = by_cell.iloc[_runs(by_cell.tolist())[:-1]]
    first_cells = np.repeat(firsts.index.to_numpy(), (firsts.to_numpy() // UNIT_ROWS).clip(1))
    stage = partial(stages.link, first_cells=first_cells)
    to_link = [(parts, f"{work}/linked/{number}.arrow") for number, parts in by_vehicle.items()]
    linked = _map("Linking", stage, to_link, work, most)
    storage.remove_folder(f"{work}/parsed")
    spans = [report["span_ms"] for report in linked]
    span_ms = [min(s[0] for s in spans), max(s[1] for s in spans)] if spans else [0, 0]
    steps = _total(linked, "steps")
    audit.require_followable(steps["all"], steps["jumps"], pieces[0].name)
    if span_ms[1] >= 0:
        audit.check_linked(steps["all"], by_cell.sum())
    verdicts = _verdicts(parsed, linked, how, stored)

    by_place, most = _buckets(linked)
    earlier = _earlier(stored, span_ms, by_cell.index.to_numpy(), first_cells)
    to_pack = [
        (p, f"{work}/batch/{store.file_name(n)}", earlier.get(n)) for n, p in by_place.items()
    ]
    stage = partial(stages.pack, verdicts=verdicts, default_vehicles=default_vehicles)
    packed = _map("Storing", stage, to_pack, work, most)
    parts = [pd.DataFrame(r["index"]).assign(file=n) for n, r in zip(by_place, packed, strict=True)]
    fixes = sum(int(part.fixes.sum()) for part in parts if len(part))
    if fixes:
        index = pd.concat([part.astype({"checksum": np.uint64}) for part in parts if len(part)])
        storage.write_bytes(f"{work}/batch/{store.INDEX}", index.to_parquet(index=False))

    dropped += _total([*linked, *packed], "dropped")
    for reason, count in dropped.items():
        file = next((r["faulty"][reason] for r in parsed if reason in r["faulty"]), None)
        log.warning("Dropped %s: %s%s", f"{count:,}", reason, f", first in {file}" if file else "")
    units_found = sorted({verdict.speed_unit for verdict in verdicts.values()})
    return {
        "rows": fixes + dropped.total(),
        "fixes": fixes,
        "dropped": dict(dropped),
        "trips": sum(report["trips"] for report in linked),
        "speed_unit": ", ".join(units_found) or DERIVED,
        "span_ms": span_ms,
        "units": {layout: verdict.speed_unit for layout, verdict in verdicts.items()},
    }


def _parse_merging_copies(
    pieces: list[files.Piece], how: Reading, work: str
) -> tuple[list[Report], list[str]]:
    """Return the reports of `stages.parse`, and the vehicle ids that come from file names.

    Files that repeat another's fixes are parsed again under its identity, so that linking drops
    the duplicates and they count as one vehicle.
    """
    buckets = max(math.ceil(sum(piece.rows for piece in pieces) / UNIT_ROWS), 1)
    runs = _runs([piece.rows + 2000 for piece in pieces])
    units = [(pieces[a:b], f"{work}/parsed/{a}") for a, b in pairwise(runs)]
    stage = partial(stages.parse, how=how, buckets=buckets, most_rows=UNIT_ROWS)
    reports = _map("Reading", stage, units, work, UNIT_ROWS)

    sketches: dict[str, list[list[int]]] = defaultdict(list)
    for report in reports:
        for name, items in report.pop("sketches", {}).items():
            sketches[name] += items
    vehicles = {piece.name: piece.default_vehicle for piece in pieces if piece.name in sketches}
    originals = copies.find_copies(sketches)

    def merge_identity(piece: files.Piece) -> files.Piece:
        original = originals.get(piece.name)
        return replace(piece, original=original, vehicle=vehicles[original]) if original else piece

    repeated_units = {
        index: (list(map(merge_identity, unit_pieces)), f"{prefix}-merged")
        for index, (unit_pieces, prefix) in enumerate(units)
        if any(piece.name in originals for piece in unit_pieces)
    }
    if repeated_units:
        new_reports = _map("Rereading", stage, list(repeated_units.values()), work, UNIT_ROWS)
        for index, report in zip(repeated_units, new_reports, strict=True):
            reports[index] = report
    return reports, sorted(set(vehicles.values()))


def _runs(sizes: Sequence[float]) -> list[int]:
    """The bounds of consecutive runs of about `UNIT_ROWS` each."""
    before = (np.cumsum(sizes) - np.array(sizes) / 2) // UNIT_ROWS
    return [*np.flatnonzero(np.diff(before, prepend=-1)).tolist(), len(sizes)]


def _map(
    label: str, stage: Callable[..., Report], units: Sequence[Any], work: str, rows: int
) -> list[Report]:
    named = {f"{number}.json": unit for number, unit in enumerate(units)}
    job = Job(label, named, partial(_worker, stage), 0, 3e8 + rows * BYTES_PER_ROW)
    return list(map(storage.read_json, run_job(job, f"{work}/{label.lower()}").paths))


def _worker(stage: Callable[..., Report]) -> Callable[[Any], bytes]:
    return lambda unit: json.dumps(stage(*unit)).encode()


def _total(reports: Sequence[Report], name: str) -> Counter[str]:
    total: Counter[str] = Counter()
    for report in reports:
        total.update(report.get(name, {}))
    return +total


def _buckets(reports: Sequence[Report]) -> tuple[dict[int, stages.Parts], int]:
    """Where each bucket's rows are, and the most that one has."""
    parts: dict[int, list[tuple[str, int]]] = defaultdict(list)
    rows: Counter[int] = Counter()
    for path, counts in (item for report in reports for item in report["spills"].items()):
        for bucket, place in spill.addresses(counts).items():
            parts[bucket].append((path, place))
            rows[bucket] += counts[bucket]
    most = max(rows.values(), default=0)
    if most > MAX_UNIT_ROWS:
        raise RsxError(
            f"The traces have over {MAX_UNIT_ROWS:,} fixes of one vehicle. Check the vehicle's "
            "column, or append them in several periods with --since and --until."
        )
    return dict(sorted(parts.items())), most


def _verdicts(
    parsed: Sequence[Report], linked: Sequence[Report], how: Reading, stored: dict[str, Any]
) -> dict[int, audit.Verdict]:
    layouts = {key: facts for report in parsed[::-1] for key, facts in report["layouts"].items()}
    before = {key: unit for about in stored.values() for key, unit in about["units"].items()}
    verdicts = {}
    for key, (unit, file) in layouts.items():
        if tallies := [report["tallies"][key] for report in linked if key in report["tallies"]]:
            verdicts[int(key)] = audit.verdict(
                np.sum(tallies, axis=0), how.speed_unit or unit, before.get(key), file
            )
    return verdicts


def _earlier(
    stored: dict[str, Any], span_ms: list[int], cells: np.ndarray, first_cells: np.ndarray
) -> dict[int, store.Selection]:
    """For each new file, the stored fixes that some of its own could repeat."""
    batches = {
        batch: about
        for batch, about in stored.items()
        if about["fixes"]
        and about["span_ms"][0] <= span_ms[1]
        and span_ms[0] <= about["span_ms"][1]
    }
    if not batches:
        return {}
    traces = store.Traces.of(batches)
    rows = np.flatnonzero(traces.index.cell.isin(cells))
    starts = first_cells[
        np.searchsorted(first_cells, traces.index.cell.to_numpy()[rows], "right") - 1
    ]
    return {
        number: traces.select(rows[starts == first])
        for number, first in enumerate(first_cells)
        if first in starts
    }
