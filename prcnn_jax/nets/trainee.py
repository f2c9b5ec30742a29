"""A backbone with the layers that only fine-tuning uses: the upper fc layers and a class layer."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float

from prcnn_jax.core.config import Config
from prcnn_jax.core.progress import Progress
from prcnn_jax.core.settings.networks import Layer
from prcnn_jax.nets.alexnet import AlexNet, Weights, layer_named
from prcnn_jax.nets.alexnet_init import fresh_layer
from prcnn_jax.nets.load import load_alexnet_weights, load_backbone, pool5_size

Dropout = Callable[[Array, int], Array]
"""Takes the values and a number that tells this use from the others."""

CLASS_LAYER = "fc8"
FC6_WIDTH = 4096
_INPUT_NORM = 8.0
"""The paper's rates suit fc7. Any other input of the class layer is brought to this length."""


class Trainee(nnx.Module):
    def __init__(self, backbone: Any, layer: Layer, upper: Weights, fresh: tuple[str, ...]) -> None:
        self.backbone = backbone
        self.layer = layer
        self.fresh = fresh
        self.upper = nnx.Dict(
            {
                name: layer_named(name, upper)
                for name in ("fc6", "fc7", CLASS_LAYER)
                if f"{name}.kernel" in upper
            }
        )

    def logits(self, crops: Float[Array, "b s s 3"], drop: Dropout) -> Float[Array, "b classes"]:
        return self.upper[CLASS_LAYER](self.description(crops, drop), self.backbone.dtype)

    def description(self, crops: Float[Array, "b s s 3"], drop: Dropout) -> Float[Array, "b d"]:
        """What the class layer sees."""
        bare_pool5 = self.layer == "pool5" and "fc6" not in self.upper
        backbone = (
            jax.tree.map_with_path(_hold_lower, self.backbone) if bare_pool5 else self.backbone
        )
        values, dtype = backbone.embed(crops, self.layer), backbone.dtype
        if "fc6" in self.upper:
            values = jax.nn.relu(self.upper["fc6"](values, dtype))
        if "fc7" in self.upper:
            return drop(jax.nn.relu(self.upper["fc7"](drop(values, 0), dtype)), 1)
        if bare_pool5:
            # The mean over places leaves the class layer few weights, so the convolutions must
            # learn. The logarithm stands in for the classifier's power, which is too steep at 0.
            cells = self.backbone.pooled_side(crops.shape[1]) ** 2
            values = drop(jnp.log1p(values), 0).reshape(len(crops), cells, -1).mean(axis=1)
        else:
            values = drop(values, 0)
        return jax.nn.standardize(values) * _INPUT_NORM / math.sqrt(values.shape[1])

    def fresh_mask(self) -> "Trainee":
        """This tree, with each weight replaced by whether it was started afresh."""
        return jax.tree.map_with_path(
            lambda path, _: any(name in jax.tree_util.keystr(path) for name in self.fresh), self
        )


def _hold_lower(path: Any, weights: Array) -> Array:
    """With no fc layers the rate must be high, and conv1 and conv2 do not bear that."""
    held = any(name in jax.tree_util.keystr(path) for name in ("conv1", "conv2"))
    return jax.lax.stop_gradient(weights) if held else weights


def start_trainee(
    config: Config, classes: int, dtype: Any, random: np.random.Generator, progress: Progress
) -> Trainee:
    layer = config.features.layer
    backbone: Any
    upper: Weights
    fresh: tuple[str, ...]
    if layer == "tokens":
        backbone, upper, fresh = load_backbone(config, progress), {}, ()
    else:
        backbone, upper, fresh = _start_alexnet(config, random, progress)
    backbone, fresh = backbone.for_training(dtype), (*fresh, CLASS_LAYER)
    width = jax.eval_shape(
        lambda headless, crop: headless.description(crop, lambda values, _: values),
        Trainee(backbone, layer, upper, fresh),
        jax.ShapeDtypeStruct((1, *[config.features.crop_size] * 2, 3), jnp.uint8),
    ).shape[1]
    upper |= fresh_layer(CLASS_LAYER, (width, classes), random, config.finetune.head_deviation)
    return Trainee(backbone, layer, upper, fresh)


def _start_alexnet(
    config: Config, random: np.random.Generator, progress: Progress
) -> tuple[AlexNet, Weights, tuple[str, ...]]:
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
    return AlexNet(form, weights), upper, fresh
