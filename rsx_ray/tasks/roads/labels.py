"""Road labels from vectors or masks, checked against the imagery they describe."""

import logging
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import shapely

from rsx_ray.errors import RsxError
from rsx_ray.geo import storage
from rsx_ray.geo.antimeridian import query_lonlat
from rsx_ray.geo.grid import WGS84
from rsx_ray.geo.masks import open_masks
from rsx_ray.geo.scene import RASTER_SUFFIXES, Scene
from rsx_ray.geo.tiling import get_data_outline
from rsx_ray.geo.vectors import VECTOR_SUFFIXES, Vectors, no_overlap, read_vectors
from rsx_ray.tasks.roads import pickles
from rsx_ray.tasks.roads.classes import OSM_ROADS, VISIBLE_ROADS

if TYPE_CHECKING:
    from rsx_ray.traces.store import Traces

log = logging.getLogger(__name__)


def read_roads(path: str, *, crs: str | None = None) -> Vectors:
    """A vector file's lines and polygons. From OSM and Overture: visible roads for vehicles."""
    vectors = read_vectors(path, osm=OSM_ROADS, crs=crs, attribute_filter=VISIBLE_ROADS)
    kept = vectors.geometries[shapely.get_dimensions(vectors.geometries) > 0]
    if len(vectors.geometries) and not len(kept):
        raise RsxError(f"{path}: holds only points. Give the roads as lines.")
    return Vectors(path, vectors.crs, kept)


@dataclass(frozen=True)
class Labels:
    vectors: list[Vectors]
    masks: list[Scene]


def open_labels(
    paths: storage.Paths, imagery: list[Scene], traces: Traces | None, *, crs: str | None = None
) -> Labels:
    files = storage.expand(paths, VECTOR_SUFFIXES | RASTER_SUFFIXES | pickles.SUFFIXES, "labels")
    rasters = [file for file in files if storage.suffix(file) in RASTER_SUFFIXES]
    pickled = [file for file in files if storage.suffix(file) in pickles.SUFFIXES]
    others = [f for f in files if storage.suffix(f) not in RASTER_SUFFIXES | pickles.SUFFIXES]
    if pickled and (rasters or others):
        other = (rasters + others)[0]
        raise RsxError(f"{pickled[0]}: comes with {other}. Choose one kind of label with a glob.")
    vectors = [read_roads(file, crs=crs) for file in others]
    if pickled:
        vectors = [pickles.read_graph(*pair) for pair in pickles.paired(pickled, imagery)]
    masks = open_masks(rasters, imagery=imagery, crs=crs)

    labelled = np.concatenate(
        [
            [shapely.Polygon(get_data_outline(mask)) for mask in masks],
            *(v.to_crs(WGS84) for v in vectors),
        ]
    )
    footprints = [shapely.Polygon(get_data_outline(scene)) for scene in imagery]
    if traces and not imagery:
        footprints = list(shapely.box(*traces.boxes.T))
    touched = set(query_lonlat(labelled, footprints, "intersects")[1].tolist())
    if len(labelled) and not touched:
        raise no_overlap(
            files[0],
            shapely.get_coordinates(labelled),
            traces.name if traces and not imagery else imagery[0].path,
            shapely.get_coordinates(footprints),
        )
    bare = [scene.path for index, scene in enumerate(imagery) if index not in touched]
    if bare and vectors:
        log.warning(
            "%d of %d scenes have no labels and are taken to have no roads, such as %s.",
            *(len(bare), len(imagery), bare[0]),
        )
    return Labels(vectors, masks)
