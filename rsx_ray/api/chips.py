"""Building a sample set of dumps."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from rsx_ray.api.objects import given_area
from rsx_ray.errors import RsxError

if TYPE_CHECKING:
    from rsx_ray.api.objects import AreaLike
    from rsx_ray.geo.storage import PathLike, Paths

BACKGROUND, MIN_AREA_M2, MAX_CANDIDATES = 300, 100.0, 1000


def cut_chips(
    imagery: Paths,
    *,
    out: PathLike,
    classes: Paths | None = None,
    class_name: str = "waste",
    sites: Paths | None = None,
    size_px: int = 256,
    resolution_m: float | None = None,
    background: int | None = None,
    min_area_m2: float = MIN_AREA_M2,
    max_candidates: int = MAX_CANDIDATES,
    equalise: bool = True,
    area: AreaLike | None = None,
    bands: Sequence[int] | None = None,
    crs: str | None = None,
    address: str | None = None,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Cut a sample set into the folder `out`, and count its sites and chips.

    The regions of `class_name` in the class maps `classes` become candidates to review, and the
    known dumps in `sites` are kept as they are. `background` chips, 300 by default, are cut clear
    of both. Running it again keeps every decision.
    """
    from rsx_ray.engine.chips import cut_set
    from rsx_ray.geo.imagery import open_imagery
    from rsx_ray.geo.outputs import Output
    from rsx_ray.geo.storage import absolute, absolute_all
    from rsx_ray.tasks.waste.chips.classmap import ClassMaps
    from rsx_ray.tasks.waste.chips.plan import Request, label_for
    from rsx_ray.tasks.waste.chips.sites import known_sites

    if not classes and not sites:
        raise RsxError("Give --classes (from `rsx scenes classify`), --sites, or both.")
    count = BACKGROUND if background is None else background
    request = Request(size_px, resolution_m, equalise, count, min_area_m2, max_candidates)
    scenes = open_imagery(imagery, bands=bands, crs=crs)
    maps = ClassMaps.open(classes, class_name, crs) if classes else None
    label = label_for(class_name, maps)
    known = known_sites(sites, label, crs) if sites else []
    wanted = given_area(area, crs)
    with Output(absolute(out), "sample set", overwrite=overwrite) as output:
        output.protect_inputs(absolute_all(sites or ()))
        return cut_set(
            request, scenes, maps, known, label=label, area=wanted, output=output, address=address
        )


def review_chips(folder: PathLike, *, port: int = 0, browser: bool = True) -> dict[str, int]:
    """Serve the page on which a set's sites are kept or rejected, until Ctrl-C; then count them.

    It answers on this machine only. Port 0 is any free one.
    """
    from rsx_ray.geo.storage import absolute
    from rsx_ray.report.server import serving, wait_at
    from rsx_ray.tasks.waste.chips.review import Review

    review = Review(absolute(folder))
    with serving(review.route, port) as url:
        wait_at(url, browser=browser)
    return review.finish()
