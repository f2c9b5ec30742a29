import jax.numpy as jnp
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from prcnn_jax.core import boxes

corners = st.tuples(*[st.integers(0, 9)] * 4).map(lambda c: (c[0], c[1], c[0] + c[2], c[1] + c[3]))


def painted(box):
    mask = np.zeros((20, 20), bool)
    mask[box[1] : box[3], box[0] : box[2]] = True
    return mask


@given(corners, corners)
def test_iou_counts_pixels(a, b):
    expected = (painted(a) & painted(b)).sum() / max((painted(a) | painted(b)).sum(), 1)
    for array in (np.array, jnp.array):
        found = boxes.pairwise_iou(array([a], "float32"), array([b], "float32"))
        np.testing.assert_allclose(found, [[expected]], atol=1e-6)


def test_reframing_moves_boxes_and_leaves_missing_ones():
    source, target = np.array([10, 10, 30, 20.0]), np.array([100, 0, 140, 40.0])
    moved = boxes.reframe(boxes.stack([(10, 15, 20, 20), None]), source, target)
    assert boxes.unstack(moved) == ((100, 20, 120, 40), None)
