import jax
import numpy as np
import pytest
from PIL import Image
from scipy.ndimage import map_coordinates

from prcnn_jax.ops.warp import warp, with_context

FILL = (123.7, 116.3, 103.5)
CANVAS = np.random.default_rng(0).integers(0, 256, (64, 80, 3), dtype=np.uint8)
PHOTO, FRAME = CANVAS[:50, :70], np.float32([0, 0, 70, 50])
BOXES = np.float32(
    [[3.2, 4.7, 41.1, 30], [-20, -9, 95, 77], [60, 40, 72, 52], [10, 10, 12, 11], [0, 0, 70, 50]]
)


@pytest.mark.parametrize("side", [5, 32, 131])
def test_equals_scipy_with_the_fill_colour_outside_the_frame(side):
    steps = (np.arange(side) + 0.5) / side
    for box, crop in zip(BOXES, np.asarray(warp(CANVAS, FRAME, BOXES, side, FILL)), strict=True):
        x, y = (box[:2, None] + steps * (box[2:] - box[:2])[:, None]) - 0.5
        points = np.meshgrid(y, x, indexing="ij")
        for channel, colour in enumerate(FILL):
            expected = map_coordinates(
                PHOTO[..., channel], points, float, order=1, mode="grid-constant", cval=colour
            )
            np.testing.assert_allclose(crop[..., channel], expected, atol=0.01)


def test_antialiasing_equals_pillow_on_a_photo_padded_with_the_fill_colour():
    crops = np.asarray(warp(CANVAS, FRAME, BOXES, 16, FILL, antialias=True))
    for channel, colour in enumerate(FILL):
        padded = np.pad(PHOTO[..., channel].astype(np.float32), 50, constant_values=colour)
        for box, crop in zip(BOXES, crops, strict=True):
            expected = Image.fromarray(padded).resize((16, 16), Image.BILINEAR, tuple(box + 50))
            np.testing.assert_allclose(crop[..., channel], expected, atol=0.01)


@pytest.mark.parametrize("antialias", [False, True])
def test_missing_and_far_boxes_and_a_batch_of_photos(antialias):
    boxes = np.float32([[0, 0, 0, 0], [1e6, -1e6, 2e6, -9e5], [0, 0, 8, 8]])
    photos = np.stack([CANVAS, 255 - CANVAS])
    crops = np.asarray(jax.vmap(lambda p: warp(p, FRAME, boxes, 8, FILL, antialias))(photos))
    assert crops.dtype == np.float32
    assert np.isfinite(crops).all()
    np.testing.assert_allclose(crops[:, 1], np.broadcast_to(FILL, (2, 8, 8, 3)), atol=1e-3)
    np.testing.assert_allclose(crops[:, 2], photos[:, :8, :8], atol=1e-3)


def test_context_is_a_border_of_the_warped_crop():
    grown = with_context(np.float32([[100, 100, 295, 490]]), 227, 16)
    np.testing.assert_allclose(grown, [[84, 68, 311, 522]], rtol=1e-6)
