"""GPX tracks."""

from collections import Counter
from collections.abc import Iterator
from xml.etree import ElementTree

import pyarrow as pa

from rsx_ray.errors import RsxError
from rsx_ray.geo.grid import WGS84
from rsx_ray.traces.reading.files import Piece, opened
from rsx_ray.traces.reading.options import Reading
from rsx_ray.traces.reading.raw import Raw

BATCH_ROWS = 2**18
_ROLES = ("vehicle", "trip", "lon", "lat", "time", "speed", "heading")


def read(piece: Piece, how: Reading) -> Iterator[Raw]:
    """A track's name is its vehicle, and each of its segments a trip."""
    rows: list[tuple[str | None, ...]] = []
    dropped: Counter[str] = Counter()
    vehicle, trip, parents = "", "", []
    with opened(piece) as file:
        try:
            for event, element in ElementTree.iterparse(file, ("start", "end")):
                if event == "start":
                    parents.append(element)
                    continue
                parents.pop()
                tag = _tag(element)
                if tag == "trkpt":
                    lon, lat = element.get("lon"), element.get("lat")
                    time, *motion = map(
                        {_tag(e): e.text for e in element}.get, ("time", "speed", "course")
                    )
                    trip = trip or f"{time} {lon} {lat}"  # the same in a copy of the file
                    rows.append((vehicle or piece.default_vehicle, trip, lon, lat, time, *motion))
                elif tag in ("wpt", "rtept"):
                    dropped["waypoint or route point"] += 1
                elif tag == "name" and parents and _tag(parents[-1]) == "trk":
                    vehicle = (element.text or "").strip()
                elif tag in ("trkseg", "trk"):
                    vehicle, trip = vehicle if tag == "trkseg" else "", ""
                if tag in ("trkpt", "wpt", "rtept", "trkseg", "trk") and parents:
                    parents[-1].clear()
                if len(rows) == BATCH_ROWS:
                    yield from _raw(rows, dropped)
                    rows, dropped = [], Counter()
        except (ElementTree.ParseError, ValueError) as error:
            raise RsxError(
                f"is not whole, valid GPX ({error}). Export it again, in UTF-8."
            ) from error
    yield from _raw(rows, dropped)


def _tag(element: ElementTree.Element) -> str:
    return element.tag.rpartition("}")[2]


def _raw(rows: list[tuple[str | None, ...]], dropped: Counter[str]) -> Iterator[Raw]:
    """Points with a time, then those without: GPX allows both."""
    for timed in (True, False):
        chosen = [row for row in rows if bool(row[4]) == timed]
        found = {
            role: pa.array([row[at] for row in chosen], pa.string())
            for at, role in enumerate(_ROLES)
            if timed or role != "time"
        }
        yield Raw(
            found, "GPX", {"speed": "speed m/s"}, crs=WGS84, dropped=dropped if timed else Counter()
        )
