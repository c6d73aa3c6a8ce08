"""Which sites a run cuts, and which of an earlier run's stay as they are."""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import shapely

from rsx_ray.errors import RsxError
from rsx_ray.geo import storage
from rsx_ray.geo.grid import WGS84, Grid
from rsx_ray.geo.imagery import MAX_UPSAMPLING
from rsx_ray.geo.scene import Scene
from rsx_ray.geo.tiling import Tile
from rsx_ray.geo.vectors import no_overlap
from rsx_ray.tasks.waste.chips.classmap import ClassMaps
from rsx_ray.tasks.waste.chips.folder import CHIPS, OWN_FILE, Contents, Style, footprint
from rsx_ray.tasks.waste.chips.layout import MAX_SITE_PX, Ground, extent_px
from rsx_ray.tasks.waste.chips.sites import Site, repeated
from rsx_ray.tasks.waste.enhance import CELLS
from rsx_ray.tasks.waste.sets import OTHER, REJECT, WASTE
from rsx_ray.tasks.waste.tables import Row

log = logging.getLogger(__name__)

FINEST_M = 0.25  # by default; a finer chip would hold little of a dump
SIZES_PX = (32, 2048)


@dataclass(frozen=True)
class Request:
    size_px: int
    resolution_m: float | None
    equalise: bool
    background: int
    min_area_m2: float
    max_candidates: int

    def __post_init__(self) -> None:
        if self.size_px % CELLS or not SIZES_PX[0] <= self.size_px <= SIZES_PX[1]:
            raise RsxError(
                f"--size must be a multiple of {CELLS} from {SIZES_PX[0]} to {SIZES_PX[1]}, "
                f"not {self.size_px}."
            )
        if self.resolution_m is not None and not 0.001 <= self.resolution_m < math.inf:
            raise RsxError(f"--resolution must be 0.001 m or more, not {self.resolution_m}.")
        counts = {"background": self.background, "max-candidates": self.max_candidates}
        for name, value in (counts | {"min-area": self.min_area_m2}).items():
            if not value >= 0:
                raise RsxError(f"--{name} must be 0 or more, not {value}.")

    def style(self, scenes: Sequence[Scene], earlier: Style | None) -> Style:
        own_m = float(f"{np.median([scene.pixel_m.mean() for scene in scenes]):.2g}")
        default_m = earlier.resolution_m if earlier else max(own_m, FINEST_M)
        resolution_m = round(float(self.resolution_m or default_m), 6)
        coarsest = max(scenes, key=lambda scene: scene.pixel_m.max())
        if (pixel_m := coarsest.pixel_m.max()) > MAX_UPSAMPLING * resolution_m:
            raise RsxError(
                f"{coarsest.path}: its pixels are {pixel_m:.4g} m wide, too coarse for chips at "
                f"{resolution_m:g} m. Leave it out, or give a larger --resolution."
            )
        return Style(self.size_px, resolution_m, self.equalise)


def label_for(class_name: str, maps: ClassMaps | None) -> str:
    """The class's name as its map spells it. A class that has only a number is waste."""
    legend = maps.legends[maps.scenes[0].path] if maps else None
    name = legend.names[legend.wanted] if legend else class_name
    if name.lower() in (OTHER, ""):
        raise RsxError(f"--class cannot be {name!r}: `{OTHER}` labels whatever is not wanted.")
    return WASTE if name.isdecimal() or name.lower() == WASTE else name


def on_ground(sites: Sequence[Site], ground: Ground, scenes: Sequence[Scene]) -> list[Site]:
    """The known sites that the imagery covers, which must be some if there are any."""
    if sites and not any(ground.grid_of(site.outline) for site in sites):
        raise _apart("--sites", shapely.get_coordinates([site.outline for site in sites]), scenes)
    inside = [site for site in sites if ground.shows_site(site.outline)]
    if len(inside) < len(sites):
        log.warning(
            "%d known sites lie outside the imagery or area, wholly or mostly, and are left out.",
            len(sites) - len(inside),
        )
    return inside


