import jax.numpy as jnp
import numpy as np
from scipy.ndimage import map_coordinates

from prcnn_jax.ops.pool import pool

SCALES, GRID = (0.5, 1.0, 2.0), (7.5, 8.0)
MAPS = [np.random.default_rng(n).normal(size=(5 * n, 6 * n, 2)) for n in (1, 2, 4)]


def pooled(boxes):
    maps = [jnp.asarray(level) for level in MAPS]
    return np.asarray(pool(maps, SCALES, GRID, jnp.asarray(boxes, jnp.float32), 3, 32))


def test_each_box_is_sampled_from_its_nearest_scale_with_zeros_outside():
    boxes = np.array([[-30, -20, 130, 99], [10, 20, 50, 45], [80, 60, 99, 85], [3, 4, 5, 9]])
    for box, level, cells in zip(boxes, [0, 1, 2, 2], pooled(boxes), strict=True):
        pixels = box[:2, None] + (np.arange(3) + 0.5) / 3 * (box[2:] - box[:2])[:, None]
        x, y = (pixels * SCALES[level] - GRID[0]) / GRID[1]
        for channel in range(2):
            points = np.meshgrid(y, x, indexing="ij")
            plane = MAPS[level][..., channel]
            expected = map_coordinates(plane, points, order=1, mode="grid-constant")
            np.testing.assert_allclose(cells[..., channel], expected, atol=1e-4)


def test_a_missing_box_is_finite():
    assert np.isfinite(pooled(np.zeros((1, 4)))).all()
