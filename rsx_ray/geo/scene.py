"""What is known of a raster file before its pixels are read: place, size and bands."""

import math
import warnings
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from typing import Any

import numpy as np
import pyproj
import rasterio
from affine import Affine
from rasterio.enums import Resampling
from rasterio.errors import NotGeoreferencedWarning, RasterioError
from rasterio.session import DummySession
from rasterio.transform import RPCTransformer
from rasterio.vrt import WarpedVRT

from rsx_ray.errors import RsxError, redact
from rsx_ray.geo import remote, storage
from rsx_ray.geo.antimeridian import shift_points
from rsx_ray.geo.grid import (
    UNIT_STEPS,
    WGS84,
    Grid,
    Window,
    apply,
    on_earth,
    outline,
    reproject,
    step_lengths_m,
)

RASTER_SUFFIXES = frozenset(
    {".tif", ".tiff", ".vrt", ".jp2", ".img", ".ntf", ".png", ".jpg", ".jpeg", ".webp", ".bmp"}
)
# Pictures with no place on Earth are laid out from 0°N 0°E, where this CRS is true to scale.
NOWHERE = "+proj=tmerc +lon_0=0 +lat_0=0 +k=1 +datum=WGS84 +units=m +type=crs"
PICTURE_GAP_M = 1024
GDAL_OPTIONS = {
    "GDAL_CACHEMAX": 128 * 2**20,  # the default grows with the machine, in every worker
    "GDAL_ERROR_ON_LIBJPEG_WARNING": True,  # or a truncated JPEG reads as grey
}

# A missing place is reported by `locate`, with the fix.
warnings.filterwarnings("ignore", category=NotGeoreferencedWarning)


@dataclass(frozen=True)
class Scene:
    """One raster. Plain values only, so that it can go to a worker and into a tile's key."""

    path: str
    fingerprint: str
    width: int
    height: int
    dtype: str
    crs: str
    transform: Affine
    bands: tuple[int, ...] = (1,)
    levels: tuple[tuple[float, float], ...] | None = None
    """Per band, the values that become 0 and 255. None for pixels that are used as they are."""
    # Keys hash the repr, so a field below must enter `fingerprint` where it changes the pixels.
    alpha_band: int | None = field(default=None, repr=False)
    fill_values: tuple[float, ...] = field(default=(), repr=False)
    """Untagged values that are nodata where they form a solid region, as 0 always is."""
    band_files: tuple[Scene, ...] = field(default=(), repr=False)
    """For a stack of single-band files, the file of each of `bands`."""
    height_unit_m: float | None = field(default=None, repr=False)
    """The user's unit of heights, for a file that states none."""

    source_paths: tuple[str, ...] = field(default=(), repr=False)
    """For a VRT, the rasters that it reads."""

    def with_key(self, value: object) -> Scene:
        """Return a copy whose `fingerprint` also depends on `value`."""
        return replace(self, fingerprint=storage.digest(self.fingerprint, value))

    @property
    def paths(self) -> list[str]:
        """The paths of the files that are read."""
        files = self.band_files or [self]
        return list(
            dict.fromkeys(path for file in files for path in (file.path, *file.source_paths))
        )

    def to_crs(self, xy_px: np.ndarray, crs: str) -> np.ndarray:
        return reproject(apply(self.transform, xy_px), self.crs, crs)

    def from_crs(self, xy: np.ndarray, crs: str) -> np.ndarray:
        center_x = apply(self.transform, np.array([self.width, self.height]) / 2)[0]
        return apply(
            ~self.transform, shift_points(reproject(xy, crs, self.crs), center_x, self.crs)
        )

    def outline(self, crs: str = WGS84) -> np.ndarray:
        return self.to_crs(outline(np.array([0, 0, self.width, self.height])), crs)

    @property
    def is_placed(self) -> bool:
        """Whether it has both coordinates and a CRS."""
        return bool(self.crs) and not self.transform.is_identity

    @property
    def pixel_m(self) -> np.ndarray:
        """A pixel's width and height on the ground, at the scene's centre."""
        centre = np.array([self.width, self.height]) / 2
        return step_lengths_m(self.to_crs(centre + UNIT_STEPS, WGS84))


def gdal_env() -> rasterio.Env:
    """For this thread. Outside one, rasterio builds an AWS session for every call, local or not."""
    return rasterio.Env(session=DummySession(), **GDAL_OPTIONS)


@contextmanager
def open_raster(path: str, *, unrectified: bool = False) -> Iterator[Any]:
    """Open a raster for this thread. One placed by control points is shown rectified.

    With `unrectified`, any raster is shown as it is stored, even one placed by RPCs.
    """
    try:
        with ExitStack() as stack:
            stack.enter_context(gdal_env())
            dataset = stack.enter_context(remote.opened(path))
            unplaced = dataset.transform.is_identity and not unrectified
            if unplaced and dataset.rpcs:
                raise RsxError(
                    f"{path}: not orthorectified (it is placed by RPCs, which need a terrain "
                    "model). Run `rsx scenes ortho` on it first."
                )
            if unplaced and dataset.gcps[0]:
                dataset = stack.enter_context(WarpedVRT(dataset, resampling=Resampling.bilinear))
            yield dataset
    except RasterioError as error:
        cause = str(error.__cause__ or error).rstrip(".")
        advice = "If it is truncated or damaged, copy it again."
        if storage.suffix(path) == ".vrt":
            advice = "Check that its sources can be reached, and are whole."
        message = f"{path}: cannot be read as a raster ({cause}). {advice}"
        raise RsxError(message) from (error if redact(cause) == cause else None)


