"""The `rsx view` command."""

import re
from collections import defaultdict
from typing import Annotated

import typer
from typer import Argument, Option

from rsx_ray.api.view import view as view_report
from rsx_ray.api.view import write_report
from rsx_ray.cli.shared import Overwrite, Port

view = typer.Typer()


@view.command("view")
def view_command(
    folders: Annotated[
        list[str], Argument(help="Extractions of one place, or one search.", metavar="DIR...")
    ],
    truth: Annotated[
        list[str] | None,
        Option(
            help="Also show scores, and what was missed and invented. Repeats.",
            metavar="[TASK=]PATH",
        ),
    ] = None,
    out: Annotated[str | None, Option(help="Save the map instead.", metavar="FILE.html")] = None,
    port: Port = 0,
    browser: Annotated[bool, Option(help="Open the map in a browser.")] = True,
    overwrite: Overwrite = False,
) -> None:
    """Open extractions as one map, or the page of an `rsx tune` search, in a browser."""
    by_task = defaultdict(list)
    for given in truth or ():
        named = re.match("(roads|buildings|waste)=", given)
        by_task[named[1] if named else ""].append(given[named.end() :] if named else given)
    if out:
        print(write_report(folders, out=out, truth=by_task, overwrite=overwrite))
    else:
        view_report(folders, truth=by_task, port=port, browser=browser)
