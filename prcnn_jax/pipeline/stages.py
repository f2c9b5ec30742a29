"""A stage is a task over a data set, with a progress bar and a cached result for each photo."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from prcnn_jax.core.batches import take
from prcnn_jax.core.files import atomic
from prcnn_jax.inference.runner import Runner, Task
from prcnn_jax.model.scorers.protocol import Step
from prcnn_jax.storage.cache import Cache, Columns, fingerprint
from prcnn_jax.storage.run_folder import PROPOSALS


@dataclass(frozen=True)
class StageRunner(Runner):
    cache: Cache = field(kw_only=True)

    def run(self, task: Task) -> Columns:
        """A photo's result is keyed by all that the step is given, so none is ever stale."""

        def compute(missing: np.ndarray) -> Iterator[Columns]:
            regions = [task.regions[i] for i in missing]
            rows = task.rows if len(regions) == len(task.regions) else take(task.rows, missing)
            return self.stream(replace(task, regions=regions, rows=rows))

        keys = [fingerprint(own.key, take(task.rows, i)) for i, own in enumerate(task.regions)]
        depends = task.step.__qualname__, task.pieces, self.devices.dtype(self.precision).name
        return self.cache.items(task.name, depends, keys, compute)

    def uncached(self) -> Runner:
        return Runner(self.devices, self.precision, self.feed)

    def stream(self, task: Task) -> Iterator[Columns]:
        """Each batch's outputs, which are not cached."""
        count = len(task.regions)
        batches = self.batches(task, self.plan(count, task.cost))
        return self.metered(task.name, task.step, task.pieces, batches, count, "photos")

    def metered(
        self, name: str, step: Step, pieces: Any, batches: Iterable[Any], count: int, unit: str
    ) -> Iterator[Columns]:
        with self.cache.progress.stage(name, count, unit) as meter:
            for rows in self.dispatch(step, pieces, meter.waiting_on(batches), count):
                yield rows
                meter.advance(len(next(iter(rows.values()))))

    def memoize(self, function: Callable[..., np.ndarray]) -> Callable[..., np.ndarray]:
        """Whole-numbered boxes, kept in a file for each photo that outlives releases."""

        def memoized(*arguments: Any) -> np.ndarray:
            path = self.cache.folder / PROPOSALS / f"{fingerprint(*arguments)}.npy"
            try:
                return np.load(path).astype(np.float32)
            except (OSError, ValueError, EOFError):
                windows = function(*arguments)
            with atomic(path) as temporary, temporary.open("wb") as file:
                np.save(file, windows.astype(np.int16))
            return windows

        return memoized
