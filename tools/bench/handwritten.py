"""Each hand-written operation against the library's. One stays only while it is 1.3x ahead."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
from flax import linen as nn

from prcnn_jax.nets.alexnet.convolution import convolve
from prcnn_jax.nets.alexnet.max_pool import max_pool
from prcnn_jax.nets.vit.layers import gelu

from .harness import Case, Options, Target

# The side of each layer's input, its kernel, its stride and its padding.
_ALEXNET = [
    (227, (11, 11, 3, 64), 4, 2),
    (27, (5, 5, 64, 192), 1, 2),
    (13, (3, 3, 192, 384), 1, 1),
    (13, (3, 3, 384, 256), 1, 1),
    (13, (3, 3, 256, 256), 1, 1),
]


def cases(options: Options) -> Iterator[Case]:
    count, rng = 2 if options.quick else 16, np.random.default_rng(0)

    def normal(*shape: int) -> jax.Array:
        return jax.device_put(rng.standard_normal(shape, np.float32))

    layers = [(normal(count, n, n, kernel[2]), normal(*kernel)) for n, kernel, _, _ in _ALEXNET]
    ours, xla = (functools.partial(_layers, f) for f in (convolve, jax.lax.conv_general_dilated))
    yield _case(f"AlexNet's convolutions, {count} crops", ours, xla, layers)
    yield _case("their gradients", _gradient(ours), _gradient(xla), layers)
    flax_pool = functools.partial(nn.max_pool, window_shape=(3, 3), strides=(2, 2))
    maps = normal(count, 55, 55, 64)
    yield _case("pool1's gradient", _gradient(max_pool), _gradient(flax_pool), maps)
    exact = functools.partial(jax.nn.gelu, approximate=False)
    yield _case("GELU of three crops", gelu, exact, normal(3 * 257, 1536))


def _case(size: str, ours: Callable[..., Any], library: Callable[..., Any], inputs: Any) -> Case:
    ours, library = (functools.partial(jax.jit(f), inputs) for f in (ours, library))
    return Case("handwritten", size, ours, {"JAX or Flax": library}, targets=[Target(1.3)])


def _layers(convolution: Callable[..., Any], layers: Any) -> list[jax.Array]:
    settings = {"dimension_numbers": ("NHWC", "HWIO", "NHWC"), "precision": "highest"}
    return [
        convolution(*operands, (stride,) * 2, [(edge, edge)] * 2, feature_group_count=1, **settings)
        for operands, (_, _, stride, edge) in zip(layers, _ALEXNET, strict=True)
    ]


def _gradient(function: Callable[..., Any]) -> Callable[..., Any]:
    return jax.grad(lambda inputs: sum((y**2).sum() for y in jax.tree.leaves(function(inputs))))
