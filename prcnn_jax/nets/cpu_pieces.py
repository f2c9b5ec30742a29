"""Running AlexNet on a CPU a piece at a time.

Working memory that is reused stays in the cache, and fresh memory costs a page fault every 4 KB,
which can take longer than the arithmetic.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from prcnn_jax.nets.layers import Maps

PIXELS_A_PIECE = 4 * 227**2
_FEWEST_ROWS = 12


def is_small(pixels: Maps) -> bool:
    """Whether one image is about a piece, or less."""
    return pixels.shape[1] * pixels.shape[2] <= 1.25 * PIXELS_A_PIECE


def in_bands(function: Callable[[Maps], Maps], pixels: Maps, stride: int, fringe: int) -> Maps:
    """`function(pixels)`, for a large image a band of rows at a time.

    `function` gives a row every `stride` pixels, and its padding reaches `fringe` rows in.
    """
    _, height, width, _ = pixels.shape
    if is_small(pixels):
        return function(pixels)
    rows = jax.eval_shape(function, pixels).shape[1]
    inner = rows - 2 * fringe
    count = -(-inner // max(_FEWEST_ROWS, PIXELS_A_PIECE // (width * stride) - 2 * fringe))
    if count < 2:
        return function(pixels)
    step = -(-inner // count)
    starts = np.minimum(step * np.arange(count), inner - step)

    def band(start: jax.Array) -> Maps:
        size = height - stride * (inner - step)
        return function(jax.lax.dynamic_slice_in_dim(pixels, stride * start, size, 1))

    bands = jax.lax.map(band, starts)
    ends = [0, *(starts[:-1] + step + fringe), rows]
    kept = [bands[i, :, ends[i] - start : ends[i + 1] - start] for i, start in enumerate(starts)]
    return jnp.concatenate(kept, axis=1)


def in_groups(function: Callable[[Maps], Maps], pixels: Maps) -> Maps:
    """`function(pixels)`, a few small images or one large one at a time."""
    count, height, width, _ = pixels.shape
    groups = -(-count // max(1, PIXELS_A_PIECE // (height * width)))
    if groups <= 1:
        return function(pixels)
    pixels = jnp.pad(pixels, [(0, -count % groups), (0, 0), (0, 0), (0, 0)])
    results = jax.lax.map(function, pixels.reshape(groups, -1, *pixels.shape[1:]))
    return jax.lax.collapse(results, 0, 2)[:count]
