"""Vector files as tables, for jobs that must hand every attribute back."""

import io
import posixpath
import tempfile
from pathlib import Path
from typing import Any

import geopandas
import numpy as np
import pandas as pd
import pyarrow as pa
import pyogrio
import shapely
from pyogrio.errors import DataLayerError, DataSourceError

from rsx_ray.errors import RsxError
from rsx_ray.geo import geojson, storage
from rsx_ray.geo.antimeridian import get_x_period, split_geometries
from rsx_ray.geo.scene import crs_name
from rsx_ray.geo.vectors import layer_options, opened, placed

DRIVERS = {".geojson": "GeoJSON", ".gpkg": "GPKG", ".parquet": "", ".shp": "ESRI Shapefile"}
SHAPEFILE_SUFFIXES = ".dbf", ".shx", ".prj", ".cpg"
FID = "fid"
# Without these, one missing value would turn a whole column into floats or objects.
_NULLABLE = {
    pa.bool_(): pd.BooleanDtype(),
    pa.int16(): pd.Int16Dtype(),
    pa.int32(): pd.Int32Dtype(),
    pa.int64(): pd.Int64Dtype(),
}


def read_features(
    path: str, *, osm: tuple[str, str], layer: str | None = None, crs: str | None = None
) -> geopandas.GeoDataFrame:
    """One layer, indexed by feature number. `osm` and `crs` are as for `read_vectors`."""
    types = {"types_mapper": _NULLABLE.get}
    with opened(path) as local:
        if storage.suffix(path) == ".parquet":
            frame = geopandas.read_parquet(local, to_pandas_kwargs=types)
            frame = frame.reset_index(drop=not any(frame.index.names))
        else:
            frame = pyogrio.read_dataframe(
                local,
                **_one_layer(path, layer_options(local, osm), layer),
                fid_as_index=True,
                on_invalid="fix",
                use_arrow=True,
                arrow_to_pandas_kwargs=types,
            )
            geojson.require_all_read(path, local, frame.geometry.to_numpy())
            numbers = frame.index.to_numpy(int)
            is_count = any((numbers == np.arange(len(frame)) + first).all() for first in (0, 1))
            if not is_count and not {FID, "id", "osm_id"} & set(frame.columns):
                frame.insert(0, FID, numbers)
    geometries = frame.geometry.to_numpy()
    present = geometries[shapely.get_num_coordinates(geometries) > 0]
    stated = frame.crs and frame.crs.to_wkt()
    found = placed(path, [(stated, present)], crs).crs
    if not stated or (len(present) and found != crs_name(stated)):
        frame = frame.set_crs(found, allow_override=True)
    return frame if frame.geometry.name == "geometry" else frame.rename_geometry("geometry")


def _one_layer(path: str, layers: list[dict[str, str]], name: str | None) -> dict[str, str]:
    named = [options for options in layers if name in (None, options["layer"])]
    if len(named) != 1:
        names = ", ".join(options["layer"] for options in layers)
        raise RsxError(f"{path}: choose one of its layers with --layer: {names}.")
    return named[0]


def require_format(path: str) -> None:
    if storage.suffix(path) not in DRIVERS or storage.is_folder(path):
        raise RsxError(f"{path}: --out must name a file ending in {', '.join(DRIVERS)}.")


def write_features(frame: geopandas.GeoDataFrame, path: str, *, layer: str | None = None) -> None:
    """Write `frame` in the format that the suffix names, whole or not at all.

    With `layer`, an existing GeoPackage keeps all its other layers and tables.
    """
    driver = DRIVERS[storage.suffix(path)]
    if driver == "GeoJSON" and not frame.crs.to_authority():
        raise RsxError(f"{path}: GeoJSON cannot state this CRS, which has no code. Use .gpkg.")
    if frame.crs and get_x_period(frame.crs.to_wkt()) == 360:
        frame = frame.set_geometry(split_geometries(frame.geometry.to_numpy()), crs=frame.crs)
    options = {"driver": driver, "layer": layer or storage.stem(path), "use_arrow": True}
    if driver == "GPKG" and FID in frame and not _is_key(frame[FID]):
        options["FID"] = "feature_number"
    # Through memory where it can be, because GDAL does not report a disk that fills as it closes.
    file = io.BytesIO()
    try:
        if storage.suffix(path) == ".shp":
            folder, name = posixpath.split(path)
            with storage.publishing(folder, seal=name) as draft:
                pyogrio.write_dataframe(frame, draft / name, **options)
            return
        if layer and storage.exists(path):
            file.write(_replace_layer(frame, path, options))
        elif driver:
            pyogrio.write_dataframe(frame, file, **options)
        else:
            frame.to_parquet(file, index=False)
    except (DataSourceError, DataLayerError, pa.ArrowException) as error:
        cause = str(error).rstrip(".")
        raise RsxError(
            f"{path}: cannot hold these features ({cause}). Try another format."
        ) from error
    storage.write_bytes(path, file.getvalue())


def list_layers(path: str) -> list[str]:
    with opened(path) as local_path:
        return pyogrio.list_layers(local_path)[:, 0].tolist()


def _replace_layer(frame: geopandas.GeoDataFrame, path: str, options: dict[str, Any]) -> bytes:
    """Return the contents of the GeoPackage `path` with `frame` as one of its layers."""
    if storage.exists(f"{path}-wal"):  # SQLite would apply that log to the new file
        raise RsxError(f"{path}: is open in another program. Close it, or give another --out.")
    with tempfile.TemporaryDirectory() as scratch:
        copy = Path(scratch, "copy.gpkg")
        copy.write_bytes(storage.read_bytes(path))
        pyogrio.write_dataframe(frame, copy, **options)
        if pyogrio.read_info(copy, layer=options["layer"])["features"] != len(frame):
            raise RsxError(f"{path}: could not be written in {scratch}. Free some space there.")
        return copy.read_bytes()


def _is_key(column: pd.Series) -> bool:
    return pd.api.types.is_integer_dtype(column) and column.is_unique and not column.hasnans
