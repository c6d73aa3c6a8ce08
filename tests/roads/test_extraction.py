"""The starter model on a generated town, saved in the ways that users bring imagery."""

import json
import resource
import signal

import cv2
import geopandas
import networkx
import numpy as np
import osmnx
import pytest
import rasterio
import shapely
from affine import Affine

from rsx_ray import RsxError, evaluate_roads, extract_roads
from rsx_ray.demo.town import CRS
from rsx_ray.tasks.roads.mapper import TileMapper
from tests.helpers import PLACE, free_port, rsx, warped, write_raster


def roads_in(folder):
    return geopandas.read_file(folder / "roads.geojson")


def agreement(a, b):
    return evaluate_roads(a, b, protocol="small")["apls"]


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.glob("[!.]*") if file.is_file()}


def test_the_map_is_right_and_routes(town, town_map):
    assert agreement(town.roads, town_map) > 0.9
    graph = osmnx.load_graphml(town_map / "roads.graphml")
    start = max(graph, key=graph.degree)
    end, metres = max(
        networkx.shortest_path_length(graph, start, weight="length").items(), key=lambda i: i[1]
    )
    assert metres > 400
    assert osmnx.shortest_path(graph, start, end)[-1] == end


def test_all_formats_hold_the_same_graph(town_map):
    for name in ("gpkg", "parquet", "osm"):
        assert agreement(town_map, town_map / f"roads.{name}") == pytest.approx(1, abs=1e-4)


def test_the_mask_is_a_cog_with_the_roads_in_place(town, town_map):
    with rasterio.open(town_map / "mask.tif") as mask:
        assert mask.tags(ns="IMAGE_STRUCTURE")["LAYOUT"] == "COG"
        assert (mask.transform, mask.shape, mask.crs) == (town.transform, (768, 768), CRS)
        cols, rows = town.streets.segments.mean(axis=1).astype(int).T
        assert np.median(mask.read(1)[rows, cols]) * mask.scales[0] > 0.8
    assert cv2.imread(town_map / "overlay.png").shape == (768, 768, 3)


@pytest.mark.parametrize("tile_px", [256, 500])
def test_tile_size_leaves_no_seams(town, town_map, tmp_path, tile_px):
    extract_roads(town.image, out=tmp_path, tile_size_px=tile_px)
    assert agreement(town_map, tmp_path) > 0.99


def test_four_files_give_the_map_of_one(town, town_map, tmp_path):
    for rows in (slice(0, 301), slice(301, 768)):
        for cols in (slice(0, 513), slice(513, 768)):
            place = PLACE @ Affine.translation(cols.start, rows.start)
            write_raster(
                tmp_path / f"in/{rows.start}_{cols.start}.tif", town.rgb[rows, cols], place
            )
    extract_roads(tmp_path / "in", out=tmp_path / "out")
    assert roads_in(tmp_path / "out").equals(roads_in(town_map))


def test_eleven_bits_in_sixteen(town, town_map, tmp_path):
    extract_roads(write_raster(tmp_path / "a.tif", town.rgb.astype(np.uint16) * 8), out=tmp_path)
    assert agreement(town_map, tmp_path) > 0.93


@pytest.mark.parametrize(
    ("crs", "resolution"),
    [
        (CRS, 0.3),
        ("EPSG:3857", 1.2),
        ("EPSG:4326", 1e-5),
        ("+proj=utm +zone=33 +datum=WGS84 +units=us-ft", 2),
    ],
)
def test_any_crs_at_sixty_north_gives_true_metres(town, town_map, tmp_path, crs, resolution):
    north = write_raster(tmp_path / "north.tif", town.rgb, Affine(1, 0, 6e5, 0, -1, 6.66e6))
    extract_roads(north, out=tmp_path / "utm")
    extract_roads(warped(north, tmp_path / "a.tif", crs, resolution), out=tmp_path / "other")
    assert agreement(tmp_path / "utm", tmp_path / "other") > 0.93
    length_m = roads_in(tmp_path / "other").length_m.sum()
    assert length_m == pytest.approx(roads_in(town_map).length_m.sum(), rel=0.04)


