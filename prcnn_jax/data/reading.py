"""What every reader hands to the checks, and what the readers share."""

import re
import unicodedata
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from prcnn_jax.core.errors import InputError
from prcnn_jax.core.phrases import counted
from prcnn_jax.core.records import Box

MAX_FILE_BYTES = 256 * 2**20
MAX_PARTS = 32
PROBLEMS_SHOWN_PER_KIND = 100
UNREADABLE = float("nan")
"""Stands for a coordinate that a reader has already complained of, so the checks pass over it."""

_INVISIBLE = re.compile(r"\x1b\[[\d;]*m|[\x00-\x1f\x7f-\x9f\u200b\ufeff]")


class Annotation(NamedTuple):
    """One animal as its file states it, not yet compared with the photo."""

    where: str
    """The file and the line or id, for messages."""
    path: Path
    class_name: str
    boxes: tuple[Box | None, ...]
    split: str | None = None
    group: str | None = None
    stated_size: tuple[float, float] | None = None


@dataclass
class Reading:
    """A data set being read. Problems are gathered, so that all can be told at once."""

    source: Path
    annotations: list[Annotation] = field(default_factory=list)
    parts: tuple[str, ...] = ()
    part_padding: float = 0.0
    notes: list[str] = field(default_factory=list)
    problems: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    complete: bool = True
    """False once a row may be missing, when counts by class would mislead."""

    def problem(self, kind: str, where: str, message: str) -> None:
        self.problems[kind].append(f"{where}: {message}" if where else message)

    def reject(self, kind: str, where: str, message: str) -> None:
        """A problem that costs the row."""
        self.problem(kind, where, message)
        self.complete = False

    def raise_problems(self) -> None:
        """Each kind is cut short on its own, so that a common problem hides no rare one."""
        if not self.problems:
            return
        lines = [f"{self.source} has {counted(sum(map(len, self.problems.values())), 'problem')}:"]
        for messages in self.problems.values():
            lines += messages[:PROBLEMS_SHOWN_PER_KIND]
            if len(messages) > PROBLEMS_SHOWN_PER_KIND:
                lines.append(f"... and {len(messages) - PROBLEMS_SHOWN_PER_KIND:,} more like that.")
        raise InputError("\n  ".join(lines))


def read_bytes(path: Path) -> bytes:
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise InputError(
                f"{path}: larger than {MAX_FILE_BYTES >> 20} MB, the limit for an annotation "
                "file. Export fewer photos, or leave the segmentation masks out."
            )
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}.") from None


def read_text(path: Path) -> str:
    try:
        return read_bytes(path).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(
            f"{path}, line {line}: not UTF-8 text. Save it again as UTF-8 "
            '(in a spreadsheet, as "CSV UTF-8").'
        ) from None


def tidy(name: str) -> str:
    """A name without stray spaces or invisible characters, and one spelling of each accent."""
    return _INVISIBLE.sub("", " ".join(unicodedata.normalize("NFC", name).split())).strip()


def folded(name: str) -> str:
    """Equal for names that differ only in how they were typed."""
    return unicodedata.normalize("NFKC", tidy(name)).casefold()


def words(name: str) -> list[str]:
    """`L_EarBase` gives l, ear, base."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[^\W\d])(?=\d)", " ", tidy(name))
    return re.findall(r"[^\W_]+", folded(spaced))


def letters(name: str) -> str:
    """`L_EarBase` gives learbase."""
    return "".join(words(name))
