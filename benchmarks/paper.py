"""Sun et al.'s comparison, on equal short budgets and simulated traces."""

from pathlib import Path

from benchmarks.measure import Rows
from benchmarks.simulated import TRACES, degraded_stores
from rsx_ray import evaluate_roads, extract_roads, prepare, train
from rsx_ray.engine.cluster import connected

PRESET = Path(__file__).parents[1] / "configs/roads-paper-linknet.yaml"
BUDGET = ["model.encoder=resnet18.a1_in1k", "train.steps=1000", "crops.size_px=160"]
PLAIN = "model.line_filters=false"
RUNS = {
    "both, 1-D": ["model.inputs=[imagery, traces]"],
    "both, 1-D, no GPS augmentation": ["model.inputs=[imagery, traces]", "traces.augment.share=0"],
    "both, plain": ["model.inputs=[imagery, traces]", PLAIN],
    "imagery, 1-D": ["model.inputs=[imagery]"],
    "traces, 1-D": ["model.inputs=[traces]"],
}


def run(data: Path, scratch: Path) -> Rows:
    folder = data / "roads/massachusetts"
    stores, images = degraded_stores(folder / "test" / TRACES, scratch), folder / "test/images"
    sources = [
        f"data.{split}.{key}={folder / split / name}"
        for split in ("train", "val")
        for key, name in (("imagery", "images"), ("labels", "roads"), ("traces", TRACES))
    ]
    shards = prepare(PRESET, sources, out=scratch / "shards")["shards"]
    brief = [*BUDGET, f"shards={shards}", "train.checkpoint_steps=1000", "train.val_tiles=0"]
    with connected():
        models = {
            name: train(PRESET, [*brief, *changes], out=scratch / str(number))["model"]
            for number, (name, changes) in enumerate(RUNS.items())
        }
    for name, model in models.items():
        figures = []
        for store in [None] if name.startswith("imagery") else stores.values():
            out = scratch / "map"
            options = {"model": model, "formats": ["mask"], "ignore_offset": True}
            extract_roads(images, traces=store, out=out, **options)
            figures.append(evaluate_roads(folder / "test/masks", out, imagery=images)["iou"])
        yield f"{name}, IoU", ", ".join(f"{iou:.3f}" for iou in figures)
