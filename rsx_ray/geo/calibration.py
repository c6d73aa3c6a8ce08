"""Derive the stretch, the untagged fill and the band order of scenes from samples of pixels."""

import logging
from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import shapely
from rasterio.windows import Window as FileWindow

from rsx_ray.geo import radiometry
from rsx_ray.geo.coverage import CELL_PX, sample_windows
from rsx_ray.geo.pixels import read_full_resolution
from rsx_ray.geo.radiometry import FILL_PX
from rsx_ray.geo.scene import Scene

log = logging.getLogger(__name__)

SAMPLE_PX = 2**23
BAND_ORDER_SAMPLE_PX = 2**22
FILE_SAMPLE_PX = 2**14
MAX_RANGE_RATIO = 5  # files whose brightest values differ by more get separate stretches
MAX_SEAM_RATIO = 2  # adjacent files that differ by less along their border are one scene
SEAM_WIDTH_PX = 4
BAND_ORDER_MARGIN = 0.1  # a score this near 0 leaves the bands in file order


def calibrate_scenes(scenes: Sequence[Scene], unordered_paths: set[str]) -> list[Scene]:
    """Return `scenes` with their `levels` and `fill_values`.

    The bands of `unordered_paths` are R, G, B or B, G, R, and are returned as R, G, B.
    """
    by_layout = defaultdict(list)
    for scene in scenes:
        by_layout[scene.dtype, len(scene.bands)].append(scene)
    calibrated = {}
    for (dtype, _), same_layout in by_layout.items():
        for group in [same_layout] if dtype == "uint8" else _group_by_range(same_layout):
            unordered = [scene for scene in group if scene.path in unordered_paths]
            ordered = {scene.path: scene for scene in _order_bands(unordered)}
            group = [ordered.get(scene.path, scene) for scene in group]
            for scene in group if dtype == "uint8" else _set_levels(group):
                calibrated[scene.path] = scene
    return [calibrated[scene.path] for scene in scenes]


def _set_levels(scenes: list[Scene]) -> Iterator[Scene]:
    pixels, fill_values = _sample_pixels(scenes, SAMPLE_PX)
    levels = radiometry.compute_levels(pixels if pixels.size else np.zeros((len(pixels), 1)))
    for scene in scenes:
        scene = replace(scene, levels=levels, fill_values=fill_values)
        yield scene.with_key(fill_values) if fill_values else scene


def _order_bands(scenes: list[Scene]) -> list[Scene]:
    """Make one decision for all `scenes`, so that the files of one scene agree."""
    if not scenes:
        return []
    # Scored cell by cell: the contrast between sea and land would dominate the whole.
    cells, _ = _sample_cells(scenes, BAND_ORDER_SAMPLE_PX)
    samples = (radiometry.subsample_pixels(cell, FILE_SAMPLE_PX) for cell in cells)
    scores = np.array([radiometry.score_rgb_order(sample) for sample in samples])
    weights = np.array([cell.shape[1] for cell in cells]) * (scores != 0)
    score = scores @ weights / max(weights.sum(), 1)
    if score < -BAND_ORDER_MARGIN:
        scenes = [replace(s, bands=s.bands[::-1], band_files=s.band_files[::-1]) for s in scenes]
    log.warning(
        "%s: the bands are unnamed, and %s are taken as red, green, blue, %s. "
        "If that is wrong, give --bands R,G,B.",
        scenes[0].path,
        scenes[0].bands,
        "from their values" if abs(score) > BAND_ORDER_MARGIN else "as their values show no order",
    )
    return scenes


def _sample_cells(
    scenes: list[Scene], pixel_count: int
) -> tuple[list[np.ndarray], tuple[float, ...]]:
    """Return the valid pixels of cells, `pixel_count` in all if possible, and the fill values."""
    samples = []
    candidates: set[float] = set()
    for scene, box in sample_windows(scenes):
        values, valid = read_full_resolution(scene, box)
        if values.dtype != np.uint8:
            candidates |= _find_fill_candidates(scene, box, values, valid)
        samples.append(values.reshape(len(values), -1) if valid.all() else values[:, valid > 0])
        # A cell of constant value may be fill, so it does not count.
        if samples[-1].size and samples[-1].min() < samples[-1].max():
            pixel_count -= samples[-1].shape[1]
        elif samples[-1].size:
            samples[-1] = samples[-1][:, :1].copy()
        if pixel_count <= 0:
            break
    if not candidates:
        return samples, ()
    fill_values = radiometry.select_fill_values(np.concatenate(samples, axis=1), sorted(candidates))
    return [cell[:, ~np.isin(cell, fill_values).all(axis=0)] for cell in samples], fill_values


