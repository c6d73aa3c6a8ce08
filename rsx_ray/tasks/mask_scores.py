"""IoU of masks, counted on the truth's own pixels."""

from itertools import product
from typing import Any

import numpy as np

from rsx_ray.errors import RsxError
from rsx_ray.geo import storage
from rsx_ray.geo.antimeridian import shift_points, unwrap_box
from rsx_ray.geo.grid import Grid, Window, outline
from rsx_ray.geo.imagery import open_imagery, read_imagery
from rsx_ray.geo.masks import open_masks, read_mask
from rsx_ray.geo.scene import Scene, inspect_scenes, locate
from rsx_ray.geo.vectors import no_overlap
from rsx_ray.tasks.pairing import Pair

STEP_PX = 2048


def score_masks(
    pairs: list[Pair],
    bounds: tuple[float, float, float, float] | None,
    imagery: storage.Paths | None,
    margin_m: float,
) -> dict[str, Any]:
    """One IoU over all the pixels that the truth labels and, if given, the imagery shows."""
    scenes = open_imagery(imagery) if imagery else []
    shared, counts = _shared(pairs), []
    for pair in pairs:
        # Two pictures with no place on Earth are laid over one another.
        truths = open_masks(pair.truth, imagery=scenes or _anywhere(pair.truth))
        found = shared or open_masks(pair.predicted, imagery=truths)
        counts.append(np.sum([_count(t, found, scenes, bounds, margin_m) for t in truths], axis=0))
    total = np.sum(counts, axis=0)
    if not total[2]:
        seen = np.array([scene.outline() for scene in found])
        raise no_overlap(
            f"The scored part of {truths[0].path}", truths[0].outline(), found[0].path, seen
        )
    if not total[1]:
        raise RsxError(f"{pairs[0].truth[0]}: neither it nor the prediction marks any pixel.")
    areas = [{"name": pair.name, "iou": _iou(c)} for pair, c in zip(pairs, counts, strict=True)]
    return {"iou": _iou(total), "areas": areas}


def _shared(pairs: list[Pair]) -> list[Scene]:
    """The prediction, if it meets every truth and has a place of its own."""
    files = pairs[0].predicted
    if len(pairs) == 1 or pairs[1].predicted != files:
        return []
    return open_masks(files) if all(scene.is_placed for scene in inspect_scenes(files)) else []


def _anywhere(files: list[str]) -> list[Scene]:
    return locate(inspect_scenes(files), pixel_size_m=1)


def _iou(counts: Any) -> float | None:
    return float(counts[0] / counts[1]) if counts[1] else None


def _count(
    truth: Scene,
    found: list[Scene],
    scenes: list[Scene],
    bounds: tuple[float, float, float, float] | None,
    margin_m: float,
) -> np.ndarray:
    """Pixels in the intersection, in the union, and that the prediction covers."""
    grid = Grid(truth.crs, float(truth.pixel_m.min()), like=truth.transform)
    low, high = np.zeros(2), np.array([truth.width, truth.height])
    if bounds:
        box = unwrap_box(bounds, truth.crs)
        box_center = (box[:2] + box[2:]) / 2
        offset = shift_points(box_center, grid.to_map(high / 2)[0], truth.crs) - box_center
        corners = grid.to_pixels(outline(box) + offset)
        low, high = np.maximum(low, corners.min(axis=0)), np.minimum(high, corners.max(axis=0))
    margin_px = margin_m / truth.pixel_m
    col, row, right, bottom = (
        np.rint([*(low + margin_px), *(high - margin_px)]).astype(int).tolist()
    )
    counts = np.zeros(3, int)
    for y, x in product(range(row, bottom, STEP_PX), range(col, right, STEP_PX)):
        window = Window(grid, y, x, min(STEP_PX, bottom - y), min(STEP_PX, right - x))
        actual, known = read_mask([truth], window)
        if scenes:
            known &= read_imagery(scenes, window)[..., 3] > 0
        predicted, covered = read_mask(found, window)
        counts += [np.sum(m & known) for m in (actual & predicted, actual | predicted, covered)]
    return counts
