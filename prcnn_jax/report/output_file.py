"""Output files that are whole after every entry, and that never replace a user's own file."""

import os
import re
from io import FileIO
from pathlib import Path

from prcnn_jax.core.errors import InputError
from prcnn_jax.core.files import atomic

_OPENING_BYTES = 1 << 20


def require_writable(folder: Path) -> None:
    """Refuse a folder that can be neither written to nor made."""
    nearest = next(p for p in (folder, *folder.absolute().parents) if os.path.lexists(p))
    if not nearest.is_dir():
        raise InputError(f"{nearest} is not a folder. Choose another place for the output.")
    if not os.access(nearest, os.W_OK | os.X_OK):
        raise InputError(f"{nearest}: no permission to write there. Choose another folder.")


def require_replaceable(path: Path, kind: str, ours: re.Pattern[str]) -> None:
    """Refuse `path` unless it is new, empty, or a `kind` whose opening text matches `ours`."""
    require_writable(path.parent)
    if not os.path.exists(path):
        return
    if path.is_file() and os.access(path, os.R_OK | os.W_OK):
        with path.open("rb") as file:
            opening = file.read(_OPENING_BYTES).decode("utf-8-sig", "replace")
        if not opening or ours.match(opening):
            return
    raise InputError(
        f"{path} exists and is not an earlier {kind} that may be replaced. "
        "Choose another name, or move it away."
    )


class AppendedFile:
    """`head`, entries and `tail`. An entry and a new tail go over the old tail in one write.

    Whatever is at `path` stays until the first entry arrives.
    """

    def __init__(self, path: Path, head: str, separator: str = "", tail: str = "") -> None:
        self._path = path.resolve()
        self._head, self._separator, self._tail = head, separator, _encode(tail)
        self._file: FileIO | None = None

    def append(self, entry: str) -> None:
        if self._file is None:
            with atomic(self._path) as temporary:
                temporary.write_bytes(_encode(self._head + entry) + self._tail)
            self._file = FileIO(self._path, "r+")
            return
        end = self._file.seek(-len(self._tail), os.SEEK_END)
        unwritten = _encode(self._separator + entry) + self._tail
        try:
            while unwritten:
                unwritten = unwritten[self._file.write(unwritten) :]
        except OSError as error:
            # A full disk takes part of an entry; the old tail still fits where it was.
            self._file.seek(end)
            self._file.write(self._tail)
            self._file.truncate()
            error.filename = str(self._path)
            raise

    def close(self) -> None:
        if self._file is not None:
            self._file.close()


def _encode(text: str) -> bytes:
    return text.encode("utf-8", "backslashreplace")
