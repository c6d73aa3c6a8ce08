"""One report from the folders of some extractions, and from the truth if there is any."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd
from geopandas import GeoDataFrame

from rsx_ray.errors import RsxError
from rsx_ray.geo import storage
from rsx_ray.geo.outputs import FileOutput, resolve_links
from rsx_ray.report import page, search
from rsx_ray.report.features import features_layer
from rsx_ray.report.page import Report
from rsx_ray.tasks.comparing import Truth, compared, truth_by_task
from rsx_ray.tasks.rebuilding import rebuilt
from rsx_ray.tasks.results import RUN, Results, folders_at


def open_results(paths: storage.Paths) -> list[Results]:
    """Each path is an extraction's folder or its report, a folder of such folders, or a glob."""
    folders = []
    for given in storage.absolute_all(paths):
        path = given.removesuffix(f"/{page.PAGE}")
        folders += folders_at(path) or [path]
    if not folders:
        raise RsxError("No folder given. Give the --out folder of `rsx extract`.")
    return list(map(Results.open, dict.fromkeys(folders)))


@contextmanager
def composed(results: list[Results], truth: Truth | None) -> Iterator[Report]:
    """The report's new files last as long as the context."""
    with TemporaryDirectory() as scratch:
        reports = [_report(result, Path(scratch)) for result in results]
        if truth:
            scored = []
            for task, files in truth_by_task(truth, {result.task for result in results}).items():
                its = [at for at, result in enumerate(results) if result.task == task]
                found = pd.concat([_table(results[at]) for at in its], ignore_index=True)
                ground = [area for at in its for area in reports[at].ground]
                scores, tables = compared(task, files, found, ground)
                layers = [features_layer(Path(scratch), *item) for item in tables.items()]
                card = {"title": f"{task} against the truth", "sections": {"": scores}}
                scored.append(Report.of(layers, scratch, cards=[card]))
            reports = scored + reports
        yield Report.joined(reports)


def write(
    results: list[Results], truth: Truth | None, out: str, *, overwrite: bool = False
) -> None:
    _require_html_path(out)
    if any(resolve_links(f"{each.folder}/{page.PAGE}") == resolve_links(out) for each in results):
        raise RsxError(f"{out}: is the name of the extraction's own report. Give another --out.")
    with FileOutput(out, "report", page.is_report, overwrite=overwrite) as output:
        output.claim([output.name])
        with composed(results, truth) as report, output.publish(output.name) as draft:
            report.save(draft / output.name)
            loaded = storage.names_in(page.files_folder(str(draft / output.name)))
        page.remove_unused(out, loaded)


def find_search_page(paths: storage.Paths, truth: Truth | None) -> str | None:
    """Return the path of `search.html`, if `paths` is that file or a search's output directory."""
    directories = storage.absolute_all(paths)
    if len(directories) != 1 or truth or storage.exists(f"{directories[0]}/{RUN}"):
        return None
    path = f"{directories[0].removesuffix(f'/{search.PAGE}')}/{search.PAGE}"
    return path if storage.exists(path) else None


def route_search_page(
    page_path: str, method: str, path: str, body: bytes
) -> tuple[str, bytes] | None:
    """A `server.Route` that reads `page_path` on each request, since a search rewrites it."""
    return ("text/html; charset=utf-8", storage.read_bytes(page_path)) if path == "/" else None


def copy_search_page(page_path: str, output_path: str, *, overwrite: bool = False) -> None:
    def is_search_page(path: str) -> bool:
        return search.MARKER in storage.read_bytes(path)

    _require_html_path(output_path)
    with FileOutput(output_path, "search page", is_search_page, overwrite=overwrite) as output:
        output.claim([output.name])
        storage.write_bytes(output_path, storage.read_bytes(page_path))


def _require_html_path(path: str) -> None:
    if storage.suffix(path) != ".html" or storage.is_folder(path):
        raise RsxError(f"{path}: --out must name a file ending in .html.")


def _table(result: Results) -> GeoDataFrame:
    if (table := result.table(result.task)) is None:
        raise RsxError(f"{result.folder}: has no table to score. Add geojson to its --formats.")
    return table


def _report(result: Results, scratch: Path) -> Report:
    """The folder's own, or else one from its vectors and its parts."""
    own = f"{result.folder}/{page.PAGE}"
    if page.PAGE in result.run["outputs"] and storage.exists(own):
        return Report.read(own)
    return rebuilt(result, scratch)
