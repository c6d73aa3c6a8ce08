"""The `rsx extract` commands."""

from typing import Annotated, Any

import typer
from typer import Option

import rsx_ray
from rsx_ray.cli.shared import (
    Address,
    Area,
    Bands,
    Crs,
    Datum,
    Device,
    Out,
    Overwrite,
    PixelSize,
    band_numbers,
    repeating,
    show,
)

extract = typer.Typer(help="Make a map. Run it again to resume.", no_args_is_help=True)


Imagery = Annotated[list[str] | None, repeating("Rasters of one mosaic.")]
Model = Annotated[str | None, Option(help="Default: the starter model.", metavar="DIR")]
TileSize = Annotated[int | None, Option(help="Side of a tile, 2048 by default.", metavar="PX")]
Decoder = Annotated[list[str] | None, repeating("Change a decoder setting.", "KEY=VALUE")]
PolygonFormats = Annotated[
    str | None, Option(help="Any of geojson,gpkg,parquet,mask,png,report. Default: all.")
]
MaxWorkers = Annotated[
    int | None,
    Option(min=1, help="The most workers to use, each with one GPU or else one CPU.", metavar="N"),
]
DryRun = Annotated[
    bool, Option("--dry-run", help="Only print the tiles, area, resources and time it would take.")
]


@extract.command()
def roads(
    out: Out,
    imagery: Imagery = None,
    traces: Annotated[list[str] | None, repeating("Trace stores or raw files.")] = None,
    existing: Annotated[
        list[str] | None, repeating("A map: also write what it lacks.", "MAP")
    ] = None,
    model: Model = None,
    area: Area = None,
    tile_size: TileSize = None,
    formats: Annotated[
        str | None,
        Option(help="Any of geojson,gpkg,parquet,graphml,osm,mask,png,report. Default: all."),
    ] = None,
    decoder: Decoder = None,
    bands: Bands = None,
    crs: Crs = None,
    pixel_size: PixelSize = None,
    datum: Datum = "wgs84",
    ignore_offset: Annotated[
        bool, Option("--ignore-offset", help="Use traces that lie beside the imagery's roads.")
    ] = False,
    dry_run: DryRun = False,
    address: Address = None,
    device: Device = "auto",
    max_workers: MaxWorkers = None,
    overwrite: Overwrite = False,
) -> None:
    """Map the roads as a routable graph."""
    run = rsx_ray.extract_roads(
        imagery,
        out=out,
        traces=traces,
        existing=existing,
        model=model,
        datum=datum,
        ignore_offset=ignore_offset,
        device=device,
        max_workers=max_workers,
        overwrite=overwrite,
        **_shared(area, tile_size, formats, decoder, bands, crs, pixel_size, dry_run, address),
    )
    _show(run, out)


@extract.command()
def buildings(
    out: Out,
    imagery: Imagery = None,
    dsm: Annotated[
        list[str] | None, repeating("A surface model, which also gives heights.")
    ] = None,
    dtm: Annotated[list[str] | None, repeating("Its terrain model. Default: estimated.")] = None,
    height_unit: Annotated[
        str | None,
        Option(help="For a DSM or DTM that states none: m, ft, dm, cm or mm.", metavar="UNIT"),
    ] = None,
    model: Model = None,
    area: Area = None,
    tile_size: TileSize = None,
    formats: PolygonFormats = None,
    decoder: Decoder = None,
    bands: Bands = None,
    crs: Crs = None,
    pixel_size: PixelSize = None,
    dry_run: DryRun = False,
    address: Address = None,
    device: Device = "auto",
    max_workers: MaxWorkers = None,
    overwrite: Overwrite = False,
) -> None:
    """Map the buildings as regular outlines."""
    options = _shared(area, tile_size, formats, decoder, bands, crs, pixel_size, dry_run, address)
    run = rsx_ray.extract_buildings(
        imagery,
        out=out,
        dsm=dsm,
        dtm=dtm,
        height_unit=height_unit,
        model=model,
        device=device,
        max_workers=max_workers,
        overwrite=overwrite,
        **options,
    )
    _show(run, out)


@extract.command()
def waste(
    out: Out,
    imagery: Annotated[list[str], repeating("Rasters of one mosaic.")],
    model: Annotated[str, Option(help="A chip classifier from `rsx train`.", metavar="DIR")],
    area: Area = None,
    tile_size: TileSize = None,
    formats: PolygonFormats = None,
    decoder: Decoder = None,
    bands: Bands = None,
    crs: Crs = None,
    pixel_size: PixelSize = None,
    dry_run: DryRun = False,
    address: Address = None,
    device: Device = "auto",
    max_workers: MaxWorkers = None,
    overwrite: Overwrite = False,
) -> None:
    """Sweep for construction-waste dumps, and rank the candidate sites."""
    options = _shared(area, tile_size, formats, decoder, bands, crs, pixel_size, dry_run, address)
    run = rsx_ray.extract_waste(
        imagery,
        out=out,
        model=model,
        device=device,
        max_workers=max_workers,
        overwrite=overwrite,
        **options,
    )
    _show(run, out)


def _shared(
    area: str | None,
    tile_size: int | None,
    formats: str | None,
    decoder: list[str] | None,
    bands: str | None,
    crs: str | None,
    pixel_size: float | None,
    dry_run: bool,
    address: str | None,
) -> dict[str, Any]:
    return {
        "area": area,
        "tile_size_px": tile_size,
        "formats": formats.split(",") if formats else None,
        "decoder": decoder or (),
        "bands": band_numbers(bands),
        "crs": crs,
        "pixel_size_m": pixel_size,
        "dry_run": dry_run,
        "address": address,
    }


def _show(run: dict[str, Any], out: str) -> None:
    if "summary" in run:
        device = {key: run[key] for key in ("device", "precision")}
        run = {**run["summary"], **device, "out": out, "files": " ".join(run["outputs"])}
    show(run)
