"""A map against the truth, on the mapped ground: scores, and what was missed and invented."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
import shapely
from geopandas import GeoDataFrame, GeoSeries

from rsx_ray.errors import RsxError
from rsx_ray.geo import storage
from rsx_ray.geo.antimeridian import shift_geometries
from rsx_ray.geo.grid import WGS84, Grid, reproject
from rsx_ray.geo.osm import is_osm_file
from rsx_ray.geo.vectors import (
    VECTOR_SUFFIXES,
    Vectors,
    no_overlap,
    read_vectors,
    segments,
)
from rsx_ray.graphs.export import RoadMap
from rsx_ray.graphs.graph import Graph
from rsx_ray.report.ground import areas_of
from rsx_ray.shapes import metrics
from rsx_ray.tasks.buildings import evaluation as buildings
from rsx_ray.tasks.buildings.footprints import read_footprints
from rsx_ray.tasks.pairing import result_files
from rsx_ray.tasks.roads import evaluation as roads
from rsx_ray.tasks.roads.classes import VISIBLE_ROADS
from rsx_ray.tasks.roads.existing import lacking
from rsx_ray.tasks.roads.labels import read_roads

Truth = storage.Paths | Mapping[str, storage.Paths]
Compared = tuple[dict[str, Any], dict[str, GeoDataFrame]]

EDGE_M = 2  # closes cracks between tiles, and keeps whole the roads that end on an edge
APART_M = 1e8  # areas are laid side by side on one plane
_MAPS = "[rbw]*.geojson"  # an extraction's roads, buildings or waste may be the truth
_TASKS_OF = {0: ["waste"], 1: ["roads"], 2: ["buildings", "waste"]}  # by dimension


@dataclass(frozen=True)
class _Area:
    """Both sides, cut to one area and in its metres."""

    crs: str
    truth: np.ndarray
    found: np.ndarray


def truth_by_task(truth: Truth, tasks: Collection[str]) -> dict[str, list[Vectors]]:
    """A file that is not given for a task goes to the one that its geometry fits."""
    given: Mapping[str, Any] = truth if isinstance(truth, Mapping) else {"": truth}
    by_task = defaultdict(list)
    for named, paths in given.items():
        if named and named not in tasks:
            raise RsxError(f"--truth {named}=: no folder holds {named}. Add its folder.")
        for file in result_files(paths, _MAPS, VECTOR_SUFFIXES):
            if is_osm_file(file):
                readers = {"roads": read_roads, "buildings": read_footprints}
                for task in sorted(readers.keys() & ([named] if named else tasks)):
                    by_task[task].append(readers[task](file))
                if readers.keys() & ([named] if named else tasks):
                    continue
                raise RsxError(f"{file}: is true of roads and buildings only. Give another file.")
            vectors = read_vectors(file, osm=("", ""), attribute_filter=VISIBLE_ROADS)
            if len(vectors.geometries):
                by_task[_task_of(vectors, [named] if named else tasks)].append(vectors)
    if not by_task:
        raise RsxError("--truth: holds no features. Check the path.")
    return by_task


def _task_of(truth: Vectors, tasks: Collection[str]) -> str:
    dimension = int(np.bincount(shapely.get_dimensions(truth.geometries)).argmax())
    fitting = [task for task in _TASKS_OF[dimension] if task in tasks]
    if len(fitting) > 1:
        raise RsxError(f"{truth.path}: say what it holds, as --truth buildings=PATH or waste=PATH.")
    if not fitting:
        raise RsxError(
            f"{truth.path}: holds {('points', 'lines', 'polygons')[dimension]}, which are no truth "
            f"for {' or '.join(sorted(tasks))}. Give lines for roads, and polygons otherwise."
        )
    return fitting[0]


def compared(task: str, truth: list[Vectors], found: GeoDataFrame, ground: list[dict]) -> Compared:
    """Areas of the `ground` that hold none of the truth do not count."""
    sides = truth, [Vectors("", WGS84, shift_geometries(found.geometry.to_numpy(), 0))]
    pieces = [(area["crs"], shapely.from_wkt(area["wkt"])) for area in ground]
    areas, placed = [], {}
    for crs, piece in areas_of(pieces):
        if crs not in placed:
            placed[crs] = [_indexed(side, crs, task) for side in sides]
        bound = piece.buffer(EDGE_M, join_style="mitre")
        bound = bound if task == "roads" else bound.buffer(-EDGE_M, join_style="mitre")
        area = _Area(crs, *(_cut(side, bound) for side in placed[crs]))
        areas += [area] if len(area.truth) else []
    if not areas:
        mapped = np.concatenate(
            [reproject(shapely.get_coordinates(p), c, WGS84) for c, p in pieces]
        )
        places = np.concatenate([file.lonlat() for file in truth])
        if not len(places):
            raise RsxError(f"{truth[0].path}: holds no {task}. Check --truth.")
        raise no_overlap(truth[0].path, places, f"the mapped {task}", mapped)
    return _roads(areas, truth[0].crs) if task == "roads" else _polygons(task, areas)


def _indexed(files: list[Vectors], crs: str, task: str) -> shapely.STRtree:
    shapes = np.concatenate([file.to_crs(crs) for file in files])
    wanted = [dimension for dimension, tasks in _TASKS_OF.items() if task in tasks]
    finite = np.isfinite(shapely.bounds(shapes)).all(axis=1)  # far ground may be off the projection
    shapes = shapes[np.isin(shapely.get_dimensions(shapes), wanted) & finite]
    broken = ~shapely.is_valid(shapes)
    shapes[broken] = shapely.make_valid(shapes[broken], method="structure", keep_collapsed=False)
    return shapely.STRtree(shapes)


def _cut(index: shapely.STRtree, bound: Any) -> np.ndarray:
    shapely.prepare(bound)
    shapes = index.geometries[np.sort(index.query(bound, "intersects"))]
    dimensions, crossing = shapely.get_dimensions(shapes), ~shapely.covers(bound, shapes)
    shapes[crossing] = shapely.intersection(shapes[crossing], bound)
    parts, owner = shapely.get_parts(shapes, return_index=True)
    return parts[shapely.get_dimensions(parts) == dimensions[owner]]


def _roads(areas: list[_Area], crs: str) -> Compared:
    """The evaluator scores the truth's extent in its own `crs`, so nothing beyond is invented."""
    differences = defaultdict(list)
    with TemporaryDirectory() as true_folder, TemporaryDirectory() as found_folder:
        for number, area in enumerate(areas):
            reference_x = reproject(shapely.get_coordinates(area.truth[0]), area.crs, crs)[0, 0]
            true, found = (
                GeoSeries(
                    shift_geometries(Vectors("", area.crs, side).to_crs(crs), reference_x, crs),
                    crs=crs,
                )
                for side in (area.truth, area.found)
            )
            for folder, lines in ((true_folder, true), (found_folder, found)):
                lines.to_frame("geometry").to_parquet(Path(folder, f"{number}.parquet"))
            box = true.total_bounds + np.array([-1, -1, 1, 1]) * 1e-8  # never flat
            within = found.clip_by_rect(*box).explode().to_crs(area.crs).to_numpy()
            grid = Grid(area.crs, 1)
            pairs = {"missed": (area.truth, area.found), "invented": (within, area.truth)}
            for kind, (these, others) in pairs.items():
                graph = Graph.from_segments(grid.to_pixels(segments(these)))
                differences[kind].append(lacking({grid: graph}, [Vectors("", area.crs, others)]))
        scores = _road_scores(true_folder, found_folder)
    tables = {
        kind: RoadMap.of(Graph.union(graphs)).roads[["length_m", "geometry"]]
        for kind, graphs in differences.items()
    }
    lengths = {f"{kind}_km": float(table.length_m.sum()) / 1000 for kind, table in tables.items()}
    return scores | lengths, tables


