import geopandas
import numpy as np
import pytest
import rasterio
import shapely
import torch

from rsx_ray import RsxError, extract_buildings, prepare
from rsx_ray.demo.town import CRS
from rsx_ray.nets.augment import UNKNOWN
from rsx_ray.tasks.buildings import task
from rsx_ray.tasks.buildings.stored import Footprint, StoredTile
from rsx_ray.tasks.config import load_config
from rsx_ray.tasks.models import write_model
from rsx_ray.tasks.shards import open_shards
from rsx_ray.tasks.tiles import CORE, LABELLED
from tests.helpers import ROOT, write_raster


def cut(folder, **source):
    config = {"task": "buildings", "data": {"train": {k: str(v) for k, v in source.items()}}}
    return open_shards(prepare(config, out=folder)["shards"], "buildings", {"resolution_m": 0.3})


def rows(shards):
    return list(shards.train.read(np.argsort(-shards.train.weights)))


@pytest.fixture(scope="module")
def shards(village, tmp_path_factory):
    folder = tmp_path_factory.mktemp("shards")
    return cut(folder, imagery=village.image, dsm=village.dsm, labels=village.houses)


def test_targets_have_the_footprints_area_and_lie_on_their_roofs(village, shards):
    tiles = [
        StoredTile.from_row(row)
        for row in rows(shards) + list(shards.val.read(range(len(shards.val))))
    ]
    built = np.concatenate(
        [tile.height_m[CORE][tile.targets()["mask"][CORE] == 1] for tile in tiles]
    )
    scene = shapely.box(500_000, 5_000_000 - 256, 500_256, 5_000_000)
    area_m2 = geopandas.read_file(village.houses).clip(scene).area.sum()
    assert len(built) * 0.3**2 == pytest.approx(area_m2, rel=0.02)
    assert (built > 2).mean() > 0.97


def test_a_courtyard_is_no_roof_and_survives_storage():
    square = np.array([(0, 0), (1, 0), (1, 1), (0, 1)]) - 0.5
    footprint = Footprint([square * 40 + 31.5, square * 10 + 31.5], 2)
    tile = StoredTile(None, None, np.full((64, 64), LABELLED, np.uint8), [footprint])
    again = StoredTile.from_row(dict.fromkeys(("image", "heights")) | tile.columns())
    assert again.footprints[0].shape == 2
    assert again.targets()["mask"].sum() == pytest.approx(40**2 - 10**2, abs=25)


def test_turned_crops_keep_heights_and_labels_together(shards):
    config = task.settled(load_config({"task": "buildings"}, ["model.inputs=[dsm]"]), shards.filled)
    batch = task.sampler(config).training(rows(shards)[0], np.random.default_rng(0))
    raised, mask = batch["image"][..., 0] > 50, batch["mask"]
    assert (raised & (mask == 1)).sum() / ((raised & (mask != UNKNOWN)) | (mask == 1)).sum() > 0.8


def test_ground_beyond_the_models_own_input_teaches_nothing(shards):
    config = task.settled(load_config({"task": "buildings"}, ["model.inputs=[dsm]"]), shards.filled)
    tile = StoredTile.from_row(rows(shards)[0])
    tile.height_m[:, 450:] = tile.height_m[300:310, 300:310] = np.nan
    mask = task.sampler(config).sample(tile, None)["mask"]
    assert (mask[:, 450:] == UNKNOWN).all()
    assert (mask[300:310, 300:310] != UNKNOWN).all()


def test_only_the_labelled_area_teaches(village, tmp_path):
    west = shapely.box(500_000, 4_999_744, 500_100, 5_000_000)
    geopandas.GeoSeries([west], crs=CRS).to_file(tmp_path / "area.gpkg")
    made = cut(tmp_path, dsm=village.dsm, labels=village.houses, area=tmp_path / "area.gpkg")
    known = sum((StoredTile.from_row(r).flags[CORE] & LABELLED > 0).sum() for r in rows(made))
    assert known * 0.3**2 == pytest.approx(west.area, rel=0.02)
    assert task.settled(load_config({"task": "buildings"}), made.filled).model.inputs == ("dsm",)


def test_labels_of_another_place_are_refused(village, tmp_path):
    geopandas.read_file(village.houses).translate(9000).to_file(tmp_path / "far.gpkg")
    with pytest.raises(RsxError, match="does not overlap"):
        cut(tmp_path, imagery=village.image, labels=tmp_path / "far.gpkg")


PRESETS = [path.name for path in sorted(ROOT.glob("configs/buildings*.yaml"))]


@pytest.mark.parametrize("preset", PRESETS)
def test_each_preset_learns_validates_and_maps(preset, shards, village, tmp_path):
    brief = ["model.pretrained=false", "crops.size_px=96", "crops.per_tile=4", "train.steps=8"]
    config = task.settled(load_config(ROOT / "configs" / preset, brief), shards.filled)
    torch.manual_seed(0)
    learner = task.learner(config, torch.device("cpu"), lambda network: network, config.start())
    sampler, row = task.sampler(config), rows(shards)[0]
    batch = sampler.training(row, np.random.default_rng(0))
    losses = [float(learner.step(batch)["loss"]) for _ in range(8)]
    assert losses[-1] < losses[0]
    _, maps = learner.validate(sampler.validation(row))
    if config.start_from:
        assert task.scores(task.count(config, row, maps))["f1"] > 0.7
    # Eight steps teach nothing from scratch, so the labels stand in for a perfect prediction.
    labels = sampler.validation(row)
    if config.model.network == "dense":
        targets = StoredTile.from_row(row).targets()
        perfect = {name: (targets[name] == 1) * np.uint8(255) for name in maps}
    else:
        perfect = {"score": np.rint(255 * labels["score"])}
    assert {name: values.shape for name, values in maps.items()} == {
        name: values.shape for name, values in perfect.items()
    }
    assert task.scores(task.count(config, row, perfect))["f1"] > 0.7
    write_model(task.bundle(config, learner, {}), str(tmp_path / "model"))
    corner = write_corner(village, tmp_path)
    run = extract_buildings(corner, dsm=village.dsm, model=tmp_path / "model", out=tmp_path / "map")
    assert run["summary"]["area_km2"] == pytest.approx(0.064**2, rel=0.02)


def write_corner(village, folder):
    with rasterio.open(village.image) as file:
        return write_raster(folder / "corner.tif", file.read()[:, :64, :64].transpose(1, 2, 0))
