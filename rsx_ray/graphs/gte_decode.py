"""From a graph tensor back to a graph, as He et al. (ECCV 2020) do, but looking only nearby."""

import cv2
import numpy as np
from scipy.spatial import KDTree

from rsx_ray.graphs.graph import Graph, components
from rsx_ray.graphs.gte import SECTORS, UNIT_M

ANGLE_WEIGHT_M = 100
MAX_COST_M = 15
CANDIDATES = 8
AGREEMENT_M = 5  # edges that end this close together point at the same missing vertex


def decode_gte(tensor: np.ndarray, threshold: float, resolution_m: float) -> Graph:
    """`tensor` is (channels, height, width), with probabilities from 0 to 1. In pixels."""
    cols, rows = _peaks(tensor[0], threshold)
    xy = (np.column_stack([cols, rows]) + 0.5) * resolution_m
    groups = tensor[1:, rows, cols].T.reshape(-1, SECTORS, 3).astype(float)
    vectors = np.ascontiguousarray(groups[..., 1:] * UNIT_M).view(complex)[..., 0]
    present = (groups[..., 0] > threshold) & (np.abs(vectors) > 0)
    outgoing = np.where(present, vectors, np.nan)
    tails, edge = np.nonzero(present)[0], vectors[present]

    heads = _heads(xy, tails, edge, outgoing)
    lost = np.flatnonzero(heads < 0)
    heads[lost] = _heads(xy, tails[lost], edge[lost], None)
    lost = np.flatnonzero(heads < 0)
    aimed_at = xy[tails[lost]] + np.column_stack([edge[lost].real, edge[lost].imag])
    xy = np.concatenate([xy, _agreed(aimed_at, tails[lost])])
    heads[lost] = _heads(xy, tails[lost], edge[lost], None)

    joined = np.flatnonzero(heads >= 0)
    confidence = groups[..., 0][present][joined]
    surest = np.argsort(-confidence, kind="stable")  # of an edge's two ends, the first counts
    edges = np.column_stack([tails[joined], heads[joined]])[surest]
    return Graph(xy / resolution_m, edges, confidence[surest]).merged(np.arange(len(xy)))


def _peaks(vertexness: np.ndarray, threshold: float) -> tuple[np.ndarray, np.ndarray]:
    """Not scaled by the picture's maximum, so a tile finds what the whole would."""
    smooth = cv2.GaussianBlur(np.ascontiguousarray(vertexness, np.float32), (3, 3), 0)
    highest = smooth >= cv2.dilate(smooth, np.ones((3, 3), np.uint8))
    rows, cols = np.divmod(np.flatnonzero(highest & (smooth > threshold)), smooth.shape[1])
    ties = KDTree(np.column_stack([cols, rows])).query_pairs(1.5, output_type="ndarray")
    return np.delete(cols, ties[:, 1]), np.delete(rows, ties[:, 1])


def _heads(
    xy: np.ndarray, tails: np.ndarray, edge: np.ndarray, outgoing: np.ndarray | None
) -> np.ndarray:
    """The vertex that each edge leads to, or −1. With `outgoing`, it must have an edge back."""
    if not len(tails):
        return np.zeros(0, int)
    points = np.ascontiguousarray(xy).view(complex)[:, 0]
    tips = points[tails] + edge
    miss, near = KDTree(xy).query(
        np.column_stack([tips.real, tips.imag]), CANDIDATES, distance_upper_bound=MAX_COST_M
    )
    near = near.clip(max=len(xy) - 1)
    link = points[near] - points[tails, None]
    with np.errstate(invalid="ignore"):  # a vertex has no direction to itself, and costs NaN
        cost = miss + ANGLE_WEIGHT_M * _cosine_distance(edge[:, None], link)
        if outgoing is not None:
            back = _cosine_distance(outgoing[near], -link[..., None])
            cost += ANGLE_WEIGHT_M * np.fmin.reduce(back, axis=2)
    cost[np.isnan(cost)] = np.inf
    best = np.arange(len(tails)), cost.argmin(axis=1)
    return np.where(cost[best] < MAX_COST_M, near[best], -1)


def _cosine_distance(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    product = a * b.conj()
    return 1 - product.real / np.abs(product)


def _agreed(aimed_at: np.ndarray, tails: np.ndarray) -> np.ndarray:
    """The places that edges of different vertices point at."""
    pairs = KDTree(aimed_at).query_pairs(AGREEMENT_M, output_type="ndarray")
    group = components(len(aimed_at), pairs[tails[pairs[:, 0]] != tails[pairs[:, 1]]])
    counts = np.bincount(group)
    means = np.column_stack([np.bincount(group, axis) for axis in aimed_at.T]) / counts[:, None]
    return means[counts > 1]
