"""The commands."""

import io
import logging
import signal
import sys
from typing import Annotated

import typer
from typer import Argument, Option

import rsx_ray
from rsx_ray.cli.buildings import buildings, evaluate_buildings
from rsx_ray.cli.extract import extract
from rsx_ray.cli.inspect import inspect
from rsx_ray.cli.scenes import scenes
from rsx_ray.cli.shared import (
    Address,
    Device,
    Json,
    Out,
    Overwrite,
    PixelSize,
    repeating,
    show,
    show_json,
    text,
)
from rsx_ray.cli.traces import traces
from rsx_ray.cli.view import view
from rsx_ray.cli.waste import waste
from rsx_ray.engine.process import keep_freed_memory
from rsx_ray.errors import RsxError

app = typer.Typer(
    help="Maps from imagery and GPS traces. A path may be a file, folder, glob or s3:// URL.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
evaluate = typer.Typer(help="Score a map against the truth.", no_args_is_help=True)
app.add_typer(extract, name="extract")
app.add_typer(evaluate, name="evaluate")
app.add_typer(traces, name="traces")
app.add_typer(buildings, name="buildings")
app.add_typer(scenes, name="scenes")
app.add_typer(waste, name="waste")
app.add_typer(view)
app.add_typer(inspect)
evaluate.command("buildings")(evaluate_buildings)

Config = Annotated[
    str,
    Argument(
        help="A YAML file or a preset: see `rsx presets` and `rsx docs config`.", metavar="CONFIG"
    ),
]
Overrides = Annotated[list[str] | None, Argument(help="Changes to it.", metavar="[KEY=VALUE]...")]


@app.command()
def demo(out: Out = "out/demo", address: Address = None, overwrite: Overwrite = False) -> None:
    """Generate a town, train a model on it, and map and score another."""
    from rsx_ray.demo.run import run_demo

    show(run_demo(out, address=address, overwrite=overwrite))


@app.command()
def prepare(
    config: Config,
    out: Out,
    overrides: Overrides = None,
    address: Address = None,
    overwrite: Overwrite = False,
) -> None:
    """Cut labelled scenes into reusable Parquet shards."""
    show(rsx_ray.prepare(config, overrides or (), out=out, address=address, overwrite=overwrite))


@app.command()
def train(
    config: Config,
    out: Out,
    overrides: Overrides = None,
    address: Address = None,
    device: Device = "auto",
    overwrite: Overwrite = False,
) -> None:
    """Train a model into DIR/model. Run it again to resume."""
    show(
        rsx_ray.train(
            config, overrides or (), out=out, address=address, device=device, overwrite=overwrite
        )
    )


@app.command()
def tune(
    config: Config,
    out: Out,
    overrides: Overrides = None,
    address: Address = None,
    device: Device = "auto",
    overwrite: Overwrite = False,
) -> None:
    """Search for the best settings, into DIR/model and DIR/best.yaml. Run it again to resume."""
    show(
        rsx_ray.tune(
            config, overrides or (), out=out, address=address, device=device, overwrite=overwrite
        )
    )


@evaluate.command("roads")
def evaluate_roads(
    truth: Annotated[list[str], repeating("True lines or masks.")],
    predicted: Annotated[list[str], repeating("What to score.")],
    protocol: Annotated[
        str | None, Option(help="city or small. Default: the one that fits each area.")
    ] = None,
    bounds: Annotated[
        tuple[float, float, float, float] | None,
        Option(help="The area to score, in the truth's CRS.", metavar="W S E N"),
    ] = None,
    imagery: Annotated[
        list[str] | None, Option(help="Score each of these scenes' extents.", metavar="PATH")
    ] = None,
    margin: Annotated[
        float | None, Option(help="APLS ignores points this near the edge.", metavar="M")
    ] = None,
    pixel_size: PixelSize = None,
    as_json: Json = False,
) -> None:
    """APLS and TOPO of road graphs, or IoU of masks."""
    scores = rsx_ray.evaluate_roads(
        truth,
        predicted,
        protocol=protocol,
        bounds=bounds,
        imagery=imagery,
        margin_m=margin,
        pixel_size_m=pixel_size,
    )
    if as_json:
        show_json(scores)
        return
    areas = scores.pop("areas")
    for area in areas if len(areas) > 1 else ():
        shown = (key for key in ("apls", "topo_f1", "protocol", "iou") if key in area)
        print(area["name"], *(f"{key} {text(area[key])}" for key in shown), sep="  ")
    show(scores)


def run(arguments: list[str] | None = None) -> None:
    """Run a command; by default, the one in `sys.argv`."""
    log = logging.getLogger("rsx_ray")
    log.addHandler(logging.StreamHandler())
    log.setLevel(logging.INFO)
    log.propagate = False
    if isinstance(sys.stdout, io.TextIOWrapper):  # a file name need not be valid UTF-8
        sys.stdout.reconfigure(errors="backslashreplace")
    keep_freed_memory()
    # As an exception, so that locks are released and scratch copies of fixes are deleted.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        app(arguments, prog_name="rsx")
    except RsxError as error:
        sys.exit(f"error: {error}")
