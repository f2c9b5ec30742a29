import jax
import numpy as np

import prcnn_jax as prcnn
from prcnn_jax.core.progress import Progress
from prcnn_jax.model.types import Canvas
from prcnn_jax.model.windows import WindowFeatures, for_each_photo
from prcnn_jax.nets.load import load_backbone
from prcnn_jax.ops.warp import with_context
from tests.pipeline.conftest import SMALL


def test_padding_is_skipped_and_every_real_window_is_described():
    random, config = np.random.default_rng(0), prcnn.Config().set(SMALL)
    network = load_backbone(config, Progress(quiet=True))
    real = np.arange(50) < np.array([[3], [20]])
    near = random.uniform(0, 60, (2, 50, 2))
    windows = np.float32(np.concatenate([near, near + 30], -1) * real[..., None])
    pixels = random.integers(0, 256, (2, 96, 96, 3), np.uint8)
    canvases = Canvas(pixels, np.float32([[0, 0, 96, 96]] * 2), np.ones(2, np.float32), windows)

    def both(canvas):
        crops = canvas.cut(with_context(canvas.proposals, 67, 6), 67, network, antialias=False)
        ours = WindowFeatures.of(config.features)(network, canvas, None, canvas.proposals)
        return ours, network.embed(crops)

    ours, plain = jax.device_get(jax.jit(for_each_photo(both))(canvases))
    np.testing.assert_allclose(ours[real], plain[real], atol=1e-4)
    assert plain[:, 32:].any()
    assert not ours[:, 32:].any()
