"""Buildings as columns, on their way from a tile to the map."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import shapely

from rsx_ray.graphs.graph import components, members_of
from rsx_ray.shapes.outlines import fit_outlines, largest_part
from rsx_ray.shapes.overlaps import without_overlaps
from rsx_ray.shapes.priors import FREE, SHAPES
from rsx_ray.tasks.buildings.config import Decoder

PIECE = "piece"
ARRAYS = ["wkb", "wkb_sizes", "score", "height_m", "shape"]
FILTERS = "small_buildings", "low_score_buildings", "overlapped_buildings"
_NAMES = np.array(["", PIECE, FREE, *SHAPES], object)


@dataclass
class Found:
    polygons: np.ndarray
    number: np.ndarray  # in a tile, that of its pixels; in the merge, that of its tile
    score: np.ndarray
    height_m: np.ndarray
    shape: np.ndarray  # empty until it is fitted, and PIECE while a tile's border cuts it

    @classmethod
    def of(
        cls, polygons: np.ndarray, number: np.ndarray, score: np.ndarray, shape: np.ndarray
    ) -> Found:
        return cls(polygons, number, score, np.full(len(score), np.nan), shape.astype(object))

    @classmethod
    def of_parts(cls, parts: Sequence[Mapping[str, np.ndarray]]) -> Found:
        wkb, sizes, score, height_m, shape = (
            np.concatenate([part[name] for part in parts]) for name in ARRAYS
        )
        each = [piece.tobytes() for piece in np.split(wkb, np.cumsum(sizes))[:-1]]
        tile = np.repeat(np.arange(len(parts)), [len(part["score"]) for part in parts])
        return cls(shapely.from_wkb(np.array(each, object)), tile, score, height_m, _NAMES[shape])

    def arrays(self) -> dict[str, np.ndarray]:
        wkb = shapely.to_wkb(self.polygons)
        codes = (self.shape[:, None] == _NAMES).argmax(axis=1)
        values = np.frombuffer(b"".join(wkb), np.uint8), np.array(list(map(len, wkb)), int)
        return dict(zip(ARRAYS, (*values, self.score, self.height_m, codes), strict=True))

    def __getitem__(self, rows: np.ndarray) -> Found:
        return Found(*(column[rows] for column in vars(self).values()))

    def finished(self, decoder: Decoder, resolution_m: float, dropped_counts: np.ndarray) -> Found:
        """Select, classify, fit and part the buildings that are whole.

        Tiles do so for their own, which leaves the merge only those along the borders.
        The buildings that each of `FILTERS` drops are added to `dropped_counts`.
        """
        large = shapely.area(self.polygons) >= decoder.min_area_m2
        kept = self[(self.shape == PIECE) | (large & (self.score > decoder.score))]
        ragged = kept.shape == ""
        tolerance_m = decoder.tolerance_px * resolution_m
        kept.polygons[ragged], kept.shape[ragged] = fit_outlines(kept.polygons[ragged], tolerance_m)
        whole = kept.shape != PIECE
        kept.polygons[whole] = without_overlaps(kept.polygons[whole], kept.score[whole].round(2))
        remains = ~whole | (shapely.area(kept.polygons) >= max(decoder.min_area_m2, 1e-6))
        small_count = np.count_nonzero(~large & (self.shape != PIECE))
        low_score_count = len(self.score) - len(kept.score) - small_count
        dropped_counts += small_count, low_score_count, np.count_nonzero(~remains)
        return kept[remains]

    def with_pieces_joined(self, cores: np.ndarray, resolution_m: float) -> Found:
        """`cores` are the tiles' boxes. Two pieces are one if they share most of a border."""
        pieces, rest = self[self.shape == PIECE], self[self.shape != PIECE]
        polygons, tile = pieces.polygons, pieces.number
        a, b = shapely.STRtree(polygons).query(polygons, "intersects")
        a, b = a[tile[a] < tile[b]], b[tile[a] < tile[b]]
        reach = shapely.buffer(cores, resolution_m, join_style="mitre")
        contact = np.minimum(
            *(shapely.area(polygons[one] & reach[tile[other]]) for one, other in ((a, b), (b, a)))
        )
        same = shapely.area(polygons[a] & polygons[b]) > contact / 2
        group = components(len(polygons), np.column_stack([a, b])[same])
        # Each tile has the last word on its own core.
        own = polygons & shapely.buffer(cores, resolution_m / 100, join_style="mitre")[tile]
        areas, known = shapely.area(own), np.isfinite(pieces.height_m)
        whole = [largest_part(shapely.union_all(own[rows])) for rows in members_of(group)]
        with np.errstate(invalid="ignore"):
            score, height_m = (
                np.bincount(group, np.nan_to_num(values) * weight) / np.bincount(group, weight)
                for values, weight in ((pieces.score, areas), (pieces.height_m, areas * known))
            )
        plain = shapely.simplify(np.array(whole, object), resolution_m / 20)
        joined = Found(plain, np.zeros(len(whole), int), score, height_m, np.full(len(whole), ""))
        columns = zip(vars(rest).values(), vars(joined).values(), strict=True)
        return Found(*map(np.concatenate, columns))
