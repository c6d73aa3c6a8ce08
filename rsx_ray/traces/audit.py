"""Check what files report against the motion that their positions imply."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from rsx_ray.errors import RsxError
from rsx_ray.traces.motion import Motion
from rsx_ray.traces.reading.options import DERIVED, M_S

log = logging.getLogger(__name__)

# A histogram of reported over implied speed, on a logarithmic scale, followed by three counts.
RATIOS = np.geomspace(0.01, 1000, 1153)
SPEEDS, HEADINGS, HEADINGS_AGREED = -3, -2, -1
MIN_SPEED_M_S, MAX_GAP_S = 3, 180
MIN_STEPS = 3
MAX_JUMP_SHARE = 0.3
MOST_SAMPLES = 50_000
# Chords cut corners, so reported speed is expected a little above the implied.
EXPECTED, TOLERANCE, MIN_LEAD = 1.03, 1.45, 1.06


def no_fixes(file: str, dropped: Mapping[str, int]) -> RsxError:
    why = ", ".join(f"{reason}: {count:,}" for reason, count in dropped.items())
    return RsxError(f"{file}: has no usable fixes ({why or 'no rows'}).")


def require_followable(steps: int, jumps: int, file: str) -> None:
    """Where most steps are too fast to drive, neighbouring fixes are not of one vehicle."""
    if steps >= 20 and jumps > MAX_JUMP_SHARE * steps:
        raise RsxError(
            f"{file}: {jumps:,} of {steps:,} steps are too fast to drive. Vehicles seem mixed up, "
            "or times too coarse. Give --columns vehicle=NAME, or time=- to keep positions alone."
        )


def check_linked(steps: int, fixes: int) -> None:
    if steps < 0.1 * (fixes - 20):
        log.warning("Few fixes follow another of their vehicle. Check its column with --columns.")


def tally(speed: np.ndarray, heading: np.ndarray, derived: Motion, rows: np.ndarray) -> np.ndarray:
    """The evidence of one layout's rows. Tallies add up."""
    reports = np.count_nonzero(speed[rows] > 0)  # a column of zeros says nothing
    rows = rows[:: max(len(rows) // MOST_SAMPLES, 1)]
    rows = rows[(derived.speed[rows] > MIN_SPEED_M_S) & (derived.interval[rows] <= MAX_GAP_S)]
    ratios = speed[rows] / derived.speed[rows]
    histogram = np.bincount(np.searchsorted(RATIOS[:-1], ratios[ratios > 0]), minlength=len(RATIOS))
    agreement = np.cos(np.radians(heading[rows] - derived.heading[rows]))
    agreed = np.count_nonzero(agreement > np.cos(np.radians(45)))
    return np.array([*histogram, reports, np.count_nonzero(~np.isnan(agreement)), agreed])


@dataclass(frozen=True)
class Verdict:
    speed_unit: str
    headings_hold: bool


def verdict(evidence: np.ndarray, stated: str | None, before: str | None, file: str) -> Verdict:
    """`file` is one of those with this layout, and `stated` their unit, if known.

    `before` is the unit that the store has already found for the layout.
    """
    headings_hold = evidence[HEADINGS] < 20 or evidence[HEADINGS_AGREED] > 0.5 * evidence[HEADINGS]
    if not headings_hold:
        log.warning(
            "%s: its headings disagree with the direction of travel, so they are derived from the "
            "positions instead. If lon and lat are swapped, give --columns.",
            file,
        )
    if not evidence[SPEEDS] or stated == DERIVED:
        return Verdict(DERIVED, bool(headings_hold))
    total = np.cumsum(evidence[:SPEEDS])
    ratio = RATIOS[np.searchsorted(total, total[-1] / 2)]
    misfit = {unit: np.exp(abs(np.log(ratio * m_s / EXPECTED))) for unit, m_s in M_S.items()}
    best, second = sorted(misfit, key=misfit.__getitem__)[:2]
    seen = f"its speeds are {ratio:.3g} times the m/s that the positions imply"
    if total[-1] < MIN_STEPS and before != DERIVED:
        stated = stated or before
    if stated and total[-1] >= MIN_STEPS and misfit[stated] > TOLERANCE:
        log.warning("%s: %s, which does not fit %s. Check --speed-unit.", file, seen, stated)
    if not stated and (
        total[-1] < MIN_STEPS or misfit[best] > min(TOLERANCE, misfit[second] / MIN_LEAD)
    ):
        cause = seen if total[-1] >= MIN_STEPS else "too few of its rows are moving to tell"
        raise RsxError(
            f"{file}: the unit of its speed is unknown: {cause}. Give --speed-unit: one of "
            f"{', '.join(M_S)}, or {DERIVED} to use the positions alone."
        )
    return Verdict(stated or best, bool(headings_hold))
