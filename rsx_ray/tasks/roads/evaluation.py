"""Pair true and predicted files, and score them over the right areas."""

import logging
import posixpath
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from rsx_ray.errors import RsxError
from rsx_ray.geo import storage
from rsx_ray.geo.antimeridian import get_unwrapped_extent, unwrap_box
from rsx_ray.geo.grid import WGS84, extent, on_earth, outline, reproject
from rsx_ray.geo.scene import RASTER_SUFFIXES, Scene, inspect_scenes, locate
from rsx_ray.geo.tiling import get_data_outline
from rsx_ray.geo.vectors import VECTOR_SUFFIXES, no_overlap
from rsx_ray.graphs.apls import PROTOCOLS, Protocol, score_with_fitting_protocol
from rsx_ray.graphs.topo import topo
from rsx_ray.tasks.mask_scores import score_masks
from rsx_ray.tasks.pairing import Pair, name_of, pair_files, result_files
from rsx_ray.tasks.roads import pickles
from rsx_ray.tasks.roads.scored import Lines, ScoredArea

log = logging.getLogger(__name__)

Bounds = tuple[float, float, float, float]
FAR_M = 5000  # a prediction this far from the area is of another place
_BOUNDS_ORDER = "--bounds takes west, south, east and north, in that order."
_LINES = VECTOR_SUFFIXES | pickles.SUFFIXES
SCORES = (
    *("apls", "apls_truth_onto_predicted", "apls_predicted_onto_truth"),
    *("topo_precision", "topo_recall", "topo_f1"),
)


def evaluate(
    truth: storage.Paths,
    predicted: storage.Paths,
    protocol_name: str | None,
    bounds: Bounds | None,
    imagery: storage.Paths | None,
    margin_m: float | None,
    pixel_size_m: float | None,
) -> dict[str, Any]:
    if protocol_name is not None and protocol_name not in PROTOCOLS:
        raise RsxError(f"--protocol must be {' or '.join(PROTOCOLS)}, not {protocol_name!r}.")
    if bounds and not (unwrap_box(bounds)[2] > bounds[0] and bounds[1] < bounds[3]):
        raise RsxError(_BOUNDS_ORDER)
    if margin_m is not None and not margin_m >= 0:
        raise RsxError(f"--margin must be 0 or more metres, not {margin_m}.")
    true_files = result_files(truth, "roads.geojson", _LINES | RASTER_SUFFIXES)
    masks = all(storage.suffix(file) in RASTER_SUFFIXES for file in true_files)
    suffixes = RASTER_SUFFIXES if masks else _LINES
    found_files = result_files(predicted, "mask*.tif" if masks else "roads.geojson", suffixes)
    for file in true_files + found_files:
        if (storage.suffix(file) in RASTER_SUFFIXES) != masks:
            raise RsxError(f"{file}: lines are scored against lines, and masks against masks.")
    if masks:
        return score_masks(pair_files(true_files, found_files), bounds, imagery, margin_m or 0)

    protocols = {
        name: protocol if margin_m is None else replace(protocol, margin_m=margin_m)
        for name, protocol in PROTOCOLS.items()
        if protocol_name in (None, name)
    }
    scenes = _scenes(imagery, pixel_size_m, found_files) if imagery and not bounds else []
    if any(storage.suffix(file) in pickles.SUFFIXES for file in true_files + found_files):
        areas = _score_pictures(true_files, found_files, protocols, scenes)
    else:
        pairs = pair_files(true_files, found_files)
        if (bounds or scenes) and len(found_files) == 1:  # areas need not follow the truth's files
            pairs = [Pair(pairs[0].name, true_files, found_files)]
        areas = []
        for pair in pairs:
            lines = Lines.read(pair.truth), Lines.read(pair.predicted)
            its_scenes = _scenes_of(pair, scenes, len(pairs) > 1)
            areas += _score(pair.name, *lines, protocols, bounds, its_scenes)
    scored_areas = [area for area in areas if area["apls"] is not None]
    if not scored_areas:
        protocol = protocols[protocol_name or "small"]
        alternative = ", or use --protocol small" if protocol_name == "city" else ""
        raise RsxError(
            f"{true_files[0]}: has no route of {protocol.min_route_m:g} m that starts and ends "
            f"{protocol.margin_m:g} m inside the scored area. Check --bounds (in the truth's "
            f"CRS) or lower --margin{alternative}."
        )
    if sampled := any(area["sampled"] for area in areas):
        log.info("The graph is large, so routes and seeds were sampled.")
    means = {name: _mean([area[name] for area in areas]) for name in SCORES}
    if unscored_count := len(areas) - len(scored_areas):
        log.warning("%d of %d areas have no route to score by APLS.", unscored_count, len(areas))
    names = sorted({area["protocol"] for area in scored_areas})
    margins = {protocols[name].margin_m for name in names}
    settings = {
        "protocol": "+".join(names),
        "margin_m": margins.pop() if len(margins) == 1 else None,
        "sampled": sampled,
    }
    return means | settings | {"areas": areas}


