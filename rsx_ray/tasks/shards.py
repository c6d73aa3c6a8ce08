"""Tile shards: Parquet files with a row group for each tile, listed in a manifest.

Besides a task's own columns, every row has `split` ("train" or "val") and `weight`, how often to
draw it. One tile a row group lets a sampler read any tile alone.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from rsx_ray.errors import RsxError
from rsx_ray.geo import storage
from rsx_ray.tasks.base import Row

FORMAT_VERSION = 2
READABLE_VERSIONS = (1, 2)  # version 1 has no `fixes` column, and every tile has an image
MANIFEST = "shards.json"
SHARED_COLUMNS = [("split", pa.string()), ("weight", pa.float64())]


def encode(rows: Sequence[Row], columns: Sequence[tuple[str, pa.DataType]]) -> bytes:
    filled = {name for row in rows if row["split"] == "train" for name in row if row[name]}
    schema = pa.schema([*SHARED_COLUMNS, *columns], {"filled": " ".join(sorted(filled))})
    table = pa.Table.from_pylist(list(rows), schema)
    sink = pa.BufferOutputStream()
    # The pixels are compressed already.
    options = {"compression": "none", "use_dictionary": False, "write_statistics": False}
    pq.write_table(table, sink, row_group_size=1, **options)
    return sink.getvalue().to_pybytes()


def open_shard(path: str) -> AbstractContextManager[pq.ParquetFile]:
    return storage.parquet_file(path, "Remove it and run `rsx prepare` again.")


@dataclass(frozen=True)
class Split:
    """The addresses of one split's tiles."""

    files: list[str]
    addresses: np.ndarray  # (file, row) for each tile
    weights: np.ndarray

    def __len__(self) -> int:
        return len(self.weights)

    def chosen(self, most: int) -> list[int]:
        """The same few tiles every time."""
        return np.random.default_rng(0).permutation(len(self))[:most].tolist()

    def read(self, tiles: Sequence[int] | np.ndarray) -> Iterator[Row]:
        """The rows of these tiles, grouped by file."""
        by_file = defaultdict(list)
        for file, row in self.addresses[tiles].tolist():
            by_file[file].append(row)
        for file, rows in by_file.items():
            with open_shard(self.files[file]) as shard:
                yield from shard.read_row_groups(rows, use_threads=False).to_pylist()


@dataclass(frozen=True)
class Shards:
    key: str
    train: Split
    val: Split
    filled: frozenset[str]
    """The columns that some training tile has a value in."""
    facts: Mapping[str, Any]


def write_manifest(
    folder: str, files: Sequence[str], task: str, layout: dict[str, Any], facts: Mapping[str, Any]
) -> None:
    """Make `files` the folder's shards."""

    filled: set[str] = set()

    def describe(path: str) -> dict[str, Any]:
        with open_shard(path) as shard:
            columns = shard.read([name for name, _ in SHARED_COLUMNS]).to_pydict()
            filled.update(
                (shard.schema_arrow.metadata or {}).get(b"filled", b"image").decode().split()
            )
        return {"name": path.removeprefix(f"{folder}/"), **columns}

    with ThreadPoolExecutor(8) as pool:
        entries = list(pool.map(describe, files))
    if not any("train" in entry["split"] for entry in entries):
        raise RsxError("data.train: no valid ground is labelled. Check the nodata and the labels.")
    manifest = {"format_version": FORMAT_VERSION, "task": task, "layout": layout, "files": entries}
    storage.write_json(
        f"{folder}/{MANIFEST}", manifest | {"filled": sorted(filled), "facts": facts}
    )


def open_shards(folder: str, task: str, layout: dict[str, Any]) -> Shards:
    if not storage.exists(f"{folder}/{MANIFEST}"):
        raise RsxError(f"{folder}: has no {MANIFEST}. Make shards there with `rsx prepare`.")
    manifest = storage.read_json(f"{folder}/{MANIFEST}")
    if manifest.get("format_version") not in READABLE_VERSIONS:
        raise RsxError(
            f"{folder}: has shards of format version {manifest.get('format_version')}, and this "
            f"release reads up to {FORMAT_VERSION}. Upgrade rsx-ray, or prepare them again."
        )
    if (manifest["task"], manifest["layout"]) != (task, layout):
        raise RsxError(
            f"{folder}: was cut for {manifest['task']} with {manifest['layout']}, and the config "
            f"needs {task} with {layout}. Change the config, or run `rsx prepare` again."
        )
    entries = manifest["files"]
    files = [f"{folder}/{entry['name']}" for entry in entries]

    def split(name: str) -> Split:
        found = [
            (file, row, entry["weight"][row])
            for file, entry in enumerate(entries)
            for row, its_split in enumerate(entry["split"])
            if its_split == name
        ]
        table = np.reshape(found, (-1, 3))
        return Split(files, table[:, :2].astype(int), table[:, 2])

    filled = frozenset(manifest.get("filled", ["image"]))
    facts = manifest.get("facts", {})
    return Shards(storage.digest(entries), split("train"), split("val"), filled, facts)
