"""Find an archive's files, cut them into pieces of work, and open them."""

import glob
import logging
import lzma
import posixpath
import re
import zipfile
import zlib
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from rsx_ray.errors import RsxError
from rsx_ray.geo import storage

log = logging.getLogger(__name__)

KINDS = {".parquet": "parquet", ".pq": "parquet", ".gpx": "gpx", ".plt": "plt"}
_CODECS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd", ".lz4": "lz4", ".xz": "xz"}
_TEXT = {".csv", ".tsv", ".txt", ".dat"}
_UNREAD = {".tar", ".tgz", ".7z", ".rar", ".xls", ".xlsx", ".pkl", ".gpkg", ".shp", ".geojson"}
SUFFIXES = {*KINDS, *_CODECS, *_TEXT, ".zip"}
_OUR_SEALS = r"_batch\.json|run\.json|shards\.json"
_BESIDE_THE_DATA = re.compile(
    r"(^|/)(\.[^/]|_(work|traces(-\d+)?|temporary|_MACOSX)/|_cells\.parquet$|_batch\.json$"
    r"|_(SUCCESS|(common_)?metadata)$"
    r"|(readme|licen[cs]e)(\.\w+)?$)",
    re.IGNORECASE,
)
_DATE_NAME = re.compile(r"(date=)?(19|20)\d\d[-_.]?[01]\d[-_.]?[0-3]\d([-_T ][\d_.:Z-]+|\d{4,6})?")
BYTES_PER_ROW, PACKED_BYTES_PER_ROW = 40, 8  # on the low side, so that rows are overestimated
HEAD_BYTES, HEAD_ROWS = 2**22, 100_000


@dataclass(frozen=True)
class Piece:
    """A file, a member of a zip file, or a range of bytes or of row groups."""

    path: str
    fingerprint: str
    rows: float = field(repr=False)  # an estimate
    member: str = ""
    span: tuple[int, int] | None = None
    head_only: bool = field(default=False, repr=False)  # for a look at it
    vehicle: str = field(default="", repr=False)  # overrides the file's stem as `default_vehicle`
    original: str = field(default="", repr=False)  # the name of a file whose fixes this one repeats

    @property
    def default_vehicle(self) -> str:
        """The id of rows that have neither a vehicle nor a trip."""
        return self.vehicle or storage.stem(self.plain_name)

    @property
    def name(self) -> str:
        return f"{self.path}/{self.member}" if self.member else self.path

    @property
    def plain_name(self) -> str:
        packed = storage.suffix(self.name) in _CODECS
        return posixpath.splitext(self.name)[0] if packed else self.name

    @property
    def kind(self) -> str:
        return KINDS.get(storage.suffix(self.plain_name), "text")


def find(paths: list[str]) -> list[str]:
    """Folders are searched to any depth, as archives are kept by day or by vehicle."""
    files: list[str] = []
    for path in paths:
        with storage.accessing(path) as fs:
            is_glob = glob.has_magic(path) and not fs.exists(path)
            prefix = storage.scheme(path)
            found: list[str] = []
            skipped: list[str] = []
            for match in [prefix + name for name in sorted(fs.glob(path))] if is_glob else [path]:
                if fs.info(match)["type"] == "directory" or fs.isdir(match):
                    start = len(match.removeprefix("s3://")) + 1
                    found += _wanted(match, [name[start:] for name in fs.find(match)], skipped)
                elif not is_glob or not storage.suffix(match):
                    found.append(match)
                else:
                    folder, name = posixpath.split(match)
                    found += _wanted(folder, [name], skipped)
        _report(skipped, found, path)
        files += found
    return list(dict.fromkeys(files))


def _wanted(folder: str, names: list[str], skipped: list[str]) -> list[str]:
    """The paths of the traces among `names`. Others that a user might miss go to `skipped`."""
    ours = tuple(f"{posixpath.dirname(n)}/" for n in names if re.search(f"/({_OUR_SEALS})$", n))
    ours = tuple(name for name in ours if not re.fullmatch(r"batch-\w+/", name))  # a store itself
    geolife = any(storage.suffix(name) == ".plt" for name in names)
    wanted: list[str] = []
    for name in sorted(names):
        if name.startswith(ours) or _BESIDE_THE_DATA.search(name):
            continue
        inner = storage.stem(name) if storage.suffix(name) in _CODECS else name
        known = storage.suffix(inner) in SUFFIXES or (inner != name and not storage.suffix(inner))
        if not (geolife and name.endswith("labels.txt")):
            (wanted if known else skipped).append(f"{folder}/{name}")
    return wanted


