"""`rsx scenes`: classify against scikit-learn, and ortho and pansharpen against plain GDAL.

Each peer reads the same files and writes a tiled GeoTIFF of the same compression, on all cores
where it can use them.
"""

import os
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any
from xml.sax.saxutils import escape

import geopandas
import numpy as np
import rasterio
import rasterio.shutil
from rasterio import warp
from rasterio.enums import Resampling
from rasterio.features import geometry_window, rasterize
from rasterio.windows import Window
from sklearn.discriminant_analysis import QuadraticDiscriminantAnalysis

from benchmarks.measure import Rows, command
from rsx_ray.api.scenes import classify_scene, orthorectify_scene, pansharpen_scene

TRAINING, FIELD = "rasters/landsat5/training_polygons.geojson", "class"
DEM, GCPS = "rasters/rpc/dem.tif", "rasters/rpc/gcps.geojson"
WEIGHTS = (0.25, 0.25, 0.25, 0.25)
STORED = {"driver": "GTiff", "tiled": True, "compress": "deflate", "zlevel": 1}
WRITTEN = STORED | {"num_threads": "all_cpus", "interleave": "band"}


def _mirrored(sources: list[Path], path: Path, side_px: int, dtype: str) -> Path:
    bands = []
    for source in sources:
        with rasterio.open(source) as file:
            bands += list(file.read(out_dtype=dtype))
            place = {"crs": file.crs, "transform": file.transform, "nodata": file.nodata}
    size = {"width": side_px, "height": side_px, "count": len(bands), "dtype": dtype}
    with rasterio.open(path, "w", **place, **size, **WRITTEN) as file:
        for number, band in enumerate(bands, 1):
            more = [(0, max(side_px - side, 0)) for side in band.shape]
            file.write(np.pad(band, more, "symmetric")[:side_px, :side_px], number)
    return path


def classify_input(data: Path, folder: Path, side_px: int) -> Path:
    """The seven Landsat bands, mirrored again and again. `TRAINING` lies in the first 310 px."""
    bands = sorted((data / "rasters/landsat5").glob("*.TIF"))
    return _mirrored(bands, folder / f"landsat{side_px}.tif", side_px, "uint8")


def classify_peer(scene: Path, training: Path, out: Path) -> None:
    """scikit-learn's quadratic discriminant, block by block, which is its quickest."""
    polygons = geopandas.read_file(training)
    labels = polygons[FIELD].factorize(sort=True)[0] + 1
    with rasterio.open(scene) as file:
        near = geometry_window(file, polygons.geometry)
        pixels, shapes = file.read(window=near), zip(polygons.geometry, labels, strict=True)
        burnt = rasterize(shapes, pixels.shape[1:], transform=file.window_transform(near))
        model = QuadraticDiscriminantAnalysis().fit(pixels[:, burnt > 0].T, burnt[burnt > 0])
        with rasterio.open(out, "w", **file.profile | WRITTEN | {"count": 1}) as target:
            for _, block in target.block_windows():
                pixels = file.read(window=block)
                found = model.predict(pixels.reshape(file.count, -1).T)
                target.write(found.reshape(pixels.shape[1:]).astype(np.uint8), 1, window=block)


def ortho_input(data: Path, folder: Path, side_px: int) -> Path:
    """A square of the QuickBird scene's ground in more pixels, with RPCs to suit. Use `DEM`."""
    with rasterio.open(data / "rasters/rpc/qb2_basic1b.tif") as file:
        square, shape = Window(0, 0, file.width, file.width), (1, side_px, side_px)
        pixels = file.read(window=square, out_shape=shape, resampling=Resampling.cubic)
        rpcs, zoom = file.rpcs, side_px / file.width
    rpcs.samp_off, rpcs.line_off = (
        (at + 0.5) * zoom - 0.5 for at in (rpcs.samp_off, rpcs.line_off)
    )
    rpcs.samp_scale, rpcs.line_scale = rpcs.samp_scale * zoom, rpcs.line_scale * zoom
    path, size = folder / f"quickbird{side_px}.tif", {"width": side_px, "height": side_px}
    with rasterio.open(path, "w", count=1, dtype="uint8", rpcs=rpcs, **size, **STORED) as file:
        file.write(pixels)
    return path


