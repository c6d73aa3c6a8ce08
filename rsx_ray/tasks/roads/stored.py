"""A road tile as shards store it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
import pyarrow as pa
from scipy.spatial import KDTree

from rsx_ray.graphs.crossings import crossings
from rsx_ray.graphs.graph import Graph
from rsx_ray.nets.augment import UNKNOWN
from rsx_ray.tasks import tiles
from rsx_ray.tasks.tiles import IMAGED, LABELLED
from rsx_ray.traces.fixes import Fixes

PAINTED = 4  # the bit of `flags` for road given as an area
FORKS_PX = 20
COLUMNS = [
    ("image", pa.binary()),
    ("flags", pa.binary()),
    ("segments", pa.binary()),
    ("fixes", pa.binary()),
    ("crs", pa.string()),
    ("col", pa.int64()),
    ("row", pa.int64()),
]


@dataclass(frozen=True)
class StoredTile:
    """A core with a margin for rotation. Labels stay vectors until a crop has been turned."""

    rgb: np.ndarray | None
    flags: np.ndarray
    segments: np.ndarray  # (count, 2, xy), in pixel indices
    fixes: Fixes | None = None

    def columns(self) -> dict[str, bytes]:
        columns = {
            "flags": tiles.png(self.flags),
            "segments": self.segments.astype("<f4").tobytes(),
        }
        if self.rgb is not None:
            columns["image"] = tiles.jpeg(self.rgb)
        if self.fixes is not None:
            columns["fixes"] = self.fixes.to_bytes()
        return columns

    @classmethod
    def from_row(cls, row: Mapping[str, Any], *, imagery: bool = True) -> StoredTile:
        image, fixes = imagery and row["image"], row.get("fixes")
        return cls(
            tiles.decoded(image) if image else None,
            tiles.decoded(row["flags"]),
            np.frombuffer(row["segments"], "<f4").reshape(-1, 2, 2),
            None if fixes is None else Fixes.from_bytes(fixes),
        )

    def target(self, width_px: float) -> np.ndarray:
        """1 on roads, 0 beside them, and UNKNOWN where imagery or labels are missing."""
        mask = (self.flags & PAINTED > 0).view(np.uint8)
        # OpenCV's thick lines cover one pixel more than their thickness.
        thickness = max(round(width_px) - 1, 1)
        fixed_point = np.rint(self.segments * 16).astype(np.int32)
        cv2.polylines(mask, fixed_point, False, 1, thickness, cv2.LINE_8, shift=4)
        mask[self.flags & LABELLED == 0] = UNKNOWN
        return mask

    def graph(self) -> Graph:
        """The centrelines, where a pixel spans from its index to the next."""
        return Graph.from_segments(self.segments + 0.5)

    def nodes(self) -> np.ndarray:
        """Rows of x, y and kind: 0 for a crossroads, and 1 where roads cross without meeting.

        Lines that cross more often than they meet were never joined, and tell nothing.
        """
        graph = self.graph()
        junctions, overpasses = graph.xy[graph.degrees > 2], crossings(graph).xy
        if len(overpasses) > len(junctions) / 2:
            overpasses = overpasses[:0]
        # A fork is never parted, but labels traced from a mask have two for a crossroads.
        company = KDTree(junctions).query_ball_point(junctions, FORKS_PX, return_length=True)
        junctions = junctions[(graph.degrees[graph.degrees > 2] > 3) | (company > 1)]
        kind = np.repeat([0, 1], [len(junctions), len(overpasses)])
        return np.column_stack([np.concatenate([junctions, overpasses]) - 0.5, kind])

    def rgba(self) -> np.ndarray:
        if self.rgb is None:
            return np.zeros((*self.flags.shape, 4), np.uint8)
        return tiles.with_alpha(self.rgb, self.flags & IMAGED)
