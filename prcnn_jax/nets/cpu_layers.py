"""Convolution and pooling as XLA's CPU backend runs them quickly, forwards and backwards."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from prcnn_jax.nets import layers, winograd
from prcnn_jax.nets.layers import Kernel, Maps


def convolve(maps: Maps, kernel: Kernel, stride: int, padding: int, dtype: Any) -> Maps:
    """In float32 whatever `dtype` is, since that is no slower."""
    kernel = kernel.astype(jnp.float32)
    if stride > 1:
        maps, kernel, padding = *_fold_stride(maps, kernel, stride, padding), 0
    groups = maps.shape[-1] // kernel.shape[2]
    pairs = zip(jnp.split(maps, groups, -1), jnp.split(kernel, groups, -1), strict=True)
    return jnp.concatenate([_correlate(*pair, padding) for pair in pairs], -1)


@jax.custom_vjp
def max_pool(maps: Maps) -> Maps:
    return layers.max_pool(maps)


def _pool_forwards(maps: Maps) -> tuple[Maps, Any]:
    """Also notes the first of each window's nine places that holds its maximum."""
    best = layers.max_pool(maps)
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


def in_groups(function: Callable[[Array], Array], maps: Maps, cells: int) -> Array:
    """A few maps at a time, so that their working memory is reused and stays in the cache."""
    count, rows, columns, _ = maps.shape
    most = max(1, cells // (rows * columns))
    if count <= most:
        return function(maps)
    groups = -(-count // most)
    maps = jnp.pad(maps, [(0, -count % groups), (0, 0), (0, 0), (0, 0)])
    results = jax.lax.map(function, maps.reshape(groups, -1, *maps.shape[1:]))
    return jax.lax.collapse(results, 0, 2)[:count]


def _fold_stride(maps: Maps, kernel: Kernel, stride: int, padding: int) -> tuple[Maps, Kernel]:
    """The same convolution with a stride of 1, over blocks of pixels moved into the channels."""

    def folded(values: Array, before: int, rows: int, columns: int) -> Array:
        after = rows * stride - values.shape[1], columns * stride - values.shape[2]
        edges = [(0, 0, 0), *((before, n - before, 0) for n in after), (0, 0, 0)]
        values = jax.lax.pad(values, 0.0, edges).reshape(len(values), rows, stride, columns, -1)
        return jax.lax.collapse(values.swapaxes(2, 3), 3)

    side = -(-len(kernel) // stride)
    rows, columns = ((n + 2 * padding - len(kernel)) // stride + side for n in maps.shape[1:3])
    kernel = jnp.moveaxis(folded(jnp.moveaxis(kernel, -1, 0), 0, side, side), 0, -1)
    return folded(maps, padding, rows, columns), kernel


@functools.partial(jax.custom_vjp, nondiff_argnums=(2,))
def _correlate(maps: Maps, kernel: Kernel, padding: int) -> Maps:
    return winograd.correlate(maps, kernel, padding)


def _correlate_forwards(maps: Maps, kernel: Kernel, padding: int) -> tuple[Maps, Any]:
    return _correlate(maps, kernel, padding), (maps, kernel)


def _correlate_backwards(padding: int, inputs: Any, cotangent: Maps) -> tuple[Maps, Kernel]:
    maps, kernel = inputs
    return (
        _correlate(cotangent, kernel[::-1, ::-1].mT, len(kernel) - 1 - padding),
        winograd.kernel_gradient(maps, cotangent, len(kernel), padding),
    )


_correlate.defvjp(_correlate_forwards, _correlate_backwards)
