"""Let GDAL read rasters on S3, by ranges, through the client that everything else uses."""

import io
import logging
import os
import posixpath
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote_to_bytes

import rasterio
from rasterio.abc import FileContainer
from rasterio.errors import RasterioError
from rasterio.session import DummySession, Session

from rsx_ray.errors import RsxError, redact
from rsx_ray.geo import storage

READ_AHEAD_BYTES = 2**18
_READ_BY_LINES = re.compile(r"\.(\w{2,4}w|wld|prj|hdr|tab|rpb|txt)(?<!\.raw)$", re.IGNORECASE)
_URL_ENCODED_PREFIX = "/vsicached?file="  # GDAL decodes the path after it to bytes
_ARCHIVE_MEMBER = re.compile(r"/vsi(?:zip|tar|gzip)/\{?(.+?\.(?:zip|tar|tgz|gz))(?:[/}].*)?", re.I)
_OPTIONS = {
    "GDAL_DISABLE_READDIR_ON_OPEN": "TRUE",  # a folder may hold thousands of scenes
    "VRT_NUM_THREADS": "1",  # rasterio's opener serves only the thread that registered it
}
_failed_vrts: list[ExitStack] = []
_VSIS3_OPTIONS = {
    "CPL_VSIL_CURL_NON_CACHED": "/vsis3/",  # or old contents and failures outlive the open file
    "GDAL_HTTP_CONNECTTIMEOUT": "5",
    "GDAL_HTTP_LOW_SPEED_LIMIT": "1",
    "GDAL_HTTP_LOW_SPEED_TIME": "15",
    "GDAL_HTTP_MAX_RETRY": "1",
    "GDAL_HTTP_RETRY_DELAY": "1",
}


def _without_secrets(record: logging.LogRecord) -> bool:
    record.msg, record.args = redact(record.getMessage()), None
    return True


# GDAL's warnings quote the signed URLs that a VRT may have for sources.
for _logger in ("rasterio._env", "rasterio._err"):
    logging.getLogger(_logger).addFilter(_without_secrets)


@contextmanager
def opened(path: str) -> Iterator[Any]:
    """A rasterio dataset for a local or remote file, whose sources may be remote too."""
    remote = storage.is_remote(path)
    with ExitStack() as stack:
        if storage.suffix(path) == ".vrt" and (remote or _names_s3(path)):
            from rsx_ray.geo import s3

            session = _Session(s3.client().gdal_options(path))
            stack.enter_context(rasterio.Env(session=session, **_OPTIONS, **_VSIS3_OPTIONS))
        if not remote and re.search("[\udc80-\udcff]", path):
            # rasterio accepts only UTF-8 names. Sidecars must be probed by their encoded names.
            stack.enter_context(rasterio.Env(session=DummySession(), **_OPTIONS))
            path = _URL_ENCODED_PREFIX + quote(os.fsencode(path))
        if not remote:
            yield stack.enter_context(_close_unless_failed(rasterio.open(path)))
            return
        bucket = _Bucket()
        try:
            stack.enter_context(rasterio.Env(session=DummySession(), **_OPTIONS))
            with _close_unless_failed(
                rasterio.open(path.removeprefix("s3://"), opener=bucket)
            ) as dataset:
                yield dataset
        finally:
            if isinstance(bucket.failure, RsxError):  # it may be about a sidecar or a source
                raise RsxError(f"{path}: {str(bucket.failure).removeprefix(f'{path}: ')}") from None
            if bucket.failure:
                raise bucket.failure from None


@contextmanager
def _close_unless_failed(dataset: Any) -> Iterator[Any]:
    """Keep a VRT open after a failed read.

    GDAL remembers a source that failed to open under the VRT's memory address. A later VRT at the
    same address would read that source as zeros, with no error.
    """
    with ExitStack() as stack:
        stack.callback(dataset.close)
        try:
            yield dataset
        except RasterioError:
            if dataset.driver == "VRT":
                _failed_vrts.append(stack.pop_all())
            raise


def parse_gdal_name(name: str) -> str | None:
    """Return the storage path of an entry of `dataset.files`, or None if it has none."""
    if name.startswith(_URL_ENCODED_PREFIX):
        name = os.fsdecode(unquote_to_bytes(name.removeprefix(_URL_ENCODED_PREFIX)))
    if member := _ARCHIVE_MEMBER.fullmatch(name):
        name = member[1]
    name = re.sub(r"^/vsi(s3|riopener_\w+)/", "s3://", name)
    return None if name.startswith(("/vsi", "http:", "https:")) else storage.normal(name)


def _names_s3(vrt: str) -> bool:
    return Path(vrt).is_file() and b"/vsis3" in storage.read_bytes(vrt)


class _Session(Session):
    """rasterio passes keys to GDAL only from a session."""

    def __init__(self, options: dict[str, str]) -> None:
        self._options = options

    def get_credential_options(self) -> dict[str, str]:
        return self._options


class _Bucket(FileContainer):
    """Keeps its first failure for `opened` to raise.

    GDAL cannot receive an exception. It would take an outage for a damaged file, or for the lack
    of a mask, and go on to give wrong pixels.
    """

    def __init__(self) -> None:
        self.failure: BaseException | None = None
        self._listed: dict[str, list[str]] = {}
        self._sizes: dict[str, int] = {}

    @contextmanager
    def guarded(self, path: str) -> Iterator[Any]:
        try:
            with storage.accessing(f"s3://{path}") as fs:
                yield fs
        except (RsxError, KeyboardInterrupt) as error:
            self.failure = error

    def isfile(self, path: str) -> bool:
        """One listing of the names that begin alike answers all of GDAL's guesses at sidecars."""
        path = posixpath.normpath(path)
        folder, name = posixpath.split(path)
        stems = self._listed.setdefault(folder, [])
        if folder and not name.startswith(tuple(stems)) and not self.failure:
            with self.guarded(path) as fs:
                found = fs.find(folder, maxdepth=1, prefix=storage.stem(name), detail=True)
                self._sizes |= {key: i["size"] for key, i in found.items() if i["type"] == "file"}
                stems.append(storage.stem(name))
        return path in self._sizes

    def open(self, path: str, mode: str = "r", **_: Any) -> _File:
        if self.isfile(path) and not self.failure:
            with self.guarded(path) as fs:
                return _File(self, fs.open(posixpath.normpath(path), block_size=READ_AHEAD_BYTES))
        raise FileNotFoundError(path)

    def size(self, path: str) -> int:
        return self._sizes[posixpath.normpath(path)]

    def isdir(self, path: str) -> bool:
        return False

    def ls(self, path: str) -> list[str]:
        raise FileNotFoundError(path)

    def mtime(self, path: str) -> int:
        return 0

    def rm(self, path: str) -> None:
        raise PermissionError(path)


class _File(io.RawIOBase):
    def __init__(self, bucket: _Bucket, file: Any) -> None:
        self._bucket, self._file = bucket, file

    def read(self, size: int = -1) -> bytes:
        # rasterio 1.4 reads a byte to test for the end, and inverts the answer. GDAL would stop
        # before a world file's first line.
        if size == 1 and _READ_BY_LINES.search(self._file.path):
            return b""
        # Not `guarded`: GDAL makes many thousands of small reads, and most are buffered.
        try:
            return b"" if self._bucket.failure else self._file.read(size)
        except BaseException:
            with self._bucket.guarded(self._file.path):
                raise
            return b""

    def seek(self, offset: int, whence: int = 0) -> int:
        return self._file.seek(offset, whence)
