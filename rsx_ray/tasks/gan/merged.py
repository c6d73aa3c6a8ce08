"""The merged set: real chips and generated ones, as an image folder with a manifest."""

import logging
import posixpath
import re
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any

import numpy as np

from rsx_ray.errors import RsxError
from rsx_ray.geo import storage
from rsx_ray.geo.outputs import Output, resolve_links
from rsx_ray.nets.bundle import Bundle
from rsx_ray.nets.device import placed, select_device
from rsx_ray.nets.waste.gan import Gan
from rsx_ray.nets.waste.likeness import Originals
from rsx_ray.nets.waste.settings import GanArchitecture
from rsx_ray.tasks.gan.task import checksums
from rsx_ray.tasks.tiles import png
from rsx_ray.tasks.waste.groups import with_splits
from rsx_ray.tasks.waste.sets import MANIFEST, Chip, write_manifest
from rsx_ray.tasks.waste.shards import as_trained_on, named_if_alike

log = logging.getLogger(__name__)

MAX_COUNT = 1_000_000
BATCH, TRIES = 256, 5  # it gives up after so many times the count
VAL_SHARE = 0.2
RELEASED_MARKER = ".merged-set"  # what release 0.4.0 wrote instead of an output manifest
NAMES = MANIFEST, "train", "val"
_OURS = re.compile(r"/(train|val)/[^/]+/(real_\d{5,}_[^/]+|generated_\d{6}\.png)")


def write_merged(
    model: Bundle, given: list[Chip], out: str, count: int, seed: int, *, overwrite: bool = False
) -> dict[str, Any]:
    """The manifest is written last. Real chips that the GAN has learnt from stay in `train`."""
    with Output(out, "merged set", overwrite=overwrite) as output:
        return _write_chips(model, given, output, count, seed)


def _write_chips(
    model: Bundle, given: list[Chip], output: Output, count: int, seed: int
) -> dict[str, Any]:
    out = output.directory
    if not 1 <= count <= MAX_COUNT:
        raise RsxError(f"--count must be from 1 to {MAX_COUNT:,}, not {count}.")
    card, real = model.card, [chip for chip in given if not chip.generated]
    if not card["label"]:
        raise RsxError("--model: has learnt a mix of classes. Give the GAN of one label.")
    known = _seen(card["training"])
    seen = [each in known for each in checksums(real)]
    if not any(seen):
        raise RsxError("--chips: the model has learnt from none of them. Give its training set.")
    real = named_if_alike(real, card["label"])
    earlier = _claim_directory(output, given)
    learnt = [chip for chip, used in zip(real, seen, strict=True) if used]
    pixels = [as_trained_on(chip, card["size_px"], card["equalised"]) for chip in learnt]
    real = [replace(c, split="train") if used else c for c, used in zip(real, seen, strict=True)]
    real = with_splits(real, VAL_SHARE)

    def place(chip: Chip, name: str) -> Chip:
        label = chip.label.replace("/", "_").lstrip(".") or "_"
        return replace(chip, path=f"{out}/{chip.split}/{label}/{name}")

    def copy(number: int, chip: Chip) -> Chip:
        target = place(chip, f"real_{number:05}_{posixpath.basename(chip.path)}")
        storage.write_bytes(target.path, storage.read_bytes(chip.path))
        return target

    def save(number: int, rgb: np.ndarray) -> Chip:
        side_m = card["resolution_m"] and round(card["resolution_m"] * card["size_px"], 2)
        chip = Chip("", card["label"], True, "train", card["equalised"], side_m=side_m)
        target = place(chip, f"generated_{number:06}.png")
        storage.write_bytes(target.path, png(rgb[..., ::-1]))
        return target

    storage.remove(f"{out}/{MANIFEST}")
    made: list[Chip] = []
    copies = 0
    with ThreadPoolExecutor(storage.TRANSFERS) as pool:
        for fresh, removed in _without_copies(model, Originals(np.stack(pixels)), count, seed):
            made += pool.map(save, range(len(made), count), fresh)
            copies += removed
        chips = [*pool.map(copy, range(len(real)), real), *made]
        list(pool.map(storage.remove, earlier - {chip.path for chip in chips}))
    write_manifest(out, chips)
    if len(made) < count:
        log.warning("The GAN mostly copies its chips. Train it on more, or for fewer steps.")
    held = sum(chip.split == "val" for chip in real)
    return {
        "set": out,
        "real_train": len(real) - held,
        "real_val": held,
        "generated": len(made),
        "near_copies_removed": copies,
    }


def _seen(training: dict[str, Any]) -> set[str]:
    return {*training["seen"], *(_seen(its) if (its := training.get("started_from")) else ())}


def _without_copies(
    model: Bundle, originals: Originals, count: int, seed: int
) -> Iterator[tuple[np.ndarray, int]]:
    """Batches of new chips, each with the number of near-copies taken out of it."""
    network = Gan(GanArchitecture(**model.card["architecture"]), model.card["size_px"])
    model.load_into(network)
    network, rng = placed(network, select_device()), np.random.default_rng(seed)
    wanted, allowed = count, TRIES * count
    while wanted and allowed > 0:
        chips = network.chips(min(wanted, BATCH), int(rng.integers(2**62)))
        copied = originals.copied(chips)
        wanted, allowed = wanted - int((~copied).sum()), allowed - len(chips)
        yield chips[~copied], int(copied.sum())


def _claim_directory(output: Output, given: list[Chip]) -> set[str]:
    """Claim the merged set's names, and return an earlier set's chips, which are to be replaced."""
    out = output.directory
    prefix = f"{resolve_links(out)}/"
    if any(resolve_links(chip.path).startswith(prefix) for chip in given):
        raise RsxError(f"{out}: holds the chips that were given. Give another --out.")
    if storage.exists(f"{out}/{RELEASED_MARKER}"):
        output.adopt(output.owner, NAMES)
    has_files = any(not name.startswith(".") for name in storage.names_in(out))
    if has_files and not (output.list_owned() or output.overwrite):
        raise RsxError(f"{out}: holds other files than a merged set. Give another --out.")
    output.claim(NAMES)
    with storage.accessing(out) as fs:
        files = (storage.scheme(out) + name for name in fs.find(out))
    return {file for file in files if _OURS.fullmatch(file.removeprefix(out))}
