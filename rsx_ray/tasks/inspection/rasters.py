"""Imagery, masks and surface models: every file's header, place and resolution."""

from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import pyproj
import shapely

from rsx_ray.errors import RsxError
from rsx_ray.geo.heights import open_heights
from rsx_ray.geo.imagery import open_imagery, open_scenes
from rsx_ray.geo.masks import open_masks
from rsx_ray.geo.scene import NOWHERE, Scene, crs_name, inspect_scenes, locate, open_raster
from rsx_ray.tasks.inspection import pixels
from rsx_ray.tasks.inspection.findings import (
    NOTE,
    REFUSED,
    WARNING,
    Finding,
    Options,
    outcome,
    some,
)

SLOW_PX = 2**26


def inspect_rasters(found: Finding, files: Sequence[str], options: Options) -> None:
    with ThreadPoolExecutor(8) as pool:
        read = pool.map(lambda file: outcome(inspect_scenes, [file], crs=options.crs), files)
        scenes = [scene for (scene,) in found.readable(list(read))]
    if not scenes:
        return None
    largest = max(scenes, key=lambda scene: scene.width * scene.height)
    found.facts |= {
        "files": len(files),
        "largest_px" if files[1:] else "size_px": [largest.width, largest.height],
        "type": ", ".join(
            sorted({f"{len(pixels.layout(s.path))} × {s.dtype}" for s in some(scenes, 8)})
        ),
    }
    if found.kind == "mask" and (options.imagery or all(scene.is_placed for scene in scenes)):
        placed = open_masks([s.path for s in scenes], imagery=options.imagery, crs=options.crs)
        _place(found, placed)
        return pixels.look_at_masks(found, placed)
    if found.kind == "mask":
        return found.add(NOTE, "has no georeferencing. To check it, also give the imagery.")

    tried = [outcome(locate, [scene], pixel_size_m=options.pixel_size_m) for scene in scenes]
    is_placed = bool(found.readable(tried))
    pairs = zip(scenes, tried, strict=True)
    paths = [scene.path for scene, its in pairs if not (is_placed and isinstance(its, RsxError))]
    # Pixels that have no place can still be looked at.
    how: Any = {"crs": options.crs, "pixel_size_m": options.pixel_size_m if is_placed else 1}
    if not is_placed and any(scene.is_placed for scene in scenes):
        return None
    if found.kind == "heights":
        placed = open_heights(paths, "dtm", resolution_m=1, **how)
    else:
        placed = open_imagery(paths, bands=options.bands, **how)
    if is_placed:
        _place(found, placed)
        _require_fine(found, placed, options)
    return (pixels.look_at_heights if found.kind == "heights" else pixels.look_at_imagery)(
        found, placed
    )


def _place(found: Finding, scenes: list[Scene]) -> None:
    found.scenes = scenes
    found.ground = shapely.polygons([scene.outline() for scene in scenes])
    pixel_m = np.array([scene.pixel_m for scene in scenes])
    sizes_px = np.array([scene.width * scene.height for scene in scenes], float)
    found.facts |= {
        "crs": ", ".join(
            crs_title(crs) for crs, _ in Counter(s.crs for s in scenes).most_common(4)
        ),
        "pixel_m": sorted({float(f"{m:.3g}") for m in (pixel_m.min(), pixel_m.max())}),
        "area_km2": round(float(sizes_px @ pixel_m.prod(axis=1)) / 1e6, 4),
    }
    if hidden := len(scenes) - len(set(shapely.to_wkb(found.ground))):
        fix = "Keep other layers apart. Only three or more single-band files are stacked."
        found.add(
            WARNING, f"has files ({hidden}) hidden by an earlier one of the same extent. {fix}"
        )
    with open_raster(scenes[sizes_px.argmax()].path) as dataset:
        if sizes_px.max() > SLOW_PX and dataset.block_shapes[0][1] == dataset.width:
            fix = "Convert it with `gdal_translate -of COG`."
            found.add(NOTE, f"is large and not tiled, so it is slow to read. {fix}")


def crs_title(crs: str) -> str:
    if crs == crs_name(NOWHERE):
        return "none"
    return crs if crs.startswith("EPSG:") else f"{pyproj.CRS(crs).name} (no EPSG code)"


def _require_fine(found: Finding, scenes: list[Scene], options: Options) -> None:
    """Refused if no task can use it. A terrain model may be coarse, so heights never are."""
    coarsest = max(scenes, key=lambda scene: scene.pixel_m.max()).path
    how: Any = {"crs": options.crs, "pixel_size_m": options.pixel_size_m}
    what = "imagery" if found.kind == "imagery" else "a dsm"
    tried = {
        task: outcome(open_scenes, coarsest, what, resolution_m=resolution_m, **how)
        for task, resolution_m in options.resolutions_m.items()
        if found.kind == "imagery" or task == "buildings"
    }
    fit = [task for task, its in tried.items() if not isinstance(its, RsxError)]
    found.facts["fine_enough_for"] = fit or None
    for task in sorted(tried.keys() - fit):
        cause = str(tried[task]).removeprefix(f"{found.path}: ")
        found.add(WARNING if fit or found.kind == "heights" else REFUSED, f"For {task}: {cause}")
