"""Our convolutions and pooling against XLA's own, and their derivatives."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

from prcnn_jax.nets import cpu_convolution, cpu_pieces, layers
from prcnn_jax.nets.max_pool import max_pool

RANDOM = np.random.default_rng(0)


def plain(maps, kernel, stride, padding):
    return jax.lax.conv_general_dilated(
        maps,
        kernel,
        (stride, stride),
        [(padding, padding)] * 2,
        dimension_numbers=("NHWC", "HWIO", "NHWC"),
        feature_group_count=maps.shape[-1] // kernel.shape[2],
    )


def assert_same_with_gradients(ours, theirs, *inputs):
    # Small whole numbers, which bfloat16 does not round.
    cotangent = np.float32(RANDOM.integers(-9, 9, jax.eval_shape(theirs, *inputs).shape))

    def both(function, *inputs):
        result, backwards = jax.vjp(function, *inputs)
        return result, *backwards(cotangent)

    answers = (jax.jit(both, static_argnums=0)(function, *inputs) for function in (ours, theirs))
    for found, expected in zip(*answers, strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-4 * np.abs(expected).max())


@pytest.mark.parametrize(
    ("method", "dtype", "maps", "kernel", "stride", "padding"),
    [
        (cpu_convolution.correlate, jnp.float32, (1, 1, 2, 4), (3, 3, 4, 5), 1, 1),
        (cpu_convolution.correlate, jnp.float32, (3, 50, 57, 6), (5, 5, 3, 4), 1, 2),
        (cpu_convolution.correlate, jnp.float32, (2, 41, 70, 3), (11, 11, 3, 4), 4, 2),
        (cpu_convolution.correlate, jnp.bfloat16, (3, 11, 7, 128), (3, 3, 128, 4), 1, 1),
        (layers.correlate, jnp.float32, (2, 41, 70, 3), (11, 11, 3, 4), 4, 0),
    ],
)
def test_convolution(monkeypatch, method, dtype, maps, kernel, stride, padding):
    monkeypatch.setattr(cpu_convolution, "_PATCH_VALUES_AT_ONCE", 100_000)
    if stride > 1:
        method = functools.partial(layers.strided, method, stride)
    assert_same_with_gradients(
        lambda x, w: method(x, w, padding, dtype),
        lambda x, w: plain(x, w, stride, padding),
        *(np.float32(RANDOM.integers(-9, 9, shape)) for shape in (maps, kernel)),
    )


def test_pooling_with_ties():
    maps = np.float32(RANDOM.integers(0, 5, (2, 9, 12, 3)))
    assert_same_with_gradients(max_pool, lambda x: nnx.max_pool(x, (3, 3), (2, 2)), maps)


@pytest.mark.parametrize("shape", [(7, 90, 80, 3), (2, 851, 80, 3)])
def test_groups_and_bands_equal_the_whole(monkeypatch, shape):
    monkeypatch.setattr(cpu_pieces, "PIXELS_A_PIECE", 3 * 90 * 80)
    first, second = (RANDOM.standard_normal((k, k, 3, 3), np.float32) for k in (11, 5))

    def lower(pixels):
        maps = max_pool(plain(pixels, first, 4, 2))
        return max_pool(plain(maps, second, 1, 2))

    pixels = RANDOM.standard_normal(shape, np.float32)
    banded = functools.partial(cpu_pieces.in_bands, lower, stride=16, fringe=2)
    found = jax.jit(lambda x: cpu_pieces.in_groups(banded, x))(pixels)
    np.testing.assert_allclose(found, jax.jit(lower)(pixels), atol=1e-2)
