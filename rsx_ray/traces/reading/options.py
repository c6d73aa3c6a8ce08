"""What a user can say about how to read an archive."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import pandas as pd

from rsx_ray.errors import RsxError
from rsx_ray.geo.scene import crs_name

DATUMS = ("wgs84", "gcj02", "bd09")
M_S = {
    "m/s": 1,
    "km/h": 1 / 3.6,
    "mph": 0.44704,
    "knots": 1852 / 3600,
    "m/min": 1 / 60,
    "cm/s": 0.01,
}
DERIVED = "derived"  # in place of a unit: set the speed column aside
UNIT_SPELLINGS = {
    **{unit.replace("/", ""): unit for unit in M_S},
    **dict.fromkeys(["kph", "kmph", "kmhr"], "km/h"),
    **dict.fromkeys(["kn", "kt", "kts", "knot"], "knots"),
    **dict.fromkeys(["mps", "msec"], "m/s"),
    "mpm": "m/min",
}
EPOCH_MS = {"s": 1000, "ms": 1, "us": 1e-3, "ns": 1e-6}


@dataclass(frozen=True)
class Reading:
    crs: str | None = None
    datum: str = "wgs84"
    speed_unit: str | None = None
    columns: tuple[str, ...] = ()
    timezone: str = "UTC"
    time_format: str | None = None
    polyline_interval_s: float = 15
    since: str | None = None
    until: str | None = None

    def checked(self) -> "Reading":
        """With every value in its one spelling."""
        datum = squeezed(self.datum)
        if datum not in DATUMS:
            raise RsxError(f"--datum must be one of {', '.join(DATUMS)}, not {self.datum!r}.")
        units = UNIT_SPELLINGS | {DERIVED: DERIVED}
        if self.speed_unit and squeezed(self.speed_unit) not in units:
            known = ", ".join([*M_S, DERIVED])
            raise RsxError(f"--speed-unit must be one of {known}, not {self.speed_unit!r}.")
        if not 0 < self.polyline_interval_s <= 3600:
            raise RsxError("--polyline-interval must be above 0 and at most 3600 seconds.")
        if self.time_format not in (None, "excel", *EPOCH_MS) and "%" not in str(self.time_format):
            raise RsxError(
                f"--time-format takes s, ms, us, ns, excel or a pattern such as "
                f"'%d/%m/%Y %H:%M:%S', not {self.time_format!r}."
            )
        try:
            pd.Timestamp(0, tz=self.timezone)
        except (KeyError, ValueError, OSError) as error:
            raise RsxError(
                f"--timezone: {self.timezone!r} is not a name such as Asia/Shanghai, "
                "or an offset such as +08:00."
            ) from error
        return replace(
            self,
            crs=self.crs and crs_name(self.crs),
            datum=datum,
            speed_unit=self.speed_unit and units[squeezed(self.speed_unit)],
            columns=tuple(name.strip() for name in self.columns),
        )


def listed(columns: str | Sequence[str]) -> tuple[str, ...]:
    """The `columns` option, which may be one text with commas."""
    return tuple(columns.split(",") if isinstance(columns, str) else columns)


def squeezed(name: str) -> str:
    """Lower-case letters and digits only."""
    return "".join(filter(str.isalnum, name.lower()))
