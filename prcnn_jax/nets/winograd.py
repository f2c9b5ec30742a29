"""Convolution by Winograd's minimal filtering (Lavin and Gray, 2016), with its gradients.

XLA's CPU convolutions are slow, their gradients very slow, and its matrix products fast. Here a
tile of 4 x 4 outputs costs (3 + k)^2 products in place of 16 k^2, all in matrix products. The
transforms magnify rounding errors, so the work is in float32.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from prcnn_jax.nets.layers import Kernel, Maps
from prcnn_jax.nets.tiling import cells_at, in_pieces, tiled

TILE = 4
_POINTS = (0, 1, -1, 2, -2, 0.5, -0.5)
_TILES_A_PIECE = 256
"""Enough rows for a fast product, and few enough that a piece's work stays in the cache."""


def correlate(maps: Maps, kernel: Kernel, padding: int) -> Maps:
    """With a stride of 1, for kernels of side 3 or 5."""
    side, _, inputs, outputs = kernel.shape
    data, weights, results = _transforms(side)
    spectrum = _apply(weights, kernel.reshape(side**2, inputs, outputs))
    cells, origins, offsets = tiled(maps, side, padding, TILE)

    def piece(origins: Int[Array, "tiles"]) -> Float[Array, "tiles places outputs"]:
        products = _apply(data, cells_at(cells, origins + offsets)) @ spectrum
        return _apply(results, products).swapaxes(0, 1)

    tiles = jax.lax.map(piece, in_pieces(origins, _TILES_A_PIECE)).reshape(-1, TILE, TILE, outputs)
    count, down, across = origins.shape
    tiles = tiles[: origins.size].reshape(count, down, across, TILE, TILE, outputs).swapaxes(2, 3)
    rows, columns = (n + 2 * padding - side + 1 for n in maps.shape[1:3])
    return tiles.reshape(count, down * TILE, across * TILE, outputs)[:, :rows, :columns]


def kernel_gradient(maps: Maps, cotangent: Maps, side: int, padding: int) -> Kernel:
    """The transpose of `correlate` as a function of its kernel."""
    inputs, outputs = maps.shape[-1], cotangent.shape[-1]
    data, weights, results = _transforms(side)
    cells, origins, offsets = tiled(maps, side, padding, TILE)
    blame, blame_origins, blame_offsets = tiled(cotangent, 1, 0, TILE)

    def add(total: Array, piece: Any) -> tuple[Array, None]:
        origins, blame_origins, real = piece
        seen = _apply(data, cells_at(cells, origins + offsets))
        blamed = _apply(results.T, cells_at(blame, blame_origins + blame_offsets) * real[:, None])
        return total + seen.mT @ blamed, None

    pieces = [
        in_pieces(x, _TILES_A_PIECE)
        for x in (origins, blame_origins, np.ones(origins.size, np.float32))
    ]
    spectrum, _ = jax.lax.scan(add, jnp.zeros((len(data), inputs, outputs)), pieces)
    return _apply(weights.T, spectrum).reshape(side, side, inputs, outputs)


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
