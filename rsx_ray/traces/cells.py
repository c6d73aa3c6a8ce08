"""The fixed cells of longitude and latitude by which a store is partitioned."""

import numpy as np

PER_DEGREE = 128  # 870 m from south to north
COLUMNS = 360 * PER_DEGREE


def cell_of(lon: np.ndarray, lat: np.ndarray) -> np.ndarray:
    """Numbered row by row, from the south-west. Longitudes are from −180 up to 180."""
    rows, cols = (((v + half) * PER_DEGREE).astype(np.int32) for v, half in ((lat, 90), (lon, 180)))
    return rows * np.int32(COLUMNS) + np.minimum(cols, COLUMNS - 1)


def centre_of(cells: np.ndarray) -> np.ndarray:
    rows, cols = np.divmod(cells, COLUMNS)
    return (np.column_stack([cols, rows]) + 0.5) / PER_DEGREE - (180, 90)


def within(cells: np.ndarray, box: np.ndarray) -> np.ndarray:
    """The places in sorted `cells` of those that (west, south, east, north) touches.

    East may be past 180°.
    """
    west, south, east, north = np.floor((box + np.array([180, 90, 180, 90])) * PER_DEGREE).astype(
        np.int64
    )
    west, east = west % COLUMNS, west % COLUMNS + east - west + 1
    spans = [(west, min(east, COLUMNS)), *([(0, east - COLUMNS)] if east > COLUMNS else [])]
    rows = np.arange(south, north + 1) * COLUMNS
    found = np.searchsorted(cells, rows[:, None, None] + np.array(spans)).reshape(-1, 2)
    return np.concatenate([np.arange(start, stop) for start, stop in found])
