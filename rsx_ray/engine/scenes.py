"""Make a raster from scenes, tile by tile."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from rsx_ray.engine.batch import run_job
from rsx_ray.engine.resources import Placement
from rsx_ray.errors import RsxError
from rsx_ray.geo import storage
from rsx_ray.geo.outputs import FileOutput
from rsx_ray.geo.scene import gdal_env, open_raster
from rsx_ray.tasks.base import Job
from rsx_ray.tasks.scenes.product import KIND_TAG, Product


def write_raster(
    job: Job,
    write_file: Callable[[Sequence[str], Path], None],
    output: FileOutput,
    placement: Placement,
) -> None:
    """Run `job`, and publish what `write_file` makes of its tiles.

    Finished tiles stay beside the output until it is whole, so a stopped job resumes.
    """
    parts_directory = f"{output.directory}/.{output.name}.parts"
    output.claim([output.name])
    if output.overwrite:
        storage.remove_folder(parts_directory)
    paths = run_job(job, parts_directory, placement).paths
    with output.publish(output.name) as staging_directory:
        write_file(paths, staging_directory / output.name)
        for suffix in (".aux.xml", ".ovr"):  # a GIS's statistics and overviews of the old pixels
            storage.remove(f"{output.directory}/{output.name}{suffix}")
    storage.remove_folder(parts_directory)


def _is_product(kind: str, path: str) -> bool:
    with open_raster(path, unrectified=True) as raster:
        return raster.tags().get(KIND_TAG) == kind


def make_raster(
    kind: str,
    plan: Callable[[], Product],
    out: str,
    *,
    address: str | None = None,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Write the scene product that `plan` returns to the file `out`."""
    if storage.suffix(out) not in (".tif", ".tiff") or storage.is_folder(out):
        raise RsxError(f"{out}: give --out a .tif file.")
    owner = f"result of `rsx scenes {kind}`"
    with FileOutput(out, owner, partial(_is_product, kind), overwrite=overwrite) as output:
        output.claim([output.name])
        with gdal_env():
            product = plan()
        output.protect_inputs(product.inputs)
        write_raster(product.job, product.write, output, Placement(address))
    return {
        "file": out,
        "crs": product.window.grid.crs,
        "width": product.window.width,
        "height": product.window.height,
        **product.report,
    }
