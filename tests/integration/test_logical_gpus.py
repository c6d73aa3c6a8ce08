"""Every task on an embedded Ray that declares two GPUs, which torch cannot use."""

import json
import logging
from pathlib import Path

import numpy as np
import pandas
import pytest
import ray
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.plugins.hparams.metadata import parse_session_start_info_plugin_data

from rsx_ray import RsxError, extract_buildings, extract_roads, extract_waste, train, tune
from rsx_ray.engine.cluster import connected
from rsx_ray.tasks.config import load_config
from rsx_ray.tasks.models import read_model
from tests.helpers import write_raster
from tests.integration.training import SMALL_BATCHES, read_card

FALLBACK_NOTICE = "Using the CPU, because torch cannot run a kernel on the GPU"


@pytest.fixture(scope="module", autouse=True)
def cluster(town_map, shards):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RAY_OVERRIDE_RESOURCES", '{"GPU": 2}')
        patch.setenv("CUDA_VISIBLE_DEVICES", "98,99")  # hides real GPUs
        with connected():
            yield


@pytest.fixture(autouse=True)
def capture_notices(caplog):
    caplog.set_level(logging.INFO, "rsx_ray")


@pytest.fixture(scope="module")
def chips(town, tmp_path_factory):
    """An image folder whose `waste` chips are noise."""
    directory = tmp_path_factory.mktemp("chips")
    rng = np.random.default_rng(0)
    for index in range(30):
        row, column = 100 * (index // 6), 100 * (index % 6)
        write_raster(directory / f"town/{index}.png", town.rgb[row:, column:][:64, :64])
        write_raster(directory / f"waste/{index}.png", rng.integers(0, 256, (64, 64, 3), np.uint8))
    return directory


def test_extraction_falls_back_to_the_cpu_with_a_notice(town, town_map, tmp_path, caplog):
    run = extract_roads(town.image, out=tmp_path)
    assert (run["tiles"]["on_ray"], run["device"]) == (True, "cpu")
    assert run["precision"] == json.loads((town_map / "run.json").read_text())["precision"]
    assert caplog.text.count(FALLBACK_NOTICE) == 1
    assert (tmp_path / "roads.geojson").read_text() == (town_map / "roads.geojson").read_text()


def test_device_cpu_reserves_no_gpu(town, tmp_path, caplog):
    extract_roads(town.image, out=tmp_path, device="cpu", formats=["geojson"])
    assert FALLBACK_NOTICE not in caplog.text


def test_device_cuda_fails_clearly(town, shards, tmp_path):
    message = r"^The device is cuda, but torch cannot run a CUDA kernel: \w.*auto or cpu\.$"
    with pytest.raises(RsxError, match=message):
        extract_roads(town.image, out=tmp_path, device="cuda")
    with pytest.raises(RsxError, match=message):
        train("roads", [f"shards={shards}", "start_from=starter"], out=tmp_path, device="cuda")
    assert not (tmp_path / "run.json").exists()
    assert not (tmp_path / "model").exists()


def test_buildings_fine_tune_and_extract(village, tmp_path, caplog):
    source = json.dumps({"imagery": str(village.image), "labels": str(village.houses)})
    overrides = [f"data.train={source}", f"data.val={source}", "start_from=starter", *SMALL_BATCHES]
    result = train(
        "buildings", [*overrides, "train.steps=2", "optimiser.learning_rate=1e-6"], out=tmp_path
    )
    assert "Training on 2 GPU workers, with device cpu." in caplog.text
    assert caplog.text.index("Step 0 (start_from)") < caplog.text.index("Step 2:")
    assert min(result["base_val_f1"], result["val_f1"]) > 0.7
    assert read_card(tmp_path)["training"]["device"] == "cpu"
    run = extract_buildings(
        village.image, model=result["model"], out=tmp_path / "map", max_workers=1
    )
    assert run["summary"]["buildings"] == pytest.approx(len(village.heights), rel=0.3)


def test_waste_classifier_trains_and_extracts(chips, town, tmp_path):
    data = [f"data.train={chips}", "data.size_px=64", "data.chip_m=64", "data.val_share=0.3"]
    steps = ["train.steps=30", "train.batch_size=8", "train.workers=1"]
    result = train("waste", [*data, *steps], out=tmp_path)
    assert result["val_average_precision"] > 0.9
    rgb = town.rgb[:384, :384].copy()
    rgb[128:256, 128:256] = np.random.default_rng(1).integers(0, 256, (128, 128, 3))
    scene = write_raster(tmp_path / "scene.tif", rgb)
    run = extract_waste(scene, model=result["model"], out=tmp_path / "map")
    assert run["tiles"]["on_ray"]
    assert run["summary"]["sites"] >= 1


def test_gan_pretrains_and_then_trains(chips, tmp_path):
    data = [f"data.train={chips}/waste", f"pretrain.chips={chips}/town", "pretrain.mix=[]"]
    steps = ["pretrain.steps=2", "train.steps=3", "train.batch_size=2", "train.val_tiles=0"]
    train("gan-pretrained", [*data, *steps, "model.width=4", "data.size_px=64"], out=tmp_path)
    training = read_card(tmp_path)["training"]
    assert (training["steps"], training["started_from"]["steps"]) == (3, 2)
    assert training["batch_size"] == 4
    assert not set(training["seen"]) & set(training["started_from"]["seen"])
    events = EventAccumulator(str(next((tmp_path / "logs").iterdir()))).Reload()
    assert [event.step for event in events.Images("samples")] == [3]
    assert events.Scalars("train/cslbp")[0].value > 0


def test_search_lists_the_base_model_first_and_tunes_the_decoder(shards, tmp_path, caplog):
    space = {
        "optimiser.learning_rate": {"choice": [1e-5, 2e-5]},
        "decoder.gap_m": {"uniform": [20, 60]},
    }
    search = [f"tune.space={json.dumps(space)}", "tune.trials=2", "tune.decoder_trials=2"]
    overrides = [f"shards={shards}", *SMALL_BATCHES, "start_from=starter", "train.steps=4", *search]
    result = tune("roads", overrides, out=tmp_path)

    table = pandas.read_csv(tmp_path / "trials.csv")
    assert list(table.trial[:1]) == ["start_from"]
    assert (len(table), table.apls[0]) == (3, pytest.approx(result["base_val_apls"]))
    assert result["val_apls"] >= table.apls[table.outcome != "stopped early"].max() - 1e-3 > 0.8
    assert "2 trials, 2 at a time" in caplog.text
    assert f"rsx view {tmp_path}" in caplog.text
    assert "2 of 2 trials have ended" in (tmp_path / "search.html").read_text()
    events = EventAccumulator(str(next(Path(table.folder[1], "logs").iterdir()))).Reload()
    assert events.Scalars("val/apls")[0].step == 0
    [session] = events.PluginTagToContent("hparams").values()
    logged_rate = parse_session_start_info_plugin_data(session).hparams["optimiser.learning_rate"]
    assert logged_rate.number_value == table["optimiser.learning_rate"][1]
    assert (
        read_card(tmp_path)["decoder"]["gap_m"] == load_config(tmp_path / "best.yaml").decoder.gap_m
    )
    assert {each["state"] for each in ray.util.placement_group_table().values()} == {"REMOVED"}


def test_search_from_scratch_returns_the_trial_with_the_best_score(chips, tmp_path):
    space = {"optimiser.learning_rate": {"log": [1e-4, 1e-3]}}
    data = [f"data.train={chips}", "data.size_px=64", "data.val_share=0.3", "train.batch_size=4"]
    search = [f"tune.space={json.dumps(space)}", "tune.trials=2", "tune.decoder_trials=0"]
    result = tune("waste", [*data, *search, "train.steps=8"], out=tmp_path)
    best = pandas.read_csv(tmp_path / "trials.csv", dtype={"trial": str}).iloc[0]
    assert (result["trial"], result["val_f1"]) == (best.trial, pytest.approx(best.f1))
    expected_rate = pytest.approx(best["optimiser.learning_rate"])
    assert load_config(result["config"]).optimiser.learning_rate == expected_rate
    assert (
        read_model(result["model"], "waste").weights
        == read_model(f"{best.folder}/model", "waste").weights
    )


def test_search_whose_trials_are_worse_returns_the_base_model(shards, tmp_path):
    space = {"optimiser.learning_rate": {"choice": [0.05]}}
    search = [f"tune.space={json.dumps(space)}", "tune.trials=1", "tune.decoder_trials=0"]
    overrides = [f"shards={shards}", *SMALL_BATCHES, "start_from=starter", "train.steps=4", *search]
    result = tune("roads", overrides, out=tmp_path)
    table = pandas.read_csv(tmp_path / "trials.csv")
    assert list(table.outcome) == ["base model", "finished"]
    assert table.apls[1] < table.apls[0] == pytest.approx(result["val_apls"])
    assert read_model(result["model"], "roads").weights == read_model(None, "roads").weights
    assert tune("roads", overrides, out=tmp_path) == result  # resumes with nothing left to do
