"""What `rsx inspect` says must be what the jobs then do."""

import gzip
import json
import shutil

import geopandas
import numpy as np
import pandas as pd
import pytest
import shapely
from affine import Affine
from rasterio.rpc import RPC

import rsx_ray
from rsx_ray.cli.main import app
from rsx_ray.demo.town import CRS
from rsx_ray.tasks.models import read_model, write_model
from tests.helpers import PLACE, write_lines, write_raster

NOISE = np.random.default_rng(0).integers(20, 250, (100, 100, 3), np.uint8)


def only(path, **options):
    (found,) = rsx_ray.inspect(path, **options)["inputs"]
    return found


def said(found, level):
    return " ".join(p["message"] for p in found["problems"] if p["level"] == level)


def fleet(vehicle="TAXI-4711", count=40):
    """North at 10 m/s."""
    step = np.arange(count)
    time = pd.Timestamp("2024-03-14 07:00") + pd.to_timedelta(step * 10, "s")
    columns = {"plate": vehicle, "when": time, "lng": 15.001, "lat": 45.15 + step * 9e-4}
    return pd.DataFrame(columns | {"velocity": 36.5}).rename(columns={"when": "timestamp"})


def test_a_plain_scene_has_no_problem(tmp_path):
    found = only(write_raster(tmp_path / "a.tif", NOISE, PLACE @ Affine.scale(0.5)))
    assert (found["kind"], found["problems"]) == ("imagery", [])
    expected = {"crs": CRS, "pixel_m": [0.5], "area_km2": 0.0025, "blank_share": 0}
    assert found["facts"].items() >= expected.items()


def rpcs():
    unit = [1.0] + [0.0] * 19
    return RPC(0, 1, 45, 1, unit, unit, 0, 1, 15, 1, unit, unit, 0, 1)


