"""Which column holds what: from names, from --columns, or from the values."""

import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from rsx_ray.errors import RsxError
from rsx_ray.traces.reading.headers import NAMES, POSITIONS, matches
from rsx_ray.traces.reading.options import Reading, squeezed
from rsx_ray.traces.reading.times import CLOCK, milliseconds
from rsx_ray.traces.reading.values import NUMBER

Roles = dict[str, int]

_FIX = "Give --columns, such as vehicle,time,lon,lat (a - skips a column) or lat=NAME,lon=NAME."
_EPOCH = r"(1\d{9}(\d{3}){0,3}|20\d{12})([.,]\d+)?"
_DATE = r"\d{1,4}(?:[/.-]\d{1,2}[/.-]|[ -][A-Za-z]{3,9}[ -])\d{1,4}"
_NO_ID = (
    rf"|[+-]?\d+[.,]\d*[1-9]\d*([eE][+-]?\d+)?|({_DATE}[T ]*)?({CLOCK})?"  # messages may show these
)


def in_order(columns: Sequence[str]) -> bool:
    """Whether --columns lists roles by position, and not as ROLE=NAME."""
    return bool(columns) and not any("=" in column for column in columns)


def by_position(columns: Sequence[str], count: int) -> Roles:
    if len(columns) > count:
        raise RsxError(f"has {count} columns, and --columns lists {len(columns)}.")
    roles = [(_role(name), index) for index, name in enumerate(columns) if name not in ("-", "")]
    if len(dict(roles)) < len(roles):
        raise RsxError("--columns lists a role twice.")
    return _with_one_position(dict(roles), columns)


def by_name(names: Sequence[str], columns: Sequence[str], rows: Sequence[Sequence[str]]) -> Roles:
    """`columns` are ROLE=NAME choices, which come first. `rows` are a sample of the values."""
    chosen: dict[str, list[int]] = {}
    for role, _, name in (column.partition("=") for column in columns):
        wanted = [i for i, its in enumerate(names) if its.strip().lower() == name.strip().lower()]
        if len(wanted) != 1 and name != "-":
            raise RsxError(f"--columns: {name!r} is not one of {_listed(names)}.")
        chosen[_role(role)] = wanted
    taken = {index for indices in chosen.values() for index in indices}
    found = {role: [i for i in matches(role, names) if i not in taken] for role in NAMES} | chosen
    if "x" in chosen:
        found["lon"] = []
    ids = [i for i, name in enumerate(names) if squeezed(name) == "id" and i not in taken]
    if not found["vehicle"] and "vehicle" not in chosen:
        found["vehicle"] = [i for i in ids if not _names_the_rows(i, found["time"], rows)]
    roles = _with_one_position({role: at[0] for role, at in found.items() if at}, names)
    for role in roles.keys() - {"vehicle", "trip"}:
        if len(found[role]) > 1 and not (role == "time" and _agree(found[role], rows)):
            rivals = [names[index].strip() for index in found[role]]
            raise RsxError(
                f"{' and '.join(map(repr, rivals))} could each be the {role}. "
                f"Give --columns {role}={rivals[0]}, or the other."
            )
    roles = _with_whole_time(roles, names, rows, "time" in chosen)
    return roles if "date" in chosen else add_date_column(roles, names, rows)


def add_date_column(roles: Roles, names: Sequence[str], rows: Sequence[Sequence[str]]) -> Roles:
    """If `time` holds only a time of day, add the unassigned column that holds its date."""
    if "date" in roles or "time" not in roles:
        return roles
    sample = _column(rows[:20], roles["time"])
    if not _all(rf"{CLOCK}.*|[012]?\d[0-5]\d[0-5]\d(\.\d*)?", sample):
        return roles
    candidates = [
        index
        for index, name in enumerate(names)
        if index not in roles.values() and _is_date_column(name, _column(rows, index))
    ]
    sibling_name = squeezed(names[roles["time"]]).replace("time", "date")
    candidates = [i for i in candidates if squeezed(names[i]) == sibling_name] or candidates
    if len({tuple(_column(rows, index)) for index in candidates}) > 1:
        candidate_names = [names[index].strip() or f"#{index + 1}" for index in candidates]
        raise RsxError(
            f"{' and '.join(map(repr, candidate_names))} could each be the date. "
            f"Give --columns date={candidate_names[0]}, another of them, or date=-."
        )
    return roles | {"date": candidates[0]} if candidates else roles


def _is_date_column(name: str, values: Sequence[str]) -> bool:
    """Digits without separators can be an id, so they also need a name that says date."""
    if re.search("dat[eu]|day|fecha|日期", name.lower()) and _all(r"\d{6}(\d\d)?", values):
        return True
    return _all(rf"{_DATE}([T ]0?0:00(:00(\.0+)?)?Z?)?", values)