def _sample_pixels(scenes: list[Scene], pixel_count: int) -> tuple[np.ndarray, tuple[float, ...]]:
    """Return `_sample_cells` with the cells concatenated as (bands, count)."""
    cells, fill_values = _sample_cells(scenes, pixel_count)
    pixels = np.concatenate(cells, axis=1) if cells else np.zeros((len(scenes[0].bands), 0))
    return pixels, fill_values


def _find_fill_candidates(
    scene: Scene, box: FileWindow, values: np.ndarray, valid: np.ndarray
) -> set[float]:
    """Return the cell's extreme values that form a solid region which is no saturated object.

    Such a region is negative, touches the edge of the file, or covers half of a whole cell.
    """
    candidates: set[float] = set()
    first_band = values[0][valid > 0]
    for value in {first_band.min().item(), first_band.max().item()} if first_band.size else ():
        solid = radiometry.find_solid_regions(values, value)
        edges = (
            (box.row_off == 0, solid[0]),
            (box.col_off == 0, solid[:, 0]),
            (box.row_off + box.height == scene.height, solid[-1]),
            (box.col_off + box.width == scene.width, solid[:, -1]),
        )
        on_edge = any(is_edge and line.sum() >= FILL_PX for is_edge, line in edges)
        if on_edge or np.count_nonzero(solid) > (0 if value < 0 else CELL_PX**2 / 2):
            candidates.add(value)
    return candidates


def _group_by_range(scenes: list[Scene]) -> list[list[Scene]]:
    """Partition `scenes` into groups that share one stretch, each in the order of `scenes`."""
    if len(scenes) == 1:
        return [scenes]
    with ThreadPoolExecutor(8) as pool:
        peaks = np.array(list(pool.map(_measure_peak, scenes)))
    # A file with no texture has no range of its own, and joins the brightest group.
    peaks[peaks <= 0] = peaks.max()
    if peaks.max() <= MAX_RANGE_RATIO * peaks.min():
        return [scenes]
    components = _label_continuous_files(scenes, peaks)
    component_peaks = np.zeros(components.max() + 1)
    np.maximum.at(component_peaks, components, peaks)
    peaks = component_peaks[components]
    groups = []
    while peaks.any():
        members = np.flatnonzero(peaks * MAX_RANGE_RATIO >= peaks.max())
        groups.append([scenes[index] for index in members])
        peaks[members] = 0
    return groups


def _measure_peak(scene: Scene) -> float:
    """Return the brightest value of a small sample, without outliers, or 0 if it is constant."""
    pixels = radiometry.subsample_pixels(_sample_pixels([scene], FILE_SAMPLE_PX)[0], FILE_SAMPLE_PX)
    if not pixels.size or pixels.min() == pixels.max():
        return 0
    return float(np.percentile(radiometry.remove_outliers(pixels), 99))


def _label_continuous_files(scenes: list[Scene], peaks: np.ndarray) -> np.ndarray:
    """Label the connected components of adjacent files whose values agree.

    A file of open water is much darker than its neighbor on land, except along their border.
    """
    from scipy.cluster.hierarchy import DisjointSet

    outlines = np.array([scene.outline(scenes[0].crs) for scene in scenes])
    footprints = shapely.polygons(np.nan_to_num(outlines, posinf=0, neginf=0))
    distances = shapely.length(footprints) / [2 * (s.width + s.height) for s in scenes]
    pairs = shapely.STRtree(footprints).query(footprints, "dwithin", distances)
    components = DisjointSet(range(len(scenes)))
    for first, second in pairs[:, pairs[0] < pairs[1]].T.tolist():
        if not components.connected(first, second) and (
            _are_similar(peaks[first], peaks[second])
            or _are_similar(
                _measure_border(scenes[first], scenes[second]),
                _measure_border(scenes[second], scenes[first]),
            )
        ):
            components.merge(first, second)
    return np.array([components[index] for index in range(len(scenes))])


def _are_similar(first: float, second: float) -> bool:
    return first < MAX_SEAM_RATIO * second and second < MAX_SEAM_RATIO * first


def _measure_border(scene: Scene, neighbor: Scene) -> float:
    """Return the median value of `scene` beside or under `neighbor`, or NaN without an edge."""
    footprint = shapely.Polygon(scene.from_crs(neighbor.outline(scene.crs), scene.crs))
    border = footprint.buffer(SEAM_WIDTH_PX) & shapely.box(0, 0, scene.width, scene.height)
    if border.area <= 2 * SEAM_WIDTH_PX**2:  # only their corners touch
        return np.nan
    border &= border.point_on_surface().buffer(CELL_PX / 2, cap_style="square")
    left, top, right, bottom = (round(bound) for bound in border.bounds)
    if left == right or top == bottom:
        return np.nan
    values, valid = read_full_resolution(scene, FileWindow(left, top, right - left, bottom - top))
    return float(np.median(values[:, valid > 0])) if valid.any() else np.nan
