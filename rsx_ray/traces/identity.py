"""The hashes that identify tracks, trips and vehicles. Stores contain them: do not change them."""

import numpy as np
import pandas as pd
import pyarrow as pa

NO_TIME = -1
ODD = np.uint64(0x9E3779B97F4A7C15)  # multiplying by it spreads a hash's bits
UNKNOWN_VEHICLE = -1


def hash_names(names: list[str]) -> np.ndarray:
    return pd.util.hash_array(np.array(names, object), categorize=False)


def hash_positions(lon: np.ndarray, lat: np.ndarray) -> np.ndarray:
    return pd.util.hash_array(lon.view(np.uint64) * ODD + lat.view(np.uint64))


def compute_trip_ids(track: np.ndarray, start_ms: np.ndarray) -> np.ndarray:
    return (pd.util.hash_array(track + start_ms.view(np.uint64)) >> np.uint64(11)).view(np.int64)


def compute_vehicle_ids(batch: pa.RecordBatch) -> np.ndarray:
    """Return a non-negative id for each stored fix, or `UNKNOWN_VEHICLE` if `vehicle` is empty.

    A bare point, read without a time, trip or vehicle, can be from any vehicle and keeps its
    trip id. It is recognized by that id, which is derived from its position.
    """
    encoded = batch["vehicle"].dictionary_encode()
    names = encoded.dictionary.to_pylist()
    ids = (hash_names(names) >> np.uint64(1)).view(np.int64)
    ids[[not name for name in names]] = UNKNOWN_VEHICLE
    ids = ids[encoded.indices.to_numpy()]

    unlinked = np.flatnonzero(np.isnan(batch["interval"].to_numpy()))
    lon, lat, trip = (batch[name].to_numpy()[unlinked] for name in ("lon", "lat", "trip"))
    is_bare = trip == compute_trip_ids(hash_positions(lon, lat), np.full(len(trip), NO_TIME))
    ids[unlinked[is_bare]] = trip[is_bare]
    return ids
