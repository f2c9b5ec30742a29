"""AlexNet up to fc6, in torchvision's form and in Caffe's.

Input is RGB in every form. pool5 is flattened with its channels last, and so are fc6's rows.
"""

from collections.abc import Mapping
from typing import Any, Literal, Self, get_args

import jax
import jax.numpy as jnp
import numpy as np
from flax import linen as nn
from jaxtyping import Array, Float

from prcnn_jax.core.hardware import precision_of
from prcnn_jax.nets.alexnet.convolution import convolve, round_operands
from prcnn_jax.nets.alexnet.max_pool import max_pool
from prcnn_jax.nets.alexnet.winograd import Maps
from prcnn_jax.nets.dense import dense

Form = Literal["torchvision", "caffenet", "bvlc"]
"""CaffeNet normalises after pooling; BVLC's AlexNet, otherwise the same, before it."""
type Weights = dict[str, np.ndarray]
"""Float32 arrays named as in "conv1.kernel" and "fc6.bias"."""

CONVOLUTIONS = ("conv1", "conv2", "conv3", "conv4", "conv5")
KERNEL_SIDES = (11, 5, 3, 3, 3)

_IMAGENET_MEAN = (255 * 0.485, 255 * 0.456, 255 * 0.406)
_IMAGENET_DEVIATION = (255 * 0.229, 255 * 0.224, 255 * 0.225)
_CAFFE_MEAN = (123.0, 117.0, 104.0)


class AlexNet(nn.Module):
    form: Form
    widths: tuple[int, ...]
    groups: tuple[int, ...]
    fc6_width: int
    """0 ends the network at pool5."""
    dtype: Any = jnp.dtype("float32")

    @classmethod
    def for_weights(cls, weights: Mapping[str, np.ndarray], form: Form) -> Self:
        if form not in get_args(Form):
            raise ValueError(f"AlexNet has no form {form}")
        *_, inputs, widths = zip(*(weights[f"{c}.kernel"].shape for c in CONVOLUTIONS), strict=True)
        groups = tuple(given // taken for given, taken in zip((3, *widths), inputs, strict=False))
        return cls(form, widths, groups, len(weights.get("fc6.bias", ())))

    def setup(self) -> None:
        paddings = (_first_padding(self.form), 2, 1, 1, 1)
        for i, name in enumerate(CONVOLUTIONS):
            layer = nn.Conv(
                self.widths[i],
                (KERNEL_SIDES[i],) * 2,
                strides=1 if i else 4,
                padding=paddings[i],
                feature_group_count=self.groups[i],
                dtype=self.dtype,
                precision=precision_of(self.dtype),
                promote_dtype=round_operands,
                conv_general_dilated=convolve,
            )
            setattr(self, name, layer)
        self.fc6 = dense(self.fc6_width, self.dtype)

    def __call__(self, crops: Float[Array, "b s s 3"]) -> Float[Array, "b d"]:
        return self.from_pooled(max_pool(self._convolutions(crops)))

    def feature_map(self, pixels: Float[Array, "b h w 3"]) -> Maps:
        return self._convolutions(pixels).astype(jnp.float32)

    def from_pooled(self, pooled: Float[Array, "n s s c"]) -> Float[Array, "n d"]:
        pool5 = jax.lax.collapse(pooled, 1)
        return nn.relu(self.fc6(pool5)) if self.fc6_width else pool5.astype(jnp.float32)

    def _convolutions(self, pixels: Array) -> Maps:
        maps = pixels.astype(jnp.float32) - np.array(self.mean_colour, np.float32)
        if self.form == "torchvision":
            maps /= np.array(_IMAGENET_DEVIATION, np.float32)
        maps = self._pool(self.conv2(self._pool(self.conv1(maps))))
        return nn.relu(self.conv5(nn.relu(self.conv4(nn.relu(self.conv3(maps))))))

    def _pool(self, maps: Maps) -> Maps:
        if self.form == "bvlc":
            return max_pool(_local_response_norm(nn.relu(maps)))
        maps = nn.relu(max_pool(maps))
        return _local_response_norm(maps) if self.form == "caffenet" else maps

    @property
    def mean_colour(self) -> tuple[float, float, float]:
        """The colour that normalises to zero."""
        return _IMAGENET_MEAN if self.form == "torchvision" else _CAFFE_MEAN

    @property
    def grid(self) -> tuple[float, float]:
        """(first, stride): the map's cell `i` is centred on pixel coordinate first + i * stride."""
        return 17.5 - _first_padding(self.form), 16.0

    def pooled_side(self, crop_size: int) -> int:
        """How many cells a side shared pooling samples from the map for one box."""
        return pool5_side(self.form, crop_size)

    def for_pooling(self, maps: Maps) -> Maps:
        """The map that shared pooling samples: pool5's 3 x 3 maximum, at every cell."""
        padded = jnp.pad(maps, ((0, 0), (1, 1), (1, 1), (0, 0)))
        rows = jnp.maximum(jnp.maximum(padded[:, :-2], padded[:, 1:-1]), padded[:, 2:])
        return jnp.maximum(jnp.maximum(rows[:, :, :-2], rows[:, :, 1:-1]), rows[:, :, 2:])

    def without_fc6(self) -> Self:
        return self.clone(fc6_width=0)

    def architecture(self) -> dict[str, Any]:
        return {"family": "alexnet", "form": self.form}


def pool5_side(form: Form, crop_size: int) -> int:
    side = (crop_size + 2 * _first_padding(form) - KERNEL_SIDES[0]) // 4 + 1
    for _ in range(3):
        side = (side - 1) // 2
    return side


def _first_padding(form: Form) -> int:
    return 2 if form == "torchvision" else 0


def _local_response_norm(maps: Maps) -> Maps:
    """Caffe's: size 5, alpha 1e-4, beta 0.75."""
    maps = maps.astype(jnp.float32)
    squares = jnp.pad(maps**2, [(0, 0), (0, 0), (0, 0), (2, 2)])
    energy = 1 + 1e-4 / 5 * sum(squares[..., i : i + maps.shape[-1]] for i in range(5))
    return maps * jax.lax.rsqrt(energy * jnp.sqrt(energy))
