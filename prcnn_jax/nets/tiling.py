"""Reading a convolution's overlapping squares out of its input, a piece at a time."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int, Shaped


def tiled(
    maps: Shaped[Array, "b rows columns c"], side: int, padding: int, tile: int
) -> tuple[Shaped[Array, "cells c"], Int[np.ndarray, "b down across"], Int[np.ndarray, "places 1"]]:
    """The padded cells in one list, where each tile's square starts in it, and its offsets.

    A tile is `tile` outputs a side, of a kernel of `side`.
    """
    reach = [n + 2 * padding - side + 1 for n in maps.shape[1:3]]
    maps = jnp.pad(maps, [(0, 0), *((padding, padding + -n % tile) for n in reach), (0, 0)])
    count, rows, columns, channels = maps.shape
    index = np.arange(count * rows * columns, dtype=np.int32).reshape(count, rows, columns)
    origins = index[:, : reach[0] : tile, : reach[1] : tile]
    offsets = index[0, : tile + side - 1, : tile + side - 1].reshape(-1, 1)
    return maps.reshape(-1, channels), origins, offsets


def in_pieces(values: np.ndarray, most: int) -> Shaped[np.ndarray, "pieces size"]:
    """Equal pieces of at most `most`, padded with zeros."""
    # XLA inlines a loop of one turn, and then redoes the layer before for each tile that reads it.
    pieces = max(2, -(-values.size // most))
    return np.pad(values.ravel(), (0, -values.size % pieces)).reshape(pieces, -1)


def cells_at(cells: Shaped[Array, "cells c"], index: Int[Array, "i j"]) -> Shaped[Array, "i j c"]:
    return cells.at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)
