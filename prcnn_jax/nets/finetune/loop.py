"""Fine-tuning one network on one part's crops, over all devices, with checkpoints."""

import time
import zlib
from collections.abc import Iterator
from typing import Any, Protocol

import jax
import numpy as np
from jaxtyping import Int, UInt8

from prcnn_jax.core.batches import pad_rows, prefetch
from prcnn_jax.core.config import Config
from prcnn_jax.core.devices import Devices
from prcnn_jax.core.errors import InputError
from prcnn_jax.core.hardware import for_platform
from prcnn_jax.core.progress import Progress
from prcnn_jax.core.settings.networks import FinetuneSettings
from prcnn_jax.nets.finetune.module import CropClassifier, initialise
from prcnn_jax.nets.finetune.schedule import Batches, Schedule, batch_size, step_count
from prcnn_jax.nets.finetune.step import Shared, Steps, TrainState
from prcnn_jax.nets.network import Network

_WORKING_BYTES_A_PIXEL = {"pool5": 160, "fc6": 160, "tokens": 800}
_HELD_CROPS_MULTIPLE = 64
_UPLOADS = 16


class CheckpointStore(Protocol):
    """Every host makes the same calls."""

    def save(self, step: int, arrays: dict[str, np.ndarray]) -> None: ...

    def restore(self, like: dict[str, np.ndarray]) -> tuple[int, dict[str, np.ndarray]]:
        """The latest checkpoint of arrays like these and its step; with none, step 0 and `like`."""


def finetune(
    config: Config,
    crops: UInt8[np.ndarray, "n s s 3"],
    labels: Int[np.ndarray, "n"],
    classes: int,
    *,
    name: str,
    devices: Devices,
    progress: Progress,
    checkpoints: CheckpointStore | None = None,
) -> tuple[Network, dict[str, np.ndarray]]:
    """The tuned backbone, and each step's "loss" and "accuracy". Every host gives all the crops."""
    if not len(crops):
        raise InputError(f"There are no crops for {name}. Use --set finetune.steps=0.")
    settings, seed = config.finetune, (config.seed, zlib.crc32(name.encode(errors="replace")))
    dtype, total = devices.dtype(config.precision), step_count(settings, len(crops))
    module, params = initialise(config, classes, dtype, np.random.default_rng(seed), progress)
    trainer = Trainer(module, config, crops, Schedule(settings, np.asarray(labels), seed), devices)
    done, state, measured = 0, trainer.steps.first_state(params), np.zeros((total, 2), np.float32)
    if checkpoints is not None:
        done, arrays = checkpoints.restore(_by_name((state, measured)))
        state, measured = jax.tree.unflatten(jax.tree.structure((state, measured)), arrays.values())
        measured = np.array(measured)
        if done:
            progress.say(f"{name}: resuming at step {done} of {total}")
    state, saved_at = devices.replicate(state), time.monotonic()
    with progress.stage(name, (total - done) * trainer.batch, "crops") as meter:
        for steps, batches in meter.waiting_on(trainer.dispatches(done, total)):
            state, measured[steps] = trainer.run(state, steps, batches)
            _check_finite(measured[steps], steps, name, settings)
            meter.advance(len(steps) * trainer.batch)
            due = time.monotonic() - saved_at >= settings.checkpoint_seconds
            if checkpoints is not None and steps.stop < total and devices.agree(due):
                checkpoints.save(steps.stop, _by_name((state, measured)))
                saved_at = time.monotonic()
    architecture, weights = Network(module.backbone, state.params["backbone"]).export()
    for array in weights.values():
        _check_finite(array, range(total), name, settings)
    history = {"loss": measured[:, 0].copy(), "accuracy": measured[:, 1].copy()}
    return Network.restore(architecture, weights), history


class Trainer:
    """Feeds the devices, a few steps at a time."""

    def __init__(
        self,
        module: CropClassifier,
        config: Config,
        crops: np.ndarray,
        schedule: Schedule,
        devices: Devices,
    ) -> None:
        self._crops, self._schedule, self._devices = crops, schedule, devices
        self.batch = batch_size(config.finetune, len(crops))
        working_bytes = crops.shape[1] ** 2 * _WORKING_BYTES_A_PIXEL[config.features.layer]
        fits = max(1, devices.memory_bytes // 2 // working_bytes)
        passes = -(-self.batch // (fits * devices.count))
        self._rows = _round_up(self.batch, passes * devices.count)
        with devices.as_default():
            # A step on a CPU takes seconds, so more would only delay checkpoints and Ctrl-C.
            self._length = for_platform(cpu=4, accelerator=16)
        self.steps = Steps.of(module, config.finetune, passes)
        self._run = devices.pmap_across_hosts(self.steps)
        self._held = _upload(crops, devices) if crops.nbytes <= devices.memory_bytes // 4 else None

    def dispatches(self, start: int, stop: int) -> Iterator[tuple[range, Batches]]:
        """Runs of steps and their batches, each prepared while the one before is worked on."""

        def prepare(first: int) -> tuple[range, Batches]:
            batches = self._schedule.batches(range(first, first + self._length), self._rows)
            batches = jax.tree.map(self._devices.own_rows, batches)
            if self._held is None:
                batches = batches._replace(crop=np.asarray(self._crops[batches.crop]))
            return range(first, min(first + self._length, stop)), self._devices.shard(batches)

        return prefetch(prepare, range(start, stop, self._length), depth=1, threads=1)

    def run(
        self, state: TrainState, steps: range, batches: Batches
    ) -> tuple[TrainState, np.ndarray]:
        """The state after `steps`, and their losses and accuracies. `state` is donated."""
        rates = self._schedule.rates(range(steps.start, steps.start + self._length))
        rates, count = self._devices.replicate((rates, np.int32(len(steps))))
        with self._devices.as_default():
            state, measured = self._run(state, Shared(self._held, rates, count), batches)
        return state, np.asarray(measured)[: len(steps)]


def _upload(crops: np.ndarray, devices: Devices) -> jax.Array:
    """The crops on each device, sent in pieces side by side, with no copy made on the host."""
    # Parts have slightly different counts of crops; padded, they mostly share their programs.
    size = _round_up(len(crops), _HELD_CROPS_MULTIPLE) // _UPLOADS

    def send(number: int) -> jax.Array:
        # A piece that starts past the end is all padding, which no batch refers to.
        return devices.replicate(pad_rows(crops[min(number * size, len(crops) - 1) :][:size], size))

    return jax.lax.concatenate(list(prefetch(send, range(_UPLOADS), _UPLOADS, _UPLOADS)), 0)


def _round_up(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple


def _by_name(tree: Any) -> dict[str, np.ndarray]:
    return {
        jax.tree_util.keystr(path, simple=True, separator="-"): np.asarray(array)
        for path, array in jax.tree.leaves_with_path(tree)
    }


def _check_finite(values: np.ndarray, steps: range, name: str, settings: FinetuneSettings) -> None:
    if not np.isfinite(values).all():
        raise InputError(
            f"{name}: the loss diverged by step {steps.stop}. Lower the rate, "
            f"as in --set finetune.learning_rate={settings.learning_rate / 10:g}."
        )
