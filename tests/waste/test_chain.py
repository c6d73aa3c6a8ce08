"""From a scene to ranked sites, on generated towns."""

import json
import shutil
from dataclasses import replace

import cv2
import geopandas
import numpy as np
import pandas as pd
import pytest
import rasterio
import shapely
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from sklearn.metrics import average_precision_score
from torchvision.datasets import ImageFolder

from rsx_ray import RsxError, prepare
from rsx_ray.api.chips import cut_chips
from rsx_ray.api.waste import extract_waste, generate_chips, score_chips
from rsx_ray.demo.town import CRS
from rsx_ray.nets.waste.chipnet import average_precision
from rsx_ray.nets.waste.gan import Gan
from rsx_ray.tasks.config import load_config
from rsx_ray.tasks.gan import task as gan_task
from rsx_ray.tasks.shards import open_shards
from rsx_ray.tasks.tiles import decoded
from rsx_ray.tasks.waste.sets import read_chip, read_set, write_manifest
from rsx_ray.tasks.waste.sites import outlines
from tests.helpers import ROOT, fitted, rsx, write_raster

WASTE, GAN = ROOT / "configs/waste.yaml", ROOT / "configs/gan.yaml"


@pytest.fixture(scope="module")
def chips(dumped, tmp_path_factory):
    """Every site of the first town, with its look-alikes rejected."""
    (scene, truth), folder = dumped[0], tmp_path_factory.mktemp("chips")
    truth.to_file(folder / "sites.gpkg")
    cut_chips(scene, sites=folder / "sites.gpkg", size_px=64, background=150, out=folder / "set")
    table = pd.read_csv(folder / "set/manifest.csv")
    centres = geopandas.points_from_xy(
        table.site_lon.fillna(15), table.site_lat.fillna(45), crs=4326
    ).to_crs(CRS)
    others = shapely.distance(centres, truth[truth.kind == "waste"].union_all()) > 5
    table.loc[others & table.site.notna(), "decision"] = "reject"
    table.to_csv(folder / "set/manifest.csv", index=False)
    return folder / "set"


def on(chips, *changes):
    return [f"data.train={chips}", "data.size_px=64", *changes]


@pytest.fixture(scope="module")
def gan(chips, tmp_path_factory):
    brief = on(chips, "model.width=4", "train.steps=3", "train.batch_size=4")
    return fitted(GAN, brief, tmp_path_factory.mktemp("gan"))


@pytest.fixture(scope="module")
def merged(chips, gan, tmp_path_factory):
    out = tmp_path_factory.mktemp("merged")
    assert generate_chips(chips, model=gan, out=out, count=12)["generated"] == 12
    return out


@pytest.fixture(scope="module")
def model(chips, tmp_path_factory):
    brief = on(chips, "train.steps=120", "train.batch_size=16", "data.val_share=0")
    return fitted(WASTE, brief, tmp_path_factory.mktemp("model"))


@pytest.fixture(scope="module")
def swept(dumped, model, tmp_path_factory):
    out = tmp_path_factory.mktemp("swept")
    extract_waste(dumped[1][0], model=model, out=out)
    return geopandas.read_file(out / "waste.geojson")


def test_it_ranks_the_dumps_of_an_unseen_town(dumped, swept):
    truth = dumped[1][1]
    dumps, sites = truth[truth.kind == "waste"], swept.to_crs(CRS)
    assert dumps.intersects(sites.union_all()).mean() >= 0.7
    assert sites.intersects(dumps.union_all()).mean() >= 0.7
    assert list(swept["rank"]) == list(range(1, len(swept) + 1))
    assert swept.score.is_monotonic_decreasing
    assert swept.is_valid.all()
    np.testing.assert_allclose(swept.area_m2, sites.area, rtol=1e-3)


def test_small_tiles_give_the_same_sites(dumped, model, swept, tmp_path):
    extract_waste(dumped[1][0], model=model, out=tmp_path, tile_size_px=500, formats=["geojson"])
    tiled = geopandas.read_file(tmp_path / "waste.geojson")
    assert tiled.geom_equals(swept).all()
    np.testing.assert_allclose(tiled.score, swept.score, atol=0.01)


def test_nothing_is_found_on_black_fill_or_along_it(town, model, tmp_path):
    rgb = town.rgb[:400, :400] * np.tri(400, dtype=np.uint8)[..., None]
    run = extract_waste(write_raster(tmp_path / "a.tif", rgb), model=model, out=tmp_path / "out")
    assert run["summary"]["sites"] == 0
    assert geopandas.read_file(tmp_path / "out/waste.geojson").empty


def test_the_merged_set_is_an_image_folder(chips, merged):
    table = pd.read_csv(merged / "manifest.csv")
    assert set(table.split[table.source == "generated"]) == {"train"}
    assert (table.source == "real").sum() == len(read_set(chips))
    for split, rows in table.groupby("split"):
        folder = ImageFolder(merged / split)
        assert (folder.classes, len(folder)) == (["other", "waste"], len(rows))
    with rasterio.open(merged / table.file[0]) as first:
        assert first.crs == CRS


def test_a_classifier_validates_on_no_chip_that_the_gan_made_or_saw(gan, merged, tmp_path):
    def pixels(folder, task, layout, name):
        split = getattr(open_shards(str(folder), task, layout), name)
        return {decoded(row["image"]).tobytes() for row in split.read(np.arange(len(split)))}

    prepare(WASTE, on(merged, "data.val_share=0.5", "data.generated_share=0.5"), out=tmp_path)
    layout = {"size_px": 64, "label": "waste"}
    train, val = (pixels(tmp_path, "waste", layout, name) for name in ("train", "val"))
    made = {read_chip(chip.path).tobytes() for chip in read_set(merged) if chip.generated}
    seen = pixels(gan.parent / "shards", "gan", {"size_px": 64}, "train")
    assert val
    assert made | seen <= train
    assert not val & train
    boxes = {"train": [], "val": []}
    for chip in read_set(merged):
        boxes[chip.split] += [shapely.box(*chip.bounds)] if chip.bounds else []
    assert (shapely.union_all(boxes["train"]) & shapely.union_all(boxes["val"])).area < 100


