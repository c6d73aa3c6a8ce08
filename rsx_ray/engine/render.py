"""Draw traces into a GeoTIFF."""

from typing import Any

from rsx_ray.engine.ingest import open_traces
from rsx_ray.engine.resources import Placement
from rsx_ray.engine.scenes import write_raster
from rsx_ray.errors import RsxError
from rsx_ray.geo import storage
from rsx_ray.geo.outputs import FileOutput
from rsx_ray.geo.scene import open_raster
from rsx_ray.tasks.rendering import plan_rendering
from rsx_ray.traces.reading.options import Reading
from rsx_ray.traces.settings import LAYERS, Drawing
from rsx_ray.traces.store import is_store


def render_traces(
    paths: storage.Paths,
    out: str,
    how: Reading,
    drawing: Drawing,
    like: str | None,
    resolution_m: float | None,
    *,
    min_vehicles: int | None = None,
    address: str | None = None,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Finished tiles stay beside `out` until the file is whole, so a stopped job resumes."""
    if like and resolution_m is not None:
        raise RsxError("Give --like or --resolution, not both.")
    output = FileOutput(out, "rendering of traces", _is_rendering, overwrite=overwrite)
    if storage.suffix(out) not in (".tif", ".tiff") or is_store(output.directory):
        raise RsxError(f"{out}: give --out a .tif file, outside any trace store.")
    placement = Placement(address, "cpu")
    output.protect_inputs([like] if like else ())
    output.check([output.name])
    with (
        output,
        open_traces(paths, output.create_scratch_path, how, placement) as traces,
    ):
        plan = plan_rendering(traces, drawing, like, resolution_m, min_vehicles)
        write_raster(plan.job, plan.write, output, placement)
    return {
        "file": out,
        "crs": plan.window.grid.crs,
        "width": plan.window.width,
        "height": plan.window.height,
        "bands": list(plan.drawing.layers),
    }


def _is_rendering(path: str) -> bool:
    with open_raster(path) as raster:
        return set(raster.descriptions) <= set(LAYERS)
