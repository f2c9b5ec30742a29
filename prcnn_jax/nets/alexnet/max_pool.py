"""AlexNet's pooling, 3 x 3 with a stride of 2, and a gradient that is faster than XLA's own."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from prcnn_jax.nets.alexnet.winograd import Maps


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
    # Not `== best`: XLA may work the cells out again, with another rounding.
    top = jnp.full_like(best, -jnp.inf)
    for i, j in np.ndindex(3, 3):
        end = count, i + 2 * rows - 1, j + 2 * columns - 1, channels
        cells = jax.lax.slice(maps, (0, i, j, 0), end, (1, 2, 2, 1))
        place, top = jnp.where(cells > top, 3 * i + j, place), jnp.maximum(cells, top)
    return best, (place, jnp.zeros((*maps.shape[1:3], 0)))


def _pool_backwards(saved: Any, cotangent: Maps) -> tuple[Maps]:
    """Each 2 x 2 block of cells asks the four windows that touch it, so nothing is scattered."""
    place, outline = saved
    edges = [(0, 0), (1, 1), (1, 1), (0, 0)]
    place, cotangent = jnp.pad(place, edges), jnp.pad(cotangent, edges)
    count, rows, columns, channels = place.shape
    places = np.pad(np.arange(9, dtype=np.int8).reshape(3, 3), (0, 1), constant_values=-1)
    blocks = jnp.zeros((), cotangent.dtype)
    for i, j in np.ndindex(2, 2):
        window = np.s_[:, 1 - i : rows - i, None, 1 - j : columns - j, None]
        own = places[2 * i : 2 * i + 2, None, 2 * j : 2 * j + 2, None]
        blocks += jnp.where(place[window] == own, cotangent[window], 0)
    cells = blocks.reshape(count, 2 * rows - 2, 2 * columns - 2, channels)
    return (cells[:, : outline.shape[0], : outline.shape[1]],)


max_pool.defvjp(_pool_forwards, _pool_backwards)
