"""Bring out texture: adaptive histogram equalisation (CLAHE) of brightness."""

import cv2
import numpy as np

CELLS = 4  # along a chip's side
CLIP_LIMIT = 2.0  # about the most by which contrast grows


def equalised(rgb: np.ndarray, cell_px: int) -> np.ndarray:
    """uint8 RGB with its brightness equalised in square cells, counted from the array's corner.

    A pixel depends on its own cell and the adjoining ones alone. So tiles whose origins are
    multiples of `cell_px`, and which have a halo of one cell, meet without a seam.
    Pure black is no data, and stays black.
    """
    rgb = np.ascontiguousarray(rgb)
    height, width = rgb.shape[:2]
    before = cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY)
    # Left to pad the array itself, OpenCV would change the size of the cells.
    whole = cv2.copyMakeBorder(
        before, 0, -height % cell_px, 0, -width % cell_px, cv2.BORDER_REFLECT
    )
    cells = (whole.shape[1] // cell_px, whole.shape[0] // cell_px)
    after = cv2.createCLAHE(CLIP_LIMIT, cells).apply(whole)[:height, :width]
    # The same change to every channel leaves the colour differences as they were.
    change = cv2.subtract(after, before, dtype=cv2.CV_16S)
    result = cv2.add(rgb, cv2.merge([change] * 3), dtype=cv2.CV_8U)
    return cv2.copyTo(result, cv2.bitwise_not(cv2.inRange(rgb, (0, 0, 0), (0, 0, 0))))
