"""Sample sets: labelled chips, listed by a manifest, a user's own table or their folders."""

import glob
import logging
import posixpath
import re
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cache
from itertools import takewhile
from typing import Any

import numpy as np
import shapely

from rsx_ray.errors import RsxError
from rsx_ray.geo import storage
from rsx_ray.geo.grid import WGS84, extent, on_earth, reproject
from rsx_ray.geo.scene import RASTER_SUFFIXES, crs_name, inspect_scenes
from rsx_ray.tasks.waste.pixels import read_chip as read_chip
from rsx_ray.tasks.waste.tables import FORMAT_VERSION as FORMAT_VERSION
from rsx_ray.tasks.waste.tables import MANIFEST as MANIFEST
from rsx_ray.tasks.waste.tables import Row, read_table, write_table

log = logging.getLogger(__name__)

WASTE, OTHER = "waste", "other"
KEEP, REJECT = "keep", "reject"
DECISIONS = {"": "", KEEP: KEEP, "kept": KEEP, REJECT: REJECT, "rejected": REJECT}
SIDES = ("west", "south", "east", "north")
_SPLITS = {"train": "train", "training": "train", "test": "test", "testing": "test"}
_SPLITS |= dict.fromkeys(("val", "valid", "validation"), "val")
_LABEL = re.compile(r"(\w+_)?(label|class|category)(_?name)?")
_TABLES = frozenset({".csv", ".tsv", ".txt"})


@dataclass(frozen=True)
class Chip:
    path: str
    label: str
    generated: bool = False
    split: str = ""
    """train, val, or empty for a chip that may go to either."""
    equalised: bool = False
    crs: str = ""
    bounds: tuple[float, float, float, float] | None = None
    side_m: float | None = None


def read_set(paths: storage.Paths, *, label: str | None = None) -> list[Chip]:
    """The chips of manifests, tables, image folders and globs, in a fixed order.

    `label` replaces their own labels. A `test` split within a set is left out.
    """
    chips: dict[str, Chip] = {}
    for path in storage.absolute_all(paths):
        if storage.is_folder(path) and storage.exists(f"{path}/{MANIFEST}"):
            path = f"{path}/{MANIFEST}"
        found = _listed(path, label) if storage.suffix(path) in _TABLES else _in_folders(path)
        found = [chip for chip in found if chip.split != "test"]
        if not found:
            raise RsxError(
                f"{path}: holds no chips outside a test split. Give a folder of images, a folder "
                f"with a subfolder for each label, or a {MANIFEST}."
            )
        for chip in found:
            name = label or (chip.label.lower() if chip.label.lower() in (WASTE, OTHER) else None)
            chips.setdefault(chip.path, replace(chip, label=name or chip.label))
    if not chips:
        raise RsxError("No chips given.")
    with ThreadPoolExecutor(storage.TRANSFERS) as pool:
        return list(pool.map(_with_place, chips.values()))


def write_manifest(folder: storage.PathLike, chips: Iterable[Chip]) -> None:
    folder = storage.absolute(folder)
    write_table(f"{folder}/{MANIFEST}", [manifest_row(folder, chip) for chip in chips])


def manifest_row(folder: str, chip: Chip) -> dict[str, Any]:
    near = storage.is_remote(chip.path) == storage.is_remote(folder)
    return {
        "file": posixpath.relpath(f"/{chip.path}", f"/{folder}") if near else chip.path,
        "label": chip.label,
        "source": "generated" if chip.generated else "real",
        "split": chip.split,
        "equalised": int(chip.equalised),
        "crs": chip.crs,
        **dict(zip(SIDES, chip.bounds or (None,) * 4, strict=True)),
        "side_m": chip.side_m,
    }


def site_decisions(rows: Iterable[Row]) -> dict[str, str]:
    """Each site's decision, which any one of its rows may hold."""
    decisions: dict[str, str] = {}
    for row in rows:
        if site := row.text("site"):
            own, earlier = row.choice("decision", DECISIONS), decisions.get(site, "")
            if own and earlier and own != earlier:
                raise row.wrong("decision", f"{earlier}, as in the other rows of site {site}")
            decisions[site] = own or earlier
    return decisions


def bounds_of(row: Row) -> tuple[float, float, float, float] | None:
    west, south, east, north = map(row.number, SIDES)
    if not row.text("crs") or west is None or south is None or east is None or north is None:
        return None
    corners = np.array([(west, south), (east, north)])
    if west >= east or south >= north or not on_earth(reproject(corners, _crs_of(row), WGS84)):
        raise RsxError(f"{row.where}: {', '.join(SIDES)} are not a box on Earth in its crs.")
    return west, south, east, north


def _crs_of(row: Row) -> str:
    try:
        return crs_name(row.text("crs")) if row.text("crs") else ""
    except RsxError as error:
        raise RsxError(f"{row.where}: {error}") from error


def _is_generated(path: str) -> bool:
    return posixpath.basename(path).lower().startswith("generated_")


