"""Layers of points, lines or polygons: chunks of neighbours, and pictures for wide views."""

import json
import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cv2
import geopandas
import numpy as np
import pandas as pd
import shapely

from rsx_ray.geo.grid import Grid, Window, extent
from rsx_ray.geo.tiling import cells_between
from rsx_ray.report.files import Layer, listed, on_map, put, script_json
from rsx_ray.report.pictures import SIDE_PX, Picture, drawn, pyramid
from rsx_ray.report.styles import STYLES, Style, bgra

UNITS = 2**31  # around the world: 2 cm each at the equator
WORLD_M = 2 * math.pi * 6_378_137
CHUNK_VERTICES = 12_000
ALWAYS_VECTORS = 120_000  # vertices; a layer with more gets pictures for wide views
PICTURE_M = 8
MAX_RANKED = 500


@dataclass(frozen=True)
class _Paths:
    """Some features' points, lines or rings."""

    xy: np.ndarray  # in `UNITS`
    sizes: np.ndarray  # each path's count of vertices
    owner: np.ndarray  # each path's feature

    @classmethod
    def of(cls, geometries: np.ndarray, is_area: bool) -> _Paths:
        paths, owner = shapely.get_parts(geometries, return_index=True)
        if is_area:
            paths, part = shapely.get_rings(paths, return_index=True)
            owner = owner[part]
        xy = np.rint(_placed(shapely.get_coordinates(paths)) * UNITS).astype(np.int64)
        return cls(xy, shapely.get_num_coordinates(paths), owner)


def features_layer(folder: Path, kind: str, table: geopandas.GeoDataFrame) -> Layer:
    """`table` is in WGS 84. If it has a `rank`, the page lists its first rows."""
    table = table[shapely.get_num_coordinates(table.geometry.to_numpy()) > 0]
    geometries, style = table.geometry.to_numpy(), STYLES[kind]
    values = pd.DataFrame(table.drop(columns="geometry"))
    dimensions, vertices = (
        shapely.get_dimensions(geometries),
        shapely.get_num_coordinates(geometries),
    )
    dimension, boxes = int(dimensions.max(initial=0)), shapely.bounds(geometries)
    colour = np.zeros(len(table), int)
    if style.by in values:
        colour = np.digitize(values[style.by].to_numpy(float, na_value=0), style.breaks)
    overview = None
    if dimension and vertices.sum() > ALWAYS_VECTORS:
        overview = _Overview(style, float(np.median(boxes[:, 1])), 1 if dimension == 1 else 0.5)

    chunks = []
    for rows in _neighbours(boxes[:, :2], vertices, np.arange(len(table))):
        for its in np.unique(dimensions[rows]).tolist():
            alike = rows[dimensions[rows] == its]
            paths = _Paths.of(geometries[alike], its == 2)
            chunks.append(_chunk(folder, paths, its, colour[alike], values.iloc[alike]))
            if overview:
                overview.add(paths, colour[alike])
    coarse = pyramid(folder, list(overview.pictures(folder))) if overview else []
    levels = [{"pixel_m": 0, "chunks": chunks}, *coarse]
    layer = {"kind": kind, "count": len(table), "dimension": dimension, "levels": levels}
    if "rank" in values:
        best = np.argsort(values["rank"].to_numpy(), kind="stable")[:MAX_RANKED]
        places = [extent(_placed(shapely.get_coordinates(shape))) for shape in geometries[best]]
        layer["ranked"] = _table(values.iloc[best]) | {"boxes": list(map(listed, places))}
    return layer


def _placed(lonlat: np.ndarray) -> np.ndarray:
    """Longitudes run on past 180°, so that what crosses it holds together."""
    xy = on_map(lonlat)
    xy[:, 0] -= np.rint(xy[:, 0] - xy[0, 0])
    return xy


def _neighbours(xy: np.ndarray, weights: np.ndarray, rows: np.ndarray) -> Iterator[np.ndarray]:
    """Halves the longer side until each group is light."""
    if len(rows) < 2 or weights[rows].sum() <= CHUNK_VERTICES:
        yield rows
        return
    places = xy[rows]
    order = np.argpartition(places[:, np.ptp(places, axis=0).argmax()], len(rows) // 2)
    for half in np.split(rows[order], [len(rows) // 2]):
        yield from _neighbours(xy, weights, half)


def _table(values: pd.DataFrame) -> dict[str, Any]:
    return json.loads(values.to_json(orient="split", index=False, default_handler=str))


def _chunk(
    folder: Path, paths: _Paths, dimension: int, colour: np.ndarray, values: pd.DataFrame
) -> dict[str, Any]:
    """A script, since a page that is opened as a file may load scripts but may not read files."""
    box = extent(paths.xy)
    content = {
        "dimension": dimension,
        "steps": np.diff(paths.xy, axis=0, prepend=[box[:2]]).ravel().tolist(),
        "sizes": paths.sizes.tolist(),
        "owner": paths.owner.tolist(),
        "colour": colour.tolist(),
        **_table(values),
    }
    script = f"document.currentScript.chunk={script_json(content)}"
    return {"file": put(folder, script.encode(), ".js"), "box": listed(box / UNITS)}


class _Overview:
    """Features drawn as thin lines, on web Mercator tiles."""

    def __init__(self, style: Style, latitude: float, alpha: float) -> None:
        self._colours = [bgra(colour, alpha) for colour in style.colours]
        self._grid = Grid("EPSG:3857", PICTURE_M / math.cos(math.radians(latitude)))
        self._tiles: dict[tuple[int, int], list[tuple[np.ndarray, int]]] = defaultdict(list)

    def add(self, paths: _Paths, colour: np.ndarray) -> None:
        xy = (paths.xy / UNITS - 0.5) * (WORLD_M / self._grid.resolution_m)
        path = np.repeat(np.arange(len(paths.sizes)), paths.sizes)
        first = np.flatnonzero(path[:-1] == path[1:])
        ends, colour = (
            np.stack([xy[first], xy[first + 1]], axis=1),
            colour[paths.owner[path[first]]],
        )
        low, high = (corner // SIDE_PX for corner in (ends.min(axis=1), ends.max(axis=1)))
        spans = pd.DataFrame(np.column_stack([low, high, colour]))
        for (*span, its), rows in spans.groupby(list(spans)).indices.items():
            for row, col in cells_between(np.array(span[:2]), np.array(span[2:]), 1):
                sixteenths = (ends[rows] - (col * SIDE_PX + 0.5, row * SIDE_PX + 0.5)) * 16
                self._tiles[row, col].append((sixteenths.astype(np.int32), int(its)))

    def pictures(self, folder: Path) -> Iterator[Picture]:
        for (row, col), batches in self._tiles.items():
            canvas = np.zeros((SIDE_PX, SIDE_PX, 4), np.uint8)
            for lines, colour in batches:
                cv2.polylines(canvas, lines, False, self._colours[colour], 1, cv2.LINE_8, shift=4)
            window = Window(self._grid, row * SIDE_PX, col * SIDE_PX, SIDE_PX, SIDE_PX)
            yield drawn(folder, window, canvas)
