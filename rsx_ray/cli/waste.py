"""The `rsx waste` commands."""

from typing import Annotated

import typer
from typer import Argument, Option

from rsx_ray.api.waste import generate_chips, score_chips
from rsx_ray.cli.chips import chips
from rsx_ray.cli.shared import Json, Out, Overwrite, repeating, show, show_json

waste = typer.Typer(help="Build and enlarge a sample set of dumps.", no_args_is_help=True)
waste.add_typer(chips)
generated = typer.Typer()
waste.add_typer(generated)


@generated.command()
def generate(
    sets: Annotated[list[str], Argument(help="The set that the GAN learnt from.", metavar="SET")],
    model: Annotated[str, Option(help="The GAN.", metavar="DIR")],
    out: Out,
    count: Annotated[int, Option(help="Chips to generate.", metavar="N")] = 1000,
    seed: Annotated[int, Option(min=0, help="Another gives other chips.", metavar="N")] = 0,
    overwrite: Overwrite = False,
) -> None:
    """Merge a sample set with generated chips, leaving out near-copies."""
    show(generate_chips(sets, model=model, out=out, count=count, seed=seed, overwrite=overwrite))


@generated.command()
def score(
    sets: Annotated[list[str], Argument(help="A merged set, or generated chips.", metavar="SET")],
    real: Annotated[list[str] | None, repeating("Real chips, if SET has none.", "SET")] = None,
    out: Annotated[str, Option(help="The folder for its pictures.", metavar="DIR")] = "out/score",
    as_json: Json = False,
    overwrite: Overwrite = False,
) -> None:
    """Nearest-chip MSE and PSNR, CS-LBP histograms, KID and diversity of generated chips."""
    scores = score_chips(sets, real=real, out=out, overwrite=overwrite)
    if as_json:
        show_json(scores)
    else:
        show(scores)
