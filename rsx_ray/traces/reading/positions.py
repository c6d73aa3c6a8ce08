"""Where rows lie, in WGS 84."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import shapely
from pyproj import CRS

from rsx_ray.errors import RsxError
from rsx_ray.geo.grid import WGS84, reproject
from rsx_ray.traces.reading.datums import to_wgs84
from rsx_ray.traces.reading.options import Reading
from rsx_ray.traces.reading.raw import Raw
from rsx_ray.traces.reading.values import numbers, text

SAMPLE_ROWS = 5000


def with_points(raw: Raw) -> tuple[Raw, np.ndarray | int]:
    """A row for each point of polylines or geometries, and its number along its polyline."""
    others = dict(raw.columns)
    if role := next((role for role in ("geometry", "latlon") if role in others), None):
        values = others.pop(role)
        stored = values.to_numpy(zero_copy_only=False)
        if any(isinstance(v, bytes) and v[:1] in (b"\0", b"\1", b"0") for v in stored[:100]):
            shapes = shapely.from_wkb(stored, on_invalid="ignore")
        else:
            shapes = shapely.from_wkt(text(values).to_pandas().fillna(""), on_invalid="ignore")
        x, y = (pa.array(np.asarray(get(shapes))) for get in (shapely.get_x, shapely.get_y))
        return replace(
            raw, columns=others | ({"x": y, "y": x} if role == "latlon" else {"x": x, "y": y})
        ), 0
    if "polyline" not in others:
        return raw, 0

    lines = others.pop("polyline")
    if not pa.types.is_nested(lines.type):
        inner = pc.utf8_trim(pc.replace_substring(text(lines).fill_null(""), " ", ""), "[]")
        points = pc.split_pattern(pc.if_else(pc.equal(inner, ""), None, inner), "],[")
        pairs = pc.split_pattern(points.flatten(), ",")
    else:
        points, pairs = lines, lines.flatten()
    row = pc.list_parent_indices(points).to_numpy()
    whole = pc.if_else(pc.greater_equal(pc.list_value_length(pairs), 2), pairs, None)
    found = {role: values.take(row) for role, values in others.items()}
    found |= {"lon": pc.list_element(whole, 0), "lat": pc.list_element(whole, 1)}
    if "trip" not in found:  # a polyline is a trip, and its first point tells it from others
        starts = np.searchsorted(row, row)
        found["trip"] = pc.binary_join_element_wise(
            *(text(found[r]) for r in ("lon", "lat")), " "
        ).take(starts)
    empty = Counter({"empty polyline": len(lines) - len(np.unique(row))})
    along = np.arange(len(row)) - np.searchsorted(row, row)
    return replace(raw, columns=found, dropped=raw.dropped + empty, decimal_comma=False), along


def lonlat(raw: Raw, how: Reading) -> tuple[np.ndarray, np.ndarray, dict[str, np.ndarray]]:
    """Longitudes, latitudes, and the unusable rows by reason."""
    named = "lon" in raw.columns
    x, y = (
        numbers(raw.columns[role], decimal_comma=raw.decimal_comma)
        for role in (("lon", "lat") if named else ("x", "y"))
    )
    for role, negative, axis in (("ew", "W", 0), ("ns", "S", 1)):
        if role in raw.columns:
            turned = np.asarray(pc.equal(text(raw.columns[role]), negative).fill_null(False))
            x, y = (
                np.where(turned, -np.abs(v), v) if i == axis else v for i, v in enumerate((x, y))
            )
    faults = {
        "no position": ~(np.isfinite(x) & np.isfinite(y)),
        "position 0, 0": (x == 0) & (y == 0),
    }
    sample = np.flatnonzero(~(faults["no position"] | faults["position 0, 0"]))[:SAMPLE_ROWS]
    crs = _crs(x[sample], y[sample], raw.crs, how.crs, named) if len(sample) else WGS84
    if crs != WGS84:
        x, y = reproject(np.column_stack([x, y]), crs, WGS84).T.copy()
    faults["position not on Earth"] = ~((np.abs(y) <= 90) & (x >= -180) & (x <= 360))
    with np.errstate(invalid="ignore"):
        return *to_wgs84(np.where(x >= 180, x - 360, x), y, how.datum), faults


def _crs(x: np.ndarray, y: np.ndarray, stated: str | None, given: str | None, named: bool) -> str:
    typical_x, typical_y = np.median(np.abs(x)), np.median(np.abs(y))
    like_degrees = typical_x <= 360 and typical_y <= 180
    example = f"({x[len(x) // 2]:.9g}, {y[len(y) // 2]:.9g})"
    # A projected --crs is for other inputs when these columns are plainly in degrees.
    if given and named and like_degrees and not CRS(given).is_geographic:
        given = None
    crs = stated or given
    if crs and not CRS(crs).is_geographic:
        return crs
    if like_degrees and typical_y > 90:
        raise RsxError(
            f"positions such as {example} have a latitude over 90, so the axes seem swapped. "
            "Give --columns with lon and lat the other way round, or latlon for a geometry."
        )
    # Columns called x and y that wander over half the globe are not degrees.
    if not like_degrees or (not crs and not named and np.ptp(np.percentile(y, (10, 90))) > 45):
        raise RsxError(
            f"positions such as {example} are not degrees. "
            "Give their CRS with --crs, such as EPSG:32633, or save them as decimal degrees."
        )
    return crs or WGS84
