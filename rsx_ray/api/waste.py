"""Enlarging a sample set of dumps, and sweeping imagery for more."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from rsx_ray.api.objects import given_area

if TYPE_CHECKING:
    from rsx_ray.api.objects import AreaLike
    from rsx_ray.engine.resources import DeviceName
    from rsx_ray.geo.storage import PathLike, Paths


def generate_chips(
    chips: Paths,
    *,
    model: PathLike,
    out: PathLike,
    count: int = 1000,
    seed: int = 0,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Write the sample set `chips`, and `count` new chips from its GAN, as one image folder.

    Near-copies of the GAN's training chips are left out. Gives the folder and the counts.
    """
    from rsx_ray.geo.storage import absolute
    from rsx_ray.tasks.models import read_model
    from rsx_ray.tasks.waste.sets import read_set

    bundle, given = read_model(model, "gan"), read_set(chips)
    from rsx_ray.tasks.gan.merged import write_merged

    return write_merged(bundle, given, absolute(out), count, seed, overwrite=overwrite)


def score_chips(
    chips: Paths, *, out: PathLike, real: Paths | None = None, overwrite: bool = False
) -> dict[str, Any]:
    """Score a merged set's generated chips against its real training chips of the same label.

    With `real`, all of `chips` count as generated, and are scored against those. Two pictures go
    to the folder `out`.
    """
    from rsx_ray.geo.storage import absolute
    from rsx_ray.tasks.waste.sets import read_set

    given = read_set(chips)
    generated = [chip for chip in given if chip.generated] or (given if real else [])
    labels, others = {chip.label for chip in generated}, read_set(real) if real else given
    others = [c for c in others if not c.generated and (real or c.split != "val")]
    from rsx_ray.tasks.gan.scoring import score

    references = [chip for chip in others if chip.label in labels] or others
    return score(generated, references, absolute(out), overwrite=overwrite)


def extract_waste(
    imagery: Paths,
    *,
    model: PathLike,
    out: PathLike,
    tile_size_px: int | None = None,
    formats: Sequence[str] | None = None,
    decoder: Iterable[str] = (),
    bands: Sequence[int] | None = None,
    crs: str | None = None,
    pixel_size_m: float | None = None,
    area: AreaLike | None = None,
    dry_run: bool = False,
    address: str | None = None,
    device: DeviceName = "auto",
    max_workers: int | None = None,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Sweep `imagery` with a chip classifier, for ranked sites. Otherwise as `extract_roads`."""
    from rsx_ray.engine.extract import extract, open_map_output
    from rsx_ray.engine.resources import Placement
    from rsx_ray.geo.imagery import open_imagery
    from rsx_ray.geo.storage import absolute
    from rsx_ray.tasks.merging import POLYGON_FORMATS
    from rsx_ray.tasks.models import read_model
    from rsx_ray.tasks.options import Request
    from rsx_ray.tasks.waste.sweep import plan_sweep, resolution_of

    bundle = read_model(model, "waste")
    request = Request.of(bundle, tile_size_px, formats, POLYGON_FORMATS, decoder)
    placement = Placement(address, device, max_workers)
    named_area = given_area(area, crs)
    output = open_map_output(absolute(out), "waste", request.formats, overwrite=overwrite)
    output.protect_inputs(named_area[:1] if named_area else ())
    scenes = open_imagery(
        imagery, resolution_m=resolution_of(bundle), bands=bands, crs=crs, pixel_size_m=pixel_size_m
    )
    with output:
        return extract(plan_sweep(request, scenes, named_area), output, placement, dry_run=dry_run)
