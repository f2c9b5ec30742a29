"""The `fast` recipe from decoded pixels to answer, with random weights on generated photos.

It is set against its own DINOv2 passes in PyTorch, which are handed their crops ready cut and do
nothing else, and against R-CNN.
"""

import functools
from collections.abc import Iterator, Mapping
from typing import Any

import jax
import numpy as np

from prcnn_jax import Config, Devices, predict
from prcnn_jax.model.model import Answers, Embeddings, Model
from prcnn_jax.model.types import Canvas, Instances
from prcnn_jax.nets.vit.module import PATCH, VARIANTS
from prcnn_jax.nets.vit.weights import import_vit

from . import predict_baselines
from .harness import Case, Function, Options, Target, close, to_numpy, torch_variants
from .models import PARTS, blotches, untrained_model

_HEIGHT = 375
_RATE = Target(rate=5000)


def cases(options: Options) -> Iterator[Case]:
    config, rng = Config.recipe("fast"), np.random.default_rng(0)
    if options.quick:
        config = config.set({"learned.input_size": 70, "features.crop_size": 56})
    dtype, shape = Devices((options.device,)).dtype(config.precision), VARIANTS[config.backbone]
    peer = predict_baselines.random_dinov2(shape)
    network = import_vit({name: to_numpy(t) for name, t in peer.state_dict().items()}, shape)
    original = untrained_model(config, network, rng)
    model = jax.tree.map(
        lambda node: node.with_dtype(dtype) if node is network else node,
        original,
        is_leaf=lambda node: node is network,
    )
    model = jax.device_put(model)
    blocks = torch_variants(predict_baselines.run_block, options, dynamic=False)
    compiled = jax.jit(_answer)

    def run_peer(block: Function, prepare: Function) -> Any:
        return predict_baselines.encode(*prepare(), block)

    counts = (1, 4 if options.on_cpu else 64)
    for count in counts[:1] if options.quick else counts[options.brief :]:
        canvases = _canvases(count, config.working_size, rng)

        def ours(canvases: Canvas = canvases) -> Any:
            return jax.device_get(compiled(model, canvases))

        # The peer's crops depend on our boxes, so they are cut once, in its warm-up call.
        @functools.cache
        def prepare(canvases: Canvas = canvases) -> tuple[Any, Any]:
            inputs = jax.device_get(jax.jit(_inputs)(model, canvases, ours(canvases)[0]))
            return predict_baselines.prepare(peer, inputs, dtype.name, options.torch_device)

        passes = {
            f"{name}, DINOv2 passes only": functools.partial(run_peer, block, prepare)
            for name, block in blocks.items()
        }
        size = f"{count} photo{'s' * (count > 1)}, {dtype.name}"
        targets = [Target(1)] if options.on_cpu else [_RATE] * (count > 1)
        yield Case(
            "predict",
            size,
            ours,
            passes,
            agree=_same_features,
            targets=[] if options.quick else targets,
            items=count,
            flops=count * _flops(config),
            dtype=dtype.name,
        )
        if count == 1:
            windows = 20 if options.quick else 2000
            name, rcnn = predict_baselines.rcnn(canvases.pixels[0, :_HEIGHT], windows, options)
            yield Case(
                "predict",
                f"1 photo, against {windows} windows",
                ours,
                {name: rcnn},
                agree=None,
                targets=[] if options.quick else [Target(50)],
                never_compile=[name] if options.on_cpu else [],
            )
        else:
            yield _through_the_api(original, canvases, passes, options)


def _through_the_api(
    model: Model, canvases: Canvas, passes: Mapping[str, Function], options: Options
) -> Case:
    """The same photos several times over, from arrays to `Prediction`s."""
    batches, devices = 2 if options.on_cpu else 32, Devices((options.device,))
    photos = [pixels[:_HEIGHT] for pixels in canvases.pixels] * batches

    def repeated(function: Function) -> Function:
        return lambda: [function()[1][:, 0].clone() for _ in range(batches)]

    return Case(
        "predict",
        f"{len(photos)} photos, `prcnn.predict`",
        lambda: predict(model, photos, devices=devices),
        {name: repeated(function) for name, function in passes.items()},
        agree=None,  # The row before holds these passes to our features.
        targets=[] if options.on_cpu else [_RATE],
        items=len(photos),
    )


def _canvases(count: int, side: int, rng: np.random.Generator) -> Canvas:
    pixels = np.stack([blotches(side, rng) for _ in range(count)])
    pixels[:, _HEIGHT:] = 0
    frames = np.tile(np.array([0, 0, side, _HEIGHT], np.float32), (count, 1))
    return Canvas(pixels, frames, np.ones(count, np.float32))


def _answer(model: Model, canvases: Canvas) -> tuple[Instances, Embeddings, Answers]:
    instances = model.locate(canvases)
    embeddings = model.embed(canvases, instances)
    return instances, embeddings, model.classify(embeddings, instances)


def _inputs(model: Model, canvases: Canvas, instances: Instances) -> tuple[Any, Any]:
    """What the network sees on our path: each whole photo, and its crops."""
    embedder, side = model.embedder, model.config.learned.input_size
    wholes = jax.vmap(lambda c: c.cut(c.frame[None], side, embedder.networks[0]))(canvases)
    regions = embedder.regions(instances.boxes, canvases.frame)
    return wholes, embedder.cut(embedder.crops[0], canvases, regions)


def _same_features(ours: Any, theirs: Any) -> bool:
    features, found = ours[1]
    expected = to_numpy(theirs[1][:, 0]).reshape(features.shape)
    return bool(found.any()) and close(0.05)(features[found], expected[found])


def _flops(config: Config) -> float:
    """Of one photo's passes."""
    shape = VARIANTS[config.backbone]
    sides = np.array([config.learned.input_size] + [config.features.crop_size] * (1 + len(PARTS)))
    tokens = 1.0 + (sides // PATCH) ** 2
    return float(shape.depth * shape.width * tokens @ (24 * shape.width + 4 * tokens))
