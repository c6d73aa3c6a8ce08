"""A map that the user already has, and what an extraction adds to it."""

from collections.abc import Mapping

import numpy as np
import shapely

from rsx_ray.errors import RsxError
from rsx_ray.geo import storage
from rsx_ray.geo.antimeridian import shift_points
from rsx_ray.geo.grid import WGS84, Grid, extent, reproject
from rsx_ray.geo.tiling import Tile
from rsx_ray.geo.vectors import VECTOR_SUFFIXES, Vectors, no_overlap, read_vectors, segments
from rsx_ray.graphs.graph import Graph
from rsx_ray.tasks.roads.classes import MAPPED_ROADS, OSM_MAPPED

FAR_DEG = 0.5  # a map this far from the area is of another place


def open_existing(paths: storage.Paths, crs: str | None) -> list[Vectors]:
    maps = []
    for file in storage.expand(paths, VECTOR_SUFFIXES, "existing map"):
        vectors = read_vectors(file, osm=OSM_MAPPED, crs=crs, attribute_filter=MAPPED_ROADS)
        lines = vectors.geometries[shapely.get_dimensions(vectors.geometries) == 1]
        if len(vectors.geometries) and not len(lines):
            raise RsxError(f"{file}: holds no lines. Give --existing the roads' centrelines.")
        maps.append(Vectors(file, vectors.crs, lines))
    if not any(len(vectors.geometries) for vectors in maps):
        raise RsxError(
            f"{maps[0].path}: holds no roads, so every extracted road would count as missing. "
            "Export the map again, or omit --existing."
        )
    return maps


def require_nearby(maps: list[Vectors], tiles: list[Tile], name: str) -> None:
    mapped = np.concatenate([vectors.lonlat() for vectors in maps])
    ground = np.concatenate([t.core.outline(WGS84) for t in tiles])
    if len(mapped) and len(ground):
        ours, theirs = (extent(shift_points(xy, ground[0, 0])) for xy in (ground, mapped))
        if (np.maximum(ours, theirs)[:2] > np.minimum(ours, theirs)[2:] + FAR_DEG).any():
            raise no_overlap(maps[0].path, mapped, name, ground)


def lacking(graphs: Mapping[Grid, Graph], maps: list[Vectors]) -> Graph:
    """What graphs in their grids' pixels have and the maps do not, in WGS 84."""
    from rsx_ray.graphs.missing import JOIN_M, missing_roads

    found = []
    for grid, graph in graphs.items():
        if not len(graph.edges):
            continue
        metres = graph.moved(grid.to_map(graph.xy))
        low, high = extent(metres.xy).reshape(2, 2) + np.array([[-JOIN_M], [JOIN_M]])
        lines = np.concatenate([reproject(segments(m.geometries), m.crs, grid.crs) for m in maps])
        near = ((lines.min(axis=1) < high) & (lines.max(axis=1) > low)).all(axis=1)
        added = missing_roads(metres, lines[near & np.isfinite(lines).all(axis=(1, 2))])
        found.append(added.moved(reproject(added.xy, grid.crs, WGS84)))
    return Graph.union(found)
