"""AlexNet's layers in their plain form, which accelerators run; see also `cpu_layers`."""

from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

Maps = Float[Array, "b rows columns channels"]
Kernel = Float[Array, "k k inputs outputs"]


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


def convolve(maps: Maps, kernel: Kernel, stride: int, padding: int, dtype: Any) -> Maps:
    return jax.lax.conv_general_dilated(
        maps.astype(dtype),
        kernel.astype(dtype),
        (stride, stride),
        [(padding, padding)] * 2,
        dimension_numbers=("NHWC", "HWIO", "NHWC"),
        feature_group_count=maps.shape[-1] // kernel.shape[2],
    )


def max_pool(maps: Maps) -> Maps:
    return nnx.max_pool(maps, (3, 3), (2, 2))


def normalise_locally(maps: Maps) -> Maps:
    """Caffe's local response normalisation: size 5, alpha 1e-4, beta 0.75."""
    maps = maps.astype(jnp.float32)
    squares = jnp.pad(maps**2, [(0, 0), (0, 0), (0, 0), (2, 2)])
    energy = 1 + 1e-4 / 5 * sum(squares[..., i : i + maps.shape[-1]] for i in range(5))
    return maps * jax.lax.rsqrt(energy * jnp.sqrt(energy))
