"""Cut a sample set: search the class maps, cut views and chips, and list them."""

import logging
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import islice
from typing import Any

from rsx_ray.engine.batch import remove_stale, run_job, unfinished, wants_ray
from rsx_ray.engine.cluster import connected
from rsx_ray.engine.resources import Placement
from rsx_ray.geo import storage
from rsx_ray.geo.area import NamedArea
from rsx_ray.geo.grid import Grid, Window
from rsx_ray.geo.outputs import Output
from rsx_ray.geo.scene import Scene
from rsx_ray.tasks.base import Job
from rsx_ray.tasks.waste.chips import candidates, cutting, folder, plan
from rsx_ray.tasks.waste.chips.classmap import ClassMaps
from rsx_ray.tasks.waste.chips.folder import CHIPS, PARTS, VIEWS, Cells, Contents, Style
from rsx_ray.tasks.waste.chips.layout import Ground, view_window
from rsx_ray.tasks.waste.chips.review import tally
from rsx_ray.tasks.waste.chips.sites import Site

log = logging.getLogger(__name__)

BACKGROUND_ROUNDS = 8  # blank ground is only found by cutting it


@dataclass(frozen=True)
class _Cutter:
    out: str
    scenes: list[Scene]
    maps: ClassMaps | None
    ground: Ground
    style: Style
    run: Callable[[Job, str], list[str]]

    def sites(self, sites: Sequence[tuple[Site, Grid]]) -> list[tuple[Site, list[Cells]]]:
        """Those with imagery under them, each with its rows."""
        places = [(s, w) for s, grid in sites for w in self.ground.windows(s.outline, grid)]
        names = self._cut([(window, site.outline) for site, window in places])
        around = [(view_window(site.outline, grid), site.outline) for site, grid in sites]
        views = cutting.views(self.scenes, self.maps, around)
        self.run(cutting.job_of("Views", views), VIEWS)
        view_of = {s.name: cutting.name_of(v) for (s, _), v in zip(sites, views, strict=True)}
        rows: dict[str, list[Cells]] = {}
        for (site, window), name in zip(places, names, strict=True):
            if name:
                cells = self.style.cells(self.out, name, window, site, view_of[site.name])
                rows.setdefault(site.name, []).append(cells)
        return [(site, rows[site.name]) for site, _ in sites if site.name in rows]

    def background(self, count: int, avoid: Sequence[Site]) -> list[Cells]:
        rows: list[Cells] = []
        free, tried = self.ground.clear_windows([site.outline for site in avoid]), 0
        for _ in range(BACKGROUND_ROUNDS):
            tries_each = min((tried + 1) / (len(rows) + 1), 10)
            windows = list(islice(free, round(max(count - len(rows), 0) * tries_each)))
            tried += len(windows)
            names = self._cut([(window, None) for window in windows])
            cut = zip(names, windows, strict=True)
            rows += [self.style.cells(self.out, name, at, None, "") for name, at in cut if name]
        return rows[:count]

    def _cut(self, places: Sequence[tuple[Window, Any]]) -> list[str]:
        """The chips' names, with an empty one for each that is blank."""
        cuts = cutting.cuts(self.scenes, places, self.style.equalise)
        self.run(cutting.job_of("Chips", cuts), CHIPS)

        def unless_blank(name: str) -> str:
            with storage.accessing(path := f"{self.out}/{CHIPS}/{name}") as fs:
                return name if fs.size(path) else ""

        with ThreadPoolExecutor(storage.TRANSFERS) as pool:
            return list(pool.map(unless_blank, map(cutting.name_of, cuts)))


@contextmanager
def _runner(out: str, address: str | None) -> Iterator[Callable[[Job, str], list[str]]]:
    """Yield a function that runs a job into a subfolder. Ray starts once at most."""
    with ExitStack() as stack:

        def run(job: Job, name: str) -> list[str]:
            if wants_ray(job, unfinished(job, f"{out}/{name}"), address):
                stack.enter_context(connected(address))
            return run_job(job, f"{out}/{name}", Placement(address)).paths

        yield run


def cut_set(
    request: plan.Request,
    scenes: list[Scene],
    maps: ClassMaps | None,
    known: Sequence[Site],
    *,
    label: str,
    area: NamedArea | None,
    output: Output,
    address: str | None,
) -> dict[str, Any]:
    """The earlier manifest and its files stay as they are until all the new chips are ready."""
    out = output.directory
    folder.claim(output)
    earlier = Contents.read(out)
    style = request.style(scenes, earlier.style())
    ground = Ground.of(scenes, style.resolution_m, style.size_px, area)
    inside = plan.on_ground(known, ground, scenes)
    with _runner(out, address) as run:
        regions, found, parts = [], None, []
        if maps:
            tiles = plan.near_ground(candidates.search_tiles(maps), ground, scenes)
            job = candidates.search_job(maps, tiles, request.min_area_m2)
            parts = run(job, PARTS)
            regions = candidates.ranked(job, parts, label, request.min_area_m2)
            found = plan.shortlist(regions, ground, request.max_candidates)
        stay, todo = plan.settle(out, earlier, inside, found, ground, style)
        cutter = _Cutter(out, scenes, maps, ground, style, run)
        sites = [(site, [row.cells for row in earlier.rows[site.name]]) for site in stay]
        sites += cutter.sites(todo)
        plan.check_cut(out, [site for site, _ in sites], [site for site, _ in todo], earlier)
        avoid = [*regions, *known, *(site for site, _ in sites)]
        background = cutter.background(request.background, avoid)
    if len(background) < request.background:
        log.info("The imagery has clear ground for %d background chips only.", len(background))
    background += [row.cells for row in plan.background_elsewhere(earlier, ground, style, avoid)]
    if maps:
        folder.write_legend(out, folder.read_legend(out) | maps.key())
        remove_stale(f"{out}/{PARTS}", parts)
    listed, rows = folder.publish(out, earlier, sites, background)
    for name, column in ((CHIPS, "file"), (VIEWS, "view")):
        remove_stale(f"{out}/{name}", [f"{out}/{row.get(column)}" for row in rows])
    counts = {"sites": len(listed), **tally([site.decision for site in listed])}
    cut_names = {site.name for site in listed}
    left_out_count = len(known) - len(inside) + sum(s.name not in cut_names for s, _ in todo)
    counts |= {"sites_left_out": left_out_count}
    counts |= {"chips": len(rows), "background": len(background)}
    return {**counts, "resolution_m": style.resolution_m, "side_m": style.side_m, "out": out}
