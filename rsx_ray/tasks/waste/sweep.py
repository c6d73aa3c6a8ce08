"""Sweep imagery with the chip classifier, a tile at a time."""

import math
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import cv2
import numpy as np
from scipy.special import expit, logit

from rsx_ray.errors import RsxError
from rsx_ray.geo.area import Area, NamedArea, covered, covered_km2
from rsx_ray.geo.imagery import read_imagery
from rsx_ray.geo.scene import Scene
from rsx_ray.geo.tiling import Tile, plan_tiles
from rsx_ray.nets.bundle import Bundle
from rsx_ray.nets.waste.settings import CELL_PX, ChipArchitecture
from rsx_ray.tasks import parts
from rsx_ray.tasks.base import Extraction, Job
from rsx_ray.tasks.merging import NO_VALID_PIXEL
from rsx_ray.tasks.options import Request, data_window
from rsx_ray.tasks.tiles import with_alpha
from rsx_ray.tasks.waste.config import Decoder
from rsx_ray.tasks.waste.enhance import CELLS, equalised
from rsx_ray.tasks.waste.sites import merge

if TYPE_CHECKING:
    import torch

ALIGN_PX = 64  # a multiple of the cells of every chip size's equalisation
SIGHT_PX = 128  # how far the network looks from a cell
WORKER_BYTES, BYTES_PER_PX = 700e6, 200


@dataclass(frozen=True)
class SweptTile:
    tile: Tile
    share: bytes | None = None  # see `Area.share_of`


def resolution_of(model: Bundle) -> float:
    if not model.card["resolution_m"]:
        raise RsxError(
            "The model's chips stated no size on the ground. Run its `rsx train` command again "
            "with data.chip_m=METRES, the side of a chip: it need not train anew."
        )
    return model.card["resolution_m"]


def _halo_px(model: Bundle) -> int:
    return _aligned(SIGHT_PX + model.card["size_px"] // 2)


def _aligned(length_px: int) -> int:
    return math.ceil(length_px / ALIGN_PX) * ALIGN_PX


def plan_sweep(request: Request, scenes: list[Scene], wanted: NamedArea | None) -> Extraction:
    model, decoder = request.bundle, request.decoder
    inputs = [path for scene in scenes for path in scene.paths]
    size_px, halo_px = _aligned(request.tile_px), _halo_px(model)
    tiles = plan_tiles(scenes, resolution_m=resolution_of(model), size_px=size_px, halo_px=halo_px)
    area = wanted and Area.over(*wanted, [tile.core for tile in tiles], inputs[0])
    units = [
        SweptTile(tile, area.share_of(tile.core) if area else None)
        for tile in tiles
        if not area or area.touches(tile.core)
    ]
    keyed, cores = request.keyed(units, decoder), [unit.tile.core for unit in units]
    job = Job(
        "Sweeping tiles",
        keyed,
        partial(TileSweeper, model, decoder),
        megapixels=sum(unit.tile.megapixels for unit in units),
        unit_bytes=WORKER_BYTES + BYTES_PER_PX * (size_px + 2 * halo_px) ** 2,
        uses_network=True,
        km2={key: covered_km2(unit.tile, unit.share) for key, unit in keyed.items()},
    )
    finish = partial(merge, cores, decoder, request.formats, f"{inputs[0]}: {NO_VALID_PIXEL}")
    settings = request.settings(halo_px, decoder, (core.grid.crs for core in cores))
    return Extraction(job, finish, inputs, settings | {"tile_size_px": size_px})


class TileSweeper:
    """Holds the classifier in one worker. A tile's part lists its cells that show waste."""

    def __init__(self, model: Bundle, decoder: Decoder, device: torch.device) -> None:
        from rsx_ray.nets.waste.chipnet import ChipNet, Sweeper

        network = ChipNet(ChipArchitecture(**model.card["architecture"] | {"pretrained": False}))
        model.load_into(network)
        self._sweep = Sweeper(network, device, int8=decoder.int8)
        self.precision = self._sweep.precision
        self._card, self._halo_px = model.card, _halo_px(model)
        self._least = logit(decoder.threshold)

    def __call__(self, unit: SweptTile) -> bytes:
        core, chip_px = unit.tile.core, self._card["size_px"]
        window = core.grown(self._halo_px)
        rgba = read_imagery(unit.tile.scenes, window)
        valid = cv2.extractChannel(rgba, 3)
        wanted = valid[window.slices(core)] & covered(unit.share, core)
        own = core.part(*cv2.boundingRect(wanted))
        if not own.width:
            return parts.BLANK

        seen, image = data_window(window, valid), rgba
        if self._card["equalised"]:
            rgb = cv2.cvtColor(rgba, cv2.COLOR_RGBA2RGB)
            image = with_alpha(equalised(rgb, chip_px // CELLS), valid)
        logits = np.full((2, *np.array(window.shape) // CELL_PX), -np.inf, np.float32)
        found = self._sweep(np.ascontiguousarray(image[window.slices(seen)]), chip_px)
        logits[:, *_in_cells(window.slices(seen))] = found
        cells, chips = logits[:, *_in_cells(window.slices(core))]
        filled = cv2.resize(wanted, cells.shape, interpolation=cv2.INTER_AREA) > 127
        evidence = np.where(filled, np.minimum(cells, chips), -np.inf)
        rows, cols = np.nonzero(evidence > self._least)

        probability = np.rint(255 * expit(evidence)).astype(np.uint8)
        mask = cv2.resize(probability, core.shape, interpolation=cv2.INTER_LINEAR) & wanted
        picture = cv2.copyTo(rgba[window.slices(own)], wanted[core.slices(own)])
        places = np.column_stack([cols, rows]) + core.origin // CELL_PX
        arrays = {"cells": places, "logits": chips[rows, cols]}
        return parts.encode(own, picture, np.ascontiguousarray(mask[core.slices(own)]), **arrays)


def _in_cells(pixels: tuple[slice, slice]) -> list[slice]:
    return [slice(each.start // CELL_PX, each.stop // CELL_PX) for each in pixels]
