"""Mapping, regularising and scoring buildings."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from rsx_ray.api.objects import as_paths, given_area

if TYPE_CHECKING:
    from geopandas import GeoDataFrame, GeoSeries

    from rsx_ray.api.objects import AreaLike, Geometries
    from rsx_ray.engine.resources import DeviceName
    from rsx_ray.geo.storage import PathLike, Paths


def extract_buildings(
    imagery: Paths | None = None,
    *,
    out: PathLike,
    dsm: Paths | None = None,
    dtm: Paths | None = None,
    height_unit: str | None = None,
    model: PathLike | None = None,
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
    """Map buildings from `imagery`, a surface model or both. Otherwise as `extract_roads`.

    A `dsm` also gives each building's height, above `dtm` or else above estimated ground.
    `height_unit` (m, ft, dm, cm or mm) applies to `dsm` and `dtm` files that state no unit.
    """
    from rsx_ray.engine.extract import extract, open_map_output
    from rsx_ray.engine.resources import Placement
    from rsx_ray.geo.storage import absolute
    from rsx_ray.nets.settings import BuildingArchitecture
    from rsx_ray.tasks.buildings.extraction import plan_extraction
    from rsx_ray.tasks.buildings.ground import Ground
    from rsx_ray.tasks.buildings.merge import FORMATS
    from rsx_ray.tasks.models import read_model
    from rsx_ray.tasks.options import Request, require_inputs

    request = Request.of(read_model(model, "buildings"), tile_size_px, formats, FORMATS, decoder)
    given = [name for name, paths in (("imagery", imagery), ("dsm", dsm)) if paths]
    require_inputs(given, BuildingArchitecture.of(request.bundle.card).takes)
    placement = Placement(address, device, max_workers)
    named_area = given_area(area, crs)
    output = open_map_output(absolute(out), "buildings", request.formats, overwrite=overwrite)
    output.protect_inputs(named_area[:1] if named_area else ())
    ground = Ground.open(
        imagery,
        dsm,
        dtm,
        request.resolution_m,
        bands=bands,
        crs=crs,
        pixel_size_m=pixel_size_m,
        height_unit=height_unit,
    )
    plan = plan_extraction(request, ground, named_area)
    with output:
        return extract(plan, output, placement, dry_run=dry_run)


def evaluate_buildings(
    truth: Geometries,
    predicted: Geometries,
    *,
    area: Geometries | None = None,
    imagery: Paths | None = None,
    min_area_m2: float = 4,
) -> dict[str, Any]:
    """Score footprints by area, by F1 at IoU 0.5, and by the outlines of the matched ones.

    Both sides are cut to the polygons in `area` and to the extents of `imagery`, if given.
    Footprints of `min_area_m2` or less count by area only.
    """
    from rsx_ray.tasks.buildings.evaluation import evaluate

    with as_paths(truth=truth, predicted=predicted, area=area) as (true, found, scored):
        return evaluate(true, found, scored, imagery, min_area_m2)


def regularize_buildings(
    paths: Paths,
    *,
    out: PathLike,
    tolerance_m: float | None = None,
    layer: str | None = None,
    crs: str | None = None,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Write ragged polygons to the file `out` as regular outlines, with their attributes and CRS.

    `tolerance_m` is about the size of the pixels that they were traced from, and is estimated by
    default. Gives the count of each shape, and the ids of the features that need a look.
    """
    from rsx_ray.geo.storage import absolute
    from rsx_ray.tasks.buildings.regularizing import regularize

    return regularize(paths, absolute(out), tolerance_m, layer, crs, overwrite=overwrite)


def regular_outlines(
    polygons: GeoDataFrame | GeoSeries, *, tolerance_m: float | None = None
) -> GeoDataFrame:
    """As `regularize_buildings`, for a table: a copy with regular outlines and their `shape`."""
    import geopandas

    with as_paths(polygons=polygons) as (path,):
        output_path = f"{path}.regular.parquet"
        regularize_buildings(path, out=output_path, tolerance_m=tolerance_m)
        fitted = geopandas.read_parquet(output_path)
    table = polygons.to_frame("geometry") if polygons.ndim == 1 else polygons.copy()
    table[table.geometry.name] = fitted.geometry.array
    taken = "shape" in (str(name).lower() for name in table.columns)
    return table.assign(**{"fitted_shape" if taken else "shape": fitted["shape"].array})
