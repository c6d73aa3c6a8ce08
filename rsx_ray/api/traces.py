"""Storing, reading and drawing GPS traces."""

from __future__ import annotations

import tempfile
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from rsx_ray.api.objects import given_area

if TYPE_CHECKING:
    from geopandas import GeoDataFrame

    from rsx_ray.api.objects import AreaLike
    from rsx_ray.geo.storage import PathLike, Paths


def ingest_traces(
    paths: Paths,
    *,
    out: PathLike,
    crs: str | None = None,
    datum: str = "wgs84",
    speed_unit: str | None = None,
    columns: str | Sequence[str] = (),
    timezone: str = "UTC",
    time_format: str | None = None,
    polyline_interval_s: float = 15,
    since: str | None = None,
    until: str | None = None,
    address: str | None = None,
) -> dict[str, Any]:
    """Add GPS archives to the trace store `out`. Gives the counts stored and dropped.

    `columns` lists roles in the file's order (`"lat,lon,-,time"`), or names some of its columns
    (`"lat=B,lon=L"`). `timezone` is that of times that state none.
    """
    from rsx_ray.engine.ingest import ingest
    from rsx_ray.engine.resources import Placement
    from rsx_ray.geo.storage import absolute, absolute_all
    from rsx_ray.traces.reading.options import Reading, listed

    period = (None if time is None else str(time) for time in (since, until))
    how = Reading(
        crs, datum, speed_unit, listed(columns), timezone, time_format, polyline_interval_s, *period
    )
    return ingest(absolute_all(paths), absolute(out), how, Placement(address, "cpu"))


def read_traces(
    traces: Paths,
    *,
    area: AreaLike | None = None,
    crs: str | None = None,
    datum: str = "wgs84",
) -> GeoDataFrame:
    """The fixes of stores or raw files as points in WGS 84, by vehicle and time.

    With `area`, which is as for `extract_roads`, only that part of a store is read.
    """
    from rsx_ray.engine.ingest import open_traces
    from rsx_ray.engine.resources import Placement
    from rsx_ray.traces.points import read_points
    from rsx_ray.traces.reading.options import Reading

    wanted = given_area(area, crs)
    with (
        tempfile.TemporaryDirectory() as scratch,
        open_traces(
            traces, lambda: f"{scratch}/store", Reading(crs, datum), Placement(device="cpu")
        ) as fixes,
    ):
        return read_points(fixes, wanted[1] if wanted else None)


def render_traces(
    traces: Paths,
    *,
    out: PathLike,
    like: PathLike | None = None,
    resolution_m: float | None = None,
    layers: Sequence[str] | None = None,
    segments: bool = False,
    smoothing_m: float = 0,
    log_density: bool = True,
    max_density: float = 50,
    min_vehicles: int | None = None,
    crs: str | None = None,
    datum: str = "wgs84",
    address: str | None = None,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Draw stores or raw files as a GeoTIFF with a named band for each layer. Gives its outline.

    The pixels are those of the raster `like`, or else `resolution_m` wide (1 by default).
    Pixels that fewer than `min_vehicles` pass are 0. The default is 2, or 1 for an archive of at
    most two vehicles.
    """
    from rsx_ray.engine.render import render_traces
    from rsx_ray.geo.storage import absolute
    from rsx_ray.tasks.rendering import checked_drawing
    from rsx_ray.traces.reading.options import Reading

    drawing = checked_drawing(layers, segments, smoothing_m, log_density, max_density)
    model = absolute(like) if like else None
    how = Reading(crs, datum)
    return render_traces(
        traces,
        absolute(out),
        how,
        drawing,
        model,
        resolution_m,
        min_vehicles=min_vehicles,
        address=address,
        overwrite=overwrite,
    )
