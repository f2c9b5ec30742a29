"""The `fast` recipe from decoded pixels to answer, with random weights on generated photos.

It is set against its own DINOv2 passes in PyTorch, which are handed their crops ready cut and do
nothing else, and against R-CNN.
"""

import functools
from collections.abc import Iterator, Mapping
from typing import Any

import jax
import numpy as np
from PIL import Image

from prcnn_jax.classify import fit_classifier
from prcnn_jax.core import boxes
from prcnn_jax.core.config import Config
from prcnn_jax.core.devices import Devices
from prcnn_jax.detect.priors import fit_mixture_prior
from prcnn_jax.model.canvas import Canvas
from prcnn_jax.model.features import crops
from prcnn_jax.model.finder import Finder
from prcnn_jax.model.model import Answer, Model, recognise
from prcnn_jax.nets.network import Network
from prcnn_jax.nets.vit.module import PATCH, VARIANTS
from prcnn_jax.nets.vit.weights import import_vit
from prcnn_jax.pipeline.predicting import predict
from prcnn_jax.proposals.learned import ProposalHead
from prcnn_jax.proposals.training import DILATIONS

from . import predict_baselines
from .harness import Case, Function, Options, Target, close, to_numpy, torch_variants

_PARTS = ("head", "body")
_CLASSES = 200
_HEIGHT = 375
_RATE = Target(rate=5000)


def cases(options: Options) -> Iterator[Case]:
    config, rng = Config.recipe("fast"), np.random.default_rng(0)
    if options.quick:
        config = config.set({"learned.input_size": 70, "features.crop_size": 56})
    dtype, shape = Devices((options.device,)).dtype(config.precision), VARIANTS[config.backbone]
    peer = predict_baselines.random_dinov2(shape)
    network = import_vit({name: to_numpy(t) for name, t in peer.state_dict().items()}, shape)
    stored = _untrained_model(config, network, rng)
    model = jax.device_put(stored.with_dtype(dtype))
    blocks = torch_variants(predict_baselines.run_block, options, dynamic=False)
    compiled = jax.jit(recognise)

    def run_peer(block: Function, prepare: Function) -> Any:
        return predict_baselines.encode(*prepare(), block)

    for count in (1,) if options.quick else (1, 4) if options.on_cpu else (1, 64):
        canvases = _canvases(count, config.working_size, rng)

        def ours(canvases: Canvas = canvases) -> Answer:
            return jax.device_get(compiled(model, canvases))

        # The peer's crops depend on our boxes, so they are cut once, in its warm-up call.
        @functools.cache
        def prepare(canvases: Canvas = canvases) -> tuple[Any, Any]:
            inputs = jax.device_get(jax.jit(_inputs)(model, canvases, ours(canvases).regions))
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
            yield _through_the_api(stored, canvases, passes, options)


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


def _untrained_model(config: Config, network: Network, rng: np.random.Generator) -> Model:
    slots, width = 1 + len(_PARTS), VARIANTS[config.backbone].width
    plain = np.ones(width, np.float32)
    head = ProposalHead.untrained(0 * plain, plain, slots, config.learned.width, DILATIONS, rng)
    true_boxes = np.array([[0, 0, 300, 200], [10, 10, 80, 70], [60, 40, 260, 180]])
    prior = fit_mixture_prior(
        true_boxes + rng.normal(0, 8, (100, slots, 4)), config.search.components, config.seed
    )
    labels = np.arange(_CLASSES)
    features = rng.standard_normal((1, _CLASSES, slots, width), np.float32)
    present = np.ones((_CLASSES, slots), bool)
    classifier, _ = fit_classifier(
        features, present, labels, labels, _CLASSES, config.classifier, config.seed
    )
    finder = Finder(config, _PARTS, frozenset(), network, head, prior)
    return Model(config, tuple(map(str, labels)), frozenset(), finder, (network,), classifier, {})


def _canvases(count: int, side: int, rng: np.random.Generator) -> Canvas:
    """Blotches at every scale, which give selective search about as much work as a photo does."""

    def blotches(cells: int) -> np.ndarray:
        coarse = Image.fromarray(rng.integers(0, 256, (cells, cells, 3), np.uint8))
        return np.asarray(coarse.resize((side, side), Image.Resampling.BICUBIC))

    photos = [np.mean([blotches(cells) for cells in (3, 6, 12, 24, 48)], 0) for _ in range(count)]
    pixels = np.array(photos, np.uint8)
    pixels[:, _HEIGHT:] = 0
    frames = np.tile(np.array([0, 0, side, _HEIGHT], np.float32), (count, 1))
    return Canvas(pixels, frames, np.ones(count, np.float32), np.zeros((count, 0, 4), np.float32))


def _inputs(model: Model, canvases: Canvas, regions: Any) -> tuple[Any, Any]:
    """What the network sees on our path: each whole photo, and its crops."""
    network, side = model.networks[0], model.config.learned.input_size
    wholes = jax.vmap(lambda canvas: canvas.cut(canvas.frame[None], side, network))(canvases)
    return wholes, crops(network, model.config, canvases, regions)


def _same_features(ours: Answer, theirs: Any) -> bool:
    found = boxes.present(ours.regions)
    features = to_numpy(theirs[1][:, 0]).reshape(ours.features.shape)
    return bool(found.any()) and close(0.05)(ours.features[found], features[found])


def _flops(config: Config) -> float:
    """Of one photo's passes."""
    shape = VARIANTS[config.backbone]
    sides = np.array([config.learned.input_size] + [config.features.crop_size] * (1 + len(_PARTS)))
    tokens = 1.0 + (sides // PATCH) ** 2
    return float(shape.depth * shape.width * tokens @ (24 * shape.width + 4 * tokens))
