"""A run's folder: what lies where, and who may write there."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from prcnn_jax import __version__
from prcnn_jax.core.errors import InputError
from prcnn_jax.core.files import PARTIAL_SUFFIX, remove
from prcnn_jax.core.own_files import RUN_MARKER, is_run

PROPOSALS = "proposals"
"""The folder in the cache for selective search's windows, which every release shares."""


@dataclass(frozen=True)
class RunFolder:
    root: Path

    @property
    def model(self) -> Path:
        return self.root / "model"

    @property
    def cache(self) -> Path:
        return self.root / "cache"

    @property
    def results(self) -> Path:
        return self.root / "results.json"

    @property
    def report(self) -> Path:
        return self.root / "report.html"

    @property
    def record(self) -> Path:
        """Training curves and thumbnails. They stay outside the model, which holds no photos."""
        return self.root / "training.safetensors"

    @property
    def is_run(self) -> bool:
        return is_run(self.root)

    def stamp_release(self) -> bool:
        """Note this release in the marker. True if another one left work that this cannot use."""
        marker = self.root / RUN_MARKER
        if marker.read_bytes() == __version__.encode():
            return False
        marker.write_text(__version__)
        return any(path.name != PROPOSALS for path in self.cache.glob("*"))

    @contextmanager
    def claimed(self, *others: Path) -> Iterator[None]:
        """Hold the folder for this process, to write the run and `others`.

        Files of the user's may lie there, but not under a name that would be written.
        """
        if self.root.exists() and not self.root.is_dir():
            raise InputError(f"{self.root} is a file. Give --out a folder.")
        ours = (self.model, self.cache, self.results, self.report, self.record, *others)
        if not self.is_run and (taken := [path.name for path in ours if path.exists()]):
            raise InputError(
                f"{self.root} already holds {', '.join(taken)}, which prcnn did not write there. "
                "Choose another --out."
            )
        try:
            self.root.mkdir(parents=True, exist_ok=True)
            (self.root / RUN_MARKER).touch()
            lock = FileLock(self.root / f"{RUN_MARKER}.lock", timeout=0).acquire()
        except Timeout:
            raise InputError(
                f"{self.root} is in use by another prcnn process. Wait, or choose another --out."
            ) from None
        except OSError as error:
            raise InputError(f"{self.root}: {error.strerror}. Choose another --out.") from None
        with lock:
            # What a killed process left half written.
            partial = f".{'?' * 32}{PARTIAL_SUFFIX}"
            for pattern in (partial, f"model/{partial}", f"cache/**/{partial}"):
                for path in list(self.root.glob(pattern)):
                    remove(path)
            yield
