"""The `rsx traces` commands."""

from typing import Annotated

import typer
from typer import Argument, Option

import rsx_ray
from rsx_ray.cli.shared import Address, Crs, Datum, Json, OutFile, Overwrite, show, show_json

traces = typer.Typer(help="Store and draw GPS traces.", no_args_is_help=True)

Time = Annotated[str | None, Option(help="A time such as 2024-03-14T07:00.", metavar="T")]
SpeedUnit = Annotated[
    str | None,
    Option(help="m/s, km/h, mph, knots, m/min, cm/s or derived. Default: what fits."),
]
Columns = Annotated[
    str | None, Option(help="Roles in order (lat,lon,-,time), or by name (lat=B,lon=L).")
]
Timezone = Annotated[str, Option(help="Of times that state none.", metavar="TZ")]
TimeFormat = Annotated[
    str | None, Option(help="s, ms, us, ns, excel, or a pattern such as '%d/%m/%Y %H:%M'.")
]


@traces.command()
def ingest(
    paths: Annotated[list[str], Argument(help="CSV, text, Parquet, GPX, .plt or zip files.")],
    out: Annotated[str, Option(help="A new store, or one to append to.", metavar="STORE")],
    crs: Crs = None,
    datum: Datum = "wgs84",
    speed_unit: SpeedUnit = None,
    columns: Columns = None,
    timezone: Timezone = "UTC",
    time_format: TimeFormat = None,
    polyline_interval: Annotated[
        float, Option(help="Seconds between a polyline's points.", metavar="S")
    ] = 15,
    since: Time = None,
    until: Time = None,
    as_json: Json = False,
    address: Address = None,
) -> None:
    """Add archives to a store in which each tile finds its own fixes. Run it again to resume."""
    report = rsx_ray.ingest_traces(
        paths,
        out=out,
        crs=crs,
        datum=datum,
        speed_unit=speed_unit,
        columns=columns or (),
        timezone=timezone,
        time_format=time_format,
        polyline_interval_s=polyline_interval,
        since=since,
        until=until,
        address=address,
    )
    if as_json:
        show_json(report)
        return
    dropped = report.pop("dropped")
    reasons = {f"dropped: {reason}": count for reason, count in dropped.items()}
    show(report | {"dropped": sum(dropped.values())} | reasons)


@traces.command()
def render(
    paths: Annotated[list[str], Argument(help="Trace stores or raw files.")],
    out: OutFile,
    like: Annotated[str | None, Option(help="Use this one's pixels.", metavar="RASTER")] = None,
    resolution: Annotated[
        float | None, Option(help="Metres a pixel, 1 by default.", metavar="M")
    ] = None,
    layers: Annotated[
        str | None, Option(help="Such as density,speed_mean. Default: all but segments.")
    ] = None,
    segments: Annotated[bool, Option("--segments", help="Add lines between fixes.")] = False,
    smoothing: Annotated[float, Option(help="σ of a blur of the density.", metavar="M")] = 0,
    log_density: Annotated[bool, Option("--log-density/--linear-density")] = True,
    max_density: Annotated[float, Option(help="Clip density at so many fixes a m².")] = 50,
    min_vehicles: Annotated[
        int | None, Option(help="Vehicles a pixel needs. Default 2, or 1 for under 3 in all.")
    ] = None,
    crs: Crs = None,
    datum: Datum = "wgs84",
    address: Address = None,
    overwrite: Overwrite = False,
) -> None:
    """Draw traces as a GeoTIFF with a named band for each layer."""
    made = rsx_ray.render_traces(
        paths,
        out=out,
        like=like,
        resolution_m=resolution,
        layers=layers,
        segments=segments,
        smoothing_m=smoothing,
        log_density=log_density,
        max_density=max_density,
        min_vehicles=min_vehicles,
        crs=crs,
        datum=datum,
        address=address,
        overwrite=overwrite,
    )
    show(made | {"bands": " ".join(made["bands"])})
