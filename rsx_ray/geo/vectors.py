"""Geometries from any vector file that GDAL reads, GeoParquet and OpenStreetMap extracts."""

import io
import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import shapely

from rsx_ray.errors import RsxError
from rsx_ray.geo import geojson, storage
from rsx_ray.geo.antimeridian import shift_geometries
from rsx_ray.geo.grid import WGS84, describe_extent, on_earth, reproject
from rsx_ray.geo.osm import OSM_SUFFIXES, normalize_osm
from rsx_ray.geo.scene import crs_name

log = logging.getLogger(__name__)

VECTOR_SUFFIXES = OSM_SUFFIXES | {".geojson", ".json", ".gpkg", ".shp", ".fgb", ".kml", ".parquet"}
_ADVICE = {
    ".csv": "Its first line must name the columns, one of them WKT. ",
    ".shp": "Its .shx, .dbf and .prj files must lie beside it. ",
    **dict.fromkeys(geojson.SUFFIXES, "It must be one UTF-8 FeatureCollection, from { to }. "),
}


@dataclass(frozen=True)
class Vectors:
    """The single-part geometries of one file."""

    path: str
    crs: str
    geometries: np.ndarray

    def to_crs(self, crs: str) -> np.ndarray:
        """In longitudes, each geometry is contiguous and has its center within ±180°."""
        projected = shapely.transform(self.geometries, lambda xy: reproject(xy, self.crs, crs))
        return shift_geometries(projected, 0, crs)

    def lonlat(self) -> np.ndarray:
        return reproject(shapely.get_coordinates(self.geometries), self.crs, WGS84)


@dataclass(frozen=True)
class AttributeFilter:
    """Selects features by their attributes, in formats other than OpenStreetMap's."""

    columns: tuple[str, ...]
    select: Callable[[Any, np.ndarray], np.ndarray]
    """From a DataFrame of the `columns` that exist, and its geometries, to the geometries kept."""


def read_vectors(
    path: str,
    *,
    osm: tuple[str, str],
    crs: str | None = None,
    most: int | None = None,
    attribute_filter: AttributeFilter | None = None,
) -> Vectors:
    """Read a file's geometries, from all of its layers.

    `osm` is the layer and the SQL condition that pick the wanted features of an OpenStreetMap
    file. `crs` is for a file that states none. With `most`, each layer gives only so many features.
    """
    with opened(path) as local, geojson.looking_ahead(local, most):
        layers = _read_layers(
            local, osm, most, attribute_filter.columns if attribute_filter else ()
        )
        if len(layers[0][1]) != most:
            geojson.require_all_read(path, local, layers[0][1])
        selected = [
            (stated, _apply_filter(path, attribute_filter, attributes, geometries))
            for stated, geometries, attributes in layers
        ]
    return placed(path, selected, crs)


def _apply_filter(
    path: str, attribute_filter: AttributeFilter | None, attributes: dict, geometries: np.ndarray
) -> np.ndarray:
    import pandas as pd

    if not attribute_filter or not attributes:
        return geometries
    selected = attribute_filter.select(pd.DataFrame(attributes, dtype=object), geometries)
    if excluded_count := len(geometries) - len(selected):
        message = "%s: %d of %d features are excluded by their class or tags."
        log.info(message, path, excluded_count, len(geometries))
    return selected


@contextmanager
def opened(path: str) -> Iterator[str]:
    """Yield a local path to a vector file, and turn failures to read it into messages."""
    # pyogrio brings pandas with it, which jobs on rasters alone need not wait for.
    from pyogrio.errors import DataLayerError, DataSourceError

    try:
        with storage.local_copy(path) as local, normalize_osm(path, local) as readable_path:
            yield readable_path
    except (DataSourceError, DataLayerError, shapely.errors.GEOSException, ValueError) as error:
        cause = str(error).split(";")[0].rstrip(".")
        advice = _ADVICE.get(storage.suffix(path), "")
        raise RsxError(
            f"{path}: cannot be read as vector data ({cause}). "
            f"{advice}If it is truncated or damaged, export it again."
        ) from error


