"""Recognize, by their fixes, the files without a vehicle id that hold the same vehicle."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
import pyarrow as pa

from rsx_ray.traces.identity import NO_TIME, hash_positions

SKETCH_SIZE = 128
MIN_AGREEMENT = 0.9  # the fraction of their common times at which two copies have equal positions
Sketch = dict[int, int]
"""A bottom-k sample of a file. Maps a time's hash (negative if untimed) to a position's hash."""


def compute_sketch(rows: pa.Table) -> list[list[int]]:
    """Return the items of a `Sketch`. Overlapping files sample the same times."""
    time, lon, lat = (rows[name].to_numpy() for name in ("time", "lon", "lat"))
    positions = (hash_positions(lon, lat) >> np.uint64(1)).view(np.int64)
    keys = (pd.util.hash_array(time) >> np.uint64(1)).view(np.int64)
    keys = np.where(time == NO_TIME, ~positions, keys)
    sample = np.argpartition(keys, min(SKETCH_SIZE, len(keys) - 1))[:SKETCH_SIZE]
    return np.column_stack([keys[sample], positions[sample]]).tolist()


def find_copies(sketches: Mapping[str, Sequence[Sequence[int]]]) -> dict[str, str]:
    """Map each file that repeats fixes of another to the shortest name in its group."""
    names = sorted(sketches, key=lambda name: (len(name), name))
    samples = [{item[0]: item[1] for item in sketches[name]} for name in names]
    parents = list(range(len(names)))

    def find_root(index: int) -> int:
        while parents[index] != index:
            parents[index] = parents[parents[index]]
            index = parents[index]
        return index

    first_index_by_fix: dict[int, int] = {}
    for index, sample in enumerate(samples):
        candidates = {first_index_by_fix.setdefault(hash(fix), index) for fix in sample.items()}
        for candidate in candidates - {index}:
            if _is_same_vehicle(sample, samples[candidate]):
                low, high = sorted((find_root(index), find_root(candidate)))
                parents[high] = low
    roots = map(find_root, range(len(names)))
    return {
        name: names[root] for name, root in zip(names, roots, strict=True) if names[root] != name
    }


def _is_same_vehicle(first: Sketch, second: Sketch) -> bool:
    if min(first) < 0 or min(second) < 0:  # without times, only equal files are copies
        return first == second
    common_times = first.keys() & second.keys()
    return len(first.items() & second.items()) >= MIN_AGREEMENT * len(common_times)
