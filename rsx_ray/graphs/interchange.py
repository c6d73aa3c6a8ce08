"""Tables of roads as networkx graphs, and back."""

from collections import Counter
from typing import Any

import geopandas
import networkx
import shapely

from rsx_ray.errors import RsxError
from rsx_ray.geo.grid import WGS84
from rsx_ray.graphs.export import edge_keys


def to_networkx(roads: geopandas.GeoDataFrame) -> networkx.MultiDiGraph:
    """As OSMnx loads `roads.graphml`. Further columns go on the edges, where they have a value."""
    crs = "epsg:4326" if roads.crs == WGS84 else roads.crs
    graph = networkx.MultiDiGraph(crs=crs, simplified=True)
    if roads.empty:
        return graph
    if not {"u", "v", "length_m"} <= set(roads) or set(roads.geom_type) != {"LineString"}:
        raise RsxError("A graph needs the lines of a road map, with their u, v and length_m.")
    lines, ends = roads.geometry.to_numpy(), (roads.u.tolist(), roads.v.tolist())
    streets = Counter(ends[0] + ends[1])
    for nodes, end in zip(ends, (0, -1), strict=True):
        places = shapely.get_coordinates(shapely.get_point(lines, end)).tolist()
        graph.add_nodes_from(
            (node, {"x": x, "y": y, "street_count": streets[node]})
            for node, (x, y) in zip(nodes, places, strict=True)
        )
    table = roads.drop(columns=["u", "v", roads.geometry.name]).astype(object)
    rows = table.where(table.notna(), None).rename(columns={"length_m": "length"})
    columns = roads.index.tolist(), *ends, edge_keys(roads).tolist(), rows.to_dict("records")
    for osmid, u, v, key, row, *both in zip(*columns, lines, shapely.reverse(lines), strict=True):
        data = {name: value for name, value in row.items() if value is not None}
        data = {"osmid": osmid, "highway": "road", **data, "oneway": bool(data.get("oneway"))}
        graph.add_edge(u, v, key, **data | {"reversed": False, "geometry": both[0]})
        if not data["oneway"]:
            graph.add_edge(v, u, key + (u == v), **data | {"reversed": True, "geometry": both[1]})
    return graph


def to_lines(graph: Any) -> geopandas.GeoSeries:
    """A line for each edge: its `geometry`, or else straight between its nodes' `x` and `y`."""
    if not graph.graph.get("crs"):
        raise RsxError("The graph states no CRS. Set graph.graph['crs'], as OSMnx does.")
    try:
        xy = {node: (data["x"], data["y"]) for node, data in graph.nodes(data=True)}
    except KeyError as error:
        raise RsxError("The graph's nodes need an `x` and a `y`, as in OSMnx.") from error
    edges = graph.edges(data="geometry")
    lines = [line or shapely.LineString([xy[u], xy[v]]) for u, v, line in edges]
    return geopandas.GeoSeries(lines, crs=graph.graph["crs"])
