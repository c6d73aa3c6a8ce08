"""The `rsx scenes` commands."""

from itertools import combinations
from typing import Annotated, Any

import typer
from typer import Argument, Option

from rsx_ray.api import scenes as api
from rsx_ray.cli.shared import (
    Address,
    Area,
    Json,
    OutFile,
    Overwrite,
    numbers,
    repeating,
    show,
    show_json,
    text,
)

scenes = typer.Typer(help="Orthorectify, sharpen and classify scenes.", no_args_is_help=True)

GOOD_SEPARABILITY = 1.9


@scenes.command()
def ortho(
    scene: Annotated[str, Argument(help="An image with RPCs.", metavar="PATH")],
    out: OutFile,
    dem: Annotated[list[str] | None, repeating("An elevation model.")] = None,
    dem_unit: Annotated[
        str | None, Option(help="For a DEM that states none: m, ft, dm, cm or mm.", metavar="UNIT")
    ] = None,
    gcps: Annotated[
        str | None, Option(help="Control points, to remove the bias.", metavar="FILE")
    ] = None,
    gcps_crs: Annotated[str | None, Option(help="Of a CSV that is not in degrees.")] = None,
    height: Annotated[
        float | None, Option(help="The elevation where there is no DEM.", metavar="M")
    ] = None,
    geoid_height: Annotated[
        float | None, Option(help="Of elevation 0, above the ellipsoid.", metavar="M")
    ] = None,
    resolution: Annotated[
        float | None, Option(help="Metres a pixel. Default: the scene's.", metavar="M")
    ] = None,
    crs: Annotated[str | None, Option(help="Of the result. Default: the local UTM zone.")] = None,
    area: Area = None,
    as_json: Json = False,
    address: Address = None,
    overwrite: Overwrite = False,
) -> None:
    """Orthorectify a scene by its RPCs and a DEM, and give the RMSE at control points."""
    made = api.orthorectify_scene(
        scene,
        out=out,
        dem=dem,
        dem_unit=dem_unit,
        gcps=gcps,
        gcps_crs=gcps_crs,
        height_m=height,
        geoid_height_m=geoid_height,
        resolution_m=resolution,
        crs=crs,
        area=area,
        address=address,
        overwrite=overwrite,
    )
    if as_json:
        show_json(made)
        return
    residuals = made.pop("residuals", None)
    if "shift_px" in made:
        made["shift_px"] = " ".join(map(text, made["shift_px"]))
    show(made)
    if residuals:
        _table(["point", "column error", "row error"], [[*row.values()] for row in residuals])


@scenes.command()
def pansharpen(
    pan: Annotated[str, Option(help="The panchromatic band.", metavar="PATH")],
    multispectral: Annotated[list[str], repeating("A stack, or single-band files.")],
    out: OutFile,
    weights: Annotated[
        str | None, Option(help="Each band's share of the pan: 0.2,0.3,... Default: fitted.")
    ] = None,
    area: Area = None,
    as_json: Json = False,
    address: Address = None,
    overwrite: Overwrite = False,
) -> None:
    """Give multispectral bands the detail of a panchromatic one, by weighted Brovey."""
    made = api.pansharpen_scene(
        pan=pan,
        multispectral=multispectral,
        out=out,
        weights=numbers("--weights", weights, float),
        area=area,
        address=address,
        overwrite=overwrite,
    )
    if as_json:
        show_json(made)
        return
    show(made | {"weights": ",".join(map(str, made["weights"]))})


@scenes.command()
def classify(
    paths: Annotated[list[str], Argument(help="A stack, single-band files, or a mosaic.")],
    training: Annotated[str, Option(help="Polygons or points of each class.", metavar="VECTOR")],
    field: Annotated[str, Option(help="Their attribute that names the class.", metavar="NAME")],
    out: OutFile,
    priors: Annotated[
        str, Option(help="training (its shares of pixels), equal, or water=1,soil=3,...")
    ] = "training",
    bands: Annotated[str | None, Option(help="Use only these, such as 1,2,3,4.")] = None,
    layer: Annotated[str | None, Option(help="Of a training file with several.")] = None,
    area: Area = None,
    as_json: Json = False,
    address: Address = None,
    overwrite: Overwrite = False,
) -> None:
    """Classify pixels by maximum likelihood, and say how well the classes separate."""
    made = api.classify_scene(
        paths,
        training=training,
        field=field,
        out=out,
        priors=priors,
        bands=numbers("--bands", bands, int),
        layer=layer,
        area=area,
        address=address,
        overwrite=overwrite,
    )
    if as_json:
        show_json(made)
        return
    classes, apart = made.pop("classes"), made.pop("separability")
    show(made | {"bands": len(made["bands"])})
    _table(["value", "class", "training pixels", "prior"], [[*row.values()] for row in classes])
    _table(["Jeffries-Matusita", *apart], [[a, *map(apart[a].get, apart)] for a in apart])
    if weak := [
        f"{a} and {b}" for a, b in combinations(apart, 2) if apart[a][b] < GOOD_SEPARABILITY
    ]:
        print(f"\nUnder {GOOD_SEPARABILITY}, so likely to be confused: {'; '.join(weak)}.")


def _table(header: list[str], rows: list[list[Any]]) -> None:
    lines = [list(map(text, row)) for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    print()
    for line in lines:
        print("  ".join(map(str.ljust, line, widths, strict=False)).rstrip())
