"""A building tile as shards store it."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import cv2
import numpy as np
import pyarrow as pa

from rsx_ray.nets.augment import UNKNOWN
from rsx_ray.tasks import tiles
from rsx_ray.tasks.tiles import IMAGED, LABELLED

COLUMNS = [(name, pa.binary()) for name in ("image", "flags", "heights", "outlines")]
HEIGHT_STEP_M, LOWEST_M = 0.02, -20  # stored as 16 bits, where 0 is a hole
DETAIL = 4  # OpenCV fills every pixel that an outline touches, so targets are drawn finer
BOUNDARY_PX = 3
_POINT = np.dtype([("xy", "<f4", 2), ("building", "<i4"), ("ring", "<i2"), ("shape", "<i2")])


@dataclass(frozen=True)
class Footprint:
    rings: list[np.ndarray]  # the outline and then the courtyards, in pixel indices
    shape: int  # the prior that fits it best


@dataclass(frozen=True)
class StoredTile:
    rgb: np.ndarray | None
    height_m: np.ndarray | None  # above the ground, and NaN in holes
    flags: np.ndarray
    footprints: list[Footprint]

    def columns(self) -> dict[str, bytes]:
        points = [
            (xy, number, index, footprint.shape)
            for number, footprint in enumerate(self.footprints)
            for index, ring in enumerate(footprint.rings)
            for xy in ring
        ]
        columns = {"flags": tiles.png(self.flags), "outlines": np.array(points, _POINT).tobytes()}
        if self.rgb is not None:
            columns["image"] = tiles.jpeg(self.rgb)
        if self.height_m is not None:
            steps = np.rint((self.height_m - LOWEST_M) / HEIGHT_STEP_M).clip(1, 2**16 - 1)
            columns["heights"] = tiles.png(np.nan_to_num(steps).astype(np.uint16))
        return columns

    @classmethod
    def from_row(cls, row: Mapping[str, Any]) -> StoredTile:
        height_m = None
        if row["heights"]:
            steps = tiles.decoded(row["heights"])
            height_m = np.where(steps > 0, steps * np.float32(HEIGHT_STEP_M) + LOWEST_M, np.nan)
        footprints = [
            Footprint([ring["xy"] for ring in _runs(points, "ring")], points["shape"][0])
            for points in _runs(np.frombuffer(row["outlines"], _POINT), "building")
        ]
        rgb = tiles.decoded(row["image"]) if row["image"] else None
        return cls(rgb, height_m, tiles.decoded(row["flags"]), footprints)

    def viewed(self, view: np.ndarray, side_px: int) -> StoredTile:
        """The crop under a 2×3 matrix."""
        size, moved = (side_px, side_px), []
        firsts = np.reshape([each.rings[0][0] for each in self.footprints], (-1, 2))
        away = np.abs(firsts @ view[:, :2].T + view[:, 2] - side_px / 2).max(axis=1, initial=0)
        for each, distance in zip(self.footprints, away, strict=True):
            # A large building may reach the crop from afar.
            if distance < side_px or distance < side_px / 2 + 3 * np.ptp(each.rings[0], 0).max():
                rings = [ring @ view[:, :2].T + view[:, 2] for ring in each.rings]
                moved.append(replace(each, rings=rings))
        rgb, height_m = (
            None if layer is None else cv2.warpAffine(layer, view, size, borderValue=blank)
            for layer, blank in ((self.rgb, 0), (self.height_m, np.nan))
        )
        flags = cv2.warpAffine(self.flags, view, size, flags=cv2.INTER_NEAREST)
        return StoredTile(rgb, height_m, flags, moved)

    def targets(self) -> dict[str, np.ndarray]:
        """`mask` and `boundary`: 1, 0, or UNKNOWN where inputs or labels are missing."""
        fine = np.zeros(np.multiply(self.flags.shape, DETAIL), np.uint8)
        boundary = np.zeros_like(self.flags)
        for footprint in self.footprints:
            cv2.fillPoly(fine, _fixed_point(footprint, DETAIL), 255, shift=4)
            cv2.polylines(boundary, _fixed_point(footprint), True, 1, BOUNDARY_PX - 1, shift=4)
        covered = cv2.resize(fine, self.flags.shape[::-1], interpolation=cv2.INTER_AREA)
        targets = {
            "mask": (covered > 255 * (1 + 1 / DETAIL) / 2).view(np.uint8),
            "boundary": boundary,
        }
        for target in targets.values():
            target[self.flags & LABELLED == 0] = UNKNOWN
        return targets

    def instances(self) -> np.ndarray:
        """Each footprint's number, from 1."""
        numbers = np.zeros(self.flags.shape, np.int32)
        for number, footprint in enumerate(self.footprints, 1):
            cv2.fillPoly(numbers, _fixed_point(footprint), number, shift=4)
        return numbers

    def rgba(self) -> np.ndarray | None:
        return None if self.rgb is None else tiles.with_alpha(self.rgb, self.flags & IMAGED)


def _runs(points: np.ndarray, key: str) -> list[np.ndarray]:
    return np.split(points, np.flatnonzero(np.diff(points[key])) + 1) if len(points) else []


def _fixed_point(footprint: Footprint, scale: int = 1) -> list[np.ndarray]:
    return [np.rint(((ring + 0.5) * scale - 0.5) * 16).astype(np.int32) for ring in footprint.rings]
