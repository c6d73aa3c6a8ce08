"""What one built-up road tile costs on one core, stage by stage."""

from functools import partial
from pathlib import Path

import cv2
import torch

from benchmarks.measure import Rows, median_seconds, repeated_scene
from rsx_ray.engine.process import keep_freed_memory
from rsx_ray.geo.imagery import open_imagery, read_imagery
from rsx_ray.geo.tiling import plan_tiles
from rsx_ray.graphs.decode import Decoder
from rsx_ray.nets.device import CPU
from rsx_ray.nets.networks import trained_network
from rsx_ray.nets.predictor import RoadPredictor
from rsx_ray.tasks.models import read_model
from rsx_ray.tasks.roads.mapper import RoadTile, TileMapper

TILE_PX, HALO_PX, REPEATS = 2048, 128, 3


def run(data: Path, scratch: Path) -> Rows:
    keep_freed_memory()
    scenes = open_imagery(repeated_scene(data, scratch / "city.tif", 3 * TILE_PX))
    tiles = plan_tiles(scenes, resolution_m=1, size_px=TILE_PX, halo_px=HALO_PX)
    tile, bundle = max(tiles, key=lambda tile: tile.megapixels), read_model(None, "roads")
    read = partial(read_imagery, scenes, tile.core.grown(HALO_PX))
    whole = partial(TileMapper(bundle, Decoder(**bundle.card["decoder"]), CPU), RoadTile(tile))
    network = partial(RoadPredictor(trained_network(bundle), int8=True), read())
    threads = torch.get_num_threads(), cv2.getNumThreads()
    torch.set_num_threads(1)
    cv2.setNumThreads(1)
    read_s, network_s, whole_s = (median_seconds(call, REPEATS) for call in (read, network, whole))
    torch.set_num_threads(threads[0])
    cv2.setNumThreads(threads[1])
    yield "reading and warping", f"{read_s:.2f} s"
    yield "the network", f"{network_s:.2f} s"
    yield "decoding and packing", f"{whole_s - read_s - network_s:.2f} s"
    yield "the part", f"{len(whole()) / 1e6:.1f} MB"
