"""The folder that an extraction wrote, read back."""

import glob
import posixpath
from dataclasses import dataclass
from typing import Any

import geopandas

from rsx_ray.errors import RsxError
from rsx_ray.geo import storage
from rsx_ray.geo.vectors import opened

RUN = "run.json"
READABLE_VERSIONS = (1,)
_TABLES = ("parquet", "gpkg", "geojson")  # the quickest first


@dataclass(frozen=True)
class Results:
    folder: str
    run: dict[str, Any]

    @classmethod
    def open(cls, folder: str) -> Results:
        if not storage.exists(f"{folder}/{RUN}"):
            if storage.is_folder(f"{folder}/parts"):
                raise RsxError(f"{folder}: its extraction did not finish. Run it again to resume.")
            raise RsxError(f"{folder}: has no {RUN}. Give the --out folder of `rsx extract`.")
        run = storage.read_json(f"{folder}/{RUN}")
        if (
            not isinstance(run, dict)
            or "outputs" not in run
            or "model" not in run.get("settings", ())
        ):
            raise RsxError(f"{folder}/{RUN}: is not that of `rsx extract`. Give its --out folder.")
        if run.get("format_version") not in READABLE_VERSIONS:
            raise RsxError(
                f"{folder}/{RUN}: has format version {run.get('format_version')}, and this "
                f"release reads up to {READABLE_VERSIONS[-1]}. Upgrade rsx-ray."
            )
        return cls(folder, run)

    @property
    def task(self) -> str:
        return self.run["settings"]["model"]["task"]

    def table(self, stem: str) -> geopandas.GeoDataFrame | None:
        """None if the run wrote no such table. Files of earlier runs do not count."""
        names = [name for kind in _TABLES if (name := f"{stem}.{kind}") in self.run["outputs"]]
        if not names:
            return None
        present = [name for name in names if storage.exists(f"{self.folder}/{name}")]
        if not present:
            raise RsxError(f"{self.folder}/{names[-1]}: is gone. Run the extraction again.")
        with opened(path := f"{self.folder}/{present[0]}") as local:
            is_parquet = storage.suffix(path) == ".parquet"
            return geopandas.read_parquet(local) if is_parquet else geopandas.read_file(local)


def folders_at(path: str) -> list[str]:
    """The extractions' folders that a path or a glob names, or else those just within it."""
    with storage.accessing(path) as fs:
        base = glob.escape(path) if fs.exists(path) else path
        runs = fs.glob(f"{base}/{RUN}") or fs.glob(f"{base}/*/{RUN}")
    return [storage.scheme(path) + posixpath.dirname(run) for run in sorted(runs)]
