import numpy as np
import pytest

import prcnn_jax as prcnn
from prcnn_jax.core.records import Photo
from prcnn_jax.detect.windows import Detectors
from prcnn_jax.model.finder import Finder
from prcnn_jax.pipeline import locating
from prcnn_jax.pipeline.sights import Sight

PHOTOS, WINDOWS = 16, 3072


@pytest.mark.parametrize("box_given", [False, True])
def test_the_search_stage_equals_brute_force_at_full_size(box_given, tmp_path):
    random, frame = np.random.default_rng(0), (0.0, 0.0, 500.0, 500.0)
    near = random.integers(0, 300, (PHOTOS, WINDOWS + 1, 2))
    boxes = np.concatenate([near, near + random.integers(20, 200, near.shape)], -1).astype("f4")
    boxes[:, -1, 2:] = boxes[:, -1, :2] + 200
    windows, roots = boxes[:, :-1], boxes[:, -1]
    scores = -random.random((PHOTOS, 3, WINDOWS), np.float32)
    none = np.zeros((PHOTOS, 1), np.float16)
    columns = {
        "boxes": windows,
        "log_scores": scores,
        "log_absent": np.full((PHOTOS, 2), -1e3, np.float32),
        "presence": np.ones(PHOTOS, np.float32),
        "descriptor": none,
        "root": roots,
        "root_descriptor": none,
        "frame": np.tile(np.float32(frame), (PHOTOS, 1)),
    }
    sights = [Sight(Photo(tmp_path, 500, 500, ""), frame)] * PHOTOS
    config = prcnn.Config().set(["backbone=alexnet-narrow", "search.prior=box"])
    with prcnn.Study.open(tmp_path) as study:
        detectors = Detectors(0, 0, np.full(3, -9, np.float32))
        finder = Finder(
            config, ("a", "b"), frozenset(), study.job.backbone(config), detectors, None
        )
        found, _ = locating.search(
            study.job, finder, locating.Scored(sights, columns, ""), box_given
        )
    for i in range(PHOTOS):
        tried = roots[i : i + 1] if box_given else windows[i]
        outward = np.float32([-1, -1, 1, 1])
        fits = np.all(
            [outward[k] * (windows[i, :, k] - tried[:, k, None]) <= 10 for k in range(4)], 0
        )
        parts = np.where(fits, scores[i, 1:, None], -np.inf)
        root = np.argmax(parts.max(axis=2).sum(axis=0) + (0 if box_given else scores[i, 0]))
        expected = [tried[root], *windows[i, parts[:, root].argmax(axis=1)]]
        np.testing.assert_allclose(found[i], expected, atol=1e-3)
