"""Thin a mask to lines one pixel wide, and read them as a graph."""

import numpy as np

from rsx_ray.graphs.graph import Graph

# (row, column) steps to the eight neighbours, anticlockwise from the east.
_RING = np.array([(0, 1), (-1, 1), (-1, 0), (-1, -1), (0, -1), (1, -1), (1, 0), (1, 1)])


def _removable(turn: int) -> np.ndarray:
    """For each pattern of neighbours, whether a pass removes the pixel (Guo and Hall, 1989)."""
    x = np.roll(np.arange(256) >> np.arange(8)[:, None] & 1, turn, axis=0).astype(bool)
    sides, corners, next_sides = x[::2], x[1::2], np.roll(x[::2], -1, axis=0)
    keeps_topology = (~sides & (corners | next_sides)).sum(axis=0) == 1
    crowding = np.minimum((sides | corners).sum(axis=0), (corners | next_sides).sum(axis=0))
    on_this_side = ~((x[1] | x[2] | ~x[7]) & x[0])
    return keeps_topology & (crowding >= 2) & (crowding <= 3) & on_this_side


_PASSES = _removable(0), _removable(4)


def thin(mask: np.ndarray) -> np.ndarray:
    """The skeleton of a mask. Only set pixels are visited, and roads cover few."""
    padded = np.pad(mask.astype(bool), 1)
    flat, steps = padded.view(np.uint8).ravel(), _RING @ (padded.shape[1], 1)
    origin = -steps.min()
    neighbours = [flat[origin + step :] for step in steps]
    pixels = np.flatnonzero(padded) - origin
    while True:
        before = len(pixels)
        for removable in _PASSES:
            pattern = np.zeros(len(pixels), np.uint8)
            for neighbour in reversed(neighbours):
                pattern += pattern
                pattern += neighbour.take(pixels)
            gone = removable.take(pattern)
            flat[pixels[gone] + origin] = 0
            pixels = pixels[~gone]
        if len(pixels) == before:
            return padded[1:-1, 1:-1]


def trace(skeleton: np.ndarray, strength: np.ndarray) -> Graph:
    """A vertex at the centre of each pixel, joined to its neighbours. `strength` is uint8."""
    padded = np.pad(skeleton, 1)
    flat, width = padded.ravel(), padded.shape[1]
    pixels = np.flatnonzero(flat)
    links = []
    for step in (1, width, width - 1, width + 1):
        linked = flat[pixels + step]
        if step not in (1, width):  # a diagonal would cut a corner that two sides already turn
            linked &= ~flat[pixels + width] & ~flat[pixels + step - width]
        tails = np.flatnonzero(linked)
        links.append(np.column_stack([tails, np.searchsorted(pixels, pixels[tails] + step)]))
    edges = np.concatenate(links)
    rows, cols = np.divmod(pixels - width - 1, width)
    confidence = strength[rows, cols][edges].mean(axis=1) / 255
    return Graph(np.column_stack([cols, rows]) + 0.5, edges, confidence).keeping(np.s_[:])
