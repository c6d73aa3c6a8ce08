"""The folder of a sample set that is cut from scenes: what it holds, and how that is replaced."""

import json
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import shapely

from rsx_ray.errors import RsxError
from rsx_ray.geo import storage
from rsx_ray.geo.antimeridian import split_geometries
from rsx_ray.geo.grid import WGS84, Window, extent, outline, reproject
from rsx_ray.geo.outputs import Output
from rsx_ray.tasks.waste.chips.sites import POINT_RADIUS_M, Site, disc, join_outline
from rsx_ray.tasks.waste.sets import OTHER, Chip, bounds_of, manifest_row, site_decisions
from rsx_ray.tasks.waste.tables import FORMAT_VERSION, MANIFEST, Row, read_table, write_table

CARD, CANDIDATES = "set.json", "candidates.geojson"
CHIPS, VIEWS, PARTS = "chips", "views", "parts"
OWN_FILE = re.compile(rf"{CHIPS}/[0-9a-f]{{20}}\.tif|{VIEWS}/[0-9a-f]{{20}}\.jpg")
Cells = dict[str, Any]


@dataclass(frozen=True)
class Style:
    """What all chips of a set have in common."""

    size_px: int
    resolution_m: float
    equalise: bool

    @property
    def side_m(self) -> float:
        return round(self.size_px * self.resolution_m, 6)

    @classmethod
    def of(cls, row: Row) -> Style | None:
        size_px, side_m = row.number("size_px"), row.number("side_m")
        if not size_px or not side_m:
            return None
        return cls(int(size_px), round(side_m / size_px, 6), row.flag("equalised"))

    def cells(self, folder: str, name: str, window: Window, site: Site | None, view: str) -> Cells:
        """A chip's row of the manifest."""
        bounds = tuple(extent(window.outline()).round(6).tolist())
        label = site.label if site else OTHER
        place: Cells = {"crs": window.grid.crs, "bounds": bounds, "side_m": self.side_m}
        chip = Chip(f"{folder}/{CHIPS}/{name}", label, equalised=self.equalise, **place)
        centre = np.round(site.outline.centroid.coords[0], 7).tolist() if site else (None, None)
        return manifest_row(folder, chip) | {
            "size_px": self.size_px,
            "site": site and site.name,
            "decision": site and site.decision,
            "score": site and site.score,
            "site_lon": centre[0],
            "site_lat": centre[1],
            "site_area_m2": site and site.area_m2,
            "view": view and f"{VIEWS}/{view}",
        }


@dataclass(frozen=True)
class Contents:
    sites: dict[str, Site]
    rows: dict[str, list[Row]]
    """By site. Those of the background are under the empty name."""

    @classmethod
    def read(cls, folder: str) -> Contents:
        table = read_table(f"{folder}/{MANIFEST}")
        if table and not {"site", "decision"} <= table[0].cells.keys():
            raise RsxError(f"{folder}/{MANIFEST}: lacks its site or decision column. Restore it.")
        rows: dict[str, list[Row]] = {"": []}
        for row in table:
            rows.setdefault(row.text("site"), []).append(row)
        outlines = _outlines(f"{folder}/{CANDIDATES}")
        sites = {
            name: _site(rows[name][0], outlines.get(name), decision)
            for name, decision in site_decisions(table).items()
        }
        return cls(sites, rows)

    def style(self) -> Style | None:
        return next(filter(None, (Style.of(r) for own in self.rows.values() for r in own)), None)


def footprint(row: Row) -> Any:
    """A chip's ground in WGS 84. Empty for a row with no place."""
    bounds = bounds_of(row)
    return shapely.Polygon(
        reproject(outline(np.array(bounds)), row.text("crs"), WGS84) if bounds else None
    )


def _site(row: Row, shape: Any, decision: str) -> Site:
    area_m2 = row.number("site_area_m2")
    if shape is None:
        lon, lat = row.number("site_lon"), row.number("site_lat")
        if lon is None or lat is None:
            raise row.wrong("site_lon" if lon is None else "site_lat", "the site's centre")
        shape = disc(lon, lat, math.sqrt(area_m2 / math.pi) if area_m2 else POINT_RADIUS_M)
    return Site(row.text("site"), row.text("label"), shape, area_m2, row.number("score"), decision)


def _outlines(path: str) -> dict[str, Any]:
    try:
        features = storage.read_json(path)["features"] if storage.exists(path) else []
        return {
            f["properties"]["site"]: join_outline(shapely.geometry.shape(f["geometry"]))
            for f in features
        }
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise RsxError(f"{path}: is not as it was written. Restore or remove it.") from error


def claim(output: Output) -> None:
    """Make the output a sample set with no chips yet, unless it is one."""
    directory = output.directory
    names = CARD, MANIFEST, CANDIDATES, CHIPS, VIEWS, PARTS
    is_set = "legend" in output.read_metadata(CARD)
    if is_set:
        output.adopt(output.owner, names)
    output.claim(names)
    if not is_set:
        output.remove([MANIFEST, CANDIDATES])
        output.claim(names)
        write_legend(directory, {})
    read_legend(directory)
    if not storage.exists(f"{directory}/{MANIFEST}"):  # or the subfolders would pass for labels
        write_table(f"{directory}/{MANIFEST}", [])


def read_legend(folder: str) -> dict[str, str]:
    path = f"{folder}/{CARD}"
    if not storage.exists(path):
        raise RsxError(f"{folder}: has no {CARD}. Give the --out folder of `rsx waste chips`.")
    card = storage.read_json(path)
    if (
        not isinstance(card, dict)
        or card.get("format_version") != FORMAT_VERSION
        or "legend" not in card
    ):
        raise RsxError(f"{path}: was not written by this version of `rsx waste chips`.")
    return card["legend"]


def write_legend(folder: str, legend: Mapping[str, str]) -> None:
    storage.write_json(f"{folder}/{CARD}", {"format_version": FORMAT_VERSION, "legend": legend})


def write_candidates(folder: str, sites: Iterable[Site]) -> None:
    sites = list(sites)
    outlines = split_geometries(np.array([site.outline for site in sites], object))
    features = [
        {
            "type": "Feature",
            "properties": {k: v for k, v in vars(site).items() if k not in ("name", "outline")}
            | {"site": site.name},
            "geometry": shapely.orient_polygons(geometry).__geo_interface__,
        }
        for site, geometry in zip(sites, outlines, strict=True)
    ]
    collection = {"type": "FeatureCollection", "format_version": FORMAT_VERSION}
    text = json.dumps(collection | {"features": features})
    storage.write_bytes(f"{folder}/{CANDIDATES}", text.encode())


def publish(
    folder: str, earlier: Contents, cut: Sequence[tuple[Site, list[Cells]]], background: list[Cells]
) -> tuple[list[Site], list[Cells]]:
    """Replace the lists of sites and chips. Decisions made since `earlier` was read count too."""
    now = Contents.read(folder)
    sites = {site.name: (site, rows) for site, rows in cut}
    for name, site in now.sites.items():
        was = earlier.sites[name].decision if name in earlier.sites else ""
        if site.decision != was:
            own = sites[name][1] if name in sites else [row.cells for row in now.rows[name]]
            sites[name] = site, own
    ranked = sorted(sites.values(), key=lambda each: (-(each[0].score or 0), each[0].name))
    rows = [cells | {"decision": site.decision} for site, own in ranked for cells in own]
    write_candidates(folder, [site for site, _ in ranked])
    write_table(f"{folder}/{MANIFEST}", rows + background)
    return [site for site, _ in ranked], rows + background
