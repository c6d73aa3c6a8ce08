"""Ownership of outputs: nothing of the user's is replaced, and two jobs do not share an output."""

import json
import shutil
import signal
import subprocess
import sys
import threading
import time

import geopandas
import pandas as pd
import pyogrio
import pytest
import rasterio.shutil
import shapely

from rsx_ray import (
    RsxError,
    extract_buildings,
    extract_roads,
    ingest_traces,
    prepare,
    regularize_buildings,
    render_traces,
    train,
    tune,
    write_report,
)
from rsx_ray.engine import passes
from rsx_ray.errors import StorageUnavailableError, WorkerTimeoutError
from rsx_ray.geo import locks, storage
from rsx_ray.geo.outputs import MANIFEST, Output
from rsx_ray.tasks.models import read_model, write_model
from tests.helpers import CRS, RSX, write_raster

HOLD_LOCK = """
import sys, time
from rsx_ray.geo import storage
from rsx_ray.geo.outputs import Output
with Output(sys.argv[1], "test") as output:
    storage.write_bytes(f"{output.create_scratch_path()}/fixes", b"vehicle ids")
    print("locked", flush=True)
    time.sleep(600)
"""


def read_tree(directory):
    paths = (path for path in directory.rglob("*") if path.is_file())
    return {str(path.relative_to(directory)): path.read_bytes() for path in paths}


@pytest.fixture(scope="module")
def scene(town, tmp_path_factory):
    return write_raster(tmp_path_factory.mktemp("scene") / "scene.tif", town.rgb[:128, :128])


@pytest.fixture(scope="module")
def finished_map(scene, tmp_path_factory):
    directory = tmp_path_factory.mktemp("finished")
    extract_roads(scene, out=directory)
    return directory


@pytest.fixture
def fixes(town, tmp_path):
    pd.read_csv(town.fixes).head(300).to_csv(tmp_path / "fixes.csv", index=False)
    return tmp_path / "fixes.csv"


@pytest.mark.parametrize("name", ["roads.gpkg", "mask.tif", "run.json", "report.html"])
def test_user_file_is_refused_before_any_work(name, scene, tmp_path):
    (tmp_path / name).write_text('{"mine": 1, "outputs": ["roads.gpkg"]}')
    before = read_tree(tmp_path)
    with pytest.raises(RsxError, match=rf"{name}: is not from an earlier roads map.*--overwrite"):
        extract_roads(scene, out=tmp_path)
    assert read_tree(tmp_path) == before


def test_overwrite_replaces_only_the_names_written_and_repeats_every_tile(scene, tmp_path):
    for name in ("roads.geojson", "roads.gpkg"):
        (tmp_path / name).write_text("mine")
    for _ in range(2):
        run = extract_roads(scene, out=tmp_path, formats=["geojson"], overwrite=True)
    assert run["tiles"]["reused"] == 0
    assert json.loads((tmp_path / "roads.geojson").read_text())["type"] == "FeatureCollection"
    assert (tmp_path / "roads.gpkg").read_text() == "mine"


def test_user_file_on_s3_is_refused(scene, bucket):
    bucket.fs.pipe(f"{bucket.url}/map/roads.gpkg", b"mine")
    with pytest.raises(RsxError, match=r"roads\.gpkg: is not from an earlier"):
        extract_roads(scene, out=f"{bucket.url}/map")
    assert bucket.fs.cat(f"{bucket.url}/map/roads.gpkg") == b"mine"


def test_name_that_is_only_known_after_the_merge_is_refused(scene, town, tmp_path):
    (tmp_path / "missing_roads.geojson").write_text("mine")
    with pytest.raises(RsxError, match=r"missing_roads\.geojson: is not from an earlier"):
        extract_roads(scene, existing=town.roads, out=tmp_path, formats=["geojson"])
    assert (tmp_path / "missing_roads.geojson").read_text() == "mine"
    assert not (tmp_path / "roads.geojson").exists()


@pytest.mark.parametrize("has_manifest", [True, False])
def test_rerun_replaces_its_own_output(has_manifest, scene, finished_map, tmp_path):
    directory = shutil.copytree(finished_map, tmp_path / "map")
    if not has_manifest:  # as release 0.4.0 wrote it
        (directory / MANIFEST).unlink()
    (directory / "roads.shp").write_text("mine")
    run = extract_roads(scene, out=directory, formats=["geojson"])
    assert run["tiles"]["reused"] == run["tiles"]["total"]
    names = sorted(path.name for path in directory.iterdir())
    assert names == [MANIFEST, "parts", "roads.geojson", "roads.shp", "run.json"]


