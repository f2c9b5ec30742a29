"""Finding the photo that an annotation names, though the name was written on another system."""

import functools
import os
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path, PureWindowsPath

from prcnn_jax.core.images import SUFFIXES
from prcnn_jax.core.phrases import counted
from prcnn_jax.data.reading import Reading, folded


class Locator:
    """Looks under each of `roots` in turn."""

    def __init__(self, roots: Sequence[Path]) -> None:
        self._roots = [str(root) for root in roots]
        self._found: dict[str, Path] = {}
        self._real_folders: dict[str, Path] = {}
        self._listings: dict[str, dict[str, list[str]]] = {}
        self._moved: dict[Path, list[str]] = defaultdict(list)

    def __call__(self, name: str) -> Path:
        """The photo's path or, if there is none, where it was expected."""
        if name not in self._found:
            self._found[name] = self._search(name)
        return self._found[name]

    def report(self, reading: Reading) -> None:
        for path, names in self._moved.items():
            if len(names) > 1:
                message = f"{names[0]} and {names[1]} both lead here. Make the paths relative."
                reading.problem("moved", str(path), message)
        if self._moved:
            path, names = next(iter(self._moved.items()))
            reading.notes.append(
                f"Found {counted(len(self._moved), 'photo')} by the end of an absolute path "
                f"that does not exist here, such as {names[0]} at {path}."
            )

    def _search(self, name: str) -> Path:
        portable = name.replace("\\", "/").replace("\0", "")
        for root in self._roots:
            if os.path.isfile(exact := os.path.join(root, portable)):
                return self._canonical(exact)
        steps = portable.split("/")
        absolute = bool(PureWindowsPath(portable).anchor)
        for start in range(1, len(steps)) if absolute else [0]:
            for root in self._roots:
                if found := self._loosely(root, steps[start:]):
                    path = self._canonical(found)
                    if absolute:
                        self._moved[path].append(name)
                    return path
        return Path(portable if absolute else os.path.join(self._likeliest_root, portable))

    @functools.cached_property
    def _likeliest_root(self) -> str:
        with_photos = (
            root
            for root in self._roots
            if any(os.path.splitext(name)[1] in SUFFIXES for name in self._listing(root))
        )
        return next(with_photos, self._roots[0])

    def _canonical(self, path: str) -> Path:
        folder, name = os.path.split(path)
        if folder not in self._real_folders:
            self._real_folders[folder] = Path(folder).resolve()
        return self._real_folders[folder] / name

    def _loosely(self, path: str, steps: list[str]) -> str | None:
        """Windows and macOS ignore letter case, and macOS spells accents its own way."""
        for step in steps:
            matches = [step] if step in ("", ".", "..") else self._listing(path).get(folded(step))
            if not matches or (len(matches) > 1 and step not in matches):
                return None
            path = os.path.join(path, step if step in matches else matches[0])
        return path if os.path.isfile(path) else None

    def _listing(self, folder: str) -> dict[str, list[str]]:
        if folder not in self._listings:
            listing = self._listings[folder] = defaultdict(list)
            if os.path.isdir(folder) and os.access(folder, os.R_OK):
                for name in os.listdir(folder):
                    listing[folded(name)].append(name)
        return self._listings[folder]
