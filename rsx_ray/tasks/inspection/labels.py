"""Vector labels: the first features of some files."""

from collections import Counter
from collections.abc import Sequence

import geopandas
import numpy as np
import shapely

from rsx_ray.errors import RsxError
from rsx_ray.geo import storage
from rsx_ray.geo.grid import WGS84
from rsx_ray.geo.osm import is_osm_file
from rsx_ray.geo.vectors import read_vectors
from rsx_ray.tasks.buildings.footprints import OSM_VISIBLE_BUILDINGS, read_footprints
from rsx_ray.tasks.inspection.findings import (
    NOTE,
    REFUSED,
    WARNING,
    Finding,
    Options,
    outcome,
    some,
)
from rsx_ray.tasks.inspection.rasters import crs_title
from rsx_ray.tasks.roads import pickles
from rsx_ray.tasks.roads.classes import OSM_ROADS, VISIBLE_ROADS
from rsx_ray.tasks.roads.labels import read_roads

FEATURES, FILES = 50_000, 200
_READERS = {"roads": read_roads, "buildings": read_footprints}
_OSM = {"roads": OSM_ROADS, "buildings": OSM_VISIBLE_BUILDINGS}
_KINDS = ("points", "lines", "polygons")


def inspect_labels(found: Finding, files: Sequence[str], options: Options) -> None:
    chosen = some(files, FILES)
    most = max(FEATURES // len(chosen), 2000)
    if all(storage.suffix(file) in pickles.SUFFIXES for file in files):
        pairs = some(pickles.paired(files, options.imagery), FILES)
        read = found.readable([outcome(pickles.read_graph, *pair) for pair in pairs])
    else:
        read = found.readable(
            [
                outcome(
                    read_vectors,
                    file,
                    osm=osm,
                    crs=options.crs,
                    most=most,
                    attribute_filter=VISIBLE_ROADS,
                )
                for file in chosen
                for osm in (_OSM.values() if is_osm_file(file) else [OSM_ROADS])
            ]
        )
    if not read:
        return
    found.sampled = len(chosen) < len(files) or any(len(v.geometries) >= 0.9 * most for v in read)
    found.ground = np.concatenate([vectors.to_crs(WGS84) for vectors in read])
    counts = Counter(_KINDS[at] for at in shapely.get_dimensions(found.ground).tolist())
    systems = sorted({crs_title(vectors.crs) for vectors in read if len(vectors.geometries)})
    found.facts |= {"files": len(files), "sampled": found.sampled, **counts}
    if not counts:
        found.add(WARNING, "holds no features, so it teaches that its imagery has none.")
        return
    found.facts["crs"] = ", ".join(systems[:4])
    _try_readers(found, options)
    if invalid := np.count_nonzero(~shapely.is_valid(found.ground)):
        found.add(NOTE, f"{invalid:,} geometries are invalid. Footprints are repaired when read.")
    if counts["lines"] and counts["polygons"] and not is_osm_file(files[0]):
        fix = "If the polygons are buildings, save the two apart."
        found.add(WARNING, f"has lines and polygons, and both would count as roads. {fix}")


def _try_readers(found: Finding, options: Options) -> None:
    """Each task's own reader says whether these geometries will do.

    Points suit neither, but may be known dumps, samples of classes or control points.
    """
    tasks = [task for task in _READERS if task in options.resolutions_m]
    sample = f"{options.scratch}/labels.parquet"
    geopandas.GeoDataFrame(geometry=found.ground, crs=WGS84).to_parquet(sample)
    with Finding(sample, "").trying():  # what one task leaves out, the other takes
        tried = {task: outcome(_READERS[task], sample) for task in tasks}
    fit = [task for task, its in tried.items() if not isinstance(its, RsxError)]
    found.facts["labels_for"] = fit or None
    for task in () if fit else tasks:
        level = REFUSED if options.has_task and not found.sampled else WARNING
        found.add(level, f"For {task}: {str(tried[task]).removeprefix(f'{sample}: ')}")
