"""What every stage works with: devices, a cache, a feed and a place to show progress."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path

from prcnn_jax.core.config import Config
from prcnn_jax.core.devices import Devices
from prcnn_jax.core.progress import Progress
from prcnn_jax.data.loader import Feed, tf_batches
from prcnn_jax.nets.load import load_backbone
from prcnn_jax.nets.network import Network
from prcnn_jax.pipeline.stages import StageRunner
from prcnn_jax.storage.cache import Cache
from prcnn_jax.storage.run_folder import RunFolder


@dataclass(frozen=True)
class Context:
    devices: Devices
    progress: Progress
    cache: Cache
    feed: Feed
    _networks: dict[Hashable, Network] = field(default_factory=dict)

    def runner(self, precision: str) -> StageRunner:
        return StageRunner(self.devices, precision, self.feed, cache=self.cache)

    def backbone(self, config: Config) -> Network:
        """The network that the settings name, loaded once."""
        features = config.features
        entry = (config.backbone, config.weights, config.seed, features.layer, features.crop_size)
        return self.once(entry, lambda: load_backbone(config, self.progress))

    def once(self, key: Hashable, load: Callable[[], Network]) -> Network:
        """One copy of a network, however many variations use it."""
        if key not in self._networks:
            self._networks[key] = load()
        return self._networks[key]


@contextmanager
def open_run(
    out: str | Path,
    devices: Devices | None = None,
    progress: Progress | None = None,
    feed: Feed = tf_batches,
    also_writes: Sequence[Path] = (),
) -> Iterator[Context]:
    """Claim the run folder `out`, and keep its cache."""
    run, progress = RunFolder(Path(out)), progress or Progress()
    devices = devices or Devices.select()
    with run.claimed(*also_writes) if devices.is_writer else nullcontext(), devices.as_default():
        devices.agree(True)
        progress.say(f"Using {devices.name}")
        if devices.is_writer and run.stamp_release():
            progress.say(
                f"Another release wrote {run.cache}. Its stages, and any unfinished fine-tuning, "
                "start again; selective search's windows are kept."
            )
        yield Context(devices, progress, Cache(run.cache, devices, progress), feed)
