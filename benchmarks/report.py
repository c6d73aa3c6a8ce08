"""Writing the report of a synthetic city, and what a browser then loads of it."""

import shutil
import time
from collections.abc import Iterator
from functools import partial
from itertools import product
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np
import rasterio
import shapely
from geopandas import GeoDataFrame

from benchmarks.measure import Rows, repeated_scene
from rsx_ray.demo.town import CRS
from rsx_ray.geo.grid import WGS84, Grid, Window, enclosing
from rsx_ray.report.features import features_layer
from rsx_ray.report.ground import WHOLE, ground_of
from rsx_ray.report.overlay import preview
from rsx_ray.report.page import FILES, PAGE, Report
from rsx_ray.report.pictures import imagery_layer

TILE_PX, TILES, BLOCK_M, BUILDINGS = 2048, 16, 140, 1_000_000


def run(data: Path, scratch: Path) -> Rows:
    with rasterio.open(repeated_scene(data, scratch / "tile.tif", TILE_PX)) as scene:
        jpeg = preview(scene.read([1, 2, 3, 3]).transpose(1, 2, 0).copy())
    cores = [
        Window(Grid(CRS, 1), (row - 2440) * TILE_PX, (col + 220) * TILE_PX, TILE_PX, TILE_PX)
        for row, col in product(range(TILES), repeat=2)
    ]
    # Bytes after its end make each tile's picture a file of its own.
    tiles = [(c, c, partial(np.append, jpeg, c.origin.view(np.uint8))) for c in cores]
    folder, layers = scratch / FILES, []
    folder.mkdir()
    makers = {
        f"imagery of {len(cores) * TILE_PX**2 / 1e6:,.0f} km²": partial(
            imagery_layer, folder, tiles
        )
    }
    for kind, table in _features(enclosing(cores)):
        makers[f"{len(table):,} {kind}"] = partial(features_layer, folder, kind, table)
    for label, make in makers.items():
        start = time.process_time()
        layers.append(make())
        yield label, f"{time.process_time() - start:.1f} s of CPU"
    ground = ground_of((core, WHOLE) for core in cores)
    Report.of(layers, str(folder), ground=ground).save(scratch / PAGE)
    sizes = [file.stat().st_size for file in folder.iterdir()]
    yield "on disk", f"{len(sizes)} files, {sum(sizes) / 1e6:.0f} MB"
    yield from _views(scratch / PAGE)


def _features(city: Window) -> Iterator[tuple[str, GeoDataFrame]]:
    rng, corner = np.random.default_rng(0), city.outline().min(axis=0)
    blocks = city.width // BLOCK_M
    starts = np.mgrid[:blocks, :blocks].reshape(2, -1).T[:, None] * BLOCK_M + corner
    along = np.linspace(0, BLOCK_M, 5)[:, None]
    lines = np.concatenate([starts + along * way for way in np.eye(2)])
    houses = rng.uniform(0, city.width, (2, BUILDINGS)) + corner[:, None]
    for kind, shapes in (
        ("roads", shapely.linestrings(lines + rng.normal(0, 1, lines.shape))),
        ("buildings", shapely.box(*houses, *(houses + 12))),
    ):
        columns = {name: rng.random(len(shapes)).round(3) for name in ("confidence", "a", "b")}
        yield kind, GeoDataFrame(columns, geometry=shapes, crs=CRS).to_crs(WGS84)


def _views(path: Path) -> Rows:
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page, sizes = browser.new_page(viewport={"width": 1600, "height": 900}), []
        page.on(
            "request", lambda asked: sizes.append(Path(urlsplit(asked.url).path).stat().st_size)
        )
        for zoom in (None, 12.5, 14.4, 17):
            start = time.perf_counter()
            if zoom:
                page.evaluate(f"void map.setZoom({zoom}, {{animate: false}})")
            else:
                page.goto(path.as_uri())
            page.wait_for_selector("#map[aria-busy=false]")
            cost = f"{time.perf_counter() - start:.1f} s, {sum(sizes) / 1e6:.1f} MB"
            yield f"then zoom {zoom}" if zoom else "first view", cost
            sizes.clear()
