"""Ground control points: reading them, and the shift that removes the bias of RPCs."""

import csv
import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import shapely

from rsx_ray.errors import RsxError
from rsx_ray.geo import storage
from rsx_ray.geo.features import read_features
from rsx_ray.geo.grid import WGS84, on_earth, reproject
from rsx_ray.geo.scene import crs_name

_SPELLINGS = {
    "col": "col|column|pixel|sample",
    "row": "row|line",
    "x": "x|lon|long|lng|longitude|easting",
    "y": "y|lat|latitude|northing",
    "z": "z|h|height|elevation|alt|altitude",
    "id": "id|name",
    "filename": "filename|image",
}
_NEEDED = ("col", "row", "x", "y")


@dataclass(frozen=True)
class Points:
    path: str
    names: np.ndarray
    pixels: np.ndarray
    """Column and row, from the top left corner of the first pixel."""
    lonlat: np.ndarray
    heights: np.ndarray
    """As surveyed, above the ellipsoid, or NaN."""

    def where(self, keep: np.ndarray) -> Points:
        columns = self.names, self.pixels, self.lonlat, self.heights
        return Points(self.path, *(column[keep] for column in columns))


def tagged_points(path: str, file: Any) -> Points | None:
    """Those that an open raster holds itself."""
    gcps, crs = file.gcps
    if not (gcps and crs and (name := crs_name(crs.to_wkt()))):
        return None
    rows = np.array([(p.col, p.row, p.x, p.y, p.z or np.nan) for p in gcps])
    lonlat = reproject(rows[:, 2:4], name, WGS84)
    return Points(path, np.array([p.id for p in gcps]), rows[:, :2], lonlat, rows[:, 4])


def read_points(path: str, crs: str | None, image: str) -> Points:
    """A file that names images gives only the points of `image`."""
    if storage.suffix(path) in (".csv", ".tsv", ".txt"):
        records, crs = _table(path), crs_name(crs or WGS84)
    else:
        records, crs = _features(path, crs)
    if not records:
        raise RsxError(f"{path}: holds no control points.")
    names = {storage.stem(image), image.rpartition("/")[2], ""}
    own = {at: r for at, r in records.items() if str(r.get("filename") or "") in names}
    if not own:
        raise RsxError(f"{path}: none of its points has the filename {storage.stem(image)!r}.")
    rows = np.array(
        [[_number(path, at, r, role) for role in (*_NEEDED, "z")] for at, r in own.items()]
    )
    lonlat = reproject(rows[:, 2:4], crs, WGS84)
    if not on_earth(lonlat):
        raise RsxError(f"{path}: its x and y are not degrees. Name their CRS with --gcps-crs.")
    ids = np.array([str(record.get("id") or at) for at, record in own.items()])
    return Points(path, ids, rows[:, :2], lonlat, rows[:, 4])


def _role(name: str) -> str:
    """A unit may follow the name, as in "Height (m)" or "col_px"."""
    pattern = r"\W*({})([\s_]*[(\[].*|[\s_](px|m|deg))?\W*"
    found = (
        r for r, names in _SPELLINGS.items() if re.fullmatch(pattern.format(names), name, re.I)
    )
    return next(found, name)


def _table(path: str) -> dict[str, dict[str, Any]]:
    lines = storage.read_bytes(path).decode("utf-8-sig", "replace").splitlines()
    if any("\0" in line for line in lines[:2]):
        raise RsxError(f"{path}: is not UTF-8 text. Save it as CSV in UTF-8.")
    for delimiter in ",;\t| ":
        rows = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
        try:
            header = next((r for r in rows if set(_NEEDED) <= set(map(_role, r))), None)
            body = {f"line {rows.line_num}": [cell.strip() for cell in row] for row in rows}
        except csv.Error as error:
            raise RsxError(f"{path}: cannot be read as CSV ({error}).") from error
        if header is None:
            continue
        roles = list(map(_role, header))
        if twice := [role for role in _NEEDED if roles.count(role) > 1]:
            raise RsxError(f"{path}: several columns could be {twice[0]}. Keep one of them.")
        body = {at: row for at, row in body.items() if any(row) and row[0][:1] != "#"}
        if long := [at for at, row in body.items() if any(row[len(roles) :])]:
            raise RsxError(f"{path}: {long[0]} has more values than the header has names.")
        return {at: dict(zip(roles, row, strict=False)) for at, row in body.items()}
    raise RsxError(f"{path}: needs a header that names col, row, lon and lat (or x and y).")


def _features(path: str, crs: str | None) -> tuple[dict[str, dict[str, Any]], str]:
    frame = read_features(path, osm=("points", "1 = 1"), crs=crs)
    shapes = frame.geometry.to_numpy()
    if (shapely.get_num_coordinates(shapes) != 1).any():
        raise RsxError(f"{path}: every feature must be one point.")
    table = frame.drop(columns="geometry").astype(object)
    rows = table.where(table.notna(), None).to_dict("records")
    records, places = {}, shapely.get_coordinates(shapes, include_z=True)
    for at, (row, xyz) in enumerate(zip(rows, places, strict=True)):
        record = {"z": xyz[2]} | {_role(name): value for name, value in row.items()}
        if np.shape(record.get("ji", ())) == (2,):  # Orthority counts from the first pixel's centre
            record["col"], record["row"] = (np.asarray(record["ji"], float) + 0.5).tolist()
        records[f"feature {at + 1}"] = record | {"x": xyz[0], "y": xyz[1]}
    return records, crs_name(frame.crs.to_wkt())


def _number(path: str, at: str, record: dict[str, Any], role: str) -> float:
    value = record.get(role)
    try:
        number = float(str(value).replace(",", ".").replace("−", "-"))
    except ValueError:
        number = np.nan
    if role in _NEEDED and not np.isfinite(number):
        raise RsxError(f"{path}: {at} needs a number for {role}, not {value or ''!r}.")
    return number


def rmse(errors: np.ndarray) -> float:
    return float(np.sqrt(np.square(errors).sum(axis=1).mean()))


def leave_one_out(errors: np.ndarray) -> np.ndarray:
    """Each point's error, after the shift that the other points give."""
    return errors - (errors.sum(axis=0) - errors) / (len(errors) - 1)
