"""Looking at maps."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rsx_ray.geo.storage import PathLike, Paths


@contextmanager
def serve_report(
    folders: Paths, *, truth: Paths | Mapping[str, Paths] | None = None, port: int = 0
) -> Iterator[str]:
    """Yield the URL, on this machine alone, of one map of the extractions in `folders`.

    With `truth`, the map has scores, and what was missed and invented. Lines are the truth of
    roads and polygons that of buildings or waste; a mapping by task says which.

    For the output directory of `tune`, the URL shows its `search.html`, also while it runs.
    """
    from rsx_ray.report.server import serving
    from rsx_ray.tasks.viewing import composed, find_search_page, open_results, route_search_page

    if search_page := find_search_page(folders, truth):
        with serving(partial(route_search_page, search_page), port) as url:
            yield url
        return
    with composed(open_results(folders), truth) as report, serving(report.route, port) as url:
        yield url


def view(
    folders: Paths,
    *,
    truth: Paths | Mapping[str, Paths] | None = None,
    port: int = 0,
    browser: bool = True,
) -> None:
    """Open the map of `serve_report` in a browser, and serve it until Ctrl-C."""
    from rsx_ray.report.server import wait_at

    with serve_report(folders, truth=truth, port=port) as url:
        wait_at(url, browser=browser)


def write_report(
    folders: Paths,
    *,
    out: PathLike,
    truth: Paths | Mapping[str, Paths] | None = None,
    overwrite: bool = False,
) -> str:
    """Save the map of `serve_report` as the file `out`, and give its path.

    A large map also gets a folder beside it, such as `city_files` for `city.html`.
    """
    from rsx_ray.geo.storage import absolute
    from rsx_ray.tasks.viewing import copy_search_page, find_search_page, open_results, write

    if search_page := find_search_page(folders, truth):
        copy_search_page(search_page, absolute(out), overwrite=overwrite)
    else:
        write(open_results(folders), truth, absolute(out), overwrite=overwrite)
    return absolute(out)
