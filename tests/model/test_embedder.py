from types import SimpleNamespace

import jax
import numpy as np
import pytest

from prcnn_jax.core import boxes
from prcnn_jax.core.config import Config
from prcnn_jax.core.progress import Progress
from prcnn_jax.inference.predictor import Detections, embed
from prcnn_jax.inference.regions import Region
from prcnn_jax.model.embedder import Crop, Embedder
from prcnn_jax.model.types import Canvas, Instances
from prcnn_jax.nets.load import load_backbone
from prcnn_jax.pipeline.train_embedder import frozen_embedder

BOXES = np.float32([[[[0, 0, 200, 100], [10, 20, 30, 60], [0, 0, 0, 0]]]])
FRAMES = np.float32([[0, 0, 240, 180]])
SQUARE = Config.recipe("fast").set({"classifier.margin": 0.1})


def embedder(config):
    finder = SimpleNamespace(slots=("object", "a", "b"), scorer=SimpleNamespace(finds_boxes=True))
    return frozen_embedder(finder, None, config)


def test_squares_share_the_objects_margin():
    expected = [[-10, -60, 210, 160], [-10, 10, 50, 70], [0, 0, 0, 0]]
    np.testing.assert_allclose(embedder(SQUARE).regions(BOXES, FRAMES)[0, 0], expected)


def test_warped_boxes_get_the_papers_context():
    region = embedder(Config()).regions(BOXES, FRAMES)[0, 0]
    warped = boxes.reframe(BOXES[0, 0, 1], region[1], np.float32([0, 0, 227, 227]))
    np.testing.assert_allclose(warped, [16, 16, 211, 211], atol=1e-3)
    assert not region[2].any()


@pytest.mark.parametrize("config", [Config(), SQUARE])
def test_numpy_and_traced_regions_agree(config):
    regions = embedder(config).regions
    on_host = regions(BOXES, FRAMES)
    assert isinstance(on_host, np.ndarray)
    np.testing.assert_allclose(jax.jit(regions)(BOXES, FRAMES), on_host, atol=1e-4)


def test_views_are_plain_then_mirrored_then_jittered():
    many, frame = np.tile(BOXES[0], (50, 1, 1)), (0, 0, 240, 180)
    found = Detections([Region("", frame, frame, 240)] * 50, Instances.given(many))
    tight, runner = embedder(Config().set({"features.context": 0})), SimpleNamespace()
    runner.run = lambda task: {"features": task.rows}
    moved, mirrored = zip(
        *(embed(runner, tight, found, "", v, 1)[0] for v in range(4)), strict=True
    )
    moved = np.array(moved)[:, :, 0]
    assert np.mean(mirrored, axis=1).tolist() == [0, 1, 0, 1]
    np.testing.assert_array_equal(moved[:2], [many, many])
    overlap = boxes.iou(moved[2], many)[:, :2]
    assert overlap.min() > 0.4 and overlap.max() < 1
    assert not moved[2][:, 2].any()
    assert not np.array_equal(moved[2], moved[3])
    np.testing.assert_array_equal(embed(runner, tight, found, "", 2, 1)[0][0][:, 0], moved[2])


def test_each_crop_of_each_animal_has_its_own_network_size_and_width():
    narrow = Config().set(["backbone=alexnet-narrow", "features.crop_size=67"])
    configs = narrow, narrow.set(["features.layer=pool5", "seed=1"])
    networks = [load_backbone(config, Progress(quiet=True)) for config in configs]
    crops = [
        Crop("whole photo", None, 0, 67, False, 0.0, True),
        Crop("a", 1, 1, 67, True, 0.1, True),
        Crop("a, larger", 1, 1, 99, True, 0.1, True),
        Crop("b", 2, 0, 67, True, 0.1, True),
    ]
    mixed = Embedder.of(crops, networks)
    pixels = np.random.default_rng(0).integers(0, 256, (240, 240, 3), np.uint8)
    canvas = Canvas(pixels, FRAMES[0], np.float32(1))
    regions = mixed.regions(np.concatenate([BOXES, BOXES / 2], axis=1), FRAMES)
    features = jax.jit(Embedder.embed)(mixed, jax.tree.map(lambda x: x[None], canvas), regions)[0]
    assert features.shape == (2, 4, 256)
    for i, crop in enumerate(crops[:3]):
        network = networks[crop.network]
        alone = jax.jit(type(network).embed)(
            network, canvas.cut(regions[0, :, i], crop.size, network)
        )
        np.testing.assert_allclose(features[:, i, : alone.shape[1]], alone, atol=1e-4)
        assert alone.any() and not features[:, i, alone.shape[1] :].any()
    assert not features[:, 3].any()
