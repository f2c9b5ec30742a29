"""A CSV of photos, classes and boxes."""

import csv
import io
import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from prcnn_jax.core.errors import InputError
from prcnn_jax.core.phrases import listed
from prcnn_jax.core.records import OBJECT
from prcnn_jax.data.cells import decimal_mark, is_blank, parse_number
from prcnn_jax.data.locate import Locator
from prcnn_jax.data.reading import UNREADABLE, Annotation, Reading, letters, read_text, tidy

SUFFIXES = (".csv", ".tsv")

_SEPARATORS = ",;\t|"
_TITLE_LINES = 50
_CORNERS = ("x0", "y0", "x1", "y1")
_CORNER_COLUMN = re.compile(r"(?:(.+?)[\s_.:-]+)?([xy][\s_-]?(?:0|1|min|max))", re.IGNORECASE)
_COLUMNS = {
    "image": ("image", "imagepath", "filename", "filepath", "file", "path", "photo"),
    "class": ("class", "classname", "species", "label"),
    "split": ("split",),
    "group": ("group",),
    "width": ("imagewidth",),
    "height": ("imageheight",),
}


@dataclass(frozen=True)
class _Header:
    names: list[str]
    columns: dict[str, int]
    corners: dict[str, list[int]]
    """The four columns of the object, then of each part."""


def read_table(path: Path, reading: Reading) -> None:
    lines = list(io.StringIO(read_text(path), newline=None))
    start, separator = _find_header(path, lines)
    (line, names), *rows = _rows(path, lines, start, separator)
    header = _read_header(f"{path}, line {line}", names, reading)
    reading.parts = tuple(header.corners)[1:]
    rows = [(line, cells) for line, cells in rows if cells != names]
    if not rows:
        raise InputError(f"{path}: a header and no rows. Add a row for each animal.")

    sizes = [header.columns[name] for name in ("width", "height") if name in header.columns]
    numeric = [*itertools.chain(*header.corners.values()), *sizes]
    for _, cells in rows:
        cells += [""] * (len(names) - len(cells))
    distinct = {cells[column] for _, cells in rows for column in numeric}
    numbers, faults = _parse_all(
        distinct, decimal_mark(distinct, "." if separator == "," else None)
    )

    locate = Locator([path.parent])
    for line, cells in rows:
        where = f"{path}, line {line}"
        named = {name: cells[column] for name, column in header.columns.items()}
        if any(cells[len(names) :]):
            cause = f"Put quotes round a cell that holds {separator!r}."
            reading.reject("cells", where, f"more cells than the header's {len(names)}. {cause}")
        elif not named["image"] or not named["class"]:
            empty = "class" if named["image"] else "image"
            reading.reject("empty", where, f"the {empty} is empty. Fill it in, or delete the row.")
        else:
            for column in (c for c in numeric if cells[c] in faults) if faults else ():
                reading.problem("number", f"{where}, {names[column]}", faults[cells[column]])
            boxes = tuple(
                _box([numbers[cells[c]] for c in columns], slot, where, reading)
                for slot, columns in header.corners.items()
            )
            size: Any = tuple(numbers[cells[column]] for column in sizes)
            split, group = (named.get(name, "") for name in ("split", "group"))
            reading.annotations.append(
                Annotation(
                    where,
                    locate(named["image"]),
                    named["class"],
                    boxes,
                    split or None,
                    None if is_blank(group) else group,
                    size if len(size) == 2 and all(size) else None,
                )
            )
    locate.report(reading)


def _find_header(path: Path, lines: list[str]) -> tuple[int, str]:
    """The first line that some separator splits into the columns that every table needs."""
    for start, line in enumerate(lines[:_TITLE_LINES]):
        for separator in _SEPARATORS:
            if {"image", "class"} <= _named_columns(line[:10_000].split(separator)).keys():
                return start, separator
    raise InputError(
        f"{path}: no header with the columns image and class in its first {_TITLE_LINES} lines. "
        "Start it with: image,class,object_x0,object_y0,object_x1,object_y1"
    )


def _rows(
    path: Path, lines: list[str], start: int, separator: str
) -> Iterator[tuple[int, list[str]]]:
    """Rows that are not empty, each with the line that it starts on."""
    reader = csv.reader(lines[start:], delimiter=separator, skipinitialspace=True, strict=True)
    line = start + 1
    try:
        for row in reader:
            cells = [cell.strip() for cell in row]
            if any(cells):
                yield line, cells
            line = start + reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"{path}, line {line}: {error}. Check the row's quotes.") from None


def _named_columns(names: list[str]) -> dict[str, int]:
    keys = [letters(name) for name in names]
    return {
        column: keys.index(present[0])
        for column, spellings in _COLUMNS.items()
        if (present := [spelling for spelling in spellings if spelling in keys])
    }


def _read_header(where: str, names: list[str], reading: Reading) -> _Header:
    columns = _named_columns(names)
    if not {"image", "class"} <= columns.keys():
        raise InputError(f"{where}: the header's quotes hide the columns image and class.")
    corners: dict[str, dict[str, int]] = {OBJECT: {}}
    for column, name in enumerate(names):
        if match := _CORNER_COLUMN.fullmatch(name):
            corner = letters(match[2]).replace("min", "0").replace("max", "1")
            corners.setdefault(tidy(match[1] or OBJECT).lower(), {})[corner] = column
    used = {*columns.values(), *(c for found in corners.values() for c in found.values())}
    used_keys = {letters(names[column]) for column in used}
    ignored = [name for column, name in enumerate(names) if name and column not in used]

    faults = [f"{name} appears twice. Keep one." for name in ignored if letters(name) in used_keys]
    for slot, found in corners.items():
        lacking = [f"{slot}_{corner}" for corner in _CORNERS if corner not in found]
        if lacking and any(corners.values()):
            rule = "A box is x0, y0 (top left) and x1, y1 (bottom right), in pixels."
            faults.append(f"no column {', '.join(lacking)}. {rule}")
    for fault in faults:
        reading.problem("header", where, fault)
    reading.raise_problems()
    if ignored:
        reading.notes.append(f"Columns not used: {listed(ignored, 12)}.")
    ordered = {slot: [found[c] for c in _CORNERS if found] for slot, found in corners.items()}
    return _Header(names, columns, ordered)


def _parse_all(cells: set[str], mark: str | None) -> tuple[dict[str, float | None], dict[str, str]]:
    """Each cell's number, and what is wrong with those that have none."""
    numbers: dict[str, float | None] = {}
    faults = {}
    for cell in cells:
        try:
            numbers[cell] = parse_number(cell, mark)
        except ValueError as error:
            numbers[cell], faults[cell] = UNREADABLE, str(error)
    return numbers, faults


def _box(corners: list[float | None], slot: str, where: str, reading: Reading) -> Any:
    blanks = corners.count(None)
    if blanks == len(corners) or corners == [-1] * 4:
        return None
    if blanks:
        reading.problem(
            "corners", where, f"{slot} has {4 - blanks} of 4 numbers. Give all or none."
        )
        return (UNREADABLE,) * 4
    return tuple(corners)
