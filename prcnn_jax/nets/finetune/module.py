"""A backbone with the layers that only fine-tuning uses: the upper fc layers and a class layer."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import linen as nn
from flax.traverse_util import unflatten_dict
from jaxtyping import Array, Float

from prcnn_jax.core.config import Config
from prcnn_jax.core.progress import Progress
from prcnn_jax.nets.alexnet.init import fresh_layer
from prcnn_jax.nets.alexnet.module import Weights
from prcnn_jax.nets.dense import dense
from prcnn_jax.nets.load import load_alexnet_weights, load_backbone, pool5_size
from prcnn_jax.nets.network import Backbone, Network

type Dropout = Callable[[Array, int], Array]
"""Takes the values and a number that tells this use from the others."""

CLASS_LAYER = "fc8"
FC6_WIDTH = 4096
_INPUT_NORM = 8.0
"""The paper's rates suit fc7. Any other input of the class layer is brought to this length."""


class CropClassifier(nn.Module):
    backbone: Backbone
    fc6_width: int
    """0 if there is none above the backbone; likewise fc7."""
    fc7_width: int
    classes: int
    on_pool5: bool
    """Whether the class layer reads pool5, for want of fc layers."""
    fresh: tuple[str, ...]
    """The layers that have no pretrained weights."""

    def setup(self) -> None:
        widths = self.fc6_width, self.fc7_width, self.classes
        self.fc6, self.fc7, self.fc8 = (dense(width, self.backbone.dtype) for width in widths)

    def __call__(self, crops: Float[Array, "b s s 3"], drop: Dropout) -> Float[Array, "b classes"]:
        return self.fc8(self.features(crops, drop))

    def features(self, crops: Float[Array, "b s s 3"], drop: Dropout) -> Float[Array, "b d"]:
        """What the class layer sees."""
        values = self.backbone(crops)
        if self.fc6_width:
            values = nn.relu(self.fc6(values))
        if self.fc7_width:
            return drop(nn.relu(self.fc7(drop(values, 0))), 1)
        if self.on_pool5:
            # The mean over places leaves the class layer few weights, so the convolutions must
            # learn. The logarithm stands in for the classifier's power, which is too steep at 0.
            cells = self.backbone.pooled_side(crops.shape[1]) ** 2
            values = drop(jnp.log1p(values), 0).reshape(len(crops), cells, -1).mean(axis=1)
        else:
            values = drop(values, 0)
        return jax.nn.standardize(values) * _INPUT_NORM / math.sqrt(values.shape[1])

    @property
    def frozen(self) -> tuple[str, ...]:
        """With no fc layers the rate must be high, and conv1 and conv2 do not bear that."""
        return ("conv1", "conv2") if self.on_pool5 else ()


def in_layers(params: Any, layers: tuple[str, ...]) -> Any:
    """`params`, with each array replaced by whether it belongs to one of `layers`."""
    return jax.tree.map_with_path(lambda path, _: any(key.key in layers for key in path), params)


def initialise(
    config: Config, classes: int, dtype: Any, random: np.random.Generator, progress: Progress
) -> tuple[CropClassifier, dict[str, Any]]:
    """The module, whose products take `dtype`, and its float32 parameters."""
    upper: Weights
    fresh: tuple[str, ...]
    if config.features.layer == "tokens":
        network, upper, fresh = load_backbone(config, progress), {}, ()
    else:
        network, upper, fresh = _alexnet_layers(config, random, progress)
    fc6, fc7 = (len(upper.get(f"{name}.bias", ())) for name in ("fc6", "fc7"))
    on_pool5 = config.features.layer == "pool5" and not fc6
    backbone = network.module.clone(dtype=jnp.dtype(dtype))
    module = CropClassifier(backbone, fc6, fc7, classes, on_pool5, (*fresh, CLASS_LAYER))
    params = {"backbone": network.params} | unflatten_dict(upper, sep=".")
    features: Any = jax.eval_shape(
        lambda *x: module.apply(*x, lambda values, _: values, method="features"),
        {"params": params},
        jax.ShapeDtypeStruct((1, *[config.features.crop_size] * 2, 3), jnp.uint8),
    )
    shape = (features.shape[1], classes)
    class_layer = fresh_layer(CLASS_LAYER, shape, random, config.finetune.head_deviation)
    return module, params | unflatten_dict(class_layer, sep=".")


def _alexnet_layers(
    config: Config, random: np.random.Generator, progress: Progress
) -> tuple[Network, Weights, tuple[str, ...]]:
    """The backbone, the weights above it, and which layers are fresh."""
    form, weights = load_alexnet_weights(config, ("fc6", "fc7"), progress)
    gives_fc6 = config.features.layer == "fc6"
    fresh: tuple[str, ...] = ()
    if "fc6.kernel" not in weights:
        fresh = ("fc6",) if gives_fc6 else ()
        progress.say(
            f"The weights have no fc layers for crops of {config.features.crop_size} px: "
            f"fine-tuning starts a fresh {'fc6 and ' * gives_fc6}class layer on pool5."
        )
    if fresh:
        weights |= fresh_layer("fc6", (pool5_size(form, weights, config), FC6_WIDTH), random)
    above = ("fc7",) if gives_fc6 else ("fc6", "fc7")
    upper = {name: weights.pop(name) for name in list(weights) if name.startswith(above)}
    return Network.restore({"family": "alexnet", "form": form}, weights), upper, fresh
