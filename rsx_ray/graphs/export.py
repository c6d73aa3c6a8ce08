"""A road graph in the formats of QGIS, GeoParquet readers, OSMnx and OSM tools."""

import io
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import geopandas
import numpy as np
import pandas as pd
import shapely

from rsx_ray.geo.antimeridian import shift_points
from rsx_ray.geo.grid import WGS84, ground_distance_m
from rsx_ray.graphs.graph import Chains, Graph

ID_CELL_DEG = 3e-6  # a third of a metre; ids then fit the 53 bits that JSON readers keep
DECIMALS = 7
MAX_WAY_NODES = 2000  # OpenStreetMap's limit
BATCH_ROADS = 50_000
XML_HEADER = '<?xml version="1.0" encoding="UTF-8"?>'


def node_ids(lonlat: np.ndarray) -> np.ndarray:
    """Ids that depend on position alone, so that they are the same on every run.

    Longitudes 180 and −180 have the same id, so a road that is cut there stays connected.
    """
    cells = np.floor((lonlat + np.array([180, 90])) % 360 / ID_CELL_DEG).astype(np.int64)
    return cells[:, 0] * round(180 / ID_CELL_DEG + 1) + cells[:, 1]


def _split_at_antimeridian(graph: Graph) -> Graph:
    """Cut edges at 180°, into a vertex at 180 on the west side and one at −180 on the east."""
    if not (np.abs(graph.xy[:, 0]) > 179).any():
        return graph
    segments = graph.segments
    longitudes = segments[..., 0]
    is_on_meridian = np.abs(longitudes) == 180
    longitudes[is_on_meridian] = np.copysign(180, longitudes[:, ::-1])[is_on_meridian]
    crosses = np.abs(longitudes[:, 0] - longitudes[:, 1]) > 180
    start, end = segments[crosses].transpose(1, 0, 2)
    meridian = np.copysign(180, start[:, 0])
    step = shift_points(end, start[:, 0]) - start
    latitude = (start[:, 1] + step[:, 1] * (meridian - start[:, 0]) / step[:, 0]).round(DECIMALS)
    first_halves = np.stack([start, np.column_stack([meridian, latitude])], axis=1)
    second_halves = np.stack([np.column_stack([-meridian, latitude]), end], axis=1)
    return Graph.from_segments(
        np.concatenate([segments[~crosses], first_halves, second_halves]),
        np.concatenate([graph.confidence[~crosses], np.tile(graph.confidence[crosses], 2)]),
    )


@dataclass(frozen=True)
class RoadMap:
    """A graph in WGS 84, and a table with a row for each of its chains."""

    chains: Chains
    roads: geopandas.GeoDataFrame

    @classmethod
    def of(cls, graph: Graph) -> "RoadMap":
        lonlat = shift_points(graph.xy, 0).round(DECIMALS)
        # A vertex in the id cell of a cut would share its id, so it becomes the cut.
        lonlat[np.abs(lonlat[:, 0]) > 180 - ID_CELL_DEG, 0] = 180
        graph = graph.moved(lonlat)
        graph = graph.merged(np.unique(node_ids(graph.xy), return_inverse=True)[1])
        return cls._tabled(_split_at_antimeridian(graph).chains())

    def with_traffic(self, columns: pd.DataFrame, backward: np.ndarray) -> "RoadMap":
        """One-way roads are turned to run from `u` to `v`."""
        turned = self._tabled(self.chains.turned(backward))
        table = turned.roads.join(columns)
        return RoadMap(turned.chains, table[[*table.columns.drop("geometry"), "geometry"]])

    @property
    def oneway(self) -> np.ndarray:
        stated = self.roads.get("oneway", pd.Series(False, self.roads.index))
        return stated.to_numpy(bool, na_value=False)

    @classmethod
    def _tabled(cls, chains: Chains) -> "RoadMap":
        graph = chains.graph
        metres = ground_distance_m(*graph.segments.transpose(1, 0, 2))
        length_m = chains.total(metres)
        u, v = node_ids(graph.xy)[chains.ends].T
        along, chain = chains.vertices()
        columns = {
            "u": u,
            "v": v,
            "length_m": length_m.round(2),
            "confidence": (chains.total(metres * graph.confidence) / length_m).round(3),
        }
        lines = shapely.linestrings(graph.xy[along], indices=chain) if len(chains) else []
        return cls(chains, geopandas.GeoDataFrame(columns, geometry=lines, crs=WGS84))


def _batches(table: geopandas.GeoDataFrame) -> Iterator[geopandas.GeoDataFrame]:
    return (table.iloc[at : at + BATCH_ROADS] for at in range(0, len(table), BATCH_ROADS))


def _geojson(roads: RoadMap) -> Iterator[str]:
    yield '{"type":"FeatureCollection","name":"roads","features":['
    comma = ""
    for batch in _batches(roads.roads):
        values = batch.drop(columns="geometry").to_json(orient="records", lines=True).splitlines()
        for properties, line in zip(values, shapely.to_geojson(batch.geometry.array), strict=True):
            yield f'{comma}{{"type":"Feature","properties":{properties},"geometry":{line}}}'
            comma = ","
    yield "]}"


def _geopackage(roads: RoadMap, path: Path) -> None:
    # Through memory, because GDAL does not report a disk that fills as it closes the file.
    file = io.BytesIO()
    roads.roads.to_file(file, "GPKG", layer="roads", geometry_type="LineString", use_arrow=True)
    path.write_bytes(file.getbuffer())