def test_near_copies_are_removed(chips, gan, tmp_path, monkeypatch):
    real = np.stack([read_chip(c.path) for c in read_set(chips) if c.label == "waste"])
    monkeypatch.setattr(Gan, "chips", lambda _, count, seed: np.rot90(real[:count], 1, (1, 2)))
    made = generate_chips(chips, model=gan, out=tmp_path, count=len(real))
    assert made["near_copies_removed"] > 0
    held = {read_chip(c.path).tobytes() for c in read_set(tmp_path) if c.split == "val"}
    left = {np.rot90(read_chip(c.path), -1).tobytes() for c in read_set(tmp_path) if c.generated}
    assert left <= held  # which the GAN never saw


def test_generating_again_replaces_the_set_and_nothing_else(chips, gan, merged, tmp_path):
    out = shutil.copytree(merged, tmp_path / "out")
    (out / "train/waste/real_site.jpg").write_text("mine")
    generate_chips(chips, model=gan, out=out, count=3)
    assert len(list(out.glob("train/waste/generated_*"))) == 3
    assert (out / "train/waste/real_site.jpg").exists()
    for target, message in ((out / "train", "holds other files"), (chips, "holds the chips")):
        with pytest.raises(RsxError, match=message):
            generate_chips(chips, model=gan, out=target)


def test_a_handful_of_dumps_all_train_and_scales_must_agree(chips, merged, tmp_path):
    given = read_set(chips)
    dumps, others = ([c for c in given if c.label == name] for name in ("waste", "other"))
    write_manifest(tmp_path, dumps[:5] + others)
    made = prepare(WASTE, on(tmp_path), out=tmp_path / "shards")
    assert (made["train_tiles"], made["val_tiles"]) == (5 + len(others), 0)
    assert prepare(WASTE, on(merged, "data.val_share=0"), out=tmp_path / "all")["val_tiles"] == 0
    write_manifest(tmp_path, dumps + [replace(chip, side_m=200) for chip in others])
    with pytest.raises(RsxError, match="are 64 m wide, and the others 200 m"):
        prepare(WASTE, on(tmp_path), out=tmp_path / "shards")
    with pytest.raises(RsxError, match="generated chips have 64 px"):
        prepare(
            WASTE, [f"data.train={merged}", "data.generated_share=0.5"], out=tmp_path / "shards"
        )


def test_scores_and_their_pictures(merged, tmp_path):
    scores = json.loads(rsx("waste", "score", merged, "--json", "--out", tmp_path).stdout)
    assert scores["best_psnr_db"] == pytest.approx(10 * np.log10(255**2 / scores["best_mse"]))
    assert cv2.imread(scores["histograms"]).std() > 0
    real = merged / "train/waste/real_*"
    itself = score_chips(real, real=real, out=tmp_path)
    assert (itself["near_copies"], itself["cslbp_distance"], itself["diversity"]) == (1, 0, 1)
    assert itself["kid"] < scores["kid"]


def test_pre_training_draws_the_studys_mix(town, tmp_path):
    config = load_config(ROOT / "configs/gan-paper.yaml", [f"pretrain.chips={tmp_path}"])
    labels = [label for share in config.pretrain.mix for label in share.labels]
    for number, label in enumerate(labels):
        (tmp_path / label).mkdir()
        for chip in range(1 + number % 3):
            cv2.imwrite(str(tmp_path / f"{label}/{chip}.png"), town.rgb[:64, :64])
    (unit,) = gan_task.cutting(config.first_stage(), None).units.values()
    shares = [sum(w for c, w in unit if c.label in each.labels) for each in config.pretrain.mix]
    assert shares == pytest.approx([2, 1, 2, 5])


@pytest.mark.parametrize(
    ("config", "change", "message"),
    [
        (WASTE, "data.label=dump", r"labelled 'dump'. The set has other \(\d+\), waste"),
        (WASTE, "data.ignore=other", "Add chips of other ground"),
        (GAN, "data.mix=[{labels: park}]", "labelled 'park'"),
        (GAN, "data.size_px=100", "64, 128 or 256"),
        (WASTE, "start_from=starter", "no starter model for waste"),
    ],
)
def test_mistakes_are_named(chips, config, change, message, tmp_path):
    with pytest.raises(RsxError, match=message):
        prepare(config, on(chips, change), out=tmp_path)


@given(st.lists(st.tuples(st.booleans(), st.integers(0, 5)), min_size=1).filter(lambda r: r[0][0]))
def test_average_precision_by_scikit_learn(rows):
    labels, scores = zip(*rows, strict=True)
    assert average_precision(labels, scores) == pytest.approx(
        average_precision_score(labels, scores)
    )


@given(st.integers(0, 9999), st.floats(0, 0.7))
def test_sites_are_the_connected_cells(seed, share):
    grid = np.random.default_rng(seed).random((8, 8)) < share
    cells = np.argwhere(grid)
    site, polygons = outlines(cells)
    assert len(polygons) == ndimage.label(grid, np.ones((3, 3)))[1]
    assert all(each.geom_type == "Polygon" and each.is_valid for each in polygons)
    assert shapely.contains_xy(polygons[site], *(cells + 0.5).T).all()
    assert len(cells) <= shapely.area(polygons).sum() <= 1.25 * len(cells)