def _road_scores(truth: str, found: str) -> dict[str, Any]:
    with suppress(RsxError):  # the truth has no route that is long enough
        scores = roads.evaluate(truth, found, None, None, None, None, None)
        names = ("apls", "topo_precision", "topo_recall", "topo_f1", "protocol")
        return {name: scores[name] for name in names}
    return {"apls": None}


def _polygons(task: str, areas: list[_Area]) -> Compared:
    left: dict[str, list[GeoDataFrame]] = defaultdict(list)
    counts = np.zeros((2, 2), int)  # of each side: all, and matched
    for area in areas:
        true, found = area.truth, area.found
        if task == "buildings":
            true, found = (s[shapely.area(s) > buildings.MIN_AREA_M2] for s in (true, found))
            pairs = metrics.matches(true, found)
        else:
            pairs = shapely.STRtree(found).query(true, "intersects")
        for side, (kind, shapes) in enumerate((("missed", true), ("invented", found))):
            alone = np.delete(shapes, pairs[side])
            counts[side] += len(shapes), len(shapes) - len(alone)
            table = GeoDataFrame(
                {"area_m2": shapely.area(alone).round(2)}, geometry=alone, crs=area.crs
            )
            left[kind].append(table.to_crs(WGS84))
    tables = {kind: pd.concat(its, ignore_index=True) for kind, its in left.items()}
    if task == "buildings":
        scores = buildings.score(_side_by_side(areas, "truth"), _side_by_side(areas, "found"))
    else:
        recall, precision = (
            matched / total if total else None for total, matched in counts.tolist()
        )
        scores = {"precision": precision, "recall": recall}
    return scores | {kind: len(table) for kind, table in tables.items()}, tables


def _side_by_side(areas: list[_Area], side: str) -> np.ndarray:
    return np.concatenate(
        [
            shapely.transform(getattr(area, side), partial(np.add, (number * APART_M, 0)))
            for number, area in enumerate(areas)
        ]
    )
