"""The layers of a vision transformer. Products take `dtype`; the tokens stay float32."""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import linen as nn
from jaxtyping import Array, Float

from prcnn_jax.core.hardware import for_platform, has_cudnn_attention, precision_of
from prcnn_jax.nets.dense import dense

type Tokens = Float[Array, "b tokens c"]
type Heads = Float[Array, "b tokens heads d"]

layer_norm = functools.partial(nn.LayerNorm, epsilon=1e-6, use_fast_variance=False)


def linear(features: int, dtype: Any, **fields: Any) -> nn.Dense:
    # An accelerator is held up by writing the results, and a CPU would be by rounding them.
    return dense(features, dtype, for_platform(cpu=jnp.float32, accelerator=dtype), **fields)


class ScaledDense(nn.Dense):
    """A dense layer followed by DINOv2's LayerScale."""

    @nn.compact
    def __call__(self, inputs: Array) -> Array:
        return self.param("gain", nn.initializers.ones, (self.features,)) * super().__call__(inputs)


class Block(nn.Module):
    heads: int
    dtype: Any

    @nn.compact
    def __call__(self, tokens: Tokens, kept: int | None = None) -> Tokens:
        """The first `kept` tokens, by default all."""
        width, dtype = tokens.shape[-1], self.dtype
        qkv = linear(3 * width, dtype, name="qkv")(layer_norm(name="norm1")(tokens))
        q, k, v = jnp.unstack(qkv.astype(dtype).reshape(*qkv.shape[:2], 3, self.heads, -1), axis=2)
        tokens = tokens[:, :kept]
        attended = attend(q[:, :kept], k, v).reshape(tokens.shape)
        tokens += linear(width, dtype, kind=ScaledDense, name="mix")(attended)
        hidden = linear(4 * width, dtype, name="up")(layer_norm(name="norm2")(tokens))
        return tokens + linear(width, dtype, kind=ScaledDense, name="down")(gelu(hidden))


class Blocks(nn.Module):
    """Blocks whose parameters are stacked and scanned, so that one is compiled for all."""

    depth: int
    heads: int
    dtype: Any

    @nn.compact
    def __call__(self, tokens: Tokens, class_only: bool) -> Tokens:
        """With `class_only`, the last block works out the first token alone."""
        block = Block(self.heads, self.dtype, parent=None)
        if self.is_initializing():
            keys = jax.random.split(self.make_rng("params"), self.depth)
            for name, stack in jax.vmap(block.init, (0, None))(keys, tokens)["params"].items():
                self.put_variable("params", name, stack)
        stacks = self.variables["params"]

        # `nn.scan` cannot leave out the last block, and would slice every stack to do so.
        def run(tokens: Tokens, index: Any, kept: int | None = None) -> Any:
            params = jax.tree.map(lambda stack: _unpack(stack[index]), stacks)
            return block.apply({"params": params}, tokens, kept)

        # Gradients keep only each block's input, so that fine-tuning fits in memory.
        step = jax.checkpoint(lambda tokens, index: (run(tokens, index), None), prevent_cse=False)
        whole = self.depth - class_only
        tokens, _ = jax.lax.scan(step, tokens, np.arange(whole, dtype=np.uint32))
        return run(tokens, whole, kept=1) if class_only else tokens


def pack_stack(kernel: np.ndarray) -> np.ndarray:
    """A bfloat16 stack as integers. To slice it, XLA's CPU backend would widen all of it."""
    return kernel.view(np.uint16) if kernel.dtype == jnp.bfloat16 and kernel.ndim == 3 else kernel


def _unpack(kernel: Any) -> Any:
    return kernel.view(jnp.bfloat16) if kernel.dtype == np.uint16 else kernel


def gelu(values: Array) -> Array:
    """The exact GELU. `jax.nn.gelu` goes through erfc, which takes twice as long."""
    values = values.astype(jnp.float32)
    return values * (0.5 + 0.5 * jax.lax.erf(values * math.sqrt(0.5)))


def attend(q: Heads, k: Heads, v: Heads) -> Heads:
    if q.dtype == jnp.bfloat16 and q.shape[1] > 1 and has_cudnn_attention():
        return _attend_with_cudnn(q, k, v)
    with jax.default_matmul_precision(precision_of(q.dtype)):
        return jax.nn.dot_product_attention(q, k, v)


@jax.custom_jvp
def _attend_with_cudnn(q: Heads, k: Heads, v: Heads) -> Heads:
    """This kernel never writes the scores to memory, but it takes only 16-bit numbers."""
    return jax.nn.dot_product_attention(q, k, v, implementation="cudnn")


# JAX refuses cuDNN's gradient for an odd number of tokens, which the class token makes it.
_attend_with_cudnn.defjvp(functools.partial(jax.jvp, jax.nn.dot_product_attention))


def resize_positions(
    positions: Float[Array, "cells c"], rows: int, columns: int
) -> Float[Array, "rows columns c"]:
    side = math.isqrt(len(positions))
    lines = jnp.matmul(_bicubic(side, rows), positions.reshape(side, -1), precision="highest")
    across = np.broadcast_to(_bicubic(side, columns), (rows, columns, side))
    return jnp.matmul(across, lines.reshape(rows, side, -1), precision="highest")


def _bicubic(source: int, target: int) -> Float[np.ndarray, "target source"]:
    """PyTorch's bicubic weights, which DINOv2 was trained with; `jax.image` has another kernel."""
    centres = (np.arange(target)[:, None] + 0.5) * source / target - 0.5
    taps = np.floor(centres) + np.arange(-1, 3)
    x, a = np.abs(taps - centres), -0.75
    shares = np.where(x <= 1, ((a + 2) * x - (a + 3)) * x * x + 1, a * (((x - 5) * x + 8) * x - 4))
    chosen = taps.clip(0, source - 1)[..., None] == np.arange(source)
    return (shares[..., None] * chosen).sum(axis=1).astype(np.float32)
