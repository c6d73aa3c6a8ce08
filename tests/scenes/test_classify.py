import json
from types import SimpleNamespace
from xml.etree import ElementTree

import geopandas
import numpy as np
import pytest
import rasterio
import shapely
from affine import Affine
from hypothesis import given, strategies
from rasterio.features import rasterize
from scipy.stats import multivariate_normal
from sklearn.discriminant_analysis import QuadraticDiscriminantAnalysis

from rsx_ray import RsxError
from rsx_ray.api.scenes import classify_scene
from rsx_ray.cli.main import app
from rsx_ray.demo.town import CRS
from rsx_ray.tasks.scenes import classifying, product
from rsx_ray.tasks.scenes.legend import colours_for
from rsx_ray.tasks.scenes.likelihood import Moments, jeffries_matusita
from tests.helpers import PLACE, write_raster

NAMES = ["<b>&", "Bare soil", "water"]
BOXES = [(5, 40, 45, 90), (55, 50, 90, 80), (105, 10, 140, 30)]


def ground(x0, y0, x1, y1):
    return shapely.box(*(PLACE @ (x0, y0)), *(PLACE @ (x1, y1)))


def write_training(path, shapes, names):
    geopandas.GeoDataFrame({"Class": names}, geometry=shapes, crs=CRS).to_crs(4326).to_file(path)
    return path


