"""The four augmentations of Sun et al. (CVPR 2019). They act on fixes, before drawing."""

from dataclasses import replace

import numpy as np

from rsx_ray.traces.fixes import Fixes
from rsx_ray.traces.settings import TraceAugment


def sampling(fixes: Fixes, share: float, rng: np.random.Generator) -> Fixes:
    """A smaller fleet."""
    return fixes[rng.random(len(fixes)) < share]


def precision(fixes: Fixes, r: float) -> Fixes:
    """Coordinates with fewer digits: each moves to the middle of its cell of 1/r pixels."""
    return replace(fixes, xy=(np.floor(fixes.xy * r) + 0.5) / r)


def perturbation(fixes: Fixes, sigma_px: float, rng: np.random.Generator) -> Fixes:
    """Worse receivers."""
    return fixes.shifted(rng.normal(0, sigma_px, fixes.xy.shape))


def omission(fixes: Fixes, centre: np.ndarray, side_px: float) -> Fixes:
    """A square where nobody drove. Segments that end in it go too."""
    starts, ends = (
        (np.abs(xy - centre) < side_px / 2).all(axis=1) for xy in (fixes.xy, fixes.xy + fixes.step)
    )
    return replace(fixes, step=np.where(ends[:, None], np.nan, fixes.step))[~starts]


def augmented(fixes: Fixes, size_px: int, how: TraceAugment, rng: np.random.Generator) -> Fixes:
    """The fixes of a square crop, after a random choice of the four."""
    chosen = rng.random(4) < how.share
    if chosen[0]:
        fixes = sampling(fixes, rng.uniform(*how.sampling), rng)
    if chosen[1]:
        fixes = perturbation(fixes, rng.uniform(*how.perturbation_px), rng)
    if chosen[2]:
        fixes = precision(fixes, rng.uniform(*how.precision))
    if chosen[3]:
        fixes = omission(fixes, rng.uniform(0, size_px, 2), how.omission * size_px)
    return fixes
