"""The configs and the manual's pages that ship with the package."""

import os
import posixpath
from difflib import get_close_matches
from pathlib import Path

from rsx_ray.errors import RsxError
from rsx_ray.geo import storage

_PACKAGE = Path(__file__).parents[1]
_SUFFIXES = {"configs": ".yaml", "docs": ".md"}


def shipped(folder: str) -> dict[str, Path]:
    """The files of `configs` or `docs` by name. A wheel has those folders inside the package."""
    root = _PACKAGE if (_PACKAGE / folder).is_dir() else _PACKAGE.parent
    files = (root / folder).glob(f"*{_SUFFIXES[folder]}")
    return dict(sorted((file.stem, file) for file in files))


def find(folder: str, text: str) -> Path | None:
    """What `roads` or `configs/roads.yaml` stands for."""
    name = posixpath.normpath(text)
    if posixpath.dirname(name) == folder:
        name = posixpath.basename(name).removesuffix(_SUFFIXES[folder])
    return shipped(folder).get(name)


def locate(source: storage.PathLike) -> str:
    """The path of a config: the user's own file if there is one, or else the preset so named.

    A missing `roads.yaml` is not taken for the preset, as it is more likely an edited copy that
    lies elsewhere.
    """
    text, path = os.fspath(source), storage.absolute(source)
    if storage.is_remote(path) or os.path.isfile(path):
        return path
    if preset := find("configs", text):
        return str(preset)
    if os.path.exists(path) and not os.path.isdir(path):  # a pipe
        return path
    alike = get_close_matches(storage.stem(text).lower(), shipped("configs"), 1)
    guess = f" For the preset, give `{alike[0]}`." if alike else ""
    state = "is a folder" if os.path.isdir(path) else "not found"
    raise RsxError(f"{path}: {state}. Give a YAML file, or a name from `rsx presets`.{guess}")


def text_of(folder: str, name: str) -> str:
    file = find(folder, name) or shipped(folder).get(name.removesuffix(_SUFFIXES[folder]))
    if not file:
        raise RsxError(f"{name}: is not one of {', '.join(shipped(folder))}.")
    return file.read_text("utf-8")


def titles(folder: str) -> dict[str, str]:
    """Each file's first line, which says what it is."""
    return {
        name: file.read_text("utf-8").partition("\n")[0].strip("#: ")
        for name, file in shipped(folder).items()
    }
