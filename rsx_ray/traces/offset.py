"""Notice traces that lie beside the roads, as those in another datum do."""

import logging
from collections.abc import Iterable

import cv2
import numpy as np

from rsx_ray.errors import RsxError
from rsx_ray.geo.grid import Window
from rsx_ray.traces.motion import STILL_M_S
from rsx_ray.traces.store import Traces
from rsx_ray.traces.windows import Near

log = logging.getLogger(__name__)

CELL_M = 4
REACH_M = 1600  # BD-09 is up to about 1.4 km off
TOLERANCE_M = 20
RIVAL_M = 60  # a peak this far from the best is another reading, not its shoulder
MIN_LEAD, MIN_LEAD_OVER_NONE = 1.2, 1.5
MIN_CELLS_ON_ROADS = 40


def require_aligned(
    traces: Traces, samples: Iterable[tuple[Window, np.ndarray]], roads: str, way_out: str
) -> None:
    """`samples` are windows with their road probability. They are tried until one settles it."""
    in_doubt = False
    for window, probability in samples:
        fit = _fit(traces, window, probability)
        if fit is None:
            continue
        steps = (np.arange(len(fit)) - len(fit) // 2) * CELL_M
        shifts = steps + 1j * steps[:, None]
        best = shifts.flat[fit.argmax()]
        if fit.max() < MIN_LEAD_OVER_NONE * fit[np.abs(shifts) <= TOLERANCE_M].max():
            return
        if fit.max() > MIN_LEAD * fit[np.abs(shifts - best) > RIVAL_M].max():
            raise RsxError(
                f"{traces.name}: its fixes lie {abs(best):.0f} m from {roads} "
                f"({abs(best.real):.0f} m {'east' if best.real > 0 else 'west'}, "
                f"{abs(best.imag):.0f} m {'south' if best.imag > 0 else 'north'}). If they are "
                f"from China, give --datum gcj02 or bd09; or else check both CRSs. {way_out}"
            )
        in_doubt = True
    if in_doubt:
        log.warning(
            "%s: its fixes may not follow %s. Check --datum and the CRS.", traces.name, roads
        )


def _fit(traces: Traces, window: Window, probability: np.ndarray) -> np.ndarray | None:
    """How well fixes fall on roads, for each offset. None if there are too few to tell."""
    cell_px = CELL_M / window.grid.resolution_m
    roads = cv2.resize(
        probability, None, fx=1 / cell_px, fy=1 / cell_px, interpolation=cv2.INTER_AREA
    )
    roads = cv2.GaussianBlur(roads.astype(np.float32) / 255, (0, 0), 1)
    reach = REACH_M // CELL_M
    fixes = Near.of(traces, window.grown(round(reach * cell_px))).read()
    cols, rows = ((fixes.xy[~(fixes.speed < STILL_M_S)] - window.origin) / cell_px + reach).T
    driven = np.zeros(np.add(roads.shape, 2 * reach), np.float32)
    inside = (rows >= 0) & (rows < driven.shape[0]) & (cols >= 0) & (cols < driven.shape[1])
    np.add.at(driven, (rows[inside].astype(int), cols[inside].astype(int)), np.float32(1))
    # Less the surroundings, so that busy districts do not outweigh the shapes of streets.
    ridges = roads - cv2.blur(roads, (11, 11))
    fit = cv2.matchTemplate(np.log1p(driven), ridges, cv2.TM_CCORR)
    return fit if fit.max() > MIN_CELLS_ON_ROADS * np.log(2) * 0.4 else None
