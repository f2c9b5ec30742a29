"""Fine-tuning's checkpoints, with Orbax.

They hold plain arrays and no device layout, so any devices can resume from them. Only the writer
touches the disk, and a checkpoint gets its name only once it is whole.
"""

import errno
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from prcnn_jax.core.devices import Devices
from prcnn_jax.core.files import PARTIAL_SUFFIX, atomic, remove
from prcnn_jax.core.progress import Progress

_PREFIX = "step-"


class Checkpoints:
    """The latest checkpoint of one network, in a folder of its own."""

    def __init__(self, folder: Path, devices: Devices, progress: Progress) -> None:
        self._folder, self._devices, self._progress = folder.absolute(), devices, progress

    def save(self, step: int, arrays: dict[str, np.ndarray]) -> None:
        if not self._devices.is_writer:
            return
        path = self._folder / f"{_PREFIX}{step}"
        remove(path)
        with atomic(path) as temporary:
            try:
                _checkpointer().save(temporary, arrays)
            except ValueError as error:  # How TensorStore reports a failed write.
                cause = "Could not write a checkpoint; the disk may be full"
                raise OSError(errno.EIO, cause, str(path)) from error
        self._remove_all_but(path)

    def restore(self, like: dict[str, np.ndarray]) -> tuple[int, dict[str, np.ndarray]]:
        step, arrays = self._read_latest(like) if self._devices.is_writer else (0, like)
        step = int(self._devices.from_writer(np.int32(step)))
        if not step:
            return 0, like
        arrays = self._devices.from_writer(arrays)
        return step, {name: arrays[name] for name in like}

    def _read_latest(self, like: dict[str, np.ndarray]) -> tuple[int, dict[str, np.ndarray]]:
        """Training is repeatable, so a checkpoint that cannot be used only costs time."""
        paths = {int(path.name.removeprefix(_PREFIX)): path for path in self._saved()}
        step = max(paths, default=0)
        self._remove_all_but(paths.get(step))
        if not step:
            return 0, like
        with suppress(OSError, ValueError, KeyError):
            arrays = _checkpointer().restore(paths[step], item=like)
            if all(np.shape(arrays[name]) == array.shape for name, array in like.items()):
                return step, arrays
        self._progress.say(f"{paths[step]} cannot be resumed, so fine-tuning starts again.")
        return 0, like

    def _saved(self) -> list[Path]:
        return [p for p in self._folder.glob(f"{_PREFIX}*") if p.name[len(_PREFIX) :].isdecimal()]

    def _remove_all_but(self, kept: Path | None) -> None:
        for path in [*self._saved(), *self._folder.glob(f".*{PARTIAL_SUFFIX}*")]:
            if path != kept:
                remove(path)


def _checkpointer() -> Any:
    import orbax.checkpoint as orbax

    writer_alone = orbax.options.MultiprocessingOptions(active_processes={0})
    handler = orbax.PyTreeCheckpointHandler(
        multiprocessing_options=writer_alone, use_compression=False
    )
    return orbax.Checkpointer(handler, multiprocessing_options=writer_alone)
