"""Features of many boxes, sampled from a few feature maps of the whole photo."""

import functools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from prcnn_jax.core.boxes import area
from prcnn_jax.ops.warp import cell_centres, linear_taps


def pool(
    maps: Sequence[Float[Array, "_ _ c"]],
    scales: Sequence[float | int],
    grid: tuple[float | int, float | int],
    boxes: Float[Array, "n 4"],
    cells: int,
    crop_size: int,
) -> Float[Array, "n cells cells c"]:
    """Sample each box bilinearly at the centres of `cells` x `cells` bins; zero outside the map.

    `maps[i]` is of the photo enlarged by `scales[i]`, with cell `j` centred on pixel coordinate
    first + j * stride, where `grid` is (first, stride). A box takes the scale that brings the
    side of a square of its area nearest, by ratio, to `crop_size`.
    """
    first, stride = grid
    # One table of all the maps' cells lets each box read its own scale only.
    table = jnp.concatenate([level.reshape(-1, level.shape[-1]) for level in maps])
    shapes = np.array([level.shape[:2] for level in maps], np.int32)
    starts = np.cumsum(shapes.prod(1)) - shapes.prod(1)
    zooms = jnp.asarray(scales, jnp.float32)

    def sample(box: Array) -> Array:
        size = jnp.sqrt(jnp.maximum(area(box), 1e-6))
        level = jnp.argmin(jnp.abs(jnp.log(size * zooms / crop_size)))
        height, width = jnp.asarray(shapes)[level]
        on_map = (box * zooms[level] - first) / stride
        terms = [
            table[jnp.asarray(starts)[level] + y[:, None] * width + x]
            * (down[:, None] * across)[..., None]
            for y, down in linear_taps(cell_centres(on_map[1::2], cells), height)
            for x, across in linear_taps(cell_centres(on_map[::2], cells), width)
        ]
        return functools.reduce(jnp.add, terms)

    return jax.vmap(sample)(boxes)
