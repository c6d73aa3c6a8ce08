"""Columns of any type as text or as numbers."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

NUMBER = r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"


def text(values: pa.Array) -> pa.Array:
    if pa.types.is_floating(values.type):  # Arrow would write long ids with an exponent
        return pa.array([None if v is None else f"{v:.17g}" for v in values.to_pylist()], "string")
    return pc.utf8_trim_whitespace(values.cast(pa.string()))


def numbers(values: pa.Array, *, decimal_comma: bool = False) -> np.ndarray:
    """float64, with NaN for whatever is not a number."""
    kind = values.type
    if not (pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)):
        words = pc.replace_substring(text(values), "−", "-")
        words = pc.replace_substring(words, ",", ".") if decimal_comma else words
        values = pc.if_else(pc.match_substring_regex(words, NUMBER), words, None)
    return values.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
