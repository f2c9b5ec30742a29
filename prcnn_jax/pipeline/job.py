"""What every stage works with: devices, a cache, a feed and a place to show progress."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import jax
import numpy as np

from prcnn_jax.core.batches import batch_plan
from prcnn_jax.core.config import Config
from prcnn_jax.core.devices import Devices
from prcnn_jax.core.files import atomic
from prcnn_jax.core.progress import Progress
from prcnn_jax.data.loader import Feed, tf_batches
from prcnn_jax.model.canvas import Canvas
from prcnn_jax.nets.load import load_backbone
from prcnn_jax.nets.network import Network
from prcnn_jax.pipeline.sights import Sight, to_canvas, to_working, view_side, widen
from prcnn_jax.proposals.selective_search import selective_search
from prcnn_jax.storage.cache import Cache, fingerprint
from prcnn_jax.storage.run_folder import RunFolder

_CROP_BYTES = 48 << 20
"""A generous guess at the device memory that one crop's pass through a network takes."""


@dataclass(frozen=True)
class Job:
    devices: Devices
    progress: Progress
    cache: Cache
    feed: Feed
    _loaded: dict[Any, Network] = field(default_factory=dict)
    _networks: dict[Any, tuple[Network, str, Network]] = field(default_factory=dict)

    def backbone(self, config: Config) -> Network:
        """The network that the settings name, loaded once."""
        features = config.features
        entry = (config.backbone, config.weights, config.seed, features.layer, features.crop_size)
        return self.once(entry, lambda: load_backbone(config, self.progress))

    def once(self, key: Hashable, load: Callable[[], Network]) -> Network:
        """One copy of a network, however many variations use it."""
        if key not in self._loaded:
            self._loaded[key] = load()
        return self._loaded[key]

    def prepared(self, network: Network, config: Config) -> tuple[str, Network]:
        """A network's fingerprint, and its copy on the devices at the run's precision."""
        dtype = self.devices.dtype(config.precision)
        entry = (id(network), dtype)
        if entry not in self._networks:
            ready = self.devices.replicate(network.with_dtype(dtype))
            # The network itself is held, so that its id is not given to another.
            self._networks[entry] = (network, fingerprint(network.export(), str(dtype)), ready)
        return self._networks[entry][1:]

    def loader(
        self, sights: Sequence[Sight], true: np.ndarray, config: Config, proposals: bool = False
    ) -> Callable[[int], tuple[Canvas, np.ndarray]]:
        """Loads a sight's canvas, and its row of `true` boxes in working pixels.

        Selective search runs in it, and so beside the device's work.
        """
        side = max(view_side(sight.region, config) for sight in sights)
        propose = self._cached_proposals if proposals else None

        def load(i: int) -> tuple[Canvas, np.ndarray]:
            canvas = widen(to_canvas(sights[i].view(config), config, propose), side)
            return canvas, to_working(true[i], sights[i].region, canvas)

        return load

    def run(
        self,
        name: str,
        function: Callable[[Any, Any], Any],
        shared: Any,
        load: Callable[[int], Any],
        count: int,
        crops_each: float,
        unit: str = "photos",
    ) -> Iterator[Any]:
        """One pass: `function(shared, batch)` over `count` items, on all devices.

        The last batch is padded, and the padding's results are dropped.
        """
        devices = self.devices
        size = batch_size(devices, crops_each, count)
        plan = batch_plan(count, size)
        step, shared = devices.pmap(function), devices.replicate(shared)
        with self.progress.stage(name, count, unit) as meter:
            batches = meter.waiting_on(self.feed(load, devices.own_rows(plan.T).T))
            for result in one_behind(step(shared, batch) for batch in batches):
                real = min(size, count - meter.count)
                yield jax.tree.map(lambda rows, real=real: rows[:real], devices.collect(result))
                meter.advance(real)

    def _cached_proposals(self, pixels: np.ndarray, segment_size: int) -> np.ndarray:
        path = self.cache.folder / "proposals" / f"{fingerprint(pixels, segment_size)}.npy"
        try:
            return np.load(path).astype(np.float32)
        except (OSError, ValueError, EOFError):
            windows = selective_search(pixels, segment_size)
        with atomic(path) as temporary, temporary.open("wb") as file:
            np.save(file, windows.astype(np.int16))
        return windows


def batch_size(devices: Devices, crops_each: float, count: int) -> int:
    """For items that each cost as much as `crops_each` crops. A CPU wants to stay in its cache."""
    on_cpu = 1 << max(0, int(np.log2(4 / crops_each)))
    return devices.batch_size(int(crops_each * _CROP_BYTES), on_cpu, count)


def one_behind[Item](items: Iterable[Item]) -> Iterator[Item]:
    """Yield each item only once the next is made, so that the device always has work queued."""
    held: list[Item] = []
    for item in items:
        yield from held
        held = [item]
    yield from held


@contextmanager
def open_job(
    out: str | Path,
    devices: Devices | None = None,
    progress: Progress | None = None,
    feed: Feed = tf_batches,
    also_writes: Sequence[Path] = (),
) -> Iterator[Job]:
    """Claim the run folder `out`, and keep its cache."""
    run, progress = RunFolder(Path(out)), progress or Progress()
    devices = devices or Devices.select()
    with run.claimed(*also_writes) if devices.is_writer else nullcontext(), devices.as_default():
        devices.agree(True)
        progress.say(f"Using {devices.name}")
        cache = Cache(run.cache, devices, progress)
        yield Job(devices, progress, cache, feed)
