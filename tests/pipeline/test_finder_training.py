import dataclasses

import jax
import numpy as np
import torch
from torchvision.ops import box_iou

import prcnn_jax as prcnn
from prcnn_jax.core.progress import Progress
from prcnn_jax.detect.mining import Rows
from prcnn_jax.detect.windows import Detectors
from prcnn_jax.model.scorers.detectors import DetectorScorer, Mine
from prcnn_jax.model.types import Canvas
from prcnn_jax.model.windows import WindowFeatures
from prcnn_jax.nets.load import load_backbone
from tests.pipeline.conftest import PAPER

WINDOWS, HARD = 3072, 16


def test_mining_keeps_the_hardest_negatives_at_full_size():
    random, config = np.random.default_rng(0), prcnn.Config().set(PAPER | {"features.scales": "2"})
    network = load_backbone(config, Progress(quiet=True))
    near = random.uniform(0, 60, (3 + WINDOWS, 2))
    windows = np.float32(np.hstack([near, near + random.uniform(8, 36, near.shape)]))
    pixels = random.integers(0, 256, (96, 96, 3), np.uint8)
    canvas = Canvas(pixels, np.float32([0, 0, 96, 96]), np.float32(1), windows[3:])
    settings = (96, 50, WINDOWS, config.features.scales)
    scorer = DetectorScorer(network, None, WindowFeatures.of(config.features), *settings)
    features = np.asarray(
        jax.jit(lambda c, w: scorer.features(*scorer.photo(c), w))(canvas, windows)
    )
    weights = random.standard_normal((features.shape[1], 3), np.float32)
    detectors = Detectors(weights, -(features @ weights).mean(axis=0), np.zeros(3, np.float32))

    batch = jax.tree.map(lambda x: np.array(x)[None], (canvas, windows[None, :3]))
    trained = dataclasses.replace(scorer, detectors=detectors)
    rows = Rows(**jax.device_get(jax.jit(Mine(config.detectors))((trained,), batch)))

    negative = box_iou(torch.tensor(windows), torch.tensor(windows[:3])).amax(dim=1).numpy() <= 0.3
    margins = np.where(negative[:, None], features @ weights + detectors.bias, -np.inf)
    hardest = -np.sort(-margins, axis=0)[:HARD].T
    picked = rows.identity.reshape(3, HARD)
    np.testing.assert_allclose(np.take_along_axis(margins.T, picked, 1), hardest, atol=1e-2)
    np.testing.assert_allclose(rows.features[0], features[picked.ravel()], rtol=1e-2, atol=1e-3)
    assert (rows.targets == -1).all()