@pytest.mark.parametrize(("fill", "nodata"), [(0, None), (255, 255)])
def test_nothing_is_found_on_a_collar_or_along_it(town, tmp_path, fill, nodata):
    corners = np.array([(380, 20), (750, 400), (400, 750), (20, 380)])
    inside = cv2.fillConvexPoly(np.zeros((768, 768), np.uint8), corners, 1)[..., None]
    pixels = np.where(inside, town.rgb, fill).astype(np.uint8)
    extract_roads(write_raster(tmp_path / "a.tif", pixels, nodata=nodata), out=tmp_path)
    found = roads_in(tmp_path).to_crs(CRS).union_all()
    assert found.length > 2000
    assert found.within(shapely.Polygon(np.transpose(PLACE @ corners.T)).buffer(1.5))
    assert found.difference(geopandas.read_file(town.roads).buffer(6).union_all()).length < 40


@pytest.mark.parametrize("shape", [(301, 513), (9, 7), (1, 1)])
def test_small_and_odd_scenes(town, tmp_path, shape):
    scene = write_raster(tmp_path / "a.tif", town.rgb[: shape[0], : shape[1]])
    summary = extract_roads(scene, out=tmp_path)["summary"]
    assert summary["area_km2"] == pytest.approx(shape[0] * shape[1] / 1e6)
    expected_km = town.streets.clipped((0, 0, shape[1], shape[0])).lengths.sum() / 1000
    assert summary["length_km"] == pytest.approx(expected_km, rel=0.1, abs=0.02)


def test_scenes_far_apart_make_one_graph_and_a_mask_each(town, town_map, tmp_path):
    far = write_raster(tmp_path / "far.tif", town.rgb, crs="EPSG:32618")
    run = extract_roads([town.image, far], out=tmp_path / "out")
    assert {"mask.tif", "mask_2.tif", "overlay_2.png"} < set(run["outputs"])
    assert roads_in(tmp_path / "out").u.nunique() >= 2 * roads_in(town_map).u.nunique() - 2
    extract_roads(far, out=tmp_path / "out", formats=["GeoJSON"])
    assert set(contents(tmp_path / "out")) == {"roads.geojson", "run.json"}


def test_a_plain_picture_needs_its_pixel_size(town, town_map, tmp_path):
    cv2.imwrite(tmp_path / "a.png", cv2.resize(town.rgb[..., ::-1], None, fx=2, fy=2))
    with pytest.raises(RsxError, match=r"a\.png.*--pixel-size"):
        extract_roads(tmp_path / "a.png", out=tmp_path / "out")
    assert not (tmp_path / "out").exists()
    run = extract_roads(tmp_path / "a.png", out=tmp_path / "out", pixel_size_m=0.5)
    length_km = roads_in(town_map).length_m.sum() / 1000
    assert run["summary"]["length_km"] == pytest.approx(length_km, rel=0.04)


