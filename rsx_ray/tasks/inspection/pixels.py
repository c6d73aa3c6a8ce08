"""What a sample of a raster's pixels shows: its kind, and how they would be read."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import islice
from typing import Any

import cv2
import numpy as np

from rsx_ray.errors import RsxError
from rsx_ray.geo.coverage import sample_windows, stored_boxes
from rsx_ray.geo.grid import Grid, Window
from rsx_ray.geo.height_units import ON_EARTH_M
from rsx_ray.geo.heights import read_elevation
from rsx_ray.geo.imagery import read_imagery
from rsx_ray.geo.masks import MAX_CLASS_ID, read_mask
from rsx_ray.geo.pixels import read_full_resolution
from rsx_ray.geo.radiometry import FILL_PX
from rsx_ray.geo.scene import Scene, inspect_scenes, open_raster
from rsx_ray.tasks.inspection.findings import NOTE, REFUSED, WARNING, Finding, outcome, some
from rsx_ray.tasks.merging import NO_VALID_PIXEL

CELLS, FILES = 24, 64  # in the sample; a cell is 512 px wide
MUCH, MOSTLY = 0.01, 0.5
DARK = 64


def by_kind(files: Sequence[str]) -> dict[str, list[str]]:
    """Files with the same number and type of bands are taken to be of one kind."""
    alike = defaultdict(list)
    with ThreadPoolExecutor(8) as pool:
        for file, its in zip(files, pool.map(partial(outcome, layout), files), strict=True):
            alike[None if isinstance(its, RsxError) else its].append(file)
    kinds: dict[str, list[str]] = defaultdict(list)
    unread = alike.pop(None, [])
    for group in alike.values():
        kind = outcome(_kind, group)
        kinds[kind if isinstance(kind, str) else "imagery"] += group
    if unread:
        kinds["imagery"] += unread
    return kinds


def layout(path: str) -> tuple[str, ...]:
    with open_raster(path) as dataset:
        return dataset.dtypes


def _kind(files: list[str]) -> str:
    cells = []
    for scene, box in islice(sample_windows(inspect_scenes(some(files, 8))), 8):
        with open_raster(scene.path) as dataset:
            if dataset.count not in (1, 3) or scene.dtype.startswith("complex"):
                return "imagery"
            if scene.dtype == "uint8" and dataset.scales[0] != 1:  # a probability
                return "mask"
            pixels = np.ma.masked_invalid(dataset.read(window=box, masked=dataset.nodata != 0))
        if (pixels != pixels[0]).any():
            return "imagery"
        cells.append(pixels[0].compressed())
    values = np.unique(np.concatenate([[], *cells]))
    if len(values) and len(pixels) == 3:
        return "mask" if len(values) == 2 else "imagery"
    if len(values) and len(values) <= MAX_CLASS_ID + 1 and (values % 1 == 0).all():
        return "mask"
    is_height = len(values) and scene.dtype[0] in "fi" and np.ptp(values) > 1.5
    return "heights" if is_height and np.median(values) < ON_EARTH_M[1] else "imagery"


def _sample(found: Finding, scenes: list[Scene]) -> Iterator[tuple[Scene, Any, Window]]:
    """Cells of the files, each also as the window of exactly those pixels."""
    chosen = some(scenes, FILES)
    cells = list(islice(sample_windows(chosen), CELLS + 1))
    found.facts["sampled"] = len(cells) > CELLS or len(chosen) < len(scenes)
    for scene, box in cells[:CELLS]:
        grid = Grid(scene.crs, float(scene.pixel_m.min()), scene.transform)
        yield scene, box, Window(grid, box.row_off, box.col_off, box.height, box.width)


def look_at_imagery(found: Finding, scenes: list[Scene]) -> None:
    counts: Counter[str] = Counter()
    for scene, box, window in _sample(found, scenes):
        rgba = read_imagery([scene], window)
        with open_raster(scene.path) as dataset:
            stated = dataset.dataset_mask(window=box) > 0
        zero = ~read_full_resolution(scene, box)[0].any(axis=0)
        blank, white = rgba[..., 3] == 0, cv2.inRange(rgba, (255,) * 4, (255,) * 4)
        white = cv2.morphologyEx(white, cv2.MORPH_OPEN, np.ones((9 * FILL_PX,) * 2, np.uint8))
        kinds = {"blank": blank, "black": blank & stated & zero, "white": white}
        kinds["bright"] = rgba[..., :3].max(axis=2) >= DARK
        counts.update({name: np.count_nonzero(its) for name, its in kinds.items()}, all=blank.size)
    share = {name: counts[name] / max(counts["all"], 1) for name in ("blank", "black", "white")}
    first = next((scene for scene in scenes if scene.levels), scenes[0])
    levels = [f"{low:.5g} to {high:.5g}" for scene in scenes for low, high in scene.levels or ()]
    found.facts |= {
        "bands": list(scenes[0].bands),
        "stretch": ", ".join(dict.fromkeys(levels)) or "none",
        "blank_share": round(1 - (1 - share["blank"]) * _stored_share(scenes), 3),
    }
    if counts["blank"] == counts["all"]:
        return found.add(WARNING if found.facts["sampled"] else REFUSED, NO_VALID_PIXEL)
    if share["black"] > MUCH:
        found.add(NOTE, f"{share['black']:.0%} is black with no nodata tag, and counts as blank.")
    if share["white"] > MUCH:
        fix = "If that is fill, tag it with `gdal_edit -a_nodata`."
        found.add(WARNING, f"{share['white']:.0%} is pure white, and counts as ground. {fix}")
    if share["blank"] - share["black"] > MOSTLY:
        fix = "If it should not be, check its nodata value and --bands."
        found.add(NOTE, f"{share['blank']:.0%} is blank, where nothing is found or learnt. {fix}")
    if not first.levels and counts["bright"] < MUCH * (counts["all"] - counts["blank"]):
        fix = "Brighten it with `gdal_translate -scale`."
        found.add(WARNING, f"is very dark, and 8-bit values are used as they are. {fix}")
    if len(scenes[0].bands) == 1:
        found.add(NOTE, "is read as one band. If it is not a picture, say what it is with --as.")
    return None


def _stored_share(scenes: list[Scene]) -> float:
    chosen = some(scenes, FILES)
    boxes = np.concatenate([stored_boxes(scene) for scene in chosen])
    stored_px = (boxes[:, 2:] - boxes[:, :2]).prod(axis=1).sum()
    return min(float(stored_px) / sum(scene.width * scene.height for scene in chosen), 1)


def look_at_masks(found: Finding, masks: list[Scene]) -> None:
    read = [read_mask([mask], window) for mask, _, window in _sample(found, masks)]
    marked, known = (sum(np.count_nonzero(pair[at]) for pair in read) for at in (0, 1))
    assert masks[0].levels
    found.facts |= {
        "marked_from": masks[0].levels[0][1] / 2,
        "marked_share": round(marked / max(known, 1), 3),
    }
    if marked > MOSTLY * known:
        fix = "What is labelled must be the high values, and the background 0."
        found.add(WARNING, f"{marked / known:.0%} of it is marked. {fix}")
    fix = "If it is a picture, give --as imagery."
    found.add(NOTE, f"is taken for a mask of labels. {fix}")


def look_at_heights(found: Finding, scenes: list[Scene]) -> None:
    cells = [read_elevation([scene], window).ravel() for scene, _, window in _sample(found, scenes)]
    heights = np.concatenate([[], *cells])
    if not np.isfinite(heights).any():
        level = WARNING if found.facts["sampled"] else REFUSED
        return found.add(level, "has no height on Earth. Check its nodata value and its unit.")
    found.facts |= {
        "heights_m": np.nanpercentile(heights, (0, 100)).round(1).tolist(),
        "blank_share": round(float(np.isnan(heights).mean()), 3),
    }
    return found.add(NOTE, "is taken for --dsm or --dtm. If it is a picture, give --as imagery.")
