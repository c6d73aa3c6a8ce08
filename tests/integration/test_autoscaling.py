"""Jobs under Ray's own autoscaler, with logical GPUs and no worker up at the start."""

import json
from contextlib import closing

import pytest

from rsx_ray import extract_roads
from rsx_ray.demo.town import make_town
from tests.integration.clusters import Cluster, kill_tree
from tests.integration.training import SMALL_BATCHES, read_card, read_checkpoint_step


@pytest.fixture
def cluster():
    """The autoscaler may also add CPU nodes, which a job that prefers GPUs must not settle for."""
    with closing(Cluster()) as cluster:
        node_types = {"gpu": ({"CPU": 1, "GPU": 1}, 4), "cpu": ({"CPU": 1}, 2)}
        cluster.start_autoscaling_head(node_types)
        yield cluster


def test_submitted_extraction_grows_from_zero_to_max_workers(cluster, tmp_path):
    scene = tmp_path / "town.tif"
    make_town(1, 3456).save(scene, tmp_path / "town.geojson")
    options = "--imagery", scene, "--tile-size", 192, "--max-workers", 3
    output = cluster.submit_job(
        "extract", "roads", *options, "--out", tmp_path / "map"
    ).wait_for_exit()

    assert "Waiting for a worker node" in output
    run = json.loads((tmp_path / "map/run.json").read_text())
    assert len({worker["node"] for worker in run["workers"]}) == 3
    assert sum(worker["tiles"] for worker in run["workers"]) == run["tiles"]["total"]
    raylets = cluster.list_autoscaled_raylets()
    assert ["GPU,1" in " ".join(raylet.cmdline()) for raylet in raylets] == [True] * 3
    extract_roads(scene, tile_size_px=192, formats=["geojson"], out=tmp_path / "local")
    expected = (tmp_path / "local/roads.geojson").read_text()
    assert (tmp_path / "map/roads.geojson").read_text() == expected


def test_training_waits_for_its_second_worker_and_survives_losing_both(cluster, shards, tmp_path):
    overrides = (
        "model.pretrained=false",
        "train.workers=2",
        "train.steps=80",
        "train.checkpoint_steps=20",
    )
    job = cluster.submit_job(
        "train", "roads", f"shards={shards}", *SMALL_BATCHES, *overrides, "--out", tmp_path
    )
    job.wait_until(lambda: read_checkpoint_step(tmp_path))
    assert "Waiting for 2 GPU workers: the cluster has capacity for 1." in job.output
    raylets = cluster.list_autoscaled_raylets()
    assert len(raylets) == 2
    for raylet in raylets:
        kill_tree(raylet)
    output = job.wait_for_exit()

    assert "Resuming from step" in output
    assert output.count("Training on 2 GPU workers") == output.count("Training on") > 1
    training = read_card(tmp_path)["training"]
    assert (training["steps"], training["batch_size"]) == (80, 4)
