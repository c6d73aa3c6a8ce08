"""What a path may be, and the filesystem that serves it. Callers use these through `storage`."""

import errno
import os
import posixpath
import re
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import fsspec

from rsx_ray.errors import RsxError

PathLike = str | os.PathLike[str]
Paths = PathLike | Iterable[PathLike]


def is_remote(path: str) -> bool:
    return path.startswith("s3://")


def scheme(path: str) -> str:
    """What fsspec leaves off the names that it finds under this path."""
    return "s3://" if is_remote(path) else ""


def absolute(path: PathLike) -> str:
    """The form of a path that means the same to every worker."""
    text = os.fspath(path)
    if re.match(r"s3:/(?!/)", text):
        raise RsxError(f"{text}: lacks a slash. Give s3:// URLs as strings, not as `Path`s.")
    if not is_remote(text):
        if "://" in text:
            raise RsxError(f"{text}: only local paths and s3:// URLs are supported.")
        return os.path.abspath(os.path.expanduser(text))
    if not re.fullmatch(r"s3://[\w.-]+(/.*)?", text) or re.search(r"\?[\w.%-]+=", text):
        raise RsxError(
            f"{text}: is not a plain s3://BUCKET/KEY. Give credentials in AWS_ACCESS_KEY_ID and "
            "AWS_SECRET_ACCESS_KEY, and the server in AWS_ENDPOINT_URL."
        )
    return text.rstrip("/")


def normal(path: str) -> str:
    """With any `..` resolved, which S3 does not do."""
    return f"s3://{posixpath.normpath(path[5:])}" if is_remote(path) else path


def absolute_all(paths: Paths) -> list[str]:
    """One path or several, as a list."""
    return list(map(absolute, [paths] if isinstance(paths, str | os.PathLike) else paths))


def filesystem(path: str) -> Any:
    if is_remote(path):
        from rsx_ray.geo import s3

        return s3.client()
    return fsspec.filesystem("file", auto_mkdir=True)


@contextmanager
def accessing(path: str) -> Iterator[Any]:
    """Yield the path's filesystem, and turn its failures into messages that name the path."""
    fs, remote = filesystem(path), is_remote(path)
    broken: tuple[type[Exception], ...] = fs.broken_transfers if remote else ()
    try:
        yield fs
    except FileNotFoundError as error:
        wrong = "URL and AWS_ENDPOINT_URL" if remote else "path"
        if re.search(r"[\\\0-\x1f]|/[A-Za-z]:/", path):  # YAML turns "a\north" into two lines
            wrong = "path, which seems written for Windows: use / and this machine's folders"
        raise RsxError(f"{path}: not found. Check the {wrong}.") from error
    except broken as error:
        raise fs.failure(path, error) from None
    except OSError as error:
        cause = (error.strerror or str(error)).rstrip(".")
        full = error.errno in (errno.ENOSPC, errno.EDQUOT)
        if remote and full:
            cause += f" (in {tempfile.gettempdir()}; TMPDIR can name another scratch folder)"
        raise RsxError(f"{path}: {cause}.{' Free some space and run again.' * full}") from error


def suffix(path: str) -> str:
    return posixpath.splitext(path)[1].lower()


def stem(path: str) -> str:
    return posixpath.splitext(posixpath.basename(path))[0]
