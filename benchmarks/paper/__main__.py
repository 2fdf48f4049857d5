"""Measure a table's cells, or write the stored results into the docs.

python -m benchmarks.paper run TABLE [CELL]... --size quick --data FOLDER --work FOLDER
python -m benchmarks.paper list TABLE --size quick
python -m benchmarks.paper docs
"""

import argparse
from fnmatch import fnmatchcase
from pathlib import Path

from proattention._support.errors import InputError

from . import frame, pages


def chosen_cells(table, size, patterns):
    cells = frame.table_named(table).cells(size)
    for pattern in patterns:
        if not any(fnmatchcase(cell.name, pattern) for cell in cells):
            names = ", ".join(cell.name for cell in cells)
            raise InputError(f"{table} has no cell {pattern!r}; it has {names}")
    if patterns:
        return [cell for cell in cells if any(fnmatchcase(cell.name, each) for each in patterns)]
    return [cell for cell in cells if cell.quick or size != "quick"]


def run(table, cells, size, data, work):
    for cell in chosen_cells(table, size, cells):
        print(frame.run_cell(table, cell, size, data, work), flush=True)


def list_cells(table, size):
    for cell in frame.table_named(table).cells(size):
        done = (frame.RESULTS / size / table / f"{cell.name}.json").exists()
        unasked = size == "quick" and not cell.quick
        print(cell.name + (": measured" if done else ": only by name" if unasked else ""))


def write_docs():
    for path, text in pages.texts().items():
        path.parent.mkdir(exist_ok=True)
        path.write_text(text, encoding="utf-8")


def main(arguments=None):
    parser = argparse.ArgumentParser(prog="python -m benchmarks.paper")
    commands = parser.add_subparsers(required=True)
    running = commands.add_parser("run", help="measure the cells that have no result yet")
    listing = commands.add_parser("list", help="name a table's cells")
    writing = commands.add_parser("docs", help="write the stored results into the docs")
    for command, function in ((running, run), (listing, list_cells)):
        command.set_defaults(function=function)
        command.add_argument("table", choices=frame.TABLES)
        command.add_argument("--size", choices=frame.SIZES, default="quick")
    running.add_argument("cells", nargs="*", help="names, or patterns such as 'minilm*'")
    running.add_argument("--data", type=Path, default=Path("data"), help="the public data sets")
    running.add_argument("--work", type=Path, required=True, help="for models and run folders")
    writing.set_defaults(function=write_docs)
    given = vars(parser.parse_args(arguments))
    try:
        given.pop("function")(**given)
    except InputError as error:
        parser.exit(2, f"error: {error}\n")


if __name__ == "__main__":
    main()
