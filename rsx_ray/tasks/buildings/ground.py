"""The rasters that buildings are found in: imagery, a surface model or both."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from rsx_ray.errors import RsxError
from rsx_ray.geo import storage
from rsx_ray.geo.grid import Window
from rsx_ray.geo.heights import REACH_M, Elevation, open_heights, read_heights
from rsx_ray.geo.imagery import open_imagery, read_imagery
from rsx_ray.geo.scene import Scene
from rsx_ray.geo.tiling import Tile, plan_tiles, scenes_near
from rsx_ray.geo.vectors import no_overlap
from rsx_ray.tasks.buildings.inputs import without_holes


@dataclass(frozen=True)
class Pixels:
    rgba: np.ndarray | None
    height_m: np.ndarray | None
    valid: np.ndarray  # 255 where there is something to map


@dataclass(frozen=True)
class Patch:
    """A tile, whose scenes are those that set its extent, and what there is to read for it."""

    tile: Tile
    imagery: tuple[Scene, ...]
    elevation: Elevation

    @property
    def is_over_imagery(self) -> bool:
        """Or else the surface model sets its extent."""
        return self.tile.scenes == self.imagery

    def read(self, window: Window) -> Pixels:
        rgba = read_imagery(self.imagery, window) if self.imagery else None
        height_m = read_heights(self.elevation, window) if self.elevation.surface else None
        if self.is_over_imagery and rgba is not None:
            return Pixels(rgba, height_m, cv2.extractChannel(rgba, 3))
        assert height_m is not None
        known = np.isfinite(height_m) * np.uint8(255)
        return Pixels(rgba, height_m, without_holes(known, window.grid.resolution_m))


@dataclass(frozen=True)
class Ground:
    imagery: list[Scene]
    dsm: list[Scene]
    dtm: list[Scene]

    @classmethod
    def open(
        cls,
        imagery: storage.Paths | None,
        dsm: storage.Paths | None,
        dtm: storage.Paths | None,
        resolution_m: float,
        *,
        bands: Sequence[int] | None = None,
        crs: str | None = None,
        pixel_size_m: float | None = None,
        height_unit: str | None = None,
    ) -> Ground:
        if dtm and not dsm:
            raise RsxError("A terrain model (dtm) needs its surface model (dsm).")
        place: dict = {"resolution_m": resolution_m, "crs": crs, "pixel_size_m": pixel_size_m}
        return cls(
            open_imagery(imagery, bands=bands, **place) if imagery else [],
            open_heights(dsm, "dsm", height_unit=height_unit, **place) if dsm else [],
            open_heights(dtm, "dtm", height_unit=height_unit, **place) if dtm else [],
        )

    @property
    def scenes(self) -> list[Scene]:
        return self.imagery + self.dsm + self.dtm

    def patches(
        self, takes: Sequence[str], resolution_m: float, size_px: int, halo_px: int
    ) -> list[Patch]:
        """Over the imagery, if there is any and it is taken, and else over the surface model."""
        seen = self.imagery if self.imagery and "imagery" in takes else self.dsm
        tiles = plan_tiles(seen, resolution_m=resolution_m, size_px=size_px, halo_px=halo_px)
        reach_px = halo_px + round(REACH_M / resolution_m)
        near = {"imagery": [tile.scenes for tile in tiles]} if seen is self.imagery else {}
        for name, margin_px in (("imagery", halo_px), ("dsm", reach_px), ("dtm", halo_px)):
            if name in near:
                continue
            scenes = getattr(self, name)
            near[name] = scenes_near(scenes, [tile.core.grown(margin_px) for tile in tiles])
            if scenes and not any(near[name]):
                outlines = (np.array([s.outline() for s in group]) for group in (scenes, seen))
                raise no_overlap(scenes[0].path, next(outlines), seen[0].path, next(outlines))
        return [
            Patch(tile, imagery, Elevation(dsm, dtm))
            for tile, imagery, dsm, dtm in zip(tiles, *near.values(), strict=True)
        ]