@pytest.mark.parametrize("is_finished", [True, False])
def test_buildings_do_not_replace_a_roads_map(is_finished, scene, finished_map, tmp_path):
    directory = shutil.copytree(finished_map, tmp_path / "map")
    for path in () if is_finished else directory.glob("[!.]*.*"):
        path.unlink()
    before = read_tree(directory)
    with pytest.raises(RsxError, match="belongs to a roads map"):
        extract_buildings(scene, out=directory)
    assert read_tree(directory) == before


def test_input_behind_a_symlink_is_never_replaced(scene, finished_map, tmp_path):
    directory = shutil.copytree(finished_map, tmp_path / "map")
    (tmp_path / "link").symlink_to(directory)
    before = read_tree(directory)
    with pytest.raises(RsxError, match=r"mask\.tif: is an input"):
        extract_roads(
            directory / "mask.tif", out=tmp_path / "link", formats=["gpkg"], overwrite=True
        )
    assert read_tree(directory) == before


def test_source_of_a_vrt_is_an_input(scene, tmp_path):
    source = shutil.copy(scene, tmp_path / "mask.tif")
    rasterio.shutil.copy(source, tmp_path / "mosaic.vrt", driver="VRT")
    with pytest.raises(RsxError, match=r"mask\.tif: is an input"):
        extract_roads(tmp_path / "mosaic.vrt", out=tmp_path, overwrite=True)
    assert source.read_bytes() == scene.read_bytes()


def test_traces_inside_the_output_survive_a_dry_run(fixes, tmp_path):
    (tmp_path / "project/_traces").mkdir(parents=True)
    shutil.move(fixes, tmp_path / "project/_traces")
    before = read_tree(tmp_path)
    extract_roads(traces=tmp_path / "project/_traces", out=tmp_path / "project", dry_run=True)
    assert read_tree(tmp_path) == before


@pytest.mark.parametrize("command", [train, tune])
def test_training_replaces_neither_its_base_model_nor_a_copied_one(command, tmp_path):
    write_model(read_model(None, "roads"), str(tmp_path / "model"))
    before = read_tree(tmp_path)
    with pytest.raises(RsxError, match=r"card\.json: is an input"):
        command("roads", [f"start_from={tmp_path}/model"], out=tmp_path, overwrite=True)
    with pytest.raises(RsxError, match=r"card\.json: is not from an earlier roads training run"):
        command("roads", out=tmp_path)
    assert read_tree(tmp_path) == before


def test_other_commands_refuse_user_files(fixes, finished_map, tmp_path):
    commands = {
        "shards.json": lambda: prepare("roads", out=tmp_path),
        "density.tif": lambda: render_traces(fixes, out=tmp_path / "density.tif"),
        "city.html": lambda: write_report(finished_map, out=tmp_path / "city.html"),
    }
    for name, run_command in commands.items():
        (tmp_path / name).write_text("mine")
        with pytest.raises(RsxError, match=f"{name}: is not from an earlier"):
            run_command()
        assert (tmp_path / name).read_text() == "mine"


@pytest.fixture
def houses():
    return geopandas.GeoDataFrame(
        {"name": ["a"]}, geometry=[shapely.box(5e5, 5e6, 5e5 + 9, 5e6 + 7)], crs=CRS
    )


def test_regularize_keeps_every_layer_of_a_geopackage(houses, tmp_path):
    path = tmp_path / "city.gpkg"
    houses.to_file(path, layer="houses")
    for _ in range(2):
        regularize_buildings(path, out=path)
    houses.set_geometry(houses.boundary).to_file(path, layer="fences")
    assert regularize_buildings(path, layer="houses", out=path)["layer"] == "houses_regularized"
    assert sorted(pyogrio.list_layers(path)[:, 0]) == ["fences", "houses", "houses_regularized"]
    assert geopandas.read_file(path, layer="houses").equals(houses)
    assert list(geopandas.read_file(path, layer="houses_regularized")["shape"]) == ["rectangle"]


