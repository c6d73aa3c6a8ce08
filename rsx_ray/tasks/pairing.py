"""Find the files to score, and match predictions to truths by name."""

import logging
import posixpath
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from fnmatch import fnmatch
from glob import escape

from rsx_ray.errors import RsxError
from rsx_ray.geo import storage
from rsx_ray.tasks.results import RUN, folders_at

log = logging.getLogger(__name__)

_OUTPUTS = ("roads.*", "mask.tif", "mask_[0-9]*.tif")


@dataclass(frozen=True)
class Pair:
    name: str
    truth: list[str]
    predicted: list[str]


def result_files(paths: storage.Paths, output: str, suffixes: Collection[str]) -> list[str]:
    """Files as `storage.expand` finds them. An extraction's folder stands for its `output` (a
    glob), and so does each such folder within a folder."""
    files = []
    for path in storage.absolute_all(paths):
        wanted = [f"{escape(folder)}/{output}" for folder in folders_at(path)]
        files += storage.expand(wanted or path, suffixes, "maps")
    return files


def name_of(path: str) -> str:
    """What a file is matched by: its stem, or for an extraction's output its folder's name."""
    folder, name = posixpath.split(path)
    is_output = any(fnmatch(name, pattern) for pattern in _OUTPUTS)
    in_run = is_output and (
        storage.stem(name) in ("roads", "mask") or storage.exists(f"{folder}/{RUN}")
    )
    return (posixpath.basename(folder) if in_run else storage.stem(name)).lower()


def pair_files(truth: list[str], predicted: list[str]) -> list[Pair]:
    """By name, unless one side is a single map of another name: it meets all of the other."""
    true_files, found_files = _by_name(truth), _by_name(predicted)
    single = min(len(true_files), len(found_files)) == 1
    if single and not true_files.keys() & found_files:
        return [Pair(name, files, predicted) for name, files in true_files.items()]
    for name, files in true_files.items():
        if name not in found_files:
            raise RsxError(f"{files[0]}: --predicted has no file or folder named {name}.")
    if extra := found_files.keys() - true_files:
        log.warning("%d predictions have no truth, such as %s.", len(extra), min(extra))
    return [Pair(name, files, found_files[name]) for name, files in true_files.items()]


def _by_name(files: list[str]) -> dict[str, list[str]]:
    named = defaultdict(list)
    for file in files:
        named[name_of(file)].append(file)
    return named
