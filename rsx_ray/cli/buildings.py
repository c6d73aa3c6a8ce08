"""The `rsx buildings` commands, and `rsx evaluate buildings`."""

from typing import Annotated

import typer
from typer import Argument, Option

import rsx_ray
from rsx_ray.cli.shared import Crs, Json, Overwrite, repeating, show, show_json

buildings = typer.Typer(help="Work on building footprints.", no_args_is_help=True)


@buildings.command()
def regularize(
    paths: Annotated[list[str], Argument(help="Vector files of ragged polygons.")],
    out: Annotated[str, Option(help="A .geojson, .gpkg, .parquet or .shp.", metavar="FILE")],
    tolerance: Annotated[
        float | None, Option(help="About their pixels' size. Default: estimated.", metavar="M")
    ] = None,
    layer: Annotated[str | None, Option(help="Of a file that has several.", metavar="NAME")] = None,
    crs: Crs = None,
    as_json: Annotated[bool, Option("--json", help="Print JSON, with every id.")] = False,
    overwrite: Overwrite = False,
) -> None:
    """Fit regular outlines that do not overlap, keeping attributes and CRS."""
    report = rsx_ray.regularize_buildings(
        paths, out=out, tolerance_m=tolerance, layer=layer, crs=crs, overwrite=overwrite
    )
    if as_json:
        show_json(report)
        return
    shapes, noted = report.pop("shapes"), report.pop("noted")
    show(report | shapes | {note: len(ids) for note, ids in noted.items() if ids})


def evaluate_buildings(
    truth: Annotated[list[str], repeating("True footprints.")],
    predicted: Annotated[list[str], repeating("What to score.")],
    area: Annotated[list[str] | None, repeating("Score inside these polygons.", "VECTOR")] = None,
    imagery: Annotated[list[str] | None, repeating("Score inside these scenes.")] = None,
    min_area: Annotated[
        float, Option(help="Smaller footprints count by area only.", metavar="M2")
    ] = 4,
    as_json: Json = False,
) -> None:
    """Precision, recall and IoU by area; F1, C-IoU and PoLiS by building."""
    scores = rsx_ray.evaluate_buildings(
        truth, predicted, area=area, imagery=imagery, min_area_m2=min_area
    )
    if as_json:
        show_json(scores)
    else:
        show(scores)
