"""Results as Python objects, and such objects as inputs."""

from __future__ import annotations

import json
import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

from rsx_ray.errors import RsxError

if TYPE_CHECKING:
    import networkx
    from geopandas import GeoDataFrame, GeoSeries
    from shapely import Geometry

    from rsx_ray.geo.area import NamedArea
    from rsx_ray.geo.storage import Paths

    type Geometries = "Paths | Map | GeoDataFrame | GeoSeries | networkx.Graph | Geometry"
    type AreaLike = "Geometries | Sequence[float]"


@dataclass(frozen=True, eq=False, repr=False)
class Map:
    """The result of an extraction."""

    task: str
    """`roads`, `buildings` or `waste`."""
    features: GeoDataFrame
    """A row for each road, building or site, in WGS 84."""
    run: dict[str, Any] = field(default_factory=dict)
    """The contents of `run.json`."""
    folder: str | None = None
    """Where its files are, if they were kept."""
    missing: GeoDataFrame | None = None
    """The roads that an `existing` map lacks."""

    @property
    def summary(self) -> dict[str, Any]:
        return self.run.get("summary", {})

    @cached_property
    def graph(self) -> networkx.MultiDiGraph:
        """The roads, ready for OSMnx."""
        if self.task != "roads":
            raise RsxError(f"A map of {self.task} has no graph. Use its `features`.")
        return road_graph(self.features)

    def __repr__(self) -> str:
        place = f", in {self.folder}" if self.folder else ""
        return f"<Map of {self.task}: {len(self.features):,} features{place}>"


def road_graph(roads: GeoDataFrame) -> networkx.MultiDiGraph:
    """Any rows of a road map's `features` as a directed graph, with two-way roads both ways."""
    from rsx_ray.graphs.interchange import to_networkx

    return to_networkx(roads)


@contextmanager
def as_paths(**given: Any) -> Iterator[list[Any]]:
    """The values, with each table, graph, map or geometry replaced by a scratch file.

    Objects then pass the checks that files do. Messages call them by their keyword.
    """
    with tempfile.TemporaryDirectory() as scratch:
        try:
            yield [_saved(value, f"{scratch}/{name}.parquet") for name, value in given.items()]
        except RsxError as error:
            if scratch not in (message := str(error)):
                raise
            for name in given:
                message = message.replace(f"{scratch}/{name}.parquet", f"`{name}`")
            raise RsxError(message) from None


def given_area(area: AreaLike | None, crs: str | None = None) -> NamedArea | None:
    """Any form of the `area` option, as `read_area` gives it."""
    from rsx_ray.geo.area import read_area

    if area is None:
        return None
    with as_paths(area=area) as (outline,):
        name, lonlat = read_area(outline, crs)
    return name if outline is area else "`area`", lonlat


def _get_road_attributes(table: GeoDataFrame) -> dict[str, Any]:
    """Return the columns that tell roads from rail and paths, as text that Parquet can store."""
    import numpy as np

    from rsx_ray.tasks.roads.classes import VISIBLE_ROADS

    def encode_cell(cell: Any) -> str:
        if isinstance(cell, list | np.ndarray):
            return json.dumps(cell, default=lambda array: array.tolist())
        return str(cell)

    return {
        name: table[name].map(encode_cell, na_action="ignore").array
        for name in VISIBLE_ROADS.columns
        if name in table
    }


def _saved(value: Any, path: str) -> Any:
    if value is None or isinstance(value, str | os.PathLike | list | tuple):
        return value
    import geopandas
    import networkx
    import pandas as pd
    import shapely

    from rsx_ray.geo.grid import WGS84
    from rsx_ray.graphs.interchange import to_lines

    if isinstance(value, Map):
        value = value.features
    elif isinstance(value, networkx.Graph):
        value = to_lines(value)
    elif isinstance(value, shapely.Geometry):
        value = geopandas.GeoSeries([value], crs=WGS84)
    if path.endswith("/traces.parquet") and isinstance(value, pd.DataFrame):
        value.reset_index(drop=not any(value.index.names)).to_parquet(path)
    elif isinstance(value, geopandas.GeoDataFrame | geopandas.GeoSeries):
        if value.crs is None:
            raise RsxError(f"{path}: has no CRS. Give it one with `set_crs`.")
        attributes = _get_road_attributes(value) if isinstance(value, pd.DataFrame) else {}
        geopandas.GeoDataFrame(attributes, geometry=value.geometry.array).to_parquet(path)
    elif isinstance(value, pd.DataFrame):
        raise RsxError(f"{path}: has no geometry. Give a GeoDataFrame.")
    else:
        return value
    return path
