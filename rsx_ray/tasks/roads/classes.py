"""Which features of OpenStreetMap and Overture data count as roads."""

import json
from collections.abc import Collection
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import shapely
from shapely.affinity import scale
from shapely.ops import substring

from rsx_ray.geo.vectors import AttributeFilter

_THROUGH = ("motorway", "trunk", "primary", "secondary", "tertiary")
_LOCAL = ("unclassified", "residential", "living_street", "service", "road", "busway")
_STREETS = (*_THROUGH, *(f"{name}_link" for name in _THROUGH), *_LOCAL)
_NOT_ROADS = (
    *("footway", "path", "steps", "cycleway", "bridleway", "corridor", "platform", "elevator"),
    *("proposed", "planned", "abandoned", "razed", "demolished", "no"),
)
_NOT_STREETS = (*_NOT_ROADS, "pedestrian", "construction")
_MINOR_SERVICES = ("driveway", "parking_aisle")
_COVER_KEYS = ("tunnel", "covered", "indoor")
_OTHER_NETWORK_KEYS = ("railway", "waterway", "aerialway", "route", "barrier", "power")
_FALSE_VALUES = ("", "no", "f", "false", "0", "0.0", "nan", "none")
_OVERTURE_HIDDEN = frozenset(
    {"is_tunnel", "is_covered", "is_indoor", "is_under_construction", "is_abandoned"}
    | set(_MINOR_SERVICES)
)
_OVERTURE_RULES = ("road_flags", "subclass_rules")
_COLUMNS = (
    *("subtype", "class", "subclass", *_OVERTURE_RULES),
    *("highway", "fclass", "service", "location", *_COVER_KEYS, *_OTHER_NETWORK_KEYS),
)


def _match_tag(key: str, value_pattern: str) -> str:
    return f"""other_tags LIKE '%"{key}"=>"{value_pattern}"%'"""


_HIDDEN_TAGS = (
    *(f"({_match_tag(key, '%')} AND NOT {_match_tag(key, 'no')})" for key in _COVER_KEYS),
    *(_match_tag("service", value) for value in _MINOR_SERVICES),
    _match_tag("location", "underground"),
    _match_tag("level", "-%"),
)
OSM_ROADS = (
    "lines",
    f"highway IN {_STREETS} AND (other_tags IS NULL OR NOT ({' OR '.join(_HIDDEN_TAGS)}))",
)
# Tunnels, driveways and tracks count: a road is not missing if it is mapped as one of them.
OSM_MAPPED = "lines", f"highway IS NOT NULL AND highway NOT IN {_NOT_ROADS}"


def _select_roads(table: pd.DataFrame, geometries: np.ndarray, *, visible_only: bool) -> np.ndarray:
    """Drop what the attributes mark as not a road. Unknown values are the user's own, and stay."""

    if table.empty:
        return geometries

    def has_value(column: str, values: Collection[str]) -> np.ndarray:
        if column not in table:
            return np.zeros(len(table), bool)
        return table[column].map(str).str.lower().isin(values).to_numpy(bool, copy=True)

    def is_set(column: str) -> np.ndarray:
        if column not in table:
            return np.zeros(len(table), bool)
        return table[column].notna().to_numpy() & ~has_value(column, _FALSE_VALUES)

    excluded_classes = _NOT_STREETS if visible_only else _NOT_ROADS
    is_overture = has_value("subtype", ("road",))
    excluded = has_value("subtype", ("rail", "water"))
    excluded |= is_overture & has_value("class", excluded_classes)
    excluded |= has_value("highway", excluded_classes) | has_value("fclass", excluded_classes)
    if "highway" in table:
        excluded |= ~is_set("highway") & np.any([*map(is_set, _OTHER_NETWORK_KEYS)], axis=0)
    if not visible_only:
        return geometries[~excluded]

    excluded |= is_overture & (
        has_value("class", ("track",)) | has_value("subclass", _MINOR_SERVICES)
    )
    excluded |= (is_set("highway") | is_set("fclass")) & (
        np.any([*map(is_set, _COVER_KEYS)], axis=0)
        | has_value("location", ("underground",))
        | has_value("service", _MINOR_SERVICES)
    )
    geometries = geometries.copy()
    rules = table.reindex(columns=_OVERTURE_RULES)
    has_rules = is_overture & ~excluded & rules.notna().any(axis=1).to_numpy()
    for index, cells in zip(np.flatnonzero(has_rules), rules.to_numpy()[has_rules], strict=True):
        ranges = sorted(span for cell in cells for span in _get_hidden_ranges(cell))
        if ranges and isinstance(geometries[index], shapely.LineString):
            geometries[index] = _remove_ranges(geometries[index], ranges)
            excluded[index] = geometries[index].is_empty
    return geometries[~excluded]


def _get_hidden_ranges(cell: Any) -> list[tuple[float, float]]:
    """Return the fractions of a segment's length that a list of Overture rules hides."""
    rules = json.loads(cell) if isinstance(cell, str) and cell else cell
    ranges = []
    for rule in rules if isinstance(rules, list | np.ndarray) else ():
        values = rule.get("values")
        if _OVERTURE_HIDDEN.intersection([rule.get("value")] if values is None else values):
            start, end = (0, 1) if rule.get("between") is None else rule["between"]
            ranges.append((start, end))
    return ranges


def _remove_ranges(line: Any, ranges: list[tuple[float, float]]) -> Any:
    """Return `line` without the sorted `ranges`, which are fractions of its ground length."""
    latitude = line.coords[0][1]
    x_scale = np.cos(np.radians(latitude)) if abs(latitude) < 90 else 1
    isometric = scale(line, x_scale, origin=(0, 0))
    parts = []
    position = 0.0
    for start, end in [*ranges, (1, 1)]:
        if start > position:
            parts.append(substring(isometric, position, start, normalized=True))
        position = max(position, end)
    lines = shapely.MultiLineString([part for part in parts if part.length])
    return scale(lines, 1 / x_scale, origin=(0, 0))


VISIBLE_ROADS = AttributeFilter(_COLUMNS, partial(_select_roads, visible_only=True))
MAPPED_ROADS = AttributeFilter(_COLUMNS, partial(_select_roads, visible_only=False))
