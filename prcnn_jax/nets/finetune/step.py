"""Fine-tuning's work on one device: several steps of SGD, as a pure function."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, Int, UInt8

from prcnn_jax.core.devices import sum_over_devices
from prcnn_jax.core.settings.networks import FinetuneSettings
from prcnn_jax.nets.finetune.module import CropClassifier, in_layers
from prcnn_jax.nets.finetune.schedule import Batches


class TrainState(NamedTuple):
    params: Any
    momentum: Any


class Shared(NamedTuple):
    """What every device is given alike."""

    crops: UInt8[Array, "n s s 3"] | None
    """None when the batches bring their own pixels."""
    rates: Float[Array, "steps"]
    taken: Int[Array, ""]
    """How many of the steps to take, so that a short last dispatch compiles nothing."""


@dataclass(frozen=True)
class Steps:
    """Holds only what is compiled in, so that another schedule or seed reuses the program."""

    module: CropClassifier
    settings: FinetuneSettings
    passes: int
    """How many pieces a device takes its rows in, when they do not fit its memory at once."""

    @classmethod
    def of(cls, module: CropClassifier, settings: FinetuneSettings, passes: int = 1) -> "Steps":
        compiled_in = ("momentum", "weight_decay", "head_rate_factor", "dropout")
        return cls(
            module, FinetuneSettings(**{k: getattr(settings, k) for k in compiled_in}), passes
        )

    def optimiser(self, rate: Any) -> optax.GradientTransformation:
        return optax.chain(
            optax.add_decayed_weights(self.settings.weight_decay),
            optax.sgd(rate, self.settings.momentum),
            optax.masked(
                optax.scale(self.settings.head_rate_factor),
                lambda params: in_layers(params, self.module.fresh),
            ),
        )

    def first_state(self, params: Any) -> TrainState:
        momentum = jax.eval_shape(self.optimiser(0.0).init, params)
        return TrainState(params, jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), momentum))

    def __call__(
        self, state: TrainState, shared: Shared, batches: Batches
    ) -> tuple[TrainState, Float[Array, "steps 2"]]:
        """The new state, and each step's loss and accuracy."""

        def step(index: Array, carry: tuple[TrainState, Array]) -> tuple[TrainState, Array]:
            (params, momentum), measured = carry
            batch = jax.tree.map(lambda x: x[:, index], batches)
            if shared.crops is not None:
                batch = batch._replace(crop=shared.crops[batch.crop])
            gradients, measures = sum_over_devices(self._gradients(params, batch))
            updates, momentum = self.optimiser(shared.rates[index]).update(
                gradients, momentum, params
            )
            params = optax.apply_updates(params, updates)
            return TrainState(params, momentum), measured.at[index].set(measures)

        return jax.lax.fori_loop(0, shared.taken, step, (state, jnp.zeros((len(shared.rates), 2))))

    def _gradients(self, params: Any, batch: Batches) -> tuple[Any, Array]:
        differentiate = jax.grad(self._loss, has_aux=True)
        if self.passes == 1:
            return differentiate(params, batch)

        def add(total: Any, piece: Batches) -> tuple[Any, None]:
            return jax.tree.map(jnp.add, total, differentiate(params, piece)), None

        pieces = jax.tree.map(lambda x: x.reshape(self.passes, -1, *x.shape[1:]), batch)
        return jax.lax.scan(add, (jax.tree.map(jnp.zeros_like, params), jnp.zeros(2)), pieces)[0]

    def _loss(self, params: Any, batch: Any) -> tuple[Array, Float[Array, "2"]]:
        keys = jax.random.wrap_key_data(batch.dropout_key, impl="threefry2x32")
        keep = 1 - self.settings.dropout

        def drop(values: Array, layer: int) -> Array:
            def kept(key: Array) -> Array:
                return jax.random.bernoulli(jax.random.fold_in(key, layer), keep, values.shape[1:])

            return jnp.where(jax.vmap(kept)(keys), values / keep, 0)

        crops = jnp.where(batch.mirrored[:, None, None, None], batch.crop[:, :, ::-1], batch.crop)
        frozen = in_layers(params, self.module.frozen)
        params = jax.tree.map(
            lambda x, held: jax.lax.stop_gradient(x) if held else x, params, frozen
        )
        logits: Any = self.module.apply({"params": params}, crops, drop)
        losses = optax.softmax_cross_entropy_with_integer_labels(logits, batch.label)
        loss = jnp.sum(batch.weight * losses)
        accuracy = jnp.sum(batch.weight * (logits.argmax(axis=1) == batch.label))
        return loss, jnp.stack([loss, accuracy])
