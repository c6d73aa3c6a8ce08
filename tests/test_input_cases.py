"""What users bring, where the tests of each part do not cover it: mostly for buildings."""

import copy
import resource
import signal

import cv2
import geopandas
import numpy as np
import pandas as pd
import pytest
import rasterio
import shapely
from affine import Affine
from rasterio.features import rasterize

from rsx_ray import (
    RsxError,
    evaluate_buildings,
    extract_buildings,
    extract_roads,
    map_buildings,
    map_roads,
    open_map,
    prepare,
)
from rsx_ray.demo.town import CRS
from rsx_ray.nets import networks
from rsx_ray.tasks.buildings.mapper import TileMapper
from rsx_ray.tasks.buildings.stored import StoredTile
from rsx_ray.tasks.shards import open_shards
from rsx_ray.tasks.tiles import CORE, LABELLED
from tests.helpers import PLACE, warped, write_raster

SIDE_M = 96
NORTH = Affine(1, 0, 600_000, 0, -1, 6_660_000)  # at 60°N


@pytest.fixture(scope="module", autouse=True)
def _networks_built_once():
    """Building one takes longer than mapping these scenes."""
    build, built = networks.trained_network, {}

    def once(bundle):
        built[bundle.checksum] = built.get(bundle.checksum) or build(bundle)
        return copy.deepcopy(built[bundle.checksum])

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(networks, "trained_network", once)
        yield


@pytest.fixture(scope="module")
def block(village):
    """The pixels of the village's most built-up square."""
    corners = range(0, 256 - SIDE_M + 1, 32)
    built = (village.surface > village.terrain)[::2, ::2]
    squares = [np.s_[y : y + SIDE_M, x : x + SIDE_M] for y in corners for x in corners]
    with rasterio.open(village.image) as file:
        return file.read().transpose(1, 2, 0)[max(squares, key=lambda s: built[s].sum())]


@pytest.fixture(scope="module")
def scene(block, tmp_path_factory):
    return write_raster(tmp_path_factory.mktemp("block") / "a.tif", block, NORTH)


@pytest.fixture(scope="module")
def houses(scene):
    made = map_buildings(scene, out=scene.parent / "map")
    assert len(made.features) >= 5
    return made


def test_four_files_give_the_buildings_of_one(block, houses, tmp_path):
    for rows in (slice(0, 41), slice(41, None)):
        for cols in (slice(0, 53), slice(53, None)):
            place = NORTH @ Affine.translation(cols.start, rows.start)
            write_raster(tmp_path / f"{rows.start}_{cols.start}.tif", block[rows, cols], place)
    scores = evaluate_buildings(houses, map_buildings(tmp_path))
    assert scores["f1"] == 1
    assert scores["iou"] > 0.97


@pytest.mark.parametrize(
    ("crs", "resolution"),
    [
        ("11 bits", None),
        (CRS, 0.3),
        ("EPSG:3857", 0.8),
        ("EPSG:4326", 6e-6),
        ("+proj=utm +zone=33 +datum=WGS84 +units=us-ft", 1.5),
    ],
)
def test_another_form_gives_the_same_buildings(block, scene, houses, tmp_path, crs, resolution):
    if resolution:
        other = map_buildings(warped(scene, tmp_path / "a.tif", crs, resolution))
    else:
        other = map_buildings(write_raster(tmp_path / "a.tif", block.astype("u2") * 8, NORTH))
    assert evaluate_buildings(houses, other)["iou"] > 0.75
    np.testing.assert_allclose(other.features.area_m2, other.features.to_crs(CRS).area, rtol=0.005)


def with_collar(path, rgb, kind, place=PLACE):
    """Only a diamond holds data. Gives its outline. Under an alpha band, the ground stays."""
    corners = np.array([(0.5, 0.02), (0.98, 0.5), (0.5, 0.98), (0.02, 0.5)]) * len(rgb)
    inside = cv2.fillConvexPoly(np.zeros(rgb.shape[:2], np.uint8), corners.astype(int), 255)
    if kind == "alpha":
        write_raster(path, np.dstack([rgb, inside]), place, photometric="RGB", alpha="YES")
    else:
        nodata = 255 if kind == "nodata" else None
        pixels = np.where(inside[..., None], rgb, nodata or 0).astype(np.uint8)
        write_raster(path, pixels, place, nodata=nodata)
    return shapely.Polygon(np.transpose(place @ corners.T))


@pytest.mark.parametrize("kind", ["nodata", "alpha", "black"])
def test_no_building_is_found_on_a_collar_or_along_it(block, houses, tmp_path, kind):
    diamond = with_collar(tmp_path / "a.tif", block, kind, NORTH)
    found = map_buildings(tmp_path / "a.tif").features.to_crs(CRS)
    assert len(found)
    assert found.centroid.within(diamond).all()
    assert found.difference(diamond.buffer(2)).area.sum() < 0.05 * found.area.sum()
    assert found.intersects(houses.features.to_crs(CRS).union_all()).mean() > 0.8


def test_no_road_is_found_under_an_alpha_band(town, tmp_path):
    diamond = with_collar(tmp_path / "a.tif", town.rgb[:320, :320], "alpha")
    found = map_roads(tmp_path / "a.tif").features.to_crs(CRS).union_all()
    assert found.length > 200
    assert found.within(diamond.buffer(2))


