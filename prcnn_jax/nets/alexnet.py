"""AlexNet up to fc6, in torchvision's form and in Caffe's.

Widths and groups follow the weights. pool5 is flattened with its channels last, and the rows of
fc6 are in that order.
"""

import functools
from collections.abc import Mapping
from typing import Any, Literal, Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float

from prcnn_jax.core.settings.networks import Layer
from prcnn_jax.nets.cpu_convolution import by_patches, by_winograd
from prcnn_jax.nets.cpu_pieces import in_bands, in_groups, is_small
from prcnn_jax.nets.layers import Affine, Correlate, correlate, normalise_locally, strided
from prcnn_jax.nets.max_pool import max_pool

Form = Literal["torchvision", "caffenet", "bvlc"]
"""CaffeNet normalises after pooling; BVLC's AlexNet, otherwise the same, before it."""
Weights = dict[str, np.ndarray]
"""Float32 arrays named as in "conv1.kernel" and "fc6.bias"."""

CONVOLUTIONS = ("conv1", "conv2", "conv3", "conv4", "conv5")
KERNEL_SIDES = (11, 5, 3, 3, 3)

_IMAGENET_MEAN = (255 * 0.485, 255 * 0.456, 255 * 0.406)
_IMAGENET_DEVIATION = (255 * 0.229, 255 * 0.224, 255 * 0.225)
_CAFFE_MEAN = (123.0, 117.0, 104.0)


class AlexNet(nnx.Module):
    """Input is RGB in every form: importing Caffe's weights reorders conv1's channels."""

    def __init__(self, form: Form, weights: Mapping[str, Any], dtype: Any = jnp.float32) -> None:
        self.form = form
        self.dtype = jnp.dtype(dtype)
        names = (*CONVOLUTIONS, "fc6") if "fc6.kernel" in weights else CONVOLUTIONS
        self.layers = nnx.Dict({name: layer_named(name, weights) for name in names})

    @property
    def mean_colour(self) -> tuple[float, float, float]:
        return _IMAGENET_MEAN if self.form == "torchvision" else _CAFFE_MEAN

    @property
    def grid(self) -> tuple[float, float]:
        return 17.5 - _first_padding(self.form), 16.0

    def pooled_side(self, crop_size: int) -> int:
        return pool5_side(self.form, crop_size)

    def feature_map(self, pixels: Float[Array, "b h w 3"]) -> Float[Array, "b rows columns c"]:
        return self._conv5(pixels, pooled=False)

    def for_pooling(
        self, maps: Float[Array, "b rows columns c"]
    ) -> Float[Array, "b rows columns c"]:
        """pool5's 3 x 3 maximum, at every cell."""
        padded = jnp.pad(maps, ((0, 0), (1, 1), (1, 1), (0, 0)))
        rows = jnp.maximum(jnp.maximum(padded[:, :-2], padded[:, 1:-1]), padded[:, 2:])
        return jnp.maximum(jnp.maximum(rows[:, :, :-2], rows[:, :, 1:-1]), rows[:, :, 2:])

    def from_pooled(self, pooled: Float[Array, "n s s c"], layer: Layer) -> Float[Array, "n d"]:
        pool5 = jax.lax.collapse(pooled, 1)
        if layer == "pool5":
            return pool5.astype(jnp.float32)
        return jax.nn.relu(self.layers[layer](pool5, self.dtype))

    def embed(self, crops: Float[Array, "b s s 3"], layer: Layer) -> Float[Array, "b d"]:
        return self.from_pooled(self._conv5(crops, pooled=True), layer)

    def with_dtype(self, dtype: Any) -> Self:
        cast = {
            name: array.astype(dtype) if name.endswith(".kernel") else array
            for name, array in self._weights().items()
        }
        return type(self)(self.form, cast, dtype)

    def for_training(self, dtype: Any) -> Self:
        """A copy whose products take `dtype`, with the weights left in float32."""
        return type(self)(self.form, self._weights(), dtype)

    def export(self) -> tuple[dict[str, Any], Weights]:
        weights = {name: np.asarray(array, np.float32) for name, array in self._weights().items()}
        return {"family": "alexnet", "form": self.form}, weights

    def _weights(self) -> dict[str, Any]:
        return {
            f"{name}.{role}": getattr(layer, role).get_value()
            for name, layer in self.layers.items()
            for role in ("kernel", "bias")
        }

    def _conv5(self, pixels: Array, pooled: bool) -> Array:
        def on_accelerator(pixels: Array) -> Array:
            return self._upper(correlate, self._lower(correlate, pixels), pooled)

        on_cpu = functools.partial(self._conv5_on_cpu, pooled=pooled)
        return jax.lax.platform_dependent(pixels, cpu=on_cpu, default=on_accelerator)

    def _conv5_on_cpu(self, pixels: Array, pooled: bool) -> Array:
        """bfloat16 pays only for inference, and below conv3 only on small images."""
        # Weights that are being trained stay float32.
        narrow = self.layers["conv1"].kernel.get_value().dtype == jnp.bfloat16
        method = by_patches if narrow else by_winograd
        if narrow and is_small(pixels):
            return in_groups(lambda x: self._upper(method, self._lower(method, x), pooled), pixels)
        lower = functools.partial(self._lower, by_winograd)
        return self._upper(method, in_groups(lambda x: in_bands(lower, x, 16, 2), pixels), pooled)

    def _lower(self, method: Correlate, pixels: Array) -> Array:
        """conv1 to pool2."""
        maps = pixels.astype(jnp.float32) - np.array(self.mean_colour, np.float32)
        if self.form == "torchvision":
            maps /= np.array(_IMAGENET_DEVIATION, np.float32)
        first = functools.partial(strided, method, 4)
        maps = self._shrink(self._convolve(first, "conv1", maps, _first_padding(self.form)))
        return self._shrink(self._convolve(method, "conv2", maps, 2))

    def _upper(self, method: Correlate, maps: Array, pooled: bool) -> Array:
        for name in CONVOLUTIONS[2:]:
            maps = jax.nn.relu(self._convolve(method, name, maps, 1))
        return (max_pool(maps) if pooled else maps).astype(jnp.float32)

    def _convolve(self, method: Correlate, name: str, maps: Array, padding: int) -> Array:
        layer = self.layers[name]
        maps = method(maps, jnp.asarray(layer.kernel.get_value()), padding, self.dtype)
        return maps + jnp.asarray(layer.bias.get_value(), maps.dtype)

    def _shrink(self, maps: Array) -> Array:
        if self.form == "bvlc":
            return max_pool(normalise_locally(jax.nn.relu(maps)))
        maps = jax.nn.relu(max_pool(maps))
        return normalise_locally(maps) if self.form == "caffenet" else maps


def layer_named(name: str, weights: Mapping[str, Any]) -> Affine:
    return Affine(weights[f"{name}.kernel"], weights[f"{name}.bias"])


def pool5_side(form: Form, crop_size: int) -> int:
    side = (crop_size + 2 * _first_padding(form) - KERNEL_SIDES[0]) // 4 + 1
    for _ in range(3):
        side = (side - 1) // 2
    return side


def _first_padding(form: Form) -> int:
    return 2 if form == "torchvision" else 0
