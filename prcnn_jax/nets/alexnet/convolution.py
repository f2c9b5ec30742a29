"""The convolution inside AlexNet's `nn.Conv` layers: XLA's own, or on a CPU Winograd's."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array

from prcnn_jax.core.hardware import for_platform
from prcnn_jax.nets.alexnet import winograd
from prcnn_jax.nets.alexnet.winograd import TILE, Kernel, Maps


def round_operands(*operands: Any, dtype: Any = None, inexact: bool = True) -> list[Any]:
    """On a CPU, weights that are being trained stay float32 and so take Winograd's method."""
    _, kernel, _ = operands
    dtype = for_platform(cpu=kernel.dtype, accelerator=dtype)
    return [jnp.asarray(operand, dtype) for operand in operands]


def convolve(
    maps: Maps, kernel: Kernel, strides: Sequence[int], padding: Any, **settings: Any
) -> Maps:
    """`jax.lax.conv_general_dilated`, for square kernels with equal padding on all sides."""
    stride, edge = strides[0], padding[0][0]
    reach = [(n + 2 * edge - len(kernel)) // stride + 1 for n in maps.shape[1:3]]
    if stride > 1:
        (maps, kernel), edge = _space_to_depth(maps, kernel, stride, edge, reach), 0
    if for_platform(cpu=kernel.dtype == jnp.float32, accelerator=False):
        groups = settings["feature_group_count"]
        pairs = zip(jnp.split(maps, groups, -1), jnp.split(kernel, groups, -1), strict=True)
        result = jnp.concatenate([winograd.correlate(*pair, edge) for pair in pairs], -1)
    else:
        result = jax.lax.conv_general_dilated(maps, kernel, (1, 1), [(edge, edge)] * 2, **settings)
    return result[:, : reach[0], : reach[1]]


def _space_to_depth(
    maps: Maps, kernel: Kernel, stride: int, edge: int, reach: Sequence[int]
) -> tuple[Maps, Kernel]:
    """Operands for a stride of 1, with blocks of pixels moved into the channels.

    Three channels would leave most of a vector unit or a tensor core idle.
    """

    def folded(values: Array, before: int, rows: int, columns: int) -> Array:
        after = rows * stride - values.shape[1], columns * stride - values.shape[2]
        edges = [(0, 0, 0), *((before, n - before, 0) for n in after), (0, 0, 0)]
        values = jax.lax.pad(values, jnp.zeros((), values.dtype), edges)
        return jax.lax.collapse(
            values.reshape(len(values), rows, stride, columns, -1).swapaxes(2, 3), 3
        )

    side = -(-len(kernel) // stride)
    # Whole tiles, or XLA would fuse Winograd's further padding into the fold and not vectorise it.
    rows, columns = (n + -n % TILE + side - 1 for n in reach)
    kernel = jnp.moveaxis(folded(jnp.moveaxis(kernel, -1, 0), 0, side, side), 0, -1)
    return folded(maps, edge, rows, columns), kernel
