"""The CPU's layers against XLA's own convolution and pooling, and their derivatives."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from prcnn_jax.nets import cpu_layers, cpu_pieces, layers

RANDOM = np.random.default_rng(0)


def assert_same_with_gradients(use, *inputs):
    shape = jax.eval_shape(lambda *x: use(layers, *x), *inputs).shape
    cotangent = RANDOM.standard_normal(shape, np.float32)

    def both(kit, *inputs):
        result, backwards = jax.vjp(lambda *x: use(kit, *x), *inputs)
        return result, *backwards(cotangent)

    ours, plain = (jax.jit(both, static_argnums=0)(kit, *inputs) for kit in (cpu_layers, layers))
    for found, expected in zip(ours, plain, strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-4 * np.abs(expected).max())


@pytest.mark.parametrize(
    ("maps", "kernel", "stride", "padding"),
    [
        ((1, 1, 2, 4), (3, 3, 4, 5), 1, 1),
        ((3, 50, 57, 6), (5, 5, 3, 4), 1, 2),
        ((2, 41, 70, 3), (11, 11, 3, 4), 4, 2),
    ],
)
def test_convolution(maps, kernel, stride, padding):
    assert_same_with_gradients(
        lambda kit, x, w: kit.convolve(x, w, stride, padding, np.float32),
        RANDOM.standard_normal(maps, np.float32),
        RANDOM.standard_normal(kernel, np.float32),
    )


def test_convolution_in_bfloat16():
    maps = RANDOM.integers(-9, 9, (3, 5, 7, 128)).astype(np.float32)  # These are not rounded.
    kernel = RANDOM.integers(-9, 9, (3, 3, 128, 4)).astype(np.float32)
    found = jax.jit(lambda x, w: cpu_layers.convolve(x, w, 1, 1, jnp.bfloat16))(maps, kernel)
    np.testing.assert_array_equal(found, layers.convolve(maps, kernel, 1, 1, np.float32))


def test_pooling_with_ties():
    maps = np.float32(RANDOM.integers(0, 5, (2, 9, 12, 3)))
    assert_same_with_gradients(lambda kit, x: kit.max_pool(x), maps)


@pytest.mark.parametrize("shape", [(7, 90, 80, 3), (2, 851, 80, 3)])
def test_groups_and_bands_equal_the_whole(monkeypatch, shape):
    monkeypatch.setattr(cpu_pieces, "PIXELS_A_PIECE", 3 * 90 * 80)
    first, second = (RANDOM.standard_normal((k, k, 3, 3), np.float32) for k in (11, 5))

    def lower(pixels):
        maps = layers.max_pool(layers.convolve(pixels, first, 4, 2, np.float32))
        return layers.max_pool(layers.convolve(maps, second, 1, 2, np.float32))

    pixels = RANDOM.standard_normal(shape, np.float32)
    found = jax.jit(lambda x: cpu_pieces.piecewise(lower, x, 16, 2))(pixels)
    np.testing.assert_allclose(found, jax.jit(lower)(pixels), atol=1e-2)
