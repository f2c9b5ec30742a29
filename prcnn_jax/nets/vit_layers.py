"""The layers of a vision transformer. Products take `dtype`; the tokens stay float32."""

import math
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from prcnn_jax.core.hardware import current_platform, on_recent_nvidia
from prcnn_jax.ops.fusion import stored

Weights = Mapping[str, Array]
Heads = Float[Array, "b tokens heads d"]


def run_blocks(
    tokens: Float[Array, "b t c"], stacked: Weights, heads: int, dtype: Any, class_only: bool
) -> Float[Array, "b kept c"]:
    """With `class_only`, the last block works out the first token alone."""

    def run(tokens: Array, index: Array | int, kept: int | None = None) -> Array:
        weights = {name: array[index] for name, array in stacked.items()}
        return _block(tokens, weights, heads, dtype, kept)

    # Gradients keep only each block's input, so that fine-tuning fits in memory.
    step = jax.checkpoint(lambda tokens, index: (run(tokens, index), None), prevent_cse=False)
    whole_blocks = len(stacked["qkv.bias"]) - class_only
    tokens, _ = jax.lax.scan(step, tokens, np.arange(whole_blocks, dtype=np.uint32))
    return run(tokens, whole_blocks, kept=1) if class_only else tokens


def packed(stack: np.ndarray) -> np.ndarray:
    """bfloat16 as integers: to slice it, XLA's CPU backend would widen it all on every call."""
    return stack.view(np.uint16) if stack.dtype == jnp.bfloat16 else stack


def unpacked(array: Any) -> Any:
    return array.view(jnp.bfloat16) if array.dtype == np.uint16 else array


def _block(
    tokens: Float[Array, "b t c"], weights: Weights, heads: int, dtype: Any, kept: int | None
) -> Float[Array, "b kept c"]:
    qkv = linear(layer_norm(tokens, weights, "norm1"), weights, "qkv", dtype)
    q, k, v = jnp.unstack(qkv.reshape(*tokens.shape[:2], 3, heads, -1), axis=2)
    tokens = tokens[:, :kept]
    attended = jax.lax.platform_dependent(
        *(x.astype(dtype) for x in (q[:, :kept], k, v)), cpu=attend_on_cpu, default=attend
    ).reshape(tokens.shape)
    tokens += weights["mix.gain"] * linear(attended, weights, "mix", dtype)
    hidden = linear(layer_norm(tokens, weights, "norm2"), weights, "up", dtype).astype(jnp.float32)
    # The exact GELU; `jax.nn.gelu` goes through erfc, which takes twice as long.
    hidden *= 0.5 + 0.5 * jax.lax.erf(hidden * math.sqrt(0.5))
    return tokens + weights["down.gain"] * linear(hidden, weights, "down", dtype)


@jax.custom_jvp
def attend(q: Heads, k: Heads, v: Heads) -> Heads:
    """cuDNN's kernel never writes the scores to memory, but it takes only 16-bit numbers."""
    fused = q.dtype == jnp.bfloat16 and q.shape[1] > 1 and on_recent_nvidia()
    return jax.nn.dot_product_attention(q, k, v, implementation="cudnn" if fused else "xla")


# JAX refuses cuDNN's gradient for an odd number of tokens, which the class token makes it.
attend.defjvp(lambda inputs, changes: jax.jvp(jax.nn.dot_product_attention, inputs, changes))


def attend_on_cpu(q: Heads, k: Heads, v: Heads) -> Heads:
    """With heads first, keys across, and the division last, XLA makes this one tiled kernel."""
    q, k, v = stored((q.swapaxes(1, 2), jnp.moveaxis(k, 1, -1), v.swapaxes(1, 2)))
    scores = jnp.matmul(q, k, preferred_element_type=jnp.float32) / math.sqrt(q.shape[-1])
    shares = jnp.exp(scores - jax.lax.stop_gradient(scores.max(axis=-1, keepdims=True)))
    mixed = jnp.matmul(shares.astype(v.dtype), v, preferred_element_type=jnp.float32)
    return (mixed / shares.sum(axis=-1, keepdims=True)).swapaxes(1, 2).astype(v.dtype)


def linear(values: Array, weights: Weights, name: str, dtype: Any) -> Array:
    # An accelerator is held up by writing the results, and a CPU would be by narrowing them.
    results = jnp.float32 if current_platform() == "cpu" else dtype
    rows = values.reshape(-1, values.shape[-1]).astype(dtype)
    kernel = unpacked(weights[f"{name}.kernel"]).astype(dtype)
    bias = weights[f"{name}.bias"].astype(results)
    product = jnp.dot(rows, kernel, preferred_element_type=results) + bias
    return product.reshape(*values.shape[:-1], -1)


def layer_norm(values: Array, weights: Weights, name: str) -> Array:
    centred = values - values.mean(axis=-1, keepdims=True)
    scale = jax.lax.rsqrt(jnp.square(centred).mean(axis=-1, keepdims=True) + 1e-6)
    return centred * scale * weights[f"{name}.scale"] + weights[f"{name}.bias"]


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
