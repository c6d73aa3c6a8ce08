"""Which pictures show the same ground, from their pixels alone.

Keypoints of all pictures go into one approximate index and vote for likely pairs, and only those
pairs are matched in full. So the work grows with the number of pictures, not with its square.
"""

import hashlib
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import cv2
import numpy as np
from scipy.spatial import KDTree

from rsx_ray.tasks.waste.enhance import CELLS
from rsx_ray.tasks.waste.pixels import read_chip

SIDE_PX = 160
KEYPOINTS = 400
DIMENSIONS = 32  # of the descriptors, after principal components
NEIGHBOURS = 4
PARTNERS = 10  # pictures that each is matched with in full
MIN_VOTES = 4
RATIO = 0.85
MIN_INLIERS = 7
MAX_ZOOM = 3
THUMB_PX = 32
MIN_LIKENESS = 0.9


@dataclass(frozen=True)
class Look:
    digest: bytes
    thumb: np.ndarray
    points: np.ndarray
    """x, y and direction in degrees."""
    descriptors: np.ndarray


def looks_of(paths: Sequence[str]) -> list[Look]:
    with ThreadPoolExecutor(cv2.getNumThreads()) as pool:
        return list(pool.map(_look, paths))


def _look(path: str) -> Look:
    rgb = read_chip(path, SIDE_PX)
    grey = cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY)
    thumb = cv2.resize(grey, (THUMB_PX, THUMB_PX), interpolation=cv2.INTER_AREA)
    # Grass and bare soil have keypoints only at high contrast.
    grey = cv2.createCLAHE(3, (CELLS, CELLS)).apply(grey)
    found, described = cv2.SIFT_create(KEYPOINTS, 3, 0.02, 10, 1.6).detectAndCompute(grey, None)
    points = np.array([(*point.pt, point.angle) for point in found], np.float32).reshape(-1, 3)
    descriptors = described.astype(np.uint8) if found else np.zeros((0, 128), np.uint8)
    return Look(hashlib.sha256(rgb.tobytes()).digest(), thumb, points, descriptors)


def copies(looks: Sequence[Look]) -> Iterator[tuple[int, int]]:
    """Pairs that are one picture, though perhaps resized, saved again, turned or mirrored."""
    first: dict[bytes, int] = {}
    for index, look in enumerate(looks):
        yield first.setdefault(look.digest, index), index
    thumbs = np.array([look.thumb for look in looks], np.float32)
    detail = np.array([thumb - cv2.blur(thumb, (3, 3)) for thumb in thumbs])
    detail /= np.linalg.norm(detail, axis=(1, 2), keepdims=True) + 1e-3
    # Block means summed over all eight turns are the same for a picture and its mirror image.
    blocks = thumbs.reshape(-1, 8, THUMB_PX // 8, 8, THUMB_PX // 8).mean(axis=(2, 4))
    keys = np.sum(_turns(blocks), axis=0)[:, *np.triu_indices(4)]
    keys = (keys - keys.mean(axis=1, keepdims=True)) / (keys.std(axis=1, keepdims=True) + 1e-3)
    _, nearest = KDTree(keys).query(keys, range(1, min(2 * NEIGHBOURS, len(looks)) + 1))
    for others in nearest.T:
        likeness = [np.einsum("nij,nij->n", turn, detail[others]) for turn in _turns(detail)]
        for index in np.flatnonzero(np.max(likeness, axis=0) > MIN_LIKENESS).tolist():
            yield index, int(others[index])


def _turns(squares: np.ndarray) -> list[np.ndarray]:
    return [np.rot90(side, k, (1, 2)) for side in (squares, squares[:, ::-1]) for k in range(4)]


def likely_pairs(looks: Sequence[Look]) -> list[tuple[int, int]]:
    """Pairs with many similar keypoints that agree on a rotation, the likeliest first."""
    counts = [len(look.points) for look in looks]
    if sum(counts) < 2 * DIMENSIONS:
        return []
    stride = sum(counts) // 20_000 + 1
    sample = _rooted(np.concatenate([look.descriptors[::stride] for look in looks]))
    axes = np.linalg.eigh(np.cov(sample.T))[1][:, -DIMENSIONS:].astype(np.float32)
    reduced = np.concatenate([_rooted(look.descriptors) @ axes for look in looks])
    owner = np.repeat(np.arange(len(looks)), counts)
    angle = np.concatenate([look.points[:, 2] for look in looks])
    cv2.setRNGSeed(0)  # the trees are random
    index = cv2.flann_Index(reduced, {"algorithm": 1, "trees": 2})
    votes: dict[tuple[int, int], int] = {}
    for own, (start, count) in enumerate(zip(np.cumsum([0, *counts]), counts, strict=False)):
        if not count:
            continue
        mine = slice(start, start + count)
        near, _ = index.knnSearch(reduced[mine], NEIGHBOURS + 1, params={"checks": 32})
        turn = ((angle[near] - angle[mine, None]) % 360 // 10).astype(int) % 36
        others, which = np.unique(owner[near], return_inverse=True)
        tally = np.bincount((which * 36 + turn).ravel(), minlength=36 * len(others)).reshape(-1, 36)
        best = (tally + np.roll(tally, 1, axis=1)).max(axis=1) * (others != own)
        for at in np.argsort(-best, kind="stable")[:PARTNERS]:
            if best[at] >= MIN_VOTES:
                pair = min(own, int(others[at])), max(own, int(others[at]))
                votes[pair] = votes.get(pair, 0) + int(best[at])
    return sorted(votes, key=lambda pair: -votes[pair])


def _rooted(descriptors: np.ndarray) -> np.ndarray:
    """RootSIFT (Arandjelović and Zisserman, 2012): unit vectors that match better."""
    values = descriptors.astype(np.float32)
    return np.sqrt(values / np.maximum(values.sum(axis=1, keepdims=True), 1))


def share_ground(a: Look, b: Look) -> bool:
    return inliers(a, b) >= MIN_INLIERS


def inliers(a: Look, b: Look) -> int:
    """How many places match under one shift, rotation and zoom."""
    if min(len(a.points), len(b.points)) < MIN_INLIERS:
        return 0
    alike = _rooted(a.descriptors) @ _rooted(b.descriptors).T
    rows, best = np.arange(len(alike)), alike.argmax(axis=1)
    top, mutual = alike[rows, best], alike.argmax(axis=0)[best] == rows
    alike[rows, best] = 0
    good = mutual & (1 - top < RATIO**2 * (1 - alike.max(axis=1)))
    if good.sum() < MIN_INLIERS:
        return 0
    source, target = a.points[good], b.points[best[good]]
    fit, agree = cv2.estimateAffinePartial2D(
        source[:, :2].copy(), target[:, :2].copy(), ransacReprojThreshold=3, maxIters=500
    )
    if fit is None or not 1 / MAX_ZOOM < np.hypot(*fit[:, 0]) < MAX_ZOOM:
        return 0
    off = target[:, 2] - source[:, 2] - np.degrees(np.arctan2(fit[1, 0], fit[0, 0]))
    agree = agree.ravel().astype(bool) & (np.abs((off + 180) % 360 - 180) < 20)
    return len(np.unique(source[agree, :2].round(), axis=0))  # a place may have several directions
