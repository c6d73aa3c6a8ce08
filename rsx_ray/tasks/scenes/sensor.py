"""A scene's rational polynomial coefficients (RPCs), and how well they meet control points."""

import logging
from dataclasses import dataclass
from typing import Any

import numpy as np
from rasterio.rpc import RPC
from rasterio.transform import RPCTransformer

from rsx_ray.errors import RsxError
from rsx_ray.geo.grid import UNIT_STEPS, outline, step_lengths_m
from rsx_ray.geo.scene import Scene
from rsx_ray.tasks.scenes.control import Points, leave_one_out, rmse
from rsx_ray.tasks.scenes.terrain import Terrain

log = logging.getLogger(__name__)

GOOD_RMSE_PX = 1
MAX_BIAS_M = 2000


@dataclass(frozen=True)
class Sensor:
    """Pixels count from the top left corner of the first, as everywhere in GDAL."""

    scene: Scene
    terms: dict[str, Any]

    @property
    def size(self) -> np.ndarray:
        return np.array([self.scene.width, self.scene.height])

    @property
    def rpc(self) -> RPC:
        return RPC(**self.terms)

    @property
    def pixel_m(self) -> float:
        steps = self.to_ground(self.size / 2 + 100 * UNIT_STEPS, self.terms["height_off"])
        return float(np.sqrt(step_lengths_m(steps).prod()) / 100)

    def shifted(self, by_px: np.ndarray) -> Sensor:
        col, row = (np.array([self.terms["samp_off"], self.terms["line_off"]]) + by_px).tolist()
        return Sensor(self.scene, self.terms | {"samp_off": col, "line_off": row})

    def to_pixels(self, lonlat: np.ndarray, heights_m: np.ndarray | float) -> np.ndarray:
        heights = np.broadcast_to(heights_m, len(lonlat))
        with RPCTransformer(self.rpc) as model:
            rows, cols = model.rowcol(*lonlat.T, heights, op=np.positive)
        return np.column_stack([cols, rows])

    def to_ground(self, xy_px: np.ndarray, height_m: float) -> np.ndarray:
        heights = np.full(len(xy_px), height_m)
        with RPCTransformer(self.rpc, RPC_PIXEL_ERROR_THRESHOLD=0.01) as model:
            lonlat = np.column_stack(model.xy(xy_px[:, 1], xy_px[:, 0], heights, offset="ul"))
        if not np.isfinite(lonlat).all():
            raise RsxError(
                f"{self.scene.path}: its RPCs do not place it on the ground. "
                "Check that they belong to this image, and were updated if it was cropped."
            )
        return lonlat

    def footprint(self, height_m: float) -> np.ndarray:
        return self.to_ground(outline(np.array([0, 0, *self.size])), height_m)


def assess(
    sensor: Sensor, terrain: Terrain, points: Points, *, fit: bool
) -> tuple[np.ndarray, dict[str, Any]]:
    """The shift to apply, and a report.

    Errors are taken at the terrain's heights, so they are those of the finished image, and the
    shift also takes up a constant error of the terrain, such as an unknown geoid.
    """
    given = len(points.names)
    points = points.where(np.all((points.pixels >= 0) & (points.pixels <= sensor.size), axis=1))
    heights = terrain.at(points.lonlat)
    points, heights = points.where(np.isfinite(heights)), heights[np.isfinite(heights)]
    if not len(heights):
        if not fit:
            return np.zeros(2), {}
        raise RsxError(
            f"{points.path}: none of its {given} points lies both in the image and on the DEM. "
            "Check the CRS, and whether the axes are swapped."
        )
    errors = sensor.to_pixels(points.lonlat, heights) - points.pixels
    shift = -errors.mean(axis=0) * fit
    if not np.hypot(*shift) * sensor.pixel_m < MAX_BIAS_M:
        raise RsxError(
            f"{points.path}: its points lie {np.hypot(*shift):.0f} px from where the RPCs put "
            "them. Check that they belong to this image, and whether the axes are swapped."
        )
    report: dict[str, Any] = {"control_points": len(errors), "points_left_out": given - len(errors)}
    if np.isfinite(points.heights).all():
        surveyed = sensor.to_pixels(points.lonlat, points.heights) - points.pixels
        report["rpc_rmse_px"] = rmse(surveyed)
    left = errors + shift
    if fit:
        unseen = leave_one_out(errors) if len(errors) > 1 else None
        report |= {
            "rmse_before_px": rmse(errors),
            "shift_px": shift.tolist(),
            "rmse_leave_one_out_px": None if unseen is None else rmse(unseen),
        }
        if unseen is not None and rmse(unseen) > GOOD_RMSE_PX:
            worst = points.names[np.hypot(*left.T).argmax()]
            log.warning("%s: over a pixel of error is left, most at %s.", points.path, worst)
    residuals = [
        {"id": str(name), "col_px": col, "row_px": row}
        for name, (col, row) in zip(points.names, left.tolist(), strict=True)
    ]
    last = {"rmse_px": rmse(left), "rmse_m": rmse(left) * sensor.pixel_m, "residuals": residuals}
    return shift, report | last
