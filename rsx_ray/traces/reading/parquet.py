"""Parquet, and GeoParquet points."""

import json
from collections.abc import Iterator

import pyarrow as pa
import pyarrow.parquet as pq

from rsx_ray.geo.grid import WGS84
from rsx_ray.geo.scene import crs_name
from rsx_ray.traces.reading import columns
from rsx_ray.traces.reading.files import Piece, opened
from rsx_ray.traces.reading.options import Reading
from rsx_ray.traces.reading.raw import Raw

BATCH_ROWS, SAMPLE_ROWS = 2**19, 50


def read(piece: Piece, how: Reading) -> Iterator[Raw]:
    with opened(piece) as file:
        table = pq.ParquetFile(
            file if piece.plain_name == piece.path else pa.BufferReader(file.read())
        )
        if not table.metadata.num_rows:
            return
        names = table.schema_arrow.names
        if columns.in_order(how.columns):
            roles = columns.by_position(how.columns, len(names))
            roles = columns.add_date_column(roles, names, _sample(table))
        else:
            roles = columns.by_name(names, how.columns, _sample(table))
        crs = (
            _stated_crs(table.schema_arrow, names[roles["geometry"]])
            if "geometry" in roles
            else None
        )
        groups = range(*piece.span) if piece.span else None
        wanted = [names[at] for at in roles.values()]
        for batch in table.iter_batches(BATCH_ROWS, groups, wanted, use_threads=False):
            found = {role: _plain(batch[names[at]]) for role, at in roles.items()}
            yield Raw(
                found, ",".join(names), {role: names[at] for role, at in roles.items()}, crs=crs
            )


def _sample(table: pq.ParquetFile) -> list[tuple[str, ...]]:
    def written(values: pa.Array) -> list[str]:
        try:
            return values.cast(pa.string()).fill_null("").to_pylist()
        except pa.ArrowException:  # geometries and lists
            return [""] * len(values)

    batch = next(table.iter_batches(SAMPLE_ROWS), None)
    return list(zip(*map(written, batch.columns), strict=True)) if batch else []


def _plain(values: pa.Array) -> pa.Array:
    if isinstance(values, pa.ExtensionArray):
        return values.storage
    return values.dictionary_decode() if pa.types.is_dictionary(values.type) else values


def _stated_crs(schema: pa.Schema, column: str) -> str | None:
    if not (geo := (schema.metadata or {}).get(b"geo")):
        return None
    crs = json.loads(geo)["columns"].get(column, {}).get("crs", WGS84)
    return crs and crs_name(crs if isinstance(crs, str) else json.dumps(crs))
