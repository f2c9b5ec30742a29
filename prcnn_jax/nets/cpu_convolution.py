"""Convolution as XLA's CPU backend runs it quickly, forwards and backwards.

That backend has no bfloat16 convolution, and its gradients of convolutions are very slow.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from prcnn_jax.nets import winograd
from prcnn_jax.nets.layers import Kernel, Maps
from prcnn_jax.ops.fusion import stored

_PATCH_VALUES_AT_ONCE = 6 << 20


def by_winograd(maps: Maps, kernel: Kernel, padding: int, dtype: Any) -> Maps:
    """As `layers.correlate`, but in float32 whatever `dtype` is."""
    return _each_group(_winograd, maps, kernel, padding)


def by_patches(maps: Maps, kernel: Kernel, padding: int, dtype: Any) -> Maps:
    """As `layers.correlate` in bfloat16, but with a float32 result and no gradient."""
    return _each_group(_patch_products, maps, kernel, padding)


def _each_group(method: Callable[..., Maps], maps: Maps, kernel: Kernel, padding: int) -> Maps:
    groups = maps.shape[-1] // kernel.shape[2]
    kernels = jnp.split(kernel.astype(jnp.float32), groups, -1)
    pairs = zip(jnp.split(maps, groups, -1), kernels, strict=True)
    return jnp.concatenate([method(*pair, padding) for pair in pairs], -1)


def _forwards(maps: Maps, kernel: Kernel, padding: int) -> tuple[Maps, Any]:
    return winograd.correlate(maps, kernel, padding), (maps, kernel)


def _backwards(padding: int, inputs: Any, cotangent: Maps) -> tuple[Maps, Kernel]:
    maps, kernel = inputs
    return (
        winograd.correlate(cotangent, kernel[::-1, ::-1].mT, len(kernel) - 1 - padding),
        winograd.kernel_gradient(maps, cotangent, len(kernel), padding),
    )


_winograd = jax.custom_vjp(winograd.correlate, nondiff_argnums=(2,))
_winograd.defvjp(_forwards, _backwards)


def _patch_products(maps: Maps, kernel: Kernel, padding: int) -> Maps:
    """Patches times a matrix, in bfloat16. They move as integers, which XLA does not widen."""
    side, matrix = len(kernel), jax.lax.collapse(kernel, 0, 3).astype(jnp.bfloat16)
    rows, columns = (n + 2 * padding - side + 1 for n in maps.shape[1:3])
    bands = min(rows, -(-len(maps) * rows * columns * len(matrix) // _PATCH_VALUES_AT_ONCE))
    height = -(-rows // bands)
    edges = [(0, 0), (padding, padding + bands * height - rows), (padding, padding), (0, 0)]
    bits = jnp.pad(jax.lax.bitcast_convert_type(maps.astype(jnp.bfloat16), jnp.uint16), edges)

    def band(top: Array) -> Maps:
        cells = stored(jax.lax.dynamic_slice_in_dim(bits, top, height + side - 1, axis=1))
        shifted = [cells[:, i : i + height, j : j + columns] for i, j in np.ndindex(side, side)]
        patches = jax.lax.bitcast_convert_type(jnp.concatenate(shifted, -1), jnp.bfloat16)
        products = jnp.dot(patches.reshape(-1, len(matrix)), matrix, preferred_element_type="f4")
        return products.reshape(len(maps), height, columns, -1)

    products = jax.lax.map(band, height * np.arange(bands, dtype=np.uint32))
    return jax.lax.collapse(products.swapaxes(0, 1), 1, 3)[:, :rows]
