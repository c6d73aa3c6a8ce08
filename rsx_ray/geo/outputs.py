"""Output ownership: a job replaces only what the product wrote, and never an input."""

import os
import posixpath
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, Self

from rsx_ray.errors import RsxError, StorageUnavailableError
from rsx_ray.geo import storage
from rsx_ray.geo.locks import OutputLock

MANIFEST = ".rsx-outputs.json"
FORMAT_VERSION = 1


class Output:
    """One job's access to an output directory. Nothing is written until it is first locked.

    `owner` names what the job writes, such as `roads map`. The directory's manifest lists the
    names that each owner has written. Files whose names are content keys need no entry.
    """

    def __init__(self, directory: str, owner: str, *, overwrite: bool = False) -> None:
        self.directory = directory
        self.owner = owner
        self.overwrite = overwrite
        self._path = directory
        self._scope = "directory"
        self._input_paths: set[str] = set()
        self._adopted: dict[str, str] = {}
        self._lock: OutputLock | None = None
        self._exit_stack = ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._exit_stack.close()

    def lock(self) -> None:
        """Exclude other jobs until this one ends, and delete the scratch data of a killed job."""
        if self._lock:
            self._lock.verify()
            return
        if os.path.isfile(self.directory):
            raise RsxError(f"{self.directory}: is a file. Give --out a folder.")
        lock = OutputLock(self.directory, self._scope, self._path)
        lock.acquire()
        self._lock = lock
        self._exit_stack.callback(lock.release)
        storage.remove_folder(self._scratch_path)

    def create_scratch_path(self) -> str:
        """Return a new shared path, deleted when this job ends or else when the next starts."""
        self.lock()
        self._exit_stack.callback(self._remove_scratch)
        return f"{self._scratch_path}/{uuid.uuid4().hex[:8]}"

    @property
    def _scratch_path(self) -> str:
        return f"{self.directory}/.rsx-scratch-{self._scope}"

    def _remove_scratch(self) -> None:
        with suppress(StorageUnavailableError):
            storage.remove_folder(self._scratch_path)

    def protect_inputs(self, paths: Iterable[str]) -> None:
        """Never replace or delete the files `paths`, by whichever link they are reached."""
        self._input_paths.update(map(resolve_links, paths))

    def adopt(self, owner: str, names: Iterable[str]) -> None:
        """Count `names` as written by `owner`, on the evidence of the output's own metadata.

        Outputs of release 0.4.0, and copies made without hidden files, have no manifest.
        """
        self._adopted |= dict.fromkeys(names, owner)

    def read_metadata(self, name: str) -> dict[str, Any]:
        """Return the JSON file `name` if it has a `format_version` as the product's files do."""
        path = f"{self.directory}/{name}"
        if not storage.exists(path):
            return {}
        try:
            values = storage.read_json(path)
        except StorageUnavailableError:
            raise
        except RsxError:
            return {}
        return values if isinstance(values, dict) and "format_version" in values else {}

    def list_owned(self) -> set[str]:
        return {name for name, owner in self._read_owners().items() if owner == self.owner}

    def check(self, names: Iterable[str]) -> None:
        """Raise `RsxError` unless the job may replace or delete each of `names`."""
        owners = self._read_owners()
        for name in names:
            path = f"{self.directory}/{name}"
            if resolve_links(path) in self._input_paths:
                raise RsxError(f"{path}: is an input, and would be replaced. Give another --out.")
            owner = owners.get(name)
            if owner == self.owner or self.overwrite:
                continue
            if os.path.islink(path) or storage.exists(path):
                cause = f"belongs to a {owner}" if owner else f"is not from an earlier {self.owner}"
                raise RsxError(
                    f"{path}: {cause}, and would be replaced. Give another --out, or --overwrite."
                )

    def claim(self, names: Iterable[str]) -> None:
        """Lock, check `names` and record them, just before they are written.

        With `overwrite`, an owner that loses one name loses all, so its leftovers can be deleted.
        """
        names = list(names)
        self.lock()
        self.check(names)
        owners = self._read_owners()
        displaced = {owners.get(name) for name in names} if self.overwrite else set()
        names += [name for name, owner in owners.items() if owner in displaced]
        self._write_owners(owners | dict.fromkeys(names, self.owner))

    def remove(self, names: Iterable[str]) -> None:
        """Delete those of `names` that this job's owner wrote."""
        owned = self.list_owned() & set(names)
        self.check(owned)
        for name in owned:
            storage.remove(f"{self.directory}/{name}")
        remaining = {name: o for name, o in self._read_owners().items() if name not in owned}
        self._write_owners(remaining)

    @contextmanager
    def publish(self, commit_marker: str) -> Iterator[Path]:
        """Yield a staging directory. Its files are claimed and moved in, `commit_marker` last."""
        self.lock()
        with storage.publishing(self.directory, seal=commit_marker) as staging_directory:
            yield staging_directory
            self.claim(path.name for path in staging_directory.iterdir() if path.is_file())

    def _read_owners(self) -> dict[str, str]:
        owners = self._adopted | self.read_metadata(MANIFEST).get("owners", {})
        return {name: owner for name, owner in owners.items() if ".." not in name.split("/")}

    def _write_owners(self, owners: dict[str, str]) -> None:
        self._adopted = {}
        manifest = {"format_version": FORMAT_VERSION, "owners": dict(sorted(owners.items()))}
        if manifest != self.read_metadata(MANIFEST):
            storage.write_json(f"{self.directory}/{MANIFEST}", manifest)


class FileOutput(Output):
    """One job's access to the file `path`, which is its own manifest.

    `is_own_file` tells from a file's tags or columns whether `owner` wrote it. Jobs that write
    other files in the same directory are not excluded.
    """

    def __init__(
        self, path: str, owner: str, is_own_file: Callable[[str], bool], *, overwrite: bool = False
    ) -> None:
        directory, self.name = posixpath.split(path)
        super().__init__(directory, owner, overwrite=overwrite)
        self._path = path
        self._scope = storage.digest(self.name)
        self._is_own_file = is_own_file

    def _read_owners(self) -> dict[str, str]:
        if owner := self.read_metadata(MANIFEST).get("owners", {}).get(self.name):
            return {self.name: owner}
        try:
            is_own = storage.exists(self._path) and self._is_own_file(self._path)
        except StorageUnavailableError:
            raise
        except RsxError:  # not of this format at all
            return {}
        return dict.fromkeys([self.name, *self._adopted], self.owner) if is_own else {}

    def _write_owners(self, owners: dict[str, str]) -> None:
        pass


def resolve_links(path: str) -> str:
    return storage.normal(path) if storage.is_remote(path) else os.path.realpath(path)
