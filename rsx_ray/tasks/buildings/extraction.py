"""Plan the mapping of buildings."""

from dataclasses import replace
from functools import partial

from rsx_ray.geo.area import Area, NamedArea, covered_km2
from rsx_ray.nets.settings import BuildingArchitecture
from rsx_ray.tasks.base import Extraction, Job
from rsx_ray.tasks.buildings.ground import Ground
from rsx_ray.tasks.buildings.mapper import HALO_PX, BuildingTile, TileMapper
from rsx_ray.tasks.buildings.merge import merge
from rsx_ray.tasks.merging import NO_VALID_PIXEL
from rsx_ray.tasks.options import Request

WORKER_BYTES, BYTES_PER_PX = 700e6, 400  # in float32
OVERHANG_M = 250  # how far a building of an area may reach out of it and still come out whole


def plan_extraction(request: Request, ground: Ground, wanted: NamedArea | None) -> Extraction:
    bundle, decoder = request.bundle, request.decoder
    inputs = [path for scene in ground.scenes for path in scene.paths]
    takes, resolution_m = BuildingArchitecture.of(bundle.card).takes, bundle.card["resolution_m"]
    patches = ground.patches(takes, resolution_m, request.tile_px, HALO_PX)
    units = [BuildingTile(patch) for patch in patches]
    area = wanted and Area.over(*wanted, [patch.tile.core for patch in patches], inputs[0])
    if area:
        units = [
            replace(unit, share=area.share_of(unit.patch.tile.core))
            for unit in units
            if area.touches(unit.patch.tile.core.grown(round(OVERHANG_M / resolution_m)))
        ]
    keyed, cores = request.keyed(units, decoder), [unit.patch.tile.core for unit in units]
    job = Job(
        "Mapping tiles",
        keyed,
        partial(TileMapper, bundle, decoder),
        megapixels=sum(unit.patch.tile.megapixels for unit in units),
        unit_bytes=WORKER_BYTES + BYTES_PER_PX * (request.tile_px + 2 * HALO_PX) ** 2,
        uses_network=True,
        km2={key: covered_km2(unit.patch.tile, unit.share) for key, unit in keyed.items()},
    )
    blank = f"{patches[0].tile.scenes[0].path}: {NO_VALID_PIXEL}"
    tiles = [unit.patch.tile for unit in units]
    finish = partial(merge, tiles, decoder, request.formats, bool(ground.dsm), area, blank)
    settings = request.settings(HALO_PX, decoder, (core.grid.crs for core in cores))
    return Extraction(job, finish, inputs, settings)
