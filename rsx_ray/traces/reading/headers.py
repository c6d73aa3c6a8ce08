"""What a column's name says: its role, its unit and its time zone."""

import re
from collections.abc import Sequence

from rsx_ray.traces.reading.options import UNIT_SPELLINGS, squeezed

_CARRIERS = "vehicle veh taxi cab car bus truck bike device tracker driver user rider licenseplate"
_JOURNEYS = "trip trajectory traj trace journey ride trackseg"


def _with_endings(names: str) -> str:
    return " ".join(name + end for name in names.split() for end in ("id", "", "no", "number"))


# Where a file has several vehicles or trips, the earliest of these names counts.
_SPELLINGS = {
    "vehicle": f"{_with_endings(_CARRIERS)} unitid plate vin imei mmsi uid 车牌号 车辆id",
    "trip": f"{_with_endings(_JOURNEYS)} trackid orderid sessionid",
    "time": "time timestamp datetime t ts epoch unixtime unixtimestamp recordedat 时间",
    "date": "date day 日期",
    "lon": "lon lng long longitude 经度",
    "lat": "lat latitude 纬度",
    "x": "x easting east xcoord utmx",
    "y": "y northing north ycoord utmy",
    "speed": "speed velocity spd vel sog groundspeed 速度",
    "heading": "heading bearing direction dir course azimuth angle cog 方向",
    "polyline": "polyline",
    "geometry": "geometry geom wkt",
    "latlon": "latlon latlng",  # a geometry with the latitude first
    "ns": "ns",
    "ew": "ew",
}
NAMES = {role: names.split() for role, names in _SPELLINGS.items()}
POSITIONS = (("lon", "lat"), ("x", "y"), ("polyline",), ("geometry",), ("latlon",))
_UNITS = "|".join(
    [*UNIT_SPELLINGS, "deg", "degrees", "dd", "wgs84", "utc", "local", "m", "s", "ms"]
)
_PREFIX = "(?:gps|location|position|pos|fix)?"


def matches(role: str, names: Sequence[str]) -> list[int]:
    """The columns that could have this role, the likeliest first."""
    bare = [squeezed(re.sub(r"[(\[].*", "", name)) for name in names]
    ending = "" if role in ("vehicle", "trip") else f"(?:{_UNITS})?"
    pattern = re.compile(f"{_PREFIX}({'|'.join(NAMES[role])}){ending}")
    found = [(pattern.fullmatch(name), index) for index, name in enumerate(bare)]
    return [i for _, i in sorted((NAMES[role].index(m[1]), i) for m, i in found if m)]


def is_header(names: Sequence[str]) -> bool:
    return any(all(matches(role, names) for role in roles) for roles in POSITIONS)


def stated_unit(name: str) -> str | None:
    """The unit in a speed column's name."""
    found = re.fullmatch(f"{_PREFIX}(?:{'|'.join(NAMES['speed'])})(?:in)?(.*)", squeezed(name))
    return UNIT_SPELLINGS.get(found[1]) if found else None


def stated_time(name: str) -> tuple[str | None, str | None]:
    """The zone and the unit in a time column's name."""
    found = re.search(r"(?:UTC|GMT) ?(?:([+-])(\d\d?):?(\d\d)?)?", name.upper())
    zone = found and (f"{found[1]}{found[2]:0>2}:{found[3] or '00'}" if found[1] else "UTC")
    return zone or None, "ms" if re.search(r"[\W_]ms\W*$", name.lower()) else None


def in_path(path: str) -> dict[str, str]:
    """The roles that folders such as vehicle=7 give all the rows of a file."""
    folders = [part.split("=", 1) for part in path.split("/")[:-1] if "=" in part]
    roles = "vehicle", "trip", "date"
    return {role: value for key, value in folders for role in roles if matches(role, [key])}
