"""Ground across 180°, or in longitudes of 0 to 360, behaves like the same ground elsewhere."""

import json
from xml.etree import ElementTree

import geopandas
import networkx
import numpy as np
import pytest
import rasterio
import shapely
from affine import Affine
from shapely.affinity import translate

from rsx_ray import evaluate_buildings, evaluate_roads, extract_buildings, extract_roads
from rsx_ray.geo.features import write_features
from rsx_ray.geo.grid import WGS84, reproject
from rsx_ray.geo.imagery import open_imagery, read_imagery
from rsx_ray.geo.tiling import plan_tiles
from rsx_ray.geo.vectors import Vectors
from rsx_ray.graphs.export import WRITERS, RoadMap
from rsx_ray.graphs.interchange import to_networkx
from rsx_ray.tasks.buildings.footprints import read_footprints
from rsx_ray.tasks.comparing import compared
from rsx_ray.tasks.roads.existing import open_existing, require_nearby
from rsx_ray.tasks.roads.labels import open_labels
from rsx_ray.tasks.waste.chips.folder import _outlines, write_candidates
from rsx_ray.tasks.waste.chips.sites import Site, disc
from tests.helpers import graph_of, street_grid, write_lines, write_raster

UTM = "EPSG:32760"
CENTER = reproject(np.array([180.0, -17]), WGS84, UTM)
STREETS = [np.array(line) + CENTER - 370 for line in street_grid(6)]
PIXEL_DEG = 1e-5
SIZE_PX = 200


def write_scene(path, west, crs=WGS84):
    x, y = reproject(np.array([(0, -17), (PIXEL_DEG, -17 - PIXEL_DEG)]), WGS84, crs).T
    transform = Affine(x[1], 0, west / PIXEL_DEG * x[1], 0, y[1] - y[0], y[0])
    return write_raster(path, np.full((SIZE_PX, SIZE_PX, 3), 99, np.uint8), transform, crs)


def write_global_vrt(directory):
    width = round(360 / PIXEL_DEG)
    size = f'yOff="0" xSize="{SIZE_PX}" ySize="{SIZE_PX}"'
    sources = {
        write_scene(directory / "east.tif", -180): 0,
        write_scene(directory / "west.tif", 179.998): width - SIZE_PX,
    }
    bands = "".join(
        f'<VRTRasterBand dataType="Byte" band="{band}">'
        + "".join(
            f"<SimpleSource><SourceFilename>{path}</SourceFilename><SourceBand>{band}</SourceBand>"
            f'<SrcRect xOff="0" {size}/><DstRect xOff="{x}" {size}/></SimpleSource>'
            for path, x in sources.items()
        )
        + "</VRTRasterBand>"
        for band in (1, 2, 3)
    )
    (directory / "mosaic.vrt").write_text(
        f'<VRTDataset rasterXSize="{width}" rasterYSize="{SIZE_PX}"><SRS>{WGS84}</SRS>'
        f"<GeoTransform>-180,{PIXEL_DEG},0,-17,0,-{PIXEL_DEG}</GeoTransform>{bands}</VRTDataset>"
    )
    return directory / "mosaic.vrt"


def plan(paths):
    scenes = open_imagery(paths, resolution_m=1)
    return scenes, plan_tiles(scenes, resolution_m=1, size_px=256, halo_px=16)


def count_valid_pixels(paths):
    return sum(np.count_nonzero(read_imagery(t.scenes, t.core)[..., 3]) for t in plan(paths)[1])


@pytest.mark.parametrize(
    ("wests", "crs"),
    [
        ((179.998, -180), WGS84),
        ((179.999, -179.999), WGS84),
        ((-180.001, 179.997), WGS84),
        ((300, 300.002), WGS84),
        ((359.999, 0.001), WGS84),
        ((0, 179.999), WGS84),
        ((179.999, -179.999), "EPSG:3857"),
        (None, WGS84),
    ],
)
def test_all_ground_is_read(tmp_path, wests, crs):
    if wests:
        paths = [write_scene(tmp_path / f"{i}.tif", west, crs) for i, west in enumerate(wests)]
    else:
        paths = [write_global_vrt(tmp_path)]
    expected_m2 = 2 * (0.002 * 106_486) * (0.002 * 110_669)  # degrees at 17° S on WGS 84
    assert count_valid_pixels(paths) == pytest.approx(expected_m2, rel=0.01)


