"""A store's fixes as a GeoDataFrame."""

import geopandas
import numpy as np
import pyarrow as pa
import shapely
from shapely.affinity import translate

from rsx_ray.errors import RsxError
from rsx_ray.geo.grid import WGS84
from rsx_ray.traces import store

MAX_FIXES = 20_000_000  # about 6 GB as points
COLUMNS = store.SCHEMA.names[:8]


def read_points(traces: store.Traces, area: shapely.Geometry | None) -> geopandas.GeoDataFrame:
    """Those in `area`, whose longitudes may run on past ±180°, by vehicle and time."""
    rows = np.arange(len(traces.index))
    if area is not None:
        area = shapely.union_all([translate(area, x) for x in (-360, 0, 360)])
        shapely.prepare(area)
        rows = rows[shapely.intersects(area, shapely.box(*traces.boxes.T))]
    selection = traces.select(rows)
    if selection.fixes > MAX_FIXES:
        raise RsxError(
            f"{traces.name}: has {selection.fixes:,} fixes to read, and the most is {MAX_FIXES:,}. "
            "Give a smaller `area`, or open the store with pyarrow.dataset."
        )
    batches = [
        batch
        if area is None
        else batch.filter(shapely.intersects_xy(area, batch["lon"], batch["lat"]))
        for batch in selection.read(COLUMNS)
    ]
    table = pa.Table.from_batches(batches, pa.schema(list(store.SCHEMA)[: len(COLUMNS)]))
    frame = table.sort_by([(name, "ascending") for name in ("vehicle", "time")]).to_pandas()
    return geopandas.GeoDataFrame(frame, geometry=shapely.points(frame.lon, frame.lat), crs=WGS84)
