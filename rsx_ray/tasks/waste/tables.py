"""CSV tables that list chips, as we write them and as spreadsheets save them again."""

import csv
import io
import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from rsx_ray.errors import RsxError
from rsx_ray.geo import storage

FORMAT_VERSION = 1
MANIFEST = "manifest.csv"
TITLE_LINES = 20
_DELIMITERS = ",;\t|"
_FILE = re.compile(r"(file|image|img|chip)_?(name|path)?|path")
_FLAGS = dict.fromkeys(("1", "1.0", "true", "yes"), True)
_FLAGS |= dict.fromkeys(("0", "0.0", "false", "no", ""), False)
_FORMULA = r"'*[=+@-](?![\d.]+$)"  # text that a spreadsheet would run


@dataclass(frozen=True)
class Row:
    where: str
    """The file and the line, for messages."""
    cells: dict[str, str]
    """By the column's name in lower case. The column of file names is always `file`."""

    def text(self, column: str) -> str:
        return self.cells.get(column, "")

    def number(self, column: str) -> float | None:
        if not self.text(column):
            return None
        try:
            value = float(self.text(column).replace(",", "."))
        except ValueError:
            value = math.nan
        if not math.isfinite(value):
            raise self.wrong(column, "a plain number")
        return value

    def choice[T](self, column: str, meanings: Mapping[str, T]) -> T:
        if self.text(column).lower() not in meanings:
            raise self.wrong(column, f"one of {', '.join(filter(None, meanings))}")
        return meanings[self.text(column).lower()]

    def flag(self, column: str) -> bool:
        return self.choice(column, _FLAGS)

    def wrong(self, column: str, wanted: str) -> RsxError:
        return RsxError(f"{self.where}: {column} must be {wanted}, not {self.text(column)!r}.")


def read_table(path: str) -> list[Row]:
    """The rows that name a file."""
    try:
        text = storage.read_bytes(path).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise RsxError(f"{path}: is not UTF-8 text. Save it as CSV in UTF-8.") from error
    lines = io.StringIO(text, newline="").readlines()
    rows = []
    try:
        start, delimiter, names = _header(path, lines)
        reader = csv.reader(lines[start:], delimiter=delimiter, skipinitialspace=True, strict=True)
        for values in reader:
            where = f"{path}, line {start + reader.line_num}"
            values = [re.sub(f"^'(?={_FORMULA})", "", value.strip()) for value in values]
            if any(values[len(names) :]):
                raise RsxError(f"{where}: has more values than the header has names.")
            row = Row(where, dict(zip(names, values + [""] * len(names), strict=False)))
            if (row.number("format_version") or 0) > FORMAT_VERSION:
                raise RsxError(f"{path}: was written by a newer rsx-ray. Upgrade to read it.")
            if row.text("file"):
                row.cells["file"] = row.cells["file"].replace("\\", "/")
                rows.append(row)
    except csv.Error as error:
        raise RsxError(f"{path}: is not valid CSV ({error}). Check its quotes.") from error
    return rows


def _header(path: str, lines: list[str]) -> tuple[int, str, list[str]]:
    """The lines up to the first row, the delimiter, and the columns' names."""
    for count, line in enumerate(lines[:TITLE_LINES], 1):
        delimiter = max(_DELIMITERS, key=line.count)
        cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
        names = [re.sub(r"\W+", "_", cell.strip().lower()) for cell in cells]
        if files := [name for name in names if _FILE.fullmatch(name)]:
            if twice := [name for name in names if name and names.count(name) > 1]:
                raise RsxError(f"{path}: has two columns named {twice[0]}. Remove one.")
            names[names.index("file" if "file" in files else files[0])] = "file"
            return count, delimiter, names
    raise RsxError(f"{path}: has no column of file names. Give it a header such as file,label.")


def escape_formula(cell: str) -> str:
    """Return `cell` with a leading apostrophe if a spreadsheet would evaluate it."""
    return f"'{cell}" if re.match(_FORMULA, cell) else cell


def write_table(path: str, rows: Iterable[Mapping[str, object]]) -> None:
    """Whole or not at all, with every column that any row has."""
    stamped = [{"format_version": FORMAT_VERSION, **row} for row in rows]
    names = dict.fromkeys(name for row in stamped for name in row) or ("format_version", "file")
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(names)
    for row in stamped:
        cells = ("" if row.get(name) is None else str(row[name]) for name in names)
        writer.writerow(map(escape_formula, cells))
    # Excel takes UTF-8 for the local code page unless it starts with a byte order mark.
    content = text.getvalue()
    storage.write_bytes(path, content.encode("utf-8" if content.isascii() else "utf-8-sig"))
