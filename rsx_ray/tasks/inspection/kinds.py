"""Tell what a path holds."""

import glob
import json
import posixpath
import re
import zipfile
from collections import defaultdict
from dataclasses import dataclass

from rsx_ray.errors import RsxError
from rsx_ray.geo import storage
from rsx_ray.geo.scene import RASTER_SUFFIXES, inspect_scenes
from rsx_ray.geo.vectors import VECTOR_SUFFIXES, layer_options, opened
from rsx_ray.nets.bundle import CARD
from rsx_ray.tasks import presets, results, shards
from rsx_ray.tasks.inspection.findings import outcome
from rsx_ray.tasks.roads import pickles
from rsx_ray.tasks.waste.tables import MANIFEST as CHIPS
from rsx_ray.traces import store
from rsx_ray.traces.reading import files as trace_files

RASTER = "raster"  # its pixels will tell which kind
RASTER_KINDS = ("imagery", "mask", "heights")
GIVEN_KINDS = (*RASTER_KINDS, "labels", "traces", "chips")
_SEALS = {CARD: "model", shards.MANIFEST: "shards", results.RUN: "extraction", CHIPS: "chips"}
_SUFFIXES = {
    RASTER: RASTER_SUFFIXES,
    "labels": VECTOR_SUFFIXES | pickles.SUFFIXES,
    "traces": trace_files.SUFFIXES,
    "config": {".yaml", ".yml"},
}
_KNOWN = {suffix for known in _SUFFIXES.values() for suffix in known}
_BESIDE_RASTERS = (".txt", ".dat", ".json", ".zip")  # the metadata of a delivery
MAX_SUBFOLDERS = 20


@dataclass(frozen=True)
class Input:
    path: str
    kind: str
    files: list[str]


def inputs_of(given: storage.PathLike, kind: str | None) -> list[Input]:
    """A folder or a glob gives one input for each kind of file in it."""
    path = storage.absolute(given)
    if not storage.exists(path) and (preset := presets.find("configs", str(given))):
        return [Input(str(preset), "config", [])]
    if kind in ("traces", "chips"):
        return [Input(path, "store" if store.is_store(path) else str(kind), [path])]
    if kind in RASTER_KINDS:
        return [Input(path, str(kind), storage.expand(path, RASTER_SUFFIXES, str(kind)))]
    if kind == "labels":
        files = storage.expand(path, {*RASTER_SUFFIXES, *_SUFFIXES[kind]}, kind)
        masks = [file for file in files if storage.suffix(file) in RASTER_SUFFIXES]
        vectors = [file for file in files if storage.suffix(file) not in RASTER_SUFFIXES]
        return [Input(path, *its) for its in (("mask", masks), (kind, vectors)) if its[1]]
    if storage.is_folder(path):
        return _in_folder(path) or _archive(path)
    if glob.has_magic(path) and not storage.exists(path):
        return _grouped(path, storage.expand(path, _KNOWN, "inputs"), [])
    storage.fingerprint(path)  # to name a missing file as such
    folder, name = posixpath.split(path)
    if name in _SEALS:
        return [Input(folder, _SEALS[name], [])]
    return [Input(path, _of_file(path), [path])]


def _in_folder(folder: str) -> list[Input]:
    names = [name for name in storage.names_in(folder) if not name.startswith((".", "_"))]
    if "model" in names and storage.exists(f"{folder}/model/{CARD}"):  # a training run
        return [Input(f"{folder}/model", "model", [])]
    if sealed := [kind for seal, kind in _SEALS.items() if seal in names]:
        return [Input(folder, sealed[0], [])]
    if store.is_store(folder):
        return [Input(folder, "store", [])]
    if names == ["parts"]:
        return [Input(folder, "extraction", [])]
    files = [f"{folder}/{name}" for name in names if storage.suffix(name) in _KNOWN]
    below = _subfolders(folder, names)
    found = _grouped(folder, files, below)
    if [each.kind for each in found + below] == ["traces"]:
        return [Input(folder, "traces", [folder])]
    return found + below


def _subfolders(folder: str, names: list[str]) -> list[Input]:
    """Their inputs but for traces, which an archive keeps to any depth."""
    bare = [f"{folder}/{name}" for name in names if not storage.suffix(name)]
    found = [
        each
        for path in bare[:MAX_SUBFOLDERS]
        if storage.is_folder(path)
        for each in _in_folder(path)
    ]
    if len(bare) > MAX_SUBFOLDERS and any(each.kind != "traces" for each in found):
        raise RsxError(f"{folder}: has over {MAX_SUBFOLDERS} subfolders. Give some, or a glob.")
    return found if any(each.kind != "traces" for each in found) else []


def _archive(folder: str) -> list[Input]:
    if isinstance(outcome(trace_files.find, [folder]), RsxError):
        raise RsxError(f"{folder}: holds no rasters, labels, traces, model, shards or config.")
    return [Input(folder, "traces", [folder])]


def _grouped(path: str, files: list[str], below: list[Input]) -> list[Input]:
    near = files + [file for each in below for file in each.files[:1]]
    if any(storage.suffix(file) in RASTER_SUFFIXES for file in near):
        files = [file for file in files if storage.suffix(file) not in _BESIDE_RASTERS]
    firsts = {storage.suffix(file): file for file in reversed(files)}
    kinds, by_kind = {suffix: _of_file(file) for suffix, file in firsts.items()}, defaultdict(list)
    for file in files:
        by_kind[kinds[storage.suffix(file)]].append(file)
    configs = [Input(file, "config", []) for file in by_kind.pop("config", [])]
    return configs + [
        Input(path if its[1:] else its[0], kind, its) for kind, its in by_kind.items()
    ]


def _of_file(path: str) -> str:
    suffix = storage.suffix(path)
    if suffix in (".parquet", ".csv", ".zip"):
        return "labels" if outcome(_holds_shapes, path) is True else "traces"
    if known := [kind for kind, suffixes in _SUFFIXES.items() if suffix in suffixes]:
        return known[0]
    if not isinstance(outcome(inspect_scenes, [path]), RsxError):
        return RASTER
    return "labels" if outcome(_has_layers, path) is True else "traces"


def _has_layers(path: str) -> bool:
    with opened(path) as local:
        return bool(layer_options(local, ("", "")))


def _holds_shapes(path: str) -> bool:
    """Whether a file of a kind that may hold either has lines or polygons, and not fixes."""
    if storage.suffix(path) == ".parquet":
        with storage.parquet_file(path, "") as file:
            geo = json.loads((file.schema_arrow.metadata or {}).get(b"geo", "{}"))
        stated = geo.get("columns", {}).get(geo.get("primary_column"), {}).get("geometry_types")
        return stated is not None and stated not in (["Point"], ["Point Z"])
    with trace_files.opened(trace_files.Piece(path, "", 0)) as file:
        if storage.suffix(path) == ".zip":
            return ".shp" in map(storage.suffix, zipfile.ZipFile(file).namelist())
        return bool(re.search(rb"(?i)(LINESTRING|POLYGON)[ ZM]*\(", file.read(2**16)))
