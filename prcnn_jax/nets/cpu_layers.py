"""Convolution and pooling as XLA's CPU backend runs them quickly, forwards and backwards."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from prcnn_jax.nets import winograd
from prcnn_jax.nets.layers import Kernel, Maps
from prcnn_jax.nets.tiling import cells_at, in_pieces, tiled

_MANY_CHANNELS = 128
_PATCHES_A_PIECE = 768


def convolve(maps: Maps, kernel: Kernel, stride: int, padding: int, dtype: Any) -> Maps:
    """The result is float32, and so are the products wherever that is faster than `dtype`."""
    kernel = kernel.astype(jnp.float32)
    if stride > 1:
        reach = [(n + 2 * padding - len(kernel)) // stride + 1 for n in maps.shape[1:3]]
        # Whole tiles, or XLA would fuse a second padding into the fold and not vectorise it.
        tiles = [n + -n % winograd.TILE for n in reach]
        folded = _fold_stride(maps, kernel, stride, padding, tiles)
        return convolve(*folded, 1, 0, dtype)[:, : reach[0], : reach[1]]
    groups = maps.shape[-1] // kernel.shape[2]
    pairs = zip(jnp.split(maps, groups, -1), jnp.split(kernel, groups, -1), strict=True)
    return jnp.concatenate([_correlate(*pair, padding, dtype) for pair in pairs], -1)


@jax.custom_vjp
def max_pool(maps: Maps) -> Maps:
    """Over rows, then columns: several times faster than a reduction over windows."""
    rows = jnp.maximum(jnp.maximum(maps[:, :-2:2], maps[:, 1:-1:2]), maps[:, 2::2])
    return jnp.maximum(jnp.maximum(rows[:, :, :-2:2], rows[:, :, 1:-1:2]), rows[:, :, 2::2])


def _pool_forwards(maps: Maps) -> tuple[Maps, Any]:
    """Also notes the first of each window's nine places that holds its maximum."""
    best = max_pool(maps)
    count, rows, columns, channels = best.shape
    place = jnp.zeros(best.shape, jnp.int8)
    for i, j in reversed(list(np.ndindex(3, 3))):
        end = count, i + 2 * rows - 1, j + 2 * columns - 1, channels
        cells = jax.lax.slice(maps, (0, i, j, 0), end, (1, 2, 2, 1))
        place = jnp.where(cells == best, 3 * i + j, place)
    return best, (place, jnp.zeros((*maps.shape[1:3], 0)))


def _pool_backwards(saved: Any, cotangent: Maps) -> tuple[Maps]:
    """Each 2 x 2 block of cells asks the four windows that touch it, so nothing is scattered."""
    place, outline = saved
    edges = [(0, 0), (1, 1), (1, 1), (0, 0)]
    place, cotangent = jnp.pad(place, edges), jnp.pad(cotangent, edges)
    count, rows, columns, channels = place.shape
    places = np.pad(np.arange(9, dtype=np.int8).reshape(3, 3), (0, 1), constant_values=-1)
    blocks = jnp.zeros(())
    for i, j in np.ndindex(2, 2):
        window = np.s_[:, 1 - i : rows - i, None, 1 - j : columns - j, None]
        own = places[2 * i : 2 * i + 2, None, 2 * j : 2 * j + 2, None]
        blocks += jnp.where(place[window] == own, cotangent[window], 0)
    cells = blocks.reshape(count, 2 * rows - 2, 2 * columns - 2, channels)
    return (cells[:, : outline.shape[0], : outline.shape[1]],)


max_pool.defvjp(_pool_forwards, _pool_backwards)


def _fold_stride(
    maps: Maps, kernel: Kernel, stride: int, padding: int, outputs: list[int]
) -> tuple[Maps, Kernel]:
    """The same convolution with a stride of 1, over blocks of pixels moved into the channels."""

    def folded(values: Array, before: int, rows: int, columns: int) -> Array:
        after = rows * stride - values.shape[1], columns * stride - values.shape[2]
        edges = [(0, 0, 0), *((before, n - before, 0) for n in after), (0, 0, 0)]
        values = jax.lax.pad(values, 0.0, edges).reshape(len(values), rows, stride, columns, -1)
        return jax.lax.collapse(values.swapaxes(2, 3), 3)

    side = -(-len(kernel) // stride)
    rows, columns = (n + side - 1 for n in outputs)
    kernel = jnp.moveaxis(folded(jnp.moveaxis(kernel, -1, 0), 0, side, side), 0, -1)
    return folded(maps, padding, rows, columns), kernel


def _patch_products(maps: Maps, kernel: Kernel, padding: int) -> Maps:
    """Patches times a matrix, in bfloat16. They move as integers, which XLA does not widen."""
    bits = jax.lax.bitcast_convert_type(maps.astype(jnp.bfloat16), jnp.uint16)
    cells, origins, offsets = tiled(bits, len(kernel), padding, 1)
    matrix = jax.lax.collapse(kernel, 0, 3).astype(jnp.bfloat16)

    def piece(origins: Array) -> Array:
        patches = jax.lax.collapse(cells_at(cells, origins[:, None] + offsets.T), 1)
        patches = jax.lax.bitcast_convert_type(patches, jnp.bfloat16)
        return jnp.dot(patches, matrix, preferred_element_type=jnp.float32)

    products = jax.lax.collapse(jax.lax.map(piece, in_pieces(origins, _PATCHES_A_PIECE)), 0, 2)
    return products[: origins.size].reshape(*origins.shape, -1)


@functools.partial(jax.custom_vjp, nondiff_argnums=(2, 3))
def _correlate(maps: Maps, kernel: Kernel, padding: int, dtype: Any) -> Maps:
    if dtype == jnp.bfloat16 and len(kernel) == 3 and maps.shape[-1] >= _MANY_CHANNELS:
        return _patch_products(maps, kernel, padding)
    return winograd.correlate(maps, kernel, padding)


def _correlate_forwards(maps: Maps, kernel: Kernel, padding: int, dtype: Any) -> tuple[Maps, Any]:
    return _correlate(maps, kernel, padding, dtype), (maps, kernel)


def _correlate_backwards(
    padding: int, dtype: Any, inputs: Any, cotangent: Maps
) -> tuple[Maps, Kernel]:
    maps, kernel = inputs
    return (
        _correlate(cotangent, kernel[::-1, ::-1].mT, len(kernel) - 1 - padding, dtype),
        winograd.kernel_gradient(maps, cotangent, len(kernel), padding),
    )


_correlate.defvjp(_correlate_forwards, _correlate_backwards)
