"""The folders that the product writes: models, shards, sample sets and extractions."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from rsx_ray.errors import RsxError
from rsx_ray.geo import storage
from rsx_ray.nets.bundle import CARD
from rsx_ray.tasks import shards
from rsx_ray.tasks.base import get_task
from rsx_ray.tasks.inspection.findings import NOTE, WARNING, Finding, Options, some
from rsx_ray.tasks.models import read_model
from rsx_ray.tasks.results import Results

FILES = 50


def starter_resolutions_m() -> dict[str, float]:
    cards = sorted(Path(__file__).parents[1].glob(f"*/starter/{CARD}"))
    return {card["task"]: card["resolution_m"] for card in map(storage.read_json, map(str, cards))}


def inspect_model(found: Finding, _: Sequence[str], options: Options) -> None:
    card = storage.read_json(f"{found.path}/{CARD}")
    task = str(card.get("task") if isinstance(card, dict) else None)
    bundle = read_model(found.path, task)
    architecture, training = card.get("architecture", {}), card.get("training", {})
    found.facts |= {
        **{key: card.get(key) for key in ("task", "resolution_m", "size_px", "chip_m")},
        **{key: architecture.get(key) for key in ("network", "encoder", "inputs")},
        "weights_mb": round(len(bundle.weights) / 1e6, 1),
        **{key: training.get(key) for key in ("steps", "tiles")},
        "scores": card.get("scores") or None,
        "credit": training.get("credit") or None,
    }
    get_task(task)
    if task in starter_resolutions_m():  # those tasks' networks are built from the card alone
        from rsx_ray.nets.networks import trained_network

        if lacking := {"architecture", "resolution_m", "decoder"} - card.keys():
            raise RsxError(f"{found.path}: its {CARD} lacks {min(lacking)}. Copy it again.")
        trained_network(bundle)
    if not card.get("scores"):
        found.add(NOTE, "has no scores, as nothing was held out. To have some, set data.val.")


def inspect_shards(found: Finding, _: Sequence[str], options: Options) -> None:
    manifest = storage.read_json(f"{found.path}/{shards.MANIFEST}")
    if not isinstance(manifest, dict) or not {"task", "layout", "files"} <= manifest.keys():
        raise RsxError(f"{found.path}: its {shards.MANIFEST} is damaged. Run `rsx prepare` again.")
    opened = shards.open_shards(found.path, manifest["task"], manifest["layout"])
    found.facts |= {
        "task": manifest["task"],
        **manifest["layout"],
        "files": len(opened.train.files),
    }
    found.facts |= {"train_tiles": len(opened.train), "val_tiles": len(opened.val)}
    found.facts["columns"] = sorted(opened.filled - dict(shards.SHARED_COLUMNS).keys())
    for file in some(opened.train.files, FILES):
        with shards.open_shard(file):
            pass
    if not len(opened.val):
        found.add(WARNING, "has no validation tiles, so training gives no scores. Set data.val.")


def inspect_chips(found: Finding, _: Sequence[str], options: Options) -> None:
    from rsx_ray.tasks.waste.sets import read_set

    chips = read_set(found.path)
    found.facts |= {
        "real": dict(Counter(chip.label for chip in chips if not chip.generated)),
        "generated": sum(chip.generated for chip in chips),
        "georeferenced": sum(chip.bounds is not None for chip in chips),
    }


def inspect_extraction(found: Finding, _: Sequence[str], options: Options) -> None:
    results = Results.open(found.path)
    run, present = results.run, storage.names_in(found.path)
    found.facts |= {"task": results.task, "started": run.get("started"), **run.get("summary", {})}
    found.facts |= {"inputs": len(run.get("inputs", ())), "outputs": run["outputs"]}
    if gone := [name for name in run["outputs"] if name not in present]:
        found.add(WARNING, f"lacks {', '.join(gone)}. Run the extraction again to restore them.")
