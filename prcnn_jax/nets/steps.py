"""Fine-tuning's work on one device: several steps of SGD, as a pure function."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, Int, UInt8

from prcnn_jax.core.devices import sum_over_devices
from prcnn_jax.core.settings.networks import FinetuneSettings
from prcnn_jax.nets.lessons import Lessons
from prcnn_jax.nets.trainee import Trainee


class State(NamedTuple):
    trainee: Trainee
    momentum: Any


class Shared(NamedTuple):
    """What every device is given alike."""

    crops: UInt8[Array, "n s s 3"] | None
    """None when the lessons bring their own pixels."""
    rates: Float[Array, "steps"]
    taken: Int[Array, ""]
    """How many of the steps to take, so that a short last dispatch compiles nothing."""


@dataclass(frozen=True)
class Steps:
    """Holds only what is compiled in, so that another schedule or seed reuses the program."""

    momentum: float
    weight_decay: float
    head_rate_factor: float
    dropout: float
    passes: int
    """How many pieces a device takes its rows in, when they do not fit its memory at once."""

    @classmethod
    def following(cls, settings: FinetuneSettings, passes: int = 1) -> "Steps":
        return cls(
            settings.momentum,
            settings.weight_decay,
            settings.head_rate_factor,
            settings.dropout,
            passes,
        )

    def optimiser(self, rate: Any) -> optax.GradientTransformation:
        return optax.chain(
            optax.add_decayed_weights(self.weight_decay),
            optax.sgd(rate, self.momentum),
            optax.masked(optax.scale(self.head_rate_factor), Trainee.fresh_mask),
        )

    def __call__(
        self, state: State, shared: Shared, lessons: Lessons
    ) -> tuple[State, Float[Array, "steps 2"]]:
        """The new state, and each step's loss and accuracy."""

        def step(index: Array, carry: tuple[State, Array]) -> tuple[State, Array]:
            (trainee, momentum), measured = carry
            lesson = jax.tree.map(lambda x: x[:, index], lessons)
            if shared.crops is not None:
                lesson = lesson._replace(crop=shared.crops[lesson.crop])
            gradients, measures = sum_over_devices(self._gradients(trainee, lesson))
            updates, momentum = self.optimiser(shared.rates[index]).update(
                gradients, momentum, trainee
            )
            trainee = optax.apply_updates(trainee, updates)
            return State(trainee, momentum), measured.at[index].set(measures)

        return jax.lax.fori_loop(0, shared.taken, step, (state, jnp.zeros((len(shared.rates), 2))))

    def _gradients(self, trainee: Trainee, lesson: Lessons) -> tuple[Trainee, Array]:
        differentiate = jax.grad(self._loss, has_aux=True)
        if self.passes == 1:
            return differentiate(trainee, lesson)

        def add(total: Any, piece: Lessons) -> tuple[Any, None]:
            return jax.tree.map(jnp.add, total, differentiate(trainee, piece)), None

        pieces = jax.tree.map(lambda x: x.reshape(self.passes, -1, *x.shape[1:]), lesson)
        return jax.lax.scan(add, (jax.tree.map(jnp.zeros_like, trainee), jnp.zeros(2)), pieces)[0]

    def _loss(self, trainee: Trainee, lesson: Any) -> tuple[Array, Float[Array, "2"]]:
        keys = jax.random.wrap_key_data(lesson.dropout_key, impl="threefry2x32")
        keep = 1 - self.dropout

        def drop(values: Array, layer: int) -> Array:
            def kept(key: Array) -> Array:
                return jax.random.bernoulli(jax.random.fold_in(key, layer), keep, values.shape[1:])

            return jnp.where(jax.vmap(kept)(keys), values / keep, 0)

        crops = jnp.where(
            lesson.mirrored[:, None, None, None], lesson.crop[:, :, ::-1], lesson.crop
        )
        logits = trainee.logits(crops, drop)
        losses = optax.softmax_cross_entropy_with_integer_labels(logits, lesson.label)
        loss = jnp.sum(lesson.share * losses)
        accuracy = jnp.sum(lesson.share * (logits.argmax(axis=1) == lesson.label))
        return loss, jnp.stack([loss, accuracy])
