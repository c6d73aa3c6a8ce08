"""Time a whole command, and make the scenes to time it on."""

import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import product
from pathlib import Path

import numpy as np
import psutil
import rasterio
from rasterio.enums import Resampling
from rasterio.windows import Window

Rows = Iterator[tuple[str, str]]
BUILT_UP = "roads/massachusetts/test/images/11278720.tif"


@dataclass(frozen=True)
class Cost:
    seconds: float
    peak_gb: float = 0

    def __str__(self) -> str:
        return f"{self.seconds:.1f} s" + (f", {self.peak_gb:.1f} GB" if self.peak_gb else "")


def median_seconds(call: Callable[[], object], repeats: int) -> float:
    """The median, after a warm-up."""
    times = []
    for _ in range(repeats + 1):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return float(np.median(times[1:]))


def command(*arguments: object, memory: bool = False) -> Cost:
    """Run `rsx`. Memory is the proportional set size of all its processes, every two seconds.

    Reading it slows them by up to a tenth, so it is measured apart from the ratios.
    """
    start, peak = time.perf_counter(), 0
    words = [sys.executable, "-c", "from rsx_ray.cli.main import run; run()", *map(str, arguments)]
    with psutil.Popen(words, stdout=subprocess.DEVNULL) as process:
        while True:
            with suppress(psutil.TimeoutExpired):
                status = process.wait(2 if memory else None)
                break
            with suppress(psutil.Error):
                family = [process, *process.children(recursive=True)]
                peak = max(peak, sum(member.memory_full_info().pss for member in family))
    if status:
        raise SystemExit(f"{' '.join(words)} failed")
    return Cost(time.perf_counter() - start, peak / 1e9)


def repeated_scene(
    data: Path, path: Path, side_px: int, name: str = BUILT_UP, pixel_m: float | None = None
) -> Path:
    """A fully valid, built-up square: one real scene mirrored again and again, as a tiled JPEG.

    With `pixel_m`, it is first resampled to about that, and is placed in UTM.
    """
    with rasterio.open(data / name) as source:
        pixels, profile = source.read(), source.profile
        if pixel_m:
            side = round(source.width * source.res[0] / pixel_m)
            pixels = source.read(out_shape=(3, side, side), resampling=Resampling.cubic)
            place = rasterio.Affine(pixel_m, 0, 491_520, 0, -pixel_m, 4_915_200)
            profile |= {"crs": "EPSG:32633", "transform": place}
    size = pixels.shape[1]
    mirrored = np.concatenate([np.arange(size), np.arange(size)[::-1]])
    profile |= {"width": side_px, "height": side_px, "jpeg_quality": 90, "bigtiff": "if_safer"}
    with rasterio.open(path, "w", **profile) as target:
        for row, col in product(range(0, side_px, 2048), repeat=2):
            rows, cols = (
                mirrored[np.arange(at, min(at + 2048, side_px)) % (2 * size)] for at in (row, col)
            )
            target.write(pixels[:, rows][:, :, cols], window=Window(col, row, len(cols), len(rows)))
    return path
