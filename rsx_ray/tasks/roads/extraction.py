"""Plan the mapping of roads."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from rsx_ray.errors import RsxError
from rsx_ray.geo.area import Area, NamedArea, covered_km2
from rsx_ray.geo.scene import Scene
from rsx_ray.geo.tiling import Tile, plan_tiles
from rsx_ray.geo.vectors import Vectors
from rsx_ray.nets.settings import Architecture
from rsx_ray.tasks.base import Extraction, Job
from rsx_ray.tasks.merging import NO_VALID_PIXEL
from rsx_ray.tasks.options import Request, require_inputs
from rsx_ray.tasks.roads.existing import require_nearby
from rsx_ray.tasks.roads.inputs import margin_px
from rsx_ray.tasks.roads.mapper import RoadTile, TileMapper, halo_px
from rsx_ray.tasks.roads.merge import merge

if TYPE_CHECKING:
    from rsx_ray.traces.store import Traces

log = logging.getLogger(__name__)

WORKER_BYTES, BYTES_PER_FIX = 700e6, 200
BYTES_PER_PX = {"roadnet": 200, "linknet": 600, "dlinknet": 600}  # in float32
GTE_BYTES_PER_PX = 200
PUBLISHED_TRACES_NAME = "GPS traces"  # paths of traces can contain number plates or names
BLIND_COST = 0.2  # of a tile without imagery, much of which is usually empty


def check(request: Request, given: Sequence[str]) -> None:
    architecture = Architecture.of(request.bundle.card)
    require_inputs(given, architecture.takes)
    if "traces" in given and "traces" not in architecture.takes:
        log.warning("The model takes no traces, so they only add counts, speeds and directions.")
    if request.decoder.method == "gte" and not architecture.gte:
        raise RsxError("--decoder: method=gte needs a model trained with model.gte=true.")


def plan_extraction(
    request: Request,
    scenes: list[Scene],
    traces: Traces | None,
    existing: list[Vectors],
    wanted: NamedArea | None,
    *,
    check_offset: bool,
) -> Extraction:
    """With imagery, its ground is mapped. Without, the ground that the traces cover is."""
    bundle, tile_px, decoder = request.bundle, request.tile_px, request.decoder
    architecture, resolution_m = Architecture.of(bundle.card), bundle.card["resolution_m"]
    halo = halo_px(decoder, resolution_m)
    tiles = plan_tiles(scenes, resolution_m=resolution_m, size_px=tile_px, halo_px=halo)
    inputs, if_blank = [path for scene in scenes for path in scene.paths], NO_VALID_PIXEL
    published_inputs = list(inputs)
    policy = None
    if traces:
        from rsx_ray.tasks.roads import alignment
        from rsx_ray.traces.fixes import MAX_SEGMENT_M
        from rsx_ray.traces.privacy import choose_support_policy
        from rsx_ray.traces.windows import Near, plan_cores

        inputs += traces.given
        published_inputs.append(PUBLISHED_TRACES_NAME)
        policy = choose_support_policy(traces, decoder.min_trips)
        decoder = replace(decoder, min_trips=policy.min_support)
        if not scenes:
            cores = plan_cores(traces, resolution_m, tile_px, MAX_SEGMENT_M / 2)
            tiles = [Tile(core, (), BLIND_COST * tile_px**2 / 1e6) for core in cores]
            if_blank = (
                f"no ground has been driven by {policy.min_support} {policy.unit_name}. "
                f"To map the routes of single {policy.unit_name}, give --decoder min_trips=1."
            )
    area = wanted and Area.over(*wanted, [tile.core for tile in tiles], inputs[0])
    tiles = [tile for tile in tiles if not area or area.touches(tile.core)]
    units = [RoadTile(tile, None, area.share_of(tile.core) if area else None) for tile in tiles]
    if traces:
        reach_px = halo + margin_px(architecture, resolution_m)
        near = [Near.of(traces, tile.core.grown(reach_px)) for tile in tiles]
        units = [
            replace(unit, fixes=its) if its.selection.fixes else unit
            for unit, its in zip(units, near, strict=True)
        ]
        if scenes:
            alignment.require_overlap(traces, [n.selection.fixes for n in near], scenes)
            if check_offset:
                alignment.require_on_seen_roads(traces, units, bundle)

    if existing:
        require_nearby(existing, tiles, inputs[0])
        inputs += [vectors.path for vectors in existing]
        published_inputs += [vectors.path for vectors in existing]

    keyed = request.keyed(units, (decoder, policy) if policy else decoder)
    most_fixes = max((unit.fixes.selection.fixes for unit in units if unit.fixes), default=0)
    per_px = BYTES_PER_PX[architecture.network] + GTE_BYTES_PER_PX * (decoder.method == "gte")
    job = Job(
        "Mapping tiles",
        keyed,
        partial(TileMapper, bundle, decoder, policy=policy),
        megapixels=sum(tile.megapixels for tile in tiles),
        unit_bytes=WORKER_BYTES + per_px * (tile_px + 2 * halo) ** 2 + BYTES_PER_FIX * most_fixes,
        uses_network=True,
        km2={key: covered_km2(unit.tile, unit.share) for key, unit in keyed.items()},
    )
    settings = request.settings(halo, decoder, (tile.core.grid.crs for tile in tiles))
    blank = f"{inputs[0]}: {if_blank}"
    finish = partial(merge, tiles, decoder, request.formats, bool(traces), existing, area, blank)
    return Extraction(job, finish, inputs, settings, published_inputs=published_inputs)
