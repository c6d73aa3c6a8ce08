"""Times in their many spellings, as milliseconds since 1970 in UTC. NaN is unreadable."""

import re
import warnings
from contextlib import suppress

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pandas.tseries.api import guess_datetime_format

from rsx_ray.errors import RsxError
from rsx_ray.traces.reading.options import EPOCH_MS, Reading
from rsx_ray.traces.reading.values import NUMBER, numbers, text

LAST_MS = 4_102_444_800_000  # the year 2100
FIRST_FIX_MS = 315_964_800_000  # GPS time starts in 1980
DAY_MS = 86_400_000
EXCEL_1970 = 25569
CLOCK = r"\d{1,2}:\d\d(:\d\d([.,]\d+)?)?( ?[AaPp][Mm])?"
_NUMERIC_DATE = r"^(\d{1,2})([/.-])(\d{1,2})[/.-]\d{2,4}"
_ZONED = r":\d\d(?:[.,]\d+)? ?(?:Z|UTC|GMT|[+-]\d\d(?::?\d\d)?)$"
_DIGIT_TIMES = [
    (1990e10, 2100e10, "%Y%m%d%H%M%S"),
    (1990e8, 2100e8, "%Y%m%d%H%M"),
    (10e10, 40e10, "%y%m%d%H%M%S"),
    (1990e4, 2100e4, "%Y%m%d"),
]
_HAS_DATE = r"\d{4}|\d[/.-]\d+[/.-]\d|[A-Za-z]{3}.*\d"
MAX_SPELLINGS = 4
_UNKNOWN_DATE = "1970-01-02"  # not the first day, on which a zone east of UTC gives negative times


def milliseconds(values: pa.Array, how: Reading) -> np.ndarray:
    if pa.types.is_timestamp(values.type) or pa.types.is_date(values.type):
        ms = _of_timestamps(values, how.timezone)
    elif pa.types.is_duration(values.type):
        ms = numbers(values.cast(pa.duration("ms"), safe=False).cast(pa.int64()))
    elif pa.types.is_integer(values.type) or pa.types.is_floating(values.type):
        ms = _of_numbers(numbers(values), how)
    else:
        ms = _of_text(text(values), how)
    return np.where((ms >= 0) & (ms < LAST_MS), np.rint(ms), np.nan)


def is_clock_format(time_format: str | None) -> bool:
    """Return whether `time_format` is a `strptime` pattern without a date."""
    return bool(re.fullmatch(r"(%[HIMSfpz]|[^%])*%[HIMSfpz][^%]*", time_format or ""))


def period(how: Reading) -> tuple[float, float]:
    """From `since`, up to but not including `until`."""
    bounds = []
    for name, value, default in (("since", how.since, 0), ("until", how.until, LAST_MS)):
        given = Reading(timezone=how.timezone)
        bounds.append(default if value is None else milliseconds(pa.array([value]), given)[0])
        if np.isnan(bounds[-1]) or (str(value).isdecimal() and len(str(value)) < 8):
            raise RsxError(f"--{name} takes a time such as 2024-03-14T07:00, not {value!r}.")
    return bounds[0], bounds[1]


def _of_timestamps(values: pa.Array, timezone: str) -> np.ndarray:
    zoned = getattr(values.type, "tz", None)
    times = pd.DatetimeIndex(values.cast(pa.timestamp("us", zoned), safe=False).to_pandas())
    return _of_index(times, timezone)


def _of_index(times: pd.DatetimeIndex, timezone: str) -> np.ndarray:
    if times.tz is None and timezone != "UTC":
        # The hour that happens twice when clocks go back is taken as its first time.
        times = times.tz_localize(timezone, np.ones(len(times), bool), "shift_forward")
    return np.where(times.isna(), np.nan, times.as_unit("us").asi8 / 1000)


def _of_numbers(values: np.ndarray, how: Reading) -> np.ndarray:
    spelling = how.time_format or _numeric_spelling(values[np.isfinite(values)][:10_000])
    if spelling in EPOCH_MS:
        ms = values * EPOCH_MS[spelling]
        # Among real dates, one near 1970 is a receiver's 0 or another unit.
        real = ms > FIRST_FIX_MS
        return np.where(real, ms, np.nan) if np.count_nonzero(real) > len(ms) / 2 else ms
    if spelling == "excel":
        local = pd.to_datetime((values.clip(0, 1e5) - EXCEL_1970) * DAY_MS, unit="ms")
        return _of_index(local.round("10ms"), how.timezone)
    digits = pa.array(values, from_pandas=True).cast(pa.int64(), safe=False).cast(pa.string())
    return _by_distinct(digits, spelling, how.timezone)


