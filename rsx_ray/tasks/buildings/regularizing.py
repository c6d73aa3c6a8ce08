"""The fitter alone, on anyone's polygons. Every feature that comes in goes out."""

import logging
import math
import posixpath
from functools import partial
from typing import Any

import geopandas
import numpy as np
import pandas as pd
import shapely

from rsx_ray.errors import RsxError
from rsx_ray.geo import storage
from rsx_ray.geo.features import (
    FID,
    SHAPEFILE_SUFFIXES,
    list_layers,
    read_features,
    require_format,
    write_features,
)
from rsx_ray.geo.outputs import FileOutput, resolve_links
from rsx_ray.geo.scene import crs_name
from rsx_ray.geo.vectors import VECTOR_SUFFIXES
from rsx_ray.shapes.outlines import fit_outlines
from rsx_ray.shapes.overlaps import without_overlaps
from rsx_ray.shapes.priors import FREE, SHAPES
from rsx_ray.shapes.tolerance import estimate_tolerance
from rsx_ray.tasks.buildings.footprints import (
    OSM_BUILDINGS,
    polygon_parts,
    reprojected,
    require_polygons,
    sites,
)
from rsx_ray.tasks.pairing import result_files

log = logging.getLogger(__name__)

ID_COLUMNS = ("id", "osm_id", "osm_way_id", FID, "objectid")
LAYER_SUFFIX = "_regularized"
SHAPEFILE_NAME_LENGTH = 10
TRIMMED = 0.25
IDS_SHOWN = 20
NOTES = {
    "repaired": "were invalid, and were repaired",
    "multipart": "have several parts, each fitted on its own",
    "no_area": "enclose no area, and have no outline",
    "trimmed": f"lost over {TRIMMED:.0%} of their area to neighbours",
    "covered": "lie under others, and have no outline",
}


def regularize(
    paths: storage.Paths,
    out: str,
    tolerance_m: float | None,
    layer: str | None,
    crs: str | None,
    *,
    overwrite: bool = False,
) -> dict[str, Any]:
    if tolerance_m is not None and not 0 < tolerance_m < math.inf:
        raise RsxError(f"--tolerance must be a positive number of metres, not {tolerance_m}.")
    require_format(out)
    files = result_files(paths, "buildings.geojson", VECTOR_SUFFIXES)
    is_in_place = resolve_links(out) in map(resolve_links, files)
    output_layer = storage.stem(out) if storage.suffix(out) == ".gpkg" else None
    if output_layer and is_in_place:
        originals = [name for name in list_layers(out) if not name.endswith(LAYER_SUFFIX)]
        layer = layer or (originals[0] if len(originals) == 1 else None)
        output_layer = f"{layer}{LAYER_SUFFIX}"
    frame, ids = _read(files, layer, crs)
    given = frame.geometry.to_numpy()
    parts, owner = polygon_parts(given)
    require_polygons(files[0], given, parts)
    output = _open_output(out, output_layer, files, frame.columns, overwrite=overwrite)

    outlines, names, kept, tolerance_m = _fitted(parts, crs_name(frame.crs.to_wkt()), tolerance_m)
    geometries, shapes = _gathered(outlines, names, owner, given)
    counts = np.bincount(owner, minlength=len(given))
    has_outline = shapely.get_dimensions(geometries) == 2
    notes = {
        "repaired": ~shapely.is_valid(given) & (counts > 0),
        "multipart": counts > 1,
        "no_area": counts == 0,
        "trimmed": has_outline & np.isin(np.arange(len(given)), owner[kept < 1 - TRIMMED]),
        "covered": ~has_outline & (counts > 0),
    }
    column = "fitted_shape" if "shape" in frame.columns.str.lower() else "shape"
    frame[column] = pd.array(shapes, "string")
    with output:
        output.claim([output.name])
        write_features(
            frame.set_geometry(geometries, crs=frame.crs), resolve_links(out), layer=output_layer
        )

    noted = {note: ids[chosen].tolist() for note, chosen in notes.items()}
    for note, found in noted.items():
        if found:
            listed = ", ".join(map(str, found[:IDS_SHOWN]))
            more = " and more: --json lists all" if len(found) > IDS_SHOWN else ""
            log.warning("These features %s: %s%s.", NOTES[note], listed, more)
    return {
        "out": out,
        **({"layer": output_layer} if output_layer else {}),
        "features": len(frame),
        "tolerance_m": tolerance_m,
        "shapes": {name: int((shapes == name).sum()) for name in (*SHAPES, FREE)},
        "noted": noted,
    }


