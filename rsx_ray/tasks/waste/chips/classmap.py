"""Class maps, as `rsx scenes classify` writes them: a number for each pixel, and a legend."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from rasterio.enums import ColorInterp, Resampling
from rasterio.vrt import WarpedVRT

from rsx_ray.errors import RsxError
from rsx_ray.geo import storage
from rsx_ray.geo.grid import Window
from rsx_ray.geo.imagery import open_scenes
from rsx_ray.geo.scene import Scene, open_raster
from rsx_ray.tasks.scenes.legend import Colour

NO_DATA: Colour = (0, 0, 0)
_WANTED, _REST = (230, 40, 40), (150, 150, 150)  # for a map with no palette


@dataclass(frozen=True)
class Legend:
    """Of one file. Files of one mosaic may number their classes differently."""

    wanted: int
    names: dict[int, str]
    colours: dict[int, Colour]


@dataclass(frozen=True)
class ClassMaps:
    scenes: tuple[Scene, ...]
    legends: dict[str, Legend]

    @classmethod
    def open(cls, paths: storage.Paths, class_name: str, crs: str | None) -> ClassMaps:
        scenes = open_scenes(paths, "class maps", resolution_m=None, crs=crs, pixel_size_m=None)
        return cls(tuple(scenes), {scene.path: _legend(scene, class_name) for scene in scenes})

    def only(self, scenes: Iterable[Scene]) -> ClassMaps:
        scenes = tuple(scenes)
        return ClassMaps(scenes, {scene.path: self.legends[scene.path] for scene in scenes})

    def key(self) -> dict[str, str]:
        """Each class's colour, as #rrggbb."""
        return {
            name: "#" + bytes(legend.colours.get(value, _REST)).hex()
            for legend in self.legends.values()
            for value, name in legend.names.items()
        }

    def wanted(self, window: Window) -> np.ndarray:
        """1 on the pixels of the wanted class."""
        tables = {path: np.arange(256) == own.wanted for path, own in self.legends.items()}
        return self._read(window, tables, np.zeros(window.shape, np.uint8))

    def picture(self, window: Window) -> np.ndarray:
        tables = {
            path: np.array([own.colours.get(value, _REST) for value in range(256)], np.uint8)
            for path, own in self.legends.items()
        }
        return self._read(window, tables, np.full((*window.shape, 3), NO_DATA, np.uint8))

    def _read(self, window: Window, tables: dict[str, np.ndarray], out: np.ndarray) -> np.ndarray:
        place = {"crs": window.grid.crs, "transform": window.transform}
        size = {"height": window.height, "width": window.width}
        for scene in reversed(self.scenes):  # the first wins
            with open_raster(scene.path) as dataset:
                blank = dataset.nodata or 0
                how = {"src_crs": scene.crs, "nodata": blank, "resampling": Resampling.nearest}
                with WarpedVRT(dataset, **place, **size, **how) as warped:
                    values = warped.read(1)
            known = (values != blank).reshape(out.shape[:2] + (1,) * (out.ndim - 2))
            np.copyto(out, tables[scene.path].take(values, axis=0), where=known)
        return out


def _legend(scene: Scene, class_name: str) -> Legend:
    with open_raster(scene.path) as dataset:
        if dataset.count != 1 or scene.dtype != "uint8":
            raise RsxError(
                f"{scene.path}: is not a class map, which has one band of bytes. "
                "Make one with `rsx scenes classify`."
            )
        tags = dataset.tags()
        palette = dataset.colormap(1) if dataset.colorinterp[0] == ColorInterp.palette else {}
    names = {int(key[6:]): name for key, name in tags.items() if re.fullmatch(r"CLASS_\d+", key)}
    named = [value for value, name in names.items() if name.casefold() == class_name.casefold()]
    if not named and class_name.isdecimal() and int(class_name) in (names or range(1, 256)):
        named = [int(class_name)]
    if not named:
        choice = f"one of {', '.join(names.values())}" if names else "the class's pixel value"
        raise RsxError(f"{scene.path}: has no class named {class_name!r}. Give --class {choice}.")
    colours = {value: colour[:3] for value, colour in palette.items()} or {named[0]: _WANTED}
    return Legend(named[0], dict(sorted(names.items())) or {named[0]: class_name}, colours)
