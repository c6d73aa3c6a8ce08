"""What each format's reader gives."""

from collections import Counter
from dataclasses import dataclass, field

import pyarrow as pa


@dataclass(frozen=True)
class Raw:
    """Some rows of a file, with their values as stored."""

    columns: dict[str, pa.Array]
    """By role: see `columns.py`."""
    layout: str
    """Shared by files whose columns are alike, and so have the same units."""
    names: dict[str, str]
    """By role. They may state a unit or a time zone."""
    decimal_comma: bool = False
    crs: str | None = None
    dropped: Counter[str] = field(default_factory=Counter)
    vehicle: str | None = None
    """Of rows that name none. Default: the file's name."""
