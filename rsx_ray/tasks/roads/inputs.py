"""Fixes as the input of a road network, the same in training and in mapping."""

import numpy as np

from rsx_ray.nets.settings import Architecture
from rsx_ray.traces.fixes import Fixes


def trace_input(
    fixes: Fixes, shape: tuple[int, int], architecture: Architecture, resolution_m: float
) -> np.ndarray:
    from rsx_ray.traces import evidence, layers  # numba, which imagery alone does not need

    if architecture.network == "roadnet":
        return evidence.evidence(fixes, shape, resolution_m)
    drawing = architecture.drawing
    return layers.for_network(layers.render(fixes, shape, drawing, resolution_m), drawing)


def margin_px(architecture: Architecture, resolution_m: float) -> int:
    """How far outside a picture the fixes and segments that affect its input lie."""
    from rsx_ray.traces import evidence, layers

    if architecture.network == "roadnet":
        return evidence.MARGIN_PX + evidence.CELL_PX
    return layers.margin_px(architecture.drawing, resolution_m)