def _in_folders(path: str) -> list[Chip]:
    is_folder = storage.is_folder(path)
    if is_folder:
        root = path
        with storage.accessing(path) as fs:
            prefix = storage.scheme(path)
            files = [prefix + name for name in fs.find(path)]
            # A set is often put together from links to folders, which `find` does not follow.
            for link in [f for f in files if not prefix and fs.isdir(f)]:
                files += fs.find(f"{link}/")
        files = [file for file in files if storage.suffix(file) in RASTER_SUFFIXES]
    else:
        files = storage.expand(path, RASTER_SUFFIXES, "chips")
        root = "/".join(takewhile(lambda part: not glob.has_magic(part), path.split("/")[:-1]))
    chips = []
    for file in sorted(files):
        parts = file.removeprefix(root).split("/")[1:]
        if any(part.startswith((".", "__MACOSX")) for part in parts):
            continue
        splits = [_SPLITS[part.lower()] for part in parts if part.lower() in _SPLITS]
        names = [part for part in parts[:-1] if part.lower() not in _SPLITS]
        label = names[0 if is_folder else -1] if names else posixpath.basename(root)
        chips.append(Chip(file, label, _is_generated(file), splits[0] if splits else ""))
    return chips


def _listed(path: str, label: str | None) -> list[Chip]:
    rows = read_table(path)
    if not rows:
        return []
    column = "label" if label or "label" in rows[0].cells else _label_column(path, rows[0])
    decisions = site_decisions(rows) if "decision" in rows[0].cells else {}
    names_in = cache(lambda folder: set(storage.names_in(folder)))
    chips: dict[str, Chip] = {}
    for row in rows:
        decision = decisions.get(row.text("site"), KEEP)
        name = row.text(column) or label
        split = row.choice("split", {"": ""} | _SPLITS)
        if not decision or not name or split == "test":
            continue
        name = OTHER if decision == REJECT else name
        places = [_beside(path, row.text("file"), sub) for sub in ("", "images", row.text(column))]
        file = next(
            (p for p in places if posixpath.basename(p) in names_in(p.rpartition("/")[0])), ""
        )
        if not file:
            raise RsxError(f"{row.where}: {places[0]} is not found. Restore it or remove the row.")
        if chips.get(file, Chip(file, name)).label != name:
            raise RsxError(f"{row.where}: gives {row.text('file')} a second label. Remove one.")
        generated = row.text("source").lower() == "generated" or _is_generated(file)
        place = _crs_of(row), bounds_of(row), row.number("side_m")
        chips[file] = Chip(file, name, generated, split, row.flag("equalised"), *place)
    if not label and (nameless := sum(not row.text(column) for row in rows)):
        log.warning("%s: %d rows have no %s, and are left out.", path, nameless, column)
    if waiting := list(decisions.values()).count(""):
        advice = f"Run `rsx waste review {posixpath.dirname(path)}`."
        if all(chip.label == OTHER for chip in chips.values()):
            raise RsxError(f"{path}: no site is kept yet, and {waiting} are undecided. {advice}")
        log.warning("%s: %d undecided sites are left out. %s", path, waiting, advice)
    return _without_clashes(path, list(chips.values())) if decisions else list(chips.values())


def _without_clashes(path: str, chips: list[Chip]) -> list[Chip]:
    """Without the look-alikes whose chip also shows a kept site beside them."""
    clashes: set[str] = set()
    for crs in {chip.crs for chip in chips if chip.bounds}:
        own = [chip for chip in chips if chip.crs == crs and chip.bounds]
        boxes = shapely.box(*np.array([chip.bounds for chip in own]).T)
        kept = shapely.centroid(boxes[[chip.label != OTHER for chip in own]])
        showing = shapely.STRtree(boxes).query(kept, "within")[1]
        clashes |= {own[index].path for index in showing if own[index].label == OTHER}
    if clashes:
        log.info("%s: %d rejected chips also show a kept site: left out.", path, len(clashes))
    return [chip for chip in chips if chip.path not in clashes]


def _label_column(path: str, row: Row) -> str:
    found = [name for name in row.cells if _LABEL.fullmatch(name)]
    if len(found) != 1:
        raise RsxError(f"{path}: name one of its columns `label`. It has {', '.join(row.cells)}.")
    return found[0]


def _beside(table: str, name: str, subfolder: str) -> str:
    path = name if "://" in name else posixpath.join(posixpath.dirname(table), subfolder, name)
    return storage.normal(storage.absolute(path))


def _with_place(chip: Chip) -> Chip:
    """With what a raster's own header says of its place."""
    if chip.bounds or chip.generated or storage.suffix(chip.path) not in (".tif", ".tiff", ".jp2"):
        return chip
    (scene,) = inspect_scenes([chip.path])
    if not (scene.is_placed and on_earth(scene.outline())):
        return chip
    side_m = round(float((scene.pixel_m * (scene.width, scene.height)).min()), 2)
    bounds = tuple(extent(scene.outline(scene.crs)).tolist())
    return replace(chip, crs=scene.crs, bounds=bounds, side_m=side_m)
