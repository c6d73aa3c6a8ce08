"""Maps as GeoDataFrames and graphs: made in one call, or opened from a folder."""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from rsx_ray.api.buildings import extract_buildings
from rsx_ray.api.objects import Map
from rsx_ray.api.roads import extract_roads
from rsx_ray.api.waste import extract_waste
from rsx_ray.errors import RsxError

if TYPE_CHECKING:
    from pandas import DataFrame

    from rsx_ray.api.objects import AreaLike, Geometries
    from rsx_ray.engine.resources import DeviceName
    from rsx_ray.geo.storage import PathLike, Paths


def map_roads(
    imagery: Paths | None = None,
    *,
    traces: Paths | DataFrame | None = None,
    existing: Geometries | None = None,
    area: AreaLike | None = None,
    model: PathLike | None = None,
    out: PathLike | None = None,
    tile_size_px: int | None = None,
    decoder: Iterable[str] = (),
    bands: Sequence[int] | None = None,
    crs: str | None = None,
    pixel_size_m: float | None = None,
    datum: str = "wgs84",
    ignore_offset: bool = False,
    address: str | None = None,
    device: DeviceName = "auto",
    max_workers: int | None = None,
    overwrite: bool = False,
) -> Map:
    """Map roads as `extract_roads` does, and give them as a table and a graph.

    With `out`, every file is written there and a stopped job resumes. Without, nothing is kept.
    """
    extract = partial(
        extract_roads,
        imagery,
        traces=traces,
        existing=existing,
        area=area,
        model=model,
        tile_size_px=tile_size_px,
        decoder=decoder,
        bands=bands,
        crs=crs,
        pixel_size_m=pixel_size_m,
        device=device,
        max_workers=max_workers,
        overwrite=overwrite,
        datum=datum,
        ignore_offset=ignore_offset,
    )
    return mapped(extract, out, address)


def map_buildings(
    imagery: Paths | None = None,
    *,
    dsm: Paths | None = None,
    dtm: Paths | None = None,
    height_unit: str | None = None,
    area: AreaLike | None = None,
    model: PathLike | None = None,
    out: PathLike | None = None,
    tile_size_px: int | None = None,
    decoder: Iterable[str] = (),
    bands: Sequence[int] | None = None,
    crs: str | None = None,
    pixel_size_m: float | None = None,
    address: str | None = None,
    device: DeviceName = "auto",
    max_workers: int | None = None,
    overwrite: bool = False,
) -> Map:
    """Map buildings as `extract_buildings` does, and give them as a table. `out` is optional."""
    extract = partial(
        extract_buildings,
        imagery,
        dsm=dsm,
        dtm=dtm,
        height_unit=height_unit,
        area=area,
        model=model,
        tile_size_px=tile_size_px,
        decoder=decoder,
        bands=bands,
        crs=crs,
        pixel_size_m=pixel_size_m,
        device=device,
        max_workers=max_workers,
        overwrite=overwrite,
    )
    return mapped(extract, out, address)


def map_waste(
    imagery: Paths,
    *,
    model: PathLike,
    area: AreaLike | None = None,
    out: PathLike | None = None,
    tile_size_px: int | None = None,
    decoder: Iterable[str] = (),
    bands: Sequence[int] | None = None,
    crs: str | None = None,
    pixel_size_m: float | None = None,
    address: str | None = None,
    device: DeviceName = "auto",
    max_workers: int | None = None,
    overwrite: bool = False,
) -> Map:
    """Sweep for dumps as `extract_waste` does, and give the ranked sites. `out` is optional."""
    extract = partial(
        extract_waste,
        imagery,
        area=area,
        model=model,
        tile_size_px=tile_size_px,
        decoder=decoder,
        bands=bands,
        crs=crs,
        pixel_size_m=pixel_size_m,
        device=device,
        max_workers=max_workers,
        overwrite=overwrite,
    )
    return mapped(extract, out, address)


def open_map(folder: PathLike) -> Map:
    """The roads, buildings or waste sites in the folder of an extraction."""
    from rsx_ray.geo.storage import absolute
    from rsx_ray.tasks.results import Results

    results = Results.open(absolute(folder))
    features = results.table(results.task)
    if features is None:
        raise RsxError(
            f"{results.folder}: holds no table of {results.task}. Extract it again, "
            "with parquet, gpkg or geojson among its --formats."
        )
    return Map(results.task, features, results.run, results.folder, results.table("missing_roads"))


def mapped(extract: Callable[..., Any], out: PathLike | None, address: str | None) -> Map:
    """Run an `extract_` function, in a scratch folder if there is no `out`, and open its map."""
    if out is not None:
        extract(out=out, address=address)
        return open_map(out)
    if address not in (None, "local"):
        raise RsxError("A cluster needs `out`: an s3:// URL, or a folder that every node shares.")
    with tempfile.TemporaryDirectory() as scratch:
        extract(out=scratch, formats=["parquet"], address=address)
        return replace(open_map(scratch), folder=None)
