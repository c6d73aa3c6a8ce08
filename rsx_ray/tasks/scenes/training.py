"""What surveyed polygons, lines and points say of each class's pixels."""

import logging
import operator
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import reduce

import numpy as np
import shapely
from rasterio.features import rasterize

from rsx_ray.errors import RsxError
from rsx_ray.geo.features import read_features
from rsx_ray.geo.grid import Window, around
from rsx_ray.geo.scene import crs_name, gdal_env
from rsx_ray.geo.vectors import Vectors
from rsx_ray.tasks.scenes.likelihood import Moments
from rsx_ray.tasks.scenes.stack import Band, Pixels

log = logging.getLogger(__name__)

MAX_CLASSES = 255
ADVISED_PIXELS_PER_BAND = 10
LEAST_EIGENVALUE = 1e-8  # of a correlation matrix; below it, rounding decides the class


@dataclass(frozen=True)
class Training:
    vectors: Vectors
    labels: np.ndarray
    """For each geometry, an index into `names`."""
    names: list[str]


def read_training(path: str, field: str, layer: str | None) -> Training:
    """Classes are in order of value. Names that differ only in case or spacing are one class."""
    frame = read_features(path, osm=("multipolygons", "1 = 1"), layer=layer)
    fields = [name for name in frame.columns if name != "geometry"]
    alike = [name for name in fields if name.casefold() == field.casefold()]
    if not alike:
        raise RsxError(
            f"{path}: has no field {field!r}. Give --field one of: {', '.join(fields) or 'none'}."
        )
    column = frame[field if field in alike else alike[0]]
    texts = column.astype("string").fillna("").str.split().str.join(" ")
    if column.dtype.kind == "f":
        texts = texts.str.removesuffix(".0")
    usable = (texts != "").to_numpy(bool) & (shapely.get_num_coordinates(frame.geometry.array) > 0)
    if not usable.all():
        log.warning("%s: %d features have no class or no geometry.", path, (~usable).sum())
    spellings = {text.casefold(): text for text in reversed(texts[usable].tolist())}
    keys = sorted(spellings, key=lambda key: (int(key) if key.isdecimal() else np.inf, key))
    if not 2 <= len(keys) <= MAX_CLASSES:
        raise RsxError(
            f"{path}: the field {field!r} must name 2 to {MAX_CLASSES} classes, "
            f"and names {len(keys)}."
        )
    labels = np.array([keys.index(text.casefold()) for text in texts[usable]])
    parts, owners = shapely.get_parts(frame.geometry.to_numpy()[usable], return_index=True)
    vectors = Vectors(path, crs_name(frame.crs.to_wkt()), parts)
    return Training(vectors, labels[owners], [spellings[key] for key in keys])


def measure(
    training: Training, read: Callable[[Window], Pixels], cores: Sequence[Window]
) -> dict[int, Moments]:
    """By label. A polygon has the pixels whose centres it holds, unless another class has them."""
    grid, vectors = cores[0].grid, training.vectors
    shapes = shapely.transform(vectors.geometries, lambda xy: grid.from_crs(xy, vectors.crs))
    index = shapely.STRtree(np.where(np.isfinite(shapely.bounds(shapes)).all(axis=1), shapes, None))

    def in_tile(core: Window) -> tuple[dict[int, Moments], int]:
        near = index.query(core.box)
        if not len(near):
            return {}, 0
        window = core.overlap(around(shapely.get_coordinates(shapes[near]), grid).grown(1))
        near = near[np.argsort(training.labels[near])]
        moved = shapely.transform(shapes[near], lambda xy: xy - window.origin)
        burnt = list(zip(moved, training.labels[near] + 1, strict=True))
        with gdal_env():
            high, low = (rasterize(b, window.shape, dtype="uint8") for b in (burnt, burnt[::-1]))
            values, valid = read(window)
        chosen = np.flatnonzero(valid & (high > 0) & (high == low))
        labels, values = high.ravel()[chosen], values.reshape(len(values), -1)
        found = {int(n) - 1: Moments.of(values[:, chosen[labels == n]]) for n in np.unique(labels)}
        return found, int(np.count_nonzero(high != low))

    with ThreadPoolExecutor(4) as pool:
        tiles, disputed = zip(*pool.map(in_tile, cores), strict=True)
    if sum(disputed):
        log.warning("%s: %d pixels lie in two classes: left out.", vectors.path, sum(disputed))
    return {
        label: reduce(operator.add, (tile[label] for tile in tiles if label in tile))
        for label in set().union(*tiles)
    }


def checked(training: Training, found: dict[int, Moments], bands: Sequence[Band]) -> list[Moments]:
    """The classes in order, if a Gaussian can be fitted to each."""
    path, names = training.vectors.path, training.names
    counts = {name: found[i].count if i in found else 0 for i, name in enumerate(names)}

    def under(least: int) -> str:
        return ", ".join(f"{name!r} has {n}" for name, n in counts.items() if n < least)

    if few := under(len(bands) + 1):
        raise RsxError(
            f"{path}: too few training pixels with data: {few}. With {len(bands)} bands, a class "
            f"needs at least {len(bands) + 1}. Draw more or larger polygons inside the scene."
        )
    classes = [found[label] for label in range(len(names))]
    named = dict(zip((f"class {name!r}" for name in names), classes, strict=True))
    for whose, moments in ({"all classes": reduce(operator.add, classes)} | named).items():
        spread = np.sqrt(moments.scatter.diagonal())
        fix = "Leave it out" if whose not in named else "Add more varied polygons, or leave it out"
        if not spread.all():
            at, fault = int(spread.argmin()), f"is constant ({moments.mean[spread.argmin()]:g})"
        else:
            sizes, axes = np.linalg.eigh(moments.scatter / np.outer(spread, spread))
            if sizes[0] > LEAST_EIGENVALUE:
                continue
            at = int(np.flatnonzero(np.abs(axes[:, 0]) > 1e-3)[-1])
            fault = "is a copy or a mix of other bands"
        raise RsxError(
            f"{bands[at].path}: band {bands[at].number} {fault} over the training pixels of "
            f"{whose}. {fix}: --bands lists those to use."
        )
    if few := under(advised := ADVISED_PIXELS_PER_BAND * len(bands)):
        log.warning("%s: a class should have %d training pixels or more: %s.", path, advised, few)
    return classes