def require_rectified(scene: Scene, dataset: Any) -> None:
    """Refuse a scene whose RPCs describe its pixels: its geotransform ignores the terrain."""
    if not scene.is_placed or not dataset.rpcs:
        return
    size = np.array([scene.width, scene.height])
    with RPCTransformer(dataset.rpcs) as model:
        row, col = model.rowcol(
            *scene.to_crs(size / 2, WGS84), dataset.rpcs.height_off, op=np.positive
        )
    # RPCs that miss the image were copied from the scene that it was rectified and cropped from.
    if 0 <= col <= scene.width and 0 <= row <= scene.height:
        raise RsxError(
            f"{scene.path}: not orthorectified (it has RPCs, so its geotransform is approximate). "
            "Run `rsx scenes ortho` on it first. If it is already rectified, remove the RPCs with "
            "`gdal_edit -unsetrpc`, or move its .RPB or _RPC.TXT file away."
        )


@lru_cache(maxsize=64)
def crs_name(crs: str) -> str:
    """One spelling for each CRS: its EPSG code if it has one."""
    try:
        parsed = pyproj.CRS(crs).to_2d()
    except pyproj.exceptions.CRSError as error:
        raise RsxError(f"{crs!r} is not a known CRS. Give one such as EPSG:32633.") from error
    if not (parsed.is_projected or parsed.is_geographic):
        return ""
    code = parsed.to_epsg(min_confidence=90)
    return f"EPSG:{code}" if code else parsed.to_wkt()


def _list_dependencies(path: str, dataset: Any, visited: set[str]) -> set[str]:
    """Add to `visited` and return `path`, its sidecars, and the sources of VRTs at any depth."""
    visited.add(path)
    for source in filter(None, map(remote.parse_gdal_name, dataset.files)):
        if source not in visited and storage.suffix(source) == ".vrt":
            with open_raster(source, unrectified=True) as nested:
                _list_dependencies(source, nested, visited)
        visited.add(source)
    return visited


def _inspect(path: str, crs: str | None, unrectified: bool) -> Scene:
    with open_raster(path, unrectified=unrectified) as dataset:
        if not dataset.count:
            raise RsxError(f"{path}: holds no bands of its own. Export one subdataset to GeoTIFF.")
        # A truncated file loses its last block first.
        dataset.read(dataset.count, window=((dataset.height - 1, None), (dataset.width - 1, None)))
        files = sorted(_list_dependencies(path, dataset, set()))
        own = crs_name(dataset.crs.to_wkt()) if dataset.crs else ""
        return Scene(
            path=path,
            fingerprint=storage.digest([storage.fingerprint(file) for file in files]),
            width=dataset.width,
            height=dataset.height,
            dtype=dataset.dtypes[0],
            crs=own or (crs_name(crs) if crs else ""),
            transform=Affine(*dataset.transform[:6]),
            source_paths=tuple(files) if dataset.driver == "VRT" else (),
        )


def inspect_scenes(
    paths: Sequence[str], *, crs: str | None = None, unrectified: bool = False
) -> list[Scene]:
    """Read the headers of rasters. `crs` is for those that state none."""
    with ThreadPoolExecutor(8) as pool:
        return list(pool.map(partial(_inspect, crs=crs, unrectified=unrectified), paths))


def locate(scenes: list[Scene], *, pixel_size_m: float | None = None) -> list[Scene]:
    """Give every scene a place on Earth, or say what is missing.

    With `pixel_size_m`, scenes that have none are laid out in rows, well apart, from 0°N 0°E.
    """
    if pixel_size_m is not None and not 0 < pixel_size_m < math.inf:
        raise RsxError(f"--pixel-size must be a positive number of metres, not {pixel_size_m}.")
    lost = [scene for scene in scenes if not scene.is_placed]
    if lost and pixel_size_m is None:
        if lost[0].transform.is_identity:
            raise RsxError(
                f"{lost[0].path}: has no georeferencing. Give the size of a pixel in metres "
                "with --pixel-size (pixel_size_m in a config)."
            )
        raise RsxError(
            f"{lost[0].path}: has coordinates but no CRS. Name it with --crs (crs in a config), "
            "or ignore the coordinates with --pixel-size."
        )
    placed = {}
    if lost and pixel_size_m:
        longest_m = max(max(scene.width, scene.height) for scene in lost) * pixel_size_m
        pitch_m = (longest_m // PICTURE_GAP_M + 2) * PICTURE_GAP_M
        for index, scene in enumerate(lost):
            row, col = divmod(index, math.ceil(len(lost) ** 0.5))
            transform = Affine(pixel_size_m, 0, col * pitch_m, 0, -pixel_size_m, -row * pitch_m)
            placed[scene.path] = replace(scene, crs=crs_name(NOWHERE), transform=transform)
    scenes = [placed.get(scene.path, scene) for scene in scenes]
    for scene in scenes:
        if not on_earth(scene.outline()):
            raise RsxError(
                f"{scene.path}: its coordinates are not on Earth in its CRS "
                f"({pyproj.CRS(scene.crs).name}). Correct the CRS with `gdal_edit -a_srs`."
            )
    return scenes


def pixels_of(scene: Scene) -> Window:
    """The whole scene, on a grid of its own pixels."""
    grid = Grid(scene.crs, float(np.sqrt(scene.pixel_m.prod())), scene.transform)
    return Window(grid, 0, 0, scene.height, scene.width)
