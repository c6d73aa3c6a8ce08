"""The lines of a map, and their graph in metres within a scored area."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import shapely

from rsx_ray.errors import RsxError
from rsx_ray.geo.antimeridian import shift_points
from rsx_ray.geo.grid import UNIT_STEPS, WGS84, reproject, step_lengths_m
from rsx_ray.geo.vectors import Vectors, segments
from rsx_ray.graphs.graph import Graph
from rsx_ray.tasks.roads.labels import read_roads

WELD_M = 0.02  # vertices this close are one: files round their coordinates
MAX_ROAD_KM = 100_000


class Lines:
    """The segments of some files, in any CRS that is asked for."""

    @classmethod
    def read(cls, paths: list[str]) -> Lines:
        return cls(list(map(read_roads, paths)))

    def __init__(self, files: list[Vectors]) -> None:
        self.path, self._files = files[0].path, files
        self.crs = next((f.crs for f in self._files if len(f.geometries)), WGS84)
        self._by_crs: dict[str, np.ndarray] = {}
        for file in self._files:
            if (shapely.get_dimensions(file.geometries) == 2).any():
                raise RsxError(f"{file.path}: holds polygons. APLS and TOPO need centrelines.")

    def segments(self, crs: str) -> np.ndarray:
        if crs not in self._by_crs:
            parts = [reproject(segments(f.geometries), f.crs, crs) for f in self._files]
            self._by_crs[crs] = np.concatenate(parts)
        return self._by_crs[crs]


@dataclass(frozen=True)
class ScoredArea:
    """A box in any CRS. Scaled about its corner, its coordinates serve as metres."""

    name: str
    crs: str
    box: np.ndarray

    @cached_property
    def metres_per_unit(self) -> np.ndarray:
        centre = (self.box[:2] + self.box[2:]) / 2
        step = (self.box[2:] - self.box[:2]).max() / 100
        return step_lengths_m(reproject(centre + step * UNIT_STEPS, self.crs, WGS84)) / step

    @property
    def bounds_m(self) -> np.ndarray:
        return np.concatenate([[0, 0], (self.box[2:] - self.box[:2]) * self.metres_per_unit])

    def near(self, lines: Lines, slack_m: float) -> tuple[np.ndarray, np.ndarray]:
        """The segments that may come within `slack_m` of the area, and the box that makes."""
        ends = lines.segments(self.crs)
        starts = shift_points(ends[:, :1], self.box[::2].mean(), self.crs)
        ends = (shift_points(ends, starts[..., 0], self.crs) - self.box[:2]) * self.metres_per_unit
        box = self.bounds_m + np.array([-1, -1, 1, 1]) * slack_m
        near = ((ends.min(axis=1) <= box[2:]) & (ends.max(axis=1) >= box[:2])).all(axis=1)
        return ends[near], box

    def graph(self, lines: Lines) -> Graph:
        ends, box = self.near(lines, WELD_M)
        graph = Graph.from_segments(ends).clipped(box).welded(WELD_M)
        if graph.lengths.sum() > MAX_ROAD_KM * 1000:
            raise RsxError(
                f"{lines.path}: has over {MAX_ROAD_KM:,} km of road in one area. "
                "Score it in parts, with --bounds or --imagery."
            )
        return graph
