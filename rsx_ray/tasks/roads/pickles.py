"""The graphs of the City-scale benchmark and its SpaceNet copy: pickled neighbour dictionaries."""

import io
import pickle
import re
from collections import OrderedDict, defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
import shapely

from rsx_ray.errors import RsxError
from rsx_ray.geo import storage
from rsx_ray.geo.scene import Scene
from rsx_ray.geo.vectors import Vectors

SUFFIXES = frozenset({".p", ".pickle", ".pkl"})
_ROWS_FROM_BELOW = "__gt_graph"  # in the names of the SpaceNet copy


class _NumberType:
    """Stands in for `numpy.dtype`, so that none of numpy's own unpickling runs."""

    def __init__(self, code: str, *_: object) -> None:
        if not re.fullmatch(r"[iuf][1248]", code):
            raise pickle.UnpicklingError(f"it holds numpy values of type {code!r}")
        self.code, self.order = code, "<"

    def __setstate__(self, state: Sequence[Any]) -> None:
        self.order = ">" if state[1] == ">" else "<"


def _number(kind: _NumberType, data: bytes | str) -> float:
    raw = data.encode("latin1") if isinstance(data, str) else data  # Python 2 wrote bytes as str
    return np.frombuffer(raw, kind.order + kind.code).item()


_ALLOWED: dict[tuple[str, str], Any] = {
    ("numpy", "dtype"): _NumberType,
    ("numpy.core.multiarray", "scalar"): _number,
    ("numpy._core.multiarray", "scalar"): _number,
    ("_codecs", "encode"): lambda text, _: text,
    ("collections", "defaultdict"): defaultdict,
    ("collections", "OrderedDict"): OrderedDict,
    **{(module, t.__name__): t for module in ("builtins", "__builtin__") for t in (list, set)},
}


class _Restricted(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if (module, name) not in _ALLOWED:
            raise pickle.UnpicklingError(f"it would run {module}.{name}, which is not allowed")
        return _ALLOWED[module, name]


def picture_name(scene: Scene) -> str:
    return re.sub(r"(_sat|__rgb)$", "", storage.stem(scene.path).lower())


def paired(files: Sequence[str], scenes: Sequence[Scene]) -> list[tuple[Scene, str]]:
    """Each picture with the one file whose name starts as its own does. Other files are unused."""
    by_name = defaultdict(list)
    for file in files:
        stem = storage.stem(file).lower()
        for end in re.finditer("_|$", stem):
            by_name[stem[: end.start()]].append(file)
    if not scenes:
        raise RsxError(f"{files[0]}: is in a picture's pixels. Give that picture as the imagery.")
    for scene in scenes:
        if len(found := by_name[picture_name(scene)]) != 1:
            have = f"{' and '.join(found[:2])} both do" if found else "none does"
            raise RsxError(
                f"{scene.path}: needs one pickled graph whose name starts with "
                f"{picture_name(scene)}_, and {have}. Choose the graphs with a glob."
            )
    return [(scene, by_name[picture_name(scene)][0]) for scene in scenes]


def read_graph(scene: Scene, path: str) -> Vectors:
    """{(row, column): [(row, column), ...]} as lines on its picture's ground."""
    data = storage.read_bytes(path)
    try:
        neighbours = _Restricted(io.BytesIO(data), encoding="latin1").load()
        pairs = {tuple(sorted([a, tuple(b)])) for a, near in neighbours.items() for b in near}
        xy = np.array(sorted(pairs), float).reshape(len(pairs), 2, 2)[..., ::-1]
        if not np.isfinite(xy).all():
            raise ValueError("a position is not a number")
    except Exception as error:  # a damaged pickle can raise nearly anything
        raise RsxError(
            f"{path}: is not a pickled dictionary from (row, column) to neighbours ({error})."
        ) from error
    if _ROWS_FROM_BELOW in storage.stem(path):
        xy = xy * (1, -1) + (0, scene.height)
    lines = shapely.linestrings(scene.to_crs(xy + 0.5, scene.crs))
    return Vectors(path, scene.crs, np.asarray(lines, object).reshape(-1))
