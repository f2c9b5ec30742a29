import jax
import numpy as np
import pytest

from prcnn_jax.classify import crop_boxes, training_view
from prcnn_jax.core import boxes
from prcnn_jax.core.config import Config

BOXES = np.float32([[[0, 0, 200, 100], [10, 20, 30, 60], [0, 0, 0, 0]]])
SQUARE = Config.recipe("fast").set({"classifier.margin": 0.1})


def test_squares_share_the_objects_margin():
    expected = [[[-10, -60, 210, 160], [-10, 10, 50, 70], [0, 0, 0, 0]]]
    np.testing.assert_allclose(crop_boxes(BOXES, SQUARE), expected)


def test_warped_boxes_get_the_papers_context():
    region = crop_boxes(BOXES, Config())[0]
    warped = boxes.reframe(BOXES[0, 1], region[1], np.float32([0, 0, 227, 227]))
    np.testing.assert_allclose(warped, [16, 16, 211, 211], atol=1e-3)
    assert not region[2].any()


@pytest.mark.parametrize("config", [Config(), SQUARE])
def test_numpy_and_traced_regions_agree(config):
    on_host = crop_boxes(BOXES, config)
    assert isinstance(on_host, np.ndarray)
    np.testing.assert_allclose(jax.jit(lambda b: crop_boxes(b, config))(BOXES), on_host, atol=1e-4)


def test_views_are_plain_then_mirrored_then_jittered():
    many = np.tile(BOXES, (50, 1, 1))
    moved, mirrored = zip(*(training_view(many, view, seed=1) for view in range(4)), strict=True)
    assert mirrored == (False, True, False, True)
    np.testing.assert_array_equal(moved[:2], [many, many])
    overlap = boxes.iou(moved[2], many)[:, :2]
    assert overlap.min() > 0.4 and overlap.max() < 1
    assert not moved[2][:, 2].any()
    assert not np.array_equal(moved[2], moved[3])
    np.testing.assert_array_equal(training_view(many, 2, seed=1)[0], moved[2])
