"""Everything here shares one embedded cluster."""

import ipaddress
import json
import os
import subprocess
import sys

import pandas
import psutil
import pytest
import ray
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from rsx_ray import RsxError, extract_roads, ingest_traces, train
from rsx_ray.engine.cluster import connected, list_nodes
from tests.helpers import ROOT, write_raster

BRIEF = ["train.steps=20", "train.batch_size=2", "crops.size_px=64", "model.pretrained=false"]


@pytest.fixture(scope="module", autouse=True)
def cluster(town_map):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RAY_OVERRIDE_RESOURCES", '{"GPU": 0}')
        with connected():
            yield list_nodes()


def on_town(town):
    source = json.dumps({"imagery": str(town.image), "labels": str(town.roads)})
    return [f"data.train={source}", f"data.val={source}", "train.val_tiles=2", *BRIEF]


def test_embedded_ray_stays_on_loopback():
    children = psutil.Process().children(recursive=True)
    sockets = [s for child in children for s in child.net_connections("tcp")]
    addresses = {ipaddress.ip_address(end.ip) for s in sockets for end in (s.laddr, s.raddr) if end}
    assert addresses
    assert all((getattr(a, "ipv4_mapped", None) or a).is_loopback for a in addresses)
    # The dashboard's process is the one that asks for cloud metadata.
    assert not any("dashboard/dashboard.py" in " ".join(child.cmdline()) for child in children)


def test_actors_make_the_map_that_one_process_makes(town, town_map, tmp_path):
    assert extract_roads(town.image, out=tmp_path)["tiles"]["on_ray"]
    assert (tmp_path / "roads.geojson").read_text() == (town_map / "roads.geojson").read_text()


def test_actors_ingest_to_s3_and_map_from_there(town, bucket, tmp_path, monkeypatch):
    monkeypatch.setattr("rsx_ray.engine.passes.UNIT_ROWS", 1500)
    given, store = pandas.read_csv(town.fixes), f"{bucket.url}/store"
    bucket.fs.put(str(town.fixes), f"{bucket.url}/raw/town.csv")
    assert ingest_traces(f"{bucket.url}/raw", out=store)["fixes"] == len(given)
    assert len(bucket.fs.ls(store)) == 1
    assert sorted(pandas.read_parquet(store[5:], filesystem=bucket.fs).lon) == sorted(given.lon)
    run = extract_roads(traces=store, out=tmp_path)
    assert run["tiles"]["on_ray"]
    assert run["summary"]["length_km"] > 5


def test_a_workers_error_comes_back_as_a_message(town, tmp_path):
    path = write_raster(tmp_path / "hole.tif", town.rgb, tiled=True, compress="deflate")
    with path.open("r+b") as file:
        file.seek(path.stat().st_size // 2)
        file.write(b"\xff" * 300_000)  # over the start of a tile, whatever the picture
    with pytest.raises(RsxError, match=r"^\S+hole\.tif: cannot be read.*again\.$"):
        extract_roads(path, out=tmp_path / "out")
    assert not (tmp_path / "out/run.json").exists()


def test_both_inputs_train_on_every_cpu(town, cluster, tmp_path):
    """With batches of two, some steps leave the encoder unused on one worker only."""
    workers = min(cluster[0].cpus, 2)
    changes = [*on_town(town), f"data.train.traces={town.fixes}", f"train.workers={workers}"]
    result = train(ROOT / "configs/roads-starter.yaml", changes, out=tmp_path)
    assert sorted(f.name for f in tmp_path.glob("[!.]*")) == [
        "checkpoints",
        "logs",
        "model",
        "shards",
    ]
    card = json.loads((tmp_path / "model/card.json").read_text())
    assert card["training"]["batch_size"] == 2 * workers
    assert card["architecture"]["inputs"] == ["imagery", "traces"]
    events = EventAccumulator(str(next((tmp_path / "logs").iterdir()))).Reload()
    assert [event.step for event in events.Scalars("train/loss")] == [10, 20]
    assert events.Scalars("val/bce")[-1].value == pytest.approx(result["val_bce"])


def test_more_workers_than_the_machine_has_are_refused_without_waiting(town, tmp_path):
    with pytest.raises(RsxError, match=r"needs 999 CPU workers, but this machine has \d+ CPU"):
        train("roads", [*on_town(town), "train.workers=999"], out=tmp_path)
    with pytest.raises(RsxError, match=r"needs 1 GPU worker, but this machine has 0 GPUs"):
        train("roads", on_town(town), out=tmp_path, device="cuda")


def test_a_training_workers_error_comes_back_as_a_message(town, tmp_path):
    overrides = [*on_town(town), "optimiser.learning_rate=1e30"]
    with pytest.raises(RsxError, match=r"^Training diverged at step 10\. Lower the learning rate"):
        train(ROOT / "configs/roads.yaml", overrides, out=tmp_path)
    assert not (tmp_path / "model").exists()


def test_a_job_script_joins_the_cluster_it_runs_in(town, tmp_path):
    command = [sys.executable, ROOT / "jobs/prepare.py", ROOT / "configs/roads.yaml"]
    environment = os.environ | {"RAY_ADDRESS": ray.get_runtime_context().gcs_address}
    jobs = len(ray._private.state.jobs())
    subprocess.run([*command, *on_town(town), "--out", tmp_path], env=environment, check=True)
    assert len(ray._private.state.jobs()) == jobs + 1
    assert (tmp_path / "shards.json").exists()
