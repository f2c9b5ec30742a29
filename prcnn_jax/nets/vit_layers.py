"""The layers of a vision transformer. Products take `dtype`; sums and results are float32."""

import math
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

Weights = Mapping[str, Array]


def block(
    tokens: Float[Array, "b t c"], weights: Weights, heads: int, dtype: Any
) -> Float[Array, "b t c"]:
    qkv = linear(layer_norm(tokens, weights, "norm1"), weights, "qkv", dtype).astype(dtype)
    q, k, v = jnp.unstack(qkv.reshape(*tokens.shape[:2], 3, heads, -1), axis=2)
    attended = attention(q, k, v).reshape(tokens.shape)
    tokens += weights["mix.gain"] * linear(attended, weights, "mix", dtype)
    hidden = linear(layer_norm(tokens, weights, "norm2"), weights, "up", dtype)
    hidden = jax.nn.gelu(hidden, approximate=False)
    return tokens + weights["down.gain"] * linear(hidden, weights, "down", dtype)


def attention(q: Array, k: Array, v: Array) -> Array:
    q, k, v = (x.swapaxes(1, 2) for x in (q, k, v))
    scores = jnp.einsum("bhqd,bhkd->bhqk", q, k, preferred_element_type=jnp.float32)
    shares = jax.nn.softmax(scores / math.sqrt(q.shape[-1])).astype(v.dtype)
    return jnp.matmul(shares, v, preferred_element_type=jnp.float32).swapaxes(1, 2)


def linear(values: Array, weights: Weights, name: str, dtype: Any) -> Array:
    rows = values.reshape(-1, values.shape[-1]).astype(dtype)
    kernel = weights[f"{name}.kernel"].astype(dtype)
    product = jnp.dot(rows, kernel, preferred_element_type=jnp.float32) + weights[f"{name}.bias"]
    return product.reshape(*values.shape[:-1], -1)


def layer_norm(values: Array, weights: Weights, name: str) -> Array:
    centred = values - values.mean(axis=-1, keepdims=True)
    scale = jax.lax.rsqrt(jnp.square(centred).mean(axis=-1, keepdims=True) + 1e-6)
    return centred * scale * weights[f"{name}.scale"] + weights[f"{name}.bias"]


def resize_positions(
    positions: Float[Array, "cells c"], rows: int, columns: int
) -> Float[Array, "rows columns c"]:
    side = math.isqrt(len(positions))
    square = positions.reshape(side, side, -1)
    down, across = _bicubic(side, rows), _bicubic(side, columns)
    return jnp.einsum("ry,yxc,sx->rsc", down, square, across, precision="highest")


def _bicubic(source: int, target: int) -> Float[np.ndarray, "target source"]:
    """PyTorch's bicubic weights, which DINOv2 was trained with; `jax.image` has another kernel."""
    centres = (np.arange(target)[:, None] + 0.5) * source / target - 0.5
    taps = np.floor(centres) + np.arange(-1, 3)
    x, a = np.abs(taps - centres), -0.75
    shares = np.where(x <= 1, ((a + 2) * x - (a + 3)) * x * x + 1, a * (((x - 5) * x + 8) * x - 4))
    chosen = taps.clip(0, source - 1)[..., None] == np.arange(source)
    return (shares[..., None] * chosen).sum(axis=1).astype(np.float32)