@pytest.fixture
def scene(tmp_path):
    """Three overlapping classes side by side, in four correlated bands."""
    rng, truth = np.random.default_rng(0), np.tile(np.arange(150) // 50, (100, 1))
    mixes, means = rng.normal(0, 20, (3, 4, 4)), rng.normal(1000, 20, (3, 4))
    noise = np.einsum("yxab,yxb->yxa", mixes[truth], rng.normal(size=(100, 150, 4)))
    pixels = (means[truth] + noise).astype(np.uint16)
    shapes = [ground(*box) for box in BOXES]
    training = write_training(tmp_path / "training.gpkg", shapes, NAMES)

    def run(imagery=tmp_path / "scene.tif", **options):
        options = {"training": training, "field": "class", "out": tmp_path / "map.tif"} | options
        report = classify_scene(imagery, **options)
        with rasterio.open(report["file"]) as file:
            return file.read(1), report

    path = write_raster(tmp_path / "scene.tif", pixels)
    return SimpleNamespace(pixels=pixels, path=path, shapes=shapes, training=training, run=run)


def discriminant(pixels, shapes, labels, transform=PLACE, priors=None):
    burnt = rasterize(zip(shapes, labels, strict=True), pixels.shape[:2], transform=transform)
    model = QuadraticDiscriminantAnalysis(priors=priors).fit(pixels[burnt > 0], burnt[burnt > 0])
    return model.predict(pixels.reshape(burnt.size, -1)).reshape(burnt.shape)


@pytest.mark.parametrize(
    ("priors", "shares"),
    [("training", None), ("equal", [1 / 3] * 3), ("WATER=8, bare soil=1,<b>&=1", [0.1, 0.1, 0.8])],
)
def test_agrees_with_scikit_learn(scene, priors, shares):
    expected = discriminant(scene.pixels, scene.shapes, [1, 2, 3], priors=shares)
    assert (scene.run(priors=priors)[0] == expected).mean() > 0.999


def test_agrees_with_scikit_learn_on_landsat(data, scene):
    folder = data / "rasters" / "landsat5"
    found, report = scene.run(folder, training=folder / "training_polygons.geojson")
    bands = []
    for path in sorted(folder.glob("*.TIF")):
        with rasterio.open(path) as file:
            bands.append(file.read(1))
    training = geopandas.read_file(folder / "training_polygons.geojson")
    labels = training["class"].factorize(sort=True)[0] + 1
    expected = discriminant(np.dstack(bands), training.geometry, labels, file.transform)
    assert (found == expected).mean() >= 0.995
    assert len(report["bands"]) == 7


def test_the_command_prints_the_table_and_the_map_has_a_legend(scene, tmp_path, capsys):
    words = ["scenes", "classify", scene.path, "--training", scene.training, "--field", "class"]
    words = [*map(str, words), "--out", str(tmp_path / "map.tif")]
    app([*words, "--json"], standalone_mode=False)
    report = json.loads(capsys.readouterr().out)
    app(words, standalone_mode=False)
    assert f"{report['separability']['water']['Bare soil']:.3f}" in capsys.readouterr().out
    assert [row["training_pixels"] for row in report["classes"]] == [2000, 1050, 700]
    with rasterio.open(tmp_path / "map.tif") as file:
        assert (file.transform, file.nodata, file.dtypes) == (PLACE, 0, ("uint8",))
        assert [file.tags()[f"CLASS_{value}"] for value in (1, 2, 3)] == NAMES
        red, green, blue, _ = file.colormap(1)[3]
    assert blue > green > red
    categories = ElementTree.parse(tmp_path / "map.tif.aux.xml").iter("Category")
    assert [category.text for category in categories] == [None, *NAMES]


def test_bands_and_quarters_in_separate_files_give_the_same_map(scene, tmp_path):
    for band, row, col in np.ndindex(4, 2, 2):
        part = scene.pixels[50 * row : 50 * row + 50, 75 * col : 75 * col + 75, band]
        place = PLACE @ Affine.translation(75 * col, 50 * row)
        write_raster(tmp_path / "parts" / f"b{band}_{row}{col}.tif", part, place)
    for _ in range(2):  # the second time, the folder holds the map too
        found, report = scene.run(tmp_path / "parts", out=tmp_path / "parts" / "map.tif")
        assert report["scenes"] == 4
        assert (found == scene.run()[0]).all()


def test_a_coarser_band_is_brought_onto_the_finest(scene, tmp_path):
    coarse = write_raster(tmp_path / "a.tif", scene.pixels[::2, ::2, 0], PLACE @ Affine.scale(2))
    fine = write_raster(tmp_path / "b.tif", scene.pixels[..., 1:].astype(np.float32))
    scene.pixels[..., 0] = scene.pixels[::2, ::2, 0].repeat(2, 0).repeat(2, 1)
    expected = discriminant(scene.pixels, scene.shapes, [1, 2, 3])
    assert (scene.run([coarse, fine])[0] == expected).mean() > 0.999


def test_nodata_and_fill_are_neither_learnt_from_nor_classified(scene):
    scene.pixels[40:50, :, 2], scene.pixels[:, :10] = 9, 0
    write_raster(scene.path, scene.pixels, nodata=9)
    found, report = scene.run()
    assert ((found == 0) == (scene.pixels[..., 2] <= 9)).all()
    assert report["classes"][0]["training_pixels"] == 35 * 40


def test_an_area_clips_the_map_but_not_the_training(scene, tmp_path):
    whole = scene.run()[0]
    corner = shapely.Polygon([PLACE @ xy for xy in [(20.2, 10.2), (99.8, 10.2), (20.2, 89.8)]])
    found = scene.run(area=write_training(tmp_path / "area.gpkg", [corner], ["a"]))[0]
    assert found.shape == (80, 80)
    assert (found > 0).mean() == pytest.approx(0.5, abs=0.02)
    assert (found == whole[10:90, 20:100])[found > 0].all()
    assert (scene.run(area=geopandas.read_file(tmp_path / "area.gpkg"))[0] == found).all()


def test_points_with_numbers_for_classes(scene, tmp_path):
    cols, rows = np.arange(150), np.arange(150) % 100
    points, labels = shapely.points(*(PLACE @ (cols + 0.5, rows + 0.5))), [10.0, 2.0, None]
    training = write_training(tmp_path / "p.geojson", points, np.repeat(labels, 50).astype(float))
    found, report = scene.run(training=training)
    assert [row["name"] for row in report["classes"]] == ["2", "10"]
    assert (found == discriminant(scene.pixels, points[:100], [2] * 50 + [1] * 50)).mean() > 0.99


def test_a_stopped_job_resumes(scene, tmp_path, monkeypatch):
    expected = scene.run(out=tmp_path / "whole.tif")[0]
    with monkeypatch.context() as stopping:
        stopping.setattr(product.Product, "write", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            scene.run()
    assert not (tmp_path / "map.tif").exists()
    monkeypatch.setattr(classifying._Classifier, "__call__", lambda *_: 1 / 0)
    assert (scene.run()[0] == expected).all()
    assert not list(tmp_path.glob(".*"))


@pytest.mark.parametrize(
    ("where", "value", "message"),
    [
        (np.s_[..., 2], 7, r"band 3 is constant \(7\) over .* all classes"),
        (np.s_[:, 100:, 1], 7, "band 2 is constant .* class 'water'"),
        (np.s_[..., 3], None, "band 4 is a copy or a mix"),
    ],
)
def test_a_band_that_says_nothing_is_named_and_can_be_left_out(scene, where, value, message):
    scene.pixels[where] = value or scene.pixels[..., 0]
    write_raster(scene.path, scene.pixels)
    with pytest.raises(RsxError, match=message):
        scene.run()
    others = [band for band in range(4) if band != where[-1]]
    expected = discriminant(scene.pixels[..., others], scene.shapes, [1, 2, 3])
    assert (scene.run(bands=[band + 1 for band in others])[0] == expected).mean() > 0.999


def test_bad_requests_are_refused(scene, tmp_path):
    tiny = write_training(tmp_path / "tiny.gpkg", [*scene.shapes[:2], ground(0, 0, 2, 2)], NAMES)
    far = write_training(tmp_path / "far.gpkg", [ground(900, 0, 990, 90)] * 3, NAMES)
    beside = write_raster(
        tmp_path / "b.tif", scene.pixels[..., :3], PLACE @ Affine.translation(150, 0)
    )
    for options, message in [
        ({"training": tiny}, "too few training pixels.*'water' has 4.*at least 5"),
        ({"training": far}, "does not overlap"),
        ({"field": "kind"}, "no field 'kind'.*Class"),
        ({"priors": "water=1"}, "for each class"),
        ({"bands": [5]}, "from 1 to 4"),
        ({"imagery": [scene.path, beside]}, "need the same bands"),
        ({"out": scene.path}, "would be replaced"),
    ]:
        with pytest.raises(RsxError, match=message):
            scene.run(**options)


def test_s3(scene, bucket):
    for path in (scene.path, scene.training):
        bucket.fs.put(str(path), f"{bucket.url}/{path.name}")
    places = {"training": f"{bucket.url}/training.gpkg", "out": f"{bucket.url}/out/map.tif"}
    classify_scene(f"{bucket.url}/scene.tif", field="class", **places)
    with rasterio.MemoryFile(bucket.fs.cat(places["out"])) as memory, memory.open() as file:
        assert (file.read(1) == scene.run()[0]).all()
    assert len(bucket.fs.find(f"{bucket.url}/out")) == 2


@given(strategies.integers(0, 1000), strategies.integers(1, 39))
def test_moments_add_up(seed, cut):
    pixels = np.random.default_rng(seed).normal(1e6, 1, (3, 40))
    total = Moments.of(pixels[:, :cut]) + Moments.of(pixels[:, cut:])
    assert np.allclose(total.covariance, np.cov(pixels))
    assert np.allclose(total.mean - 1e6, pixels.mean(axis=1) - 1e6)


def test_separability_is_the_integral_that_defines_it():
    rng = np.random.default_rng(0)
    a, b = (Moments.of(rng.normal(size=(2, 2)) @ rng.normal(m, 1, (2, 50))) for m in (0, 1))
    plane = np.dstack(np.mgrid[-12:12:0.04, -12:12:0.04])
    p, q = (multivariate_normal(m.mean, m.covariance).pdf(plane) for m in (a, b))
    expected = np.square(np.sqrt(p) - np.sqrt(q)).sum() * 0.04**2
    assert jeffries_matusita(a, b) == pytest.approx(expected, abs=1e-3)


def test_every_class_has_a_colour_of_its_own():
    assert len(set(colours_for(["water", "deep water", *map(str, range(253))]))) == 255
