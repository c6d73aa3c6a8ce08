"""A sample set as shards, for the classifier and for the GAN."""

import logging
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from statistics import median
from typing import Any

import numpy as np
import pyarrow as pa

from rsx_ray.errors import RsxError
from rsx_ray.geo import storage
from rsx_ray.tasks import shards
from rsx_ray.tasks.base import Job
from rsx_ray.tasks.tiles import png
from rsx_ray.tasks.waste.config import Chips
from rsx_ray.tasks.waste.enhance import CELLS, equalised
from rsx_ray.tasks.waste.groups import with_splits
from rsx_ray.tasks.waste.sets import Chip, read_chip, read_set

log = logging.getLogger(__name__)

CUT_VERSION = 1
MIN_HELD = 3
MAX_SCALE_RATIO = 1.5
CHIPS_PER_SHARD = 256
COLUMNS = [("image", pa.binary()), ("positive", pa.bool_())]


def split_chips(data: Chips) -> list[Chip]:
    """The chips of a config, each in `train` or `val`.

    Too few held-out chips of the label would give a score of no meaning, so then none is held out.
    """
    if not data.train:
        raise RsxError("data.train: is empty. Give a sample set, such as `rsx waste chips` writes.")
    held = [replace(chip, split="val") for chip in read_set(data.val)] if data.val else []
    chips = named_if_alike(read_set(data.train) + held, data.label)
    if not data.val_share and not held:
        return [replace(chip, split="train") for chip in chips]
    split = with_splits(chips, 0 if held else data.val_share)
    scorable = [c for c in split if c.split == "val" and c.label == data.label]
    if len(scorable) >= MIN_HELD or all(chip.label != data.label for chip in chips):
        return split
    log.warning(
        "No chip is held out, so there will be no score and no search: that takes %d labelled %r "
        "which overlap none of the others.",
        MIN_HELD,
        data.label,
    )
    return [replace(chip, split="train") for chip in chips if chip.split != "val"]


def named_if_alike(chips: list[Chip], label: str) -> list[Chip]:
    """A plain folder of chips has `label`, whatever its name."""
    if len({chip.label for chip in chips}) > 1:
        return chips
    return [replace(chip, label=label) for chip in chips]


def no_such_label(key: str, label: str, chips: Sequence[Chip]) -> RsxError:
    found = Counter(chip.label for chip in chips if not chip.generated).most_common(12)
    listed = ", ".join(f"{name} ({count})" for name, count in found) or "only generated chips"
    return RsxError(f"{key}: no real training chip is labelled {label!r}. The set has {listed}.")


def as_trained_on(chip: Chip, size_px: int, equalise: bool) -> np.ndarray:
    rgb = read_chip(chip.path, size_px)
    return equalised(rgb, size_px // CELLS) if equalise and not chip.equalised else rgb


def cutting_job(data: Chips, weighted: Sequence[tuple[Chip, float]], **facts: Any) -> Job:
    """`weighted` says how often to draw each chip."""
    chips = [chip for chip, _ in weighted]
    # Or else the contrast would tell a chip's set, and so its label.
    equalise = data.equalise or any(chip.equalised for chip in chips)
    with ThreadPoolExecutor(storage.TRANSFERS) as pool:
        versions = list(pool.map(storage.fingerprint, (chip.path for chip in chips)))
    how, units = (data.size_px, equalise, data.label), {}
    for at in range(0, len(chips), CHIPS_PER_SHARD):
        unit = tuple(weighted[at : at + CHIPS_PER_SHARD])
        key = storage.digest(CUT_VERSION, how, unit, versions[at : at + CHIPS_PER_SHARD])
        units[f"{key}.parquet"] = unit
    facts |= {"equalised": equalise, "chip_m": data.chip_m or _side_m(chips, data.label)}
    start = partial(partial, _shard, *how)
    return Job("Reading chips", units, start, len(chips) * data.size_px**2 / 1e6, facts=facts)


def _side_m(chips: Sequence[Chip], label: str) -> float | None:
    """That of the label's chips. The others must match it, or scale would give the label away."""
    own = [chip.side_m for chip in chips if chip.side_m and chip.label == label]
    others = [chip.side_m for chip in chips if chip.side_m and chip.label != label]
    sides = [median(each) for each in (own, others) if each]
    if sides and max(sides) > MAX_SCALE_RATIO * min(sides):
        raise RsxError(
            f"data.train: chips of {label!r} are {sides[0]:g} m wide, and the others "
            f"{sides[1]:g} m. Cut them all with one --size and --resolution."
        )
    return sides[0] if sides else None


def _shard(size_px: int, equalise: bool, label: str, unit: Sequence[tuple[Chip, float]]) -> bytes:
    rows = [
        {
            "split": chip.split,
            "weight": weight,
            "image": png(as_trained_on(chip, size_px, equalise)[..., ::-1]),
            "positive": chip.label == label,
        }
        for chip, weight in unit
    ]
    return shards.encode(rows, COLUMNS)


def card_of(config: Any, facts: dict[str, Any]) -> dict[str, Any]:
    """What both kinds of model say of their chips. `facts` are the engine's."""
    training, size_px = dict(facts["training"]), config.data.size_px
    chip_m = training.pop("chip_m")
    return {
        "task": config.task,
        "architecture": config.model_dump(mode="json")["model"],
        "bands": ["red", "green", "blue"],
        "label": config.data.label,
        "size_px": size_px,
        "resolution_m": chip_m and round(chip_m / size_px, 4),
        "equalised": training.pop("equalised"),
        **facts,
        "training": training,
    }