@pytest.mark.parametrize("suffix", [".geojson", ".gpkg", ".parquet", ".shp"])
def test_regularize_replaces_only_its_own_file(suffix, houses, tmp_path):
    houses.to_file(source := tmp_path / "source.geojson")
    path = tmp_path / f"outlines{suffix}"
    mine = houses.assign(owner="me", shape="rectangle")
    mine.to_parquet(path) if suffix == ".parquet" else mine.to_file(path)
    with pytest.raises(RsxError, match="would be replaced"):
        regularize_buildings(source, out=path)
    regularize_buildings(source, out=path, overwrite=True)
    assert regularize_buildings(source, out=path)["shapes"]["rectangle"] == 1
    with pytest.raises(RsxError, match="is an input"):
        regularize_buildings(source, out=source, overwrite=True)


def test_second_job_is_refused_and_a_killed_job_leaves_nothing(fixes, tmp_path):
    store = tmp_path / "store"
    with subprocess.Popen([sys.executable, "-c", HOLD_LOCK, store], stdout=subprocess.PIPE) as job:
        try:
            assert job.stdout.readline() == b"locked\n"
            with pytest.raises(RsxError, match="another job is writing"):
                ingest_traces(fixes, out=store)
        finally:
            job.kill()
    start = time.monotonic()
    assert ingest_traces(fixes, out=store)["fixes_in_store"] == 300
    assert time.monotonic() - start < locks.EXPIRY_S
    assert [path.name[:6] for path in store.iterdir()] == ["batch-"]


def test_lock_of_another_host_lasts_only_while_its_heartbeat_does(bucket, monkeypatch):
    monkeypatch.setattr(locks, "HEARTBEAT_INTERVAL_S", 0.1)
    monkeypatch.setattr(locks, "EXPIRY_S", 2)
    with monkeypatch.context() as patch:
        patch.setattr(locks, "_get_host_id", lambda: "other")
        remote = locks.OutputLock(bucket.url, "directory", bucket.url)
        remote.acquire()
    with Output(bucket.url, "test") as output, pytest.raises(RsxError, match="another job"):
        output.lock()
    remote._released.set()  # stops the heartbeat and leaves the file, as a lost node does
    with Output(bucket.url, "test") as output:
        output.lock()
        with pytest.raises(RsxError, match="another job took over"):
            remote.verify()
    assert bucket.fs.find(bucket.url) == []


def test_simultaneous_jobs_never_both_hold_the_lock(tmp_path):
    barrier = threading.Barrier(4)
    holders = []

    def contend(round_index):
        with Output(str(tmp_path / str(round_index)), "test") as output:
            barrier.wait()
            try:
                output.lock()
                holders.append(round_index)
            except RsxError:
                pass
            barrier.wait()

    for round_index in range(6):
        threads = [threading.Thread(target=contend, args=[round_index]) for _ in range(4)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    assert sorted(holders) == list(range(6))


def test_sigterm_deletes_the_scratch_store(town, tmp_path):
    arguments = "--traces", town.fixes, "--tile-size", "64", "--out", tmp_path
    with subprocess.Popen([RSX, "extract", "roads", *arguments]) as job:
        while job.poll() is None and not list(tmp_path.glob(".rsx-scratch*/*/batch-*")):
            time.sleep(0.02)
        job.terminate()
    assert job.returncode == 128 + signal.SIGTERM
    assert not list(tmp_path.glob(".rsx-[sl]*"))


@pytest.mark.parametrize("error_class", [StorageUnavailableError, WorkerTimeoutError])
def test_ingest_resumes_after_an_outage(error_class, fixes, tmp_path, monkeypatch):
    write_bytes = storage.write_bytes

    def fail_on_batch(path, contents):
        if "/batch/" in path:
            raise error_class("unavailable")
        write_bytes(path, contents)

    with monkeypatch.context() as patch:
        patch.setattr(storage, "write_bytes", fail_on_batch)
        with pytest.raises(RsxError, match="unavailable"):
            ingest_traces(fixes, out=tmp_path / "store")
    monkeypatch.setattr(passes.stages, "parse", lambda *_, **__: pytest.fail("parsed again"))
    assert ingest_traces(fixes, out=tmp_path / "store")["fixes_in_store"] == 300
