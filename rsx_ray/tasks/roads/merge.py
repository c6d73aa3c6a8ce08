"""Merge tiles' parts into the outputs."""

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any

import geopandas
import numpy as np
import shapely

from rsx_ray.geo.area import Area
from rsx_ray.geo.grid import WGS84, Grid
from rsx_ray.geo.tiling import Tile
from rsx_ray.geo.vectors import Vectors, segments
from rsx_ray.graphs.crossings import crossings
from rsx_ray.graphs.decode import Decoder
from rsx_ray.graphs.export import WRITERS, RoadMap
from rsx_ray.graphs.graph import Graph
from rsx_ray.graphs.stitch import stitch
from rsx_ray.tasks import merging
from rsx_ray.tasks.base import MergeResult
from rsx_ray.tasks.parts import Part
from rsx_ray.tasks.plausibility import Expectation, Features, list_notices
from rsx_ray.tasks.roads.existing import lacking

FORMATS = (*WRITERS, *merging.SHARED_FORMATS)
EXPECTATION = Expectation("km of road", min_per_km2=0.5, min_confidence=0.55)
_GRAPH = ("xy", "edges", "confidence")


def merge(
    tiles: list[Tile],
    decoder: Decoder,
    formats: list[str],
    with_traffic: bool,
    existing: list[Vectors],
    area: Area | None,
    if_blank: str,
    paths: Sequence[str],
    folder: Path,
) -> MergeResult:
    dropped_m: dict[str, float] = {}
    with ThreadPoolExecutor(4) as pool:
        names = [*_GRAPH, "overpasses", *(["probes", "density"] if with_traffic else [])]
        parts = merging.read_parts(pool, paths, (tile.core for tile in tiles), names, if_blank)
        # The rasters compress outside the GIL while the graph is put together.
        pending = merging.write_masks(pool, parts, folder) if "mask" in formats else []
        graphs = {
            grid: _joined(group, decoder, not tiles[0].scenes, area, dropped_m)
            for grid, group in merging.by_grid(parts).items()
        }
        pending += merging.write_pictures(pool, parts, graphs, folder) if "png" in formats else []
        lonlat = [g.moved(grid.to_crs(g.xy, WGS84)) for grid, g in graphs.items()]
        roads = RoadMap.of(Graph.union(lonlat))
        roads = _with_traffic(roads, parts) if with_traffic else roads
        parted = decoder.method == "gte" or any(len(part.arrays["overpasses"]) for part in parts)
        tables = {"roads": roads.roads, "overpasses": overpasses(graphs if parted else {})}
        added = {}
        if existing:
            missing = RoadMap.of(lacking(graphs, existing))
            WRITERS["geojson"](missing, folder / "missing_roads.geojson")
            added = {"missing_km": float(missing.roads.length_m.sum()) / 1000}
            tables["missing_roads"] = missing.roads
        if "report" in formats:
            shown = {kind: table.copy() for kind, table in tables.items()}
            imaged = bool(tiles[0].scenes)
            pending.append(pool.submit(merging.write_report, parts, shown, folder, imaged=imaged))
        for name in WRITERS.keys() & formats:
            WRITERS[name](roads, folder / f"roads.{name}")
        for task in pending:
            task.result()
    summary = {
        "area_km2": merging.area_km2(parts),
        "roads": len(roads.roads),
        "junctions": int(np.sum(roads.chains.graph.degrees > 2)),
        "overpasses": len(tables["overpasses"]),
        "length_km": float(roads.roads.length_m.sum()) / 1000,
        **added,
    }
    lengths_km = {
        grid: Features(
            graph.segments.mean(axis=1), graph.lengths * grid.resolution_m / 1000, graph.confidence
        )
        for grid, graph in graphs.items()
    }
    dropped = {f"{name}_km": round(length_m / 1000, 3) for name, length_m in dropped_m.items()}
    return MergeResult(summary, dropped, list_notices(tiles, parts, lengths_km, EXPECTATION))


def overpasses(graphs: Mapping[Grid, Graph]) -> geopandas.GeoDataFrame:
    """The points where roads cross without meeting, in WGS 84."""
    lonlat = [grid.to_crs(crossings(graph).xy, WGS84) for grid, graph in graphs.items()]
    points = shapely.points(np.concatenate([np.empty((0, 2)), *lonlat]))
    return geopandas.GeoDataFrame(geometry=points, crs=WGS84)


def _with_traffic(roads: RoadMap, parts: list[Part]) -> RoadMap:
    from rsx_ray.graphs import traffic

    graph, placed = roads.chains.graph, []
    for grid, group in merging.by_grid(parts).items():
        with np.errstate(invalid="ignore"):
            on_grid = graph.moved(grid.from_crs(graph.xy, WGS84))
        probes = np.concatenate([part.arrays["probes"] for part in group])
        chains = replace(roads.chains, graph=on_grid)
        placed.append(traffic.on_roads(chains, probes, grid.resolution_m))
    return roads.with_traffic(*traffic.attributes(len(roads.chains), np.concatenate(placed)))


def _joined(
    parts: list[Part],
    decoder: Decoder,
    from_traces: bool,
    area: Area | None,
    dropped_m: dict[str, float],
) -> Graph:
    core = parts[0].core
    graph = stitch(
        [Graph(*(part.arrays[name] for name in _GRAPH)) for part in parts],
        core.width,
        decoder,
        core.grid.resolution_m,
        from_traces=from_traces,
        overpasses=[part.arrays["overpasses"] for part in parts],
        dropped_m=dropped_m,
    )
    return _within(graph, area.on_grid[core.grid]) if area else graph


def _within(graph: Graph, polygons: Any) -> Graph:
    shapely.prepare(polygons)
    lines = shapely.linestrings(graph.segments)
    inside = shapely.covers(polygons, lines)
    crossing = np.flatnonzero(~inside & shapely.intersects(polygons, lines))
    pieces, owner = shapely.get_parts(lines[crossing] & polygons, return_index=True)
    owner = np.repeat(crossing[owner], (shapely.get_num_points(pieces) - 1).clip(0))
    cut = Graph.from_segments(segments(pieces), graph.confidence[owner])
    return Graph.union([graph.keeping(inside), cut])
