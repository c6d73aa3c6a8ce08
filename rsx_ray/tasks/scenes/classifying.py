"""A class map of a scene or a mosaic, from a few surveyed polygons or points."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import shapely

from rsx_ray.errors import RsxError
from rsx_ray.geo import storage
from rsx_ray.geo.area import NamedArea
from rsx_ray.geo.cog import Layout
from rsx_ray.geo.grid import WGS84, Window, enclosing, extent
from rsx_ray.geo.scene import pixels_of
from rsx_ray.geo.vectors import no_overlap
from rsx_ray.tasks.scenes import product
from rsx_ray.tasks.scenes.legend import colours_for
from rsx_ray.tasks.scenes.likelihood import Gaussians, Moments, jeffries_matusita
from rsx_ray.tasks.scenes.stack import Pixels, Stack, open_stacks, reach
from rsx_ray.tasks.scenes.training import checked, measure, read_training

KIND = "classify"
COST = 0.1
Priors = str | Mapping[str, float]


@dataclass(frozen=True)
class Mosaic:
    """Stacks of the same bands, each with where it lies on one grid."""

    stacks: tuple[tuple[Stack, Window], ...]

    @cached_property
    def _index(self) -> shapely.STRtree:
        return shapely.STRtree([place.box for _, place in self.stacks])

    def read(self, window: Window) -> Pixels:
        """Where stacks overlap, the first with data wins."""
        first = self.stacks[0][0]
        if len(self.stacks) == 1:
            return first.read(window)
        values = np.zeros((len(first.bands), *window.shape), first.dtype)
        valid = np.zeros(window.shape, bool)
        for at in sorted(self._index.query(window.box)):
            stack, place = self.stacks[at]
            if all((part := window.overlap(place)).shape):
                (more, has), (rows, cols) = stack.read(part), window.slices(part)
                np.copyto(values[:, rows, cols], more, where=~valid[rows, cols])
                valid[rows, cols] |= has
        return values, valid


def plan_classes(
    paths: storage.Paths,
    out: str,
    *,
    training: str,
    field: str,
    layer: str | None,
    priors: Priors,
    bands: Sequence[int] | None,
    area: NamedArea | None,
) -> product.Product:
    stacks = open_stacks(paths, "imagery", but=out)
    inputs = [path for stack in stacks for scene in stack.scenes for path in scene.paths]
    mosaic = _mosaic([stack.keeping(bands) for stack in stacks] if bands is not None else stacks)
    first, whole = mosaic.stacks[0][0], enclosing([place for _, place in mosaic.stacks])
    window, inside = product.clip(whole, area, inputs[0])

    def cores(of: Window) -> list[Window]:
        size = len(first.bands) * first.dtype.itemsize
        shape = product.tile_shape(of, size, striped=first.striped and len(stacks) == 1)
        return product.tiles_of(of, shape, [place for _, place in mosaic.stacks])

    surveyed = read_training(training, field, layer)
    names, found = surveyed.names, measure(surveyed, mosaic.read, cores(whole))
    own, lonlat = surveyed.vectors.lonlat(), whole.outline(WGS84)
    if not found and not shapely.box(*extent(lonlat)).intersects(shapely.multipoints(own)):
        raise no_overlap(training, own, inputs[0], lonlat)
    classes = checked(surveyed, found, first.bands)
    shares = _shares(priors, names, classes)

    legend = dict(enumerate(zip(names, colours_for(names), strict=True), 1))
    tags = product.marked(KIND) | {f"CLASS_{value}": name for value, (name, _) in legend.items()}
    layout = Layout("uint8", 0, names=["class"], tags=tags, legend=legend)
    make = _Classifier(mosaic, Gaussians.fit(classes, shares))
    report = {
        "scenes": len(stacks),
        "bands": list(map(str, first.bands)),
        "classes": [
            {"value": value, "name": name, "training_pixels": moments.count, "prior": float(share)}
            for value, name, moments, share in zip(legend, names, classes, shares, strict=True)
        ],
        "separability": {
            name: {
                other: jeffries_matusita(a, b)
                for other, b in zip(names, classes, strict=True)
                if other != name
            }
            for name, a in zip(names, classes, strict=True)
        },
    }
    job = product.tiled_job("Classifying tiles", make, cores(window), inside, 0, COST)
    return product.Product(job, window, layout, inputs, report)


@dataclass(frozen=True)
class _Classifier:
    mosaic: Mosaic
    gaussians: Gaussians

    def __call__(self, core: Window) -> Pixels:
        values, valid = self.mosaic.read(core)
        return self.gaussians.classify(values)[None], valid


def _mosaic(stacks: list[Stack]) -> Mosaic:
    first = stacks[0]
    for stack in stacks:
        if (len(stack.bands), stack.dtype) != (len(first.bands), first.dtype):
            raise RsxError(
                f"{stack.scenes[0].path}: its scene has {len(stack.bands)} bands of {stack.dtype}, "
                f"and that of {first.scenes[0].path} has {len(first.bands)} of {first.dtype}. "
                "The scenes of a mosaic need the same bands. Classify them one by one."
            )
    grid = pixels_of(first.finest).grid
    return Mosaic(tuple((stack, reach(stack.finest, grid)) for stack in stacks))


def _shares(priors: Priors, names: list[str], classes: list[Moments]) -> np.ndarray:
    if priors in ("equal", "training"):
        weights = [1.0 if priors == "equal" else moments.count for moments in classes]
        return np.array(weights) / sum(weights)
    pairs = (
        [part.rpartition("=")[::2] for part in priors.split(",")]
        if isinstance(priors, str)
        else list(priors.items())
    )
    try:
        given = {str(name).strip().casefold(): float(weight) for name, weight in pairs}
    except ValueError:
        given = {}
    weights = [given.get(name.casefold(), 0) for name in names]
    if len(pairs) != len(names) or not all(0 < weight < math.inf for weight in weights):
        example = ",".join(f"{name}=1" for name in names)
        raise RsxError(
            f"--priors must be equal, training, or a weight above 0 for each class: {example}."
        )
    return np.array(weights) / sum(weights)
