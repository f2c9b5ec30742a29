"""What each step of fine-tuning sees.

It depends on the seed and the step's number alone: not on the devices, nor on where a run resumed.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int, Shaped, UInt32

from prcnn_jax.core.batches import pad_rows
from prcnn_jax.core.settings.networks import FinetuneSettings

_ORDER, _NOISE = range(2)


class Batches(NamedTuple):
    """The batches of several steps. Rows come first, as that is the axis that devices share."""

    crop: Shaped[np.ndarray, "rows steps ..."]
    """Indices of crops, or their pixels when they are streamed."""
    label: Int[np.ndarray, "rows steps"]
    weight: Float[np.ndarray, "rows steps"]
    """Its share of the step's loss. Padding has none."""
    mirrored: Bool[np.ndarray, "rows steps"]
    dropout_key: UInt32[np.ndarray, "rows steps 2"]


def batch_size(settings: FinetuneSettings, n: int) -> int:
    return max(1, min(settings.batch_size, n))


def step_count(settings: FinetuneSettings, n: int) -> int:
    """How many steps fine-tuning takes on `n` crops."""
    if settings.steps is not None:
        return settings.steps
    return math.ceil(settings.epochs * n / batch_size(settings, n))


@dataclass(frozen=True)
class Schedule:
    settings: FinetuneSettings
    labels: Int[np.ndarray, "n"]
    seed: tuple[int, ...]

    def rates(self, steps: range) -> Float[np.ndarray, "steps"]:
        settings = self.settings
        dropped = np.array(steps) >= round(
            settings.drop_at * step_count(settings, len(self.labels))
        )
        return np.float32(settings.learning_rate) * np.where(
            dropped, settings.drop_factor, 1
        ).astype(np.float32)

    def batches(self, steps: range, rows: int) -> Batches:
        """The batches of `steps`, each padded to `rows`."""
        batches = [self._batch(step) for step in steps]
        stacked = (np.stack(column, axis=1) for column in zip(*batches, strict=True))
        return Batches(*(pad_rows(column, rows) for column in stacked))

    def _batch(self, step: int) -> tuple[np.ndarray, ...]:
        n = len(self.labels)
        size = batch_size(self.settings, n)
        epoch, start = divmod(step * size, n)
        orders = [self._random(_ORDER, epoch + later).permutation(n) for later in (0, 1)]
        crop = np.concatenate(orders, dtype=np.int32)[start : start + size]
        noise = self._random(_NOISE, step)
        return (
            crop,
            self.labels[crop].astype(np.int32),
            np.full(size, 1 / size, np.float32),
            (noise.random(size) < 0.5) & self.settings.mirror,
            noise.integers(2**32, size=(size, 2), dtype=np.uint32),
        )

    def _random(self, purpose: int, index: int) -> np.random.Generator:
        return np.random.default_rng([*self.seed, purpose, index + 1])
