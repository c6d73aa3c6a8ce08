"""The chip classifier, as the engine sees it: see `rsx_ray.tasks.base.Task`."""

import logging
from collections import Counter
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from scipy.special import logit

from rsx_ray.errors import RsxError
from rsx_ray.nets.bundle import Bundle
from rsx_ray.tasks.base import Batch, Job, OpenTraces, Row
from rsx_ray.tasks.spaces import LEARNING_RATE
from rsx_ray.tasks.waste import shards
from rsx_ray.tasks.waste.config import WasteConfig
from rsx_ray.tasks.waste.samples import ChipSampler
from rsx_ray.tasks.waste.sets import read_chip

if TYPE_CHECKING:
    import torch

log = logging.getLogger(__name__)

Config = WasteConfig
METRIC = "f1"
SPACES: dict[str, dict[str, Any]] = {
    "learning_rate": LEARNING_RATE,
    "imagery": {"augment.zoom": {"uniform": (1, 1.6)}, "augment.colour": {"uniform": (0, 2)}},
    "generated": {"data.generated_share": {"uniform": (0, 0.8)}},
    "decoder": {"decoder.threshold": {"uniform": (0.1, 0.9)}},
}


def cutting(config: WasteConfig, open_traces: OpenTraces) -> Job:
    data = config.data
    everything = shards.split_chips(data)
    chips = [chip for chip in everything if chip.label not in data.ignore]
    if not data.generated_share and any(chip.generated for chip in chips):
        log.info("Generated chips are left out. To train on them, set data.generated_share.")
        chips = [chip for chip in chips if not chip.generated]
    made = next((chip for chip in chips if chip.generated), None)
    if made and (made_px := len(read_chip(made.path))) < data.size_px:
        raise RsxError(
            f"data.size_px: generated chips have {made_px} px, and their blur would pass for "
            f"{data.label}. Set it to {made_px}, or train the GAN at {data.size_px}."
        )
    kinds = [(chip.label == data.label, chip.generated) for chip in chips]
    counts = Counter(kind for kind, c in zip(kinds, chips, strict=True) if c.split == "train")
    if not counts[True, False]:
        raise shards.no_such_label("data.label", data.label, everything)
    if not counts[False, False]:
        raise RsxError(
            f"data.train: every real training chip is labelled {data.label!r}. Add chips of other "
            "ground, as `rsx waste chips` cuts them."
        )

    def weight(positive: bool, generated: bool) -> float:
        share = data.positive_share if positive else 1 - data.positive_share
        theirs = data.generated_share if counts[positive, True] else 0
        return share * (theirs if generated else 1 - theirs) / counts[positive, generated]

    job = shards.cutting_job(data, [(c, weight(*k)) for c, k in zip(chips, kinds, strict=True)])
    if not job.facts["chip_m"]:
        log.warning(
            "The chips state no size on the ground. To map with the model, set data.chip_m."
        )
    return job


def settled(config: WasteConfig, filled: Collection[str]) -> WasteConfig:
    return config


def layout(config: WasteConfig) -> dict[str, Any]:
    return {"size_px": config.data.size_px, "label": config.data.label}


def check(config: WasteConfig) -> None:
    from rsx_ray.nets.waste.chipnet import check_encoder

    check_encoder(config.model)
    _network(config, config.start())


def sampler(config: WasteConfig) -> ChipSampler:
    return ChipSampler(config.augment)


def learner(
    config: WasteConfig,
    device: torch.device,
    wrap: Callable[[Any], Any],
    start: Bundle | None = None,
) -> Any:
    from rsx_ray.nets.waste.chipnet import ChipLearner

    network, steps = _network(config, start), config.train.steps
    return ChipLearner(network, config.optimiser, steps=steps, device=device, wrap=wrap)


def count(config: WasteConfig, row: Row, maps: Batch) -> dict[str, float]:
    found = float(maps["logit"][0] > logit(config.decoder.threshold))
    return {"hits": found * row["positive"], "found": found, "true": float(row["positive"])}


def scores(counts: Mapping[str, float]) -> dict[str, float]:
    return {"f1": 2 * counts["hits"] / max(counts["found"] + counts["true"], 1)}


def bundle(config: WasteConfig, learner: Any, facts: dict[str, Any]) -> Bundle:
    decoder = {"decoder": config.decoder.model_dump()}
    return Bundle.of(learner.network, shards.card_of(config, facts) | decoder)


def _network(config: WasteConfig, start: Bundle | None) -> Any:
    from rsx_ray.nets.waste.chipnet import ChipNet

    if start is None:
        return ChipNet(config.model)
    if (its := start.card["architecture"]["encoder"]) != config.model.encoder:
        raise RsxError(f"model.encoder: is {its} in the start_from model. Leave the key out.")
    network = ChipNet(replace(config.model, pretrained=False))
    start.load_into(network)
    return network
