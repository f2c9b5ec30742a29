"""Untrained models and generated photos, for where there are no weights and no data."""

import numpy as np
from PIL import Image

from prcnn_jax.classify.fit import fit_classifier
from prcnn_jax.core.config import Config
from prcnn_jax.detect.priors import fit_mixture_prior
from prcnn_jax.model.finder import Finder, Geometry
from prcnn_jax.model.model import Model
from prcnn_jax.model.scorers.proposal_head import HeadScorer
from prcnn_jax.model.types import TrainingRecord
from prcnn_jax.model.windows import WindowFeatures
from prcnn_jax.nets.network import Network
from prcnn_jax.nets.vit.module import ViT
from prcnn_jax.pipeline.train_embedder import frozen_embedder
from prcnn_jax.proposals.learned import ProposalHead
from prcnn_jax.proposals.training import DILATIONS

PARTS = ("head", "body")
_CLASSES = 200


def random_vit(module: ViT, rng: np.random.Generator) -> Network:
    arrays = {
        name: 0.04 * rng.standard_normal(shape, np.float32) + name.endswith(("scale", "gain"))
        for name, shape in module.shapes().items()
    }
    return Network.restore(module.architecture(), arrays)


def untrained_model(config: Config, network: Network, rng: np.random.Generator) -> Model:
    """The `fast` recipe's pieces round a DINOv2."""
    slots, width = 1 + len(PARTS), len(network.params["class_token"])
    plain, search, proposals = np.ones(width, np.float32), config.search, config.proposals
    head = ProposalHead.untrained(0 * plain, plain, slots, config.learned.width, DILATIONS, rng)
    true_boxes = np.array([[0, 0, 300, 200], [10, 10, 80, 70], [60, 40, 260, 180]])
    prior = fit_mixture_prior(
        true_boxes + rng.normal(0, 8, (100, slots, 4)), search.components, config.seed
    )
    labels = np.arange(_CLASSES)
    features = rng.standard_normal((1, _CLASSES, slots, width), np.float32)
    present = np.ones((_CLASSES, slots), bool)
    classifier, _ = fit_classifier(
        features, present, labels, labels, _CLASSES, config.classifier, config.seed
    )
    settings = (config.learned.input_size, proposals.limit, proposals.tiny_part)
    scorer = HeadScorer(network, head, WindowFeatures.of(config.features), *settings)
    geometry = Geometry(prior, search.alpha, search.epsilon, search.neighbours)
    record = TrainingRecord.of(config, ())
    finder = Finder(scorer, geometry, PARTS, config.working_size, record)
    embedder = frozen_embedder(finder, network, config)
    return Model(
        tuple(map(str, labels)), finder, embedder, classifier, {}, config.precision, record
    )


def blotches(side: int, rng: np.random.Generator) -> np.ndarray:
    """Blotches at every scale, which give selective search about as much work as a photo does."""

    def layer(cells: int) -> np.ndarray:
        coarse = Image.fromarray(rng.integers(0, 256, (cells, cells, 3), np.uint8))
        return np.asarray(coarse.resize((side, side), Image.Resampling.BICUBIC))

    return np.mean([layer(cells) for cells in (3, 6, 12, 24, 48)], 0).astype(np.uint8)