def _with_whole_time(
    roles: Roles, names: Sequence[str], rows: Sequence[Sequence[str]], chosen: bool
) -> Roles:
    """`date` stays only if `time` needs it."""
    date = roles.pop("date", None)
    if (
        date is not None
        and rows
        and not _all(rf"({_DATE}|\d{{8}}).*|{_EPOCH}", _column(rows, date))
    ):
        date = None
    if "time" not in roles:
        if not chosen and (rival := _unnamed_time(names, rows, date)):
            raise RsxError(f"{rival!r} may be the time. Give --columns time={rival}, or time=-.")
        return roles if date is None or chosen else roles | {"time": date}
    values = _column(rows, roles["time"])
    if date is None or not _all(rf"{CLOCK}.*|\d{{1,6}}(\.\d*)?", values):
        return roles
    if not _all(rf"{CLOCK}.*|[012]?\d?[0-5]\d[0-5]\d(\.\d*)?|\d{{1,3}}", values):
        raise RsxError(f"its time {values[0]!r} is not hours, minutes and seconds of its date.")
    return roles | {"date": date}


def _agree(times: list[int], rows: Sequence[Sequence[str]]) -> bool:
    read = [milliseconds(pa.array(_column(rows, at), pa.string()), Reading()) for at in times]
    return bool(rows) and bool((np.ptp(read, axis=0) < 1000).all())


def _column(rows: Sequence[Sequence[str]], index: int) -> list[str]:
    return [row[index].strip() for row in rows]


def by_value(rows: Sequence[Sequence[str]]) -> Roles:
    """For a file with no header, if only one reading is possible."""
    columns = [[value.strip() for value in column] for column in zip(*rows, strict=True)]
    roles: Roles = {}
    degrees, others = [], []
    for index, values in enumerate(columns):
        role = _kind_of_time(values)
        if role and role not in roles:
            roles[role] = index
        elif _all(r"[+-]?\d{1,3}([.,]\d+)?", values) and any(
            re.search(r"[.,]\d", v) for v in values
        ):
            degrees.append(
                (np.median([abs(_number(v)) for v in values if _number(v)] or [0]), index)
            )
        elif any(values):
            others.append(index)
    shown = [value if re.fullmatch(_NO_ID, value.strip()) else "***" for value in rows[0]]
    unclear = f"has no header, and its columns are not clear from a row such as {_listed(shown)}"
    if len(degrees) != 2 or len(others) > 1 or others not in ([], [0]):
        raise RsxError(f"{unclear}. {_FIX}")
    (smaller, roles["lat"]), (larger, roles["lon"]) = sorted(degrees)
    if not smaller <= 90 < larger:
        raise RsxError(f"{unclear}: either number could be the latitude. {_FIX}")
    if "time" not in roles and "date" in roles:
        roles["time"] = roles.pop("date")
    is_vehicle = others and not _names_the_rows(0, [roles["time"]] if "time" in roles else [], rows)
    return roles | ({"vehicle": 0} if is_vehicle else {})


def _role(name: str) -> str:
    for role in NAMES:
        if matches(role, [name]) or (role, squeezed(name)) == ("vehicle", "id"):
            return role
    raise RsxError(f"--columns: {name!r} is not one of {', '.join(NAMES)}, or - to skip one.")


def _with_one_position(roles: Roles, names: Sequence[str]) -> Roles:
    for position in POSITIONS:
        if set(position) <= roles.keys():
            rivals = {role for other in POSITIONS if other != position for role in other}
            return {role: index for role, index in roles.items() if role not in rivals}
    raise RsxError(f"no longitude and latitude were recognised among {_listed(names)}. {_FIX}")


def _names_the_rows(index: int, time: list[int], rows: Sequence[Sequence[str]]) -> bool:
    """An id that is new in every row, as the time is, is the row's and not a vehicle's."""
    distinct = [len(set(_column(rows, at))) for at in [index, *time[:1]]]
    return len(rows) > 4 and distinct[0] == len(rows) and min(distinct) > 0.9 * len(rows)


def _unnamed_time(
    names: Sequence[str], rows: Sequence[Sequence[str]], but: int | None
) -> str | None:
    for index, name in enumerate(names):
        if (
            index != but
            and "id" not in name.lower()
            and _kind_of_time(_column(rows, index)) == "time"
        ):
            return name.strip()
    return None


def _kind_of_time(values: Sequence[str]) -> str | None:
    if _all(_DATE, values):
        return "date"
    return "time" if _all(f"{_EPOCH}|({_DATE}[T ]+)?{CLOCK}.*", values) else None


def _all(pattern: str, values: Sequence[str]) -> bool:
    """But for a few faulty rows."""
    return sum(bool(re.fullmatch(pattern, value.strip())) for value in values) > 0.8 * len(values)


def _number(value: str) -> float:
    value = value.strip().replace(",", ".")
    return float(value) if re.match(NUMBER, value) else 0


def _listed(names: Sequence[str]) -> str:
    return ", ".join(repr(name.strip()[:30]) for name in names[:20])
