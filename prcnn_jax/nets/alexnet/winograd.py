"""Convolution by Winograd's minimal filtering (Lavin and Gray, 2016), with its gradients.

A tile of 4 x 4 outputs costs (3 + k)^2 products in place of 16 k^2, all in matrix products. The
transforms magnify rounding errors, so the work is in float32.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, Shaped

from prcnn_jax.core.batches import pad_rows

type Maps = Float[Array, "b rows columns channels"]
type Kernel = Float[Array, "k k inputs outputs"]

TILE = 4
"""Outputs a side that are worked out together."""
_POINTS = (0, 1, -1, 2, -2, 0.5, -0.5)
_TILES_A_PIECE = 256
"""Enough rows for a fast product, and few enough that a piece's work stays in the cache."""


def _correlate(maps: Maps, kernel: Kernel, padding: int) -> Maps:
    """With a stride of 1, for kernels of side 3 or 5."""
    side, _, inputs, outputs = kernel.shape
    data, weights, results = _transforms(side)
    spectrum = _apply(weights, kernel.reshape(side**2, inputs, outputs))
    cells, origins, offsets = _tiled(maps, side, padding)

    def piece(origins: Int[Array, "tiles"]) -> Float[Array, "tiles places outputs"]:
        products = _apply(data, _cells_at(cells, origins + offsets)) @ spectrum
        return _apply(results, products).swapaxes(0, 1)

    tiles = jax.lax.map(piece, _in_pieces(origins, _TILES_A_PIECE)).reshape(-1, TILE, TILE, outputs)
    count, down, across = origins.shape
    tiles = tiles[: origins.size].reshape(count, down, across, TILE, TILE, outputs).swapaxes(2, 3)
    rows, columns = (n + 2 * padding - side + 1 for n in maps.shape[1:3])
    return tiles.reshape(count, down * TILE, across * TILE, outputs)[:, :rows, :columns]


def _kernel_gradient(maps: Maps, cotangent: Maps, side: int, padding: int) -> Kernel:
    """The transpose of `_correlate` as a function of its kernel."""
    inputs, outputs = maps.shape[-1], cotangent.shape[-1]
    data, weights, results = _transforms(side)
    cells, origins, offsets = _tiled(maps, side, padding)
    slopes, slope_origins, slope_offsets = _tiled(cotangent, 1, 0)

    def add(total: Array, piece: Any) -> tuple[Array, None]:
        origins, slope_origins, real = piece
        seen = _apply(data, _cells_at(cells, origins + offsets))
        sloped = _apply(results.T, _cells_at(slopes, slope_origins + slope_offsets) * real[:, None])
        return total + seen.mT @ sloped, None

    pieces = [
        _in_pieces(x, _TILES_A_PIECE)
        for x in (origins, slope_origins, np.ones(origins.size, np.float32))
    ]
    spectrum, _ = jax.lax.scan(add, jnp.zeros((len(data), inputs, outputs)), pieces)
    return _apply(weights.T, spectrum).reshape(side, side, inputs, outputs)


def _forwards(maps: Maps, kernel: Kernel, padding: int) -> tuple[Maps, Any]:
    return _correlate(maps, kernel, padding), (maps, kernel)


def _backwards(padding: int, inputs: Any, cotangent: Maps) -> tuple[Maps, Kernel]:
    maps, kernel = inputs
    return (
        _correlate(cotangent, kernel[::-1, ::-1].mT, len(kernel) - 1 - padding),
        _kernel_gradient(maps, cotangent, len(kernel), padding),
    )


correlate = jax.custom_vjp(_correlate, nondiff_argnums=(2,))
correlate.defvjp(_forwards, _backwards)


def _tiled(
    maps: Shaped[Array, "b rows columns c"], side: int, padding: int
) -> tuple[Shaped[Array, "cells c"], Int[np.ndarray, "b down across"], Int[np.ndarray, "places 1"]]:
    """The padded cells in one list, where each tile's square starts in it, and its offsets.

    `side` is the kernel's.
    """
    reach = [n + 2 * padding - side + 1 for n in maps.shape[1:3]]
    maps = jnp.pad(maps, [(0, 0), *((padding, padding + -n % TILE) for n in reach), (0, 0)])
    count, rows, columns, channels = maps.shape
    index = np.arange(count * rows * columns, dtype=np.int32).reshape(count, rows, columns)
    origins = index[:, : reach[0] : TILE, : reach[1] : TILE]
    offsets = index[0, : TILE + side - 1, : TILE + side - 1].reshape(-1, 1)
    return maps.reshape(-1, channels), origins, offsets


def _in_pieces(values: np.ndarray, most: int) -> Shaped[np.ndarray, "pieces size"]:
    """Equal pieces of at most `most`, padded with zeros."""
    # XLA inlines a loop of one turn, and then redoes the layer before for each tile that reads it.
    pieces = max(2, -(-values.size // most))
    return pad_rows(values.ravel(), pieces).reshape(pieces, -1)


def _cells_at(cells: Shaped[Array, "cells c"], index: Int[Array, "i j"]) -> Shaped[Array, "i j c"]:
    return cells.at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)


def _apply(transform: np.ndarray, values: Array) -> Array:
    return (transform @ values.reshape(len(values), -1)).reshape(-1, *values.shape[1:])


@functools.cache
def _transforms(side: int) -> tuple[np.ndarray, ...]:
    """Toom-Cook's matrices for the data, the weights and the results, over both axes at once."""
    size = TILE + side - 1

    def evaluation(terms: int) -> np.ndarray:
        at_infinity = np.eye(terms)[-1]
        return np.vstack([np.vander(_POINTS[: size - 1], terms, increasing=True), at_infinity])

    matrices = np.linalg.inv(evaluation(size)).T, evaluation(side), evaluation(TILE).T
    return tuple(np.kron(matrix, matrix).astype(np.float32) for matrix in matrices)
