"""Fixes on a plane, as arrays."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace

import numpy as np

MAX_SEGMENT_M = 500  # a longer step says nothing of the way taken, and is not drawn


@dataclass(frozen=True)
class Fixes:
    """In pixels, with y down. NaN is unknown.

    Each fix carries its own step, so no result needs the rows in order or a whole trip at hand.
    """

    xy: np.ndarray  # (count, 2); a pixel spans from its index to the next
    direction: np.ndarray  # (count, 2) of length 1; a stationary fix has none
    step: np.ndarray  # (count, 2), to the next fix of the trip
    speed: np.ndarray  # m/s
    interval: np.ndarray  # s
    trip: np.ndarray  # the id by which support is counted: see `Near.read`

    def __len__(self) -> int:
        return len(self.xy)

    def __getitem__(self, rows: np.ndarray) -> "Fixes":
        rows = np.flatnonzero(rows) if rows.dtype == bool else rows
        return Fixes(*(getattr(self, f.name).take(rows, axis=0) for f in fields(self)))

    @classmethod
    def joined(cls, parts: Sequence["Fixes"]) -> "Fixes":
        parts = [cls.from_bytes(b""), *parts]
        return cls(*(np.concatenate([getattr(p, f.name) for p in parts]) for f in fields(cls)))

    def transformed(self, matrix: np.ndarray) -> "Fixes":
        """Under a 2×3 matrix that turns, mirrors, scales and shifts. Headings turn with it."""
        linear = matrix[:, :2].T
        turn = linear / np.sqrt(abs(np.linalg.det(linear)))
        return replace(
            self,
            xy=self.xy @ linear + matrix[:, 2],
            direction=self.direction @ turn.astype(np.float32),
            step=self.step @ linear.astype(np.float32),
        )

    def shifted(self, by: np.ndarray) -> "Fixes":
        return replace(self, xy=self.xy + by)

    def to_bytes(self) -> bytes:
        """Eight little-endian float32 a fix, sorted by place and without the trip."""
        table = np.column_stack([self.xy, self.direction, self.step, self.speed, self.interval])
        return table[np.argsort(self.xy[:, 1], kind="stable")].astype("<f4").tobytes()

    @classmethod
    def from_bytes(cls, data: bytes) -> "Fixes":
        table = np.frombuffer(data, "<f4").reshape(-1, 8)
        direction, step, speed, interval = (
            np.array(table[:, columns]) for columns in (np.s_[2:4], np.s_[4:6], 6, 7)
        )
        trip = np.zeros(len(table), np.int64)
        return cls(table[:, :2].astype(float), direction, step, speed, interval, trip)


def directions(heading: np.ndarray) -> np.ndarray:
    """Degrees clockwise from up, as vectors with y down."""
    radians = np.radians(heading, dtype=np.float32)
    return np.column_stack([np.sin(radians), -np.cos(radians)])
