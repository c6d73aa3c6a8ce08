"""Delimited text: find its delimiter and header, then read it in blocks."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from fsspec.utils import read_block

from rsx_ray.errors import RsxError
from rsx_ray.traces.reading import columns, headers
from rsx_ray.traces.reading.files import HEAD_BYTES, Piece, opened
from rsx_ray.traces.reading.options import Reading, squeezed
from rsx_ray.traces.reading.raw import Raw
from rsx_ray.traces.reading.values import NUMBER

SAMPLE_BYTES, SAMPLE_LINES = 2**20, 100
BLOCK_BYTES = 2**25
DELIMITERS = "\t;|, "
_NUMERIC = {"lon", "lat", "x", "y", "speed", "heading"}
_PLT = Reading(columns=("lat", "lon", "-", "-", "-", "date", "time"))
_PLT_HEADER_LINES = 6
_DATA_LINE = r"\d[.,]\d{3}|\d{5}|\d:\d\d:\d\d"  # a coordinate or a time, which no header contains


@dataclass(frozen=True)
class Layout:
    start: int  # the bytes before the first row
    newline: bytes
    delimiter: str
    padded: bool  # with runs of spaces
    names: list[str]
    roles: columns.Roles
    numeric: set[str]
    decimal_comma: bool


def read(piece: Piece, how: Reading) -> Iterator[Raw]:
    with opened(piece) as file:
        head = file.read(SAMPLE_BYTES)
        if piece.kind == "plt":
            layout = _layout(head, _PLT, _PLT_HEADER_LINES)
        else:
            layout = _layout(head, how, 0)
        if layout is None:
            return
        if piece.head_only and not piece.span:
            more = file.read(HEAD_BYTES)
            text = (head + more)[layout.start :]
            blocks: Any = [text.rpartition(layout.newline)[0] if file.read(1) else text]
        elif piece.span:
            start, stop = piece.span
            block = read_block(file, start, stop - start, layout.newline)
            blocks = [block if start else block[layout.start :]]
        else:
            blocks = _blocks(head[layout.start :], file, layout.newline)
        for block in filter(len, blocks):
            raw = _parse(block, layout)
            if _may_contain_header(raw):
                _require_consistent_headers(block, layout, piece)
            # Geolife keeps each person's trips in PERSON/Trajectory/.
            *_, person, folder, trip = ["", *piece.name.split("/")]
            if piece.kind == "plt" and folder.lower() == "trajectory":
                trips = pa.repeat(trip, len(raw.columns["lat"]))
                raw = replace(raw, columns=raw.columns | {"trip": trips}, vehicle=person)
            yield raw


def find_value_line(piece: Piece, how: Reading, role: str, pattern: str) -> int | None:
    """Return the number of the first line whose value for `role` matches `pattern`."""
    with opened(piece) as file:
        layout = _layout(file.read(SAMPLE_BYTES), how, 0)
    if layout is None or role not in layout.roles:
        return None

    def is_match(line: bytes) -> bool:
        values = _split_line(line, layout)
        is_row = len(values) == len(layout.names) and any(values)
        return is_row and bool(re.match(pattern, values[layout.roles[role]].strip()))

    return _find_line(piece, layout, is_match)


def _find_line(piece: Piece, layout: Layout, is_match: Callable[[bytes], bool]) -> int | None:
    """Return the 1-based number of the first matching line after the file's header."""
    with opened(piece) as file:
        skipped_count = file.read(layout.start).count(layout.newline)
        blocks = _blocks(b"", file, layout.newline)
        lines = (line for block in blocks for line in block.split(layout.newline))
        return next((n for n, line in enumerate(lines, skipped_count + 1) if is_match(line)), None)


def _split_line(line: bytes, layout: Layout) -> list[str]:
    text = line.decode("utf-8-sig", "replace")
    lines = [" ".join(text.split())] if layout.padded else text.splitlines()
    return next(csv.reader(lines, delimiter=layout.delimiter), [])


def _may_contain_header(raw: Raw) -> bool:
    """A header line is malformed, or else prevents the coordinates from parsing as numbers."""
    is_numeric = any(pa.types.is_floating(values.type) for values in raw.columns.values())
    return bool(raw.dropped.total()) or not is_numeric


