"""Pan-sharpening by GDAL's weighted Brovey: each band times pan / Σ weight × band."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice

import cv2
import numpy as np
import rasterio
from affine import Affine

from rsx_ray.errors import RsxError
from rsx_ray.geo import storage
from rsx_ray.geo.area import NamedArea
from rsx_ray.geo.coverage import sample_windows
from rsx_ray.geo.grid import Window, apply, around, outline
from rsx_ray.geo.scene import pixels_of
from rsx_ray.geo.vectors import no_overlap
from rsx_ray.tasks.scenes import product
from rsx_ray.tasks.scenes.stack import Pixels, Stack, in_memory, open_stacks, reach

KIND = "pansharpen"
COST = 0.2
HALO_PX = 2
LEAST_SHARE = 0.25  # of an equal one; a band with no weight can grow without bound
SAMPLE_PX = 2**16
SAMPLE_SIDE_PX = 64
MAX_SAMPLE_WINDOWS = 4096
_NATIVE = ("uint8", "uint16")  # GDAL works in the pan's type, so others go through doubles


def plan_sharpening(
    pan_paths: storage.Paths,
    paths: storage.Paths,
    out: str,
    weights: Sequence[float] | None,
    area: NamedArea | None,
) -> product.Product:
    pan, colour = _one(pan_paths, "panchromatic", out), _one(paths, "multispectral", out)
    fine, coarse = pan.finest, colour.finest
    if len(pan.bands) != 1 or len(colour.bands) < 2 or fine.pixel_m.prod() > coarse.pixel_m.prod():
        raise RsxError(
            f"--pan needs one band, finer than the two or more of --multispectral. {fine.path} has "
            f"{len(pan.bands)} of {fine.pixel_m.max():.3g} m, and {coarse.path} has "
            f"{len(colour.bands)} of {coarse.pixel_m.max():.3g} m."
        )
    whole = pixels_of(fine)
    both = whole.overlap(reach(coarse, whole.grid))
    if not all(both.shape):
        raise no_overlap(fine.path, fine.outline(), coarse.path, coarse.outline())
    step = ~coarse.transform @ fine.transform
    turn_px = max(abs(step.b) * fine.height, abs(step.d) * fine.width)
    if fine.crs != coarse.crs or turn_px > 0.01 or min(step.a, step.e) < 0:
        raise RsxError(
            f"{coarse.path}: has another CRS or rotation than {fine.path}. "
            "Bring both into one CRS, with `gdalwarp -t_srs` or `rsx scenes ortho --crs`."
        )
    window, inside = product.clip(both, area, fine.path)
    pair = _Pair(pan, colour, step)
    if weights is None:
        weights = _fitted_weights(pair)
    elif len(weights) != len(colour.bands) or not (min(weights) >= 0 < sum(weights) < np.inf):
        raise RsxError(f"--weights needs {len(colour.bands)} numbers of 0 or more, one a band.")

    layout = product.layout_like(colour.bands, colour.dtype, KIND)
    size = len(colour.bands) * pair.dtype.itemsize
    cores = product.tiles_of(window, product.tile_shape(window, size, striped=pan.striped))
    make = _Sharpener(pair, tuple(map(float, weights)))
    job = product.tiled_job("Sharpening tiles", make, cores, inside, layout.nodata, COST)
    inputs = [path for scene in pan.scenes + colour.scenes for path in scene.paths]
    return product.Product(job, window, layout, inputs, {"weights": list(make.weights)})


def _one(paths: storage.Paths, what: str, out: str) -> Stack:
    first, *others = open_stacks(paths, f"{what} imagery", but=out)
    if others:
        raise RsxError(
            f"{first.finest.path} and {others[0].finest.path}: cover different ground. "
            "Sharpen one scene at a time, or join them with `gdalbuildvrt`."
        )
    return first


@dataclass(frozen=True)
class _Pair:
    pan: Stack
    colour: Stack
    step: Affine
    """From the pan's pixels to the colour's."""

    @property
    def dtype(self) -> np.dtype:
        common = np.result_type(self.pan.dtype, self.colour.dtype)
        return common if common.name in _NATIVE else np.dtype(float)

    def read(self, core: Window) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The pan, the colour bands on its pixels, and where both have data."""
        pan, valid = self.pan.read(core)
        corners = apply(self.step, core.origin + outline(np.array([0, 0, *core.shape[::-1]])))
        under = around(corners, pixels_of(self.colour.finest).grid).grown(HALO_PX)
        colour, has = self.colour.read(under)
        col, row = corners[0] - under.origin
        if not has.all():
            rows = (row + (np.arange(core.height) + 0.5) * self.step.e).astype(int)
            cols = (col + (np.arange(core.width) + 0.5) * self.step.a).astype(int)
            valid &= has[rows][:, cols]
            _spread(colour, has)
        # A cubic kernel undershoots beside bright pixels, and Brovey would divide by that.
        how = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        across, down = self.step.a, self.step.e
        centres = np.array([[across, 0, col + (across - 1) / 2], [0, down, row + (down - 1) / 2]])
        # In doubles, OpenCV would round positions to 1/32 px.
        kind = self.dtype if self.dtype.name in _NATIVE else np.float32
        enlarged = np.empty((len(colour), *core.shape), kind)
        for band, target in zip(colour.astype(kind, copy=False), enlarged, strict=True):
            cv2.warpAffine(band, centres, core.shape[::-1], target, how, cv2.BORDER_REPLICATE)
        return pan.astype(self.dtype, copy=False), enlarged.astype(self.dtype, copy=False), valid


