"""Our convolutions and pooling against XLA's own, and their derivatives."""

import jax
import numpy as np
import pytest
from flax import linen as nn

from prcnn_jax.core.hardware import forms_of
from prcnn_jax.nets.alexnet.convolution import convolve
from prcnn_jax.nets.alexnet.max_pool import max_pool

RANDOM = np.random.default_rng(0)


def called(convolution, stride, padding):
    return lambda maps, kernel: convolution(
        maps,
        kernel,
        (stride, stride),
        [(padding, padding)] * 2,
        dimension_numbers=("NHWC", "HWIO", "NHWC"),
        feature_group_count=maps.shape[-1] // kernel.shape[2],
        precision="highest",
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
    ("platform", "maps", "kernel", "stride", "padding"),
    [
        ("cpu", (1, 1, 2, 4), (3, 3, 4, 5), 1, 1),
        ("cpu", (3, 50, 57, 6), (5, 5, 3, 4), 1, 2),
        ("cpu", (2, 41, 70, 3), (11, 11, 3, 4), 4, 2),
        ("gpu", (2, 41, 70, 3), (11, 11, 3, 4), 4, 0),
    ],
)
def test_convolution(platform, maps, kernel, stride, padding):
    with forms_of(platform), jax.default_matmul_precision("highest"):
        assert_same_with_gradients(
            called(convolve, stride, padding),
            called(jax.lax.conv_general_dilated, stride, padding),
            *(RANDOM.standard_normal(shape, np.float32) for shape in (maps, kernel)),
        )


def test_pooling_with_ties():
    maps = np.float32(RANDOM.integers(0, 5, (2, 9, 12, 3)))
    assert_same_with_gradients(max_pool, lambda x: nn.max_pool(x, (3, 3), (2, 2)), maps)
