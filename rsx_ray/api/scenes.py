"""Orthorectifying, sharpening and classifying scenes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from rsx_ray.api.objects import given_area

if TYPE_CHECKING:
    from rsx_ray.api.objects import AreaLike
    from rsx_ray.geo.storage import PathLike, Paths


def orthorectify_scene(
    scene: Paths,
    *,
    out: PathLike,
    dem: Paths | None = None,
    dem_unit: str | None = None,
    gcps: PathLike | None = None,
    gcps_crs: str | None = None,
    height_m: float | None = None,
    geoid_height_m: float | None = None,
    resolution_m: float | None = None,
    crs: str | None = None,
    area: AreaLike | None = None,
    address: str | None = None,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Write a map-true copy of a scene that has RPCs. Gives its errors at control points.

    `gcps` remove the RPCs' bias. `height_m` is the elevation of ground that `dem` does not cover.
    `geoid_height_m` is added to elevations to make heights above the ellipsoid. `dem_unit` (m, ft,
    dm, cm or mm) applies to `dem` files that state no unit.
    """
    from rsx_ray.engine.scenes import make_raster
    from rsx_ray.geo.storage import absolute, absolute_all
    from rsx_ray.tasks.scenes.ortho import KIND, Settings, plan_ortho

    models, points = absolute_all(dem or ()), absolute(gcps) if gcps else None
    wanted = given_area(area)
    how = Settings(
        models, height_m, geoid_height_m, points, gcps_crs, resolution_m, crs, wanted, dem_unit
    )
    plan = partial(plan_ortho, absolute_all(scene), absolute(out), how)
    return make_raster(KIND, plan, absolute(out), address=address, overwrite=overwrite)


def pansharpen_scene(
    *,
    pan: Paths,
    multispectral: Paths,
    out: PathLike,
    weights: Sequence[float] | None = None,
    area: AreaLike | None = None,
    address: str | None = None,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Write the multispectral bands on the pan's pixels, by weighted Brovey. Gives the weights.

    By default they are the mix of bands that is most like the pan.
    """
    from rsx_ray.engine.scenes import make_raster
    from rsx_ray.geo.storage import absolute, absolute_all
    from rsx_ray.tasks.scenes.sharpening import KIND, plan_sharpening

    inputs = absolute_all(pan), absolute_all(multispectral)
    plan = partial(plan_sharpening, *inputs, absolute(out), weights, given_area(area))
    return make_raster(KIND, plan, absolute(out), address=address, overwrite=overwrite)


def classify_scene(
    imagery: Paths,
    *,
    training: PathLike,
    field: str,
    out: PathLike,
    priors: str | Mapping[str, float] = "training",
    bands: Sequence[int] | None = None,
    layer: str | None = None,
    area: AreaLike | None = None,
    address: str | None = None,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Write a class map by Gaussian maximum likelihood. Gives the classes and their separability.

    Files on the same ground are stacked as bands, and the rest are a mosaic. `priors` is
    `"training"` (shares of the training pixels), `"equal"`, or a weight for each class's name.
    """
    from rsx_ray.engine.scenes import make_raster
    from rsx_ray.geo.storage import absolute, absolute_all
    from rsx_ray.tasks.scenes.classifying import KIND, plan_classes

    plan = partial(
        plan_classes,
        absolute_all(imagery),
        absolute(out),
        training=absolute(training),
        field=field,
        layer=layer,
        priors=priors,
        bands=bands,
        area=given_area(area),
    )
    return make_raster(KIND, plan, absolute(out), address=address, overwrite=overwrite)