def _open_output(
    path: str, layer: str | None, input_paths: list[str], columns: pd.Index, *, overwrite: bool
) -> FileOutput:
    """Return the checked output. In a GeoPackage, only `layer` will be replaced."""
    stem = storage.stem(path)
    is_replaceable = partial(_is_regularized, layer=layer, input_columns=columns)
    output = FileOutput(path, "set of regularized outlines", is_replaceable, overwrite=overwrite)
    output.protect_inputs(() if layer else input_paths)
    suffixes = SHAPEFILE_SUFFIXES if storage.suffix(path) == ".shp" else ()
    names = [output.name, *(stem + suffix for suffix in suffixes)]
    output.adopt(output.owner, names)
    output.check(names)
    return output


def _is_regularized(path: str, layer: str | None, input_columns: pd.Index) -> bool:
    """Return whether the file's `layer` is absent, or is `input_columns` and a column of shapes."""
    if layer and layer.lower() not in map(str.lower, list_layers(path)):
        return True
    frame = read_features(path, osm=OSM_BUILDINGS, layer=layer)
    known_names = {name[:SHAPEFILE_NAME_LENGTH] for name in (*input_columns, FID)}
    added = [name for name in frame if name[:SHAPEFILE_NAME_LENGTH] not in known_names]
    if added not in (["shape"], ["fitted_shape"], ["fitted_sha"]):
        return False
    return bool(frame[added[0]].dropna().isin([*SHAPES, FREE]).all())


def _read(
    files: list[str], layer: str | None, crs: str | None
) -> tuple[geopandas.GeoDataFrame, np.ndarray]:
    """All the features in the first file's CRS, and what each is called in messages."""
    frames = [read_features(file, osm=OSM_BUILDINGS, layer=layer, crs=crs) for file in files]
    ids = []
    for file, frame in zip(files, frames, strict=True):
        own = pd.Series(frame.index.to_numpy(object), frame.index, object)
        for column in reversed([c for name in ID_COLUMNS for c in frame if c.lower() == name]):
            own = own.mask(frame[column].notna(), frame[column].astype(object))
        ids += [f"{posixpath.basename(file)}:{i}" if files[1:] else i for i in own.tolist()]
    joined = pd.concat([frame.to_crs(frames[0].crs) for frame in frames], ignore_index=True)
    return joined, np.fromiter(ids, object)


def _fitted(
    polygons: np.ndarray, crs: str, tolerance_m: float | None
) -> tuple[np.ndarray, np.ndarray, np.ndarray, float]:
    """Outlines in `crs`, their shapes, the share of each that neighbours left, the tolerance."""
    groups, metres = list(sites(polygons, crs)), polygons.copy()
    for members, metric in groups:
        metres[members] = reprojected(polygons[members], crs, metric)
    tolerance_m = tolerance_m or estimate_tolerance(metres)
    outlines, names = fit_outlines(metres, tolerance_m)
    kept = np.ones(len(polygons))
    for members, metric in groups:
        # The smaller of two neighbours wins, so that a shed inside a yard's outline survives.
        areas = shapely.area(outlines[members])
        apart = without_overlaps(outlines[members], -areas)
        np.divide(shapely.area(apart), areas, out=areas, where=areas > 0)
        outlines[members], kept[members] = reprojected(apart, metric, crs), areas
    return outlines, names, kept, tolerance_m


def _gathered(
    outlines: np.ndarray, names: np.ndarray, owner: np.ndarray, given: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each feature's geometry and shape. Points and lines pass as they came."""
    geometries = np.where(shapely.get_dimensions(given) < 2, given, np.array(None))
    shapes = np.full(len(given), None)
    left = ~shapely.is_empty(outlines)
    outlines, names, owner = outlines[left], names[left], owner[left]
    alone = np.bincount(owner)[owner] == 1
    geometries[owner[alone]], shapes[owner] = outlines[alone], np.where(alone, names, FREE)
    if not alone.all():
        shapely.multipolygons(outlines[~alone], indices=owner[~alone], out=geometries)
    return geometries, shapes
