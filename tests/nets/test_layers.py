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
    cotangent = RANDOM.standard_normal(jax.eval_shape(theirs, *inputs).shape, np.float32)

    def both(function, *inputs):
        result, backwards = jax.vjp(function, *inputs)
        return result, *backwards(cotangent)

    answers = (jax.jit(both, static_argnums=0)(function, *inputs) for function in (ours, theirs))
    for found, expected in zip(*answers, strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-4 * np.abs(expected).max())


@pytest.mark.parametrize(
    ("method", "maps", "kernel", "stride", "padding"),
    [
        (cpu_convolution.by_winograd, (1, 1, 2, 4), (3, 3, 4, 5), 1, 1),
        (cpu_convolution.by_winograd, (3, 50, 57, 6), (5, 5, 3, 4), 1, 2),
        (cpu_convolution.by_winograd, (2, 41, 70, 3), (11, 11, 3, 4), 4, 2),
        (layers.correlate, (2, 41, 70, 3), (11, 11, 3, 4), 4, 0),
    ],
)
def test_convolution(method, maps, kernel, stride, padding):
    if stride > 1:
        method = functools.partial(layers.strided, method, stride)
    assert_same_with_gradients(
        lambda x, w: method(x, w, padding, np.float32),
        lambda x, w: plain(x, w, stride, padding),
        *(RANDOM.standard_normal(shape, np.float32) for shape in (maps, kernel)),
    )


@pytest.mark.parametrize("at_once", [100_000, 1_000_000])
def test_convolution_in_bfloat16(monkeypatch, at_once):
    monkeypatch.setattr(cpu_convolution, "_PATCH_VALUES_AT_ONCE", at_once)
    maps = RANDOM.integers(-9, 9, (3, 11, 7, 128)).astype(np.float32)  # These are not rounded.
    kernel = RANDOM.integers(-9, 9, (3, 3, 128, 4)).astype(np.float32)
    found = jax.jit(lambda x, w: cpu_convolution.by_patches(x, w, 1, jnp.bfloat16))(maps, kernel)
    np.testing.assert_array_equal(found, plain(maps, kernel, 1, 1))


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
