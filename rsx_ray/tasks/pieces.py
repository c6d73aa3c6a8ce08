"""The parts of a raster that is made tile by tile: each tile's bands."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow

from rsx_ray.geo import storage
from rsx_ray.geo.grid import Window
from rsx_ray.tasks.base import Job


def packed(values: np.ndarray) -> bytes:
    """Imagery hardly shrinks, so it is left as it is. A sample of the rows decides."""
    sample = np.ascontiguousarray(values[:, ::32])
    if 2 * len(pyarrow.compress(sample, "lz4")) < sample.nbytes:
        content = pyarrow.compress(np.ascontiguousarray(values), "lz4", asbytes=True)
        if len(content) < values.nbytes:
            return content
    return values.tobytes()


def unpacked(
    job: Job, paths: Sequence[str], bands: int, dtype: str
) -> Iterator[tuple[Window, np.ndarray]]:
    """Each of the job's units begins with its window. An empty part is a tile with no data."""
    for path, (core, _) in zip(paths, job.units.values(), strict=True):
        if content := storage.read_bytes(path):
            shape = bands, *core.shape
            size = math.prod(shape) * np.dtype(dtype).itemsize
            values = content if len(content) == size else pyarrow.decompress(content, size, "lz4")
            yield core, np.frombuffer(values, dtype).reshape(shape)