def _report(skipped: list[str], found: list[str], path: str) -> None:
    if not found:
        raise RsxError(
            f"{path}: no traces there ({', '.join(sorted(SUFFIXES))}). "
            "Name files with other endings, or with none, one by one."
        )
    if skipped:
        log.warning("%d files of other kinds are not read, such as %s.", len(skipped), skipped[0])


def pieces(files: list[str], rows_each: int) -> list[Piece]:
    with ThreadPoolExecutor(8) as pool:
        by_file = pool.map(lambda path: _pieces(path, rows_each), files)
        return _name_by_directory([piece for file_pieces in by_file for piece in file_pieces])


def _name_by_directory(pieces: list[Piece]) -> list[Piece]:
    """Name vehicles by directory where only that identifies them, as in `car7/2024-03-14.csv`."""
    directories = [
        [name for name in piece.name.split("/")[:-1] if not _DATE_NAME.fullmatch(name)]
        for piece in pieces
    ]
    if all(directory == directories[0] for directory in directories):
        return pieces
    stems = {_DATE_NAME.sub("", piece.default_vehicle) for piece in pieces}
    if len(stems) > 1:
        return pieces
    depth = len(posixpath.commonprefix(directories))
    return [
        replace(piece, vehicle="/".join(directory[depth:]))
        for piece, directory in zip(pieces, directories, strict=True)
    ]


def _pieces(path: str, rows_each: int) -> list[Piece]:
    fingerprint = storage.fingerprint(path)
    size = int(fingerprint.partition(":")[0])
    whole = Piece(path, fingerprint, size / BYTES_PER_ROW)
    if storage.suffix(whole.plain_name) in _UNREAD:
        raise RsxError(f"{path}: unpack it, or save its fixes as CSV, Parquet or GPX.")
    if not size:
        return [replace(whole, span=(0, 0))]
    if storage.suffix(path) == ".zip":
        with opened(whole) as file, zipfile.ZipFile(file) as archive:
            sizes = {member.filename: member.file_size for member in archive.infolist()}
        skipped = [f"{path}/{name}" for name in sizes if storage.suffix(name) == ".zip"]
        names = [name for name in sizes if storage.suffix(name) != ".zip" and name[-1] != "/"]
        found = _wanted(path, names, skipped)
        _report(skipped, found, path)
        members = [name[len(path) + 1 :] for name in found]
        return [
            replace(whole, member=m, rows=sizes[m] / BYTES_PER_ROW) for m in members if sizes[m]
        ]
    if whole.plain_name != path:
        return [replace(whole, rows=size / PACKED_BYTES_PER_ROW)]
    if whole.kind == "parquet":
        with opened(whole) as file:
            about = pq.read_metadata(file)
        count, rows = about.num_row_groups, about.num_rows
    elif whole.kind == "text":
        count, rows = size, whole.rows
    else:
        return [whole]
    if rows <= rows_each:
        return [replace(whole, rows=rows)]
    step = max(int(count * rows_each / rows), 1)
    spans = [(at, min(at + step, count)) for at in range(0, count, step)]
    return [replace(whole, span=(a, b), rows=rows * (b - a) / count) for a, b in spans]


@contextmanager
def opened(piece: Piece) -> Iterator[Any]:
    """The piece's whole file, unpacked."""
    with storage.accessing(piece.name) as fs, ExitStack() as stack:
        try:
            file = stack.enter_context(fs.open(piece.path))
            if piece.member:
                archive = stack.enter_context(zipfile.ZipFile(file))
                try:
                    file = stack.enter_context(archive.open(piece.member))
                except RuntimeError as error:  # a password, or a method that Python lacks
                    raise RsxError(f"{piece.path}: unpack it first ({error}).") from error
            codec = _CODECS.get(storage.suffix(piece.name))
            if codec:
                file = lzma.open(file) if codec == "xz" else pa.CompressedInputStream(file, codec)  # noqa: SIM115
            yield file
        except (pa.ArrowInvalid, zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError) as error:
            cause = str(error).splitlines()[0].rstrip(".")
            raise RsxError(f"{piece.name}: is truncated or damaged ({cause}).") from error
