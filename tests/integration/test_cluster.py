"""Jobs on a cluster whose nodes the tests add and kill."""

import json
import sys
import urllib.error
import urllib.request
from contextlib import closing

import pandas
import pytest

from rsx_ray import extract_roads, ingest_traces, serve_report
from rsx_ray.demo.town import make_town
from rsx_ray.traces.simulate import Fleet
from tests.helpers import ROOT
from tests.integration.clusters import Cluster, kill_tree, wait_until
from tests.integration.training import SMALL_BATCHES, read_card, read_checkpoint_step


@pytest.fixture(scope="module")
def cluster(s3_server):
    with closing(Cluster()) as cluster:
        cluster.start_head()
        yield cluster


def run_with_failures(cluster, arguments, get_progress, worker_title):
    """Kill a worker, a node and then the driver, each after the job has made progress."""
    cluster.resize(2)
    driver = cluster.run_rsx(*arguments)

    def wait_for_progress():
        previous = get_progress()
        driver.wait_until(lambda: get_progress() > previous)

    wait_for_progress()
    kill_tree(driver.wait_until(lambda: cluster.find_workers(worker_title))[0][1])
    wait_for_progress()
    cluster.kill_node(driver.wait_until(lambda: cluster.find_workers(worker_title))[0][0])
    wait_for_progress()
    assert driver.process.poll() is None, driver.output
    kill_tree(driver.process)
    wait_until(lambda: not cluster.find_workers(worker_title))


def test_jobs_api_requires_the_token(cluster):
    with pytest.raises(urllib.error.HTTPError, match="401"):
        urllib.request.urlopen(f"{cluster.dashboard_url}/api/jobs/")


def test_job_times_out_when_no_worker_joins(cluster, town, tmp_path):
    cluster.resize(0)
    arguments = "extract", "roads", "--imagery", town.image, "--out", tmp_path
    output = cluster.run_rsx(*arguments, RSX_WORKER_TIMEOUT_S="2").wait_for_exit(1)
    assert "The timeout is 0:00:02" in output
    assert "error: Timed out after 2 s waiting for a worker node" in output
    assert "Traceback" not in output


def test_submitted_jobs_share_only_s3(cluster, town, bucket):
    cluster.resize(2)
    url = bucket.url
    for file in (town.image, town.roads, town.fixes):
        bucket.fs.put(str(file), f"{url}/{file.name}")
    source = [f"imagery={url}/town.tif", f"labels={url}/town.geojson", f"traces={url}/store"]
    data = [f"data.{split}.{each}" for split in ("train", "val") for each in source]
    training = f"shards={url}/shards", "start_from=starter", "train.steps=4", "train.workers=2"
    training += ("train.val_tiles=0",)
    inputs = "--imagery", f"{url}/town.tif", "--traces", f"{url}/store"
    for arguments in (
        ("ingest", f"{url}/town.csv", "--out", f"{url}/store"),
        ("prepare", "configs/roads.yaml", *data, "--out", f"{url}/shards"),
        ("train", "configs/roads.yaml", *SMALL_BATCHES, *training, "--out", f"{url}/run"),
        ("extract", "roads", *inputs, "--model", f"{url}/run/model", "--out", f"{url}/map"),
    ):
        cluster.submit_job(*arguments, upload=True).wait_for_exit()
    assert bucket.fs.glob(f"{url}/run/checkpoints/*/checkpoint_*/state.pt")
    assert bucket.fs.glob(f"{url}/run/logs/*/events.*")
    run = json.loads(bucket.fs.cat(f"{url}/map/run.json"))
    assert run["tiles"]["on_ray"]
    assert run["summary"]["length_km"] > 5


def test_two_nodes_give_the_gradients_of_one(cluster, shards):
    cluster.resize(2)
    script = ROOT / "tests/integration/gradients.py"
    cluster.spawn(sys.executable, script, shards, cluster.address).wait_for_exit()