def _require_consistent_headers(block: bytes, layout: Layout, piece: Piece) -> None:
    """Raise at the header of a concatenated file if `layout` would misread the rows after it."""
    lines = pa.array(block.split(layout.newline), pa.large_binary())
    for line in lines.filter(pc.invert(pc.match_substring_regex(lines, _DATA_LINE))).unique():
        delimiter, [names] = _split([line.as_py().decode("utf-8-sig", "replace").strip("\r\n")])
        used_names = {squeezed(layout.names[index]) for index in layout.roles.values()} - {""}
        is_header = headers.is_header(names) or len(used_names & set(map(squeezed, names))) > 1
        if is_header and not (delimiter == layout.delimiter and _fits_layout(names, layout)):
            raise _build_header_error(_find_line(piece, layout, line.as_py().__eq__))


def _build_header_error(line_number: int | None) -> RsxError:
    return RsxError(
        f"line {line_number} is a header whose columns differ from those of the rows before it. "
        "Split the file there, and ingest the parts as separate files."
    )


def _starts_with_table(title_lines: list[str]) -> bool:
    """Return whether the lines skipped as a title are a table of fixes with another delimiter."""
    row_count = sum(bool(re.search(_DATA_LINE, line)) for line in title_lines)
    return row_count > 1 and headers.is_header(_split(title_lines)[1][0])


def _fits_layout(names: list[str], layout: Layout) -> bool:
    def is_same_column(role: str, index: int) -> bool:
        name = names[index] if index < len(names) else ""
        first_name = layout.names[index]
        if not first_name:  # the file starts without a header
            return index in (headers.matches(role, names) or [index])
        if squeezed(name) == squeezed(first_name):
            return True
        has_same_unit = all(
            get_unit(name) == get_unit(first_name)
            for get_unit in (headers.stated_unit, headers.stated_time)
        )
        return has_same_unit and bool(headers.matches(role, [name]))

    has_same_width = not any(names[len(layout.names) :] + layout.names[len(names) :])
    return has_same_width and all(is_same_column(*item) for item in layout.roles.items())


