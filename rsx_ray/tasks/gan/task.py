"""The GAN, as the engine sees it: see `rsx_ray.tasks.base.Task`."""

import hashlib
from collections.abc import Callable, Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import numpy as np

from rsx_ray.errors import RsxError
from rsx_ray.geo import storage
from rsx_ray.nets.bundle import Bundle
from rsx_ray.tasks.base import Batch, Job, OpenTraces, Row
from rsx_ray.tasks.gan.config import EVERY_LABEL, GanConfig, Share
from rsx_ray.tasks.tiles import decoded
from rsx_ray.tasks.waste import shards
from rsx_ray.tasks.waste.sets import Chip

if TYPE_CHECKING:
    import torch

Config = GanConfig
METRIC = "likeness"
SPACES: dict[str, dict[str, Any]] = {
    "learning_rate": {"game.learning_rate": {"log": (5e-5, 1e-3)}},
    "cslbp": {"cslbp.weight": {"log": (0.1, 100)}},
    "augment": {"game.augment": {"uniform": (0, 1.5)}},
}


class WholeChips:
    """The learner turns them, anew for each of the critic's steps."""

    samples_per_row = 2

    def training(self, row: Row, rng: np.random.Generator) -> Batch:
        return {"image": self.validation(row)["image"].repeat(self.samples_per_row, axis=0)}

    def validation(self, row: Row) -> Batch:
        return {"image": decoded(row["image"])[None]}


def cutting(config: GanConfig, open_traces: OpenTraces) -> Job:
    """The card lists the chips that it learns from, so no classifier validates on them."""
    data = config.data
    chips = [chip for chip in shards.split_chips(data) if not chip.generated]
    weighted = []
    for share in data.mix or [Share(labels=[data.label])]:
        own = [c for c in chips if c.label in share.labels or EVERY_LABEL in share.labels]
        learnt = [chip.label for chip in own if chip.split == "train"]
        if lacking := [label for label in share.labels if label not in (*learnt, EVERY_LABEL)]:
            raise shards.no_such_label("mix" if data.mix else "data.label", lacking[0], chips)
        weighted += [(chip, share.weight / max(len(learnt), 1)) for chip in own]
    seen = checksums([chip for chip, _ in weighted if chip.split == "train"])
    return shards.cutting_job(data, weighted, seen=sorted(set(seen)))


def checksums(chips: Sequence[Chip]) -> list[str]:
    """Of their files, which may be moved or renamed."""
    with ThreadPoolExecutor(storage.TRANSFERS) as pool:
        contents = pool.map(lambda chip: hashlib.sha256(storage.read_bytes(chip.path)), chips)
        return [each.hexdigest()[:16] for each in contents]


def settled(config: GanConfig, filled: Collection[str]) -> GanConfig:
    return config


def layout(config: GanConfig) -> dict[str, Any]:
    return {"size_px": config.data.size_px}


def check(config: GanConfig) -> None:
    from rsx_ray.nets.device import CPU
    from rsx_ray.nets.waste.likeness import Features

    if not (config.game.clip or config.game.penalty):
        raise RsxError("game: a Wasserstein critic needs a penalty or a clip. Set one above 0.")
    if config.train.batch_size < 2:
        raise RsxError("train.batch_size: a GAN needs at least 2.")
    if start := config.start():
        theirs = start.card["architecture"] | {"size_px": start.card["size_px"]}
        if theirs != asdict(config.model) | layout(config):
            raise RsxError(f"start_from: the model has {theirs}. Leave those keys out.")
    if config.train.val_tiles:
        Features(CPU)  # fetches the weights


def sampler(config: GanConfig) -> WholeChips:
    return WholeChips()


def learner(
    config: GanConfig,
    device: torch.device,
    wrap: Callable[[Any], Any],
    start: Bundle | None = None,
) -> Any:
    from rsx_ray.nets.waste.gan import Gan
    from rsx_ray.nets.waste.gan_learner import GanLearner

    network = Gan(config.model, config.data.size_px)
    if start:
        start.load_into(network)
    return GanLearner(network, config.game, config.cslbp, device)


def count(config: GanConfig, row: Row, maps: Batch) -> dict[str, float]:
    return {}


def scores(counts: Mapping[str, float]) -> dict[str, float]:
    return {}


def bundle(config: GanConfig, learner: Any, facts: dict[str, Any]) -> Bundle:
    card, mix = shards.card_of(config, facts), config.data.mix
    if mix and {label for share in mix for label in share.labels} != {config.data.label}:
        card["label"] = None
    return Bundle.of(learner.network, card)
