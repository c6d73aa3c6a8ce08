"""The GANs side by side on the drone chips, and whether generated chips help a classifier.

Only `chips_of` needs more than `rsx_ray.nets` does, so the rest runs on a bare GPU host.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from benchmarks.gan_runs import Run, Scale, preset, trained
from rsx_ray.nets.device import select_device
from rsx_ray.nets.settings import GentleOptimiser
from rsx_ray.nets.waste import likeness
from rsx_ray.nets.waste.chipnet import ChipLearner, ChipNet, average_precision
from rsx_ray.nets.waste.gan import Gan
from rsx_ray.nets.waste.settings import ChipArchitecture, ChipAugment
from rsx_ray.tasks.tiles import png
from rsx_ray.tasks.waste.samples import ChipSampler

Rows = Iterator[tuple[str, str]]
SIZE_PX, SCORED, FEW, SEEDS = 64, 500, 20, (0, 1, 2)
RARE = "mobilehomepark"  # no part of the pre-training mix
POSITIVE_SHARE, GENERATED_SHARE = 0.3, 0.5
UNCHANGED = ChipAugment(rotate=False, zoom=1, shift=0, colour=0, sharpness=0)


@dataclass(frozen=True)
class Chips:
    pixels: np.ndarray
    labels: np.ndarray
    groups: np.ndarray
    held: np.ndarray

    def __getitem__(self, rows: np.ndarray) -> "Chips":
        return Chips(*(column[rows] for column in vars(self).values()))


def chips_of(path: Path) -> Chips:
    from dataclasses import replace

    from rsx_ray.tasks.waste.groups import overlap_groups, with_splits
    from rsx_ray.tasks.waste.sets import read_chip, read_set

    chips = read_set(path)
    groups = overlap_groups(chips)
    split = with_splits([replace(chip, label="") for chip in chips], 0.2, groups=groups)
    pixels = np.stack([read_chip(chip.path, SIZE_PX) for chip in chips])
    labels, held = zip(
        *((a.label, b.split == "val") for a, b in zip(chips, split, strict=True)), strict=True
    )
    return Chips(pixels, np.array(labels), groups, np.array(held))


def pretraining(name: str, merced: Chips) -> Run:
    chances = np.zeros(len(merced.labels))
    for share in preset("gan-paper")["pretrain"]["mix"]:
        own = np.isin(merced.labels, share["labels"])
        chances[own] = share["weight"] / own.sum()
    return Run(preset(name), merced.pixels[chances > 0], chances[chances > 0])


def scored(networks: Mapping[str, Gan], drone: Chips) -> Rows:
    learnt, features = drone.pixels[~drone.held], likeness.Features(select_device())
    own, held, originals = (
        features(learnt),
        features(drone.pixels[drone.held]),
        likeness.Originals(learnt),
    )
    yield "real held-out chips", f"KID {likeness.kid(held, own):.3f}"
    for name, network in networks.items():
        chips = network.chips(SCORED, seed=1)
        made, mse = features(chips), likeness.nearest(chips, learnt)[1]
        figures = [
            f"KID {likeness.kid(made, own):.3f}, held out {likeness.kid(made, held):.3f}",
            f"diversity {likeness.diversity(made, own):.2f}",
            f"near-copies {originals.copied(chips).mean():.1%}",
            f"best {likeness.psnr(mse).max():.1f} dB, MSE {mse.min():.0f}",
            f"mean {likeness.psnr(mse).mean():.1f} dB, MSE {mse.mean():.0f}",
        ]
        yield name, "; ".join(figures)


def few_shot(chips: Chips, label: str, seed: int) -> tuple[Chips, Chips]:
    """Whole groups train, with `FEW` of the label's chips and half of the rest. Others test."""
    rng, positive = np.random.default_rng(seed), chips.labels == label
    training = np.zeros(len(positive), bool)
    for wanted, count in ((positive, FEW), (~positive, (~positive).sum() // 2)):
        for group in rng.permutation(np.unique(chips.groups[wanted])):
            members = chips.groups == group
            is_open = wanted is positive or not positive[members].any()
            if is_open and (training & wanted).sum() < count:
                training |= members
    used = training.copy()
    used[rng.permutation(np.flatnonzero(training & positive))[FEW:]] = False
    return chips[used], chips[~training]


def classified(
    split: tuple[Chips, Chips],
    label: str,
    augment: ChipAugment,
    more: np.ndarray,
    scale: Scale,
    seed: int,
) -> float:
    """The average precision on the test chips, after training with `more` generated positives."""
    torch.manual_seed(seed)
    (training, test), rng, sampler = split, np.random.default_rng(seed), ChipSampler(augment, 1)
    positive, share = training.labels == label, GENERATED_SHARE if len(more) else 0
    kinds = [training.pixels[~positive], training.pixels[positive], more]
    chances = [1 - POSITIVE_SHARE, POSITIVE_SHARE * (1 - share), POSITIVE_SHARE * share]
    network, steps = ChipNet(ChipArchitecture()), scale.classifier_steps
    learner = ChipLearner(network, GentleOptimiser(), steps=steps, device=select_device())

    def row(rgb: np.ndarray, kind: int) -> dict[str, object]:
        return {"image": png(rgb[..., ::-1]), "positive": kind > 0}

    for _ in range(steps):
        drawn = rng.choice(3, scale.batch, p=chances)
        samples = [sampler.training(row(rng.choice(kinds[k]), k), rng) for k in drawn]
        learner.step({key: np.concatenate([each[key] for each in samples]) for key in samples[0]})
    images = np.concatenate([sampler.validation(row(rgb, 0))["image"] for rgb in test.pixels])
    logits = np.concatenate([learner.logits(part) for part in np.array_split(images, 8)])
    return average_precision(test.labels == label, logits)


def does_it_help(chips: Chips, label: str, start: Gan, scale: Scale) -> Rows:
    splits = [few_shot(chips, label, seed) for seed in SEEDS]
    few = [training.pixels[training.labels == label] for training, _ in splits]
    runs = [Run(preset("gan"), own, None, start, seed) for seed, own in enumerate(few)]
    made = [gan.chips(SCORED, 1) for gan in trained(runs, scale, scale.transfer_steps)]
    fresh = [m[~likeness.Originals(own).copied(m)] for m, own in zip(made, few, strict=True)]
    yield f"{label}: generated chips kept", str([len(each) for each in fresh])
    yield (
        f"{label}: test chips",
        str([(int((t.labels == label).sum()), len(t.labels)) for _, t in splits]),
    )
    for name, augment, count in (
        ("real only", UNCHANGED, 0),
        ("classic", ChipAugment(), 0),
        ("classic and generated", ChipAugment(), SCORED),
    ):
        found = [classified(splits[s], label, augment, fresh[s][:count], scale, s) for s in SEEDS]
        yield f"{label}: {name}", f"AP {np.mean(found):.3f} {np.round(found, 3).tolist()}"


def compared(drone: Chips, merced: Chips, scale: Scale) -> Rows:
    learnt, names = drone.pixels[~drone.held], ("gan-plain", "gan-paper", "gan")
    first = [Run(preset(name), learnt) for name in names]
    first.append(Run(preset("gan", cslbp={"weight": 0}), learnt))
    *fresh, paper, default = trained(first + [pretraining(n, merced) for n in names[1:]], scale)
    starts = zip(names[1:], (paper, default), strict=True)
    moved = trained([Run(preset(name), learnt, None, start) for name, start in starts], scale)
    titles = [*names, "gan, no CS-LBP", *(f"{name}, pre-trained" for name in names[1:])]
    yield from scored(dict(zip(titles, fresh + moved, strict=True)), drone)
    yield from does_it_help(merced, RARE, default, scale)
    yield from does_it_help(drone[drone.labels != "unsure"], "waste", default, scale)


def run(data: Path, scratch: Path) -> Rows:
    drone, merced = (chips_of(data / "waste" / n) for n in ("drone/model_labelled.csv", "ucmerced"))
    yield from compared(drone, merced, Scale.here())
