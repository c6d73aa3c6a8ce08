"""What the stored tiles of all tasks share: their size, their flags and their pixels' encoding."""

from dataclasses import dataclass

import cv2
import numpy as np

from rsx_ray.settings import setting

CORE_PX, MARGIN_PX = 512, 192
CORE = np.s_[MARGIN_PX : MARGIN_PX + CORE_PX, MARGIN_PX : MARGIN_PX + CORE_PX]
IMAGED, LABELLED = 1, 2  # bits of a tile's flags
BLANK_COLOUR = 114  # black would bleed into the imagery when crops are resampled
MIN_LABELLED_PX = 16**2
_JPEG = [
    *(cv2.IMWRITE_JPEG_QUALITY, 95),
    *(cv2.IMWRITE_JPEG_SAMPLING_FACTOR, cv2.IMWRITE_JPEG_SAMPLING_FACTOR_444),
]


@dataclass(frozen=True)
class Crops:
    size_px: int = setting(256, "Side of a crop.", ge=64, le=CORE_PX, multiple_of=16)
    per_tile: int = setting(8, "Crops from each tile that is decoded.", ge=1)


def jpeg(rgb: np.ndarray) -> bytes:
    return cv2.imencode(".jpg", rgb[..., ::-1], _JPEG)[1].tobytes()


def png(band: np.ndarray) -> bytes:
    return cv2.imencode(".png", band)[1].tobytes()


def decoded(data: bytes) -> np.ndarray:
    """What `jpeg` or `png` was given."""
    pixels = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED)
    return cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB) if pixels.ndim == 3 else pixels


def with_alpha(rgb: np.ndarray, imaged: np.ndarray) -> np.ndarray:
    return cv2.copyTo(cv2.cvtColor(rgb, cv2.COLOR_RGB2RGBA), imaged)


def labelled_places(flags: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Random (x, y) on labelled ground in the core."""
    rows, cols = np.divmod(rng.choice(np.flatnonzero(flags[CORE] & LABELLED), count), CORE_PX)
    return np.column_stack([cols, rows]) + MARGIN_PX


def core_only(target: np.ndarray, unknown: int) -> np.ndarray:
    """A validation tile's margin gives context, and is not scored."""
    scored = np.full_like(target, unknown)
    scored[CORE] = target[CORE]
    return scored