@pytest.mark.parametrize("west", [179.999, -180.001, 300])
def test_labels_and_existing_maps_overlap_in_any_longitude_range(tmp_path, caplog, west):
    scenes, tiles = plan(write_scene(tmp_path / "scene.tif", west))
    for offset in (0.0002, 0.0012):
        lon = (west + offset + 180) % 360 - 180
        line = [(lon, -17.001), (lon + 0.0005, -17.001)]
        path = write_lines(tmp_path / "roads.geojson", [line], WGS84)
        assert len(open_labels(path, scenes, None).vectors[0].geometries) == 1
        require_nearby(open_existing(path, None), tiles, "scene")
    assert "no labels" not in caplog.text


def build_road_map(lines=STREETS):
    graph = graph_of(*lines)
    return RoadMap.of(graph.moved(reproject(graph.xy, UTM, WGS84)))


@pytest.mark.parametrize("shift_m", [0, 70, 70.1, 69.9])
def test_roads_are_cut_at_180_and_stay_connected(tmp_path, shift_m):
    road_map = build_road_map([line + np.array([shift_m, -80]) for line in STREETS])
    for name, write in WRITERS.items():
        write(road_map, tmp_path / f"roads.{name}")
    for name in ("geojson", "gpkg", "osm"):
        options = {"layer": "lines", "use_custom_indexing": "NO"} if name == "osm" else {}
        table = geopandas.read_file(tmp_path / f"roads.{name}", **options)
        assert (table.bounds.maxx - table.bounds.minx).max() < 0.01
        assert table.total_bounds[::2].tolist() == [-180, 180]
        assert table.to_crs(UTM).length.sum() == pytest.approx(12 * 750, abs=1)
    graphml = networkx.read_graphml(tmp_path / "roads.graphml")
    assert networkx.is_strongly_connected(graphml)
    assert networkx.is_strongly_connected(to_networkx(road_map.roads))
    assert len(ElementTree.parse(tmp_path / "roads.graphml").findall(".//{*}node")) == len(graphml)


@pytest.mark.parametrize("truth_type", ["utm", "cut", "uncut", "0-360", "mercator"])
def test_roads_are_scored_across_180(tmp_path, truth_type):
    WRITERS["geojson"](build_road_map(), tmp_path / "cut.geojson")
    lonlat = [reproject(line, UTM, WGS84) for line in STREETS]
    lines, crs = {
        "utm": (STREETS, UTM),
        "cut": (build_road_map().roads.geometry, WGS84),
        "uncut": (lonlat, WGS84),
        "0-360": ([np.column_stack([xy[:, 0] % 360, xy[:, 1]]) for xy in lonlat], WGS84),
        "mercator": ([reproject(line, UTM, "EPSG:3857") for line in STREETS], "EPSG:3857"),
    }[truth_type]
    truth = write_lines(tmp_path / "truth.gpkg", lines, crs)
    assert evaluate_roads(truth, tmp_path / "cut.geojson")["apls"] > 0.99
    western = write_lines(
        tmp_path / "west.gpkg", [xy[xy[:, 0] < CENTER[0]] for xy in STREETS[:9]], UTM
    )
    assert 0.2 < evaluate_roads(truth, western)["apls"] < 0.7


def test_scored_area_may_cross_180(tmp_path):
    WRITERS["geojson"](build_road_map(), path := tmp_path / "roads.geojson")
    truth = write_lines(tmp_path / "truth.gpkg", STREETS, UTM)
    assert evaluate_roads(path, truth, bounds=(179.997, -17.003, -179.997, -16.997))["apls"] > 0.99
    assert evaluate_roads(truth, path, imagery=write_global_vrt(tmp_path))["apls"] > 0.99


def test_report_comparison_across_180():
    roads = build_road_map().roads
    ground = [{"crs": UTM, "wkt": shapely.Point(CENTER).buffer(600).wkt}]
    scores, _ = compared("roads", [Vectors("", WGS84, roads.geometry.to_numpy())], roads, ground)
    assert (scores["apls"], scores["missed_km"], scores["invented_km"]) == pytest.approx((1, 0, 0))


