"""Add archives to a trace store, and open stores or raw files for another job."""

import logging
import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, replace
from typing import Any

from rsx_ray.engine import passes
from rsx_ray.engine.autoscaling import wait_for_first_worker
from rsx_ray.engine.cluster import cluster_wanted, connected
from rsx_ray.engine.resources import Placement
from rsx_ray.errors import RsxError, StorageUnavailableError, WorkerTimeoutError
from rsx_ray.geo import storage
from rsx_ray.geo.outputs import Output, resolve_links
from rsx_ray.traces import store
from rsx_ray.traces.reading import files, times
from rsx_ray.traces.reading.options import Reading
from rsx_ray.traces.reading.rows import read_rows
from rsx_ray.traces.stages import Report

log = logging.getLogger(__name__)

SMALL_ARCHIVE_ROWS = 100_000_000  # below this, starting Ray takes longer than it saves
WORK = "_work"


def ingest(paths: list[str], out: str, how: Reading, placement: Placement) -> Report:
    """Gives the counts of what was stored and dropped."""
    how = how.checked()
    times.period(how)
    _require_store_or_nothing(out)
    with Output(out, "trace store") as output:
        return _append_batch(paths, output, how, placement)


def _append_batch(paths: list[str], output: Output, how: Reading, placement: Placement) -> Report:
    out = output.directory
    found = files.find(paths)
    if not found or any(resolve_links(path).startswith(f"{resolve_links(out)}/") for path in found):
        raise RsxError(f"{out}: give the traces to add to it, from outside it.")
    pieces = files.pieces(found, passes.UNIT_ROWS)
    output.lock()
    stored = store.manifests(out)
    pieces = _not_yet_stored(pieces, how, stored, out)
    report: Report = {"files": len({piece.name for piece in pieces}), "fixes": 0, "dropped": {}}
    key = storage.digest(store.FORMAT_VERSION, pieces, how, sorted(stored), passes.UNIT_ROWS)
    for name in storage.names_in(f"{out}/{WORK}"):
        if name != key and re.fullmatch("[0-9a-f]{20}", name):  # of an abandoned ingest
            storage.remove_folder(f"{out}/{WORK}/{name}", and_empty_parent=True)
    if pieces:
        work = f"{out}/{WORK}/{key}"
        with ExitStack() as stack:
            if (
                cluster_wanted(placement.address)
                or sum(p.rows for p in pieces) > SMALL_ARCHIVE_ROWS
            ):
                next(read_rows(pieces[0], how), None)  # a wrong option shows before Ray starts
                stack.enter_context(connected(placement.address))
                if placement.device == "auto":  # or a CPU node would be all that the job finds up
                    wait_for_first_worker("auto")
            stack.enter_context(_discarding_if_refused(work))
            report |= passes.make_batch(pieces, how, stored, work)
        inputs = {piece.path: piece.fingerprint for piece in pieces}
        manifest = {
            "format_version": store.FORMAT_VERSION,
            "inputs": inputs,
            "options": asdict(how),
        }
        output.lock()
        storage.write_json(f"{work}/batch/{store.MANIFEST}", manifest | report)
        storage.move_folder(f"{work}/batch", f"{out}/{store.BATCH}{key}", seal=store.MANIFEST)
        storage.remove_folder(work, and_empty_parent=True)
    total = report["fixes"] + sum(manifest["fixes"] for manifest in stored.values())
    report = {key: value for key, value in report.items() if key not in ("span_ms", "units")}
    return report | {"store": out, "fixes_in_store": total}


@contextmanager
def open_traces(
    paths: storage.Paths, get_scratch: Callable[[], str], how: Reading, placement: Placement
) -> Iterator[store.Traces]:
    """Stores as they are, and raw files through a temporary store in `get_scratch()`."""
    given = storage.absolute_all(paths)
    stores = [path for path in given if store.is_store(path)]
    raw = [path for path in given if path not in stores]
    if how.datum != "wgs84" and not raw:
        raise RsxError(
            f"{given[0]}: is a store, so in WGS 84. Give --datum to `rsx traces ingest`."
        )
    scratch = get_scratch() if raw or not given else ""
    try:
        if scratch:
            try:
                ingest(raw, scratch, how, placement)
            except RsxError as error:
                if "--" not in str(error) or "--crs" in str(error):
                    raise
                advice = "That is an option of `rsx traces ingest`: make a store with it first."
                raise RsxError(f"{error} {advice}") from error
            stores.append(scratch)
        yield store.Traces.of({b: m for s in stores for b, m in store.manifests(s).items()}, given)
    finally:
        if scratch:
            storage.remove_folder(scratch)


def _require_store_or_nothing(out: str) -> None:
    if storage.exists(out) and not storage.is_folder(out):
        raise RsxError(f"{out}: is a file. Give --out a folder.")
    for name in storage.names_in(out):
        if not re.fullmatch(rf"[._].*|{store.BATCH}[0-9a-f]{{20}}", name):
            raise RsxError(f"{out}: holds {name}, so it is not a trace store. Give a new folder.")


def _not_yet_stored(
    pieces: list[files.Piece], how: Reading, stored: dict[str, Any], out: str
) -> list[files.Piece]:
    done: set[str] = set()
    for manifest in stored.values():
        then = Reading(**manifest["options"] | {"columns": tuple(manifest["options"]["columns"])})
        again = [p.path for p in pieces if manifest["inputs"].get(p.path) == p.fingerprint]
        if again and replace(then, since=how.since, until=how.until) != how:
            raise RsxError(
                f"{again[0]}: is in {out} already, read with other options. "
                "Name only the new files, or give --out a new folder to read it anew."
            )
        done.update(again if then == how else ())
    if done:
        log.info("%d files are in the store already.", len(done))
    return [piece for piece in pieces if piece.path not in done]


@contextmanager
def _discarding_if_refused(work: str) -> Iterator[None]:
    """Other options give another key, so only an interrupted ingest can use its scratch files."""
    try:
        yield
    except StorageUnavailableError, WorkerTimeoutError:
        raise
    except RsxError:
        storage.remove_folder(work, and_empty_parent=True)
        raise
