"""The starter model's scores on the held-out scenes, and its seams."""

from pathlib import Path

from benchmarks.measure import Rows
from benchmarks.simulated import TRACES, degraded_stores
from rsx_ray import evaluate_roads, extract_roads

SPLITS = [
    ("massachusetts/val", "city", 50),
    ("massachusetts/test", "city", 50),
    ("spacenet3/test", "small", None),
]
DECODERS = {
    "in floats": ["int8=false"],
    "mask alone": ["overpass=1"],
    "graph tensor alone": ["method=gte", "threshold=0.05", "faint=0", "junction_m=0"],
}


def _scores(name: str, folder: Path, out: Path, protocol: str, margin_m: float | None) -> Rows:
    images = folder / "images"
    scores = evaluate_roads(
        folder / "roads", out, imagery=images, protocol=protocol, margin_m=margin_m
    )
    each = ", ".join(f"{a['apls']:.2f}" for a in scores["areas"] if a["apls"] is not None)
    yield f"{name}, APLS ({protocol})", f"{scores['apls']:.3f} ({each})"
    topo = (f"{scores[f'topo_{part}']:.3f}" for part in ("precision", "recall", "f1"))
    yield f"{name}, TOPO P, R, F1", ", ".join(topo)
    if (folder / "masks").exists():
        yield f"{name}, IoU", f"{evaluate_roads(folder / 'masks', out, imagery=images)['iou']:.3f}"


def run(data: Path, scratch: Path) -> Rows:
    for split, protocol, margin_m in SPLITS:
        folder, out = data / "roads" / split, scratch / split
        extract_roads(folder / "images", out=out)
        yield from _scores(split, folder, out, protocol, margin_m)
        for name, decoder in DECODERS.items():
            extract_roads(folder / "images", decoder=decoder, out=out / name)
            yield from _scores(f"  {name}", folder, out / name, protocol, margin_m)
        if (folder / TRACES).exists():
            stores = degraded_stores(folder / TRACES, out / "stores")
            for name, store in stores.items():
                extract_roads(folder / "images", traces=store, out=out / name)
                yield from _scores(
                    f"  with simulated traces, {name}", folder, out / name, protocol, margin_m
                )
            extract_roads(traces=stores["given"], out=out / "alone")
            yield from _scores(
                "  simulated traces alone", folder, out / "alone", protocol, margin_m
            )

    images = data / "roads/massachusetts/test/images"
    extract_roads(images, out=scratch / "512", tile_size_px=512)
    seams = evaluate_roads(scratch / SPLITS[1][0], scratch / "512", imagery=images, margin_m=50)
    each = ", ".join(f"{area['apls']:.3f}" for area in seams["areas"])
    yield "512 px against 2048 px tiles, APLS", f"{seams['apls']:.3f} ({each})"
