"""Options and printing that several commands share."""

import json
from collections.abc import Callable
from typing import Annotated, Any

from typer import Option

from rsx_ray.engine.resources import DeviceName
from rsx_ray.errors import RsxError

Out = Annotated[str, Option(help="The folder for results.", metavar="DIR")]
Address = Annotated[
    str | None,
    Option(help="A Ray cluster (HOST:PORT or auto), or `local` to start Ray even for a small job."),
]
Device = Annotated[
    DeviceName, Option(help="auto uses a GPU if torch can run on it; cuda fails without one.")
]
Crs = Annotated[str | None, Option(help="The CRS of files that state none.")]
PixelSize = Annotated[
    float | None, Option(help="Metres a pixel, for pictures with no place.", metavar="M")
]
Datum = Annotated[str, Option(help="Of raw traces: wgs84, or China's gcj02 or bd09.")]
Bands = Annotated[str | None, Option(help="Band numbers, from 1.", metavar="R,G,B")]
Area = Annotated[
    str | None, Option(help="Only these polygons, or this box in degrees.", metavar="FILE|W,S,E,N")
]
OutFile = Annotated[str, Option(help="The GeoTIFF to write.", metavar="FILE.tif")]
Overwrite = Annotated[
    bool, Option("--overwrite", help="Replace files that this command did not write; never inputs.")
]
Json = Annotated[bool, Option("--json", help="Print JSON.")]
Port = Annotated[int, Option(help="On this machine. 0 is any free one.")]


def repeating(meaning: str, metavar: str = "PATH") -> Any:
    return Option(help=f"{meaning} Repeats.", metavar=metavar)


def numbers[Number](
    option: str, given: str | None, kind: Callable[[str], Number]
) -> list[Number] | None:
    try:
        return None if given is None else [kind(part) for part in given.split(",")]
    except ValueError:
        raise RsxError(f"{option} takes numbers such as 3,2,1, not {given!r}.") from None


def band_numbers(bands: str | None) -> list[int] | None:
    return numbers("--bands", bands or None, int)


def show_json(values: dict[str, Any]) -> None:
    print(json.dumps(values, indent=1, default=str))


def text(value: Any) -> str:
    return f"{value:.3f}" if isinstance(value, float) else "-" if value is None else str(value)


def show(values: dict[str, Any]) -> None:
    for key, value in values.items():
        print(f"{key:<{max(map(len, values))}}  {text(value)}")
