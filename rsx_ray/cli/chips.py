"""The `rsx waste` commands that build a sample set."""

import shlex
import sys
from typing import Annotated

import typer
from typer import Argument, Option

from rsx_ray.api import chips as api
from rsx_ray.cli.shared import (
    Address,
    Area,
    Bands,
    Crs,
    Out,
    Overwrite,
    Port,
    band_numbers,
    repeating,
    show,
)

chips = typer.Typer()


@chips.command("chips")
def cut(
    imagery: Annotated[list[str], repeating("Rasters of one mosaic.")],
    out: Out,
    classes: Annotated[
        list[str] | None, repeating("From `rsx scenes classify`.", "MAP.tif")
    ] = None,
    class_name: Annotated[
        str, Option("--class", help="The class whose regions are candidates.", metavar="NAME")
    ] = "waste",
    sites: Annotated[
        list[str] | None, repeating("Known dumps, polygons or points.", "VECTOR")
    ] = None,
    size: Annotated[int, Option(help="Side of a chip.", metavar="PX")] = 256,
    resolution: Annotated[
        float | None, Option(help="Default: the imagery's, or 0.25 if finer.", metavar="M")
    ] = None,
    background: Annotated[
        int, Option(help="Random chips clear of all sites.", metavar="N")
    ] = api.BACKGROUND,
    min_area: Annotated[float, Option(help="Of a candidate.", metavar="M2")] = api.MIN_AREA_M2,
    max_candidates: Annotated[
        int, Option(help="Cut only the likeliest.", metavar="N")
    ] = api.MAX_CANDIDATES,
    equalise: Annotated[bool, Option(help="Bring out texture, by adaptive equalisation.")] = True,
    area: Area = None,
    bands: Bands = None,
    crs: Crs = None,
    address: Address = None,
    overwrite: Overwrite = False,
) -> None:
    """Cut chips around candidate and known dumps. Running it again keeps every decision."""
    counts = api.cut_chips(
        imagery,
        out=out,
        classes=classes,
        class_name=class_name,
        sites=sites,
        size_px=size,
        resolution_m=resolution,
        background=background,
        min_area_m2=min_area,
        max_candidates=max_candidates,
        equalise=equalise,
        area=area,
        bands=band_numbers(bands),
        crs=crs,
        address=address,
        overwrite=overwrite,
    )
    show(counts)
    if counts["undecided"]:
        print(f"Next: rsx waste review {shlex.quote(out)}", file=sys.stderr)


@chips.command()
def review(
    folder: Annotated[str, Argument(help="The --out of `rsx waste chips`.", metavar="DIR")],
    port: Port = 0,
    browser: Annotated[bool, Option(help="Open the page.")] = True,
) -> None:
    """Keep or reject each candidate, on a local page. Decisions are saved at once."""
    show(api.review_chips(folder, port=port, browser=browser))
