"""Predictions as JSON, or as a CSV for spreadsheets, written as they come."""

import csv
import dataclasses
import io
import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path

from prcnn_jax.core.errors import InputError
from prcnn_jax.core.records import Prediction
from prcnn_jax.report.output_file import AppendedFile, require_replaceable

_CORNERS = ("x0", "y0", "x1", "y1")
_FORMULA_START = re.compile(r"\s*[=+\-@]|[\t\r\n]")
# Without it, spreadsheets read UTF-8 as a local code page.
_BYTE_ORDER_MARK = "\ufeff"

_JSON_OPENING = re.compile(r'\[\n\{"image": "([^"\\]|\\.)*", "classes": \[.*\}, "status": "')
_CSV_OPENING = re.compile(
    r'image,status(,class_\d+,probability_\d+)+(,([^,\r\n]*_[xy][01]|"([^"]|"")*_[xy][01]"))*'
    r",error\r?\n"
)


@dataclasses.dataclass(frozen=True)
class PredictionFile:
    file: AppendedFile
    entry: Callable[[Prediction], str]
    top: int

    def add(self, prediction: Prediction) -> None:
        likeliest = dataclasses.replace(prediction, classes=prediction.classes[: self.top])
        self.file.append(self.entry(likeliest))


@contextmanager
def open_predictions(path: Path, slots: Sequence[str], top: int) -> Iterator[PredictionFile]:
    """A file that is valid after every row. It replaces only an earlier one, at its first row."""
    entry: Callable[[Prediction], str]
    if path.suffix.lower() == ".json":
        file, opening, entry = AppendedFile(path, "[\n", ",\n", "\n]\n"), _JSON_OPENING, _json_entry
    elif path.suffix.lower() == ".csv":
        file = AppendedFile(path, _BYTE_ORDER_MARK + _csv_header(slots, top))
        opening, entry = _CSV_OPENING, partial(_csv_entry, slots=slots, top=top)
    else:
        raise InputError(f"{path}: predictions are written as .json or .csv. End the name in one.")
    require_replaceable(path, "predictions file", opening)
    with closing(file):
        yield PredictionFile(file, entry, top)


def _json_entry(prediction: Prediction) -> str:
    return json.dumps(prediction.to_json(), ensure_ascii=False, allow_nan=False)


def _csv_header(slots: Sequence[str], top: int) -> str:
    ranks = [f"{name}_{rank + 1}" for rank in range(top) for name in ("class", "probability")]
    corners = [_as_text(f"{slot}_{corner}") for slot in slots for corner in _CORNERS]
    return _csv_line(["image", "status", *ranks, *corners, "error"])


def _csv_entry(prediction: Prediction, slots: Sequence[str], top: int) -> str:
    named = () if prediction.status == "no_animal" else prediction.classes
    cells = [_as_text(prediction.image), prediction.status]
    for score in named:
        cells += [_as_text(score.name), f"{score.probability:.4f}"]
    cells += ["", ""] * (top - len(named))
    for slot in slots:
        box = prediction.boxes.get(slot)
        cells += [f"{corner:z.1f}" for corner in box] if box else [""] * len(_CORNERS)
    return _csv_line([*cells, _as_text(prediction.error or "")])


def _as_text(cell: str) -> str:
    """An apostrophe stops a spreadsheet from running a name as a formula."""
    return f"'{cell}" if _FORMULA_START.match(cell) else cell


def _csv_line(cells: Iterable[str]) -> str:
    line = io.StringIO()
    csv.writer(line).writerow(cells)
    return line.getvalue()
