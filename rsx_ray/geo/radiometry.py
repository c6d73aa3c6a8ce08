"""Statistics of pixel arrays: untagged fill, the stretch to 8 bits, and the order of bands."""

import math
from collections.abc import Sequence

import cv2
import numpy as np

Levels = tuple[tuple[float, float], ...]

STRETCH_PERCENTILES = (0.1, 99.9)
FILLED = (0.15, 0.7)  # percentiles outside these fractions of a range fill it
FILL_PX = 7  # a constant value is fill only where a square of this size fits in it
NODATA_SENTINELS = (-9999, -32767, -32768, -99999, -999999, -(2**31))
MAX_MAGNITUDE = 1e30  # larger floats are nodata markers, such as the limits of float32
STATISTICS_PX = 2**17
MAX_OUTLIER_FRACTION = 0.3
QUANTILE_STEP = 0.00025
# A tail is an outlier if a gap before it widens the range by more than
# MIN_GAP + GAP_PER_FRACTION * (the tail's fraction of the pixels).
MIN_GAP = 0.1
GAP_PER_FRACTION = 15
WHITE_FRACTION = 0.97
MIN_BAND_ORDER_PX = 1024


def find_sentinel_pixels(band: np.ndarray) -> np.ndarray:
    """Return the mask of NaN, infinity and the conventional nodata values in `band`."""
    lowest = band.min(initial=0)
    is_float = band.dtype.kind == "f"
    if lowest > max(NODATA_SENTINELS) and not (is_float and band.max(initial=0) > MAX_MAGNITUDE):
        return np.zeros(band.shape, bool)
    mask = np.isin(band, NODATA_SENTINELS)
    return mask | ~(np.abs(band) <= MAX_MAGNITUDE) if is_float else mask


def find_solid_regions(values: np.ndarray, value: float) -> np.ndarray:
    """Return a uint8 mask of the centers of `FILL_PX` squares that equal `value` in all bands."""
    mask = values[0] == value
    if not mask.any():
        return mask.view(np.uint8)
    mask &= (values[1:] == value).all(axis=0)
    return cv2.erode(mask.view(np.uint8), np.ones((FILL_PX, FILL_PX), np.uint8))


def select_fill_values(pixels: np.ndarray, candidates: Sequence[float]) -> tuple[float, ...]:
    """Return the `candidates` that lie outside the range of the other (bands, count) `pixels`.

    A candidate within one 8-bit step of that range is saturation, not fill.
    """
    pixels = subsample_pixels(pixels)
    others = remove_outliers(pixels[:, ~np.isin(pixels, candidates).all(axis=0)])
    if not others.size:
        return ()
    low = float(others.min())
    high = float(others.max())
    margin = (high - low) / 255
    return tuple(value for value in candidates if not low - margin <= value <= high + margin)


def subsample_pixels(pixels: np.ndarray, max_count: int = STATISTICS_PX) -> np.ndarray:
    """Return at most `max_count` columns of `pixels`, the same ones in every run."""
    if pixels.shape[1] <= max_count:
        return pixels
    return pixels[:, np.random.default_rng(0).integers(pixels.shape[1], size=max_count)]


