"""AlexNet forwards, from uint8 pixels: fc6 of warped crops, and conv5 of a whole photo."""

import functools
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
import torch

from prcnn_jax.core.progress import Progress
from prcnn_jax.nets.load import load_backbone

from . import alexnets
from .harness import Case, Options, Target, close, torch_variants


def cases(options: Options) -> Iterator[Case]:
    with alexnets.random_alexnet() as (model, config):
        network = load_backbone(config, Progress(quiet=True))
    crops = [(count, alexnets.CROP) for count in ((64,) if options.on_cpu else (64, 1024))]
    for dtype in alexnets.precisions(options):
        ours = jax.device_put(network.with_dtype(dtype))
        theirs = alexnets.channels_last(model, options, dtype).eval().requires_grad_(False)
        more = [(8, alexnets.CROP), (1, 1400)] if dtype == alexnets.precisions(options)[0] else []
        for count, side in [(2, alexnets.CROP)] if options.quick else [*crops, *more]:
            yield _case(ours, theirs, count, side, dtype, options)


def _case(network: Any, model: Any, count: int, side: int, dtype: str, options: Options) -> Case:
    pixels = np.random.default_rng(0).integers(0, 256, (count, side, side, 3), np.uint8)
    held, are_crops = torch.tensor(pixels, device=options.torch_device), side == alexnets.CROP
    to_conv5, to_fc6 = model.features[:-1], model.classifier[:3]

    def theirs() -> torch.Tensor:
        inputs = alexnets.normalised(held).to(getattr(torch, dtype))
        if are_crops:
            return to_fc6(model.features(inputs).flatten(1))
        return to_conv5(inputs).movedim(1, -1)

    @jax.jit
    def ours(network: Any, pixels: jax.Array) -> jax.Array:
        return network.embed(pixels) if are_crops else network.feature_map(pixels)

    torch.compiler.reset()  # Or it would stop compiling `theirs` after a few sizes.
    return Case(
        "features",
        f"{count} crops to fc6, {dtype}" if are_crops else f"{side} px to conv5, {dtype}",
        functools.partial(ours, network, jax.device_put(pixels)),
        torch_variants(theirs, options, dynamic=False),
        close(1e-3 if dtype == "float32" else 3e-2),
        [Target(1)],
        items=count,
        flops=count * (side**2 * alexnets.CONVOLUTION_FLOPS_A_PIXEL + are_crops * 2 * 9216 * 4096),
        dtype=dtype,
    )