def _mean(values: list[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return sum(known) / len(known) if known else None


def _scenes(imagery: storage.Paths, pixel_size_m: float | None, maps: list[str]) -> list[Scene]:
    scenes = inspect_scenes(storage.expand(imagery, RASTER_SUFFIXES, "imagery"))
    lost = [scene.path for scene in scenes if not scene.is_placed]
    if not lost:
        return scenes
    if pixel_size_m is None:
        raise RsxError(f"{lost[0]}: has no georeferencing. Give --pixel-size, or --bounds instead.")
    # A picture's place follows from the pictures before it.
    for run in filter(storage.exists, {f"{posixpath.dirname(path)}/run.json" for path in maps}):
        mapped = [
            p for p in storage.read_json(run)["inputs"] if storage.suffix(p) in RASTER_SUFFIXES
        ]
        if list(map(storage.stem, mapped)) != [storage.stem(scene.path) for scene in scenes]:
            raise RsxError(
                f"{run}: is of other pictures. Give the --imagery that it was made from."
            )
    return locate(scenes, pixel_size_m=pixel_size_m)


def _scenes_of(pair: Pair, scenes: list[Scene], by_name: bool) -> list[Scene]:
    named = [scene for scene in scenes if not by_name or name_of(scene.path) == pair.name]
    if scenes and not named:
        raise RsxError(f"{pair.truth[0]}: --imagery has no scene of this name.")
    return named


def _score_pictures(
    true_files: list[str],
    found_files: list[str],
    protocols: dict[str, Protocol],
    scenes: list[Scene],
) -> list[dict[str, Any]]:
    """Where either side is pickled graphs, each of which lies on its own picture."""

    def by_picture(files: list[str]) -> list[Lines]:
        if pickled := [file for file in files if storage.suffix(file) in pickles.SUFFIXES]:
            return [Lines([pickles.read_graph(*pair)]) for pair in pickles.paired(pickled, scenes)]
        return [Lines.read(files)] * len(scenes)

    sides = zip(scenes, by_picture(true_files), by_picture(found_files), strict=True)
    return [
        area
        for scene, truth, predicted in sides
        for area in _score(scene.path, truth, predicted, protocols, None, [scene], anywhere=True)
    ]


def _score(
    name: str,
    truth: Lines,
    predicted: Lines,
    protocols: dict[str, Protocol],
    bounds: Bounds | None,
    scenes: list[Scene],
    *,
    anywhere: bool = False,
) -> Iterator[dict[str, Any]]:
    areas = [ScoredArea(name_of(s.path), s.crs, extent(get_data_outline(s, s.crs))) for s in scenes]
    if bounds:
        areas = [ScoredArea(name, truth.crs, unwrap_box(bounds, truth.crs))]
        if areas[0].box[0] >= areas[0].box[2]:
            raise RsxError(_BOUNDS_ORDER)
        if not on_earth(reproject(outline(areas[0].box), truth.crs, WGS84)):
            raise RsxError(f"--bounds must be in the CRS of {truth.path}, {truth.crs[:40]}.")
    elif not scenes and truth.segments(truth.crs).size:
        areas = [
            ScoredArea(name, truth.crs, get_unwrapped_extent(truth.segments(truth.crs), truth.crs))
        ]
    if not areas:
        yield {"name": name, **dict.fromkeys(SCORES), "protocol": None, "sampled": False}
    for lines in (truth, predicted) if areas and not anywhere else ():
        if lines.segments(lines.crs).size and not any(a.near(lines, FAR_M)[0].size for a in areas):
            scored = np.array([reproject(outline(a.box), a.crs, WGS84) for a in areas])
            raise no_overlap(lines.path, lines.segments(WGS84), "the scored area", scored)

    for area in areas:
        graphs = area.graph(truth), area.graph(predicted)
        protocol_name, paths = score_with_fitting_protocol(*graphs, area.bounds_m, protocols)
        walks = topo(*graphs, area.bounds_m)
        values = (
            *(paths.mean, paths.truth_onto_predicted, paths.predicted_onto_truth),
            *((walks.precision, walks.recall, walks.f1) if walks else (None,) * 3),
        )
        sampled = paths.sampled or bool(walks and walks.sampled)
        yield {
            "name": area.name,
            **dict(zip(SCORES, values, strict=True)),
            "protocol": protocol_name,
            "sampled": sampled,
        }
