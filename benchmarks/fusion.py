"""What adding traces costs an extraction of 100 km²."""

from pathlib import Path

import rasterio

from benchmarks.cities import read_graph
from benchmarks.measure import Rows, command, repeated_scene
from benchmarks.simulated import fleet_day
from rsx_ray import extract_roads, ingest_traces

REPEATS = 2


def run(data: Path, scratch: Path) -> Rows:
    scene = repeated_scene(data, scratch / "city.tif", 10_000)
    extract_roads(scene, out=scratch / "streets", formats=["gpkg"])
    with rasterio.open(scene) as file:
        crs = file.crs.to_string()
    streets = read_graph(scratch / "streets/roads.gpkg", crs)
    inputs: dict[str, tuple[object, ...]] = {"imagery alone": ("--imagery", scene)}
    for millions in (1, 10):
        raw, store = scratch / f"{millions}.parquet", scratch / f"store-{millions}"
        fleet_day(streets, crs, millions * 10**6, 0).to_parquet(raw, index=False)
        ingest_traces(raw, out=store)
        inputs[f"with {millions} million fixes"] = "--imagery", scene, "--traces", store
    inputs["1 million fixes alone"] = "--traces", scratch / "store-1"

    times: dict[str, list[float]] = {name: [] for name in inputs}
    for turn in range(REPEATS):
        for name, options in inputs.items():
            out = scratch / f"{name} {turn}"
            times[name].append(command("extract", "roads", *options, "--out", out).seconds)
    for name, seconds in times.items():
        yield name, f"{min(seconds):.1f} s, {min(seconds) / min(times['imagery alone']) - 1:+.0%}"
