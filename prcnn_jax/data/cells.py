"""Numbers as spreadsheets write them, with a decimal point or a decimal comma."""

import math
import re
from collections.abc import Iterable

from prcnn_jax.data.reading import folded

_BLANK = frozenset({"", "-", "na", "n/a", "#n/a", "nan", "null", "none"})
_PLAIN = re.compile(r"\d{1,9}(\.(\d\d?|\d{4,}))?")
_SPACED_THOUSANDS = re.compile(r"(?<=\d)[\s'\N{RIGHT SINGLE QUOTATION MARK}](?=\d{3}(?!\d))")
# No photo is 100,000 px wide, so 123.456 can only be a decimal.
_EITHER = re.compile(r"[+-]?[1-9]\d?([.,])\d{3}")
_BOTH = re.compile(r"[+-]?\d{1,3}([.,])\d{3}(?!\1)[.,]\d+")


def is_blank(cell: str) -> bool:
    return cell.casefold() in _BLANK


def decimal_mark(cells: Iterable[str], default: str | None) -> str | None:
    """The mark that the unmistakable numbers use, or None if they use both."""
    marks = {
        "," if cell.rfind(",") > cell.rfind(".") else "."
        for cell in cells
        if ("," in cell or "." in cell) and cell[-1].isdigit() and not _EITHER.fullmatch(cell)
    }
    return None if len(marks) > 1 else next(iter(marks), default)


def parse_number(cell: str, mark: str | None) -> float | None:
    """None for a blank. ValueError says what is wrong with anything else but a number."""
    if _PLAIN.fullmatch(cell):
        return float(cell)
    if is_blank(cell):
        return None
    text = _SPACED_THOUSANDS.sub("", folded(cell).replace("\N{MINUS SIGN}", "-"))
    if either := _EITHER.fullmatch(text):
        whole = text.replace(either[1], "")
        if mark is None:
            raise ValueError(
                f"{cell} could be a decimal or {whole}. Write {cell}0 for the one, "
                f"{whole} for the other."
            )
        text = text if either[1] == mark else whole
    elif both := _BOTH.fullmatch(text):
        text = text.replace(both[1], "")
    try:
        number = float(text.replace(",", "."))
    except ValueError:
        number = math.nan
    if not math.isfinite(number):
        raise ValueError(f'"{cell}" is not a number. Give pixels, or leave the cell empty.')
    return number
