"""Paths that may be local or on S3: finding files, and writing them whole or not at all."""

import glob
import hashlib
import io
import json
import os
import posixpath
import shutil
import tempfile
import uuid
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

from rsx_ray.errors import RsxError
from rsx_ray.geo.paths import PathLike as PathLike
from rsx_ray.geo.paths import Paths as Paths
from rsx_ray.geo.paths import absolute as absolute
from rsx_ray.geo.paths import absolute_all as absolute_all
from rsx_ray.geo.paths import accessing as accessing
from rsx_ray.geo.paths import filesystem as filesystem
from rsx_ray.geo.paths import is_remote as is_remote
from rsx_ray.geo.paths import normal as normal
from rsx_ray.geo.paths import scheme as scheme
from rsx_ray.geo.paths import stem as stem
from rsx_ray.geo.paths import suffix as suffix

TRANSFERS = 8  # requests to S3 at a time, for the files of a folder


def exists(path: str) -> bool:
    with accessing(path) as fs:
        return fs.exists(path)


def is_folder(path: str) -> bool:
    with accessing(path) as fs:
        return fs.isdir(path)


def names_in(folder: str) -> list[str]:
    """The names of a folder's entries; none if it does not exist."""
    with accessing(folder) as fs:
        try:
            names = map(posixpath.basename, fs.ls(folder, detail=False))
        except FileNotFoundError, NotADirectoryError:
            return []
    return sorted(filter(None, names))  # an S3 console marks a folder with a nameless object


def expand(paths: Paths, suffixes: Collection[str], kind: str) -> list[str]:
    """The files that `paths` mean, in the order given.

    A file counts whatever its name. Folders and globs give their files with one of `suffixes`.
    """
    given = absolute_all(paths)
    if not given:
        raise RsxError(f"No {kind} given.")
    files: list[str] = []
    for path in given:
        with accessing(path) as fs:
            if glob.has_magic(path) and not fs.exists(path):
                found = fs.glob(path)
            elif fs.info(path)["type"] == "directory":
                found = fs.ls(path, detail=False)
            else:
                files.append(path)
                continue
        wanted = [
            scheme(path) + name
            for name in sorted(found)
            if suffix(name) in suffixes and not posixpath.basename(name).startswith(".")
        ]
        if not wanted:
            raise RsxError(
                f"{path}: no {kind} there ({', '.join(sorted(suffixes))}). "
                "To search subfolders, give a quoted glob such as 'folder/**/*'."
            )
        files += wanted
    return list(dict.fromkeys(files))


def fingerprint(path: str) -> str:
    """A text that changes when the file does, found without reading it."""
    with accessing(path) as fs:
        info = fs.info(path)
    return f"{info['size']}:{info.get('ETag') or info['mtime']}"


def digest(*values: object) -> str:
    """A short key for values whose `repr` is the same in every process."""
    return hashlib.sha256(repr(values).encode()).hexdigest()[:20]


def read_bytes(path: str) -> bytes:
    with accessing(path) as fs:
        return fs.cat_file(path)


@contextmanager
def writing(path: str) -> Iterator[BinaryIO]:
    """Yield a file of which readers will see all or none."""
    with accessing(path) as fs:
        if is_remote(path):
            held = io.BytesIO()
            yield held
            fs.pipe_file(path, held.getvalue())
            return
        target = Path(path)
        target.parent.mkdir(parents=True, exist_ok=True)
        draft = target.with_name(f".{uuid.uuid4().hex}.tmp")
        try:
            with draft.open("wb") as file:
                yield file
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)


def write_bytes(path: str, data: bytes) -> None:
    with writing(path) as file:
        file.write(data)


@contextmanager
def parquet_file(path: str, if_damaged: str) -> Iterator[Any]:
    """A `pyarrow.parquet.ParquetFile` that reads by ranges."""
    import pyarrow.parquet

    try:
        with accessing(path) as fs, fs.open(path, cache_type="none") as file:
            yield pyarrow.parquet.ParquetFile(file)
    except pyarrow.ArrowInvalid as error:
        raise RsxError(f"{path}: is damaged. {if_damaged}") from error


def read_json(path: str) -> Any:
    try:
        return json.loads(read_bytes(path))
    except ValueError as error:
        raise RsxError(f"{path}: not valid JSON ({error}). Restore or remove it.") from error


