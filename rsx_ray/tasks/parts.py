"""The file that holds one tile's part of the map."""

import io
import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any
from zipfile import BadZipFile, ZipFile

import cv2
import numpy as np
import pyarrow
from safetensors import SafetensorError
from safetensors.numpy import load, save

from rsx_ray.errors import RsxError
from rsx_ray.geo import storage
from rsx_ray.geo.grid import Window
from rsx_ray.report.ground import valid_cells
from rsx_ray.report.overlay import preview

PART_VERSION = 6  # in every key: raise it when the same tile would give another part
FAINT = 3  # lower probabilities, of 255, are stored as 0, which keeps masks small


def encode(window: Window, rgba: np.ndarray, probability: np.ndarray, **arrays: Any) -> bytes:
    """`arrays` are the task's own, and small."""
    mask = cv2.threshold(probability, FAINT - 1, 0, cv2.THRESH_TOZERO)[1]
    alpha = cv2.extractChannel(rgba, 3)
    return _pack(
        box=np.array([window.row, window.col, window.height, window.width]),
        valid_px=np.array(cv2.countNonZero(alpha)),
        valid_cells=valid_cells(alpha),
        mask=np.frombuffer(pyarrow.compress(mask, "zstd"), np.uint8),
        preview=preview(rgba),
        **arrays,
    )


def _pack(**arrays: Any) -> bytes:
    file = io.BytesIO()
    with ZipFile(file, "w") as archive:
        for name, values in arrays.items():
            archive.writestr(name, save({name: np.array(values, order="C")}))
    return file.getvalue()


BLANK = _pack(box=np.zeros(4, int))


@contextmanager
def _open(path: str) -> Iterator[Callable[[str], np.ndarray]]:
    try:
        with storage.accessing(path) as fs, fs.open(path) as file, ZipFile(file) as archive:
            yield lambda name: load(archive.read(name))[name]
    except (BadZipFile, EOFError, KeyError, SafetensorError) as error:
        raise RsxError(f"{path}: is damaged. Remove it and run again.") from error


@dataclass(frozen=True)
class Part:
    """A finished tile. Its pixels stay in the file until they are asked for."""

    path: str
    core: Window
    window: Window  # the part of the core with data
    valid_px: int
    arrays: dict[str, np.ndarray]

    @classmethod
    def read(cls, path: str, core: Window, names: Iterable[str]) -> Part | None:
        """None for a tile that turned out to be blank."""
        with _open(path) as array:
            window = Window(core.grid, *array("box").tolist())
            if not window.width:
                return None
            arrays = {name: array(name) for name in names}
            return cls(path, core, window, int(array("valid_px")), arrays)

    def mask(self) -> np.ndarray:
        with _open(self.path) as array:
            values = pyarrow.decompress(array("mask"), math.prod(self.window.shape), "zstd")
        return np.frombuffer(values, np.uint8).reshape(self.window.shape)

    def preview(self) -> np.ndarray:
        with _open(self.path) as array:
            return array("preview")
