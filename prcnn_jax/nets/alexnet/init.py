"""Seeded first weights: a narrow AlexNet, and layers that fine-tuning starts afresh."""

import numpy as np

from prcnn_jax.nets.alexnet.module import CONVOLUTIONS, KERNEL_SIDES, Weights, pool5_side

NARROW_WIDTHS = (32, 48, 64, 64, 64)
NARROW_FC_WIDTH = 256


def narrow_weights(crop_size: int, seed: int) -> Weights:
    """conv1 to fc7 of a small network in torchvision's form."""
    random = np.random.default_rng(seed)
    weights: Weights = {}
    inputs = 3
    for name, side, width in zip(CONVOLUTIONS, KERNEL_SIDES, NARROW_WIDTHS, strict=True):
        weights |= fresh_layer(name, (side, side, inputs, width), random)
        inputs = width
    pool5 = pool5_side("torchvision", crop_size) ** 2 * inputs
    weights |= fresh_layer("fc6", (pool5, NARROW_FC_WIDTH), random)
    weights |= fresh_layer("fc7", (NARROW_FC_WIDTH, NARROW_FC_WIDTH), random)
    # Small, and blind to the mean of their inputs, they keep fine-tuning's first steps stable.
    for name in ("fc6.kernel", "fc7.kernel"):
        weights[name] = 0.5 * (weights[name] - weights[name].mean(axis=0))
    return weights


def fresh_layer(
    name: str, shape: tuple[int, ...], random: np.random.Generator, deviation: float | None = None
) -> Weights:
    """Normal weights and no bias. The default deviation keeps the signal's size through a ReLU."""
    deviation = deviation or float(np.sqrt(2 / np.prod(shape[:-1])))
    return {
        f"{name}.kernel": deviation * random.standard_normal(shape, np.float32),
        f"{name}.bias": np.zeros(shape[-1], np.float32),
    }
