"""Ingesting an archive the size of the paper's, against a bare copy to Parquet."""

import shutil
import time
from pathlib import Path

import pyarrow.csv
import pyarrow.parquet

from benchmarks.cities import CITIES, read_graph
from benchmarks.measure import Rows, command
from benchmarks.simulated import fleet_day
from rsx_ray import ingest_traces

DAYS, FIXES_A_DAY = 10, 5_000_000


def write_archive(data: Path, folder: Path) -> list[Path]:
    crs = CITIES["porto"][1]
    streets = read_graph(data / "traces/porto/streets.geojson", crs)
    folder.mkdir()
    for day in range(DAYS):
        table = fleet_day(streets, crs, FIXES_A_DAY, day)
        pyarrow.csv.write_csv(pyarrow.table(table.to_dict("series")), folder / f"{day}.csv")
    return sorted(folder.iterdir())


def copy_seconds(files: list[Path], scratch: Path) -> float:
    start = time.perf_counter()
    for file in files:
        pyarrow.parquet.write_table(pyarrow.csv.read_csv(file), scratch / "copy.parquet")
    return time.perf_counter() - start


def run(data: Path, scratch: Path) -> Rows:
    files, store = write_archive(data, scratch / "archive"), scratch / "store"
    small = command("traces", "ingest", data / "traces/porto/trips.csv", "--out", store)
    yield "47,000 fixes, command", str(small)
    copy_s = min(copy_seconds(files, scratch) for _ in range(2))
    yield "50 million, pyarrow's copy", f"{copy_s:.1f} s"
    for name, options in (("command", ()), ("command on Ray", ("--address", "local"))):
        shutil.rmtree(store)
        cost = command("traces", "ingest", *files, "--out", store, *options)
        yield f"50 million, {name}", f"{cost}, {cost.seconds / copy_s:.1f}× the copy"
    shutil.rmtree(store)
    start = time.perf_counter()
    ingest_traces(files, out=store)
    seconds = time.perf_counter() - start
    yield "50 million, Python call", f"{seconds:.1f} s, {seconds / copy_s:.1f}× the copy"
    for name, some in (("5", files[:1]), ("50", files)):
        shutil.rmtree(store)
        cost = command("traces", "ingest", *some, "--out", store, memory=True)
        yield f"{name} million, peak memory", f"{cost.peak_gb:.1f} GB"
