"""Stage results on disk, named by a hash of all that they depend on, so none is ever stale."""

import dataclasses
import hashlib
import itertools
import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError

from prcnn_jax import __version__
from prcnn_jax.core.batches import stack, take
from prcnn_jax.core.devices import Devices
from prcnn_jax.core.files import atomic, remove
from prcnn_jax.core.progress import Progress
from prcnn_jax.storage.bundle import Bundle, read_bundle, write_bundle

type Columns = dict[str, Any]
"""Arrays by name, with a row for each item."""


def fingerprint(*things: Any) -> str:
    """A hash of arrays, settings, text and numbers, nested in any way."""
    digest = hashlib.sha256()

    def add(thing: Any) -> None:
        if hasattr(thing, "dtype") and hasattr(thing, "shape"):
            digest.update(f"{thing.dtype}{thing.shape}".encode())
            digest.update(np.ascontiguousarray(thing).reshape(-1).view(np.uint8).data)
        elif dataclasses.is_dataclass(thing):
            # A network keeps its own hash, which is slow to take.
            fields = [getattr(thing, field.name) for field in dataclasses.fields(thing)]
            add((type(thing).__name__, getattr(thing, "digest", fields)))
        elif isinstance(thing, Mapping):
            add(sorted(thing.items()))
        elif isinstance(thing, list | tuple):
            digest.update(b"[")
            for item in thing:
                add(item)
            digest.update(b"]")
        else:
            digest.update(f"{thing!a},".encode())

    add(things)
    return digest.hexdigest()[:24]


@dataclass(frozen=True)
class Cache:
    """Every host computes a stage; the writer stores it, and all read it back."""

    folder: Path
    devices: Devices
    progress: Progress

    def value(self, name: str, depends: Any, compute: Callable[[], Bundle]) -> Bundle:
        def write(path: Path) -> None:
            bundle = compute()
            if self.devices.is_writer:
                write_bundle(path, bundle)

        return self._stage(name, depends, write, read_bundle)

    def rows(self, name: str, depends: Any, batches: Callable[[], Iterable[Columns]]) -> Columns:
        """Batches are streamed to disk and mapped back, so their number costs no memory."""

        def write(path: Path) -> None:
            if self.devices.is_writer:
                _write_rows(path, batches())
            else:
                for _ in batches():
                    pass

        return self._stage(name, depends, write, _read_rows)

    def items(
        self,
        name: str,
        depends: Any,
        keys: Sequence[str],
        batches: Callable[[np.ndarray], Iterable[Columns]],
    ) -> Columns:
        """A row for each key. `batches` is given the numbers of the keys that have none yet."""
        shelf = dataclasses.replace(self, folder=self.folder / fingerprint(__version__, depends))
        known = _rows_by_key(shelf.folder)
        missing = np.flatnonzero(self.devices.from_writer(np.array([k not in known for k in keys])))
        if len(missing):
            new = np.array(keys, "S")[missing]
            shelf.rows(name, new, lambda: itertools.chain(batches(missing), [{"key": new}]))
        else:
            self.progress.cached(name)
        if not all(key in known for key in keys):  # On any host whose listing lacks them.
            known = _rows_by_key(shelf.folder)
        places = [known[key] for key in keys]
        columns, first = places[0]
        if all(own is columns and row == first + i for i, (own, row) in enumerate(places)):
            return take(columns, slice(first, first + len(places)))  # It stays on disk.
        return stack([take(*place) for place in places])

    @contextmanager
    def scratch(self, depends: Any) -> Iterator["Cache"]:
        """A cache for bulky steps on the way to a result. It goes once that result is made."""
        inner = dataclasses.replace(self, folder=self.folder / f"scratch-{fingerprint(depends)}")
        yield inner
        if self.devices.agree(True) and self.devices.is_writer:
            remove(inner.folder)

    def _stage(
        self, name: str, depends: Any, write: Callable[[Path], None], read: Callable[[Path], Any]
    ) -> Any:
        # Names hold users' part names, so only the hash goes into a path.
        path = self.folder / fingerprint(__version__, depends)
        found = None
        # A damaged entry is only a missing one.
        with suppress(OSError, ValueError, SafetensorError):
            found = read(path)
        if self.devices.agree(found is not None):
            self.progress.cached(name)
            return read(path) if found is None else found
        if self.devices.is_writer:
            remove(path)
        write(path)
        self.devices.agree(True)
        return read(path)


def _rows_by_key(folder: Path) -> dict[str, tuple[Columns, int]]:
    known: dict[str, tuple[Columns, int]] = {}
    for path in sorted(folder.glob("[!.]*")):
        with suppress(OSError, ValueError):
            columns = _read_rows(path)
            known |= {key.decode(): (columns, i) for i, key in enumerate(columns.pop("key"))}
    return known


def _write_rows(path: Path, batches: Iterable[Columns]) -> None:
    with atomic(path) as folder:
        folder.mkdir()
        layout: dict[str, tuple[str, list[int]]] = {}
        for batch in batches:
            for name, rows in batch.items():
                layout.setdefault(name, (rows.dtype.str, [0, *rows.shape[1:]]))[1][0] += len(rows)
                with (folder / f"{name}.bin").open("ab") as file:
                    file.write(np.ascontiguousarray(rows).reshape(-1).view(np.uint8).data)
        (folder / "layout.json").write_text(json.dumps(layout))


def _read_rows(path: Path) -> Columns:
    return {
        name: np.asarray(np.memmap(path / f"{name}.bin", dtype, "r", shape=tuple(shape)))
        if all(shape)
        else np.zeros(shape, dtype)
        for name, (dtype, shape) in json.loads((path / "layout.json").read_text()).items()
    }
