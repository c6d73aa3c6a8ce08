"""Mapping and scoring roads."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

from rsx_ray.api.objects import as_paths, given_area

if TYPE_CHECKING:
    from pandas import DataFrame

    from rsx_ray.api.objects import AreaLike, Geometries
    from rsx_ray.engine.resources import DeviceName
    from rsx_ray.geo.storage import PathLike, Paths


def extract_roads(
    imagery: Paths | None = None,
    *,
    out: PathLike,
    traces: Paths | DataFrame | None = None,
    existing: Geometries | None = None,
    model: PathLike | None = None,
    tile_size_px: int | None = None,
    formats: Sequence[str] | None = None,
    decoder: Iterable[str] = (),
    bands: Sequence[int] | None = None,
    crs: str | None = None,
    pixel_size_m: float | None = None,
    datum: str = "wgs84",
    ignore_offset: bool = False,
    area: AreaLike | None = None,
    dry_run: bool = False,
    address: str | None = None,
    device: DeviceName = "auto",
    max_workers: int | None = None,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Map roads from `imagery`, `traces` or both into `out`. Gives the contents of `run.json`.

    `model` defaults to the starter model, and `formats` to all. `decoder` holds KEY=VALUE
    changes to the model's decoder settings. `crs` and `pixel_size_m` apply only to files that
    lack a CRS or a place. Running again redoes only the tiles whose inputs changed.

    `traces` are stores or raw files, and `datum` is that of the raw ones. Traces that lie beside
    the imagery's roads are refused, unless `ignore_offset`. With an `existing` map, the roads that
    it lacks are written too.

    `area` is polygons, or west, south, east and north in degrees. A `dry_run` maps nothing,
    and gives the tiles, area, resources and time that the job would take.

    `address` is that of a Ray cluster. `device` is auto, cpu or cuda. `max_workers` bounds the
    pool of workers, each of which has one GPU or else one CPU. `overwrite` replaces files in `out`
    that are not this map's, and repeats every tile.
    """
    from rsx_ray.engine.extract import extract, open_map_output
    from rsx_ray.engine.resources import Placement
    from rsx_ray.geo.imagery import open_imagery
    from rsx_ray.geo.storage import absolute
    from rsx_ray.tasks.models import read_model
    from rsx_ray.tasks.options import Request
    from rsx_ray.tasks.roads.existing import open_existing
    from rsx_ray.tasks.roads.extraction import check, plan_extraction
    from rsx_ray.tasks.roads.merge import FORMATS

    request = Request.of(read_model(model, "roads"), tile_size_px, formats, FORMATS, decoder)
    placement = Placement(address, device, max_workers)
    named_area = given_area(area, crs)
    output = open_map_output(absolute(out), "roads", request.formats, overwrite=overwrite)
    output.protect_inputs(named_area[:1] if named_area else ())
    with output, ExitStack() as stack:
        archives, known = stack.enter_context(as_paths(traces=traces, existing=existing))
        given = [name for name, paths in (("imagery", imagery), ("traces", archives)) if paths]
        check(request, given)
        scenes, fixes, maps = [], None, open_existing(known, crs) if known else []
        if imagery:
            scenes = open_imagery(
                imagery,
                resolution_m=request.resolution_m,
                bands=bands,
                crs=crs,
                pixel_size_m=pixel_size_m,
            )
        if archives:
            from rsx_ray.engine.ingest import open_traces
            from rsx_ray.traces.reading.options import Reading

            opening = open_traces(
                archives, output.create_scratch_path, Reading(crs, datum), placement
            )
            fixes = stack.enter_context(opening)
        plan = plan_extraction(
            request, scenes, fixes, maps, named_area, check_offset=not ignore_offset
        )
        return extract(plan, output, placement, dry_run=dry_run)


def evaluate_roads(
    truth: Geometries,
    predicted: Geometries,
    *,
    protocol: str | None = None,
    bounds: tuple[float, float, float, float] | None = None,
    imagery: Paths | None = None,
    margin_m: float | None = None,
    pixel_size_m: float | None = None,
) -> dict[str, Any]:
    """Score road graphs by APLS and TOPO, or masks by IoU. Either side may be files or an object.

    The scored area is `bounds` (in the truth's CRS), else each scene's extent in `imagery`, else
    the truth's extent. Graph scores are means over the areas, which `areas` lists. `pixel_size_m`
    places pictures with no georeferencing as `extract_roads` did. `protocol` is `city` or `small`;
    by default each area gets the one that fits it, and the result names it.
    """
    from rsx_ray.tasks.roads.evaluation import evaluate

    with as_paths(truth=truth, predicted=predicted) as (true, found):
        return evaluate(true, found, protocol, bounds, imagery, margin_m, pixel_size_m)