def ortho_peer(scene: Path, dem: Path, like: Path, out: Path) -> None:
    """One call of GDAL's warper, onto the pixels of `like`."""
    with rasterio.open(like) as file:
        profile = file.profile | WRITTEN | {"predictor": 2}
    with rasterio.open(scene) as file, rasterio.open(out, "w", **profile) as target:
        warp.reproject(
            rasterio.band(file, 1),
            rasterio.band(target, 1),
            rpcs=file.rpcs,
            src_crs="EPSG:4326",
            resampling=Resampling.cubic,
            num_threads=os.cpu_count(),
            RPC_DEM=str(dem),
            RPC_DEM_APPLY_VDATUM_SHIFT="FALSE",
        )


def pansharpen_input(data: Path, folder: Path, side_px: int) -> tuple[Path, Path]:
    """The pan and the four bands, mirrored again and again."""
    pan, colour = (
        _mirrored([data / f"rasters/pansharpen/{n}.tif"], folder / f"{n}_{px}.tif", px, "uint16")
        for n, px in (("pan1", side_px), ("ms1", side_px // 2))
    )
    return pan, colour


def pansharpen_peer(pan: Path, colour: Path, out: Path) -> None:
    """What gdal_pansharpen does: copy a pansharpened VRT."""
    bands = "".join(
        f'<SpectralBand dstBand="{band}"><SourceFilename>{escape(str(colour))}</SourceFilename>'
        f"<SourceBand>{band}</SourceBand></SpectralBand>"
        for band in range(1, len(WEIGHTS) + 1)
    )
    vrt = (
        '<VRTDataset subClass="VRTPansharpenedDataset"><PansharpeningOptions>'
        "<Resampling>Bilinear</Resampling><NumThreads>ALL_CPUS</NumThreads>"
        f"<PanchroBand><SourceFilename>{escape(str(pan))}</SourceFilename>"
        f"<SourceBand>1</SourceBand></PanchroBand>{bands}</PansharpeningOptions></VRTDataset>"
    )
    rasterio.shutil.copy(vrt, out, **WRITTEN | {"interleave": "pixel"}, predictor=2)


def _seconds(call: Callable[[], Any]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def run(data: Path, scratch: Path) -> Rows:
    ours, theirs, training = scratch / "ours.tif", scratch / "peer.tif", data / TRAINING

    def race(own: Callable[[], Any], peer: Callable[[], Any], within: int) -> str:
        ours.unlink(missing_ok=True)
        own_s, peer_s = _seconds(own), _seconds(peer)
        with rasterio.open(ours) as a, rasterio.open(theirs) as b:
            same = Window(0, 0, min(a.width, b.width), min(a.height, b.height))
            apart = np.abs(a.read(1, window=same).astype(np.int32) - b.read(1, window=same))
        agreed = f"{(apart <= within).mean():.3%} of pixels within {within}"
        return f"{own_s:.1f} and {peer_s:.1f} s, {peer_s / own_s:.1f}×, {agreed}"

    classify = partial(classify_scene, training=training, field=FIELD, out=ours)
    classify(data / "rasters/landsat5")  # compiles the kernel
    scene = classify_input(data, scratch, 8000)
    peer = partial(classify_peer, scene, training, theirs)
    yield "classify 8000² × 7, ours and scikit-learn", race(partial(classify, scene), peer, 0)
    words = "scenes", "classify", scene, "--training", training, "--field", FIELD, "--out", ours
    yield "the same, command", str(command(*words, memory=True))

    scene = ortho_input(data, scratch, 4000)
    own = partial(orthorectify_scene, scene, dem=data / DEM, geoid_height_m=0, out=ours)
    peer = partial(ortho_peer, scene, data / DEM, ours, theirs)
    yield "ortho 4000², ours and GDAL", race(own, peer, 1)

    pan, colour = pansharpen_input(data, scratch, 8000)
    own = partial(pansharpen_scene, pan=pan, multispectral=colour, weights=WEIGHTS, out=ours)
    peer = partial(pansharpen_peer, pan, colour, theirs)
    yield "pansharpen 8000² × 4, ours and GDAL", race(own, peer, 1)