@pytest.mark.parametrize(
    ("pixels", "profile", "level", "message"),
    [
        (NOISE, {"transform": None, "crs": None}, "refused", "--pixel-size"),
        (NOISE, {"crs": None}, "refused", "--crs"),
        (NOISE, {"transform": None, "crs": None, "rpcs": rpcs()}, "refused", "RPCs"),
        (NOISE, {"transform": PLACE @ Affine.scale(30)}, "refused", "For roads: its pixels are 30"),
        (NOISE, {"transform": PLACE @ Affine.scale(3)}, "warning", "For buildings: its pixels"),
        (NOISE * 0, {}, "refused", "no valid pixel"),
        (np.tile(NOISE, 3)[..., :8].astype("u2"), {}, "warning", "(5, 3, 2) are taken as"),
        (np.hstack([NOISE, NOISE * 0]), {}, "note", "50% is black"),
        (np.hstack([NOISE, NOISE | 255]), {}, "warning", "50% is pure white"),
        (NOISE // 8, {}, "warning", "very dark"),
    ],
)
def test_a_rasters_fault_is_named(tmp_path, pixels, profile, level, message):
    path = write_raster(tmp_path / "a.tif", pixels, **profile)
    report = rsx_ray.inspect(path)
    assert message in said(report["inputs"][0], level)
    assert report["refused"] == (level == "refused")


def test_the_named_option_mends_it_and_the_stretch_is_shown(tmp_path):
    path = write_raster(tmp_path / "a.tif", NOISE.astype("u2") * 8, None, None)
    found = only(path, pixel_size_m=0.5)
    assert (found["problems"], found["facts"]["stretch"]) == ([], "0 to 2040")


def test_a_delivery_is_sorted_by_kind_and_each_bad_file_is_named(village, tmp_path):
    for name in "ab":
        whole = write_raster(tmp_path / f"cut_{name}.tif", NOISE).read_bytes()
        (tmp_path / f"cut_{name}.tif").write_bytes(whole[:9000])
    write_raster(tmp_path / "mask.tif", (NOISE[..., 0] > 200) * np.uint8(255))
    (tmp_path / "scene_MTL.txt").write_text("GROUP = L1")
    (tmp_path / "labels").mkdir()
    for file in (village.image, village.dsm):
        shutil.copy(file, tmp_path)
    shutil.copy(village.houses, tmp_path / "labels")
    found = {each["kind"]: each for each in rsx_ray.inspect(tmp_path)["inputs"]}
    assert found.keys() == {"imagery", "mask", "heights", "labels"}
    assert said(found["imagery"], "refused").count("truncated") == 2
    assert found["mask"]["facts"]["marked_share"] == round((NOISE[..., 0] > 200).mean(), 3)
    extremes = village.surface.min(), village.surface.max()
    assert found["heights"]["facts"]["heights_m"] == pytest.approx(extremes, abs=0.1)
    assert found["labels"]["facts"]["polygons"] == len(village.heights)


def test_traces_are_counted_as_an_ingest_counts_them(tmp_path):
    fixes = fleet()
    fixes.loc[5, "lat"] = np.nan
    pd.concat([fixes, fixes[:2]]).to_csv(path := tmp_path / "a.csv", index=False)
    found, stored = only(path), rsx_ray.ingest_traces(path, out=tmp_path / "store")
    assert stored["dropped"] == {"no position": 1, "duplicate": 2}
    for facts in (found["facts"], only(tmp_path / "store")["facts"]):
        assert [facts[key] for key in ("fixes", "dropped", "trips")] == [39, stored["dropped"], 1]
    assert found["facts"]["columns"]["vehicle"] == "plate"
    assert "taken as km/h" in said(found, "note")
    assert "--timezone" in said(found, "note")
    zoned = only(path, timezone="+08:00")
    assert zoned["facts"]["time"] == "2024-03-14 07:00:00 is read as 2024-03-13 23:00:00 UTC"


@pytest.mark.parametrize("vehicle", ["TAXI-4711", "4711", "4711.0"])
@pytest.mark.parametrize("form", ["plain", "no header", "no numbers", "store"])
def test_no_vehicle_id_is_printed(tmp_path, capsys, vehicle, form):
    fixes = fleet(vehicle) if form != "no numbers" else fleet(vehicle)[["plate", "timestamp"]]
    fixes.to_csv(path := tmp_path / "a.csv", index=False, header=form in ("plain", "store"))
    if form == "store":
        rsx_ray.ingest_traces(path, out=(path := tmp_path / "store"))
    for flags in ([], ["--json"]):
        assert app(["inspect", str(path), *flags], standalone_mode=False) == form.startswith("no")
        assert "4711" not in "".join(capsys.readouterr()).replace(str(tmp_path), "")


@pytest.mark.parametrize("name", ["a.csv", "a.csv.gz", "a.parquet", "a.geojson", "b.parquet"])
def test_a_large_file_is_sampled(tmp_path, monkeypatch, name):
    for constant, value in {
        "tasks.inspection.labels.FEATURES": 2000,
        "tasks.inspection.traces.HEAD_ROWS": 500,
        "tasks.inspection.traces.ROWS": 1000,
        "traces.reading.text.SAMPLE_BYTES": 2**14,
        "traces.reading.text.HEAD_BYTES": 2**14,
    }.items():
        monkeypatch.setattr(f"rsx_ray.{constant}", value)
    fixes, path = pd.concat([fleet(str(number), 100) for number in range(50)]), tmp_path / name
    lines = geopandas.GeoDataFrame(geometry=[shapely.LineString([(0, 0), (1, 1)])] * 5000, crs=4326)
    text = fixes.to_csv(index=False).encode()
    {
        "a.csv": lambda: path.write_bytes(text),
        "a.csv.gz": lambda: path.write_bytes(gzip.compress(text)),
        "a.parquet": lambda: fixes.to_parquet(path, row_group_size=250),
        "a.geojson": lambda: lines.to_file(path),
        "b.parquet": lambda: lines.to_parquet(path),
    }[name]()
    facts = only(path)["facts"]
    assert facts["sampled"]
    assert 0 < facts.get("fixes", facts.get("lines")) <= 2000
    assert "dropped" not in facts


def test_labels_of_the_wrong_kind_or_with_no_crs(village, tmp_path):
    houses = geopandas.read_file(village.houses)
    houses.centroid.to_file(tmp_path / "points.gpkg")
    assert "holds only points" in said(only(tmp_path / "points.gpkg"), "warning")
    houses.to_file(tmp_path / "bare.shp")
    (tmp_path / "bare.prj").unlink()
    assert "states no CRS" in said(only(tmp_path / "bare.shp"), "refused")
    assert not only(tmp_path / "bare.shp", crs=CRS)["problems"]
    lines = write_lines(tmp_path / "lines.gpkg", [[(5e5, 5e6), (5e5, 5.001e6)]])
    write_model(read_model(None, "buildings"), str(tmp_path / "model"))
    assert only(lines)["facts"]["labels_for"] == ["roads"]
    found = rsx_ray.inspect([lines, tmp_path / "model"])["inputs"][0]
    assert "buildings as polygons" in said(found, "refused")


def test_what_misses_the_imagery(town, tmp_path):
    roads, fixes = geopandas.read_file(town.roads).to_crs(4326), pd.read_csv(town.fixes)
    roads.geometry.transform(np.fliplr).to_file(tmp_path / "swapped.gpkg")
    fixes.assign(lon=fixes.lon + 1).to_csv(tmp_path / "far.csv", index=False)
    report = rsx_ray.inspect([town.image, tmp_path / "swapped.gpkg", tmp_path / "far.csv"])
    _, labels, traces = (said(found, "refused") for found in report["inputs"])
    assert "They are swapped" in labels
    assert "longitude 16.0" in traces
    assert "They are swapped" not in traces
    assert not rsx_ray.inspect([town.image, town.roads, tmp_path / "swapped.gpkg"])["refused"]


def test_traces_beside_the_roads(town, tmp_path):
    fixes = pd.read_csv(town.fixes)
    fixes.assign(lon=fixes.lon + 0.002).to_csv(tmp_path / "off.csv", index=False)
    found = rsx_ray.inspect([town.image, town.fixes, tmp_path / "off.csv"])["inputs"]
    assert not said(found[1], "refused")
    assert "m east" in said(found[2], "refused")


def test_a_model_of_any_task_and_a_damaged_one(tmp_path):
    write_model(starter := read_model(None, "roads"), str(tmp_path / "model"))
    assert only(tmp_path)["facts"]["resolution_m"] == starter.card["resolution_m"]
    (tmp_path / "model/weights.safetensors").write_bytes(read_model(None, "buildings").weights)
    assert "does not fit" in said(only(tmp_path), "refused")
    card = {"format_version": 3, "task": "gan", "size_px": 64}
    (tmp_path / "model/card.json").write_text(json.dumps(card))
    found = only(tmp_path / "model/card.json")
    assert (found["facts"]["size_px"], said(found, "refused")) == (64, "")


def test_a_config_its_inputs_and_its_shards(town, tmp_path):
    source = {"imagery": str(write_raster(tmp_path / "a.tif", NOISE)), "labels": str(town.roads)}
    config = tmp_path / "a.yaml"
    config.write_text(json.dumps({"task": "roads", "data": {"train": source}}))
    report = rsx_ray.inspect(config)
    assert [found["kind"] for found in report["inputs"]] == ["config", "imagery", "labels"]
    assert not report["refused"]
    made = rsx_ray.prepare(config, out=tmp_path / "shards")
    assert only(tmp_path / "shards")["facts"]["train_tiles"] == made["train_tiles"]
    next((tmp_path / "shards/tiles").iterdir()).write_bytes(b"cut short")
    assert "is damaged" in said(only(tmp_path / "shards"), "refused")
    config.write_text("task: roads\ntrain: {stpes: 1}")
    assert "stpes: unknown key" in said(only(config), "refused")


def test_extractions_and_paths_that_hold_nothing(town_map, tmp_path):
    roads = geopandas.read_file(town_map / "roads.geojson")
    assert only(town_map)["facts"]["roads"] == len(roads)
    assert "holds no rasters" in said(only(tmp_path), "refused")
    assert "not found" in said(only(tmp_path / "a.tif"), "refused")
    (tmp_path / "parts").mkdir()
    assert "did not finish" in said(only(tmp_path), "refused")


def test_on_s3(town, bucket):
    for file in (town.image, town.roads):
        bucket.fs.put_file(file, f"{bucket.url}/in/{file.name}")
    imagery, labels = sorted(rsx_ray.inspect(f"{bucket.url}/in")["inputs"], key=lambda f: f["kind"])
    assert imagery["facts"] == only(town.image)["facts"]
    assert labels["facts"]["share_on_imagery"] == 1
