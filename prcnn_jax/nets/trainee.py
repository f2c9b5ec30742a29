"""A backbone with the layers that only fine-tuning uses: the upper fc layers and a class layer."""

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

CLASS_LAYER = "fc8"
FC6_WIDTH = 4096
FRESH_INPUT_NORM = 20.0
"""pool5 and tokens are far longer than the fc7 that the paper's rates suit, and would diverge."""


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

    def logits(
        self, crops: Float[Array, "b s s 3"], drop: Callable[[Array, int], Array]
    ) -> Float[Array, "b classes"]:
        """`drop(values, index)` is the dropout before the layer of that index."""
        values = self.backbone.embed(crops, self.layer)
        if "fc7" not in self.upper:
            squared = jnp.sum(values**2, axis=1, keepdims=True)
            values *= FRESH_INPUT_NORM * jax.lax.rsqrt(squared + 1e-6)
        for index, name in enumerate(sorted(self.upper)):
            values = values if name == "fc6" else drop(values, index)
            values = self.upper[name](values, self.backbone.dtype)
            values = values if name == CLASS_LAYER else jax.nn.relu(values)
        return values

    def fresh_mask(self) -> "Trainee":
        """This tree, with each weight replaced by whether it was started afresh."""
        return jax.tree.map_with_path(
            lambda path, _: any(name in jax.tree_util.keystr(path) for name in self.fresh), self
        )


def start_trainee(
    config: Config, classes: int, dtype: Any, random: np.random.Generator, progress: Progress
) -> Trainee:
    layer = config.features.layer
    backbone: Any
    if layer == "tokens":
        backbone, upper, fresh = load_backbone(config, progress), {}, ()
    else:
        backbone, upper, fresh = _start_alexnet(config, random, progress)
    backbone = backbone.for_training(dtype)
    if "fc7.bias" in upper:
        width = len(upper["fc7.bias"])
    else:
        crop = jax.ShapeDtypeStruct((1, *[config.features.crop_size] * 2, 3), jnp.uint8)
        width = jax.eval_shape(lambda net, x: net.embed(x, layer), backbone, crop).shape[1]
    upper |= fresh_layer(CLASS_LAYER, (width, classes), random, config.finetune.head_deviation)
    return Trainee(backbone, layer, upper, (*fresh, CLASS_LAYER))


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