def _blocks(rest: bytes, file: Any, newline: bytes) -> Iterator[bytes]:
    while more := file.read(SAMPLE_BYTES if len(rest) < SAMPLE_BYTES // 2 else BLOCK_BYTES):
        rest += more
        if len(rest) >= BLOCK_BYTES:
            block, _, rest = rest.rpartition(newline)
            if not block:
                raise RsxError(f"has a line of over {BLOCK_BYTES // 2**20} MB. Is it a table?")
            yield block
    yield rest


def _layout(head: bytes, how: Reading, skip: int) -> Layout | None:
    """None for a file with no rows."""
    if b"\0" in head[:4096]:
        raise RsxError("is not UTF-8 text. Save it as CSV in UTF-8, or as Parquet or GPX.")
    lines = head.splitlines(keepends=True)
    lines = (lines[:-1] if len(head) == SAMPLE_BYTES else lines)[: SAMPLE_LINES + skip]
    words = [line.decode("utf-8-sig", "replace").strip("\r\n") for line in lines]
    filled = [at for at, line in enumerate(words) if at >= skip and re.search(r"\w", line)]
    if not filled:
        return None
    delimiter, table = _split([words[at] for at in filled])
    width = _commonest_width(table)
    header, first = _find_header(table, width)
    if first == len(table) and headers.is_header(header):
        return None
    if header and _starts_with_table([words[at] for at in filled[: first - 1]]):
        raise _build_header_error(filled[first - 1] + 1)
    rows = [row for row in table[first:] if len(row) == width]
    if not rows:
        raise RsxError("has no rows of numbers, such as positions. Save them as decimal degrees.")
    names = (header + [""] * width)[:width]
    if columns.in_order(how.columns):
        roles = columns.add_date_column(columns.by_position(how.columns, width), names, rows)
    elif header and any(value.strip() for row in rows for value in row[len(header) :]):
        raise RsxError(
            f"its header has {len(header)} names and its rows {width} values. "
            "Give --columns in the rows' order, such as -,time,lat,lon."
        )
    else:
        roles = columns.by_name(names, how.columns, rows) if header else columns.by_value(rows)
    samples = {role: [row[at].strip() for row in rows] for role, at in roles.items()}
    commas = [
        v for r in _NUMERIC & samples.keys() for v in samples[r] if re.match(r"-?\d+,\d+$", v)
    ]
    is_epoch = bool(re.match(NUMBER, samples.get("time", [""])[0])) and "date" not in roles
    offset = sum(map(len, lines[: filled[first]]))
    return Layout(
        start=offset or 3 * head.startswith(b"\xef\xbb\xbf"),
        newline=b"\r" if lines[0].endswith(b"\r") else b"\n",
        delimiter=delimiter,
        padded=delimiter == " " and any(re.search("^ |  | $", words[at]) for at in filled),
        names=names,
        roles=roles,
        numeric=_NUMERIC | ({"time"} if is_epoch else set()),
        decimal_comma=bool(commas),
    )


def _split(lines: list[str]) -> tuple[str, list[list[str]]]:
    """The first delimiter that divides most of the lines alike."""
    for delimiter in DELIMITERS:
        texts = [" ".join(line.split()) for line in lines] if delimiter == " " else lines
        try:
            table = [next(csv.reader([line], delimiter=delimiter)) for line in texts]
        except csv.Error:
            continue
        if _commonest_width(table) > 1:
            return delimiter, table
    return ",", [[line] for line in lines]


def _commonest_width(table: list[list[str]]) -> int:
    """Counted from the end, so that the rows of a short file outvote its title."""
    return Counter(map(len, table[::-1][: max(len(table) * 2 // 3, 1)])).most_common(1)[0][0]


def _find_header(table: list[list[str]], width: int) -> tuple[list[str], int]:
    """The names, if there are any, and the number of the first row of data."""
    for at, row in enumerate(table):
        if headers.is_header(row):
            return row, at + 1
        numbers = sum(bool(re.match(NUMBER, v.strip().replace(",", "."))) for v in row)
        if len(row) == width and (numbers >= 2 or any(v.startswith(("[[", "POINT")) for v in row)):
            named = at and sum(bool(name.strip()) for name in table[at - 1]) >= max(width - 1, 2)
            return table[at - 1] if named else [], at
    return [], len(table)


def _parse(block: bytes, layout: Layout) -> Raw:
    if not block.isascii():
        block = block.decode(errors="backslashreplace").encode()
    if b'"' in block:
        block = _without_open_quotes(block, layout.newline)
    if layout.padded:
        block = re.sub(rb"(?m)^ +| +(?=[ \r\n]|$)", b"", block)
    try:
        table, malformed = _table(block, layout, layout.numeric)
    except pa.ArrowInvalid:  # some values are not numbers, and only their rows are to go
        table, malformed = _table(block, layout, set())
    return Raw(
        {role: table[str(at)].combine_chunks() for role, at in layout.roles.items()},
        layout=",".join(name.strip() or "?" for name in layout.names),
        names={role: layout.names[at] or f"#{at + 1}" for role, at in layout.roles.items()},
        decimal_comma=layout.decimal_comma,
        dropped=Counter({"wrong number of columns": malformed}),
    )


def _without_open_quotes(block: bytes, newline: bytes) -> bytes:
    """A quote that its line does not close would swallow the rows after it."""
    data = np.frombuffer(block, np.uint8)
    quotes, ends = np.flatnonzero(data == ord('"')), np.flatnonzero(data == ord(newline))
    if not (np.searchsorted(quotes, ends) % 2).any():
        return block
    lines = block.split(newline)
    return newline.join(line.replace(b'"', b"") if line.count(b'"') % 2 else line for line in lines)


def _table(block: bytes, layout: Layout, numeric: set[str]) -> tuple[pa.Table, int]:
    malformed = 0

    def skip(row: Any) -> str:
        nonlocal malformed
        malformed += bool(row.text.strip())
        return "skip"

    types = {
        str(at): pa.float64() if role in numeric else pa.binary()
        for role, at in layout.roles.items()
    }
    table = pyarrow.csv.read_csv(
        pa.BufferReader(block),
        pyarrow.csv.ReadOptions(
            column_names=list(map(str, range(len(layout.names)))),
            use_threads=False,
            block_size=2 * SAMPLE_BYTES,
        ),
        pyarrow.csv.ParseOptions(delimiter=layout.delimiter, invalid_row_handler=skip),
        pyarrow.csv.ConvertOptions(
            column_types=types,
            include_columns=list(types),
            decimal_point="," if layout.decimal_comma else ".",
        ),
    )
    return table, malformed
