"""The page of `predict --explain`: what each part said for the first species over the second."""

import math
import re
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from prcnn_jax.core.errors import InputError
from prcnn_jax.core.images import View, encode_jpeg
from prcnn_jax.core.records import Prediction
from prcnn_jax.report.drawing import Pixels, overlay
from prcnn_jax.report.output_file import AppendedFile, require_replaceable
from prcnn_jax.report.templates import environment

MAX_PHOTOS = 200
"""A page of more would be too large for a browser to open with ease."""

_PHOTO_SIDE, _CROP_SIDE = 560, 160
_OPENING = re.compile(r'(?s).{0,200}<meta name="generator" content="prcnn_jax explanations">')


@dataclass(frozen=True)
class PartEvidence:
    name: str
    margin: float
    """This part's share of log(p_first / p_second)."""
    crop: Pixels | None
    """None when the part was not found."""
    nearest_first: tuple[bytes, ...]
    """JPEG thumbnails of the first species' nearest training crops; empty away from the run."""
    nearest_second: tuple[bytes, ...]


@dataclass(frozen=True)
class Explanation:
    """`bias` and the parts' margins add up to log(p_first / p_second)."""

    prediction: Prediction
    view: View | None
    first: str
    second: str
    bias: float
    parts: tuple[PartEvidence, ...]


class ExplanationPage:
    def __init__(self, path: Path) -> None:
        macros: Any = environment.get_template("explain.html").module
        self._html = macros
        self._file = AppendedFile(path, str(macros.head()), tail=str(macros.tail()))
        self._count = 0

    def add(self, explanation: Explanation) -> None:
        """Write one entry. Past `MAX_PHOTOS` the page says so once and takes no more."""
        self._count += 1
        if self._count <= MAX_PHOTOS:
            self._file.append(str(self._entry(explanation)))
        elif self._count == MAX_PHOTOS + 1:
            self._file.append(str(self._html.full(MAX_PHOTOS)))

    def close(self) -> None:
        self._file.close()

    def _entry(self, explanation: Explanation) -> str:
        prediction, view, parts = explanation.prediction, explanation.view, explanation.parts
        named = prediction.status in ("ok", "unsure")
        picture = view and _jpeg(overlay(view, prediction.boxes if named else {}), _PHOTO_SIDE)
        if not named:
            return self._html.plain(prediction, picture)
        crops = {part.name: _jpeg(part.crop, _CROP_SIDE) for part in parts if part.crop is not None}
        terms = [part.margin for part in parts] + [explanation.bias]
        total = math.fsum(terms)
        return self._html.entry(
            explanation, picture, crops, _hundredths(terms), round(total, 2), _odds(total)
        )


@contextmanager
def open_explanations(path: Path) -> Iterator[ExplanationPage]:
    """A page that is whole after every entry. It replaces only an earlier one, at its first."""
    if path.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"{path}: explanations are a web page. End the name in .html.")
    require_replaceable(path, "page of explanations", _OPENING)
    with closing(ExplanationPage(path)) as page:
        yield page


def _hundredths(terms: Sequence[float]) -> list[float]:
    """Each term rounded up or down so that the printed figures add up to the printed total."""
    scaled = 100 * np.array(terms)
    rounded = np.floor(scaled)
    lacking = round(100 * round(math.fsum(terms), 2) - rounded.sum())
    rounded[np.argsort(rounded - scaled)[:lacking]] += 1
    return (rounded / 100).tolist()


def _odds(log_odds: float) -> str:
    if log_odds > math.log(1e6):
        return "over a million"
    odds = math.exp(log_odds)
    return f"{odds:.1f}" if odds < 100 else f"{odds:,.0f}"


def _jpeg(pixels: Pixels, long_side: int) -> bytes:
    image = Image.fromarray(pixels)
    image.thumbnail((long_side, long_side))
    return encode_jpeg(np.asarray(image))
