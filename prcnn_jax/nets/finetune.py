"""Fine-tuning one network on one part's crops, over all devices, with checkpoints."""

import time
import zlib
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Protocol

import jax
import numpy as np
from jaxtyping import Int, UInt8

from prcnn_jax.core.config import Config
from prcnn_jax.core.devices import Devices
from prcnn_jax.core.errors import InputError
from prcnn_jax.core.progress import Progress
from prcnn_jax.core.settings.networks import FinetuneSettings
from prcnn_jax.nets.backbone import Backbone
from prcnn_jax.nets.lessons import Lessons, Syllabus, batch_size, step_count
from prcnn_jax.nets.load import restore_backbone
from prcnn_jax.nets.steps import Shared, State, Steps
from prcnn_jax.nets.trainee import Trainee, start_trainee

__all__ = ["CheckpointStore", "Tuner", "finetune", "step_count"]

# A step on a CPU takes seconds, so more of them would only delay checkpoints and Ctrl-C.
_STEPS_A_DISPATCH = {"cpu": 4, "gpu": 16, "tpu": 16}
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
) -> tuple[Backbone, dict[str, np.ndarray]]:
    """The tuned backbone, and each step's "loss" and "accuracy". Every host gives all the crops."""
    if not len(crops):
        raise InputError(f"There are no crops for {name}. Use --set finetune.steps=0.")
    settings, seed = config.finetune, (config.seed, zlib.crc32(name.encode(errors="replace")))
    dtype, total = devices.dtype(config.precision), step_count(settings, len(crops))
    trainee = start_trainee(config, classes, dtype, np.random.default_rng(seed), progress)
    done, state, measured = 0, first_state(trainee, settings), np.zeros((total, 2), np.float32)
    if checkpoints is not None:
        done, arrays = checkpoints.restore(_by_name((state, measured)))
        state, measured = jax.tree.unflatten(jax.tree.structure((state, measured)), arrays.values())
        measured = np.array(measured)
        if done:
            progress.say(f"{name}: resuming at step {done} of {total}")
    tuner = Tuner(config, crops, Syllabus(settings, np.asarray(labels), seed), devices)
    state, saved_at = devices.replicate(state), time.monotonic()
    with progress.stage(name, (total - done) * tuner.batch, "crops") as meter:
        for steps, lessons in meter.waiting_on(tuner.dispatches(done, total)):
            state, measured[steps] = tuner.run(state, steps, lessons)
            _check_finite(measured[steps], steps, name, settings)
            meter.advance(len(steps) * tuner.batch)
            due = time.monotonic() - saved_at >= settings.checkpoint_seconds
            if checkpoints is not None and steps.stop < total and devices.agree(due):
                checkpoints.save(steps.stop, _by_name((state, measured)))
                saved_at = time.monotonic()
    architecture, weights = state.trainee.backbone.export()
    for array in weights.values():
        _check_finite(array, range(total), name, settings)
    history = {"loss": measured[:, 0].copy(), "accuracy": measured[:, 1].copy()}
    return restore_backbone(architecture, weights), history


def first_state(trainee: Trainee, settings: FinetuneSettings) -> State:
    momentum = jax.eval_shape(
        Steps.following(settings).optimiser(settings.learning_rate).init, trainee
    )
    return State(trainee, jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), momentum))


class Tuner:
    """Feeds the devices, a few steps at a time."""

    def __init__(
        self, config: Config, crops: np.ndarray, syllabus: Syllabus, devices: Devices
    ) -> None:
        self._crops, self._syllabus, self._devices = crops, syllabus, devices
        self.batch = batch_size(config.finetune, len(crops))
        working_bytes = crops.shape[1] ** 2 * _WORKING_BYTES_A_PIXEL[config.features.layer]
        fits = max(1, devices.memory_bytes // 2 // working_bytes)
        passes = -(-self.batch // (fits * devices.count))
        self._rows = _round_up(self.batch, passes * devices.count)
        self._length = _STEPS_A_DISPATCH[devices.platform]
        self._run = devices.in_lockstep(Steps.following(config.finetune, passes))
        self._held = None
        if crops.nbytes <= devices.memory_bytes // 4:
            self._held = _hold(crops, devices)

    def dispatches(self, start: int, stop: int) -> Iterator[tuple[range, Lessons]]:
        """Runs of steps and their lessons, each prepared while the one before is worked on."""
        firsts = range(start, stop, self._length)
        for first, lessons in zip(firsts, _one_ahead(self._lessons, firsts), strict=True):
            yield range(first, min(first + self._length, stop)), lessons

    def run(self, state: State, steps: range, lessons: Lessons) -> tuple[State, np.ndarray]:
        """The state after `steps`, and their losses and accuracies. `state` is used up."""
        rates = self._syllabus.rates(range(steps.start, steps.start + self._length))
        rates, count = self._devices.replicate((rates, np.int32(len(steps))))
        state, measured = self._run(state, Shared(self._held, rates, count), lessons)
        return state, np.asarray(measured)[: len(steps)]

    def _lessons(self, first: int) -> Lessons:
        lessons = self._syllabus.lessons(range(first, first + self._length), self._rows)
        lessons = jax.tree.map(self._devices.own_rows, lessons)
        if self._held is None:
            lessons = lessons._replace(crop=np.asarray(self._crops[lessons.crop]))
        return self._devices.scatter(lessons)


def _hold(crops: np.ndarray, devices: Devices) -> jax.Array:
    """The crops on each device, sent in pieces side by side, with no copy made on the host."""
    # Parts have slightly different counts of crops; padded, they mostly share their programs.
    size = _round_up(len(crops), _HELD_CROPS_MULTIPLE) // _UPLOADS

    def send(number: int) -> jax.Array:
        piece = crops[number * size :][:size]
        spare = np.zeros((size - len(piece), *crops.shape[1:]), crops.dtype)
        return devices.replicate(np.concatenate([piece, spare]) if len(spare) else piece)

    with ThreadPoolExecutor(_UPLOADS) as pool:
        return jax.lax.concatenate(list(pool.map(send, range(_UPLOADS))), 0)


def _one_ahead(prepare: Callable[[int], Any], items: range) -> Iterator[Any]:
    with ThreadPoolExecutor(1) as worker:
        coming = [worker.submit(prepare, item) for item in items[:1]]
        for index in range(1, len(items) + 1):
            ready = coming.pop().result()
            coming = [worker.submit(prepare, item) for item in items[index : index + 1]]
            yield ready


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
