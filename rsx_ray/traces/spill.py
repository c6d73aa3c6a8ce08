"""Scratch files that pass rows from one stage of an ingest to the next."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from rsx_ray.geo import storage


def stable_order(labels: np.ndarray) -> np.ndarray:
    """Of small numbers from 0. numpy sorts 16 bits by radix, in linear time."""
    return np.argsort(
        labels.astype(np.uint16) if labels.max(initial=0) < 2**16 else labels, stable=True
    )


def write(path: str, table: pa.Table, counts: np.ndarray) -> None:
    """`table` is in the order of its buckets, which have so many rows each."""
    batch = table.combine_chunks().to_batches()[0]
    with storage.writing(path) as file, pa.ipc.new_file(file, table.schema) as writer:
        for start, count in zip(np.cumsum(counts) - counts, counts, strict=True):
            if count:
                writer.write_batch(batch.slice(start, count))


def addresses(counts: Sequence[int]) -> dict[int, int]:
    """The place in its file of each bucket that has rows."""
    return {bucket: place for place, bucket in enumerate(np.flatnonzero(counts).tolist())}


def read(parts: Sequence[tuple[str, int]]) -> pa.RecordBatch:
    """One bucket, from its place in each file."""
    batches = []
    for path, place in parts:
        with storage.accessing(path) as fs:
            remote = storage.is_remote(path)
            with fs.open(path, cache_type="none") if remote else pa.OSFile(path) as file:
                batches.append(pa.ipc.open_file(file).get_batch(place))
    return pa.concat_batches(batches)
