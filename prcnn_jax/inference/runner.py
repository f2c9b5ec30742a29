"""Running one step of a model over many photos: in prefetched batches, on all devices."""

import functools
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import jax
import numpy as np

from prcnn_jax.core import boxes
from prcnn_jax.core.batches import batch_plan, concatenate, prefetch, stack, take
from prcnn_jax.core.devices import Devices
from prcnn_jax.data.loader import Feed, thread_batches
from prcnn_jax.inference.regions import Propose, Region
from prcnn_jax.model.scorers.protocol import Scorer, Step
from prcnn_jax.model.types import Canvas
from prcnn_jax.nets.network import Network
from prcnn_jax.storage.cache import Columns

_CROP_BYTES = 48 << 20
"""A generous guess at the device memory that one crop's pass through a network takes."""
_MIN_COST = 0.25

# A network is rounded and sent to the devices once, however many runners use it.
_NETWORKS: weakref.WeakKeyDictionary[Network, dict[Any, Network]] = weakref.WeakKeyDictionary()
_PLACING = threading.Lock()


@dataclass(frozen=True)
class Task:
    """`step(pieces, (canvases, rows))` over some photos."""

    name: str
    step: Step
    pieces: tuple[Any, ...]
    cost: float
    """The device memory that a photo takes, in crops. At 0 the step reads no pixels."""
    regions: Sequence[Region]
    rows: Any = None
    """A tree of arrays with a row for each region."""
    scorer: Scorer | None = None
    """Whose proposals the canvases need."""


@dataclass(frozen=True)
class Runner:
    """The runner of prediction. That of training and evaluation adds a cache and progress bars."""

    devices: Devices
    precision: str
    feed: Feed = thread_batches
    fixed_batch: int | None = None
    """The batch size of every task, so that no count of photos compiles anew."""
    held: tuple[Sequence[Region], Canvas] | None = None
    _placed: dict[int, tuple[Any, Any]] = field(default_factory=dict)

    def run(self, task: Task) -> Columns:
        """The step's outputs, with a row for each region."""
        plan = self.plan(len(task.regions), task.cost)
        outputs = self.dispatch(task.step, task.pieces, self.batches(task, plan), len(task.regions))
        return concatenate(outputs)

    def uncached(self) -> "Runner":
        """For steps that take less time than their cache would."""
        return self

    def holding(self, regions: Sequence[Region], canvases: Sequence[Canvas]) -> Self:
        """A runner with these regions, at most one batch, kept on the devices for all its tasks."""
        side, (rows,) = max(region.side for region in regions), self.plan(len(regions), 0)
        batch = stack([_widened(canvases[row], side) for row in rows])
        return replace(self, held=(regions, self.devices.shard(batch)))

    def batch_size(self, count: int, cost: float) -> int:
        cost = max(cost, _MIN_COST)
        on_cpu = 1 << max(0, int(np.log2(4 / cost)))  # A CPU wants to stay in its cache.
        return self.fixed_batch or self.devices.batch_size(int(cost * _CROP_BYTES), on_cpu, count)

    def plan(self, count: int, cost: float) -> np.ndarray:
        """The item numbers of this host's share of each batch."""
        return self.devices.own_rows(batch_plan(count, self.batch_size(count, cost)).T).T

    def propose(self, scorer: Scorer) -> Propose:
        return functools.partial(scorer.propose, memoize=self.memoize)

    def memoize(self, function: Callable[..., np.ndarray]) -> Callable[..., np.ndarray]:
        return function

    def batches(self, task: Task, plan: np.ndarray) -> Iterator[tuple[Canvas, Any]]:
        """The task's input, on the devices."""
        rows = (self.devices.shard(take(task.rows, numbers)) for numbers in plan)
        if self.held and self.held[0] is task.regions:
            canvases = self.held[1] if task.scorer else self.held[1]._replace(proposals=None)
            return zip([canvases], rows, strict=True)
        return zip(map(self.devices.shard, self._canvases(task, plan)), rows, strict=True)

    def dispatch(
        self, step: Step, pieces: tuple[Any, ...], batches: Iterable[Any], count: int
    ) -> Iterator[Columns]:
        """Each batch's outputs without the padding. The next batch starts before they are read."""
        run, placed = self.devices.pmap(step), tuple(map(self._place, pieces))
        started = (run(placed, batch) for batch in batches)
        for outputs in prefetch(jax.device_get, started, depth=1, threads=1):
            rows = take(self.devices.collect(outputs), slice(count))
            count -= len(next(iter(rows.values())))
            yield rows

    def _canvases(self, task: Task, plan: np.ndarray) -> Iterable[Canvas]:
        regions, propose = task.regions, self.propose(task.scorer) if task.scorer else None
        if not task.cost:
            frames = boxes.stack([region.frame for region in regions])
            return (Canvas(None, frames[numbers], None) for numbers in plan)
        side = max(region.side for region in regions)
        return self.feed(
            lambda i: _widened(regions[i].canvas(regions[i].read(), propose), side), plan
        )

    def _place(self, piece: Any) -> Any:
        """A trained piece on the devices, with its networks at this runner's precision."""
        key = self.devices, self.devices.dtype(self.precision)

        def place(node: Any) -> Any:
            if not isinstance(node, Network):
                return self.devices.replicate(node)
            copies = _NETWORKS.setdefault(node, {})
            if key not in copies:
                copies[key] = self.devices.replicate(node.with_dtype(key[1]))
            return copies[key]

        with _PLACING:
            if id(piece) not in self._placed:  # The piece is kept, so that its id stays its own.
                placed = jax.tree.map(place, piece, is_leaf=lambda x: isinstance(x, Network))
                self._placed[id(piece)] = piece, placed
        return self._placed[id(piece)][1]


def _widened(canvas: Canvas, side: int) -> Canvas:
    """Padded, to share a batch with a more detailed canvas."""
    if not (more := side - len(canvas.pixels)):
        return canvas
    return canvas._replace(pixels=np.pad(canvas.pixels, ((0, more), (0, more), (0, 0))))