def test_polygons_are_cut_when_written_and_joined_when_read(tmp_path):
    house = shapely.box(*(CENTER - (10, 40)), *(CENTER - (-10, 20)))
    truth = geopandas.GeoDataFrame(geometry=[translate(house, x) for x in (-50, 0, 50)], crs=UTM)
    write_features(truth.to_crs(WGS84), path := str(tmp_path / "buildings.geojson"))
    written = geopandas.read_file(path)
    assert written.geom_type.tolist() == ["Polygon", "MultiPolygon", "Polygon"]
    parts = written.explode()
    assert (parts.bounds.maxx - parts.bounds.minx).max() < 0.001
    assert parts.total_bounds[::2].tolist() == [-180, 180]
    assert shapely.area(read_footprints(path).to_crs(UTM)) == pytest.approx([400] * 3, abs=0.5)
    for imagery in (None, write_scene(tmp_path / "scene.tif", 179.999), write_global_vrt(tmp_path)):
        scores = evaluate_buildings(truth, path, imagery=imagery)
        assert (scores["true"], scores["predicted"], scores["matched"]) == (3, 3, 3)
        assert scores["iou"] > 0.99


def test_waste_candidates_are_cut_when_written_and_joined_when_read(tmp_path):
    site = Site.at(disc(180, -17, 15), "waste", None)
    write_candidates(str(tmp_path), [site])
    (feature,) = json.loads((tmp_path / "candidates.geojson").read_text())["features"]
    parts = shapely.get_parts(shapely.geometry.shape(feature["geometry"]))
    assert [part.length < 0.001 for part in parts] == [True, True]
    outline = _outlines(str(tmp_path / "candidates.geojson"))[site.name]
    assert (outline.geom_type, outline.area) == ("Polygon", pytest.approx(site.outline.area))


@pytest.mark.parametrize(
    ("extract", "evaluate", "name", "metric"),
    [
        (extract_roads, evaluate_roads, "roads", "apls"),
        (extract_buildings, evaluate_buildings, "buildings", "f1"),
    ],
    ids=["roads", "buildings"],
)
def test_extraction_across_180_equals_that_elsewhere(
    village, tmp_path, extract, evaluate, name, metric
):
    """Both places are 3° east of a UTM zone's central meridian, so their grids are alike."""
    with rasterio.open(village.image) as file:
        pixels = file.read().transpose(1, 2, 0)
    for directory, west in (("reference", 173.9985), ("across", 179.9985)):
        transform = Affine(0.003 / len(pixels), 0, west, 0, -0.0023 / len(pixels), -40)
        shifted = Affine.translation(-1e-6, 0) @ transform
        image = write_raster(tmp_path / f"{directory}.tif", pixels, shifted, WGS84)
        extract(image, out=tmp_path / directory)
    reference = geopandas.read_file(tmp_path / f"reference/{name}.geojson").translate(6)
    assert evaluate(reference, tmp_path / "across")[metric] > 0.95
    for suffix in ("geojson", "gpkg"):
        bounds = geopandas.read_file(tmp_path / f"across/{name}.{suffix}").explode().bounds
        assert (bounds.maxx - bounds.minx).max() < 0.01
        assert -180 <= bounds.minx.min() < 0 < bounds.maxx.max() <= 180


def test_masks_in_different_longitude_ranges_are_scored(tmp_path):
    paths = []
    for west, rows in ((179.999, np.s_[10:20]), (-180.001, np.s_[15:30])):
        mask = np.zeros((60, SIZE_PX), np.uint8)
        mask[rows] = 255
        transform = Affine(PIXEL_DEG, 0, west, 0, -PIXEL_DEG, -17)
        paths.append(write_raster(tmp_path / f"{len(paths)}.tif", mask, transform, WGS84))
    assert evaluate_roads(*paths)["iou"] == 5 / 20
    assert evaluate_roads(*paths, bounds=(179.9995, -17.0002, -179.9995, -17))["iou"] == 5 / 10