def write_json(path: str, value: object) -> None:
    write_bytes(path, json.dumps(value, indent=1, default=str).encode() + b"\n")


def remove(path: str) -> None:
    with accessing(path) as fs:
        if is_remote(path):
            if fs.exists(path):
                fs.rm_file(path)
        else:
            Path(path).unlink(missing_ok=True)


def remove_files(folder: str, names: Collection[str]) -> None:
    """And the folder too, if that leaves it empty."""
    _each(remove, [f"{folder}/{name}" for name in names])
    if not is_remote(folder):
        with suppress(OSError):
            os.rmdir(folder)


def remove_folder(folder: str, *, and_empty_parent: bool = False) -> None:
    with accessing(folder) as fs:
        if is_remote(folder):
            _each(fs.rm_file, fs.find(folder))  # by name: `rm` would read the folder's as a glob
        elif os.path.isdir(folder):
            shutil.rmtree(folder)
    if and_empty_parent and not is_remote(folder):
        with suppress(OSError):
            os.rmdir(os.path.dirname(folder))


def move_folder(source: str, target: str, *, seal: str) -> None:
    """At once on a disk. On S3 the files are copied, and the one named `seal` arrives last."""
    with accessing(target) as fs:
        if is_remote(target):
            _transfer(fs.cp_file, source, target, names_in(source), seal)
        else:
            os.rename(source, target)


def _transfer(
    move: Callable[[str, str], object], source: str, target: str, names: list[str], seal: str
) -> None:
    for turn in ([name for name in names if name != seal], [seal] * (seal in names)):
        _each(lambda name: move(f"{source}/{name}", f"{target}/{name}"), turn)


def _each(action: Callable[[str], object], names: list[str]) -> None:
    with ThreadPoolExecutor(TRANSFERS) as pool:
        list(pool.map(action, names))


def require_writable(folder: str) -> None:
    """Fail now, not after the work, if results cannot be written to `folder`."""
    if os.path.isfile(folder):
        raise RsxError(f"{folder}: is a file. Give --out a folder.")
    probe = f"{folder}/.{uuid.uuid4().hex}.tmp"
    try:
        write_bytes(probe, b"")
    except RsxError as error:
        raise RsxError(f"Cannot write to {str(error).replace(probe, folder)}") from error
    remove(probe)


@contextmanager
def local_copy(path: str) -> Iterator[str]:
    """A local path to the file, with the sidecars (same stem) that formats like shapefile need."""
    if not is_remote(path):
        yield path
        return
    folder, name = posixpath.split(path)
    with tempfile.TemporaryDirectory() as scratch:
        near = names_in(folder) if suffix(path) == ".shp" else []
        with accessing(path) as fs:
            for wanted in {name, *(n for n in near if stem(n) == stem(name))}:
                fs.get_file(f"{folder}/{wanted}", f"{scratch}/{wanted}")
        yield f"{scratch}/{name}"


@contextmanager
def publishing(folder: str, *, seal: str) -> Iterator[Path]:
    """Yield a scratch folder, and move its files into `folder` once all are written.

    The file named `seal` is removed first and arrives last, so a folder that has it is complete.
    Subfolders are merged into those that are there.
    """
    remote = is_remote(folder)
    with accessing(folder) as fs:
        if not remote:
            os.makedirs(folder, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".draft", dir=None if remote else folder) as draft:
            yield Path(draft)
            files = (file for file in Path(draft).rglob("*") if file.is_file())
            names, source = [file.relative_to(draft).as_posix() for file in files], draft
            for inner in () if remote else {posixpath.dirname(name) for name in names}:
                os.makedirs(f"{folder}/{inner}", exist_ok=True)
            move = fs.put_file if remote else os.replace
            staged = f"{folder}/.draft"
            if names == [seal]:
                move(f"{draft}/{seal}", f"{folder}/{seal}")
                return
            if remote and exists(f"{folder}/{seal}"):  # the earlier files outlast the slow upload
                _transfer(move, draft, staged, names, seal)
                source, move = staged, fs.cp_file
            remove(f"{folder}/{seal}")
            _transfer(move, source, folder, names, seal)
            if remote:
                remove_folder(staged)
