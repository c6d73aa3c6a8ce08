"""Keep chips that show the same ground on one side of a split."""

import logging
import posixpath
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import shapely
from scipy.cluster.hierarchy import DisjointSet

from rsx_ray.geo import storage
from rsx_ray.geo.grid import WGS84, outline, reproject, unwrapped
from rsx_ray.tasks.waste import matching
from rsx_ray.tasks.waste.sets import Chip

log = logging.getLogger(__name__)

SLOW_CHIPS = 300
INSET = 0.001  # of a side, so that chips which only touch stay apart


def overlap_groups(chips: Sequence[Chip]) -> np.ndarray:
    """A number for each chip, from 0. Chips that share ground, or are linked by such, share one.

    Two chips that both have a position are compared by it, and others by their pixels.
    Each generated chip is alone.
    """
    groups = DisjointSet(range(len(chips)))
    real = [i for i, chip in enumerate(chips) if not chip.generated]
    placed = [i for i in real if chips[i].crs and chips[i].bounds]
    for a, b in _overlapping([chips[i] for i in placed]):
        groups.merge(placed[a], placed[b])
    if lost := set(real) - set(placed):
        if len(real) > SLOW_CHIPS:
            log.info("Looking for overlaps among %d chips, by their pixels.", len(real))
        looks = matching.looks_of([chips[i].path for i in real])
        for a, b in matching.copies(looks):
            if lost & {real[a], real[b]}:
                groups.merge(real[a], real[b])
        for a, b in matching.likely_pairs(looks):
            is_open = lost & {real[a], real[b]} and not groups.connected(real[a], real[b])
            if is_open and matching.share_ground(looks[a], looks[b]):
                groups.merge(real[a], real[b])
    numbers: dict[int, int] = {}
    return np.array([numbers.setdefault(groups[i], len(numbers)) for i in range(len(chips))], int)


def _overlapping(chips: Sequence[Chip]) -> Iterator[tuple[int, int]]:
    if not chips:
        return
    boxes = np.array([chip.bounds for chip in chips], float)
    inset = INSET * (boxes[:, 2:] - boxes[:, :2])
    rings = outline(boxes + np.hstack([inset, -inset]))
    systems = np.array([chip.crs for chip in chips])
    for crs in np.unique(systems):
        rings[systems == crs] = reproject(rings[systems == crs], str(crs), WGS84)
    rings = np.array([unwrapped(ring) for ring in rings])
    index = shapely.STRtree(shapely.polygons(rings))
    for turn in (0, 360):  # a chip across 180° has neighbours on both sides
        moved = shapely.polygons(rings + np.array([turn, 0]))
        yield from zip(*index.query(moved, "intersects").tolist(), strict=True)


def with_splits(
    chips: Sequence[Chip], val_share: float, seed: int = 0, *, groups: np.ndarray | None = None
) -> list[Chip]:
    """The chips with `split` filled, whole groups at a time. `groups` saves finding them again.

    Generated chips, and groups with a chip marked `train`, go to `train`; other groups with a chip
    marked `val` go to `val`. Free groups then bring each label near `val_share` of its real chips,
    with one group in `val` if it can spare one, and never all.
    """
    members: dict[int, list[Chip]] = {}
    numbers = (overlap_groups(chips) if groups is None else groups).tolist()
    for number, chip in zip(numbers, chips, strict=True):
        if not chip.generated:
            members.setdefault(number, []).append(chip)
    counts = {number: Counter(c.label for c in group) for number, group in members.items()}
    pins = {number: {c.split for c in group} - {""} for number, group in members.items()}
    total = Counter(chip.label for chip in chips if not chip.generated)
    val = {number for number in members if pins[number] == {"val"}}
    held = Counter(chip.label for number in val for chip in members[number])

    def cost(number: int) -> float:
        """How much further from their shares the labels would be, with this group in `val`."""
        if any(held[label] + n == total[label] for label, n in counts[number].items()):
            return np.inf
        return sum(
            abs((held[label] + n) / total[label] - val_share)
            - abs(held[label] / total[label] - val_share)
            for label, n in counts[number].items()
        )

    def hold(number: int) -> None:
        val.add(number)
        held.update(counts[number])

    def order(number: int) -> str:
        return storage.digest(
            seed, min((posixpath.basename(c.path), c.label) for c in members[number])
        )

    free = sorted((n for n in members if not pins[n] and val_share > 0), key=order)
    # The rarest label chooses first. Groups that would overshoot its share wait for a second turn.
    for label in sorted(total, key=lambda label: (total[label], label)):
        own = [number for number in free if label in counts[number] and number not in val]
        for slack in (0, np.inf):
            for number in own:
                fits = held[label] + counts[number][label] <= val_share * total[label] + slack
                if fits and number not in val and cost(number) < -1e-9:
                    hold(number)
        if not held[label] and own and cost(best := min(own, key=cost)) < np.inf:
            hold(best)
    return [
        replace(chip, split="val" if number in val and not chip.generated else "train")
        for number, chip in zip(numbers, chips, strict=True)
    ]