def _numeric_spelling(sample: np.ndarray) -> str:
    typical = np.median(sample) if len(sample) else 0
    if EXCEL_1970 < typical < 73051:  # days, or else seconds since midnight
        steps = np.diff(np.unique(sample))
        finer_than_ms = np.abs(sample - sample.round(3)).max() > 1e-6
        close = (
            np.median(steps) < (0.1 if finer_than_ms else 0.009) if len(steps) else finer_than_ms
        )
        return "excel" if close else "s"
    for low, high, pattern in _DIGIT_TIMES:
        if low <= typical < high:
            written = pd.to_datetime([f"{v:.0f}" for v in sample], format=pattern, errors="coerce")
            if written.notna().mean() > 0.95:
                return pattern
    return "ns" if typical > 1e17 else "us" if typical > 1e14 else "ms" if typical > 1e11 else "s"


def _of_text(values: pa.Array, how: Reading) -> np.ndarray:
    if "%" in (how.time_format or ""):
        return _by_distinct(values, how.time_format, how.timezone)
    sample = pc.replace_substring(values.drop_null()[:200], ",", ".")
    if (pc.mean(pc.match_substring_regex(sample, NUMBER)).as_py() or 0) > 0.5:
        return _of_numbers(numbers(values, decimal_comma=True), how)
    for zone in (None, "UTC"):
        with suppress(pa.ArrowInvalid):
            sample.cast(pa.timestamp("ns", zone))
            return _of_timestamps(values.cast(pa.timestamp("ns", zone)), how.timezone)
    return _by_distinct(values, None, how.timezone)


def _by_distinct(values: pa.Array, pattern: str | None, timezone: str) -> np.ndarray:
    """A fleet repeats each time often, so each is parsed once."""
    coded = values.fill_null("").dictionary_encode()
    words = coded.dictionary.to_pandas()
    if is_clock_format(pattern):
        words = f"{_UNKNOWN_DATE} " + words
        pattern = f"%Y-%m-%d {pattern}"
    if not pattern:
        words = words.where(~words.str.fullmatch(CLOCK), f"{_UNKNOWN_DATE} " + words)
        # dateutil would read UTC+8 as POSIX does, with the sign turned.
        words = words.str.replace(r" ?(?:UTC|GMT)([+-])(\d)$", r"\g<1>0\2:00", regex=True)
        words = words.str.replace(r" ?(?:UTC|GMT)([+-])", r"\1", regex=True)
    ms, zoned = np.full(len(words), np.nan), words.str.contains(_ZONED).to_numpy()
    day_first = not pattern and _day_first(words)
    left = words.str.contains(r"\d" if pattern else _HAS_DATE).to_numpy().copy()
    with warnings.catch_warnings(action="ignore"):  # pandas remarks on each order that it meets
        for _ in range(1 if pattern else MAX_SPELLINGS):
            if not left.any():
                break
            first = np.flatnonzero(left)[left.sum() // 2]
            its_order = day_first and not words[first][:4].isdecimal()
            spelling = pattern or guess_datetime_format(words[first], its_order) or "mixed"
            alike = left & (zoned == zoned[first])
            try:
                options = {"dayfirst": its_order, "utc": bool(zoned[first]), "errors": "coerce"}
                times = pd.to_datetime(words[alike], format=spelling, **options)
            except ValueError as error:
                raise RsxError(f"its times cannot be read ({error}). Give --time-format.") from None
            ms[alike] = _of_index(pd.DatetimeIndex(times), timezone)
            left &= np.isnan(ms)
            left[first] = False
    return ms[coded.indices.to_numpy()]


def _day_first(words: pd.Series) -> bool:
    if (short := words.str.match(r"\d\d-\d\d-\d\d\b")).any():
        raise RsxError(
            f"the time {words[short.idxmax()]!r} may have the year first or last. "
            "Give --time-format, such as '%y-%m-%d %H:%M:%S'."
        )
    parts = words.str.extract(_NUMERIC_DATE).dropna()
    first, second = parts[0].astype(int), parts[2].astype(int)
    days, months = (first > 12).sum(), (second > 12).sum()
    if days != months:
        return days > months
    if (parts[1] == ".").all() or (first == second).all():
        return True
    raise RsxError(
        f"the time {words[(first != second).idxmax()]!r} may have the day or the month first. "
        "Give --time-format, such as '%d/%m/%Y %H:%M:%S'."
    )
