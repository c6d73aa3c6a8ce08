"""Match points that have a direction, such as fixes, to a graph's edges."""

import math

import numba
import numpy as np

from rsx_ray.graphs.graph import counting, in_pieces

MIN_ALIGNMENT = 0.7  # the cosine of 45°
PIECE_CELLS = 6


def match(
    segments: np.ndarray, xy: np.ndarray, direction: np.ndarray, reach: float
) -> tuple[np.ndarray, np.ndarray]:
    """Each point's nearest segment that runs its way (or −1), and 1 along it or −1 against.

    A point whose direction is NaN matches by distance alone, with a 0.
    """
    # Listed in short pieces, or a long diagonal would fill every cell of its box.
    steps = segments[:, 1] - segments[:, 0]
    counts = (np.abs(steps).max(axis=1) // (PIECE_CELLS * reach)).astype(int) + 1
    pieces, owner = in_pieces(segments, counts)
    low, high = pieces.min(axis=1) - reach, pieces.max(axis=1) + reach
    first, last = (np.floor(corner / reach).astype(np.int64) for corner in (low, high))
    sides = last - first + 1
    piece, k = counting(sides.prod(axis=1))
    rows, cols = np.divmod(k, sides[piece, 0])
    # Cells are hashed, so that memory follows the roads and not the space between them.
    size = 2 * len(piece) + 1
    slots = _slot(first[piece, 0] + cols, first[piece, 1] + rows, size)
    starts = np.concatenate([[0], np.cumsum(np.bincount(slots, minlength=size))])
    return _nearest(segments, owner[piece[np.argsort(slots)]], starts, xy, direction, float(reach))


@numba.njit(cache=True, nogil=True)
def _slot(col: np.ndarray, row: np.ndarray, size: int) -> np.ndarray:
    return (col + row * 92_821) % size


@numba.njit(cache=True, nogil=True)
def _nearest(
    segments: np.ndarray,
    listed: np.ndarray,
    starts: np.ndarray,
    xy: np.ndarray,
    direction: np.ndarray,
    reach: float,
) -> tuple[np.ndarray, np.ndarray]:
    found, sense = np.full(len(xy), -1), np.zeros(len(xy), np.int8)
    along = segments[:, 1] - segments[:, 0]
    lengths = np.sqrt(along[:, 0] ** 2 + along[:, 1] ** 2)
    along /= lengths.reshape(-1, 1) + 1e-12
    for point in range(len(xy)):
        x, y, best = xy[point, 0], xy[point, 1], reach**2
        slot = _slot(math.floor(x / reach), math.floor(y / reach), len(starts) - 1)
        for at in range(starts[slot], starts[slot + 1]):
            edge = listed[at]
            u, v = along[edge, 0], along[edge, 1]
            alignment = u * direction[point, 0] + v * direction[point, 1]
            if abs(alignment) < MIN_ALIGNMENT:
                continue
            dx, dy = x - segments[edge, 0, 0], y - segments[edge, 0, 1]
            ahead = min(max(dx * u + dy * v, 0), lengths[edge])
            distance = (dx - ahead * u) ** 2 + (dy - ahead * v) ** 2
            if distance < best or (distance == best and edge < found[point]):
                best, found[point] = distance, edge
                sense[point] = 1 if alignment > 0 else -1 if alignment < 0 else 0
    return found, sense