def test_extraction_survives_failures_and_repeats_no_tile(cluster, tmp_path):
    scene = tmp_path / "town.tif"
    make_town(1, 3072).save(scene, tmp_path / "town.geojson")
    extract_roads(scene, tile_size_px=192, formats=["geojson"], out=tmp_path / "local")
    output_directory = tmp_path / "map"
    write_times = {}

    def get_progress():
        for path in output_directory.glob("parts/*.zip"):
            mtime = path.stat().st_mtime_ns
            assert write_times.setdefault(path.name, mtime) == mtime, "a finished tile was repeated"
        return len(write_times) // 8

    arguments = (
        "extract",
        "roads",
        "--imagery",
        scene,
        "--tile-size",
        192,
        "--out",
        output_directory,
    )
    run_with_failures(cluster, arguments, get_progress, "ray::MapWorker")
    assert not (output_directory / "run.json").exists()

    driver = cluster.run_rsx(*arguments)
    previous = get_progress()
    driver.wait_until(lambda: get_progress() > previous)
    cluster.resize(0)
    driver.wait_for_output("Waiting for 1 CPU worker: the cluster has capacity for 0.")
    cluster.resize(2)
    driver.wait_for_exit()
    get_progress()
    assert json.loads((output_directory / "run.json").read_text())["tiles"]["reused"] >= 24
    expected = (tmp_path / "local/roads.geojson").read_text()
    assert (output_directory / "roads.geojson").read_text() == expected


def test_ingest_survives_failures(cluster, town, tmp_path):
    fixes = town.traces(Fleet(passes=6000), seed=2)
    for day in range(12):
        fixes.assign(time=fixes.time + 1e7 * day).to_parquet(tmp_path / f"day{day}.parquet")
    ingest_traces(f"{tmp_path}/day*", out=tmp_path / "local")
    store = tmp_path / "store"
    paths = set()

    def get_progress():
        paths.update(path for path in store.rglob("*") if not path.name.startswith("."))
        return len(paths) // 2

    arguments = "traces", "ingest", f"{tmp_path}/day*", "--out", store
    run_with_failures(cluster, arguments, get_progress, "ray::Map")
    cluster.run_rsx(*arguments).wait_for_exit()
    pandas.testing.assert_frame_equal(*map(pandas.read_parquet, (store, tmp_path / "local")))


def test_training_survives_failures_and_resumes_from_its_checkpoint(cluster, shards, tmp_path):
    overrides = "model.pretrained=false", "train.checkpoint_steps=20", "train.steps=140"
    arguments = "train", "roads", f"shards={shards}", *SMALL_BATCHES, *overrides, "--out", tmp_path
    run_with_failures(cluster, arguments, lambda: read_checkpoint_step(tmp_path), "RayTrainWorker")
    saved_step = read_checkpoint_step(tmp_path)
    assert f"Resuming from step {saved_step}." in cluster.run_rsx(*arguments).wait_for_exit()
    assert read_card(tmp_path)["training"]["steps"] == 140


def test_training_that_loses_its_gpu_does_not_continue_on_a_cpu_node(cluster, shards, tmp_path):
    cluster.resize(1)
    cluster.add_node(gpu_count=1)
    overrides = "model.pretrained=false", "train.checkpoint_steps=10", "train.steps=9000"
    arguments = "train", "roads", f"shards={shards}", *SMALL_BATCHES, *overrides, "--out", tmp_path
    driver = cluster.run_rsx(*arguments, RSX_WORKER_TIMEOUT_S="3")
    try:
        driver.wait_until(lambda: read_checkpoint_step(tmp_path))
    finally:
        cluster.resize(1)
    output = driver.wait_for_exit(1)
    assert "error: Timed out after 3 s waiting for 1 GPU worker" in output
    assert "CPU worker" not in output


def test_trials_on_every_cpu_resume_and_finish(cluster, shards, bucket):
    cluster.resize(2)
    bucket.fs.put(shards, f"{bucket.url}/shards", recursive=True)
    search = "tune.trials=2", "tune.decoder_trials=0", "train.steps=4"
    model = "model.encoder=slim", "model.width=8"
    url = f"{bucket.url}/run"
    arguments = (
        "roads",
        f"shards={bucket.url}/shards",
        *SMALL_BATCHES,
        *model,
        *search,
        "--out",
        url,
    )
    driver = cluster.run_rsx("tune", *arguments)
    driver.wait_for_output(" running ")
    with serve_report(url) as page_url:
        page = urllib.request.urlopen(page_url).read().decode()
    kill_tree(driver.process)
    assert "<td>running</td>" in page
    assert not bucket.fs.exists(f"{url}/best.yaml")

    output = cluster.submit_job("tune", *arguments).wait_for_exit()
    assert "Resuming the search" in output
    assert "2 trials, 2 at a time" in output
    assert f"Ray dashboard: {cluster.dashboard_url}" in output
    assert "2 of 2 trials have ended" in output
    outcomes = list(pandas.read_csv(bucket.fs.open(f"{url}/trials.csv")).outcome)
    assert len(outcomes) == 2
    assert set(outcomes) <= {"finished", "stopped early"}
    assert bucket.fs.exists(f"{url}/model/card.json")
