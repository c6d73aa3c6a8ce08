"""Which parts of a large raster hold data, found from its index rather than its pixels."""

from collections.abc import Iterator
from itertools import product
from typing import Any
from xml.etree import ElementTree

import numpy as np
from rasterio.windows import Window as FileWindow

from rsx_ray.geo.scene import Scene, open_raster

SMALL_PX = 2**26
CELL_PX = 512


def stored_boxes(scene: Scene) -> np.ndarray:
    """Pixel boxes (x0, y0, x1, y1) outside which a VRT or a sparse GeoTIFF stores nothing."""
    whole = np.array([[0, 0, scene.width, scene.height]], float)
    if scene.width * scene.height <= SMALL_PX:
        return whole
    with open_raster(scene.path) as dataset:
        read = {"VRT": _vrt_boxes, "GTiff": _geotiff_boxes}.get(dataset.driver)
        boxes = read(dataset) if read else None
    return whole if boxes is None else np.clip(boxes, 0, np.tile(whole[0, 2:], 2))


def _vrt_boxes(dataset: Any) -> np.ndarray | None:
    text = dataset.tags(ns="xml:VRT").get("xml:VRT", "<none/>")
    sources = ElementTree.fromstring(text).findall("VRTRasterBand/*[SourceFilename]")
    found = [source.find("DstRect") for source in sources if source.tag.endswith("Source")]
    rects = [rect.attrib for rect in found if rect is not None]
    if not found or len(rects) < len(found):
        return None
    boxes = np.array([[float(r[k]) for k in ("xOff", "yOff", "xSize", "ySize")] for r in rects])
    boxes[:, 2:] += boxes[:, :2]
    return np.unique(boxes, axis=0)


def _geotiff_boxes(dataset: Any) -> np.ndarray | None:
    height, width = dataset.block_shapes[0]
    cols, rows = range(-(-dataset.width // width)), range(-(-dataset.height // height))
    stored = [
        (col, row, col + 1, row + 1)
        for row, col in product(rows, cols)
        if dataset.get_tag_item(f"BLOCK_OFFSET_{col}_{row}", "TIFF", bidx=1)
    ]
    if len(stored) == len(rows) * len(cols):
        return None
    return np.reshape(stored, (-1, 4)) * np.array([width, height, width, height], float)


def sample_windows(scenes: list[Scene]) -> Iterator[tuple[Scene, FileWindow]]:
    """Every stored cell of the scenes once, in a fixed shuffled order: stop at any point."""
    cells = [
        (scene, x, y, min(CELL_PX, x1 - x), min(CELL_PX, y1 - y))
        for scene in scenes
        for x0, y0, x1, y1 in stored_boxes(scene).astype(int).tolist()
        for y, x in product(range(y0, y1, CELL_PX), range(x0, x1, CELL_PX))
    ]
    for index in np.random.default_rng(0).permutation(len(cells)):
        scene, *box = cells[index]
        yield scene, FileWindow(*box)