def placed(path: str, layers: list[tuple[str | None, np.ndarray]], crs: str | None) -> Vectors:
    """Layers of (stated CRS, geometries) as one, checked to lie on Earth."""
    layers = [(stated, geometries) for stated, geometries in layers if len(geometries)]
    if not layers:
        return Vectors(path, WGS84, np.empty(0, object))
    names = [crs_name(text) if (text := stated or crs) else "" for stated, _ in layers]
    if not all(names):
        raise RsxError(
            f"{path}: states no CRS. Assign one, for example with `ogr2ogr -a_srs`, "
            "or name it with --crs (crs in a config)."
        )
    parts = [
        shapely.transform(
            _single_parts(path, _join_cut_geometries(geometries, name)),
            partial(reproject, source=name, target=names[0]),
        )
        for name, (_, geometries) in zip(names, layers, strict=True)
    ]
    vectors = Vectors(path, names[0], np.concatenate(parts))
    if np.isnan(shapely.get_coordinates(vectors.geometries)).any():
        raise RsxError(f"{path}: has a coordinate that is NaN. Mend or remove that feature.")
    if crs and vectors.crs == WGS84 and not on_earth(vectors.lonlat()):
        vectors = replace(vectors, crs=crs_name(crs))  # GeoJSON with no CRS passes for WGS 84
    if not on_earth(vectors.lonlat()):
        x0, y0, x1, y1 = shapely.total_bounds(vectors.geometries)
        raise RsxError(
            f"{path}: its coordinates (x {x0:.4f} to {x1:.4f}, y {y0:.4f} to {y1:.4f}) are not on "
            f"Earth in {names[0][:40]}. Check the CRS, and that x or longitude comes first."
        )
    return vectors


def _join_cut_geometries(geometries: np.ndarray, crs: str) -> np.ndarray:
    """Join the parts of features that are cut at 180°. Invalid coordinates stay for `placed`."""
    is_lonlat = np.abs(np.nan_to_num(shapely.bounds(geometries))) <= (361, 90.1, 361, 90.1)
    return shift_geometries(geometries, 0, crs) if is_lonlat.all() else geometries


def no_overlap(first: str, first_lonlat: np.ndarray, second: str, lonlat: np.ndarray) -> RsxError:
    """The error for two inputs that should cover the same ground and do not."""
    return RsxError(
        f"{first} ({describe_extent(first_lonlat)}) does not overlap "
        f"{second} ({describe_extent(lonlat)}). Check the CRS, and whether the axes are swapped."
    )


def layer_options(path: str, osm: tuple[str, str]) -> list[dict[str, str]]:
    """What to ask pyogrio for, for each layer with geometry."""
    import pyogrio

    if storage.suffix(path) in OSM_SUFFIXES:
        # GDAL's own node index needs positive, sorted ids, which editors' XML files lack.
        own_index = "NO" if storage.suffix(path) == ".osm" else "YES"
        return [{"layer": osm[0], "where": osm[1], "use_custom_indexing": own_index}]
    if reads := [{"layer": name} for name, kind in pyogrio.list_layers(path) if kind]:
        return reads
    raise ValueError("it has no geometry")


def _read_layers(
    path: str, osm: tuple[str, str], most: int | None, attribute_names: tuple[str, ...]
) -> list[tuple[str | None, np.ndarray, dict[str, np.ndarray]]]:
    """Return each layer's CRS, its geometries, and those of the attributes that it has."""
    import pyogrio

    if storage.suffix(path) == ".parquet":
        frame = _parquet_frame(path, most)
        attributes = {name: frame[name].to_numpy() for name in attribute_names if name in frame}
        return [(frame.crs and frame.crs.to_wkt(), frame.geometry.to_numpy(), attributes)]
    layers = []
    for options in layer_options(path, osm):
        is_osm = "where" in options
        meta, _, wkb, values = pyogrio.raw.read(
            path,
            columns=None if is_osm else list(attribute_names),
            force_2d=True,
            max_features=most,
            **options,
        )
        attributes = {} if is_osm else dict(zip(meta["fields"], values, strict=True))
        with np.errstate(invalid="ignore"):  # a NaN is reported by `placed`
            layers.append((meta["crs"], shapely.from_wkb(wkb, on_invalid="fix"), attributes))
    return layers


def _parquet_frame(path: str, most: int | None) -> Any:
    import geopandas
    import pyarrow.dataset
    import pyarrow.parquet

    if most is None or pyarrow.parquet.read_metadata(path).num_rows <= most:
        return geopandas.read_parquet(path)
    head = io.BytesIO()
    pyarrow.parquet.write_table(pyarrow.dataset.dataset(path).head(most), head)
    return geopandas.read_parquet(head)


def _single_parts(path: str, geometries: np.ndarray) -> np.ndarray:
    unusable = shapely.is_missing(geometries) | shapely.is_empty(geometries)
    if unusable.any():
        log.warning("%s: %d features have no usable geometry.", path, unusable.sum())
    # Twice, because a collection may hold multi-part geometries.
    return shapely.get_parts(shapely.get_parts(geometries[~unusable]))


def segments(lines: np.ndarray) -> np.ndarray:
    """The straight pieces of line strings, as (count, 2 ends, xy)."""
    xy, owner = shapely.get_coordinates(lines, return_index=True)
    return np.stack([xy[:-1], xy[1:]], axis=1)[owner[:-1] == owner[1:]]
