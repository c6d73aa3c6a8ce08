"""Where GDAL's GeoJSON driver needs a hand: it skips some features silently, and reads ahead."""

import json
import mmap
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import shapely

from rsx_ray.errors import RsxError
from rsx_ray.geo import storage

SUFFIXES = frozenset({".geojson", ".json"})
_FIRST_PASS = "OGR_GEOJSON_MAX_FEATURES_FIRST_PASS"
_TAIL_BYTES = 4096


def require_all_read(path: str, local: str, geometries: np.ndarray) -> None:
    """`geometries` are what GDAL gave for the whole file, of which `local` is a copy."""
    if storage.suffix(path) not in SUFFIXES:
        return
    read = np.count_nonzero(~shapely.is_missing(geometries))
    with open(local, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as text:
        if sum(1 for _ in re.finditer(rb'coordinates\\?"', text)) <= read:
            return
        try:
            members = {key.lower(): value for key, value in json.loads(text[:]).items()}
        except ValueError:  # one feature a line, or not UTF-8
            return
    features = members.get("features") or []
    for number, feature in enumerate(features if len(features) > len(geometries) else (), 1):
        kind = feature.get("type") if isinstance(feature, dict) else None
        if kind != "Feature":
            found = f"has the type {str(kind)[:30]!r}" if kind else "has no type"
            raise RsxError(
                f"{path}: feature {number} {found}, so {len(features) - len(geometries):,} of "
                f'{len(features):,} would be lost. Give each "type": "Feature" and a "geometry".'
            )
    if not read and any(isinstance(f, dict) and f.get("geometry") for f in features):
        raise RsxError(
            f"{path}: none of its geometries can be read. Each must be a JSON object, and its "
            "coordinates numbers without quotes."
        )


@contextmanager
def looking_ahead(local: str, features: int | None) -> Iterator[None]:
    """Have GDAL open a file from so many features, and not all, unless its CRS comes after them."""
    import pyogrio

    before = pyogrio.get_gdal_config_option(_FIRST_PASS)
    if features and storage.suffix(local) in SUFFIXES and os.path.isfile(local):
        with open(local, "rb") as file:
            file.seek(max(os.path.getsize(local) - _TAIL_BYTES, 0))
            if b'"crs"' not in file.read():
                pyogrio.set_gdal_config_options({_FIRST_PASS: features})
    try:
        yield
    finally:
        pyogrio.set_gdal_config_options({_FIRST_PASS: before})