def test_a_stopped_job_resumes_and_changes_redo_only_their_tiles(town, tmp_path, monkeypatch):
    def run(out, *scenes, **options):
        return extract_roads([town.image, *scenes], out=out, tile_size_px=512, **options)["tiles"]

    work = TileMapper.__call__

    def stopping(self, unit):
        if unit.tile.core.col > 500_300:
            raise KeyboardInterrupt
        return work(self, unit)

    with monkeypatch.context() as patch:
        patch.setattr(TileMapper, "__call__", stopping)
        with pytest.raises(KeyboardInterrupt):
            run(tmp_path / "a")
    finished = len(list((tmp_path / "a/parts").iterdir()))
    assert not contents(tmp_path / "a")
    assert 0 < finished == run(tmp_path / "a")["reused"]
    total = run(tmp_path / "b")["total"]
    assert roads_in(tmp_path / "a").equals(roads_in(tmp_path / "b"))

    extra = write_raster(
        tmp_path / "extra.tif", town.rgb[:99, :99], PLACE @ Affine.translation(5e3, 0)
    )
    assert run(tmp_path / "a", extra)["reused"] == total
    write_raster(extra, town.rgb[99:198, :99], PLACE @ Affine.translation(5e3, 0))
    assert run(tmp_path / "a", extra)["reused"] == total
    assert run(tmp_path / "a", decoder=["threshold=0.6"])["reused"] == 0
    assert len(list((tmp_path / "a/parts").iterdir())) == total


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tile_size_px": 0}, "--tile-size"),
        ({"formats": ["shp"]}, "'shp' is not one of"),
        ({"decoder": ["treshold=1"]}, "treshold: unknown key"),
        ({"model": "nowhere"}, "not a model folder"),
        ({"imagery": "blank.tif"}, "no valid pixel"),
        ({"imagery": "out/mask.tif"}, "is an input"),
        ({"out": "blank.tif"}, "is a file"),
    ],
)
def test_bad_input_leaves_the_earlier_map(town, tmp_path, monkeypatch, options, message):
    monkeypatch.chdir(tmp_path)
    write_raster(tmp_path / "blank.tif", np.zeros((50, 50, 3), np.uint8))
    small = write_raster(tmp_path / "small.tif", town.rgb[:200, :200])
    extract_roads(small, out="out")
    before = contents(tmp_path / "out")
    with pytest.raises(RsxError, match=message):
        extract_roads(**{"imagery": small, "out": "out"} | options)
    assert contents(tmp_path / "out") == before


@pytest.mark.parametrize("name", ["geojson", "gpkg", "parquet", "graphml", "osm", "mask", "png"])
@pytest.mark.parametrize("share", [0.3, 0.999])
def test_a_failed_write_is_reported_and_leaves_the_earlier_map(town, town_map, name, share):
    before, limits = contents(town_map), resource.getrlimit(resource.RLIMIT_FSIZE)
    file = {"mask": "mask.tif", "png": "overlay.png"}.get(name, f"roads.{name}")
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (int(share * len(before[file])), limits[1]))
    try:
        with pytest.raises(RsxError, match=str(town_map)):
            extract_roads(town.image, out=town_map, formats=[name])
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert contents(town_map) == before


def test_from_s3_to_s3(town, town_map, bucket):
    bucket.fs.put_file(town.image, f"{bucket.url}/scenes/a.tif")
    extract_roads(f"{bucket.url}/scenes", out=f"{bucket.url}/map")
    assert bucket.fs.cat(f"{bucket.url}/map/roads.geojson") == contents(town_map)["roads.geojson"]
    assert agreement(town_map, f"{bucket.url}/map") == pytest.approx(1)


def test_the_command_prints_results_and_short_errors(town, tmp_path):
    done = rsx("extract", "roads", "--imagery", town.image, "--out", tmp_path)
    assert (done.returncode, done.stderr) == (0, "")
    assert "length_km" in done.stdout
    scored = rsx("evaluate", "roads", "--truth", town.roads, "--predicted", tmp_path, "--json")
    assert json.loads(scored.stdout)["topo_f1"] > 0.9
    failed = rsx("extract", "roads", "--imagery", town.roads, "--out", tmp_path)
    assert (failed.returncode, failed.stdout, failed.stderr.count("\n")) == (1, "", 1)
    assert "town.geojson: cannot be read as a raster" in failed.stderr


def test_a_cluster_that_is_not_there(town, tmp_path):
    with pytest.raises(RsxError, match="cannot connect to Ray"):
        extract_roads(town.image, out=tmp_path, address=f"127.0.0.1:{free_port()}")


def test_the_starter_model_on_real_scenes(data, tmp_path):
    scenes = data / "roads/massachusetts/val"
    extract_roads(scenes / "images", out=tmp_path, formats=["geojson"])
    scores = evaluate_roads(scenes / "roads", tmp_path, imagery=scenes / "images", margin_m=50)
    assert scores["apls"] > 0.56