def remove_outliers(pixels: np.ndarray) -> np.ndarray:
    """Drop the (bands, count) `pixels` that a gap in a band's histogram separates from the rest."""
    if not pixels.size:
        return pixels
    is_inlier = np.ones(pixels.shape[1], bool)
    for band, ordered in zip(pixels, np.sort(subsample_pixels(pixels).astype(float)), strict=True):
        # A constant that covers most pixels, such as white fill, has no spread to compare with.
        is_median = ordered == ordered[len(ordered) // 2]
        if 0.5 < is_median.mean() < 1:
            ordered = ordered[~is_median]
            band = np.where(band == np.median(band), ordered[len(ordered) // 2], band)
        low = -_find_upper_fence(-ordered[::-1])
        high = _find_upper_fence(ordered)
        if math.isfinite(low):
            is_inlier &= band >= low
        if math.isfinite(high):
            is_inlier &= band <= high
    return pixels if is_inlier.all() or not is_inlier.any() else pixels[:, is_inlier]


def _find_upper_fence(ordered: np.ndarray) -> float:
    """Return a value in the lowest gap of the upper tail of `ordered`, or infinity."""
    smallest_tail = STRETCH_PERCENTILES[0] / 100 - QUANTILE_STEP
    tail_fractions = np.arange(MAX_OUTLIER_FRACTION, smallest_tail, -QUANTILE_STEP)
    quantiles = ordered[np.ceil((1 - tail_fractions) * (len(ordered) - 1)).astype(int)]
    spans = quantiles[:-1] - ordered[len(ordered) // 100]
    min_gaps = spans * (MIN_GAP + GAP_PER_FRACTION * tail_fractions[1:])
    gap_indices = np.flatnonzero((np.diff(quantiles) > min_gaps) & (spans > 0))
    if not len(gap_indices):
        return math.inf
    return float(quantiles[gap_indices[0]] + min_gaps[gap_indices[0]])


def compute_levels(pixels: np.ndarray) -> Levels:
    """Return each band's values for 0 and 255. Values that fill a bit depth are only scaled."""
    lows, highs = np.percentile(remove_outliers(pixels), STRETCH_PERCENTILES, axis=1).tolist()
    full = 2.0 ** math.ceil(math.log2(max(*highs, 1e-9)))
    if max(map(abs, lows)) < FILLED[0] * full and max(highs) > FILLED[1] * full:
        return ((0, full * 255 / 256 if full > 1 else full),) * len(pixels)
    return tuple((lo, hi if hi > lo else lo + 1) for lo, hi in zip(lows, highs, strict=True))


def stretch_band(band: np.ndarray, low: float, high: float) -> np.ndarray:
    """Return `band` as uint8. Isolated outliers get the median of their neighbors."""
    gain = 255 / (high - low)
    clipped = np.clip(band, low, high).astype(np.float32)
    stretched = cv2.convertScaleAbs(clipped, alpha=gain, beta=-low * gain)
    is_outlier = band > high + 2 * (high - low)
    if is_outlier.any():
        np.copyto(stretched, cv2.medianBlur(stretched, 3), where=is_outlier)
    return stretched


def score_rgb_order(pixels: np.ndarray) -> float:
    """Return a score of (3, count) `pixels`: positive for R, G, B, and negated for B, G, R.

    Most scenes score 0.1 to 1. Too few pixels, or a constant band, score 0.
    """
    # White goes first, since beside mostly white fill the image itself would be the outlier.
    pixels = _remove_white(remove_outliers(_remove_white(subsample_pixels(pixels).astype(float))))
    if pixels.shape[1] < MIN_BAND_ORDER_PX:
        return 0
    pixels = pixels.clip(*np.percentile(pixels, STRETCH_PERCENTILES, axis=1, keepdims=True))
    deviations = pixels.std(axis=1)
    if not deviations.all():
        return 0
    first, green, third = (pixels - pixels.mean(axis=1, keepdims=True)) / deviations[:, None]
    redness = first - third
    luminance = (first + third) / 2
    # Shadows and white roofs are bluer than the soil and vegetation of the mid-tones.
    curvature = -_compute_correlation(redness, luminance**2)
    # Haze lowers the contrast of blue the most.
    contrast = math.log(deviations[0] / deviations[2])
    # Nearly gray, arid scenes show neither effect. There, green follows red more than blue.
    grayness = np.clip((0.22 - redness.std()) / 0.1, 0, 1)
    yellowness = _compute_correlation(redness, green - luminance)
    colorfulness = min(redness.std() / 0.18, 1) ** 2
    return float(colorfulness * (curvature + 1.5 * contrast) + 3.5 * grayness * yellowness)


def _remove_white(pixels: np.ndarray) -> np.ndarray:
    """Drop the `pixels` at the top of every band's range: white fill and saturated cloud."""
    if not pixels.size:
        return pixels
    lows, highs = np.percentile(pixels, STRETCH_PERCENTILES, axis=1, keepdims=True)
    return pixels[:, (pixels < lows + WHITE_FRACTION * (highs - lows)).any(axis=0)]


def _compute_correlation(first: np.ndarray, second: np.ndarray) -> float:
    """Return Pearson's coefficient, or 0 if either array is constant."""
    scale = first.std() * second.std()
    return float(np.mean((first - first.mean()) * second) / scale) if scale > 1e-9 else 0
