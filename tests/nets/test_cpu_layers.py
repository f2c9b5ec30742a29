"""The CPU's layers against XLA's own convolution and pooling, and their derivatives."""

import jax
import numpy as np
import pytest

from prcnn_jax.nets import cpu_layers, layers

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


def test_pooling_with_ties_in_uneven_groups():
    maps = np.float32(RANDOM.integers(0, 5, (7, 9, 12, 3)))
    assert_same_with_gradients(lambda kit, x: kit.in_groups(kit.max_pool, x, 3 * 9 * 12), maps)