def _geoparquet(roads: RoadMap, path: Path) -> None:
    roads.roads.to_parquet(path, index=False)


_GRAPHML_KEYS = {
    "graph": ["crs", "simplified"],
    "node": ["x", "y", "street_count"],
    "edge": ["osmid", "highway", "oneway", "reversed", "length", "confidence", "geometry"],
}
_TRAFFIC = ["trace_count", "speed_kmh"]


def _optional(roads: RoadMap, template: str) -> list[str]:
    """For each road, the template filled with each traffic value that it has."""
    names = [name for name in _TRAFFIC if name in roads.roads]
    columns = [
        ["" if pd.isna(value) else template.format(name, value) for value in roads.roads[name]]
        for name in names
    ]
    return list(map("".join, zip([""] * len(roads.roads), *columns, strict=True)))


def edge_keys(table: pd.DataFrame) -> pd.Series:
    """Roads between the same two nodes are told apart by a key; a loop takes two."""
    u, v = table.u.to_numpy(), table.v.to_numpy()
    return table.groupby([np.minimum(u, v), np.maximum(u, v)]).cumcount() * (1 + (u == v))


def _graphml(roads: RoadMap) -> Iterator[str]:
    """As OSMnx saves graphs: directed, two-way roads both ways, and every value a string."""
    yield XML_HEADER
    yield '<graphml xmlns="http://graphml.graphdrawing.org/xmlns">'
    for owner, names in _GRAPHML_KEYS.items():
        for name in [*names, *(_TRAFFIC if owner == "edge" and "oneway" in roads.roads else ())]:
            yield f'<key id="{name}" for="{owner}" attr.name="{name}" attr.type="string"/>'
    graph_data, node_data, edge_data = (
        "".join(f'<data key="{name}">{{}}</data>' for name in names)
        for names in _GRAPHML_KEYS.values()
    )
    yield f'<graph edgedefault="directed">{graph_data.format("epsg:4326", True)}'

    graph, nodes = roads.chains.graph, np.unique(roads.chains.ends)
    ids, first, inverse = np.unique(
        node_ids(graph.xy[nodes]), return_index=True, return_inverse=True
    )
    street_counts = np.bincount(inverse, graph.degrees[nodes]).astype(int)
    columns = ids, *graph.xy[nodes[first]].T, street_counts
    for node, *values in zip(*(column.tolist() for column in columns), strict=True):
        yield f'<node id="{node}">{node_data.format(*values)}</node>'

    table = roads.roads.assign(key=edge_keys(roads.roads))
    traffic = _optional(roads, '<data key="{}">{}</data>')
    for batch in _batches(table.assign(oneway=roads.oneway, traffic=traffic)):
        lines = batch.geometry.to_numpy()
        there, back = (shapely.to_wkt(g, DECIMALS) for g in (lines, shapely.reverse(lines)))
        rows = batch[["u", "v", "key", "oneway", "traffic", "length_m", "confidence"]].itertuples()
        for (index, u, v, key, oneway, more, *values), *wkt in zip(rows, there, back, strict=True):
            for reverse, (a, b, k) in enumerate(
                [(u, v, key), (v, u, key + (u == v))][: 2 - oneway]
            ):
                data = edge_data.format(index, "road", oneway, bool(reverse), *values, wkt[reverse])
                yield f'<edge source="{a}" target="{b}" id="{k}">{data}{more}</edge>'
    yield "</graph></graphml>"


def _osm(roads: RoadMap) -> Iterator[str]:
    """Negative ids mark new objects, so that no editor mistakes them for mapped ones."""
    yield XML_HEADER
    yield '<osm version="0.6" generator="rsx-ray" upload="false">'
    for node, (lon, lat) in enumerate(roads.chains.graph.xy, 1):
        yield f'<node id="-{node}" lat="{lat:.7f}" lon="{lon:.7f}"/>'
    along, _ = roads.chains.vertices()
    bounds = (roads.chains.bounds + np.arange(len(roads.chains) + 1)).tolist()
    way = 0
    values = roads.roads.confidence, roads.oneway, _optional(roads, '<tag k="{}" v="{}"/>')
    for start, stop, confidence, oneway, more in zip(bounds, bounds[1:], *values, strict=False):
        tags = f'<tag k="highway" v="road"/><tag k="confidence" v="{confidence}"/>{more}'
        tags += '<tag k="oneway" v="yes"/>' if oneway else ""
        for first in range(start, stop - 1, MAX_WAY_NODES - 1):
            way += 1
            nodes = along[first : min(first + MAX_WAY_NODES, stop)].tolist()
            refs = "".join(f'<nd ref="-{node + 1}"/>' for node in nodes)
            yield f'<way id="-{way}">{refs}{tags}</way>'
    yield "</osm>"


def _streamed(lines: Callable[[RoadMap], Iterator[str]]) -> Callable[[RoadMap, Path], None]:
    """These documents hold only numbers and our own words, so nothing needs escaping."""

    def write(roads: RoadMap, path: Path) -> None:
        with path.open("w", encoding="utf-8") as file:
            file.writelines(f"{line}\n" for line in lines(roads))

    return write


WRITERS: dict[str, Callable[[RoadMap, Path], None]] = {
    "geojson": _streamed(_geojson),
    "gpkg": _geopackage,
    "parquet": _geoparquet,
    "graphml": _streamed(_graphml),
    "osm": _streamed(_osm),
}
