"""Score predicted footprints against true ones, by area and building by building."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import shapely

from rsx_ray.errors import RsxError
from rsx_ray.geo import storage
from rsx_ray.geo.antimeridian import add_wrapped_copies, query_lonlat
from rsx_ray.geo.grid import WGS84
from rsx_ray.geo.scene import RASTER_SUFFIXES, inspect_scenes
from rsx_ray.geo.tiling import get_data_outline
from rsx_ray.geo.vectors import VECTOR_SUFFIXES, Vectors, no_overlap
from rsx_ray.shapes import metrics
from rsx_ray.tasks.buildings.footprints import polygon_parts, read_footprints, reprojected, sites
from rsx_ray.tasks.pairing import result_files

MIN_AREA_M2 = 4.0
FAR_M = 5000  # a prediction this far from the truth is of another place


def evaluate(
    truth: storage.Paths,
    predicted: storage.Paths,
    area: storage.Paths | None,
    imagery: storage.Paths | None,
    min_area_m2: float,
) -> dict[str, Any]:
    if not min_area_m2 >= 0:
        raise RsxError(f"--min-area must be 0 or more square metres, not {min_area_m2}.")
    true_files, found_files = (
        [read_footprints(f) for f in result_files(paths, "buildings.geojson", VECTOR_SUFFIXES)]
        for paths in (truth, predicted)
    )
    limits = [_areas(area)] if area else []
    limits += [_extents(imagery)] if imagery else []
    path = true_files[0].path
    if not any(len(file.geometries) for file in true_files):
        raise RsxError(f"{path}: holds no buildings. Check --truth.")
    _require_near(found_files, true_files)

    true, found, *bounds = _in_degrees([true_files, found_files, *limits])
    for files, bound in zip(limits, bounds, strict=True):
        true, found = _clipped(true, bound), _clipped(found, bound)
        if not len(true):
            extents = shapely.get_coordinates(bound), _places(true_files)
            raise no_overlap(files[0].path, extents[0], f"any building of {path}", extents[1])
    true, found = _in_metres(true, found)
    if not (shapely.area(true) > min_area_m2).any():
        raise RsxError(
            f"{path}: has no building over {min_area_m2:g} m² in the scored area. "
            "Check --area and --imagery, or lower --min-area."
        )
    return score(true, found, min_area_m2)


def score(
    truth: np.ndarray, predicted: np.ndarray, min_area_m2: float = MIN_AREA_M2
) -> dict[str, Any]:
    """Of polygons in metres. All count by area; those over `min_area_m2` count as buildings."""
    true_m2, found_m2, both_m2 = metrics.covered_areas(truth, predicted)
    truth, predicted = (p[shapely.area(p) > min_area_m2] for p in (truth, predicted))
    (true, found), ious = metrics.scored_matches(truth, predicted)
    measures: dict[str, Callable[..., np.ndarray]] = {
        "matched_iou": lambda *_: ious,
        "c_iou": partial(metrics.c_iou, ious=ious),
        "polis_m": metrics.polis,
    }
    return {
        "precision": _share(both_m2, found_m2),
        "recall": _share(both_m2, true_m2),
        "iou": _share(both_m2, true_m2 + found_m2 - both_m2),
        "f1": _share(2 * len(true), len(truth) + len(predicted)),
        **{
            name: float(measure(truth[true], predicted[found]).mean()) if len(true) else None
            for name, measure in measures.items()
        },
        "true": len(truth),
        "predicted": len(predicted),
        "matched": len(true),
    }


def _share(part: float, whole: float) -> float:
    return min(float(part / whole), 1.0) if whole else 0.0


def _areas(paths: storage.Paths) -> list[Vectors]:
    files = list(map(read_footprints, storage.expand(paths, VECTOR_SUFFIXES, "areas")))
    if not any(len(file.geometries) for file in files):
        raise RsxError(f"{files[0].path}: holds no polygon. Give --area the ground to score.")
    return list(map(_densified, files))


def _extents(imagery: storage.Paths) -> list[Vectors]:
    scenes = inspect_scenes(storage.expand(imagery, RASTER_SUFFIXES, "imagery"))
    for scene in scenes:
        if not scene.is_placed:
            raise RsxError(f"{scene.path}: has no georeferencing. Give --area instead.")
    return [
        _densified(Vectors(s.path, s.crs, shapely.polygons([get_data_outline(s, s.crs)])))
        for s in scenes
    ]


def _densified(file: Vectors) -> Vectors:
    """With enough vertices that long edges keep their course in another CRS."""
    step = shapely.length(file.geometries) / 100
    return replace(file, geometries=shapely.segmentize(file.geometries, step))


def _places(files: list[Vectors]) -> np.ndarray:
    return np.concatenate([file.lonlat() for file in files])


def _require_near(files: list[Vectors], truth: list[Vectors]) -> None:
    places, true_places = _places(files), _places(truth)
    cell_deg = FAR_M / 111_000
    cells, true_cells = (
        shapely.points(np.unique((lonlat / cell_deg).round(), axis=0) * cell_deg)
        for lonlat in (places, true_places)
    )
    if len(places) and not query_lonlat(cells, true_cells, "dwithin", 1.5 * cell_deg).size:
        raise no_overlap(files[0].path, places, truth[0].path, true_places)


def _in_degrees(sides: list[list[Vectors]]) -> list[np.ndarray]:
    """Each side's polygons. One that crosses the antimeridian runs on past ±180°."""
    found = [np.concatenate([file.to_crs(WGS84) for file in files]) for files in sides]
    return [polygon_parts(polygons)[0] for polygons in found]


def _in_metres(truth: np.ndarray, predicted: np.ndarray) -> list[np.ndarray]:
    """Both on one plane, where sites that may be continents apart lie side by side."""
    polygons, east_m = np.concatenate([truth, predicted]), 0.0
    for members, crs in sites(polygons, WGS84):
        site = reprojected(polygons[members], WGS84, crs)
        x0, y0, x1, _ = shapely.total_bounds(site)
        polygons[members] = shapely.transform(site, partial(np.add, (east_m - x0, -y0)))
        east_m += x1 - x0 + 1
    return [polygon_parts(side)[0] for side in np.split(polygons, [len(truth)])]


def _clipped(polygons: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    """Polygons that lie wholly inside keep their vertices as they are."""
    bounds = metrics.dissolved(polygon_parts(add_wrapped_copies(bounds))[0])
    bound, inner = shapely.STRtree(polygons).query(bounds, "intersects")
    shapely.prepare(bounds)
    pieces, cut = polygons[inner], ~shapely.covers(bounds[bound], polygons[inner])
    pieces[cut] = shapely.intersection(pieces[cut], bounds[bound[cut]])
    return polygon_parts(pieces)[0]
