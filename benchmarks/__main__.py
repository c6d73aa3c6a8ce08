"""python -m benchmarks DATA [NAME ...]: the table, some of its rows, or other benchmarks."""

import argparse
import tempfile
from importlib import import_module
from pathlib import Path

from benchmarks import table
from benchmarks.cases import CASES

SECTIONS = sorted(
    path.stem for path in Path(__file__).parent.glob("*.py") if "\ndef run(data" in path.read_text()
)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks")
    parser.add_argument("data", type=Path, help="see docs/benchmarks.md")
    parser.add_argument("names", nargs="*", help=f"any of {', '.join(SECTIONS)}")
    parser.add_argument("--row", action="append", choices=CASES, help="only this row of the table")
    arguments = parser.parse_args()
    data = arguments.data.resolve()
    if unknown := set(arguments.names) - set(SECTIONS):
        parser.error(f"{min(unknown)} is not one of {', '.join(SECTIONS)}")
    with tempfile.TemporaryDirectory() as scratch:
        for row in () if arguments.names else table.rows(data, Path(scratch), arguments.row):
            print("|", " | ".join(row), "|", flush=True)
    for name in arguments.names:
        print(f"\n{name}", flush=True)
        with tempfile.TemporaryDirectory() as scratch:
            for label, figure in import_module(f"benchmarks.{name}").run(data, Path(scratch)):
                print(f"  {label:<46} {figure}", flush=True)


if __name__ == "__main__":
    main()
