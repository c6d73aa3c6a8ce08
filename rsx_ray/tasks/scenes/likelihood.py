"""Gaussian maximum likelihood, and the Jeffries–Matusita separability of its classes."""

from dataclasses import dataclass

import numba
import numpy as np

_RUN = 512  # pixels at a time: all their bands stay in the first-level cache


@dataclass(frozen=True)
class Moments:
    """Of a class's pixels. They add up, so the pixels need never be held together."""

    count: int
    mean: np.ndarray
    scatter: np.ndarray

    @classmethod
    def of(cls, pixels: np.ndarray) -> Moments:
        """From (bands, count). Measured from the first pixel, a constant band gives exactly 0."""
        first = pixels[:, :1].astype(float)
        moved = pixels - first
        mean = moved.mean(axis=1, keepdims=True)
        moved -= mean
        return cls(pixels.shape[1], (first + mean)[:, 0], moved @ moved.T)

    def __add__(self, other: Moments) -> Moments:
        count, step = self.count + other.count, other.mean - self.mean
        between = np.outer(step, step) * (self.count * other.count / count)
        mean = self.mean + step * (other.count / count)
        return Moments(count, mean, self.scatter + other.scatter + between)

    @property
    def covariance(self) -> np.ndarray:
        return self.scatter / (self.count - 1)


def jeffries_matusita(a: Moments, b: Moments) -> float:
    """From 0, for classes that are the same, to 2, for classes that are never confused."""
    both, step = (a.covariance + b.covariance) / 2, a.mean - b.mean
    sizes = np.linalg.slogdet(np.stack([both, a.covariance, b.covariance])).logabsdet
    bhattacharyya = step @ np.linalg.solve(both, step) / 8 + sizes @ (0.5, -0.25, -0.25)
    return float(-2 * np.expm1(-bhattacharyya))


@dataclass(frozen=True, repr=False)
class Gaussians:
    """A class's cost is its penalty plus the squared length of its whitened pixel."""

    means: np.ndarray
    whitening: np.ndarray
    penalties: np.ndarray

    @classmethod
    def fit(cls, classes: list[Moments], priors: np.ndarray) -> Gaussians:
        covariances = np.stack([moments.covariance for moments in classes])
        return cls(
            np.stack([moments.mean for moments in classes]).astype(np.float32),
            np.linalg.inv(np.linalg.cholesky(covariances)).astype(np.float32),
            (np.linalg.slogdet(covariances).logabsdet - 2 * np.log(priors)).astype(np.float32),
        )

    def __repr__(self) -> str:
        """In full, for a tile's key."""
        return repr([values.tolist() for values in vars(self).values()])

    def classify(self, values: np.ndarray) -> np.ndarray:
        """The likeliest class, counted from 1, of pixels whose first axis is their bands."""
        pixels = np.ascontiguousarray(values).reshape(len(values), -1)
        found = _cheapest(pixels, self.means, self.whitening, self.penalties)
        return found.reshape(values.shape[1:])


@numba.njit(cache=True, nogil=True, fastmath={"contract"})
def _cheapest(
    pixels: np.ndarray, means: np.ndarray, whitening: np.ndarray, penalties: np.ndarray
) -> np.ndarray:
    """Every inner loop runs along pixels, so that it is vectorised."""
    bands, count = pixels.shape
    found = np.empty(count, np.uint8)
    run = np.zeros((bands, _RUN), np.float32)
    axis, cost = np.empty(_RUN, np.float32), np.empty(_RUN, np.float32)
    least, best = np.empty(_RUN, np.float32), np.ones(_RUN, np.int32)
    for start in range(0, count, _RUN):
        size = min(_RUN, count - start)
        for band in range(bands):
            source = pixels[band, start : start + size]
            for i in range(size):
                run[band, i] = source[i]
        least[:] = np.inf
        for label in range(len(means)):
            cost[:] = penalties[label]
            for row in range(bands):
                axis[:] = 0
                for band in range(row + 1):  # the whitening is lower triangular
                    weight, mean = whitening[label, row, band], means[label, band]
                    for i in range(size):
                        axis[i] += weight * (run[band, i] - mean)
                for i in range(size):
                    cost[i] += axis[i] * axis[i]
            for i in range(size):
                best[i] = label + 1 if cost[i] < least[i] else best[i]
                least[i] = min(cost[i], least[i])
        target = found[start : start + size]
        for i in range(size):
            target[i] = best[i]
    return found
