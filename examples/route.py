"""Map a town, find the way between houses at opposite corners, and score both maps.

python examples/route.py             # a generated town
python examples/route.py scene.tif   # your own imagery, which is not scored
"""

import sys
import tempfile
from pathlib import Path

import geopandas
import networkx

import rsx_ray
from rsx_ray.demo.town import make_town


def tour(imagery: Path) -> tuple[rsx_ray.Map, rsx_ray.Map]:
    roads, buildings = rsx_ray.map_roads(imagery), rsx_ray.map_buildings(imagery)
    print(f"roads_km {roads.features.length_m.sum() / 1000:.2f}")
    print(f"buildings {len(buildings.features)}")
    if roads.features.empty or buildings.features.empty:
        return roads, buildings

    # The features are a GeoDataFrame: give each house the nearest road of the largest network.
    network = max(networkx.strongly_connected_components(roads.graph), key=len)
    metres = roads.features.estimate_utm_crs()
    streets = roads.features[roads.features.u.isin(network)].to_crs(metres)
    houses = buildings.features.to_crs(metres).sjoin_nearest(streets, distance_col="to_road_m")
    print(f"median_to_road_m {houses.to_road_m.median():.1f}")

    # The graph is as OSMnx makes them, so any router takes it.
    across = houses.iloc[(houses.centroid.x + houses.centroid.y).argsort()]
    start, end = across.u.iloc[0], across.u.iloc[-1]
    print(f"route_m {networkx.shortest_path_length(roads.graph, start, end, 'length'):.0f}")
    return roads, buildings


def generated(folder: Path) -> None:
    town = make_town(seed=5, size_m=300)
    town.save(folder / "town.tif", folder / "roads.geojson")
    town.save_houses(folder / "houses.geojson")
    roads, buildings = tour(folder / "town.tif")

    # Either side of a score may be a file, a map, a GeoDataFrame or a graph.
    scores = rsx_ray.evaluate_roads(folder / "roads.geojson", roads.graph, protocol="small")
    print(f"apls {scores['apls']:.2f}")
    houses = geopandas.read_file(folder / "houses.geojson")
    print(f"f1 {rsx_ray.evaluate_buildings(houses, buildings)['f1']:.2f}")


if __name__ == "__main__":
    if sys.argv[1:]:
        tour(Path(sys.argv[1]))
    else:
        with tempfile.TemporaryDirectory() as scratch:
            generated(Path(scratch))
