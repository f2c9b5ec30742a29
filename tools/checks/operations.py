"""Each operation in its accelerator's form, against its CPU form in float32 on the CPU.

No precision is forced: the operations run as they do for users. The float32 tolerance is tighter
than TF32's rounding.
"""

import dataclasses
import functools
import math
import sys
import traceback
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np
from bench.models import blotches, random_vit, untrained_model
from bench.search_sample import load_prior, load_sample, resized

from prcnn_jax import Config, Devices, predict, search
from prcnn_jax.core.batches import stack
from prcnn_jax.core.hardware import forms_of
from prcnn_jax.nets.alexnet.init import narrow_weights
from prcnn_jax.nets.network import Network
from prcnn_jax.nets.vit.module import ViT
from prcnn_jax.ops.pool import pool
from prcnn_jax.ops.svm import fit_svm
from prcnn_jax.ops.warp import warp
from prcnn_jax.proposals.learned import ProposalHead

TOLERANCES = {"float32": 2e-4, "bfloat16": 0.05}
"""Of the norm of the difference, as a share of the answer's."""
RANDOM = np.random.default_rng(0)


class Operation(NamedTuple):
    name: str
    run: Callable[[str], Any]
    """Given the precision, its results on the default device."""
    precisions: tuple[str, ...] = ("float32",)
    slack: float = 1
    """Widens float32's tolerance, where rounding can flip a ReLU or end a solver sooner."""


def kernels() -> Iterator[Operation]:
    scenes = stack([resized(scene, 2000) for scene in load_sample()[:4]])

    def searched(prior: str, _: str) -> Any:
        mixture = load_prior("box" if prior == "null" else prior)
        epsilon = math.inf if prior == "null" else 10
        found = search(scenes.boxes, scenes.log_scores, mixture, epsilon=epsilon)
        # One array an index, so that each must be the same.
        return [*np.eye(2000)[np.ravel(found.index)], found.score]

    for prior in ("null", "box", "mg", "np"):
        yield Operation(f"search, {prior}", functools.partial(searched, prior))
    photo, frame, windows = (
        blotches(500, RANDOM),
        np.array([0, 0, 500, 375], "f4"),
        scenes.boxes[0, :8],
    )
    yield Operation("warp", lambda _: warp(photo, frame, windows, 227, (9.0,) * 3))
    yield Operation(
        "antialiased warp", lambda _: warp(photo, frame, windows, 224, (9.0,) * 3, True)
    )
    maps = [RANDOM.random((side, side, 64), np.float32) for side in (21, 43)]
    pooled = jax.jit(lambda *inputs: pool(inputs[0], (0.7, 1.4), (15.5, 16.0), inputs[1], 6, 227))
    yield Operation("shared pooling", lambda _: pooled(maps, scenes.boxes[0, :200]))

    def solved(features: np.ndarray, _: str) -> Any:
        return fit_svm(features, np.sign(features[:, :3]), 0.01).weights

    for name, shape in (("primal", (4000, 64)), ("dual", (200, 512))):
        features = RANDOM.standard_normal(shape).astype(np.float16)
        yield Operation(f"{name} SVM", functools.partial(solved, features), slack=50)


def networks() -> Iterator[Operation]:
    weights = {k: v for k, v in narrow_weights(227, 0).items() if not k.startswith("fc7")}
    grouped = {k: v for k, v in weights.items() if k.startswith("conv")}
    grouped["conv2.kernel"] = weights["conv2.kernel"][:, :, :16]
    both = tuple(TOLERANCES)
    alexnet = Network.restore({"family": "alexnet", "form": "torchvision"}, weights)
    caffenet = Network.restore({"family": "alexnet", "form": "caffenet"}, grouped)
    vit = random_vit(ViT(384, 2, 6), RANDOM)
    crops = np.stack([blotches(227, RANDOM) for _ in range(4)])

    def embedded(network: Network, dtype: str) -> Any:
        return jax.jit(Network.embed)(network.with_dtype(dtype), crops)

    def gradient(network: Network, dtype: str) -> Any:
        training = Network(network.module.clone(dtype=np.dtype(dtype)), network.params)
        slopes = jax.jit(jax.grad(lambda own, x: own.embed(x)[:, :16].sum()))(training, crops)
        return np.concatenate([np.ravel(slope) for slope in jax.tree.leaves(slopes)])

    for name, network in (("AlexNet", alexnet), ("CaffeNet", caffenet), ("DINOv2", vit)):
        yield Operation(name, functools.partial(embedded, network), both)
    yield Operation("AlexNet's gradient", functools.partial(gradient, alexnet), both, slack=10)
    yield Operation("DINOv2's gradient", functools.partial(gradient, vit), both)
    head = ProposalHead.untrained(np.zeros(384), np.ones(384), 3, 96, (1, 2, 4), RANDOM)
    maps = RANDOM.standard_normal((2, 22, 22, 384), np.float32)
    yield Operation("proposal head", lambda _: jax.jit(lambda h, x: h(x, (7.0, 14.0)))(head, maps))

    def predicted(dtype: str) -> Any:
        device = jax.numpy.zeros(()).device
        answers = predict(dataclasses.replace(model, precision=dtype), crops, 5, Devices((device,)))
        found = [[box or (0, 0, 0, 0) for box in answer.boxes.values()] for answer in answers]
        return np.array(found), np.array([[c.probability for c in a.classes] for a in answers])

    model = untrained_model(Config.recipe("fast"), vit, RANDOM)
    yield Operation("prcnn.predict", predicted, slack=50)


def difference(ours: Any, expected: Any) -> float:
    pairs = zip(jax.tree.leaves(ours), jax.tree.leaves(expected), strict=True)
    shares = [np.linalg.norm(np.subtract(a, b)) / np.linalg.norm(b) for a, b in pairs]
    return float(np.max(shares))


def main(platform: str) -> int:
    device, cpu, failures = Devices.select(platform, 1).local[0], jax.devices("cpu")[0], 0
    print("| operation | precision | difference | allowed | result |\n|---|---|---|---|---|")
    for name, run, precisions, slack in (*kernels(), *networks()):
        expected = None
        for precision in precisions:
            try:
                with jax.default_device(cpu):
                    expected = jax.device_get(run("float32")) if expected is None else expected
                with jax.default_device(device), forms_of("gpu" if platform == "cpu" else platform):
                    gap = difference(jax.device_get(run(precision)), expected)
            except Exception:
                traceback.print_exc()
                gap = math.nan
            allowed = TOLERANCES[precision] * (slack if precision == "float32" else 1)
            result = "ok" if gap <= allowed else "FAILED"
            failures += result != "ok"
            print(f"| {name} | {precision} | {gap:.1e} | {allowed:.0e} | {result} |")
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