def cut(out, **source):
    source = {key: str(value) for key, value in source.items()}
    prepare({"task": "buildings", "data": {"train": source, "val_share": 0}}, out=out)
    split = open_shards(str(out), "buildings", {"resolution_m": 0.3}).train
    tiles = list(map(StoredTile.from_row, split.read(range(len(split)))))
    labelled = sum((tile.flags[CORE] & LABELLED > 0).sum() for tile in tiles)
    built = sum((tile.targets()["mask"][CORE] == 1).sum() for tile in tiles)
    return labelled * 0.3**2, built * 0.3**2


def test_buildings_train_from_another_crs_and_bare_ground_but_not_a_collar(block, houses, tmp_path):
    diamond = with_collar(tmp_path / "in/a.tif", block, "nodata", NORTH)
    write_raster(tmp_path / "in/bare.tif", block[:30, :30], NORTH @ Affine.translation(900, 0))
    houses.features.to_crs(3857).to_file(tmp_path / "a.gpkg")
    labelled, built = cut(tmp_path / "out", imagery=tmp_path / "in", labels=tmp_path / "a.gpkg")
    assert labelled == pytest.approx(diamond.area + 30**2, rel=0.04)
    assert built == pytest.approx(houses.features.to_crs(CRS).clip(diamond).area.sum(), rel=0.08)


def test_buildings_train_from_a_mask_on_the_ground_that_it_covers(scene, houses, tmp_path):
    place, roofs = NORTH @ Affine.scale(0.5), houses.features.to_crs(CRS).geometry
    mask = rasterize(roofs, (2 * SIDE_M, SIDE_M + 40), transform=place, dtype="uint8")
    labels = write_raster(tmp_path / "mask.tif", mask * 255, place)
    labelled, built = cut(tmp_path / "out", imagery=scene, labels=labels)
    assert labelled == pytest.approx(mask.size / 4, rel=0.02)
    assert built == pytest.approx(mask.sum() / 4, rel=0.05)


def test_odd_small_and_far_apart_scenes_cost_only_their_own_ground(block, tmp_path):
    fine = cv2.resize(block, (513, 513))[:301]
    write_raster(tmp_path / "a.tif", fine, NORTH @ Affine.scale(SIDE_M / 513))
    write_raster(tmp_path / "b.tif", block[:9, :7], crs="EPSG:32618")
    made = map_buildings(tmp_path)
    assert made.summary["area_km2"] * 1e6 == pytest.approx(SIDE_M**2 * 301 / 513 + 63, rel=0.01)
    assert made.run["tiles"]["total"] <= 8
    assert len(made.features)


def test_buildings_of_a_plain_picture_need_its_pixel_size(block, houses, tmp_path):
    cv2.imwrite(tmp_path / "a.png", block[..., ::-1])
    with pytest.raises(RsxError, match=r"a\.png.*--pixel-size"):
        map_buildings(tmp_path / "a.png")
    built_km2 = map_buildings(tmp_path / "a.png", pixel_size_m=1).summary["built_km2"]
    assert built_km2 == pytest.approx(houses.summary["built_km2"], rel=0.2)


def test_swapped_footprints_and_traces_show_both_extents(town, scene, houses, tmp_path):
    geopandas.GeoSeries(houses.features.geometry.transform(np.fliplr)).to_file(tmp_path / "a.gpkg")
    with pytest.raises(RsxError, match=r"longitude 60\.0.*a\.tif \(longitude 16\.7.*swapped"):
        cut(tmp_path / "out", imagery=scene, labels=tmp_path / "a.gpkg")
    fixes = pd.read_csv(town.fixes).rename(columns={"lon": "lat", "lat": "lon"})
    fixes[["vehicle", "time", "lon", "lat"]].to_csv(tmp_path / "a.csv", index=False)
    with pytest.raises(RsxError, match=r"longitude 45\.1.*town\.tif \(longitude 15\.0.*swapped"):
        extract_roads(town.image, traces=tmp_path / "a.csv", out=tmp_path / "out")


def test_buildings_against_themselves_and_against_nothing(houses):
    assert evaluate_buildings(houses, houses)["f1"] == 1
    assert evaluate_buildings(houses, houses.features[:0])["f1"] == 0


def test_a_stopped_job_on_buildings_resumes(scene, houses, tmp_path, monkeypatch):
    work, done = TileMapper.__call__, []

    def stopping(self, unit):
        if -unit.patch.tile.core.row * 0.3 < NORTH.f:
            raise KeyboardInterrupt
        done.append(unit)
        return work(self, unit)

    with monkeypatch.context() as patch:
        patch.setattr(TileMapper, "__call__", stopping)
        with pytest.raises(KeyboardInterrupt):
            extract_buildings(scene, out=tmp_path, tile_size_px=448)
    with pytest.raises(RsxError, match="did not finish"):
        open_map(tmp_path)
    again = map_buildings(scene, out=tmp_path, tile_size_px=448)
    assert 0 < len(done) == again.run["tiles"]["reused"] < again.run["tiles"]["total"]
    assert evaluate_buildings(houses, again)["iou"] > 0.95


def test_a_truncated_scene_or_a_full_disk_leaves_the_earlier_buildings(scene, houses, tmp_path):
    def contents():
        return {file.name: file.read_bytes() for file in (scene.parent / "map").glob("*.*")}

    before, limits = contents(), resource.getrlimit(resource.RLIMIT_FSIZE)
    (tmp_path / "cut.tif").write_bytes(scene.read_bytes()[:9000])
    with pytest.raises(RsxError, match=r"cut\.tif.*truncated"):
        extract_buildings(tmp_path / "cut.tif", out=houses.folder)
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (len(before["buildings.gpkg"]) // 2, limits[1]))
    try:
        with pytest.raises(RsxError, match=houses.folder):
            extract_buildings(scene, out=houses.folder, formats=["gpkg"])
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert contents() == before
