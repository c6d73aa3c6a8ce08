"""The whole waste chain on generated towns, and its model on four real tiles."""

from pathlib import Path
from typing import Any

import cv2
import geopandas
import numpy as np
import pandas as pd
import shapely
from rasterio.features import rasterize

from benchmarks.measure import Rows
from rsx_ray import train
from rsx_ray.api.chips import cut_chips
from rsx_ray.api.scenes import classify_scene
from rsx_ray.api.waste import extract_waste, generate_chips
from rsx_ray.demo.dumps import with_dumps
from rsx_ray.demo.town import CRS, make_town
from rsx_ray.engine.cluster import connected
from rsx_ray.geo.grid import apply
from rsx_ray.geo.imagery import open_imagery

SURVEYED = 6  # sites of each kind
TRAINING_M, UNSEEN_M, UNSEEN_SEEDS = 2048, 1536, (201, 202, 203, 204)
CWLD_PIXEL_M = 0.8


def saved_town(seed: int, size_m: int, folder: Path) -> tuple[Path, geopandas.GeoDataFrame]:
    """Its scene, and its dumps and look-alikes. `survey.gpkg` beside it has a few samples."""
    town, truth = with_dumps(make_town(seed, size_m), seed)
    town.save(folder / f"{seed}/scene.tif", folder / f"{seed}/roads.gpkg")
    places = apply(town.transform, np.random.default_rng(seed).uniform(0, size_m, (400, 2)))
    plain = shapely.points(places)
    plain = plain[~shapely.intersects(truth.union_all(), plain)]
    roads = shapely.points(apply(town.transform, town.streets.xy[:100]))
    survey = [truth[truth.kind.isin(["waste", "pond", "bare soil"])].groupby("kind").head(SURVEYED)]
    for kind, points in (("vegetation", plain), ("road", roads)):
        survey.append(
            geopandas.GeoDataFrame({"kind": kind}, range(len(points)), geometry=points, crs=CRS)
        )
    pd.concat(survey).to_file(folder / f"{seed}/survey.gpkg")
    return folder / f"{seed}/scene.tif", truth


def reviewed_set(scene: Path, truth: geopandas.GeoDataFrame, out: Path) -> pd.DataFrame:
    """Classify and cut. The truth stands in for the person: it keeps candidates on a dump."""
    classes = scene.with_name("classes.tif")
    survey = scene.with_name("survey.gpkg")
    classify_scene(scene, training=survey, field="kind", out=classes, priors="equal")
    cut_chips(scene, classes=classes, size_px=64, out=out)
    table = pd.read_csv(out / "manifest.csv", dtype={"decision": str})
    dumps = truth[truth.kind == "waste"].union_all()
    centres = geopandas.points_from_xy(table.site_lon, table.site_lat, crs=4326).to_crs(CRS)
    decisions = np.where(shapely.distance(centres, dumps) < 5, "keep", "reject")
    table["decision"] = np.where(table.site.notna(), decisions, "")
    table.to_csv(out / "manifest.csv", index=False)
    return table


def matches(sites: geopandas.GeoDataFrame, truth: geopandas.GeoDataFrame) -> dict[str, int]:
    """In order of rank, a site is right if it overlaps a dump that no better site has claimed."""
    left = list(truth.geometry[truth.kind == "waste"])
    dumps, hits = len(left), 0
    for site in sites.to_crs(CRS).geometry:
        if found := [dump for dump in left if dump.intersects(site)]:
            hits += 1
            left.remove(found[0])
    return {"dumps": dumps, "sites": len(sites), "hits": hits}


def on_cwld(data: Path, model: Any, scratch: Path) -> Rows:
    for image in sorted((data / "waste/cwld/images").iterdir()):
        out = scratch / image.stem
        extract_waste(image, model=model, pixel_size_m=CWLD_PIXEL_M, out=out)
        (scene,) = open_imagery(image, pixel_size_m=CWLD_PIXEL_M)
        sites = geopandas.read_file(out / "waste.geojson").to_crs(scene.crs).geometry
        blue, _, red = cv2.split(
            cv2.imread(str(data / f"waste/cwld/label/{image.stem}.png")) // 128
        )
        true, found = red > blue, np.zeros(red.shape, bool)
        if len(sites):
            found = rasterize(sites, true.shape, transform=scene.transform) > 0
        both = (true & found).sum()
        shares = f"precision {both / max(found.sum(), 1):.2f}, recall {both / true.sum():.2f}"
        yield f"cwld {image.stem}, by area", f"{len(sites)} sites, {shares}"


def on_unseen(model: Any, seeds: tuple[int, ...], scratch: Path) -> Rows:
    counts = []
    for seed in seeds:
        scene, truth = saved_town(seed, UNSEEN_M, scratch)
        extract_waste(scene, model=model, out=scratch / f"{seed}/map")
        counts.append(matches(geopandas.read_file(scratch / f"{seed}/map/waste.geojson"), truth))
    dumps, sites, hits = pd.DataFrame(counts).sum()
    yield "unseen generated towns", f"{hits} of {dumps} dumps, precision {hits / max(sites, 1):.3f}"


def run(data: Path, scratch: Path) -> Rows:
    chips, merged = scratch / "chips", scratch / "merged"
    sites = reviewed_set(*saved_town(1, TRAINING_M, scratch), chips).drop_duplicates("site")
    yield (
        "candidates kept and rejected",
        str(sites.decision.value_counts()[["keep", "reject"]].tolist()),
    )
    with connected():
        brief = ["model.width=16", "train.batch_size=16", "train.steps=300"]
        gan = train("gan", [f"data.train={chips}", "data.size_px=64", *brief], out=scratch / "gan")
        made = generate_chips(chips, model=gan["model"], out=merged, count=300)
        yield (
            "generated, and near-copies removed",
            f"{made['generated']}, {made['near_copies_removed']}",
        )
        mixed = [f"data.train={merged}", "data.size_px=64", "data.generated_share=0.5"]
        model = train("waste", [*mixed, "train.steps=300"], out=scratch / "run")
    yield from on_unseen(model["model"], UNSEEN_SEEDS, scratch)
    yield from on_cwld(data, model["model"], scratch)
