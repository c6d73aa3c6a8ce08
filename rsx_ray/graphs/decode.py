"""From one tile's road probability to its part of the graph.

Every step looks only a short way around a pixel, so neighbouring tiles reach the same answer
where their halos overlap.
"""

from dataclasses import dataclass
from functools import partial
from typing import Literal

import cv2
import numpy as np

from rsx_ray.graphs.clean import simplified, smoothed, without_spurs
from rsx_ray.graphs.graph import Graph
from rsx_ray.graphs.skeleton import thin, trace
from rsx_ray.settings import setting

BLUR_PX = 1.0
WHISKER_M = 6  # shorter side branches are noise of the mask's outline, not dead ends
HEADING_M = 15  # a dead end points the way that its last stretch runs
RAY_ANGLES = np.radians(np.linspace(-48, 48, 33))
TURN_COST = 10  # for each radian away from straight ahead
HIT_PX = 2  # a ray has reached a road this close to its centreline
SIMPLIFY_PX = 0.4
# The cost of a metre of bridge, by probability from 0 to 255.
_COST = -np.log((np.arange(256, dtype=np.float32) + 1) / 256)
_setting = partial(setting, ge=0)


@dataclass(frozen=True)
class Decoder:
    method: Literal["mask", "gte"] = setting("mask", "Thin the `mask`, or decode the `gte` head.")
    threshold: float = _setting(
        0.3, "Probability above which there is a road, vertex or edge.", gt=0, lt=1
    )
    gap_m: float = _setting(60.0, "Longest gap to bridge from a dead end.", le=100)
    gap_cost: float = _setting(100.0, "Most a bridge may cost: −ln(probability), summed by metre.")
    spur_m: float = _setting(20.0, "Shorter dead ends are dropped.")
    island_m: float = _setting(100.0, "Connected parts with less road are dropped.")
    faint: float = _setting(
        0.5,
        "Dead ends and components of lower mean probability are dropped, unless they hold "
        "`spur_m` or `island_m` of confident road.",
        le=1,
    )
    sure: float = _setting(1.0, "Those of higher mean probability stay, however short.", le=1)
    junction_m: float = _setting(8.0, "Junctions closer than this become one.")
    overpass: float = _setting(
        0.5, "Probability above which crossing roads are parted. 1 parts none.", le=1
    )
    simplify_m: float = _setting(0.7, "How far simplifying may move a line.")
    detour: float = _setting(
        0.75, "From traces alone, fainter links go unless they are the only way.", le=1
    )
    min_trips: int = _setting(
        0,
        "Distinct vehicles that traces need to affect the map. 0 means 2, or 1 for under 3 in all.",
        le=50,
    )
    int8: bool = setting(True, "On x86 CPUs, run a ResNet-18 or -34 in 8 bits.")


def decode(
    probability: np.ndarray,
    valid: np.ndarray,
    core: np.ndarray,
    decoder: Decoder,
    resolution_m: float,
) -> Graph:
    """The roads in `core` (x0, y0, x1, y1), in the pixel coordinates of the uint8 probability.

    A road that leaves the core ends exactly on its side, where the next tile's road begins.
    """
    smooth = cv2.GaussianBlur(probability, (5, 5), BLUR_PX / resolution_m**0.5)
    mask = ((smooth > decoder.threshold * 255) & valid).view(np.uint8)
    skeleton = thin(mask)
    bridges = _bridges(skeleton, smooth, valid, decoder, resolution_m)
    if len(bridges):
        # Drawn wide and thinned again, two ends that reach for each other make one road.
        cv2.polylines(mask, bridges, False, 1, max(round(4 / resolution_m), 2))
        skeleton = thin(mask)
    graph = smoothed(trace(skeleton, probability), rounds=4)
    return simplified(graph.clipped(core), SIMPLIFY_PX)


def _dead_ends(graph: Graph, reach_px: float) -> tuple[np.ndarray, np.ndarray]:
    """The tips of dead ends, and the angles in which they point."""
    chains = graph.chains()
    chain, side = np.nonzero(graph.degrees[chains.ends] == 1)
    tips, lengths = graph.xy[chains.ends[chain, side]], chains.lengths[chain]
    back = np.minimum(lengths, reach_px)
    heading = tips - chains.at(chain, np.where(side == 0, back, lengths - back))[0]
    telling = lengths >= reach_px / 3
    return tips[telling], np.arctan2(heading[:, 1], heading[:, 0])[telling]


def _bridges(
    skeleton: np.ndarray,
    probability: np.ndarray,
    valid: np.ndarray,
    decoder: Decoder,
    resolution_m: float,
) -> np.ndarray:
    """For each dead end, the cheapest straight line ahead to another road, if it is cheap enough.

    Trees and shadows weaken a road's probability far more often than they erase it.
    """
    graph = without_spurs(trace(skeleton, probability), WHISKER_M / resolution_m)
    tips, headings = _dead_ends(graph, HEADING_M / resolution_m)
    distances = np.arange(2 * HIT_PX + 1, decoder.gap_m / resolution_m, dtype=np.float32)
    if not len(tips) or not len(distances):
        return np.empty((0, 2, 2), np.int32)
    angles = (headings[:, None] + RAY_ANGLES)[..., None].astype(np.float32)
    height, width = skeleton.shape
    start = np.floor(tips).astype(np.int32)
    cols = start[:, :1, None] + np.rint(np.cos(angles) * distances).astype(np.int32)
    rows = start[:, 1:, None] + np.rint(np.sin(angles) * distances).astype(np.int32)
    pixels = rows.clip(0, height - 1) * width + cols.clip(0, width - 1)  # (tip, ray, step)
    outside = (rows < 0) | (rows >= height) | (cols < 0) | (cols >= width) | ~valid.take(pixels)

    roads = np.zeros(skeleton.shape, np.uint8)
    roads[tuple(graph.xy[:, ::-1].astype(int).T)] = 1
    roads = cv2.dilate(roads, np.ones((2 * HIT_PX + 1, 2 * HIT_PX + 1), np.uint8))
    cost = np.where(outside, np.inf, _COST[probability.take(pixels)] * resolution_m).cumsum(axis=2)
    cost += TURN_COST * np.abs(RAY_ANGLES)[:, None]
    cost = np.where(roads.take(pixels), cost, np.inf).reshape(len(tips), -1)
    best = np.arange(len(tips)), cost.argmin(axis=1)
    end = np.column_stack([axis.reshape(len(tips), -1)[best] for axis in (cols, rows)])
    return np.stack([start, end], axis=1)[cost[best] <= decoder.gap_cost]
