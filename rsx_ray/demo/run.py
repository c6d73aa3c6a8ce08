"""The whole chain on generated towns, through Ray, with nothing to download."""

import logging
import tempfile
from pathlib import Path
from typing import Any

import rsx_ray
from rsx_ray.demo.town import make_town
from rsx_ray.engine.cluster import connected
from rsx_ray.geo import storage
from rsx_ray.geo.outputs import Output
from rsx_ray.traces.simulate import Fleet

log = logging.getLogger(__name__)

TOWN_M = {"train": 1536, "val": 512, "test": 1536}
STEPS = 200
HOUSES = "_houses.geojson"


def run_demo(
    out: storage.PathLike, *, address: str | None = None, overwrite: bool = False
) -> dict[str, Any]:
    """Train on one town, then map and score another. Gives the scores and the files to open."""
    folder = storage.absolute(out)
    log.info("1/6 Generating towns, and simulating traces in them")
    with Output(f"{folder}/towns", "demo", overwrite=overwrite) as output:
        towns = {name: _save_town(output, name, seed) for seed, name in enumerate(TOWN_M)}
    config = {
        "task": "roads",
        "credit": "Generated towns and simulated traces.",
        "data": {"train": towns["train"], "val": towns["val"]},
        "crops": {"size_px": 128},
        "traces": {"traces_alone": 0},
        "model": {"pretrained": False},
        "train": {"steps": STEPS, "checkpoint_steps": STEPS // 2},
    }
    imagery, truth, traces = towns["test"].values()
    with connected(address):
        log.info("2/6 Cutting shards")
        shards = rsx_ray.prepare(config, out=f"{folder}/shards", overwrite=overwrite)["shards"]
        log.info("3/6 Training")
        model = rsx_ray.train(
            config | {"shards": shards}, out=f"{folder}/training", overwrite=overwrite
        )["model"]
        log.info("4/6 Mapping a town that the model has not seen")
        run = rsx_ray.extract_roads(
            imagery, traces=traces, model=model, out=f"{folder}/map", overwrite=overwrite
        )
        log.info("5/6 Outlining the houses of a small town, with the starter model")
        houses = rsx_ray.extract_buildings(
            towns["val"]["imagery"], out=f"{folder}/buildings", overwrite=overwrite
        )
    log.info("6/6 Scoring")
    scores = rsx_ray.evaluate_roads(truth, f"{folder}/map", imagery=imagery)
    shown = {name: scores[name] for name in ("apls", "topo_f1")}
    outlined = rsx_ray.evaluate_buildings(
        f"{folder}/towns/val{HOUSES}", f"{folder}/buildings", imagery=towns["val"]["imagery"]
    )
    shown |= {"buildings": houses["summary"]["buildings"], "buildings_f1": outlined["f1"]}
    files = {
        "picture": "map/overlay.png",
        "buildings_picture": "buildings/overlay.png",
        "report": "map/report.html",
    }
    return run["summary"] | shown | {key: f"{folder}/{file}" for key, file in files.items()}


def _save_town(output: Output, name: str, seed: int) -> dict[str, str]:
    endings = {"imagery": ".tif", "labels": ".geojson", "traces": "_simulated.csv"}
    paths = {key: f"{output.directory}/{name}{ending}" for key, ending in endings.items()}
    stored = [*paths.values(), f"{output.directory}/{name}{HOUSES}"]
    if all(map(storage.exists, stored)):  # untouched files let a second run resume
        return paths
    output.claim(f"{name}{ending}" for ending in (*endings.values(), HOUSES))
    town = make_town(seed, TOWN_M[name], corner=(500_224 + 4096 * seed, 4_999_680))
    with tempfile.TemporaryDirectory() as scratch:
        files = [Path(scratch, f"town{ending}") for ending in (*endings.values(), HOUSES)]
        town.save(*files[:2])
        town.traces(Fleet(), seed).to_csv(files[2], index=False)
        town.save_houses(files[3])
        for path, file in zip(stored, files, strict=True):
            storage.write_bytes(path, file.read_bytes())
    return paths
