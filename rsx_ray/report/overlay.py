"""A PNG of lines over their imagery, of bounded size however large the map."""

import math
from collections.abc import Iterable
from pathlib import Path

import cv2
import numpy as np

from rsx_ray.geo.grid import Window
from rsx_ray.graphs.graph import Graph

MAX_SIDE_PX = 2560
# Blue, green, red.
SURE, UNSURE, JUNCTION, DEAD_END = (0, 230, 255), (255, 80, 255), (255, 255, 255), (40, 40, 255)
SURE_FROM = 0.5
_DECODE_AT = {
    1: cv2.IMREAD_COLOR,
    2: cv2.IMREAD_REDUCED_COLOR_2,
    4: cv2.IMREAD_REDUCED_COLOR_4,
    8: cv2.IMREAD_REDUCED_COLOR_8,
}


def preview(rgba: np.ndarray) -> np.ndarray:
    """A piece of imagery as JPEG bytes, for `write_overlay`."""
    bgr = cv2.cvtColor(rgba, cv2.COLOR_RGBA2BGR)
    return cv2.imencode(".jpg", bgr, [cv2.IMWRITE_JPEG_QUALITY, 70])[1]


def write_overlay(
    path: Path, window: Window, previews: Iterable[tuple[Window, np.ndarray]], graph: Graph
) -> None:
    """`graph` is in the pixel coordinates of the window's grid."""
    scale = min(MAX_SIDE_PX / max(window.shape), 1)
    canvas = np.zeros((*(math.ceil(side * scale) for side in window.shape), 3), np.uint8)
    mode = _DECODE_AT[max(step for step in _DECODE_AT if step * scale <= 1)]
    for piece, jpeg in previews:
        rows, cols = (
            slice(int(s.start * scale), round(s.stop * scale)) for s in window.slices(piece)
        )
        place = canvas[rows, cols]
        if place.size:
            size = place.shape[1::-1]
            place[:] = cv2.resize(cv2.imdecode(jpeg, mode), size, interpolation=cv2.INTER_AREA)

    xy = (graph.xy - window.origin) * scale - 0.5
    shown = ((xy >= -1) & (xy <= canvas.shape[1::-1])).all(axis=1)
    points = np.rint(xy.clip(-1, MAX_SIDE_PX) * 16).astype(np.int32)
    sure, close_up = graph.confidence >= SURE_FROM, scale > 0.5
    for chosen, colour in ((~sure, UNSURE), (sure, SURE)):
        lines = points[graph.edges[chosen & shown[graph.edges].all(axis=1)]]
        cv2.polylines(canvas, lines, False, colour, 2 if close_up else 1, cv2.LINE_AA, shift=4)
    for chosen, colour in ((graph.degrees > 2, JUNCTION), (graph.degrees == 1, DEAD_END)):
        for point in points[chosen & shown & close_up].tolist():
            cv2.circle(canvas, point, 3 * 16, colour, cv2.FILLED, cv2.LINE_AA, shift=4)
    path.write_bytes(cv2.imencode(".png", canvas)[1].tobytes())
