"""Features of many boxes, sampled from a few feature maps of the whole photo."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from prcnn_jax.core.boxes import area
from prcnn_jax.ops.warp import bin_centres, sample_bilinear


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
    zooms = jnp.asarray(scales, jnp.float32)
    size = jnp.sqrt(jnp.maximum(area(boxes), 1e-6))
    level = jnp.abs(jnp.log(size[:, None] * zooms / crop_size)).argmin(axis=1)
    on_map = (boxes * zooms[level, None] - first) / stride
    x, y = jax.vmap(lambda box: bin_centres(box, cells), out_axes=1)(on_map)

    # The maps lie one under another, a row of zeros apart, so that a box reads only its own.
    width = max(one.shape[1] for one in maps)
    sheet = jnp.concatenate(
        [jnp.pad(one, ((0, 1), (0, width - one.shape[1]), (0, 0))) for one in maps]
    )
    heights = jnp.array([len(one) for one in maps])
    tops = jnp.cumsum(heights + 1) - heights - 1
    y = jnp.clip(y, -1, heights[level, None]) + tops[level, None]
    return sample_bilinear(sheet, jnp.zeros_like(sheet[0, 0]), jnp.stack([x, y], axis=1))
