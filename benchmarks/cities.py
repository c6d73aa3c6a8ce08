"""Maps from real traces alone, against each city's street map."""

from pathlib import Path

import numpy as np
import pandas as pd
import shapely
from scipy.spatial import KDTree

from benchmarks.measure import Rows
from rsx_ray import extract_roads, ingest_traces
from rsx_ray.geo.grid import WGS84, extent, reproject
from rsx_ray.geo.vectors import segments
from rsx_ray.graphs.graph import Graph, components, in_pieces
from rsx_ray.tasks.roads.labels import read_roads

CITIES = {
    "chicago": ("fixes.csv.gz", "EPSG:32616"),
    "berlin": ("fixes.csv.gz", "EPSG:32633"),
    "porto": ("trips.csv", "EPSG:32629"),
}
NEAR_M = 15


def _points(graph: Graph) -> tuple[np.ndarray, np.ndarray]:
    """Points at most a metre apart along the edges, and the length that each stands for."""
    counts = np.ceil(graph.lengths).astype(int)
    pieces, edge = in_pieces(graph.segments, counts)
    return pieces.mean(axis=1), (graph.lengths / counts)[edge]


def _near(points: np.ndarray, graph: Graph) -> np.ndarray:
    return KDTree(_points(graph)[0]).query(points, distance_upper_bound=NEAR_M)[0] <= NEAR_M


def scores(found: Graph, streets: Graph, fixes: np.ndarray) -> tuple[float, float, float]:
    """Precision, cover and connected, within the street map's bounding box."""
    box = extent(streets.xy)
    found = found.clipped(box)
    fixes = fixes[((fixes >= box[:2]) & (fixes <= box[2:])).all(axis=1)]
    points, metres = _points(found)
    parts = np.bincount(components(len(found.xy), found.edges)[found.edges[:, 0]], found.lengths)
    return (
        float(np.average(_near(points, streets), weights=metres)),
        float(_near(fixes[_near(fixes, streets)], found).mean()),
        float(parts.max() / parts.sum()),
    )


def read_graph(path: Path, crs: str) -> Graph:
    return Graph.from_segments(segments(read_roads(str(path)).to_crs(crs)))


def run(data: Path, scratch: Path) -> Rows:
    for city, (file, crs) in CITIES.items():
        folder, store, out = data / "traces" / city, scratch / f"{city}-store", scratch / city
        ingest_traces(folder / file, out=store, crs=crs)
        summary = extract_roads(traces=store, out=out)["summary"]
        fixes = reproject(pd.read_parquet(store, columns=["lon", "lat"]).to_numpy(), WGS84, crs)
        found, streets = (
            read_graph(p, crs) for p in (out / "roads.gpkg", folder / "streets.geojson")
        )
        figures = ", ".join(f"{score:.3f}" for score in scores(found, streets, fixes))
        yield f"{city}, precision, cover, connected", f"{figures} ({summary['length_km']:.0f} km)"
        points, metres = _points(found)
        mapped = shapely.concave_hull(shapely.multipoints(streets.xy), 0.05)
        inside = shapely.contains_xy(mapped, *points.T)
        precision = np.average(_near(points[inside], streets), weights=metres[inside])
        yield f"{city}, precision within the map's outline", f"{precision:.3f}"
