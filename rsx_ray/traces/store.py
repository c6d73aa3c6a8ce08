"""The trace store: a Parquet dataset in which a tile reads only its own fixes.

Each ingest adds one folder, `batch-KEY`. Its files are sorted by cell, `_cells.parquet` says which
row group holds each cell, and `_batch.json` arrives last: a batch counts wholly or not at all.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby, pairwise
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from rsx_ray.errors import RsxError
from rsx_ray.geo import storage

FORMAT_VERSION = 1
MANIFEST, INDEX, BATCH = "_batch.json", "_cells.parquet", "batch-"
GROUP_ROWS = 2**14  # small cells share a row group up to this size
SCHEMA = pa.schema(
    [
        ("vehicle", pa.string()),
        ("trip", pa.int64()),
        ("time", pa.timestamp("ms", "UTC")),
        ("lon", pa.float64()),
        ("lat", pa.float64()),
        ("speed", pa.float32()),
        ("heading", pa.float32()),
        ("interval", pa.float32()),
        ("step_east", pa.float32()),
        ("step_north", pa.float32()),
    ]
)
BOUNDS = ["west", "south", "east", "north"]


def file_name(number: int) -> str:
    return f"part-{number:05d}.parquet"


def encode(table: pa.Table, cell: np.ndarray) -> tuple[pa.Buffer, pd.DataFrame]:
    """One file of a batch, from rows sorted by cell, and its part of the index."""
    starts = np.flatnonzero(np.diff(cell, prepend=-1))
    new_group = np.diff(starts // GROUP_ROWS, prepend=-1) != 0
    sink = pa.BufferOutputStream()
    options = {"use_dictionary": ["vehicle", "trip"], "write_statistics": ["time", "lon", "lat"]}
    with pq.ParquetWriter(sink, SCHEMA, **options) as writer:
        bounds = [*starts[new_group].tolist(), len(table)]
        for start, stop in pairwise(bounds):
            writer.write_table(table.slice(start, stop - start), stop - start)

    values = {name: table[name].to_numpy() for name in SCHEMA.names[1:]}
    checksum = np.zeros(len(starts), np.uint64)
    for column in values.values():
        bits = np.add.reduceat(column.view(f"u{column.itemsize}"), starts, dtype=np.uint64)
        checksum = pd.util.hash_array(checksum + bits)
    extremes = [
        ufunc.reduceat(values[axis], starts)
        for ufunc in (np.minimum, np.maximum)
        for axis in ("lon", "lat")
    ]
    index = {
        "cell": cell[starts],
        "group": np.cumsum(new_group) - 1,
        "fixes": np.diff(starts, append=len(cell)),
        "steps": np.add.reduceat(~np.isnan(values["step_east"]), starts, dtype=np.int64),
        "checksum": checksum,
        **dict(zip(BOUNDS, extremes, strict=True)),
    }
    return sink.getvalue(), pd.DataFrame(index)


def is_store(folder: str) -> bool:
    return storage.is_folder(folder) and bool(_batch_folders(folder))


def _batch_folders(folder: str) -> list[str]:
    found = [f"{folder}/{name}" for name in storage.names_in(folder) if name.startswith(BATCH)]
    return [
        batch
        for batch in found
        if storage.is_folder(batch) and storage.exists(f"{batch}/{MANIFEST}")
    ]


def manifests(folder: str) -> dict[str, Any]:
    """Of each batch, by its folder."""
    found = {batch: storage.read_json(f"{batch}/{MANIFEST}") for batch in _batch_folders(folder)}
    for batch, manifest in found.items():
        if manifest.get("format_version") != FORMAT_VERSION:
            raise RsxError(
                f"{batch}: has traces of format version {manifest.get('format_version')}, and "
                f"this release reads version {FORMAT_VERSION}. Upgrade rsx-ray."
            )
    return found


@dataclass(frozen=True)
class Selection:
    """The row groups that hold some cells."""

    key: str
    """Changes when the fixes in those cells do, wherever they are stored."""
    groups: tuple[tuple[str, int], ...] = field(repr=False)
    fixes: int = field(repr=False)

    def read(self, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        """They may hold other cells too."""
        for path, of_file in groupby(self.groups, lambda group: group[0]):
            with storage.parquet_file(path, "Ingest the traces again, into a new store.") as file:
                groups = [number for _, number in of_file]
                yield from file.iter_batches(2**17, groups, columns, use_threads=False)


@dataclass(frozen=True)
class Traces:
    """The fixes of some stores, as one."""

    files: list[str]
    index: pd.DataFrame
    """A row for each cell of each file, sorted by cell."""
    trips: int
    given: list[str]
    """The paths by which the user knows them."""

    @classmethod
    def of(cls, batches: Mapping[str, Any], given: Sequence[str] = ()) -> "Traces":
        """From `manifests`. A batch that two stores share counts once."""
        filled = {b.rpartition("/")[2]: b for b, manifest in batches.items() if manifest["fixes"]}
        files: list[str] = []
        parts = []
        for batch in filled.values():
            with storage.parquet_file(f"{batch}/{INDEX}", "Ingest the traces again.") as file:
                part = file.read().to_pandas()
            parts.append(part.assign(file=part.file + len(files)))
            files += [f"{batch}/{file_name(n)}" for n in range(part.file.max() + 1)]
        trips = sum(batches[batch]["trips"] for batch in filled.values())
        return cls(files, pd.concat(parts).sort_values("cell", kind="stable"), trips, list(given))

    @property
    def name(self) -> str:
        return self.given[0]

    @property
    def boxes(self) -> np.ndarray:
        """West, south, east and north of each cell's fixes."""
        return self.index[BOUNDS].to_numpy()

    def select(self, rows: np.ndarray) -> Selection:
        file, group, checksum, fixes = (
            self.index[name].to_numpy()[rows].tolist()
            for name in ("file", "group", "checksum", "fixes")
        )
        groups = tuple((self.files[f], g) for f, g in sorted(set(zip(file, group, strict=True))))
        return Selection(storage.digest(checksum), groups, sum(fixes))
