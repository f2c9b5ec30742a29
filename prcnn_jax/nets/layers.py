"""AlexNet's layers. A CPU has a convolution of its own, in `cpu_convolution`."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

Maps = Float[Array, "b rows columns channels"]
Kernel = Float[Array, "k k inputs outputs"]
Correlate = Callable[[Maps, Kernel, int, Any], Maps]

TILE = 4
"""Outputs a side that Winograd's method works out together."""


class Affine(nnx.Module):
    """The weights of one layer, with the outputs on the kernel's last axis."""

    def __init__(self, kernel: Any, bias: Any) -> None:
        self.kernel = nnx.Param(kernel)
        self.bias = nnx.Param(bias)

    def __call__(self, inputs: Float[Array, "b i"], dtype: Any) -> Float[Array, "b o"]:
        kernel = jnp.asarray(self.kernel.get_value(), dtype)
        return (
            jnp.dot(inputs.astype(dtype), kernel, preferred_element_type=jnp.float32)
            + self.bias.get_value()
        )


def correlate(maps: Maps, kernel: Kernel, padding: int, dtype: Any) -> Maps:
    """A convolution with a stride of 1. The kernel's inputs set the number of groups."""
    return jax.lax.conv_general_dilated(
        maps.astype(dtype),
        kernel.astype(dtype),
        (1, 1),
        [(padding, padding)] * 2,
        dimension_numbers=("NHWC", "HWIO", "NHWC"),
        feature_group_count=maps.shape[-1] // kernel.shape[2],
    )


def strided(
    method: Correlate, stride: int, maps: Maps, kernel: Kernel, padding: int, dtype: Any
) -> Maps:
    """A strided convolution as a plain one, over blocks of pixels moved into the channels.

    Three channels would leave most of a vector unit or a tensor core idle.
    """

    def folded(values: Array, before: int, rows: int, columns: int) -> Array:
        after = rows * stride - values.shape[1], columns * stride - values.shape[2]
        edges = [(0, 0, 0), *((before, n - before, 0) for n in after), (0, 0, 0)]
        values = jax.lax.pad(values.astype(jnp.float32), 0.0, edges)
        return jax.lax.collapse(
            values.reshape(len(values), rows, stride, columns, -1).swapaxes(2, 3), 3
        )

    side = -(-len(kernel) // stride)
    reach = [(n + 2 * padding - len(kernel)) // stride + 1 for n in maps.shape[1:3]]
    # Whole tiles, or XLA would fuse a CPU's further padding into the fold and not vectorise it.
    rows, columns = (n + -n % TILE + side - 1 for n in reach)
    kernel = jnp.moveaxis(folded(jnp.moveaxis(kernel, -1, 0), 0, side, side), 0, -1)
    return method(folded(maps, padding, rows, columns), kernel, 0, dtype)[:, : reach[0], : reach[1]]


def normalise_locally(maps: Maps) -> Maps:
    """Caffe's local response normalisation: size 5, alpha 1e-4, beta 0.75."""
    maps = maps.astype(jnp.float32)
    squares = jnp.pad(maps**2, [(0, 0), (0, 0), (0, 0), (2, 2)])
    energy = 1 + 1e-4 / 5 * sum(squares[..., i : i + maps.shape[-1]] for i in range(5))
    return maps * jax.lax.rsqrt(energy * jnp.sqrt(energy))
