"""The commands that only look: `rsx inspect`, `rsx presets` and `rsx docs`."""

from typing import Annotated, Any

import typer
from typer import Argument, Option

import rsx_ray
from rsx_ray.cli.shared import Bands, Crs, Datum, Json, PixelSize, band_numbers, show, show_json
from rsx_ray.cli.traces import Columns, SpeedUnit, TimeFormat, Timezone

inspect = typer.Typer()


@inspect.command("inspect")
def inspect_paths(
    paths: Annotated[list[str], Argument(help="Those of one job are also checked together.")],
    kind: Annotated[
        str | None,
        Option("--as", help="imagery, mask, heights, labels, traces or chips.", metavar="KIND"),
    ] = None,
    crs: Crs = None,
    pixel_size: PixelSize = None,
    bands: Bands = None,
    datum: Datum = "wgs84",
    columns: Columns = None,
    speed_unit: SpeedUnit = None,
    timezone: Timezone = "UTC",
    time_format: TimeFormat = None,
    as_json: Json = False,
) -> None:
    """Say how rasters, traces, labels, models or configs are read, and what would go wrong."""
    report = rsx_ray.inspect(
        paths,
        kind=kind,
        crs=crs,
        pixel_size_m=pixel_size,
        bands=band_numbers(bands),
        datum=datum,
        columns=columns or (),
        speed_unit=speed_unit,
        timezone=timezone,
        time_format=time_format,
    )
    if as_json:
        show_json(report)
    else:
        print("\n\n".join(map(_block, report["inputs"])))
    raise typer.Exit(int(report["refused"]))


def _block(found: dict[str, Any]) -> str:
    rows = [(key, _text(value)) for key, value in found["facts"].items() if value is not False]
    rows += [(problem["level"].upper(), problem["message"]) for problem in found["problems"]]
    width = max((len(key) for key, _ in rows), default=0)
    lines = (f"  {key:<{width}}  {value}" for key, value in rows)
    return "\n".join([f"{found['path']}: {found['kind']}", *lines])


def _text(value: Any) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{key}={_text(its)}" for key, its in value.items())
    if isinstance(value, list):
        return ", ".join(map(_text, value))
    if isinstance(value, float):
        return f"{round(value, 5):.10g}"
    return "yes" if value is True else str(value)


@inspect.command()
def presets(name: Annotated[str | None, Argument(help="The one to print.")] = None) -> None:
    """List the configs that train, tune and prepare take by name, or print one."""
    if name:
        print(rsx_ray.preset(name), end="")
    else:
        show(rsx_ray.presets())


@inspect.command()
def docs(page: Annotated[str | None, Argument(help="Such as config.")] = None) -> None:
    """List the pages of the manual, or print one."""
    print(rsx_ray.manual(page), end="")
