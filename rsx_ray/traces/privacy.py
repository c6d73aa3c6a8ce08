"""How many distinct vehicles an output needs before it may show a location."""

import logging
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from rsx_ray.traces.identity import UNKNOWN_VEHICLE, compute_vehicle_ids
from rsx_ray.traces.store import Traces

log = logging.getLogger(__name__)

MAX_OWNER_VEHICLES = 2  # an archive with at most this many is its owner's own track
DEFAULT_MIN_SUPPORT = 2
MIN_PUBLISHED_COUNT = 3
SUPPORT_RADIUS_M = 16


@dataclass(frozen=True)
class SupportPolicy:
    by_vehicle: bool
    """Whether support is counted in distinct vehicles. Otherwise it is counted in trips."""
    min_support: int
    """The count within `SUPPORT_RADIUS_M` below which traces must not affect an output."""
    min_published_count: int
    """The count below which a road's traffic columns are null."""

    @property
    def unit_name(self) -> str:
        return "vehicles" if self.by_vehicle else "trips"


def choose_support_policy(traces: Traces, min_support: int | None) -> SupportPolicy:
    """Return the policy for `traces`. A `min_support` of 0 or None selects the default."""
    by_vehicle = _has_many_vehicle_ids(traces)
    # A fleet can share one id, such as a logger's default file name or track name.
    if by_vehicle or _count_max_concurrent_trips(traces) > MAX_OWNER_VEHICLES:
        min_support = min_support or DEFAULT_MIN_SUPPORT
        return SupportPolicy(by_vehicle, min_support, max(min_support, MIN_PUBLISHED_COUNT))
    if not min_support:
        log.warning(
            "The traces have at most %d vehicles, so they are treated as their owner's own "
            "track: the output shows single trips.",
            MAX_OWNER_VEHICLES,
        )
    return SupportPolicy(False, min_support or 1, 1)


def _has_many_vehicle_ids(traces: Traces) -> bool:
    """Stop at the first id over `MAX_OWNER_VEHICLES`, usually in the first row group."""
    ids = {UNKNOWN_VEHICLE}
    selection = traces.select(np.arange(len(traces.index)))
    for batch in selection.read(["vehicle", "trip", "lon", "lat", "interval"]):
        ids.update(np.unique(compute_vehicle_ids(batch)).tolist())
        if len(ids - {UNKNOWN_VEHICLE}) > MAX_OWNER_VEHICLES:
            return True
    return False


def _count_max_concurrent_trips(traces: Traces) -> int:
    selection = traces.select(np.arange(len(traces.index)))
    partial_spans = [
        pa.table(batch).group_by("trip").aggregate([("time", "min"), ("time", "max")])
        for batch in selection.read(["trip", "time"])
    ]
    spans = (
        pa.concat_tables(partial_spans)
        .group_by("trip")
        .aggregate([("time_min", "min"), ("time_max", "max")])
        .drop_null()
    )
    starts, ends = (np.sort(spans[name].to_numpy()) for name in ("time_min_min", "time_max_max"))
    active_counts = np.arange(1, len(starts) + 1) - np.searchsorted(ends, starts, "right")
    return int(active_counts.max(initial=0))
