"""Write GeoTIFFs piece by piece."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import rasterio
import rasterio.shutil
from rasterio._err import CPLE_BaseError
from rasterio.enums import ColorInterp, Resampling
from rasterio.errors import RasterioError
from rasterio.windows import Window as FileWindow

from rsx_ray.geo.grid import Window
from rsx_ray.geo.scene import gdal_env

_DRAFT = {
    "tiled": True,
    "sparse_ok": True,
    "bigtiff": "yes",
    "compress": "zstd",
    "zstd_level": 1,
}
_COG = {
    "driver": "COG",
    "resampling": "average",
    "sparse_ok": True,
    "bigtiff": "if_safer",
    "compress": "deflate",
    "level": 1,
    "num_threads": "all_cpus",
}
_IMAGE = {
    "tiled": True,
    "sparse_ok": True,
    "bigtiff": "if_safer",
    "compress": "deflate",
    "zlevel": 1,
    "interleave": "band",
    "num_threads": "all_cpus",
}
_SMALLEST_OVERVIEW_PX = 512
_SLACK = 2**16


@dataclass(frozen=True)
class Layout:
    """What an image says of its bands."""

    dtype: str
    nodata: float
    names: Sequence[str]
    tags: Mapping[str, str]
    colours: Sequence[str] = ()
    """Each band's colour interpretation, by GDAL's name."""
    scaling: Sequence[tuple[float, float]] = ()
    """Each band's scale and offset."""
    legend: Mapping[int, tuple[str, tuple[int, int, int]]] = field(default_factory=dict)
    """For a class map: each value's name and colour."""


def write_probability(
    path: Path, window: Window, pieces: Iterable[tuple[Window, np.ndarray]]
) -> None:
    """Cloud-optimised. `pieces` are uint8, from 0 to 255; the file's scale makes them 0 to 1."""
    draft = path.with_suffix(".draft")
    with _writing(path):
        # GDAL can only copy to a COG, so the pieces go to a plain tiled file first.
        with _create(draft, window, _DRAFT, count=1, dtype="uint8") as file:
            file.scales, file.descriptions = (1 / 255,), ("probability",)
            for piece, values in pieces:
                file.write(values, 1, window=FileWindow.from_slices(*window.slices(piece)))
        rasterio.shutil.copy(draft, path, **_COG)
    draft.unlink()


def write_bands(
    path: Path, window: Window, pieces: Iterable[tuple[Window, np.ndarray]], names: Sequence[str]
) -> None:
    """Tiled float32 with named bands. Whatever no piece covers is 0, and takes no room."""
    options = {"count": len(names), "dtype": "float32", "interleave": "band"}
    with _writing(path), _create(path, window, _DRAFT, **options) as file:
        file.descriptions = names
        for piece, values in pieces:
            file.write(values, window=FileWindow.from_slices(*window.slices(piece)))


def write_image(
    path: Path, window: Window, pieces: Iterable[tuple[Window, np.ndarray]], layout: Layout
) -> None:
    """Tiled; a class map has overviews too. Whatever no piece covers is nodata."""
    options = {"count": len(layout.names), "dtype": layout.dtype, "nodata": layout.nodata}
    if not layout.legend:  # left to itself, GDAL takes the fourth of four 8-bit bands for alpha
        rgb = list(layout.colours[:3]) == ["red", "green", "blue"]
        options |= {"photometric": "rgb" if rgb else "minisblack", "predictor": 2}
    with _writing(path), _create(path, window, _IMAGE, **options) as file:
        file.descriptions = layout.names
        file.update_tags(**layout.tags)
        if layout.colours:
            file.colorinterp = [ColorInterp[name] for name in layout.colours]
        if layout.scaling:
            file.scales, file.offsets = zip(*layout.scaling, strict=True)
        if layout.legend:
            file.write_colormap(1, {value: rgb for value, (_, rgb) in layout.legend.items()})
        for piece, values in pieces:
            file.write(values, window=FileWindow.from_slices(*window.slices(piece)))
        levels = (max(window.shape) // _SMALLEST_OVERVIEW_PX).bit_length()
        if layout.legend and levels > 1:
            file.build_overviews([2**level for level in range(1, levels)], Resampling.nearest)
    if layout.legend:
        _name_categories(path, {value: name for value, (name, _) in layout.legend.items()})


def _name_categories(path: Path, names: Mapping[int, str]) -> None:
    """A GeoTIFF has no place for them, so GDAL and QGIS look in a sidecar."""
    root = ElementTree.Element("PAMDataset")
    band = ElementTree.SubElement(root, "PAMRasterBand", band="1")
    categories = ElementTree.SubElement(band, "CategoryNames")
    for value in range(max(names) + 1):
        ElementTree.SubElement(categories, "Category").text = names.get(value, "")
    ElementTree.ElementTree(root).write(f"{path}.aux.xml", encoding="utf-8")


def _create(path: Path, window: Window, storing: Mapping[str, object], **options: object) -> Any:
    place = {"crs": window.grid.crs, "transform": window.transform}
    return rasterio.open(path, "w", "GTiff", *window.shape[::-1], **place, **storing, **options)


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        with gdal_env():
            yield
        # GDAL does not report a disk that fills as it closes a file, so see that there is room.
        with path.open("ab") as file:
            file.write(bytes(_SLACK))
            file.flush()
            file.truncate(file.tell() - _SLACK)
    except (RasterioError, CPLE_BaseError) as error:
        raise OSError(f"cannot write {path.name} ({error}). Check for free space") from error
