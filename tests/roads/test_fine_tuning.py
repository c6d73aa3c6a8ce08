from dataclasses import replace

import pytest
import torch
from safetensors.torch import load

from rsx_ray import RsxError, prepare
from rsx_ray.engine.runs import run_name, settled
from rsx_ray.tasks import thresholds
from rsx_ray.tasks.config import load_config
from rsx_ray.tasks.models import read_model, write_model
from rsx_ray.tasks.roads import task
from rsx_ray.tasks.shards import open_shards
from rsx_ray.tasks.spaces import search_spaces

START = {"task": "roads", "start_from": "starter"}


@pytest.fixture(scope="module")
def shards(town, tmp_path_factory):
    source = {"imagery": str(town.image), "labels": str(town.roads)}
    config = {"task": "roads", "data": {"train": source, "val": source}}
    folder = prepare(config, out=tmp_path_factory.mktemp("shards"))["shards"]
    return open_shards(folder, "roads", {"resolution_m": 1.0})


def test_one_key_starts_from_the_starters_weights(shards, tmp_path):
    config = settled(load_config(START), shards, str(tmp_path))
    task.check(config)
    learner = task.learner(config, torch.device("cpu"), lambda network: network, config.start())
    theirs = load(read_model(None, "roads").weights)
    assert config.model.takes == ("imagery", "traces")
    for name, value in learner.network.state_dict().items():
        assert torch.equal(value, theirs[name].type_as(value)), name


def test_another_architecture_is_refused():
    with pytest.raises(RsxError, match=r"model\.width: is 64 in the start_from model"):
        task.check(load_config(START, ["model.width=32"]))


def test_a_run_is_named_by_its_starting_weights_and_not_by_their_place(shards, tmp_path):
    starter = read_model(None, "roads")
    write_model(starter, str(tmp_path / "copy"))
    write_model(replace(starter, weights=starter.weights[:-2] + b"\1\2"), str(tmp_path / "other"))
    names = [
        run_name(load_config(START, [f"start_from={start}"]), shards)
        for start in ("starter", tmp_path / "copy", tmp_path / "other")
    ]
    assert names[0] == names[1] != names[2]


def test_a_bad_decoder_is_mended_from_cached_predictions(shards, tmp_path):
    changes = ["decoder.spur_m=900", "decoder.island_m=90000", "train.val_tiles=2"]
    space = (
        "tune.space={decoder.island_m: {choice: [100, 200]}, decoder.spur_m: {integers: [9, 30]}}"
    )
    config = load_config(START, [*changes, space, "tune.decoder_trials=2"])
    config = config.changed({"model": config.start().card["architecture"]})
    job = thresholds.prediction_job(config, config.start(), shards)
    predict = job.start(torch.device("cpu"))
    for key, unit in job.units.items():
        (tmp_path / key).write_bytes(predict(unit))
    training, decoding = search_spaces(config)
    best, scores = thresholds.search(
        config, decoding, shards, [f"{tmp_path}/{k}" for k in job.units]
    )
    assert not training
    assert best.decoder.island_m <= 200
    assert scores["apls"] > 0.8


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("tune.spaces=[colours]", "not one of learning_rate"),
        ("tune.space={loss.dyce: {log: [1, 2]}}", r"loss\.dyce: unknown key"),
        ("tune.space={augment.zoom: {uniform: [1, 3]}}", "less than or equal to 2"),
        ("tune.space={loss.dice: {log: [0, 2]}}", "greater than 0"),
        ("tune.space={loss.dice: {uniform: [2, 1]}}", "lower end first"),
        ("tune.space={train.workers: {integers: [1, 2]}}", "same for every trial"),
    ],
)
def test_a_wrong_space_is_refused_before_any_training(change, message):
    with pytest.raises(RsxError, match=message):
        search_spaces(load_config({"task": "roads"}, [change]))


@pytest.mark.parametrize("name", ["roads", "buildings"])
def test_every_shipped_space_is_valid(name):
    from rsx_ray.tasks.base import get_task

    shipped = get_task(name).SPACES
    training, decoding = search_spaces(load_config({"task": name, "tune": {"spaces": [*shipped]}}))
    assert len(training) + len(decoding) == sum(map(len, shipped.values()))
