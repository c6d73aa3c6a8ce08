"""What every task's extraction shares: its checked options, and where its network runs."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np

from rsx_ray.errors import RsxError
from rsx_ray.geo import storage
from rsx_ray.geo.grid import Window
from rsx_ray.nets.bundle import Bundle
from rsx_ray.tasks.config import validate
from rsx_ray.tasks.parts import PART_VERSION

TILE_PX, MIN_TILE_PX, MAX_TILE_PX = 2048, 64, 4096
ALIGN_PX = 32  # a multiple of the networks' strides


@dataclass(frozen=True)
class Request:
    bundle: Bundle
    tile_px: int
    formats: list[str]
    decoder: Any

    @classmethod
    def of(
        cls,
        bundle: Bundle,
        tile_px: int | None,
        formats: Sequence[str] | None,
        known_formats: Sequence[str],
        decoder_overrides: Iterable[str],
    ) -> Request:
        tile_px = TILE_PX if tile_px is None else tile_px
        if not MIN_TILE_PX <= tile_px <= MAX_TILE_PX:
            limits = f"from {MIN_TILE_PX} to {MAX_TILE_PX}"
            raise RsxError(f"--tile-size must be {limits}, not {tile_px}.")
        formats = list(dict.fromkeys(name.strip().lower() for name in formats or known_formats))
        if unknown := [name for name in formats if name not in known_formats]:
            raise RsxError(f"--formats: {unknown[0]!r} is not one of {', '.join(known_formats)}.")
        stored = {"task": bundle.card["task"], "decoder": dict(bundle.card["decoder"])}
        changes = [f"decoder.{override}" for override in decoder_overrides]
        config: Any = validate(stored, changes, "--decoder")
        return cls(bundle, math.ceil(tile_px / ALIGN_PX) * ALIGN_PX, formats, config.decoder)

    @property
    def resolution_m(self) -> float:
        return self.bundle.card["resolution_m"]

    @property
    def model_key(self) -> str:
        card = self.bundle.card
        return storage.digest(card["architecture"], card["resolution_m"], self.bundle.checksum)

    def keyed(self, units: Iterable[Any], decoder: Any) -> dict[str, Any]:
        """By the names of their parts."""
        model = self.model_key
        return {f"{storage.digest(PART_VERSION, u, model, decoder)}.zip": u for u in units}

    def settings(self, halo_px: int, decoder: Any, grids: Iterable[str]) -> dict[str, Any]:
        """As `run.json` records them."""
        return {
            "model": {"key": self.model_key, **self.bundle.card},
            "tile_size_px": self.tile_px,
            "halo_px": halo_px,
            "formats": self.formats,
            "decoder": vars(decoder),
            "grids": sorted(set(grids)),
        }


def require_inputs(given: Sequence[str], takes: Sequence[str]) -> None:
    if not set(given) & set(takes):
        wanted = " or ".join(f"--{name}" for name in takes)
        other = ", or use a model that was trained with them" * bool(given)
        raise RsxError(f"The model maps from {' or '.join(takes)}. Give {wanted}{other}.")


def data_window(window: Window, valid: np.ndarray, beyond_px: int = ALIGN_PX) -> Window:
    """The part of a tile's window to run a network on: where there is data, and a little beyond."""
    x, y, width, height = cv2.boundingRect(valid)
    low = np.array([x, y]) // ALIGN_PX * ALIGN_PX - beyond_px
    high = -(np.array([-x - width, -y - height]) // ALIGN_PX) * ALIGN_PX + beyond_px
    return window.overlap(window.part(*low.tolist(), *(high - low).tolist()))