def _spread(values: np.ndarray, valid: np.ndarray) -> None:
    """Copy the edge of the data outwards, so that nodata does not tint its neighbours."""
    values[:, ~valid] = 0
    ahead, behind = slice(1, None), slice(None, -1)
    for bands, has in ((values, valid), (values.transpose(0, 2, 1), valid.T)):
        for to, source in ((ahead, behind), (behind, ahead)):
            rows, cols = np.nonzero(has[source] & ~has[to])
            bands[:, to][:, rows, cols], has[to][rows, cols] = bands[:, source][:, rows, cols], True


def _fitted_weights(pair: _Pair) -> list[float]:
    """The mix of bands that is most like the pan, so that the result keeps the bands' values."""
    from scipy.optimize import nnls

    whole, samples, count = pixels_of(pair.pan.finest), [], 0
    cells = islice(sample_windows([pair.pan.finest]), MAX_SAMPLE_WINDOWS)
    # A small scene has few cells, and gives all of each.
    side = max(SAMPLE_SIDE_PX, int(2**17 / np.sqrt(whole.width * whole.height)))
    for _, box in cells:
        part = whole.part(box.col_off, box.row_off, min(box.width, side), min(box.height, side))
        pan, colour, valid = pair.read(part)
        samples.append(np.concatenate([pan, colour])[:, valid].T)
        if (count := count + len(samples[-1])) >= SAMPLE_PX:
            break
    pixels = np.concatenate(samples).astype(float) if count else np.zeros((1, 2))
    pan, colour = pixels[:, 0], pixels[:, 1:]
    least = np.full(colour.shape[1], LEAST_SHARE * np.abs(pan).sum() / (np.abs(colour).sum() or 1))
    weights = least + nnls(colour, pan - colour @ least)[0]
    if not weights.any():
        raise RsxError(
            f"{pair.pan.finest.path}: too little of its data lies on that of "
            f"{pair.colour.finest.path} to fit weights. Give --weights."
        )
    return [float(f"{weight:.4g}") for weight in weights]


@dataclass(frozen=True)
class _Sharpener:
    pair: _Pair
    weights: tuple[float, ...]

    def __call__(self, core: Window) -> Pixels:
        pan, colour, valid = self.pair.read(core)
        with (
            in_memory(pan) as pan_name,
            in_memory(colour) as colour_name,
            rasterio.open(self._vrt(pan_name, colour_name)) as file,
        ):
            values = file.read()
        dtype = self.pair.colour.dtype
        if dtype.kind != "f" and values.dtype != dtype:
            values = np.rint(values).clip(np.iinfo(dtype).min, np.iinfo(dtype).max)
        return np.nan_to_num(values, copy=False).astype(dtype, copy=False), valid

    def _vrt(self, pan: str, colour: str) -> str:
        """Both names are of files in memory: nothing that a user wrote enters the XML."""
        bands = "".join(
            f'<SpectralBand dstBand="{band}"><SourceFilename>{colour}</SourceFilename>'
            f"<SourceBand>{band}</SourceBand></SpectralBand>"
            for band in range(1, len(self.weights) + 1)
        )
        return (
            '<VRTDataset subClass="VRTPansharpenedDataset"><PansharpeningOptions>'
            "<Algorithm>WeightedBrovey</Algorithm>"
            f"<AlgorithmOptions><Weights>{','.join(map(str, self.weights))}</Weights>"
            "</AlgorithmOptions><Resampling>Nearest</Resampling>"
            f"<PanchroBand><SourceFilename>{pan}</SourceFilename><SourceBand>1</SourceBand>"
            f"</PanchroBand>{bands}</PansharpeningOptions></VRTDataset>"
        )