def near_ground(tiles: Sequence[Tile], ground: Ground, scenes: Sequence[Scene]) -> list[Tile]:
    """The tiles of the class maps that the imagery covers."""
    rings = [tile.core.outline(WGS84) for tile in tiles]
    maps = {scene for tile in tiles for scene in tile.scenes}
    if not any(ground.grid_of(shapely.Polygon(scene.outline())) for scene in maps):
        raise _apart("--classes", np.array([scene.outline() for scene in maps]), scenes)
    return [
        t for t, ring in zip(tiles, rings, strict=True) if ground.grid_of(shapely.Polygon(ring))
    ]


def _apart(what: str, lonlat: np.ndarray, scenes: Sequence[Scene]) -> RsxError:
    return no_overlap(what, lonlat, "the imagery's area", np.array([s.outline() for s in scenes]))


def shortlist(found: Sequence[Site], ground: Ground, most: int) -> list[Site]:
    """The likeliest candidates on the ground."""
    sites: list[Site] = []
    huge = 0
    for site in found:
        if not (grid := ground.grid_of(site.outline)):
            continue
        if extent_px(site.outline, grid) > MAX_SITE_PX:
            huge += 1
        elif len(sites) == most:
            log.info("Only the likeliest %d candidates are cut. --max-candidates gives more.", most)
            break
        else:
            sites.append(site)
    if huge:
        log.warning("%d regions over %d px across are left out as land cover.", huge, MAX_SITE_PX)
    return sites


def settle(
    folder: str,
    earlier: Contents,
    known: Sequence[Site],
    found: Sequence[Site] | None,
    ground: Ground,
    style: Style,
) -> tuple[list[Site], list[tuple[Site, Grid]]]:
    """The earlier sites whose chips stay, and the sites to cut. `found` is None with no search.

    A decided site always remains, with the very pixels that were judged unless the style changes.
    An undecided one gives way to a new search of its ground.
    """
    files = {f"{CHIPS}/{name}" for name in storage.names_in(f"{folder}/{CHIPS}")}
    standing = [
        site
        for site in earlier.sites.values()
        if site.decision or found is None or not ground.grid_of(site.outline)
    ]
    decided = [site for site in standing if site.decision]
    names = {site.name for site in decided}
    known = [site for site in known if site.name not in names]
    if clashes := repeated([site for site in decided if site.decision == REJECT], known):
        log.warning("Rejected sites lie on known dumps: %s.", ", ".join(sorted(clashes)))
    waiting = [*(site for site in standing if not site.decision), *(found or ())]
    taken = repeated(waiting, [*decided, *known]) | names | {site.name for site in known}
    stay, cut = [], []
    for site in [*decided, *known, *(site for site in waiting if site.name not in taken)]:
        rows = earlier.rows[site.name] if earlier.sites.get(site.name) is site else []
        if rows and all(Style.of(row) == style and row.text("file") in files for row in rows):
            stay.append(site)
        elif grid := ground.grid_of(site.outline):
            cut.append((site, grid))
        else:
            raise RsxError(
                f"{rows[0].where}: site {site.name} must be cut again, since its chip is missing "
                "or has other settings, but lies outside this run. Add its imagery, or use the "
                "earlier --size, --resolution and equalisation."
            )
    return stay, cut


def check_cut(folder: str, listed: Sequence[Site], todo: Sequence[Site], earlier: Contents) -> None:
    """Account for the sites that turned out to have no imagery under them."""
    names = {site.name for site in listed}
    blank = [site for site in todo if site.name not in names]
    for site in blank:
        if site.decision and earlier.sites.get(site.name) is site:
            raise RsxError(f"{folder}: this imagery is blank at site {site.name}. Add its own.")
    if blank:
        log.warning(
            "%d sites are left out, because the imagery is blank there, wholly or mostly.",
            len(blank),
        )
    if not listed:
        raise RsxError(
            "There is no site to cut. Lower --min-area, check --class, or give --sites that lie "
            "on the imagery."
        )


def background_elsewhere(
    earlier: Contents, ground: Ground, style: Style, sites: Sequence[Site]
) -> list[Row]:
    """The rows with no site that stay: background on other ground, and chips added by hand."""
    index = shapely.STRtree([site.outline for site in sites])

    def stays(row: Row) -> bool:
        if not OWN_FILE.fullmatch(row.text("file")):
            return True
        shape = footprint(row)
        is_clear = not len(index.query(shape, "intersects"))
        return Style.of(row) == style and is_clear and not ground.grid_of(shape.centroid)

    return list(filter(stays, earlier.rows[""]))
